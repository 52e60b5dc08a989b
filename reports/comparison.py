"""What changed between two runs."""

from collections.abc import Callable

from opgrid.reports.outcomes import Outcomes, Result
from opgrid.reports.run import FAILURES

NEW_FAILURES = "New failures"

_RAN_WELL = ("passed", "flaky", "xpassed")
_ABSENT = Result("", "absent", 0, "")
_SLOWER_BY = 2, 0.5  # times, and seconds
_OF_NO_BEARING = ("host",)

_KINDS: dict[str, Callable[[Result, Result], bool]] = {
    NEW_FAILURES: lambda old, new: new.outcome in FAILURES and old.outcome not in FAILURES,
    "Vanished": lambda old, new: (
        new.outcome in ("absent", "not_run") and old.outcome != "not_run" and old is not _ABSENT
    ),
    "Fixed": lambda old, new: old.outcome in FAILURES and new.outcome in _RAN_WELL,
    "Newly flaky": lambda old, new: new.outcome == "flaky" and old.outcome != "flaky",
    "Newly skipped or expected to fail": lambda old, new: (
        new.outcome in ("skipped", "xfailed") and old.outcome in (*_RAN_WELL, *FAILURES)
    ),
    "Much slower": lambda old, new: (
        old.outcome == new.outcome == "passed"
        and new.seconds >= max(old.seconds * _SLOWER_BY[0], old.seconds + _SLOWER_BY[1])
    ),
    "Still failing": lambda old, new: old.outcome in FAILURES and new.outcome in FAILURES,
}


def changes(old: Outcomes, new: Outcomes) -> dict[str, list[tuple[Result, Result]]]:
    """The old and the new result of each test, under the first heading that fits it."""
    found: dict[str, list[tuple[Result, Result]]] = {kind: [] for kind in _KINDS}
    for key in {**new.tests, **old.tests}:
        pair = old.tests.get(key, _ABSENT), new.tests.get(key, _ABSENT)
        if kind := next((kind for kind, fits in _KINDS.items() if fits(*pair)), None):
            found[kind].append(pair)
    return found


def environment_changes(old: Outcomes, new: Outcomes) -> dict[str, tuple[object, object]]:
    """JUnit XML has no environment, so there is then none to compare."""
    shared = (
        key for key in old.environment if key in new.environment and key not in _OF_NO_BEARING
    )
    pairs = {key: (old.environment[key], new.environment[key]) for key in shared}
    return {key: (was, now) for key, (was, now) in pairs.items() if was != now}
