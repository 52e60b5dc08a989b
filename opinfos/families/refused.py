"""Error inputs that several families share."""

import torch

from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.recipes import Recipe, rand
from opgrid.opinfos.samples import ErrorInput, SampleInput

NOT_A_TENSOR = ErrorInput(
    SampleInput("not-a-tensor", "text"),
    TypeError,
    "must be Tensor, not str|invalid combination of arguments",
)


def overlapping_out(op: OpInfo, dtype: torch.dtype, *operands: Recipe) -> ErrorInput:
    """An elementwise op on vectors of three, with an `out=` whose elements share one address."""
    result = op.result(dtype)
    outs = tuple(
        rand(1).of(each).then(lambda tensor: tensor.expand(3))
        for each in (result if isinstance(result, tuple) else (result,))
    )
    sample = SampleInput("overlapping-out", *operands, out=outs if len(outs) > 1 else outs[0])
    return ErrorInput(sample, RuntimeError, "more than one element of the written-to tensor")
