"""Factories of constants, of uninitialized memory and of the indices of a triangle."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import ALL_TYPES, EVERY_TYPE, FLOAT8, INTEGERS
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Function, Lacks, OpInfo, Strides, ValidCalls
from opgrid.opinfos.core.promotion import same, to_default, to_index
from opgrid.opinfos.core.recipes import FromTest, Shape
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.strides import packed
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import listed, raises
from opgrid.opinfos.ops.shape.family import WIDTH
from opgrid.opinfos.ops.shape.operands import MATRIX, SCALAR
from opgrid.opinfos.ops.shape.sweeps import Arguments, with_each_value
from opgrid.opinfos.ops.shape.valid_calls import (
    MODEL_SIZES,
    converted,
    diagonal_offset,
    strided_part,
)

_SIZES: dict[str, Shape] = {"scalar": (), "empty": (0, 3), "images": (2, 3, 5, WIDTH)}
_GEOMETRIES: dict[str, tuple[Shape, Shape]] = {
    "scalar": ((), ()),
    "empty": ((0, 3), (5, 1)),
    "column-major": ((2, 3), (1, 2)),
    "gapped": ((2, 3, 4), (50, 2, 7)),
    "overlapping": ((3, 4), (0, 1)),
}
_ORDERS = tuple(itertools.permutations(range(3)))
_LARGE = (521, WIDTH)
_NEGATIVE = "negative dimension|must be non-negative"
_AS_GIVEN = Strides(of_result=lambda sample: sample.args[-1])

from_numbers = Family("factory", samples=listed(), operands=0, accuracy=EXACT)
factory = partial(
    OpInfo,
    family=from_numbers,
    dtypes=EVERY_TYPE,
    kwargs={"dtype": FromTest.DTYPE, "device": FromTest.DEVICE},
    # From the common dtype of a call's numbers to the one that it has without `dtype=`.
    result=to_default,
)


def _ignoring_device(reference: Function) -> Function:
    return lambda *args, device, **kwargs: reference(*args, **kwargs)


def _uninitialized(size: Shape, *strides_or_order: Any, **options: Any) -> Array:
    return np.empty(size)


def _sized(*before: Any, after: Arguments = ()) -> Family:
    """For a factory whose size stands between other arguments."""
    samples = (SampleInput(label, *before, size, *after) for label, size in _SIZES.items())
    errors = listed(
        raises("negative-size", _NEGATIVE, *before, (2, -1), *after),
        raises("too-many-elements", "overflow", *before, (2**62, 2**62), *after),
    )
    calls = ValidCalls(
        lambda op, c: c.call(*before, c.shape("shape", batch=True), *after), MODEL_SIZES
    )
    return replace(from_numbers, samples=listed(*samples), errors=errors, valid_calls=calls)


def _strided(*before: Any) -> Family:
    samples = (SampleInput(label, *before, *each) for label, each in _GEOMETRIES.items())
    errors = listed(
        raises("negative-size", _NEGATIVE, *before, (-1,), (1,)),
        raises("missing-stride", "must match", *before, (2, 3), (1,)),
    )
    calls = ValidCalls(lambda op, c: c.call(*before, *strided_part(c)[1:3]))
    return replace(from_numbers, samples=listed(*samples), errors=errors, valid_calls=calls)


def _threaded(family: Family, *arguments: Any) -> Family:
    return replace(family, large=listed(SampleInput("threaded", *arguments)))


def _full_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield raises("negative-size", _NEGATIVE, (2, -1), 1)
    if dtype in INTEGERS - {torch.int64}:
        yield raises("too-high", "without overflow", (2,), 2**40)
    if dtype in INTEGERS:
        yield raises("nan", "without overflow", (2,), np.nan)


def _eyes(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for size in itertools.product((0, 1, 3, WIDTH), repeat=2) if dtype == torch.float32 else ():
        yield SampleInput("{}x{}".format(*size), *size)


def _triangles(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    offsets = (-(2**40), -6, -4, -1, 0, 1, 2, 4, 5, 2**40)
    for call in itertools.product((0, 1, 5), (0, 2, 5), offsets):
        yield SampleInput("{}x{}/{}".format(*call), *call)


def _draw_full(op: OpInfo, c: Choices) -> SampleInput:
    return c.call(c.shape("shape", batch=True), c.option("value", True, 0, 3, 2.7))


def _draw_eye(op: OpInfo, c: Choices) -> SampleInput:
    if c.flag("square"):
        return c.call(c.size("order", most=512))
    return c.call(c.size("rows"), c.size("columns"))


def _draw_permuted(op: OpInfo, c: Choices) -> SampleInput:
    size = c.shape("shape")
    return c.call(size, tuple(dim % len(size) for dim in c.dims("order", len(size), len(size))))


def _draw_triangle(op: OpInfo, c: Choices) -> SampleInput:
    matrix = c.size("rows"), c.size("columns")
    return c.call(*matrix) if c.flag("main") else c.call(*matrix, diagonal_offset(c, *matrix))


def _triangle(name: str, keep: Callable[[Array, int], Array]) -> OpInfo:
    def reference(rows: int, columns: int, offset: int = 0) -> Array:
        indices = np.indices((rows, columns))
        return np.asarray(indices[:, keep(indices[1] - indices[0], offset)])

    return factory(
        name,
        family=_threaded(from_numbers, 300, 310, 7),
        reference=_ignoring_device(reference),
        dtypes=frozenset({torch.int32, torch.int64}),
        result=to_index,
        supports_out=False,
        samples=listed(SampleInput("wide", 3, 4), SampleInput("tall", 5, 3, -1)),
        edge_cases=_triangles,
        valid_calls=ValidCalls(_draw_triangle, {"pairs": {"rows": 512, "columns": 512}}),
        errors=listed(raises("negative-size", "must be non-negative", -1, 2)),
    )


def _new(name: str, reference: Function, calls: Family) -> OpInfo:
    """A method that takes the dtype and the device from `self`, unless it is given others."""

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        given = list(calls.samples(op, dtype))
        yield SampleInput("other-dtype", SCALAR, *given[-1].args, dtype=torch.int16)
        yield from given

    def draw(op: OpInfo, c: Choices) -> SampleInput:
        assert calls.valid_calls
        return calls.valid_calls.draw(op, c).with_kwargs(**converted(c))

    return OpInfo(
        name,
        family=replace(calls, name="new", samples=samples, operands=1),
        dtypes=EVERY_TYPE,
        reference=lambda x, *args: reference(*args),
        valid_calls=ValidCalls(draw, MODEL_SIZES),
        lacks=Lacks.DERIVATIVES,
        supports_out=False,
    )


OPS = (
    factory("zeros", family=_threaded(_sized(), _LARGE), reference=_ignoring_device(np.zeros)),
    factory("ones", family=_threaded(_sized(), _LARGE), reference=_ignoring_device(np.ones)),
    factory(
        "full",
        family=_threaded(from_numbers, _LARGE, 3),
        reference=_ignoring_device(np.full),
        result=same,
        samples=listed(
            SampleInput("scalar", (), True),
            SampleInput("empty", (0, 3), 1),
            SampleInput("integer", (3, WIDTH), 3),
            SampleInput("fraction", (2, 3), 2.7),
        ),
        edge_cases=with_each_value(lambda number: ((WIDTH,), number)),
        errors=_full_errors,
        valid_calls=ValidCalls(_draw_full, MODEL_SIZES),
    ),
    factory(
        "scalar_tensor",
        reference=_ignoring_device(np.asarray),
        supports_out=False,
        samples=listed(SampleInput("integer", 3), SampleInput("fraction", 2.7)),
        edge_cases=with_each_value(lambda number: (number,)),
        errors=listed(raises("list", "must be Number", [1], error=TypeError)),
    ),
    factory(
        "eye",
        family=_threaded(from_numbers, 190, 180),
        reference=_ignoring_device(np.eye),
        dtypes=ALL_TYPES | FLOAT8,
        samples=listed(
            SampleInput("square", 3), SampleInput("wide", 2, 5), SampleInput("tall", 5, 2)
        ),
        edge_cases=_eyes,
        errors=listed(
            raises("negative-rows", "greater or equal to 0", -1),
            raises("negative-columns", "greater or equal to 0", 2, -1),
        ),
        valid_calls=ValidCalls(_draw_eye, {"labels": {"square": True, "order": 512}}),
    ),
    factory("empty", tags=OpTag.ARBITRARY_VALUES, family=_sized(), reference=_uninitialized),
    factory(
        "empty_strided",
        tags=OpTag.ARBITRARY_VALUES,
        family=_strided(),
        reference=_uninitialized,
        supports_out=False,
        strides=_AS_GIVEN,
    ),
    factory(
        "empty_permuted",
        tags=OpTag.ARBITRARY_VALUES,
        reference=_uninitialized,
        supports_out=False,
        strides=Strides(of_result=lambda sample: packed(*sample.positional)),
        samples=listed(
            SampleInput("scalar", (), ()),
            *(SampleInput("{}{}{}".format(*order), (2, 3, 4), order) for order in _ORDERS),
        ),
        errors=listed(
            raises("repeated-dim", "Duplicate dim", (2, 3), (0, 0)),
            raises("missing-dim", "Number of dimensions", (2, 3), (0,)),
        ),
        valid_calls=ValidCalls(_draw_permuted),
    ),
    _triangle("tril_indices", np.less_equal),
    _triangle("triu_indices", np.greater_equal),
    _new("new_zeros", np.zeros, _sized(MATRIX)),
    _new("new_ones", np.ones, _sized(MATRIX)),
    replace(
        _new("new_full", np.full, _sized(MATRIX, after=(2.7,))),
        edge_cases=with_each_value(lambda number: (SCALAR, (WIDTH,), number)),
    ),
    replace(_new("new_empty", _uninitialized, _sized(MATRIX)), tags=OpTag.ARBITRARY_VALUES),
    replace(
        _new("new_empty_strided", _uninitialized, _strided(MATRIX)),
        tags=OpTag.ARBITRARY_VALUES,
        strides=_AS_GIVEN,
    ),
)
