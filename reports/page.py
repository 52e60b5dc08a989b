"""`index.html`: one file for people, with its data, style and script inside."""

import html
import json
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from importlib import resources
from typing import IO, Any

from opgrid.reports.messages import without_module
from opgrid.reports.run import OUTCOMES, Run, Suite, Test
from opgrid.reports.summary import Summary
from opgrid.reports.text import visible

_AXES = ("op", "device", "dtype", "layout")
_MOST_TEXT = 20 * 2**20  # characters of tracebacks and output; past that, only messages
_SHORT = 300
_ADDRESS = re.compile(r"0x[\da-f]{6,}")


def write_page(file: IO[str], run: Run, verdict: str, summary: Summary, good: bool) -> None:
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
    file.writelines(part.replace("<", r"\u003c") for part in _data(run, summary))
    file.write(string.Template(tail).substitute(script=script))


def _escaped(value: object) -> str:
    return html.escape(visible(str(value)))


def _visible(texts: Iterable[str]) -> list[str]:
    return list(map(visible, texts))


def _data(run: Run, summary: Summary) -> Iterator[str]:
    """A row for each test, in which a text that many tests share is its number in `words`."""
    words: dict[str, int] = defaultdict(lambda: len(words))
    words[""] = 0
    causes = summary.causes + summary.excused
    rows = {id(test): 0 for cause in causes for _, test in cause.tests}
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
    groups = [
        [
            _visible([c.count, c.title, c.scope, c.example, c.rerun]),
            [rows[id(t)] for _, t in c.tests],
        ]
        for c in causes
    ]
    unchecked = [[_visible(ops), _visible(phrases)] for ops, phrases in summary.unchecked.rows()]
    absorbed = [
        [visible(entry), [[visible(way), samples] for way, samples in ways.items()]]
        for entry, ways in summary.absorbed.by_entry().items()
    ]
    yield f',"unchecked":{json.dumps(unchecked)},"absorbed":{json.dumps(absorbed)}'
    yield f',"causes":{json.dumps(groups)},"histories":{{'
    # The first test of every cause is written in full before the second of any.
    turns = sorted(
        (turn, rows[id(t)], s, t) for cause in causes for turn, (s, t) in enumerate(cause.tests)
    )
    budget = _MOST_TEXT
    for position, (_, row_number, suite, test) in enumerate(turns):
        if budget > 0:
            history = json.dumps(_history(run, suite, test))
            budget -= len(history)
            yield f'{"," * bool(position)}"{row_number}":{history}'
    yield "}}"


def _history(run: Run, suite: Suite, test: Test) -> dict[str, Any]:
    """Attempts in a row that differ only in memory addresses are written once."""
    attempts: list[dict[str, Any]] = []
    previous = None
    for attempt in test.attempts:
        texts = run.final_output(test) if attempt is test.decisive else run.output_of(attempt)
        message = without_module(texts.message)
        shown = {"message": message, "details": texts.details, "output": texts.output}
        likeness = attempt.outcome, [_ADDRESS.sub("", text) for text in shown.values()]
        if likeness != previous:
            shown = {key: visible(text) for key, text in shown.items()}
            attempts.append({"outcome": attempt.outcome, "seconds": [], **shown})
        attempts[-1]["seconds"].append(round(attempt.seconds, 3))
        previous = likeness
    rerun = run.rerun_command(suite, test, run.output_of(test.decisive))
    return {"rerun": visible(rerun), "attempts": attempts}
