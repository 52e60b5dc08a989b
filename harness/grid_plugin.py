"""The pytest hooks of a session that has generated tests. They touch no other test."""

import os
import shlex
import sys
import unittest
from collections.abc import Callable, Generator
from typing import Any

import pytest

from opgrid.harness import releases
from opgrid.harness.devices import present_devices
from opgrid.harness.fixture_lookup import resolving_fixtures_once
from opgrid.harness.flags import REPEATED_IN_RERUNS, as_words
from opgrid.harness.generator import Case, generate
from opgrid.harness.ledger import current_ledger
from opgrid.harness.plugin import CASE_ATTRIBUTE, EVIDENCE, GRID_ATTRIBUTE
from opgrid.harness.trial import Trial, current_trial
from opgrid.harness.verdicts import WrongResult
from opgrid.opinfos.recipes import seeded

_CASE = pytest.StashKey[Case]()
_OUTCOME_PROPERTIES = (
    *("failed_samples", "passed_samples", "xfailed_samples"),
    *("expectations", "rerun_args", "retry"),
)


class GridPlugin:
    def __init__(self, config: pytest.Config) -> None:
        self.files: list[str] = []  # that were collected
        self._config = config
        self._cases: dict[tuple[pytest.Collector, str], list[Case]] = {}
        # Only `run_tests` has this hook. It adds its own rerun command, and judges staleness.
        self._checkpoint: Any = getattr(config.hook, "pytest_opgrid_checkpoint", None)

    def prepare(self, collector: Any, name: str, test: Callable[..., Any]) -> list[Any] | None:
        """Generate a function's cases. With none selected, pytest must not make a skipped test."""
        if not collector.istestfunction(test, name):
            return None
        cases = self._cases[collector, name] = generate(test, name, present_devices())
        if cases and not cases[0].arguments:
            raise ValueError(f"{name} takes none of the arguments that its decorators supply")
        return None if cases else []

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, name: str, obj: object) -> None:
        if isinstance(obj, type) and issubclass(obj, unittest.TestCase):
            members = (getattr(obj, each) for each in dir(obj) if each.startswith("test"))
            if any(hasattr(member, GRID_ATTRIBUTE) for member in members):
                raise ValueError(
                    f"{name} has generated tests; call instantiate_device_type_tests({name}, globals())"
                )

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
        for item in items:
            if case := _case_of(item):
                item.stash[_CASE], at = case, case.coordinates
                properties = {"op": at.full_op, "device": at.device, "dtype": at.dtype}
                properties |= {"layout": at.layout, "check": at.check}
                item.user_properties.extend(pair for pair in properties.items() if pair[1])

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Function) -> Generator[None, None, None]:
        __tracebackhide__ = True
        case = item.stash.get(_CASE, None)
        if case is None:
            return (yield)
        ledger = current_ledger()
        trial = Trial(ledger.for_test(case.coordinates), ledger.selection.samples, item.funcargs)
        # That the op itself runs is what the profile promises, so `reference` has no excuse.
        profiled = {profile.device for profile in ledger.selection.profiles}
        at = case.coordinates
        trial.excuses_missing_kernels = at.device in profiled and at.check != "reference"
        trial.op_of_other_torch = releases.entry_in_doubt(case.arguments.get("op"))
        if self._checkpoint:
            # A kernel that crashes only sometimes is broken.
            fatal = {"excusable": False}
            self._checkpoint(properties=fatal)
            trial.on_sample = lambda label: self._checkpoint(
                properties=_blame(case, [label]) | fatal
            )
        else:
            trial.rerun_command = lambda label: self._rerun_command(item, label)
        token = current_trial.set(trial)
        try:
            with seeded(ledger.selection.seed):
                return (yield)
        finally:
            current_trial.reset(token)
            self._record(item, case, trial)

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        """A generated method does this for itself: unittest keeps its exceptions from hooks."""
        __tracebackhide__ = True
        trial = current_trial.get()
        if trial is None or hasattr(pyfuncitem.function, CASE_ATTRIBUTE):
            return (yield)
        with trial.body():
            called = yield
        trial.conclude()
        return called

    def _record(self, item: pytest.Item, case: Case, trial: Trial) -> None:
        properties = _blame(case, list(trial.failed)) if trial.failed else {}
        if trial.failed and trial.passed:
            properties["passed_samples"] = trial.passed
        if trial.xfailed:
            properties["xfailed_samples"] = list(trial.xfailed)
        if trial.entries and trial.concluded:
            testimony = {entry.key: entry in trial.needed for entry in trial.entries}
            properties["expectations"] = current_ledger().testimonies[item.nodeid] = testimony
        if any(isinstance(error, WrongResult) for error in trial.failed.values()):
            # A kernel that is right only sometimes is broken.
            properties["retry"] = False
            if self._config.pluginmanager.has_plugin("rerunfailures"):
                item.add_marker(pytest.mark.flaky(reruns=0, condition=False), append=False)
        kept = [pair for pair in item.user_properties if pair[0] not in _OUTCOME_PROPERTIES]
        item.user_properties[:] = [*kept, *properties.items()]

    def _rerun_command(self, item: pytest.Item, label: str) -> str:
        option = self._config.option
        path = os.path.relpath(item.path, self._config.invocation_params.dir)
        words = [sys.executable, "-m", "pytest", f"{path}::{item.nodeid.partition('::')[2]}"]
        words += [f"-p{plugin}" for plugin in option.plugins]
        words += as_words(option, REPEATED_IN_RERUNS, "--opgrid-", held_as="opgrid_")
        return shlex.join([*words, f"--opgrid-sample={label}"])

    @pytest.hookimpl(optionalhook=True)
    def pytest_opgrid_suite_notes(self) -> dict[str, Any]:
        return {"census": current_ledger().census(self.files)}

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        ledger = current_ledger()
        if ledger.selection.expectations and not self._checkpoint:
            evidence = ledger.census(self.files), list(ledger.testimonies.values())
            if (to_controller := getattr(self._config, "workeroutput", None)) is not None:
                to_controller["opgrid"] = evidence
            else:
                self._config.stash[EVIDENCE].append(evidence)


def _case_of(item: pytest.Item) -> Case | None:
    if case := getattr(getattr(item, "function", None), CASE_ATTRIBUTE, None):
        return case  # type: ignore[no-any-return]
    mark = item.get_closest_marker("opgrid_case")
    return mark.args[0] if mark else None


def _blame(case: Case, labels: list[str]) -> dict[str, Any]:
    """With `--op`, a rerun need not build the rest of the grid."""
    op, label = case.coordinates.full_op, labels[0]
    sample = [f"--sample={label}"] if label.startswith("-") else ["--sample", label]
    return {"failed_samples": labels, "rerun_args": ["--op", op, *sample] if op else sample}
