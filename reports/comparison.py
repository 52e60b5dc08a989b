"""What changed between two runs."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from opgrid.reports.junit_reader import Result
from opgrid.reports.outcomes import Job, Outcomes, is_file_entry, module_of, severity
from opgrid.reports.run import FAILURES

NEW_FAILURES, STILL_FAILING = "New failures", "Still failing"
ANY_FAILURE = "any failure"  # what a journal of format 1 knows of its baseline's

_RAN_WELL = ("passed", "flaky", "xpassed")
_ABSENT = Result("", "absent")
_SLOWER_BY = 2, 0.5  # times, and seconds
_NOT_COMPARED = ("host",)

_OTHER_KINDS: dict[str, Callable[[Result, Result], bool]] = {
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
    STILL_FAILING: lambda old, new: old.outcome in FAILURES and new.outcome in FAILURES,
}


class Change(NamedTuple):
    old: Result
    new: Result
    why: str = ""  # it is a new failure, where the two outcomes do not say it
    job: str = ""

    @property
    def id(self) -> str:
        return self.new.id or self.old.id


def changes(old: Outcomes, new: Outcomes) -> dict[str, list[Change]]:
    """The old and the new result of each test, under the first heading that fits it."""
    found: dict[str, list[Change]] = {kind: [] for kind in (NEW_FAILURES, *_OTHER_KINDS)}
    for name, before, after in _pair_jobs(old, new):
        for kind, change in changes_in_job(before, after):
            found[kind].append(change._replace(job=name))
    return found


def changes_in_job(old: Job, new: Job) -> Iterator[tuple[str, Change]]:
    failed = (key for key, result in new.tests.items() if result.outcome in FAILURES)
    broken = {module_of(key) for key in failed if is_file_entry(key)}
    for key in {**new.tests, **old.tests}:
        was, now = old.tests.get(key, _ABSENT), new.tests.get(key, _ABSENT)
        why = _why_worse(was, now)
        if now is _ABSENT and was.outcome in _RAN_WELL and not is_file_entry(key):
            if new.lacks_module_of(key):
                why = "it passed, and is gone with its whole module"
            elif module_of(key) in broken and not new.is_shard:
                why = "it passed, and can no longer be collected"
        elif why is None and now.outcome in FAILURES and is_file_entry(key):
            is_lost = new.lacks_module_of(key) and not old.lacks_module_of(key)
            why = "it can no longer be imported" if is_lost else None
        if why is not None:
            yield NEW_FAILURES, Change(was, now, why)
        elif kind := next((kind for kind, fits in _OTHER_KINDS.items() if fits(was, now)), None):
            yield kind, Change(was, now)


def _why_worse(old: Result, new: Result) -> str | None:
    """None if it is no new failure."""
    if new.outcome == "skipped" and old.outcome in _RAN_WELL:
        return "it passed, and is now skipped"
    if new.outcome not in FAILURES or old.outcome == ANY_FAILURE:
        return None
    if old.outcome not in FAILURES:
        return ""
    if new.outcome != old.outcome:
        # A test that crashed or hung did not get to its later samples.
        return None if new.outcome == "failed" else f"{old.outcome} before, and now {new.outcome}"
    if old.samples is not None and (more := set(new.samples or ()).difference(old.samples)):
        return f"{len(more):,} more of its samples fail"
    if old.subtests is not None and (new.subtests or 0) > max(old.subtests, 1):
        return f"{new.subtests:,} of its subtests fail, and {old.subtests:,} did"
    return None


def _pair_jobs(old: Outcomes, new: Outcomes) -> Iterator[tuple[str, Job, Job]]:
    """By name where that pairs all tests. Names may hold a date, and tests move between shards."""
    old_layers, new_layers = _layers(old), _layers(new)
    if len(old_layers) == len(new_layers) == 1:
        yield "", old_layers[0], new_layers[0]
    elif old.jobs.keys() & new.jobs.keys():
        for name in old.jobs | new.jobs:
            before, after = old.jobs.get(name, Job()), new.jobs.get(name, Job())
            moved = {k: r for k, r in old_layers[0].tests.items() if k in after.tests}
            stayed = {
                key: result
                for key, result in before.tests.items()
                if key in after.tests or _copies(new, key) < _copies(old, key)
            }
            yield name, Job(moved | stayed, before.modules), after
    else:
        for position, layer in enumerate(new_layers):
            tests = old_layers[position].tests if position < len(old_layers) else {}
            best = {key: each for key, each in old_layers[0].tests.items() if key in layer.tests}
            known = best | {key: tests[key] for key in best.keys() & tests.keys()}
            yield "", Job(known if position else old_layers[0].tests, old_layers[0].modules), layer


def _copies(outcomes: Outcomes, key: str) -> int:
    return sum(key in job.tests for job in outcomes.jobs.values())


def _layers(outcomes: Outcomes) -> list[Job]:
    """The first has each test's best result, the second its next, and so on. Shards make one."""
    jobs = outcomes.jobs.values()
    modules = {module for job in jobs for module in job.modules}
    layers = [Job({}, modules, is_shard=len(jobs) == 1 and all(job.is_shard for job in jobs))]
    pairs = [pair for job in jobs for pair in job.tests.items()]
    for key, result in (
        sorted(pairs, key=lambda pair: severity(pair[1])) if len(jobs) > 1 else pairs
    ):
        if key in layers[-1].tests:
            layers.append(Job({}, modules))
        next(layer for layer in layers if key not in layer.tests).tests[key] = result
    return layers


def environment_changes(old: Outcomes, new: Outcomes) -> dict[str, tuple[object, object]]:
    """JUnit XML has no environment, so there is then none to compare."""
    shared = (x for x in old.environment if x in new.environment and x not in _NOT_COMPARED)
    pairs = {key: (old.environment[key], new.environment[key]) for key in shared}
    return {key: (was, now) for key, (was, now) in pairs.items() if was != now}
