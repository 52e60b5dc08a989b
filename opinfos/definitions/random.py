"""Operators that draw random numbers: factories, in-place methods, and samplers of parameters.

A reference here gives the shape alone.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.draws import Distribution, Drawn, Ranks
from opgrid.opinfos.dtypes import (
    BOOL,
    COMPLEX,
    COMPLEX32,
    FLOATS,
    HALVES,
    INTEGERS,
    REALS,
    WIDE_UNSIGNED,
    is_inexact,
)
from opgrid.opinfos.families.random import Calls, Shape, drawing, same_shape
from opgrid.opinfos.families.refused import NOT_A_TENSOR
from opgrid.opinfos.inputs.copies import writable_copy
from opgrid.opinfos.inputs.listing import listed, refused
from opgrid.opinfos.inputs.variations import cycled
from opgrid.opinfos.numerics import Array, float_format
from opgrid.opinfos.opinfo import Family, Function, Lacks, OpInfo
from opgrid.opinfos.promotion import to_index
from opgrid.opinfos.recipes import DEVICE, Domain, Recipe, rand, values
from opgrid.opinfos.references import distributions as laws
from opgrid.opinfos.samples import ErrorInput, SampleInput

_INEXACT = FLOATS | COMPLEX | COMPLEX32
_CHANCES, _SPREADS = Domain(0.05, 0.95), Domain(1, 3)

Arguments = dict[str, tuple[Any, ...]]  # by label


def _after_first(law: Distribution) -> Distribution:
    """The first argument gives only the shape."""
    return lambda drawn, first, *args, device=None, **kwargs: law(drawn, *args, **kwargs)


def _on_tensor(arguments: Callable[[torch.dtype], Arguments] | Arguments) -> Calls:
    def calls(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, args in (arguments(dtype) if callable(arguments) else arguments).items():
            yield SampleInput(label, values(np.ones(shape)), *args)

    return calls


def _of_size(arguments: Callable[[torch.dtype], Arguments]) -> Calls:
    def calls(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, args in arguments(dtype).items():
            yield SampleInput(label, *args, shape, dtype=dtype, device=DEVICE)

    return calls


def _whole_numbers(dtype: torch.dtype) -> tuple[int, int]:
    """The range in which `dtype` has every integer. It starts at 0 for a float."""
    if is_inexact(dtype):
        return 0, int(2 / float_format(dtype).eps) + 1
    return (0, 2) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1)


def _ranges(dtype: torch.dtype) -> Arguments:
    if dtype == torch.bool:
        return {"below": (2,), "one-value": (1, 2)}
    low, high = _whole_numbers(dtype)
    ranges: Arguments = {"below": (7,), "between": (-3 if dtype.is_signed else 3, 10)}
    ranges |= {"one-value": (5, 6), "widest": (low, min(high, 2**63) - 1)}
    # A remainder of 32 or 64 random bits would favour the first third of these.
    return ranges | {f"{bits}-bits": (3 << bits - 2,) for bits in (31, 40, 63) if 2**bits <= high}


def _integers(drawn: Drawn, *bounds: int | None) -> Ranks:
    low, high = (0, 0, *bounds)[-2:] if bounds else (0, None)
    return laws.integers(drawn, low or 0, _whole_numbers(drawn.dtype)[1] if high is None else high)


def _open_ranges(dtype: torch.dtype) -> Arguments:
    return _ranges(dtype) | {"default": (), "from": (_whole_numbers(dtype)[0] or 1, None)}


def _permutations(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for length in (0, 1, 2, 5, 35, 127):
        yield SampleInput(f"length-{length}", length, dtype=dtype, device=DEVICE)


def _long_permutations(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    length = min(_whole_numbers(dtype)[1] - 1, 33_001)
    yield SampleInput("longest", length, dtype=dtype, device=DEVICE)


def _probabilities(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("mixed", rand(*shape, domain=_CHANCES))
    yield SampleInput("extreme", values(cycled(np.array([0, 1, 0.002, 0.99, 0.002]), shape)))


def _coins(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
    rows = rand(*shape[-1:], domain=_CHANCES)
    arguments = {"biased": (0.3,), "fair": (), "rare": (0.002,), "never": (0.0,), "always": (1.0,)}
    tensors = {"tensor": (rows.of(torch.float32),), "doubles": (rows.of(torch.float64),)}
    return iter(_on_tensor(arguments | tensors)(shape, dtype))


def _rates(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
    # From 10 on, a method of rejection takes over.
    yield SampleInput("low", rand(*shape, domain=Domain(0.1, 9.9)))
    yield SampleInput("high", rand(*shape, domain=Domain(10, 60)))
    yield SampleInput("edges", values(cycled(np.array([0, 10, 0.01]), shape)))
    if dtype not in HALVES:
        yield SampleInput("huge", rand(*shape, domain=Domain(1e3, 1e5)))


def _means_and_spreads(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
    mean, std = rand(*shape, domain=Domain(-3, 3)), rand(*shape, domain=_SPREADS)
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


def _filler(name: str) -> Function:
    """`Tensor.NAME_` as a function, which fills a copy unless it is told otherwise."""
    method = getattr(torch.Tensor, f"{name}_")

    def fill(tensor: torch.Tensor, *args: Any, inplace: bool = False, **kwargs: Any) -> Any:
        return method(tensor if inplace else writable_copy(tensor), *args, **kwargs)

    return fill


def _given_shape(*args: Any, device: Any) -> Array:
    return np.zeros(args[-1])


def _bad_size(*args: Any) -> Callable[[OpInfo, torch.dtype], list[ErrorInput]]:
    return lambda op, dtype: [
        refused("negative-size", "negative dimension", *args, (2, -1), dtype=dtype, device=DEVICE)
    ]


def _bad(message: str, *args: Any) -> Any:
    return listed(refused("bad-parameter", message, rand(3), *args))


_random = partial(OpInfo, dtypes=FLOATS, reference=same_shape, deterministic=False)


def _factory(name: str, arguments: Callable[[torch.dtype], Arguments], **fields: Any) -> OpInfo:
    family = drawing(_of_size(arguments), operands=0)
    return _random(name, family=family, reference=_given_shape, **fields)


def _like(name: str, arguments: Any, law: Distribution, **fields: Any) -> OpInfo:
    fields = {"errors": listed(NOT_A_TENSOR), "lacks": Lacks.DERIVATIVES, **fields}
    family = drawing(_on_tensor(arguments))
    return _random(
        name, family=family, distribution=_after_first(law), supports_out=False, **fields
    )


def _method(name: str, arguments: Any, law: Distribution, **fields: Any) -> OpInfo:
    return _like(name, arguments, law, function=_filler(name), lacks=Lacks.NOTHING, **fields)


def _one(number: float) -> Recipe:
    return values([0.5, number])


_PLAIN: Arguments = {"plain": ()}
_COUNTS = REALS | WIDE_UNSIGNED

OPS = (
    _factory(
        "rand",
        lambda dtype: _PLAIN,
        dtypes=_INEXACT,
        distribution=_after_first(laws.uniform),
        errors=_bad_size(),
    ),
    _factory(
        "randn",
        lambda dtype: _PLAIN,
        dtypes=_INEXACT,
        distribution=_after_first(laws.normal),
        errors=_bad_size(),
    ),
    _factory(
        "randint",
        _ranges,
        dtypes=_COUNTS,
        distribution=lambda drawn, *args, device: _integers(drawn, *args[:-1]),
        errors=_bad_size(2),
    ),
    _factory(
        "normal",
        lambda dtype: {"shifted": (-1.5, 2.5)},
        variant="numbers",
        dtypes=_INEXACT,
        function=torch.normal,
        distribution=lambda drawn, mean, std, size, device: laws.normal(drawn, mean, std),
        errors=_bad_size(0.0, 1.0),
    ),
    _random(
        "randperm",
        family=Family("random", samples=_permutations, large=_long_permutations, operands=0),
        dtypes=INTEGERS | FLOATS,
        reference=lambda length, device: np.zeros(length),
        distribution=lambda drawn, length, device: laws.permutation(drawn, length),
        errors=lambda op, dtype: [refused("negative", "negative", -1, dtype=dtype)],
    ),
    _like("rand_like", _PLAIN, laws.uniform, dtypes=_INEXACT),
    _like("randn_like", _PLAIN, laws.normal, dtypes=_INEXACT),
    _like("randint_like", _ranges, _integers, dtypes=_COUNTS, errors=_bad("less than", 1, 1)),
    _method("random", _open_ranges, _integers, dtypes=REALS, errors=_bad("less than", 1, 1)),
    _method(
        "uniform",
        {"shifted": (-3.0, 5.0), "default": (), "narrow": (2.0, 2.5), "wide": (-3e4, 3e4)},
        laws.uniform,
        dtypes=_INEXACT,
        errors=_bad("from.*to", 2.0, 1.0),
    ),
    _method(
        "normal",
        {"shifted": (-1.5, 2.5), "default": (), "narrow": (0.0, 0.01)},
        laws.normal,
        variant="in_place",
        dtypes=_INEXACT,
        errors=_bad("std >= 0", 0.0, -1.0),
    ),
    _method(
        "log_normal",
        {"narrow": (-0.5, 0.25), "default": ()},
        laws.log_normal,
        errors=_bad("std > 0", 0.0, 0.0),
    ),
    _method(
        "cauchy",
        {"shifted": (-1.5, 2.5), "default": ()},
        laws.cauchy,
        errors=_bad("sigma > 0", 0.0, 0.0),
    ),
    _method(
        "exponential",
        {"fast": (2.5,), "default": (), "slow": (0.01,)},
        laws.exponential,
        errors=_bad("lambda > 0", 0.0),
    ),
    _method(
        "geometric",
        {"rare": (0.3,), "likely": (0.95,)},
        laws.geometric,
        dtypes=REALS - BOOL,
        errors=_bad(r"p to be in \(0, 1\)", 0.0),
    ),
    _random(
        "bernoulli",
        variant="in_place",
        family=drawing(_coins),
        function=_filler("bernoulli"),
        dtypes=REALS,
        distribution=_after_first(laws.bernoulli),
        supports_out=False,
        errors=_bad(r"p to be in \[0, 1\]", 1.5),
    ),
    # The in-place methods of these two names take other arguments, so `function` hides them.
    _random(
        "bernoulli",
        family=drawing(_probabilities),
        function=torch.bernoulli,
        distribution=laws.bernoulli,
        errors=listed(refused("above-one", "p_in >= 0 && p_in <= 1", _one(1.5))),
    ),
    _random(
        "normal",
        family=drawing(_means_and_spreads, operands=2),
        function=torch.normal,
        reference=lambda mean, std: np.zeros_like(mean + std),
        distribution=laws.normal,
        errors=listed(
            refused("negative-spread", "std >= 0", rand(2), _one(-1)),
            refused("mismatch", "must match", rand(3), _one(1)),
        ),
    ),
    _random(
        "poisson",
        family=drawing(_rates),
        distribution=laws.poisson,
        supports_out=False,
        errors=listed(refused("negative-rate", "invalid Poisson rate", _one(-1))),
    ),
    _random(
        "multinomial",
        family=Family(
            "random",
            samples=_weights,
            edge_cases=_many_weights,
            large=listed(SampleInput("threaded", rand(8251, 4, domain=_SPREADS), 2)),
        ),
        reference=lambda weights, count, **_: np.zeros((*weights.shape[:-1], count)),
        result=to_index,
        distribution=laws.multinomial,
        errors=listed(
            refused("negative-weight", "element < 0|entry < 0", _one(-1), 1),
            refused("nan", "nan|entry < 0", _one(np.nan), 2, replacement=True),
            refused("all-zero", "sum of probabilities <= 0", values([0, 0]), 1),
            refused("too-many", "without replacement", _one(1), 3),
            refused("no-samples", "n_sample <= 0", _one(1), 0),
            refused("three-dims", "1 or 2 dim", values([[[1]]]), 1),
        ),
    ),
)
