"""The binary and ternary families: how their operands are passed, and their edge cases.

A kernel has a path for whole vectors, one for an operand that stays the same along the inner
loop, and often one for a number, so special values are sent down each of them.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import COMPLEX, FLOATS, is_inexact
from opgrid.opinfos.core.numerics import Array, round_to
from opgrid.opinfos.core.opinfo import OpInfo, ValidCalls
from opgrid.opinfos.core.pointwise import Pointwise, pointwise
from opgrid.opinfos.core.recipes import ANYWHERE, Domain, Recipe, Shape, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import overlapping_out, raises
from opgrid.opinfos.inputs.edge_values import edge_values, through_every_path
from opgrid.opinfos.inputs.elementwise_calls import (
    ELEMENTWISE_CALLS,
    SMALLER_CALLS,
    elementwise_calls,
)
from opgrid.opinfos.inputs.operand_values import Number, combinations, landmarks, sweeps, tame
from opgrid.opinfos.ops.binary.sparse import two_operands

_BATCH = (2, 3, 2, 2)
_BINARY_SHAPES = {
    "scalars": ((), ()),
    "empty": ((0, 3), (3,)),
    "batch": (_BATCH, _BATCH),
    "scalar-left": ((), (2, 3)),
    "scalar-right": ((2, 3), ()),
    "broadcast-right": ((2, 3, 2), (3, 1)),
    "broadcast-both": ((3, 1), (2, 1, 2)),
}
TERNARY_SHAPES = {
    "scalars": ((), (), ()),
    "empty": ((0, 3), (3,), (1,)),
    "batch": (_BATCH, _BATCH, _BATCH),
    "scalar-left": ((), (5,), (5,)),
    "scalar-middle-right": ((5,), (), ()),
    "broadcast-right": ((2, 3, 2), (3, 1), (2,)),
    "broadcast-all": ((3, 1), (2,), (2, 1, 1)),
}

# Kernels seldom look at the value of a 0-d tensor, so these landmarks are enough for its path.
_AS_TENSORS = ("false", "0", "-1", "nan", "-inf", "huge", "max")


def operands(op: OpInfo, *shapes: Shape) -> list[Recipe]:
    """Random operands of these shapes, each within its domain."""
    return [rand(*shape, domain=op.domain(position)) for position, shape in enumerate(shapes)]


def ordinary_number(domain: Domain, dtype: torch.dtype) -> Number:
    """A number within `domain` that `dtype` holds exactly, so that no rounding changes it."""
    real = domain.low + 0.68 * (domain.high - domain.low)
    number: Number = round_to(complex(real, 0.7) if is_inexact(dtype) else real, dtype).item()
    return number


class _Ties(Domain):
    """A few whole numbers, and the one that samples pass as a Python number."""

    def draw(self, rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        drawn = np.round(super().draw(rng, shape, dtype)) + 0
        if not is_inexact(dtype):
            return np.asarray(drawn)
        return np.where(drawn.real == self.high, ordinary_number(ANYWHERE, dtype), drawn)


TIES = _Ties(-2, 3)  # random floats are never equal and never 0
TIED_CALLS = elementwise_calls(domain=TIES)


def tag_typical(sample: SampleInput, shapes: Sequence[Shape]) -> SampleInput:
    return sample.tagged(Tag.TYPICAL) if all(shape == _BATCH for shape in shapes) else sample


def _samples(
    op: OpInfo, dtype: torch.dtype, shapes: Mapping[str, Sequence[Shape]], mixed: bool = True
) -> Iterator[SampleInput]:
    """A call for each entry of `shapes`, with numbers where they may stand, and of mixed dtypes."""
    family = pointwise(op)
    for label, each in shapes.items():
        if all(each) or dtype not in family.vectors_only:
            yield tag_typical(SampleInput(label, *operands(op, *each)), each)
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


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    count = op.family.operands
    yield SampleInput("long", *operands(op, *[(1031,)] * count))
    for label, columns in (*_class_grids(dtype, count), *sweeps(dtype, count).items()):
        yield from where_defined(op, label, columns)
    yield from _broadcast_cases(op, dtype)
    yield from _scalar_cases(op, dtype)


def _scalar_cases(op: OpInfo, dtype: torch.dtype, tensors: bool = True) -> Iterator[SampleInput]:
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


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    rest = [(3,)] * (op.family.operands - 2)
    message = r"size of tensor a \(\d\) must match .* b \(\d\)"
    yield raises("mismatched-shapes", message, *operands(op, (2, 3), (2, 4), *rest))
    if op.supports_out:
        yield overlapping_out(op, dtype, *operands(op, (3,), (3,), *rest))


def _binary_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield from _errors(op, dtype)
    if not op.function:
        text = SampleInput("text-operand", *operands(op, (3,)), "text")
        yield ErrorInput(text, TypeError, "not str|invalid combination of arguments")


@cache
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
        usable = kept[rows].all(axis=0)
        arrays = [through_every_path(row[usable]) for row in others if usable.any()]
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


def _factors(dtype: torch.dtype) -> dict[str, Number]:
    """For a keyword that scales a term, such as `alpha` of `add` and `value` of `addcmul`."""
    if dtype == torch.bool:
        return {"": True, "-zero": False}
    negative = ordinary_number(Domain(-9, 0), dtype) if is_inexact(dtype) else -2
    return {
        "": ordinary_number(ANYWHERE, dtype),
        "-zero": 0.0 if is_inexact(dtype) else 0,
        "-negative": negative,
    }


def factor_calls(keyword: str) -> ValidCalls:
    return elementwise_calls(
        {keyword: lambda dtype: [*_factors(dtype).values()][:2]}, {keyword: {keyword: -0.75}}
    )


def factor_samples(op: OpInfo, dtype: torch.dtype, keyword: str) -> Iterator[SampleInput]:
    family, factors = pointwise(op), _factors(dtype)
    *leading, last = operands(op, (2, 3), *[(3,)] * (family.operands - 1))
    for suffix, factor in factors.items():
        yield SampleInput(keyword + suffix, *leading, last, **{keyword: factor})
    if family.numbers:
        number = ordinary_number(Domain(0, 9), dtype)
        yield SampleInput(f"{keyword}/number-right", *leading, number, **{keyword: factors[""]})


def factor_cases(op: OpInfo, dtype: torch.dtype, keyword: str) -> Iterator[SampleInput]:
    count, factors = op.family.operands, _factors(dtype)
    long = operands(op, *[(131,)] * count)
    special = combinations(*[tame(dtype)] * count)
    for suffix, factor in factors.items():
        yield SampleInput(f"{keyword}{suffix}/long", *long, **{keyword: factor})
        for sample in where_defined(op, f"{keyword}{suffix}/special", special):
            yield sample.with_kwargs(**{keyword: factor})
    if not is_inexact(dtype) and dtype != torch.bool:
        # A factor that has been through a float has lost its last bits.
        yield SampleInput(f"{keyword}-max", *long, **{keyword: torch.iinfo(dtype).max // 2})


def factor_errors(op: OpInfo, dtype: torch.dtype, keyword: str) -> Iterator[ErrorInput]:
    vectors = operands(op, *[(3,)] * op.family.operands)
    if dtype.is_floating_point:
        sample = SampleInput(f"{keyword}-complex", *vectors, **{keyword: 2j})
        yield ErrorInput(sample, RuntimeError, "must not be a complex number|without overflow")
    if dtype in (torch.uint8, torch.int8, torch.int16, torch.int32):
        sample = SampleInput(f"{keyword}-out-of-range", *vectors, **{keyword: 2**40})
        yield ErrorInput(sample, RuntimeError, "without overflow")


def at_origin(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """For an op whose derivative divides by something that vanishes where both operands do."""
    yield SampleInput("origin", values([0, 0, 2]), values([0, 3, 1]))


binary = Pointwise(
    "binary",
    samples=partial(_samples, shapes=_BINARY_SHAPES),
    edge_cases=_edge_cases,
    valid_calls=ELEMENTWISE_CALLS,
    errors=_binary_errors,
    sparse_samples=two_operands,
    operands=2,
    tags=OpTag.BINARY,
)
number_on_right = replace(binary, numbers=((1,),))
number_on_either_side = replace(binary, numbers=((0,), (1,)))
number_on_left_lacks_out = replace(
    number_on_either_side, takes_out=lambda sample: isinstance(sample.input, torch.Tensor)
)
one_dtype = replace(binary, promotes=False, casts_result=False)

# Methods such as `__rsub__` lead to the kernels of other entries, so only their own part is probed.
# Python calls them with a number, and a reflected one never with a tensor of another dtype.
special_method = replace(
    number_on_right,
    samples=partial(_samples, shapes={"broadcast-right": ((2, 3), (3,))}, mixed=False),
    edge_cases=partial(_scalar_cases, tensors=False),
    valid_calls=SMALLER_CALLS,
    errors=_errors,
    tags=OpTag.BINARY | OpTag.SPECIAL_METHOD,
)

ternary = Pointwise(
    "ternary",
    samples=partial(_samples, shapes=TERNARY_SHAPES),
    edge_cases=_edge_cases,
    valid_calls=ELEMENTWISE_CALLS,
    errors=_errors,
    operands=3,
)
