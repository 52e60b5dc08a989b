"""A pytest plugin that, in place of running a sample, shrinks it and writes its script."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pytest
import torch

from opgrid.harness import selection
from opgrid.harness.checks.reference import check_reference
from opgrid.harness.repro import attempts, scenes
from opgrid.harness.repro.shrinking import shrink
from opgrid.harness.repro.source import Caller
from opgrid.harness.trial import current_trial
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.samples import ErrorInput, SampleInput

# These hold only for samples that repeat with a certain period, which shrinking would break.
_PERIODIC = ("lengths", "threads")


class Reproducer:
    def __init__(self, check: str, imports: Sequence[str], *, dangerous: bool) -> None:
        self._check, self._imports, self._dangerous = check, imports, dangerous
        self._attempt: attempts.Attempt = attempts.in_a_fork if dangerous else attempts.in_process
        self.reached = False
        self.failure: str | None = None
        self.script: str | None = None  # it fails as well

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        """Not a wrapper, so that it runs inside the one that starts the trial."""
        if trial := current_trial.get():
            trial.instead = self._reproduce

    def _reproduce(self, check: Callable[[OpInfo, Any], None], op: OpInfo, case: Any) -> None:
        self.reached = True
        self.failure = self._attempt(lambda: check(op, case))
        if self.failure is None:
            return
        if isinstance(case, ErrorInput):
            stage = self._stage(op, case.sample)
            lines = [f"pattern = {case.message!r}", *scenes.refusal(stage, case.error)]
            self.script = self._failing(stage, lines, "re")
            return
        for sample in dict.fromkeys((self._shrunk(check, op, case), case)):
            self.script = self.script or next(filter(None, self._scripts(op, sample)), None)

    def _shrunk(self, check: Callable[..., None], op: OpInfo, sample: SampleInput) -> SampleInput:
        if self._check in _PERIODIC and not self._dangerous:
            check = check_reference if op.reference else lambda op, sample: None
        failure = self._attempt(lambda: check(op, sample))

        def still_fails(other: SampleInput) -> bool:
            same = self._attempt(functools.partial(check, op, other)) == failure
            return same and op.family.well_posed(other)

        return shrink(sample, still_fails) if failure else sample

    def _stage(self, op: OpInfo, sample: SampleInput) -> scenes.Stage:
        return scenes.Stage(op, sample, Caller(op, sample, dangerous=self._dangerous))

    def _scripts(self, op: OpInfo, sample: SampleInput) -> Iterator[str | None]:
        stage = self._stage(op, sample)
        for scene in scenes.scenes_for(self._check, stage, selection.stack[-1].compile):
            with contextlib.suppress(Exception):  # a scene need not make sense for this op
                for lines in scene(stage):
                    yield self._failing(stage, lines)

    def _failing(self, stage: scenes.Stage, lines: list[str], *modules: str) -> str | None:
        """The script, if it fails in the way that the test does."""
        body = [*stage.setting(), *lines]
        if (default := torch.get_default_dtype()) != torch.float32:
            body.insert(0, f"torch.set_default_dtype({default})")
        imports = (f"import {module}" for module in (*modules, "torch", *self._imports))
        script = "\n".join([*imports, "", *body, ""])
        threads = torch.get_num_threads()
        ending = self._attempt(lambda: exec(script, {}))
        torch.set_num_threads(threads)
        return script if ending and self._is_the_same(ending) else None

    def _is_the_same(self, ending: str) -> bool:
        """A verdict of a check is an assertion in a script, or quotes what the script raises."""
        failure, (kind, _, message) = self.failure or "", ending.partition(": ")
        if not failure.startswith(("WrongResult", "Refused")):
            return failure == ending
        invalid = "is not valid" in failure and kind == "RuntimeError"
        return kind in ("AssertionError", "GradcheckError") or invalid or message[:40] in failure
