"""What the descriptions of the valid calls of shape operators have in common.

Only fuzzed calls cut out parts of any size. The others keep much of the input, since a large call
with an empty result shows nothing.
"""

from collections.abc import Callable
from typing import Any

import torch

from opgrid.opinfos.core.choices import MOST_RANK, Choices
from opgrid.opinfos.core.opinfo import OpInfo, RealSizes, ValidCalls
from opgrid.opinfos.core.pytrees import leaves
from opgrid.opinfos.core.recipes import Dense, Shape
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory

DrawCall = Callable[[OpInfo, Choices], SampleInput]
Dims = tuple[int, ...]

_AS_IT_IS = {"place": "last", "flat": False, "converted": False}
# Each row has one tensor, under the names of each way to ask for its sizes.
MODEL_SIZES: dict[str, dict[str, Any]] = {
    "attention": {"shape": (2, 12, 197, 64), "images": (2, 12, 197, 64), "matrix": (394, 768)}
    | {"batch": (2, 12, 197), "length": 64, "second": 64, "dim": "last"}
    | {"matrices": (2, 12), "rows": 197, "columns": 64, "size": (12, 64, 64)}
    | {"others": (24, 197), "along": (64,), "leading": (2, 197), "factors": (12, 64)}
    | {"order": "contiguous", **_AS_IT_IS},
    "resnet": {"shape": (4, 256, 14, 14), "images": (4, 256, 14, 14), "matrix": (1000, 256)}
    | {"batch": (4, 14, 14), "length": 256, "second": 128, "dim": "middle"}
    | {"matrices": (4, 256), "rows": 14, "columns": 14, "size": (256, 14, 14)}
    | {"others": (4, 256), "along": (14, 14), "leading": (4, 256), "factors": (14, 14)}
    | {"order": "channels_last", **_AS_IT_IS},
}
# For operators that end in the kernel of `clone` or `cat`, which are given all rows.
ONE_MODEL = {"resnet": MODEL_SIZES["resnet"]}


def copies(draw: DrawCall, real_sizes: RealSizes = MODEL_SIZES) -> ValidCalls:
    """For an operator that copies, and so has a kernel for each order of dimensions in memory."""

    def in_some_order(op: OpInfo, c: Choices) -> SampleInput:
        sample = draw(op, c)
        if not op.strides.are_free:
            return sample
        order = c.option("order", "contiguous", "transposed", "channels_last")
        if order == "contiguous":
            return sample
        first, *others = leaves(sample.positional, Dense)
        kept = first if others and c.flag("first_contiguous") else None
        step = getattr(memory, order)
        return sample.map_kind(
            Dense, lambda x: x if x is kept or len(x.shape) < 2 else x.then(step)
        )

    return ValidCalls(in_some_order, real_sizes)


def operand(c: Choices, *shape: int) -> Dense:
    return c.tensor(*shape, special=True)


def alone(least: int = 0, most: int = MOST_RANK) -> DrawCall:
    """The call with one tensor of so many dimensions, all of which the result keeps."""
    name = "matrix" if most == 2 else "shape"
    return lambda op, c: c.call(operand(c, *c.shape(name, (least, most), batch=True)))


def any_dim(c: Choices, name: str, rank: int) -> int:
    """Unlike `Choices.dim` it is no option, and a 0-d tensor counts as having one dimension."""
    return c.integer(name, -max(rank, 1), max(rank, 1) - 1)


def inserted(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis:])


def placed(c: Choices, others: Shape, lengths: Shape) -> tuple[Shape, Dims]:
    """A shape with `lengths` among the `others`, and the dimensions that they went to."""
    rank, rest = len(others) + len(lengths), iter(others)
    is_last = c.option("place", "last", "anywhere") == "last"
    dims = tuple(range(-len(lengths), 0)) if is_last else c.dims("dims", rank, len(lengths))
    given = {dim % rank: length for dim, length in zip(dims, lengths, strict=True)}
    return tuple(given[axis] if axis in given else next(rest) for axis in range(rank)), dims


def planes(c: Choices) -> tuple[Shape, Dims]:
    """A batch of matrices, and the dimensions of their rows and columns."""
    return placed(c, c.shape("matrices", (0, 4), batch=True), (c.size("rows"), c.size("columns")))


def several_dims(c: Choices, least: int = 1) -> tuple[Shape, Dims]:
    """A shape, and from `least` to three dimensions to work along. The others are batches."""
    return placed(c, c.shape("others", (0, 3), batch=True), c.shape("along", (least, 3)))


def span(c: Choices, length: int) -> tuple[int, int]:
    """The start and the end of a part of an axis."""
    margin = length if c.varied else length // 3
    start = c.integer("start", 0, margin)
    return start, c.integer("end", max(start, length - margin), length)


def diagonal_offset(c: Choices, rows: int, columns: int) -> int:
    low, high = (-rows - 1, columns + 1) if c.varied else (-(rows // 2), columns // 2)
    return c.integer("offset", low, high)


def strided_part(c: Choices) -> tuple[Dense, Shape, Shape, int]:
    """A tensor, and the size, the strides and the offset of a view that fits in it."""
    size, offset = c.shape("size"), c.integer("offset", 0, 5)
    stride, extent = [0] * len(size), 1
    may_overlap = c.flag("overlapping")
    for dim in c.dims("fastest_first", len(size), len(size)):
        step = c.integer(f"gap{dim % len(size)}", 0, 2)
        stride[dim] = step if may_overlap else extent + step
        extent += stride[dim] * max(size[dim] - 1, 0)
    return operand(c, 2, (offset + extent) // 2 + 1), size, tuple(stride), offset


def formatted(c: Choices, *formats: torch.memory_format) -> tuple[Shape, dict[str, Any]]:
    """A shape, and perhaps a `memory_format=` that suits its rank."""
    options = c.keywords(memory_format=(*formats, torch.contiguous_format, torch.channels_last))
    if options.get("memory_format") != torch.channels_last:
        return c.shape("shape", batch=True), options
    shape = c.shape("images", (4, 5), batch=True)
    return shape, options if len(shape) == 4 else {"memory_format": torch.channels_last_3d}


def converted(c: Choices) -> dict[str, Any]:
    return {"dtype": torch.int16} if c.flag("converted") else {}


def broadcasting(c: Choices, *, batch: bool = True) -> list[Dense]:
    """Two tensors, each of which may stretch the other."""
    shape = c.shape("shape", batch=batch)
    one = c.integer("one", 0, len(shape))
    second = (1 if axis == one else length for axis, length in enumerate(shape))
    return [operand(c, *c.broadcastable("first", shape)), operand(c, *second)]
