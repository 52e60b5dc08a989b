"""`torch.library.opcheck`, for each custom operator that a call reaches."""

import torch

from opgrid.harness.checks.check import Check, Suite
from opgrid.harness.execution.sample_runner import confirm, omit
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult
from opgrid.harness.repro.tracing import traced
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag

__tracebackhide__ = True


def check_opcheck(op: OpInfo, sample: SampleInput) -> None:
    """The schema, the fake kernel and the autograd registration tell the truth."""
    custom = [call for call in traced(lambda: sample.pass_to(op)) if call.is_custom]
    if not custom:
        raise NotApplicable
    tests = ["test_schema", "test_autograd_registration"]
    tests += [] if Lacks.META in op.lacks else ["test_faketensor", "test_aot_dispatch_dynamic"]
    differentiable = Lacks.BACKWARD not in op.lacks
    if Lacks.META in op.lacks:
        omit("the entry declares Lacks.META")
        confirm()
    for call in custom:
        given = SampleInput("", call.args, **call.kwargs).map(
            lambda x: x.detach().requires_grad_(differentiable and is_inexact(x.dtype))
        )
        verdicts = torch.library.opcheck(
            call.function, given.input, dict(given.kwargs), test_utils=tests, raise_exception=False
        )
        for test, verdict in verdicts.items():
            if isinstance(verdict, Exception):
                raise WrongResult(f"opcheck's {test} fails for {call.name}: {verdict}") from verdict


CHECKS = (
    Check(
        "opcheck",
        Suite.LIBRARY,
        check_opcheck,
        subject="torch.library registrations",
        applies_to=lambda op: op.has(OpTag.EXTERNAL) and op.function,
    ),
)
