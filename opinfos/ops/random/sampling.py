"""Operators that draw random numbers: factories, in-place methods, and samplers of parameters.

A reference here gives the shape alone.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.distributions import Distribution, Drawn, Ranks
from opgrid.opinfos.core.dtypes import (
    BOOL,
    COMPLEX,
    COMPLEX32,
    FLOATS,
    HALVES,
    INTEGERS,
    REALS,
    WIDE_UNSIGNED,
    Dtypes,
    is_inexact,
)
from opgrid.opinfos.core.layouts import COMPRESSED
from opgrid.opinfos.core.numerics import float_format
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.promotion import to_index
from opgrid.opinfos.core.recipes import Domain, FromTest, Recipe, Shape, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.sparse_rules import SparseRules
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import NOT_A_TENSOR, listed, raises
from opgrid.opinfos.inputs.memory import writable_copy
from opgrid.opinfos.inputs.variations import cycled
from opgrid.opinfos.ops.creation import like
from opgrid.opinfos.ops.random import distributions
from opgrid.opinfos.ops.random.family import Calls, drawing, same_shape, sampling

_INEXACT = FLOATS | COMPLEX | COMPLEX32
_OF_TEST: dict[str, Any] = {"dtype": FromTest.DTYPE, "device": FromTest.DEVICE}
_PROBABILITIES, _STDS = Domain(0.05, 0.95), Domain(1, 3)

Arguments = dict[str, tuple[Any, ...]]  # by label
ArgumentsByDtype = Callable[[torch.dtype], Arguments]


def _after_first(distribution: Distribution) -> Distribution:
    """The first argument gives only the shape."""
    return lambda drawn, first, *args, **kwargs: distribution(drawn, *args, **kwargs)


def _on_tensor(arguments: Arguments | ArgumentsByDtype) -> Calls:
    def calls(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, args in (arguments(dtype) if callable(arguments) else arguments).items():
            yield SampleInput(label, values(np.ones(shape)), *args)

    return calls


def _of_size(arguments: Arguments | ArgumentsByDtype) -> Calls:
    def calls(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, args in (arguments(dtype) if callable(arguments) else arguments).items():
            yield SampleInput(label, *args, shape, **_OF_TEST)

    return calls


def _integer_range(dtype: torch.dtype) -> tuple[int, int]:
    """The range in which `dtype` has every integer. It starts at 0 for a float."""
    if is_inexact(dtype):
        return 0, int(2 / float_format(dtype).eps) + 1
    return (0, 2) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1)


def _ranges(dtype: torch.dtype) -> Arguments:
    if dtype == torch.bool:
        return {"below": (2,), "one-value": (1, 2)}
    low, high = _integer_range(dtype)
    ranges: Arguments = {"below": (7,), "between": (-3 if dtype.is_signed else 3, 10)}
    ranges |= {"one-value": (5, 6), "widest": (low, min(high, 2**63) - 1)}
    # A remainder of 32 or 64 random bits would favour the first third of these.
    return ranges | {f"{bits}-bits": (3 << bits - 2,) for bits in (31, 40, 63) if 2**bits <= high}


def _integers(drawn: Drawn, *bounds: int | None) -> Ranks:
    low, high = (0, 0, *bounds)[-2:] if bounds else (0, None)
    high = _integer_range(drawn.dtype)[1] if high is None else high
    return distributions.integers(drawn, low or 0, high)


def _open_ranges(dtype: torch.dtype) -> Arguments:
    return _ranges(dtype) | {"default": (), "from": (_integer_range(dtype)[0] or 1, None)}


def _permutations(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for length in (0, 1, 2, 5, 35, 127):
        yield SampleInput(f"length-{length}", length, **_OF_TEST)


def _long_permutations(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    length = min(_integer_range(dtype)[1] - 1, 33_001)
    yield SampleInput("longest", length, **_OF_TEST)


def _probabilities(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("mixed", rand(*shape, domain=_PROBABILITIES))
    yield SampleInput("extreme", values(cycled(np.array([0, 1, 0.002, 0.99, 0.002]), shape)))


def _bernoulli_calls(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
    rows = rand(*shape[-1:], domain=_PROBABILITIES)
    arguments = {"biased": (0.3,), "fair": (), "rare": (0.002,), "never": (0.0,), "always": (1.0,)}
    tensors = {"tensor": (rows.of(torch.float32),), "doubles": (rows.of(torch.float64),)}
    return iter(_on_tensor(arguments | tensors)(shape, dtype))


def _rates(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
    # From 10 on, rejection sampling takes over.
    yield SampleInput("low", rand(*shape, domain=Domain(0.1, 9.9)))
    yield SampleInput("high", rand(*shape, domain=Domain(10, 60)))
    yield SampleInput("edges", values(cycled(np.array([0, 10, 0.01]), shape)))
    if dtype not in HALVES:
        yield SampleInput("huge", rand(*shape, domain=Domain(1e3, 1e5)))


def _means_and_stds(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
    mean, std = rand(*shape, domain=Domain(-3, 3)), rand(*shape, domain=_STDS)
    yield SampleInput("tensors", mean, std)
    yield SampleInput("one-spread", mean, 2.5)
    yield SampleInput("one-mean", -1.5, std)
    yield SampleInput("broadcast", rand(*shape[-1:], domain=Domain(-3, 3)), std)


def _weights(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    rows, gaps = rand(3, 7, domain=Domain(0.1, 4)), values([0, 3, 0, 0, 1, 0.25, 2, 0])
    yield SampleInput("replaced", rows, 11, replacement=True)
    yield SampleInput("distinct", rows, 4)
    yield SampleInput("single", rand(19, 3, domain=Domain(0.1, 4)), 1)
    yield SampleInput("zeros/replaced", gaps, 35, replacement=True)
    yield SampleInput("zeros/distinct", gaps, 4)


def _many_weights(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    even, rows = values(np.ones(4352)), rand(263, 5, domain=Domain(0.1, 4))
    yield SampleInput("many-categories/replaced", even, 4099, replacement=True)
    yield SampleInput("many-categories/distinct", values(np.ones(263)), 19)
    yield SampleInput("many-rows/replaced", rows, 3, replacement=True)
    yield SampleInput("many-rows/distinct", rows, 3)
    ends = float_format(dtype).smallest_normal * 4, float_format(dtype).largest / 16
    for label, size in zip(("tiny", "huge"), ends, strict=True):
        weights = values(np.tile([1, 0, 2, 5], (35, 1)) * size)
        yield SampleInput(f"{label}/replaced", weights, 2, replacement=True)
        yield SampleInput(f"{label}/distinct", weights, 2)


def _bad(message: str, *args: Any) -> ErrorInput:
    return raises("bad-parameter", message, rand(3), *args)


_random = partial(OpInfo, dtypes=FLOATS, reference=same_shape)


def _factory(name: str, calls: Calls, distribution: Distribution, *before_size: float) -> OpInfo:
    """`before_size` are valid parameters, for the error input."""
    negative = raises("negative-size", "negative dimension", *before_size, (2, -1), **_OF_TEST)
    return OpInfo(
        name,
        family=drawing(calls, operands=0),
        dtypes=_INEXACT,
        reference=lambda *args, device: np.zeros(args[-1]),
        distribution=lambda drawn, *args, device: distribution(drawn, *args[:-1]),
        errors=listed(negative),
    )


def _like(name: str, calls: Calls, distribution: Distribution) -> OpInfo:
    return _random(
        name,
        tags=OpTag.LIKE,
        family=drawing(calls),
        dtypes=_INEXACT,
        distribution=_after_first(distribution),
        lacks=Lacks.DERIVATIVES,
        supports_out=False,
        errors=listed(NOT_A_TENSOR),
    )


def _method(
    name: str,
    calls: Calls,
    distribution: Distribution,
    error: ErrorInput,
    dtypes: Dtypes = FLOATS,
    variant: str = "",
) -> OpInfo:
    """`Tensor.NAME_`, called through a function that fills a copy unless it is told otherwise."""
    method = getattr(torch.Tensor, f"{name}_")

    def fill(tensor: torch.Tensor, *args: Any, inplace: bool = False, **kwargs: Any) -> Any:
        return method(tensor if inplace else writable_copy(tensor), *args, **kwargs)

    return _random(
        name,
        variant=variant,
        family=drawing(calls),
        function=fill,
        dtypes=dtypes,
        distribution=_after_first(distribution),
        supports_out=False,
        errors=listed(error),
    )


def _pair_with(number: float) -> Recipe:
    return values([0.5, number])


_PLAIN: Arguments = {"plain": ()}
_INTERVALS = {"shifted": (-3.0, 5.0), "default": (), "narrow": (2.0, 2.5), "wide": (-3e4, 3e4)}
_RANDINT_DTYPES = REALS | WIDE_UNSIGNED

OPS = (
    _factory("rand", _of_size(_PLAIN), distributions.uniform),
    _factory("randn", _of_size(_PLAIN), distributions.normal),
    replace(_factory("randint", _of_size(_ranges), _integers, 2), dtypes=_RANDINT_DTYPES),
    replace(
        _factory("normal", _of_size({"shifted": (-1.5, 2.5)}), distributions.normal, 0.0, 1.0),
        variant="numbers",
        function=torch.normal,
    ),
    _random(
        "randperm",
        family=replace(sampling, samples=_permutations, large=_long_permutations, operands=0),
        dtypes=INTEGERS | FLOATS,
        reference=lambda length, device: np.zeros(length),
        distribution=lambda drawn, length, device: distributions.permutation(drawn, length),
        errors=lambda op, dtype: [raises("negative", "negative", -1, dtype=dtype)],
    ),
    _like("rand_like", _on_tensor(_PLAIN), distributions.uniform),
    replace(
        _like("randn_like", _on_tensor(_PLAIN), distributions.normal),
        layouts=COMPRESSED,
        sparse=SparseRules(samples=like.sparse_samples, meta=COMPRESSED),
    ),
    replace(
        _like("randint_like", _on_tensor(_ranges), _integers),
        dtypes=_RANDINT_DTYPES,
        errors=listed(_bad("less than", 1, 1)),
    ),
    _method("random", _on_tensor(_open_ranges), _integers, _bad("less than", 1, 1), dtypes=REALS),
    _method(
        "uniform",
        _on_tensor(_INTERVALS),
        distributions.uniform,
        _bad("from.*to", 2.0, 1.0),
        dtypes=_INEXACT,
    ),
    _method(
        "normal",
        _on_tensor({"shifted": (-1.5, 2.5), "default": (), "narrow": (0.0, 0.01)}),
        distributions.normal,
        _bad("std >= 0", 0.0, -1.0),
        dtypes=_INEXACT,
        variant="in_place",
    ),
    _method(
        "log_normal",
        _on_tensor({"narrow": (-0.5, 0.25), "default": ()}),
        distributions.log_normal,
        _bad("std > 0", 0.0, 0.0),
    ),
    _method(
        "cauchy",
        _on_tensor({"shifted": (-1.5, 2.5), "default": ()}),
        distributions.cauchy,
        _bad("sigma > 0", 0.0, 0.0),
    ),
    _method(
        "exponential",
        _on_tensor({"fast": (2.5,), "default": (), "slow": (0.01,)}),
        distributions.exponential,
        _bad("lambda > 0", 0.0),
    ),
    _method(
        "geometric",
        _on_tensor({"rare": (0.3,), "likely": (0.95,)}),
        distributions.geometric,
        _bad(r"p to be in \(0, 1\)", 0.0),
        dtypes=REALS - BOOL,
    ),
    _method(
        "bernoulli",
        _bernoulli_calls,
        distributions.bernoulli,
        _bad(r"p to be in \[0, 1\]", 1.5),
        dtypes=REALS,
        variant="in_place",
    ),
    # The in-place methods of these two names take other arguments, so `function` hides them.
    _random(
        "bernoulli",
        family=drawing(_probabilities),
        function=torch.bernoulli,
        distribution=distributions.bernoulli,
        errors=listed(raises("above-one", "p_in >= 0 && p_in <= 1", _pair_with(1.5))),
    ),
    _random(
        "normal",
        family=drawing(_means_and_stds, operands=2),
        function=torch.normal,
        reference=lambda mean, std: np.zeros_like(mean + std),
        distribution=distributions.normal,
        errors=listed(
            raises("negative-spread", "std >= 0", rand(2), _pair_with(-1)),
            raises("mismatch", "must match", rand(3), _pair_with(1)),
        ),
    ),
    _random(
        "poisson",
        family=drawing(_rates),
        distribution=distributions.poisson,
        supports_out=False,
        errors=listed(raises("negative-rate", "invalid Poisson rate", _pair_with(-1))),
    ),
    _random(
        "multinomial",
        family=replace(
            sampling,
            samples=_weights,
            edge_cases=_many_weights,
            large=listed(SampleInput("threaded", rand(8251, 4, domain=_STDS), 2)),
        ),
        reference=lambda weights, count, **_: np.zeros((*weights.shape[:-1], count)),
        result=to_index,
        distribution=distributions.multinomial,
        errors=listed(
            raises("negative-weight", "element < 0|entry < 0", _pair_with(-1), 1),
            raises("nan", "nan|entry < 0", _pair_with(np.nan), 2, replacement=True),
            raises("all-zero", "sum of probabilities <= 0", values([0, 0]), 1),
            raises("too-many", "without replacement", _pair_with(1), 3),
            raises("no-samples", "n_sample <= 0", _pair_with(1), 0),
            raises("three-dims", "1 or 2 dim", values([[[1]]]), 1),
        ),
    ),
)
