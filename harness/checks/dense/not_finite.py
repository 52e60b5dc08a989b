"""LAPACK promises nothing for a matrix with NaN or infinity, so torch has to see to those."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from opgrid.harness.checks.check import Check, Suite, only
from opgrid.harness.checks.errors import raised_by
from opgrid.harness.comparison.results import outputs
from opgrid.harness.execution.verdicts import WrongResult
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.numerics import Array, to_numpy
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.variations import varied_at

__tracebackhide__ = True

_PLACES = {"first": slice(1), "last": slice(-1, None), "all": slice(None)}


def not_finite_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The first sample, with NaN or infinity in a corner of one tensor, or all over it."""
    sample = next(op.sample_inputs(device, dtype))
    for position, tensor in enumerate(sample.tensors):
        for name, where in _PLACES.items() if is_inexact(tensor.dtype) else ():
            for number in (math.nan, math.inf):
                spoiled = memory.contiguous(tensor)
                spoiled.view(-1)[where] = number
                yield varied_at(sample, f"{number}-{name}", position, spoiled)


def check_not_finite(op: OpInfo, sample: SampleInput) -> None:
    """The call raises or returns. A NaN that it reads shows in a floating result."""
    results: list[torch.Tensor] = []
    if raised_by(lambda: results.extend(outputs(sample.pass_to(op)))):
        return
    floating = [to_numpy(result) for result in results if is_inexact(result.dtype)]
    if floating and all(np.isfinite(each).all() for each in floating) and _reads_nan(op, sample):
        raise WrongResult("the results are finite, though they depend on an element that is NaN")


def _reads_nan(op: OpInfo, sample: SampleInput) -> bool:
    """Whether the reference's results change with the number that stands in for NaN."""
    if not any(tensor.isnan().any() for tensor in sample.tensors):
        return False

    def with_number(number: float) -> tuple[Array, ...]:
        def replaced(tensor: torch.Tensor) -> torch.Tensor:
            ramp = torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)
            return torch.where(tensor.isnan(), (ramp + number).cos().to(tensor.dtype), tensor)

        return reference.expected_values(op, sample.map(replaced))

    return not all(map(np.array_equal, with_number(0.25), with_number(0.5)))


CHECKS = (
    Check(
        "not_finite",
        Suite.LINALG,
        check_not_finite,
        subject="matrices with NaN",
        applies_to=lambda op: op.has(OpTag.LAPACK),
        inputs=not_finite_inputs,
        dtypes=only(torch.float32, torch.complex128),
    ),
)
