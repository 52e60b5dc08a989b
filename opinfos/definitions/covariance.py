"""Covariance and correlation between the rows of a matrix."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, WIDE_UNSIGNED, is_inexact
from opgrid.opinfos.families.lines import LONG, MANY, THREADED
from opgrid.opinfos.inputs.listing import index, listed, refused
from opgrid.opinfos.numerics import Array, float_format, to_numpy
from opgrid.opinfos.opinfo import Family, Lacks, OpInfo
from opgrid.opinfos.promotion import to_float, to_real_float
from opgrid.opinfos.recipes import ANYWHERE, Domain, Recipe, computed, rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _cov(x: Array, correction: int = 1, fweights: Any = 1, aweights: Any = 1) -> Array:
    rows = np.atleast_2d(x)
    weights = np.ones(rows.shape[1], rows.real.dtype) * fweights * aweights
    total = weights.sum()
    centred = rows - (rows * weights).sum(1, keepdims=True) / total
    freedom = total - correction * (weights * aweights).sum() / total
    return np.asarray((centred * weights) @ centred.conj().T / np.maximum(freedom, 0)).squeeze()


def _spreads(x: Array, **options: Any) -> Array:
    """The products of two standard deviations, which the terms of a covariance add up to at most."""
    deviations = np.sqrt(np.atleast_2d(_cov(x, **options)).diagonal().real)
    return np.squeeze(np.outer(deviations, deviations))


def _observations(*shape: int, mean: float = 0) -> Recipe:
    """Each row spans the domain, so that no variance is small by chance."""

    def numbers(rng: np.random.Generator, dtype: torch.dtype) -> Array:
        rows = ANYWHERE.draw(rng, shape, dtype)
        rows[..., :2] = rows[..., :2] / 8 + [7, -7 if dtype.is_signed else 0]
        return np.asarray(rng.permuted(rows, axis=-1) + mean)

    return computed(numbers)


def _ordinary(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("vector", _observations(5))
    yield SampleInput("one-row", _observations(1, 3))
    yield SampleInput("wide", _observations(2, 5))
    yield SampleInput("tall", _observations(4, 3))


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("no-variables", rand(0, 3))
    yield SampleInput("constant-row", values([[1, 4, 7, 4], [2, 2, 2, 2]]))
    yield SampleInput("dependent-rows", values([[1, 4, 7], [2, 8, 14], [9, 6, 3]]))
    yield SampleInput("many-variables", _observations(67, 17))
    yield SampleInput("long", _observations(3, LONG))
    yield SampleInput("many-observations", _observations(2, MANY))
    if is_inexact(dtype):
        mean = float_format(dtype).eps ** -0.5 / 4
        yield SampleInput("large-mean", _observations(3, 33, mean=mean))
        for label, number in {"nan": np.nan, "inf": np.inf}.items():
            yield SampleInput(label, values(np.array([[1, 4, 7], [2, number, 0], [9, 1, 2]])))
    else:
        top = min(torch.iinfo(dtype).max, 2**40) if dtype != torch.bool else 1
        yield SampleInput("large-integers", values([[top, 0, top // 2], [1, top, top]]))


def _weights(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    x, counts = _observations(2, 5), index([2, 1, 3, 1, 2])
    importance = rand(5, domain=Domain(1, 3)).of(
        torch.float32 if dtype == torch.bool else to_real_float(dtype)
    )
    yield SampleInput("biased", x, correction=0)
    yield SampleInput("fweights", x, fweights=counts, correction=2)
    yield SampleInput("aweights", x, aweights=importance)
    yield SampleInput("both-weights", x, fweights=counts, aweights=importance)


def _other_weights(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    x, real = _observations(3, 67), to_real_float(dtype)
    counts, importance = rand(67, domain=Domain(0, 3)), rand(67, domain=Domain(0, 1)).of(real)
    yield SampleInput("scalar", rand(), correction=0)
    yield SampleInput("zero-weights", x, fweights=counts.of(torch.int32))
    yield SampleInput("biased-weights", x, aweights=importance, correction=0)
    yield SampleInput(
        "corrected-weights", x, fweights=counts.of(torch.int64), aweights=importance, correction=3
    )
    yield SampleInput("negative-correction", x, correction=-2)


def _growth(sample: SampleInput) -> float:
    return 1 + math.sqrt(sample.input.shape[-1] if sample.input.ndim else 1) / 2


def _varies(sample: SampleInput) -> bool:
    """The variance of a constant row is the square of its mean's rounding error, or 0."""
    rows = np.atleast_2d(to_numpy(sample.input))
    return bool((rows != rows[:, :1]).any(1).all())


_covariances = Family(
    "covariance",
    well_posed=_varies,
    samples=_ordinary,
    edge_cases=_edge_cases,
    large=listed(SampleInput("threaded", _observations(33, THREADED // 32))),
    errors=listed(
        ErrorInput(SampleInput("batch", rand(2, 2, 3)), RuntimeError, "two or fewer dimensions")
    ),
)
_IN_STEPS: dict[str, Any] = {
    "half_ulps": 4,
    "signed_zeros": False,
    "growth": _growth,
    "measured": "2.3: the deviations, their products' sum and the quotient are each rounded",
}

OPS = (
    OpInfo(
        "cov",
        family=_covariances,
        dtypes=ALL_TYPES - BOOL,
        reference=_cov,
        result=to_float,
        accuracy=Accuracy(scale=_spreads, **_IN_STEPS),
        supports_out=False,
        lacks=Lacks.META,
        samples=_weights,
        edge_cases=_other_weights,
        errors=listed(
            refused(
                "float-fweights",
                "integral dtype",
                rand(2, 3),
                fweights=values([1, 2, 1]).of(torch.float32),
            ),
            refused(
                "integer-aweights", "floating point dtype", rand(2, 3), aweights=index([1, 2, 1])
            ),
            refused("few-fweights", "same numel", rand(2, 3), fweights=index([1, 2])),
            refused(
                "negative-fweights", "cannot be negative", rand(2, 3), fweights=index([1, -1, 2])
            ),
            refused(
                "negative-aweights",
                "cannot be negative",
                rand(2, 3),
                aweights=values([1, -1, 2]).of(torch.float32),
            ),
            refused("no-weight", "sum to zero", rand(2, 3), fweights=index([0, 0, 0])),
        ),
    ),
    OpInfo(
        "corrcoef",
        family=_covariances,
        dtypes=ALL_TYPES - BOOL | WIDE_UNSIGNED,
        reference=lambda x: _cov(x) / _spreads(x),
        result=to_float,
        accuracy=Accuracy(scale=lambda x: 0.5, **_IN_STEPS),
        supports_out=False,
        lacks=Lacks.META,
    ),
)
