"""Functions that give a loss for each element or row, and then apply `reduction`.

The family chooses the shapes, the values of the first operand and the reduction. An entry adds
`Calls`, which supplies the other arguments, and a formula for the losses before the reduction.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import FLOATS
from opgrid.opinfos.families.lines import MANY
from opgrid.opinfos.inputs.variations import cycled
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import Domain, Recipe, computed, rand, values
from opgrid.opinfos.references.results import Result, judged_by
from opgrid.opinfos.samples import ErrorInput, SampleInput

Shape = tuple[int, ...]
# From the first operand and its shape to calls with it. The first has no optional argument.
Calls = Callable[[Recipe, Shape], Iterable[SampleInput]]

REDUCTIONS = ("none", "mean", "sum")
_SHAPES = ((), (5,), (3, 19), (2, 3, 4), (2, 3, 2, 3), (2, 3, 2, 1, 2))  # by rank
_ROWS = (5, 37)  # past two of the widest vectors, with a tail
_LADDERS: dict[str, ArrayLike] = {
    "round": [0, 0.5, 1, 2, -0.0, -0.5, -1, -2, 3, 1e-3, -1e-3, 1e-6, -1e-20],
    "far": [15, -15, 30, -30, 60, -60, 3],
    "huge": [100, -100, 800, -800, 1e4, -1e4, 3],  # exp overflows, in the end in every dtype
}


@dataclass(frozen=True)
class Losses(Result):
    """Before the reduction."""

    count: Array | float | None = None  # what the mean divides by, if not the number of losses


def weighted(losses: Losses, weight: Array | None) -> Losses:
    if weight is None:
        return losses
    return Losses(losses.value * weight, losses.scale * np.abs(weight))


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


def in_turn(numbers: ArrayLike, shape: Shape) -> Recipe:
    """`numbers` over and over. Against a ladder of prime length, that makes every pair."""
    return values(cycled(np.asarray(numbers), shape))


def signs(shape: Shape) -> Recipe:
    """Targets of -1 and 1, as integers, which have no derivative."""
    return in_turn([-1, 1], shape).of(torch.int8)


def _growth(sample: SampleInput) -> float:
    """Some kernels add each term in turn, along a row if not across the rows."""
    return math.sqrt(sample.input.numel()) / 4


# Most losses are a chain of four or five kernels, each of which rounds to 16 bits.
LOSS = Accuracy(half_ulps=4, growth=_growth, signed_zeros=False)


def _under(place: str, call: SampleInput, reduction: str) -> SampleInput:
    labelled = call.labelled(f"{place}/{call.label}/{reduction}")
    return labelled if reduction == "mean" else labelled.with_kwargs(reduction=reduction)


def _with_one(number: float, domain: Domain) -> Recipe:
    """Among ordinary values, once in each of two rows: in a vector, and in the tail."""

    def numbers(rng: np.random.Generator, dtype: torch.dtype) -> Array:
        drawn = domain.draw(rng, _ROWS, dtype)
        drawn[0, 1] = drawn[-1, -1] = number
        return drawn

    return computed(numbers)


def loss_family(
    calls: Calls, *, ranks: Sequence[int] = range(6), bounded: bool = False, **fields: Any
) -> Family:
    """`ranks` are those that the first operand may have. If `bounded`, it stays in its domain."""

    def at(op: OpInfo, shape: Shape) -> list[SampleInput]:
        return list(calls(rand(*shape, domain=op.domain()), shape))

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        # Derivatives are taken of each kind of call here, so not of every combination.
        plain, *options = at(op, _SHAPES[2])
        tried = [plain, plain, *(options or [plain])]
        for call, reduction in zip(tried, itertools.cycle(("mean", "sum", "none"))):
            yield _under("matrix", call, reduction)
        for rank, reduction in ((ranks[0], "none"), (4, "mean")):
            if rank in ranks:
                yield _under(f"{rank}-d", at(op, _SHAPES[rank])[0], reduction)

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for call, reduction in itertools.product(at(op, _ROWS), REDUCTIONS):
            yield _under("rows", call, reduction)
        if not dtype.is_floating_point:
            return
        shapes: dict[str, Shape] = {f"rank-{rank}": _SHAPES[rank] for rank in ranks if rank != 2}
        shapes |= {"one-row": (1, 3), "one-column": (3, 1), "empty": (0, 3)}
        for place, shape in shapes.items():
            plain, *_ = every = at(op, shape)
            yield from (_under(place, every[-1], reduction) for reduction in ("none", "mean"))
            yield _under(place, plain, "sum")
        for place, shape in {
            "tall": (MANY, 2),
            "long": (2, MANY),
            "images": (2, 2, 47, 49),
        }.items():
            if len(shape) in ranks:
                yield _under(place, at(op, shape)[-1 if place == "long" else 0], "mean")
        if bounded:
            return
        operands = {name: in_turn(x, _ROWS) for name, x in _LADDERS.items()}
        specials = {"nan": np.nan, "inf": np.inf, "minus-inf": -np.inf}
        operands |= {name: _with_one(number, op.domain()) for name, number in specials.items()}
        for place, operand in operands.items():
            every = list(calls(operand, _ROWS))
            tried = every if place == "round" else every[:2] + every[2:][-1:]
            yield from (_under(place, call, "none") for call in tried)

    def large(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield _under("threaded", at(op, (1031, 33))[0], "none")
        if dtype.is_floating_point and dtype != torch.float64:
            shape = (5, 3, 47, 49) if 4 in ranks else (1031, 33)
            yield _under("threaded", at(op, shape)[-1], "mean")

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        call = SampleInput("no-such-reduction", *at(op, _SHAPES[2])[0].positional, reduction="max")
        yield ErrorInput(call, ValueError, "max is not (a )?valid")

    return Family(
        "loss",
        samples=samples,
        edge_cases=edge_cases,
        large=large,
        errors=errors,
        accuracy=LOSS,
        **fields,
    )


def loss(name: str, formula: Callable[..., Losses], family: Family, /, **fields: Any) -> OpInfo:
    """The entry of `nn.functional.NAME`."""
    judged = judged_by(reduced(formula), fields.pop("accuracy", LOSS))
    fields = {"dtypes": FLOATS, "supports_out": False, **judged, **fields}
    return OpInfo(f"nn.functional.{name}", family=family, **fields)
