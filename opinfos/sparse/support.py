"""Which operators take sparse tensors."""

from dataclasses import replace

from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.sparse.inputs import sampler_of
from opgrid.opinfos.sparse.tensors import SPARSE

_ZERO_PRESERVING = """
    abs asin asinh atan atanh ceil conj_physical deg2rad erf erfinv expm1 floor frac isinf isnan
    isneginf isposinf log1p neg nn.functional.relu rad2deg round sign signbit sin sinh sqrt tan
    tanh trunc zeros_like
""".split()  # noqa: SIM905


def with_sparse_support(op: OpInfo) -> OpInfo:
    if op.full_name not in _ZERO_PRESERVING:
        return replace(op, layouts=()) if op.layouts else op
    return replace(op, layouts=SPARSE, family=replace(op.family, sparse_samples=sampler_of(op)))
