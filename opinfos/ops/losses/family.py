"""Functions that give a loss for each element or row, and then apply `reduction`.

The family chooses the shapes, the values of the first operand and the reduction. An entry adds
`Calls`, which supplies the other arguments, and a formula for the losses, which `reduced` makes
into its reference.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.dtypes import FLOATS
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, OpInfo
from opgrid.opinfos.core.recipes import Dense, Domain, Recipe, Shape, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.along_dim import MANY
from opgrid.opinfos.inputs.scaled_reference import Result
from opgrid.opinfos.inputs.variations import cycled
from opgrid.opinfos.ops.normalization.family import sum_growth

# From the first operand and its shape to calls with it. The first has no optional argument.
Calls = Callable[[Recipe, Shape], Iterable[SampleInput]]

REDUCTIONS = ("none", "mean", "sum")
PROBABILITIES = Domain(0.02, 0.98)
WEIGHTS = Domain(0.25, 2)
SMALL = Domain(-2, 2)  # about half of the differences lie within the default threshold
_SHAPES = ((), (5,), (3, 19), (2, 3, 4), (2, 3, 2, 3), (2, 3, 2, 1, 2))  # by rank
_ROWS = (5, 37)  # past two of the widest vectors, with a tail
_ROUND = [0, 0.5, 1, 2, -0.0, -0.5, -1, -2, 3, 1e-3, -1e-3, 1e-6, -1e-20]
_FAR_FROM_ZERO: dict[str, ArrayLike] = {
    "far": [15, -15, 30, -30, 60, -60, 3],
    "huge": [100, -100, 800, -800, 1e4, -1e4, 3],  # exp overflows, in the end in every dtype
}


@dataclass(frozen=True)
class Losses(Result):
    """Before the reduction."""

    count: Array | float | None = None  # what the mean divides by, if not the number of losses


def reduced(formula: Callable[..., Losses]) -> Callable[..., Result]:
    def reference(*args: Any, reduction: str = "mean", **kwargs: Any) -> Result:
        losses = formula(*args, **kwargs)
        terms = np.asarray(losses.value)
        if reduction == "none":
            return losses
        count = {
            "sum": 1,
            "mean": terms.size if losses.count is None else losses.count,
            "batchmean": len(np.atleast_1d(terms)),
        }[reduction]
        return Result(terms.sum() / count, np.fmax(losses.scale, np.abs(terms)).sum() / abs(count))

    return reference


def class_axis(shape: Shape) -> int:
    return min(len(shape) - 1, 1)


def repeated(numbers: ArrayLike, shape: Shape) -> Recipe:
    """`numbers` over and over. Against a first operand of prime period, that makes every pair."""
    return values(cycled(np.asarray(numbers), shape))


def signs(shape: Shape) -> Recipe:
    """Targets of -1 and 1, as integers, which have no derivative."""
    return repeated([-1, 1], shape).of(torch.int8)


# Most losses are a chain of four or five kernels, each of which rounds to 16 bits.
LOSS = Accuracy(half_ulps=4, growth=sum_growth, signed_zeros=False)


def _with_reduction(prefix: str, call: SampleInput, reduction: str) -> SampleInput:
    labelled = call.labelled(f"{prefix}/{call.label}/{reduction}")
    return labelled if reduction == "mean" else labelled.with_kwargs(reduction=reduction)


def _planted(number: float, domain: Domain) -> Recipe:
    """Among ordinary values, once in each of two rows: in a vector, and in the tail."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        drawn = domain.draw(rng, shape, dtype)
        drawn[0, 1] = drawn[-1, -1] = number
        return drawn

    return Dense(_ROWS, draw)


def loss_family(
    calls: Calls, *, ranks: Sequence[int] = range(6), bounded: bool = False, operands: int = 1
) -> Family:
    """`ranks` are those that the first operand may have. If `bounded`, it stays in its domain."""

    def calls_at(op: OpInfo, shape: Shape) -> list[SampleInput]:
        return list(calls(rand(*shape, domain=op.domain()), shape))

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        # Derivatives are taken of each kind of call here, so not of every combination.
        plain, *options = calls_at(op, _SHAPES[2])
        tried = [plain, plain, *(options or [plain])]
        for call, reduction in zip(tried, itertools.cycle(("mean", "sum", "none"))):
            yield _with_reduction("matrix", call, reduction)
        for rank, reduction in ((ranks[0], "none"), (4, "mean")):
            if rank in ranks:
                yield _with_reduction(f"{rank}-d", calls_at(op, _SHAPES[rank])[0], reduction)

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for call, reduction in itertools.product(calls_at(op, _ROWS), REDUCTIONS):
            yield _with_reduction("rows", call, reduction)
        if not dtype.is_floating_point:
            return
        shapes: dict[str, Shape] = {f"rank-{rank}": _SHAPES[rank] for rank in ranks if rank != 2}
        shapes |= {"one-row": (1, 3), "one-column": (3, 1), "empty": (0, 3)}
        for prefix, shape in shapes.items():
            plain, *_ = every = calls_at(op, shape)
            yield _with_reduction(prefix, every[-1], "none")
            yield _with_reduction(prefix, every[-1], "mean")
            yield _with_reduction(prefix, plain, "sum")
        long_sums = ("tall", (MANY, 2), 0), ("long", (2, MANY), -1), ("images", (2, 2, 47, 49), 0)
        for prefix, shape, first_or_last in long_sums:
            if len(shape) in ranks:
                yield _with_reduction(prefix, calls_at(op, shape)[first_or_last], "mean")
        if bounded:
            return
        for call in calls(repeated(_ROUND, _ROWS), _ROWS):
            yield _with_reduction("round", call, "none")
        extremes = {name: repeated(x, _ROWS) for name, x in _FAR_FROM_ZERO.items()}
        specials = {"nan": np.nan, "inf": np.inf, "minus-inf": -np.inf}
        extremes |= {name: _planted(number, op.domain()) for name, number in specials.items()}
        for prefix, operand in extremes.items():
            every = list(calls(operand, _ROWS))
            for call in every[:2] + every[2:][-1:]:
                yield _with_reduction(prefix, call, "none")

    def large(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield _with_reduction("threaded", calls_at(op, (1031, 33))[0], "none")
        if dtype.is_floating_point and dtype != torch.float64:
            shape = (5, 3, 47, 49) if 4 in ranks else (1031, 33)
            yield _with_reduction("threaded", calls_at(op, shape)[-1], "mean")

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        plain, *_ = calls_at(op, _SHAPES[2])
        call = SampleInput("no-such-reduction", *plain.positional, reduction="max")
        yield ErrorInput(call, ValueError, "max is not (a )?valid")

    return Family(
        "loss",
        samples=samples,
        edge_cases=edge_cases,
        large=large,
        errors=errors,
        accuracy=LOSS,
        operands=operands,
    )


loss = partial(OpInfo, dtypes=FLOATS, supports_out=False)
