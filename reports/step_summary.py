"""The summary of a job under GitHub Actions, in Markdown."""

import html
from collections.abc import Iterator

from opgrid.reports.causes import failures_by_cause
from opgrid.reports.run import Run
from opgrid.reports.text import one_line

# GitHub takes 1 MiB for a step.
_CAUSES, _TESTS, _CHARACTERS = 30, 10, 400


def step_summary(run: Run, verdict: str) -> Iterator[str]:
    index, count = run.header["shard"]
    environment = run.header["environment"]
    yield f"<h3>opgrid{f', shard {index} of {count}' * (count > 1)}: {_text(verdict)}</h3>"
    torch = environment["torch"] and f"torch {environment['torch']}"
    parts = torch, environment["cpu_capability"], f"Python {environment['python']}"
    build = ", ".join(str(each) for each in parts if each)
    yield f"<p>{_text(build)}</p>"
    yield from (f"<p>{_text(problem)}</p>" for problem in run.header.get("problems", [])[:_CAUSES])
    causes = failures_by_cause(run)
    for cause, tests in list(causes.items())[:_CAUSES]:
        yield f"<details><summary>{len(tests):,} &times; <code>{_text(cause)}</code></summary><pre>"
        yield from (_text(suite.id_of(test)) for suite, test in tests[:_TESTS])
        suite, test = tests[0]
        command = run.rerun_command(suite, test, run.output_of(test.decisive))
        yield f"To rerun the first: {_text(command)}"
        yield "</pre></details>"
    if len(causes) > _CAUSES:
        yield f"<p>… and {len(causes) - _CAUSES} more causes, in index.html</p>"
    yield ""  # Markdown is not read within a block of HTML, which only a blank line ends


def _text(text: str) -> str:
    return html.escape(one_line(text)[:_CHARACTERS]) or "(none)"
