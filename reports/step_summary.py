"""The summary of a job under GitHub Actions, in Markdown."""

import html
from collections.abc import Iterator

from opgrid.reports.run import Run
from opgrid.reports.summary import Summary, command_of
from opgrid.reports.text import one_line, shortened

# GitHub takes 1 MiB for a step.
_CAUSES, _TESTS, _CHARACTERS = 20, 10, 400


def step_summary(run: Run, verdict: str, summary: Summary) -> Iterator[str]:
    index, count = run.header["shard"]
    environment = run.header["environment"]
    yield f"<h3>opgrid{f', shard {index} of {count}' * (count > 1)}: {_text(verdict)}</h3>"
    torch = environment["torch"] and f"torch {environment['torch']}"
    parts = torch, environment["cpu_capability"], f"Python {environment['python']}"
    build = ", ".join(str(each) for each in parts if each)
    yield f"<p>{_text(build)}</p>"
    yield from (f"<p>{_text(problem)}</p>" for problem in run.header.get("problems", [])[:_CAUSES])
    causes = summary.causes + summary.excused
    for cause in causes[:_CAUSES]:
        yield f"<p><b>{cause.count}</b>: <code>{_text(cause.title)}</code>"
        yield f"{f'<br>{_text(cause.scope)}' * bool(cause.scope)}</p>"
        yield f"<pre>{html.escape(one_line(command_of(cause)))}</pre>"
        yield f"<details><summary>{_text(cause.example or 'Tests')}</summary><pre>"
        yield from (_text(suite.id_of(test)) for suite, test in cause.tests[:_TESTS])
        yield "</pre></details>"
    if len(causes) > _CAUSES:
        yield f"<p>… and {len(causes) - _CAUSES} more causes, in index.html</p>"
    yield from (f"<p>{_text(line)}</p>" for line in summary.unchecked.lines())
    yield ""  # Markdown is not read within a block of HTML, which only a blank line ends


def _text(text: str) -> str:
    return html.escape(shortened(one_line(text), _CHARACTERS)) or "(none)"
