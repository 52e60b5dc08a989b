"""Factories of constants, of uninitialised memory and of the indices of a triangle."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.dtypes import ALL_TYPES, EVERY_TYPE, FLOAT8, INTEGERS
from opgrid.opinfos.families.factory import factory
from opgrid.opinfos.families.shape import MATRIX, SCALAR, WIDTH, Shape, with_each_value
from opgrid.opinfos.inputs.listing import listed, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, Function, Lacks, OpInfo, Sampler
from opgrid.opinfos.promotion import same, to_index
from opgrid.opinfos.references.strides import packed
from opgrid.opinfos.samples import ErrorInput, SampleInput

_SIZES: dict[str, Shape] = {"scalar": (), "empty": (0, 3), "images": (2, 3, 5, WIDTH)}
_GEOMETRIES: dict[str, tuple[Shape, Shape]] = {
    "scalar": ((), ()),
    "empty": ((0, 3), (5, 1)),
    "column-major": ((2, 3), (1, 2)),
    "gapped": ((2, 3, 4), (50, 2, 7)),
    "overlapping": ((3, 4), (0, 1)),
}
_NEGATIVE = "negative dimension|must be non-negative"


def _sized(*before: Any, after: tuple[Any, ...] = ()) -> dict[str, Any]:
    """The inputs of a factory whose size stands between other arguments."""
    samples = (SampleInput(label, *before, size, *after) for label, size in _SIZES.items())
    errors = (
        refused("negative-size", _NEGATIVE, *before, (2, -1), *after),
        refused("too-many-elements", "overflow", *before, (2**62, 2**62), *after),
    )
    return {"samples": listed(*samples), "errors": listed(*errors)}


def _strided(*before: Any) -> dict[str, Any]:
    samples = (SampleInput(label, *before, *each) for label, each in _GEOMETRIES.items())
    errors = (
        refused("negative-size", _NEGATIVE, *before, (-1,), (1,)),
        refused("missing-stride", "must match", *before, (2, 3), (1,)),
    )
    return {
        "samples": listed(*samples),
        "errors": listed(*errors),
        "strides": lambda sample: sample.args[-1],
        "deterministic": False,
    }


def _threaded(*rest: Any) -> Sampler:
    return listed(SampleInput("threaded", (521, WIDTH), *rest))


def _uninitialised(size: Shape, *layout: Any, **options: Any) -> Array:
    return np.empty(size)


def _unfit_values(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield refused("negative-size", _NEGATIVE, (2, -1), 1)
    if dtype in INTEGERS - {torch.int64}:
        yield refused("too-high", "without overflow", (2,), 2**40)
    if dtype in INTEGERS:
        yield refused("nan", "without overflow", (2,), np.nan)


def _eyes(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for size in itertools.product((0, 1, 3, WIDTH), repeat=2) if dtype == torch.float32 else ():
        yield SampleInput("{}x{}".format(*size), *size)


def _triangles(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    offsets = (-(2**40), -6, -4, -1, 0, 1, 2, 4, 5, 2**40)
    for call in itertools.product((0, 1, 5), (0, 2, 5), offsets):
        yield SampleInput("{}x{}/{}".format(*call), *call)


def _triangle(name: str, keep: Callable[[Array, int], Array]) -> OpInfo:
    def reference(rows: int, columns: int, offset: int = 0) -> Array:
        places = np.indices((rows, columns))
        return np.asarray(places[:, keep(places[1] - places[0], offset)])

    return factory(
        name,
        reference,
        dtypes={torch.int32, torch.int64},
        result=to_index,
        supports_out=False,
        samples=listed(SampleInput("wide", 3, 4), SampleInput("tall", 5, 3, -1)),
        edge_cases=_triangles,
        large=listed(SampleInput("threaded", 300, 310, 7)),
        errors=listed(refused("negative-size", "must be non-negative", -1, 2)),
    )


def _new(name: str, reference: Function, **fields: Any) -> OpInfo:
    """A method that takes the dtype and the device from `self`, unless it is given others."""

    def with_dtype(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        *_, last = fields["samples"](op, dtype)
        yield SampleInput("other-dtype", SCALAR, *last.args, dtype=torch.int16)

    return OpInfo(
        name,
        family=Family("new", samples=with_dtype, accuracy=EXACT),
        dtypes=EVERY_TYPE,
        reference=lambda x, *args: reference(*args),
        lacks=Lacks.DERIVATIVES,
        supports_out=False,
        **fields,
    )


_indefinite = partial(factory, reference=_uninitialised, deterministic=False)

OPS = (
    factory("zeros", np.zeros, large=_threaded(), **_sized()),
    factory("ones", np.ones, large=_threaded(), **_sized()),
    factory(
        "full",
        np.full,
        result=same,
        samples=listed(
            SampleInput("scalar", (), True),
            SampleInput("empty", (0, 3), 1),
            SampleInput("integer", (3, WIDTH), 3),
            SampleInput("fraction", (2, 3), 2.7),
        ),
        edge_cases=with_each_value(lambda number: ((WIDTH,), number)),
        large=_threaded(3),
        errors=_unfit_values,
    ),
    factory(
        "scalar_tensor",
        np.asarray,
        supports_out=False,
        samples=listed(SampleInput("integer", 3), SampleInput("fraction", 2.7)),
        edge_cases=with_each_value(lambda number: (number,)),
        errors=listed(refused("list", "must be Number", [1], error=TypeError)),
    ),
    factory(
        "eye",
        np.eye,
        dtypes=ALL_TYPES | FLOAT8,
        samples=listed(
            SampleInput("square", 3), SampleInput("wide", 2, 5), SampleInput("tall", 5, 2)
        ),
        edge_cases=_eyes,
        large=listed(SampleInput("threaded", 190, 180)),
        errors=listed(
            refused("negative-rows", "greater or equal to 0", -1),
            refused("negative-columns", "greater or equal to 0", 2, -1),
        ),
    ),
    _indefinite("empty", **_sized()),
    _indefinite("empty_strided", supports_out=False, **_strided()),
    _indefinite(
        "empty_permuted",
        supports_out=False,
        strides=lambda sample: packed(*sample.positional),
        samples=listed(
            SampleInput("scalar", (), ()),
            *(
                SampleInput("{}{}{}".format(*order), (2, 3, 4), order)
                for order in itertools.permutations(range(3))
            ),
        ),
        errors=listed(
            refused("repeated-dim", "Duplicate dim", (2, 3), (0, 0)),
            refused("missing-dim", "Number of dimensions", (2, 3), (0,)),
        ),
    ),
    _triangle("tril_indices", np.less_equal),
    _triangle("triu_indices", np.greater_equal),
    _new("new_zeros", np.zeros, **_sized(MATRIX)),
    _new("new_ones", np.ones, **_sized(MATRIX)),
    _new(
        "new_full",
        np.full,
        edge_cases=with_each_value(lambda number: (SCALAR, (WIDTH,), number)),
        **_sized(MATRIX, after=(2.7,)),
    ),
    _new("new_empty", _uninitialised, deterministic=False, **_sized(MATRIX)),
    _new("new_empty_strided", _uninitialised, **_strided(MATRIX)),
)
