"""Every operator that takes sparse tensors, by its full name."""

from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.sparse import conversions, elementwise, products, reductions, shapes

SUPPORT = (
    elementwise.SUPPORT
    | reductions.SUPPORT
    | products.SUPPORT
    | shapes.SUPPORT
    | conversions.SUPPORT
)


def with_sparse_support(op: OpInfo) -> OpInfo:
    return SUPPORT[op.full_name].joined_to(op) if op.full_name in SUPPORT else op
