"""The methods that convert a tensor, and `to` for the dtypes that have no method."""

from functools import partial

import torch

from opgrid.opinfos.dtypes import EVERY_TYPE, FLOAT8, WIDE_UNSIGNED, dtype_name, in_order
from opgrid.opinfos.families.cast import cast
from opgrid.opinfos.numerics import round_to
from opgrid.opinfos.opinfo import OpInfo, Sharing
from opgrid.opinfos.references.strides import in_format

_METHODS = {
    "bool": torch.bool,
    "byte": torch.uint8,
    "char": torch.int8,
    "short": torch.int16,
    "int": torch.int32,
    "long": torch.int64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "float": torch.float32,
    "double": torch.float64,
    "chalf": torch.complex32,
    "cfloat": torch.complex64,
    "cdouble": torch.complex128,
}


def _cast(name: str, target: torch.dtype, variant: str = "") -> OpInfo:
    return OpInfo(
        name,
        variant=variant,
        kwargs={"dtype": target} if name == "to" else {},
        family=cast,
        dtypes=EVERY_TYPE,
        reference=partial(round_to, dtype=target),
        result=lambda _: target,
        supports_out=False,
        sharing=lambda sample: Sharing.ALWAYS if sample.input.dtype == target else Sharing.NEVER,
        strides=in_format(torch.preserve_format),
    )


OPS = (
    *(_cast(name, target) for name, target in _METHODS.items()),
    *(_cast("to", target, dtype_name(target)) for target in in_order(WIDE_UNSIGNED | FLOAT8)),
)
