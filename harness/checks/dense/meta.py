"""The meta device, which computes no values, foretells the shape and dtype of a result."""

import torch

from opgrid.harness.checks.check import Check, Generated, Suite, only
from opgrid.harness.checks.errors import raised_by, summary
from opgrid.harness.comparison.results import assert_form, outputs
from opgrid.harness.execution.sample_runner import omit
from opgrid.harness.execution.verdicts import Unsupported, WrongResult
from opgrid.harness.repro import templates
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.variations import is_swept, swept_inputs

__tracebackhide__ = True


def check_meta(op: OpInfo, sample: SampleInput) -> None:
    """Meta tensors give meta tensors of the real results' shapes and dtypes."""
    expected = outputs(sample.pass_to(op))
    results: list[torch.Tensor] = []
    call = sample.map(_on_meta)
    if "device" in call.kwargs:
        call = call.with_kwargs(device="meta")
    if error := raised_by(lambda: results.extend(outputs(call.pass_to(op)))):
        if Lacks.META in op.lacks:
            omit("the entry declares Lacks.META")
            return
        raise Unsupported(f"the meta device raised {summary(error)}") from error
    if len(results) != len(expected):
        raise WrongResult(
            f"the meta device gives {len(results)} outputs, not {len(expected)}", kind="shape"
        )
    for result, real in zip(results, expected, strict=True):
        assert_form(result, tuple(real.shape), real.dtype, "the meta result")
        if not result.is_meta:
            raise WrongResult(f"the result for meta tensors is on {result.device}")


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


CHECKS = (
    Check(
        "meta",
        Suite.COMMON,
        check_meta,
        subject="meta results",
        generated=Generated(only(torch.float32)),
        repro=(templates.meta,),
    ),
    Check(
        "swept_meta",
        Suite.RESULTS,
        check_meta,
        subject="meta results",
        applies_to=is_swept,
        inputs=swept_inputs,
        dtypes=only(torch.float32),
        repro=(templates.meta,),
    ),
)
