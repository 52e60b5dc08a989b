"""The pytest hooks of a session that has generated tests. They touch no other test."""

import inspect
import os
import shlex
import sys
import unittest
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from time import perf_counter
from typing import Any

import pytest

from opgrid.harness.execution.heap import Heap
from opgrid.harness.execution.sample_runner import SampleRunner
from opgrid.harness.expectations.staleness import Needed
from opgrid.harness.generation.check_classes import CheckClass
from opgrid.harness.generation.generator import Case, generate
from opgrid.harness.generation.marks import (
    CASE_ATTRIBUTE,
    GRID_ATTRIBUTE,
    RUN_ATTRIBUTE,
    case_of_method,
)
from opgrid.harness.platform.devices import present_devices
from opgrid.harness.plugin.fixture_lookup import resolving_fixtures_once
from opgrid.harness.plugin.flags import REPEATED_IN_RERUNS, as_words
from opgrid.harness.plugin.selection import COLLECTED, EXPECTATIONS, SELECTION, UNTESTED, USAGE
from opgrid.harness.plugin.session import GridSession
from opgrid.opinfos.core.seeds import seeded

CASE = pytest.StashKey[Case]()
RUNNER = pytest.StashKey[SampleRunner]()  # while the test runs
_LONG_ENOUGH_TO_GROW = 0.02  # seconds; asking for the size of the heap would slow the others
_OUTCOME_PROPERTIES = (
    *("failed_samples", "failed_tags", "passed_samples", "xfailed_samples"),
    *("failures", "absorbed", "expectations", "rerun_args", "retry", "unchecked", "sampleless"),
)


class GeneratedTests:
    def __init__(self, config: pytest.Config) -> None:
        self.session = GridSession(config.stash[SELECTION], config.stash[EXPECTATIONS])
        self._config, self._heap = config, Heap()
        self._cases: dict[tuple[pytest.Collector, str], list[Case]] = {}
        self._items: list[pytest.Item] = []
        self._needed: dict[str, Needed] = {}  # by test, so that a rerun counts once
        # Only `run_tests` has this hook. It adds its own rerun command, and judges staleness.
        self._checkpoint: Any = getattr(config.hook, "pytest_opgrid_checkpoint", None)

    def prepare(self, collector: Any, name: str, test: Callable[..., Any]) -> list[Any] | None:
        """Generate a function's cases. With none selected, pytest must not make a skipped test."""
        if not collector.istestfunction(test, name):
            return None
        cases = generate(test, name, present_devices(), choose=self.session.choose)
        if cases and not cases[0].arguments:
            raise ValueError(f"{name} takes none of the arguments that its decorators supply")
        self._cases[collector, name] = cases
        return None if cases else []

    def expand(self, collector: pytest.Collector, deferred: CheckClass) -> list[pytest.Class]:
        session, found = self.session, []
        own = not (session.selection.ops_from or session.transforms)
        checks = deferred.checks or session.checks
        has_own = any(check.suite is deferred.suite for check in checks)
        if deferred.op_infos and not has_own:  # `instantiate_stock_tests` made the rest
            return []
        op_infos = deferred.op_infos or session.named_among(session.op_infos)
        if session.transforms and has_own:
            session.note_untransformed(op_infos)
        for generated in deferred.classes(checks, op_infos, session.choose, with_own_tests=own):
            # A class without tests goes through pytest's own hooks, and is then swapped.
            stand_in = type(generated.__name__, (unittest.TestCase,), {})
            node = collector.ihook.pytest_pycollect_makeitem(
                collector=collector, name=generated.__name__, obj=stand_in
            )
            node.obj = generated
            found.append(node)
        return found

    def narrow(self, node: pytest.Class) -> None:
        """A class that was generated on import has every test. Hide those that are not chosen."""
        generated = node.obj
        members = {k: v for base in reversed(generated.__mro__) for k, v in vars(base).items()}
        groups: dict[tuple[str, str], dict[str, Case]] = defaultdict(dict)
        for name, member in members.items():
            if not (name.startswith("test") and inspect.isfunction(member)):
                continue
            if hasattr(member, GRID_ATTRIBUTE) and issubclass(generated, unittest.TestCase):
                remedy = f"call instantiate_device_type_tests({node.name}, globals())"
                raise ValueError(f"{node.name} has generated tests; {remedy}")
            if case := getattr(member, CASE_ATTRIBUTE, None):
                groups[case.coordinates.check, case.coordinates.device][name] = case
        hidden: dict[str, object] = {}
        for (_, device), cases in groups.items():
            rows = list(dict.fromkeys(case.row for case in cases.values()))
            chosen = set(self.session.choose(rows, [device]))
            hidden |= {name: None for name, case in cases.items() if case not in chosen}
        if hidden:
            names = {"__module__": generated.__module__, "__qualname__": generated.__qualname__}
            node.obj = type(generated)(generated.__name__, (generated,), hidden | names)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if not isinstance(collector, pytest.Class):
            return (yield)
        with resolving_fixtures_once(collector):
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        definition = metafunc.definition
        if cases := self._cases.pop((definition.parent, definition.name), None):  # type: ignore[arg-type]
            rows = [
                pytest.param(
                    *case.arguments.values(),
                    id="-".join(case.name_parts),
                    marks=pytest.mark.opgrid_case(case),
                )
                for case in cases
            ]
            metafunc.parametrize(list(cases[0].arguments), rows)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        shared: dict[tuple[str, str], tuple[str, str]] = {}  # one copy of each, to save memory
        for item in items:
            if case := _case_of(item):
                item.stash[CASE], at = case, case.coordinates
                properties = {"op": at.full_op, "device": at.device, "dtype": at.dtype}
                properties |= {"layout": at.layout, "check": at.check}
                properties["transform"] = case.row.check.transform if case.row.check else ""
                item.user_properties += [
                    shared.setdefault(x, x) for x in properties.items() if x[1]
                ]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Function) -> Generator[None, None, None]:
        __tracebackhide__ = True
        case = item.stash.get(CASE, None)
        if case is None:
            return (yield)
        runner = item.stash[RUNNER] = self.session.runner_for(case)
        if self._checkpoint:
            # A kernel that crashes only sometimes is broken.
            fatal = {"excusable": False}
            # Without pluggy's dispatch, which would cost as much as a small sample.
            keepers = [each.function for each in self._checkpoint.get_hookimpls()]

            def on_sample(label: str | None) -> None:
                for keep in keepers:
                    keep(fatal if label is None else _blame(case, [label]) | fatal)

            on_sample(None)
            runner.on_sample = on_sample
        else:
            runner.rerun_command = lambda label: self._rerun_command(item, label)
        if hasattr(item.function, CASE_ATTRIBUTE):
            setattr(item.instance, RUN_ATTRIBUTE, (runner, item.funcargs))
        began = perf_counter()
        try:
            with seeded(self.session.selection.seed):
                return (yield)
        finally:
            # Neither may keep the failures, and with them their tensors, until the session ends.
            del item.stash[RUNNER]
            getattr(item.instance, "__dict__", {}).pop(RUN_ATTRIBUTE, None)
            self._record(item, case, runner)
            if perf_counter() - began > _LONG_ENOUGH_TO_GROW:
                self._heap.trim_if_grown()
            if runner.context_died and not self._checkpoint:
                item.session.shouldstop = (
                    "the device is unusable; run_tests would replace this process"
                )

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        """A generated method does this for itself: unittest keeps its exceptions from hooks."""
        __tracebackhide__ = True
        runner = pyfuncitem.stash.get(RUNNER, None)
        if runner is None or hasattr(pyfuncitem.function, CASE_ATTRIBUTE):
            return (yield)
        with runner.running():
            return (yield)

    def _record(self, item: pytest.Item, case: Case, runner: SampleRunner) -> None:
        results = runner.results
        properties = _blame(case, list(results.failed)) if results.failed else {}
        if results.failed and results.passed:
            properties["passed_samples"] = results.passed
        if results.failures:
            properties["failures"] = results.described_failures()
        if tags := results.fuzzed_failures():
            properties["failed_tags"] = tags
        if absorbed := results.undescribed():
            properties["absorbed"] = absorbed
        if unchecked := results.unchecked(_subject(case)):
            properties["unchecked"] = unchecked
        if runner.only and not results.has_samples:
            properties["sampleless"] = True  # so its pass says nothing of `--sample`
        if results.xfailed:
            properties["xfailed_samples"] = list(results.xfailed)
        if runner.entries and results.complete:
            needed = {entry.key: entry in results.needed for entry in runner.entries}
            properties["expectations"] = self._needed[item.nodeid] = needed
        if results.has_wrong_result:
            # A kernel that is right only sometimes is broken.
            properties["retry"] = False
            if self._config.pluginmanager.has_plugin("rerunfailures"):
                item.add_marker(pytest.mark.flaky(reruns=0, condition=False), append=False)
        kept = [pair for pair in item.user_properties if pair[0] not in _OUTCOME_PROPERTIES]
        item.user_properties[:] = [*kept, *properties.items(), *results.recorded.items()]

    def _rerun_command(self, item: pytest.Item, label: str) -> str:
        option = self._config.option
        path = os.path.relpath(item.path, self._config.invocation_params.dir)
        words = [sys.executable, "-m", "pytest", f"{path}::{item.nodeid.partition('::')[2]}"]
        words += [f"-p{plugin}" for plugin in option.plugins]
        words += as_words(option, REPEATED_IN_RERUNS, "--opgrid-", held_as="opgrid_")
        return shlex.join([*words, f"--opgrid-sample={label}"])

    @pytest.hookimpl(optionalhook=True)
    def pytest_opgrid_suite_notes(self) -> dict[str, Any]:
        usage = self.session.usage(self._config.stash[COLLECTED])
        return {
            "census": usage,
            "unchecked": self._untested(),
            "traits": self._traits(),
            "unknown_ops": self.session.unknown_ops(),
        }  # stored keys

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._items = session.items

    def pytest_report_collectionfinish(self, items: Sequence[pytest.Item]) -> list[str]:
        traits = self.session.traits(_cases_of(items))
        return [f"opgrid: {device}: {', '.join(x) or 'as the CPU'}" for device, x in traits.items()]

    def _traits(self) -> dict[str, list[str]]:
        return self.session.traits(_cases_of(self._items))

    def _untested(self) -> dict[str, list[str]]:
        return self.session.untested({case.row for case in _cases_of(self._items)})

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self._checkpoint:
            return
        stash, to_controller = self._config.stash, getattr(self._config, "workeroutput", None)
        stash[UNTESTED] = self._untested()
        if to_controller is not None:
            to_controller["opgrid_untested"] = stash[UNTESTED]
        if stash[EXPECTATIONS]:
            usage = self.session.usage(stash[COLLECTED]), list(self._needed.values())
            if to_controller is not None:
                to_controller["opgrid"] = usage
            else:
                stash[USAGE].append(usage)


def _cases_of(items: Sequence[pytest.Item]) -> list[Case]:
    return [case for item in items if (case := item.stash.get(CASE, None))]


def _case_of(item: pytest.Item) -> Case | None:
    if case := case_of_method(item):
        return case  # type: ignore[no-any-return]
    mark = item.get_closest_marker("opgrid_case")
    return mark.args[0] if mark else None


def _subject(case: Case) -> str:
    check = case.row.check
    return str(check.subject if check else "") or f"samples of test_{case.coordinates.check}"


def _blame(case: Case, labels: list[str]) -> dict[str, Any]:
    """With `--op`, a rerun need not build the rest of the grid."""
    op, label = case.coordinates.full_op, labels[0]
    sample = [f"--sample={label}"] if label.startswith("-") else ["--sample", label]
    return {"failed_samples": labels, "rerun_args": ["--op", op, *sample] if op else sample}
