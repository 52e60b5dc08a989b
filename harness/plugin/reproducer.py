"""A pytest plugin that, in place of running a sample, shrinks it and writes its script."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pytest
import torch

from opgrid.contexts import context_error
from opgrid.harness.checks.check import Check
from opgrid.harness.checks.dense.reference import check_reference
from opgrid.harness.checks.kernels import scripts
from opgrid.harness.checks.registry import check_with
from opgrid.harness.plugin.generated_tests import CASE, RUNNER
from opgrid.harness.repro import attempts, templates
from opgrid.harness.repro.shrinking import shrink
from opgrid.harness.repro.source import Caller, EntryCaller
from opgrid.harness.repro.templates import NamedCall
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.real_sizes import Tiled

_LONGEST_BATCH = 2**20  # shrinking needs the whole reference, which `--huge` puts out of reach


class Reproducer:
    def __init__(self, imports: Sequence[str], *, dangerous: bool) -> None:
        self._imports, self._dangerous = imports, dangerous
        self._attempt: attempts.Attempt = attempts.in_a_fork if dangerous else attempts.in_process
        self._check: Check | None = None
        self.reached = False
        self.failure: str | None = None
        self.script: str | None = None  # it fails as well

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        """Not a wrapper, so that it runs inside the one that makes the runner."""
        if runner := item.stash.get(RUNNER, None):
            runner.intercept, self._check = self._reproduce, item.stash[CASE].row.check

    def _reproduce(self, check: Callable[[OpInfo, Any], None], op: OpInfo, case: Any) -> None:
        self.reached, self._check = True, self._check or check_with(check)
        self.failure = self._attempt(lambda: check(op, case))
        if self.failure is None or context_error():  # from then on, any call would fail alike
            return
        if self._check and self._check.transform and isinstance(case, ErrorInput):
            self.script = next(filter(None, self._scripts(op, case.sample)), None)
            return
        if isinstance(case, ErrorInput):
            named = self._named(op, case.sample)
            lines = [f"pattern = {case.message!r}", *templates.must_raise(named, case.error)]
            self.script = self._failing(named, lines, "re")
            return
        if isinstance(case, Tiled):
            if max(case.batches, default=0) > _LONGEST_BATCH:
                return
            case = case.stretch(case)
        for sample in dict.fromkeys((self._shrunk(check, op, case), case)):
            self.script = self.script or next(filter(None, self._scripts(op, sample)), None)

    def _shrunk(self, check: Callable[..., None], op: OpInfo, sample: SampleInput) -> SampleInput:
        if self._check and not self._check.shrinks and not self._dangerous:
            check = check_reference if op.reference else lambda op, sample: None
        failure = self._attempt(lambda: check(op, sample))

        def still_fails(other: SampleInput) -> bool:
            same = self._attempt(functools.partial(check, op, other)) == failure
            return same and op.family.well_posed(other)

        return shrink(sample, still_fails) if failure else sample

    def _named(self, op: OpInfo, sample: SampleInput) -> NamedCall:
        if op.is_kernel:
            return scripts.named_call(op, sample)
        if op.has(OpTag.COMPONENT):
            return NamedCall(op, sample, EntryCaller(op, sample))
        return NamedCall(op, sample, Caller(op, sample, dangerous=self._dangerous))

    def _scripts(self, op: OpInfo, sample: SampleInput) -> Iterator[str | None]:
        named = self._named(op, sample)
        own = self._check.repro if self._check else ()
        is_transformed = self._check and self._check.transform  # eager mode is not at fault then
        for template in own if is_transformed else templates.candidates(own, named):
            with contextlib.suppress(Exception):  # a template need not make sense for this op
                for lines in template(named):
                    yield self._failing(named, lines)

    def _failing(self, named: NamedCall, lines: list[str], *modules: str) -> str | None:
        """The script, if it fails in the way that the test does."""
        body = [*named.definitions(), *lines]
        if (default := torch.get_default_dtype()) != torch.float32:
            body.insert(0, f"torch.set_default_dtype({default})")
        imports = [f"import {module}" for module in (*modules, "torch", *self._imports)]
        script = "\n".join([*dict.fromkeys([*imports, *named.caller.imports]), "", *body, ""])
        threads, deterministic = (
            torch.get_num_threads(),
            torch.are_deterministic_algorithms_enabled(),
        )
        ending = self._attempt(lambda: exec(script, {}))
        torch.set_num_threads(threads)
        if torch.are_deterministic_algorithms_enabled() != deterministic:
            torch.use_deterministic_algorithms(deterministic)
        return script if ending and self._is_the_same(ending) and not context_error() else None

    def _is_the_same(self, ending: str) -> bool:
        """A verdict of a check is an assertion in a script, or quotes what the script raises."""
        failure, (kind, _, message) = self.failure or "", ending.partition(": ")
        if not failure.startswith(("WrongResult", "Unsupported")):
            return failure == ending
        invalid = "is not valid" in failure and kind == "RuntimeError"
        return (
            kind in ("AssertionError", "GradcheckError", "OpCheckError")
            or invalid
            or message[:40] in failure
        )
