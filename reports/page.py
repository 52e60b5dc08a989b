"""`index.html`: one file for people, with its data, style and script inside."""

import html
import json
import string
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from importlib import resources
from typing import IO, Any

from opgrid.reports.causes import failures_by_cause
from opgrid.reports.run import OUTCOMES, Run, Suite, Test
from opgrid.reports.text import visible

_AXES = ("op", "device", "dtype", "layout")
_MOST_TEXT = 20 * 2**20  # characters of tracebacks and output; past that, only messages
_SHORT = 300


def write_page(file: IO[str], run: Run, verdict: str, good: bool) -> None:
    """The script builds the page through `textContent` alone, so no text can become markup."""
    files = resources.files(__package__) / "assets"
    style, script, frame = ((files / f"page.{x}").read_text("utf-8") for x in ("css", "js", "html"))
    head, tail = frame.split("$data")
    started = datetime.fromisoformat(run.header["started"]).isoformat(timespec="seconds")
    commit = run.fingerprint.commit if run.fingerprint else None
    facts = {"started": started, "commit": commit and commit[:12], **run.header["environment"]}
    facts["shard"] = "{} of {}".format(*run.header["shard"])
    if merged := run.header.get("merged"):
        facts["shard"] = f"all {merged}, merged"
    notes = [*run.header.get("problems", ()), *(entry["line"] for entry in run.stale[:100])]
    notes += list(run.notices)[:100]
    file.write(
        string.Template(head).substitute(
            style=style,
            state="good" if good else "bad",
            title="Passed" if good else "Failed" if run.complete else "Incomplete",
            verdict=_escaped(verdict),
            notes="".join(f"<li>{_escaped(note)}</li>" for note in notes),
            environment="".join(
                f"<div><dt>{_escaped(key)}</dt><dd>{_escaped(value)}</dd></div>"
                for key, value in facts.items()
                if value is not None
            ),
        )
    )
    # Within a script element, only `<` can begin anything.
    file.writelines(part.replace("<", r"\u003c") for part in _data(run))
    file.write(string.Template(tail).substitute(script=script))


def _escaped(value: object) -> str:
    return html.escape(visible(str(value)))


def _data(run: Run) -> Iterator[str]:
    """A row for each test, in which a text that many tests share is its number in `words`."""
    words: dict[str, int] = defaultdict(lambda: len(words))
    words[""] = 0
    causes = failures_by_cause(run)
    rows = {id(test): 0 for tests in causes.values() for _, test in tests}
    yield '{"tests":['
    for position, (suite, test) in enumerate(run.entries()):
        if id(test) in rows:
            rows[id(test)] = position
        outcome, last = test.outcome, test.attempts[-1] if test.attempts else None
        row = [words[suite.file], visible(test.name), OUTCOMES.index(outcome)]
        row.append(round(test.seconds, 3))
        row += [words[last.worker], last.began, round(last.seconds, 3)] if last else [0, 0, 0]
        message = run.output_of(test.decisive).message if outcome != "passed" else ""
        row.append(words[message.partition("\n")[0][:_SHORT]])
        if test.properties:
            row += [words[str(test.properties.get(axis, ""))] for axis in _AXES]
        yield "," * bool(position) + json.dumps(row, separators=(",", ":"))
    yield f'],"words":{json.dumps(list(map(visible, words)))},"outcomes":{json.dumps(OUTCOMES)}'
    groups = [[visible(cause), [rows[id(t)] for _, t in tests]] for cause, tests in causes.items()]
    yield f',"causes":{json.dumps(groups)},"histories":{{'
    # The first test of every cause is written in full before the second of any.
    turns = sorted(
        (turn, rows[id(t)], s, t) for tests in causes.values() for turn, (s, t) in enumerate(tests)
    )
    budget = _MOST_TEXT
    for position, (_, row_number, suite, test) in enumerate(turns):
        if budget > 0:
            history = json.dumps(_history(run, suite, test))
            budget -= len(history)
            yield f'{"," * bool(position)}"{row_number}":{history}'
    yield "}}"


def _history(run: Run, suite: Suite, test: Test) -> dict[str, Any]:
    attempts = []
    for attempt in test.attempts:
        texts = run.final_output(test) if attempt is test.decisive else run.output_of(attempt)
        shown = visible(texts.details or texts.message), visible(texts.output)
        attempts.append([attempt.outcome, round(attempt.seconds, 3), *shown])
    rerun = run.rerun_command(suite, test, run.output_of(test.decisive))
    return {"rerun": visible(rerun), "attempts": attempts}
