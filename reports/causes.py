"""The failures of a run, in groups whose messages differ only in numbers and names."""

import re
from collections import defaultdict

from opgrid.reports.run import FAILURES, Run, Suite, Test

_VARYING = re.compile(
    r"(?<=: )\S+, sample '.*?': "  # a generated test's op and sample
    r"|, for input .*|; \d+ of \d+ .*"
    r"|\[[-\d, ]*\]"
    r"|(?<![\w.])(?<!signal )[-+]?(0x[\da-f]+|\d[\d.]*(e[-+]?\d+)?j?)"
)
_LONGEST = 300


def failures_by_cause(run: Run) -> dict[str, list[tuple[Suite, Test]]]:
    """The commonest cause first. Flaky tests are one group, at the end."""
    groups, flaky = defaultdict(list), []
    for suite, test in run.entries():
        if test.outcome == "flaky":
            flaky.append((suite, test))
        elif test.outcome in FAILURES:
            line = run.output_of(test.decisive).message.partition("\n")[0][:_LONGEST]
            line = re.sub(r"^opgrid\.harness\.[a-z_.]+", "", line)  # the verdict's module
            cause = _VARYING.sub(
                lambda found: "" if " " in found[0] and found[0][0] != "[" else "…", line
            )
            groups[cause or test.outcome].append((suite, test))
    ordered = dict(sorted(groups.items(), key=lambda group: -len(group[1])))
    return ordered | ({"Flaky: failed, and then passed": flaky} if flaky else {})
