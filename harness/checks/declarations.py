"""What an OpInfo declares is what torch does: nothing more and nothing less."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from opgrid.harness.checks import gradients
from opgrid.harness.checks.errors import refusal_of, summary
from opgrid.harness.checks.meta import check_meta
from opgrid.harness.checks.precision import check_backward_precision
from opgrid.harness.comparison import outputs
from opgrid.harness.devices import missing_dtypes
from opgrid.harness.guests import Guest
from opgrid.harness.verdicts import Misdeclared, Refused, WrongResult
from opgrid.opinfos.dtypes import EVERY_TYPE, dtype_name, in_order
from opgrid.opinfos.opinfo import Lacks, OpInfo
from opgrid.opinfos.samples import SampleInput

__tracebackhide__ = True

_CHECKS: dict[Lacks, tuple[Callable[[OpInfo, SampleInput], None], ...]] = {
    Lacks.BACKWARD: (gradients.check_backward, check_backward_precision),
    Lacks.DOUBLE_BACKWARD: (gradients.check_double_backward,),
    Lacks.FORWARD_AD: (gradients.check_forward_ad,),
    Lacks.NESTED_FORWARD_AD: (gradients.check_nested_forward_ad,),
    Lacks.META: (check_meta,),
}


def dtype_inputs(op: OpInfo, device: str) -> Iterator[SampleInput]:
    """For `check_dtype`: each dtype, under its name, in place of the arguments of a call."""
    # The database is complete for the CPU. Another device, or a user's operator, may do more.
    complete = device == "cpu" and not isinstance(op, Guest)
    candidates = op.dtypes | EVERY_TYPE if complete else op.dtypes
    for dtype in in_order(candidates - missing_dtypes(torch.device(device).type)):
        yield SampleInput(dtype_name(dtype), dtype, device)


def check_dtype(op: OpInfo, candidate: SampleInput) -> None:
    """A dtype is declared exactly when all the op's samples run in it."""
    dtype, device = candidate.positional
    for sample in op.sample_inputs(device, dtype):
        if error := refusal_of(functools.partial(sample.pass_to, op)):
            if dtype in op.dtypes:
                raise WrongResult(f"declared, but {sample!r} raises {summary(error)}") from error
            return
    if dtype not in op.dtypes:
        raise Misdeclared("every sample runs, but the dtype is not declared")


def check_lacks(op: OpInfo, device: str) -> None:
    """Some sample bears out each lack that the op declares, that of `out=` included."""

    def samples() -> Iterator[SampleInput]:
        for dtype in reversed(in_order(op.dtypes - missing_dtypes(torch.device(device).type))):
            yield from op.sample_inputs(device, dtype)

    hopeful = replace(op, lacks=Lacks.NOTHING)
    for lack in op.lacks:
        if not any(_refused(check, hopeful, each) for each in samples() for check in _CHECKS[lack]):
            raise Misdeclared(f"{op.full_name} declares {lack}, but torch refuses no sample")
    if not op.supports_out and all(_takes_out(op, sample) for sample in samples()):
        raise Misdeclared(f"{op.full_name} has supports_out=False, but every sample takes out=")


def _refused(check: Callable[[OpInfo, SampleInput], None], op: OpInfo, sample: SampleInput) -> bool:
    try:
        check(op, sample)
    except Exception as error:  # any other failure is reported by the check's own test
        return isinstance(error, Refused)
    return False


def _takes_out(op: OpInfo, sample: SampleInput) -> bool:
    outs = tuple(map(torch.empty_like, outputs(sample.pass_to(op))))
    call = sample.with_kwargs(out=outs if len(outs) > 1 else outs[0])
    try:
        return outputs(call.pass_to(op))[0] is outs[0]  # a special method returns NotImplemented
    except (TypeError, RuntimeError):
        return False
