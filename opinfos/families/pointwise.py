"""What the binary and ternary families share: how operands are passed, and their edge cases.

A kernel has a path for whole vectors, one for an operand that stays the same along the inner
loop, and often one for a number, so special values are sent down each of them.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from opgrid.opinfos.dtypes import COMPLEX, FLOATS, Dtypes, is_inexact
from opgrid.opinfos.families.refused import overlapping_out
from opgrid.opinfos.inputs.edge_values import edge_values, through_every_path
from opgrid.opinfos.inputs.operand_values import Number, combinations, landmarks, sweeps, tame
from opgrid.opinfos.numerics import Array, round_to
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import Domain, Recipe, rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput

Shape = tuple[int, ...]

# Kernels seldom look at the value of a 0-d tensor, so these landmarks are enough for its path.
_AS_TENSORS = ("false", "0", "-1", "nan", "-inf", "huge", "max")


@dataclass(frozen=True, eq=False, kw_only=True)
class Pointwise(Family):
    """A family of elementwise functions of several operands. Vary one with `replace`."""

    elementwise: bool = True
    # Each group of positions at which Python numbers may stand together.
    numbers: tuple[tuple[int, ...], ...] = ()
    first_promoted: int = 0  # a mask may come before the operands
    promotes: bool = True  # otherwise all tensors must have one dtype
    # Takes the operands of a call, and says whether torch turns their dtypes down on purpose.
    refuses: Callable[..., bool] = lambda *operands: False
    # Takes the operands as arrays, a number as a 0-d one, and marks where the function is defined.
    defined: Callable[..., Array] | None = None
    casts_result: bool = True  # `out=` and `self` may have any dtype that the result can be cast to
    converts_each: bool = False  # to a float, and so takes dtypes that do not promote
    vectors_only: Dtypes = frozenset()  # have no kernel for a number or a 0-d operand


def pointwise(op: OpInfo) -> Pointwise:
    if not isinstance(op.family, Pointwise):
        raise TypeError(f"{op.full_name} is neither binary nor ternary")
    return op.family


def promoting(op: OpInfo) -> bool:
    """Whether `op` is elementwise in several operands whose dtypes must be reconciled."""
    return isinstance(op.family, Pointwise) and op.family.operands > 1


def operands(op: OpInfo, *shapes: Shape) -> list[Recipe]:
    """Random operands of these shapes, each within its domain."""
    return [rand(*shape, domain=op.domain(position)) for position, shape in enumerate(shapes)]


def ordinary_number(domain: Domain, dtype: torch.dtype) -> Number:
    """A number within `domain` that `dtype` holds exactly, so that it matters not who rounds it."""
    real = domain.low + 0.68 * (domain.high - domain.low)
    number: Number = round_to(complex(real, 0.7) if is_inexact(dtype) else real, dtype).item()
    return number


def samples(
    op: OpInfo, dtype: torch.dtype, shapes: Mapping[str, Sequence[Shape]], mixed: bool = True
) -> Iterator[SampleInput]:
    """A call for each entry of `shapes`, with numbers where they may stand, and of mixed dtypes."""
    family = pointwise(op)
    for label, each in shapes.items():
        if all(each) or dtype not in family.vectors_only:
            yield SampleInput(label, *operands(op, *each))
    vectors = operands(op, *[(5,)] * family.operands)
    for group in () if dtype in family.vectors_only else family.numbers:
        numbers = {position: ordinary_number(op.domain(position), dtype) for position in group}
        given = (numbers.get(position, vector) for position, vector in enumerate(vectors))
        yield SampleInput(f"number-{_sides(op, group)}", *given)
    if mixed and family.promotes and dtype in FLOATS | COMPLEX:
        kind, lower = ("real", dtype.to_real()) if dtype.is_complex else ("integer", torch.int64)
        for position in (0, family.operands - 1):
            row = list(vectors)
            row[position] = rand(5, domain=replace(op.domain(position), nonzero=True)).of(lower)
            yield SampleInput(f"{kind}-{_sides(op, (position,))}", *row)


def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    count = op.family.operands
    yield SampleInput("long", *operands(op, *[(1031,)] * count))
    for label, columns in (*_class_grids(dtype, count), *sweeps(dtype, count).items()):
        yield from where_defined(op, label, columns)
    yield from _broadcast_cases(op, dtype)
    yield from scalar_cases(op, dtype)


def scalar_cases(op: OpInfo, dtype: torch.dtype, tensors: bool = True) -> Iterator[SampleInput]:
    """Landmarks, as Python numbers and as 0-d tensors, against edge values."""
    family = pointwise(op)
    if dtype in family.vectors_only:
        return
    last = family.operands - 1
    others = combinations(*[tame(dtype, extremes=last == 1)] * last)
    groups = [("number", group) for group in family.numbers]
    groups += [("0-d", (0,)), ("0-d", (last,))] if tensors else []
    for kind, group in groups:
        for position, (name, landmark) in itertools.product(group, landmarks(dtype).items()):
            if kind == "0-d" and name not in _AS_TENSORS:
                continue
            columns = [*others[:position], landmark, *others[position:]]
            for companion in set(group) - {position}:
                columns[companion] = round_to(ordinary_number(op.domain(companion), dtype), dtype)
            label = f"{kind}-{_sides(op, (position,))}={name}"
            yield from where_defined(op, label, columns, as_numbers=kind == "number")


def where_defined(
    op: OpInfo, label: str, columns: Sequence[Array], *, as_numbers: bool = False
) -> Iterator[SampleInput]:
    """A sample of those rows of `columns` at which `op` is defined, if there are any."""
    kept = _defined(op, columns)
    if not kept.any():
        return

    def operand(column: Array) -> Recipe | Number:
        if column.ndim:
            return values(through_every_path(column[kept]))
        return column.item() if as_numbers else values(column)

    yield SampleInput(label, *map(operand, columns))


def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    family = pointwise(op)
    rest = [(3,)] * (family.operands - 2)
    vectors = operands(op, (3,), (3,), *rest)
    mismatched = SampleInput("mismatched-shapes", *operands(op, (2, 3), (2, 4), *rest))
    yield ErrorInput(mismatched, RuntimeError, r"size of tensor a \(\d\) must match .* b \(\d\)")
    if op.supports_out:
        yield overlapping_out(op, dtype, *vectors)


@functools.cache
def _class_grids(dtype: torch.dtype, count: int) -> list[tuple[str, tuple[Array, ...]]]:
    """All pairs of classes. Of the triples, those that mix one class with the first."""
    classes = edge_values(dtype)
    plain = next(iter(classes))
    return [
        ("/".join(labels), combinations(*(classes[label] for label in labels)))
        for labels in itertools.product(classes, repeat=count)
        if count == 2 or len({plain, *labels}) <= 2
    ]


def _broadcast_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """One operand is a column, and so stays the same while the inner loop runs over a row."""
    count, numbers = op.family.operands, tame(dtype)
    others = [through_every_path(row) for row in combinations(*[numbers] * (count - 1))]
    for position in range(count):
        kept = _defined(op, [*others[:position], numbers[:, None], *others[position:]])
        rows = kept.any(axis=1)
        places = kept[rows].all(axis=0)
        arrays = [through_every_path(row[places]) for row in others if places.any()]
        if arrays and rows.any():
            arrays.insert(position, numbers[rows, None])
            yield SampleInput(f"column-{_sides(op, (position,))}", *map(values, arrays))


@np.errstate(all="ignore")
def _defined(op: OpInfo, columns: Sequence[Array]) -> Array:
    kept = np.ones(np.broadcast(*columns).shape, bool)
    for position, column in enumerate(columns):
        if op.domain(position).nonzero and column.dtype.kind in "biu":
            kept &= column != 0
    defined = pointwise(op).defined
    return kept & defined(*columns) if defined else kept


def _sides(op: OpInfo, positions: Sequence[int]) -> str:
    names = ("left", "right") if op.family.operands == 2 else ("left", "middle", "right")
    return "-".join(names[position] for position in positions)
