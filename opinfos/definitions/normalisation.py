"""Normalisations that keep no running statistics, and the gated linear unit."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.conditioning import Conditioned
from opgrid.opinfos.dtypes import COMPLEX, FLOATS, HALVES
from opgrid.opinfos.families.normalisation import (
    STANDARDISED,
    Batch,
    first_output,
    long_sums,
    normalisation,
)
from opgrid.opinfos.inputs.listing import listed, no_such_dim, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, Lacks, OpInfo
from opgrid.opinfos.promotion import to_float
from opgrid.opinfos.recipes import rand, values
from opgrid.opinfos.references import normalisation as references
from opgrid.opinfos.references.results import judged_by
from opgrid.opinfos.samples import SampleInput

_ONE_KERNEL = Conditioned(growth=long_sums)


def _layer_shape(batch: Batch) -> tuple[int, ...]:
    return batch.shape[2:] or batch.shape[1:]


def _layers(batch: Batch) -> Iterator[SampleInput]:
    shape = _layer_shape(batch)
    affine = batch.weight_and_bias(*shape)
    yield SampleInput(batch.label, batch.tensor, shape, *affine, **batch.options)


def _native_layers(batch: Batch) -> Iterator[SampleInput]:
    if not batch.float32_parameters:  # the saved statistics would have another dtype
        yield from _layers(replace(batch, options={"eps": batch.eps}))


def _unbiased_layers(batch: Batch) -> Iterator[SampleInput]:
    if not batch.float32_parameters:
        shape = _layer_shape(batch)
        weight, _ = batch.weight_and_bias(*shape)
        yield SampleInput(batch.label, batch.tensor, shape, weight, **batch.options)


def _group_count(batch: Batch) -> int:
    return 1 if batch.channels % 2 or batch.channels == 2 else 2


def _groups(batch: Batch) -> Iterator[SampleInput]:
    affine = batch.weight_and_bias(batch.channels)
    yield SampleInput(batch.label, batch.tensor, _group_count(batch), *affine, **batch.options)


def _native_groups(batch: Batch) -> Iterator[SampleInput]:
    if not batch.float32_parameters:
        sizes = (*batch.shape[:2], math.prod(batch.shape[2:]), _group_count(batch))
        affine = batch.weight_and_bias(batch.channels)
        yield SampleInput(batch.label, batch.tensor, *affine, *sizes, batch.eps)


def _is_dense(sample: SampleInput) -> bool:
    formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    return any(sample.input.is_contiguous(memory_format=each) for each in formats)


def _other_groups(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for groups in (1, 3, 9, 18):
        for layout in ("contiguous", "channels-last"):
            batch = Batch(f"groups-{groups}/{layout}", (2, 18, 3, 7))
            x = replace(batch, channels_last=layout == "channels-last").tensor
            yield SampleInput(batch.label, x, groups, *batch.weight_and_bias(18))


def _neighbours(batch: Batch) -> Iterator[SampleInput]:
    # With the default alpha the neighbours would hardly matter.
    if len(batch.shape) > 2 and not batch.float32_parameters:
        yield SampleInput(batch.label, batch.tensor, len(batch.shape) - 1, alpha=0.4)


def _directions(batch: Batch) -> Iterator[SampleInput]:
    if not batch.float32_parameters:
        dim = {} if len(batch.shape) % 2 == 0 else {"dim": -1}
        yield SampleInput(batch.label, batch.tensor, **dim, **batch.options)


def _glu(x: Array, dim: int = -1) -> Array:
    signal, gate = np.split(x, 2, dim)
    return np.asarray(signal / (1 + np.exp(-gate)))


def _gates(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for length in (1, 8, 15, 16, 17, 33, 64, 131):
        yield SampleInput(f"length-{length}", rand(3, 2 * length))
    yield SampleInput("columns", rand(6, 67), dim=0)
    for label, gates in {
        "far": [-80, -40, -17, 17, 40, 80, 1e4, -1e4],
        "inf": [np.inf, -np.inf, 1],
        "nan": [np.nan, 0, 1],
    }.items():
        signals = np.resize([3, -0.7, 0, 200, -0.0, 1, 9], 131)
        yield SampleInput(label, values(np.r_[signals, np.resize(gates, 131)]))


_norm = partial(OpInfo, dtypes=FLOATS, supports_out=False)
_WRONG_SHAPE = "expected input with shape"
_WRONG_WEIGHT = "to be of same shape as normalized_shape"

OPS = (
    _norm(
        "nn.functional.layer_norm",
        family=normalisation(_layers),
        **judged_by(references.layer_norm, _ONE_KERNEL),
        aliases=("layer_norm",),
        edge_cases=listed(
            SampleInput("whole", rand(3, 4, 5), (3, 4, 5)),
            SampleInput("one-element", rand(3, 1), (1,), rand(1), rand(1)),
            SampleInput("empty-rows", rand(3, 0), (0,)),
        ),
        errors=listed(
            refused("other-shape", _WRONG_SHAPE, rand(2, 3), (2,)),
            refused("no-shape", "at least 1-dimensional", rand(2, 3), ()),
            refused("long-weight", _WRONG_WEIGHT, rand(2, 3), (3,), rand(4)),
            refused("long-bias", _WRONG_WEIGHT, rand(2, 3), (3,), None, rand(4)),
        ),
    ),
    _norm(
        "native_layer_norm",
        family=normalisation(_native_layers, brief=True),
        differentiated=first_output,
        **judged_by(references.native_layer_norm, _ONE_KERNEL),
        errors=listed(refused("other-shape", _WRONG_SHAPE, rand(2, 3), (2,), None, None, 1e-5)),
    ),
    _norm(
        "nn.functional.rms_norm",
        family=normalisation(_unbiased_layers),
        dtypes=FLOATS | COMPLEX,
        **judged_by(references.rms_norm, _ONE_KERNEL),
        aliases=("rms_norm",),
        edge_cases=listed(SampleInput("whole", rand(3, 4, 5), (3, 4, 5))),
        errors=listed(
            refused("other-shape", _WRONG_SHAPE, rand(2, 3), (2,)),
            refused("long-weight", _WRONG_WEIGHT, rand(2, 3), (3,), rand(4)),
        ),
    ),
    _norm(
        "nn.functional.group_norm",
        family=normalisation(_groups),
        **judged_by(references.group_norm, _ONE_KERNEL),
        aliases=("group_norm",),
        edge_cases=_other_groups,
        errors=listed(
            refused("indivisible", "divisible by num_groups", rand(2, 5, 3), 2),
            refused("vector", "at least 2 dimensions", rand(4), 2),
            refused("long-weight", "Expected weight to be a vector", rand(2, 4, 3), 2, rand(5)),
        ),
    ),
    _norm(
        "native_group_norm",
        family=normalisation(_native_groups, brief=True),
        differentiated=first_output,
        takes_memory=_is_dense,
        **judged_by(references.native_group_norm, _ONE_KERNEL),
        errors=listed(
            refused("indivisible", "divisible", rand(2, 5, 3), None, None, 2, 5, 3, 2, 1e-5)
        ),
    ),
    _norm(
        "nn.functional.local_response_norm",
        family=normalisation(_neighbours),
        dtypes=FLOATS - HALVES | {torch.int64},  # 16 bits only with three dimensions
        result=to_float,
        reference=references.local_response_norm,
        accuracy=replace(STANDARDISED, growth=None),
        samples=listed(SampleInput("options", rand(2, 5, 3), 4, alpha=0.1, beta=0.4, k=2.5)),
        edge_cases=listed(
            SampleInput("defaults", rand(2, 7, 3), 5),
            SampleInput("alone", rand(2, 3, 3), 1, alpha=0.5),
            SampleInput("wider-than-channels", rand(2, 3, 2, 2), 8, alpha=0.5),
        ),
        errors=listed(refused("matrix", "Expected 3D or higher", rand(2, 3), 2, error=ValueError)),
    ),
    OpInfo(
        "nn.functional.normalize",
        family=normalisation(_directions),
        dtypes=FLOATS | COMPLEX,
        reference=references.normalize,
        samples=listed(
            SampleInput("l1", rand(3, 4), p=1.0, dim=0),
            SampleInput("two-dims", rand(2, 3, 2), p=3.0, dim=(0, 2)),
            SampleInput("scalar", rand(), dim=0),
        ),
        edge_cases=listed(
            SampleInput("largest", rand(3, 35), p=math.inf),
            SampleInput("fractional", rand(3, 35), p=1.5),
        ),
        errors=listed(no_such_dim(rand(2, 3), dim=2)),
    ),
    _norm(
        "nn.functional.glu",
        family=Family(
            "gate",
            samples=listed(
                SampleInput("vector", rand(4)),
                SampleInput("rows", rand(2, 70)),
                SampleInput("first-dim", rand(4, 3), dim=0),
                SampleInput("channels", rand(2, 6, 2, 3), dim=-3),
                SampleInput("empty", rand(0, 4)),
            ),
            edge_cases=_gates,
            large=listed(SampleInput("threaded", rand(131, 526))),
            accuracy=Accuracy(),
        ),
        reference=_glu,
        lacks=Lacks.NESTED_FORWARD_AD,
        errors=listed(
            refused("odd", "Halving dimension must be even", rand(2, 3)),
            refused("scalar", "does not support scalars", rand()),
            no_such_dim(rand(2, 4), dim=2),
        ),
    ),
)
