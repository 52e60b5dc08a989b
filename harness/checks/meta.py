"""The meta device, which computes no values, foretells the shape and dtype of a result."""

import torch

from opgrid.harness.checks.errors import refusal_of, summary
from opgrid.harness.comparison import assert_form, outputs
from opgrid.harness.verdicts import Refused, WrongResult
from opgrid.opinfos.opinfo import Lacks, OpInfo
from opgrid.opinfos.samples import SampleInput

__tracebackhide__ = True


def check_meta(op: OpInfo, sample: SampleInput) -> None:
    """Meta tensors give meta tensors of the real results' shapes and dtypes."""
    expected = outputs(sample.pass_to(op))
    results: list[torch.Tensor] = []
    call = sample.map(_on_meta)
    if "device" in call.kwargs:
        call = call.with_kwargs(device="meta")
    if error := refusal_of(lambda: results.extend(outputs(call.pass_to(op)))):
        if Lacks.META in op.lacks:
            return
        raise Refused(f"the meta device raised {summary(error)}") from error
    if len(results) != len(expected):
        raise WrongResult(f"the meta device gives {len(results)} outputs, not {len(expected)}")
    for result, real in zip(results, expected, strict=True):
        assert_form(result, tuple(real.shape), real.dtype, "the meta result")
        if not result.is_meta:
            raise WrongResult(f"the result for meta tensors is on {result.device}")


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
