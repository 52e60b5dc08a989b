"""Embedding tables of 8, 4 and 2 bits.

A packed row has its codes, the first in the low bits of a byte, and then its scale and its least
value: in float32 for 8 bits, and in float16 for fewer.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Function, OpInfo, Strides
from opgrid.opinfos.core.recipes import Dense, Domain, Recipe, Shape, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.calls import index, raises
from opgrid.opinfos.inputs.scaled_reference import Result, with_scales
from opgrid.opinfos.ops.indexing.embedding_references import embedding_bag
from opgrid.opinfos.ops.quantized.conversions import channel_scales
from opgrid.opinfos.ops.quantized.family import plain_op
from opgrid.opinfos.ops.quantized.operands import UNSIGNED, floats, spanning

_ROWS = 7
_WIDTHS = (4, 8, 32, 68, 132)
_SCALES = channel_scales(_ROWS)
_CONTIGUOUS = Strides(accepted=lambda sample: all(x.is_contiguous() for x in sample.tensors))


def _parameter_dtype(bits: int) -> np.dtype[Any]:
    return np.dtype(np.float32 if bits == 8 else np.float16)


def pack(bits: int, table: Array, ranges: Array | None = None) -> Array:
    """`ranges` has the least and the largest value of each row."""
    least, most = (table.min(1), table.max(1)) if ranges is None else ranges.T
    scale = (most - least) / (2**bits - 1)
    codes = np.rint((table - least[:, None]) / scale[:, None]).astype(int)
    shifted = codes.reshape(len(table), -1, 8 // bits) << np.arange(0, 8, bits)
    parameters = np.stack([scale, least], 1).astype(_parameter_dtype(bits))
    return np.hstack([shifted.sum(-1).astype(np.uint8), parameters.view(np.uint8)])


def unpack(bits: int, packed: Array) -> Result:
    dtype = _parameter_dtype(bits)
    data, tail = np.hsplit(packed.astype(np.uint8), [-2 * dtype.itemsize])
    scale, least = np.hsplit(np.ascontiguousarray(tail).view(dtype).astype(np.float64), 2)
    codes = (data[..., None] >> np.arange(0, 8, bits)) % 2**bits
    steps = codes.reshape(len(packed), -1) * scale
    return Result(steps + least, np.abs(steps) + np.abs(least))


def _table(bits: int, width: int) -> Dense:
    step, steps = _SCALES[:, None], 2**bits - 1
    return spanning(_ROWS, width, step=step, below=steps // 3, steps=steps, by_row=True)


def _packed_table(bits: int, width: int) -> Recipe:
    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        return pack(bits, np.asarray(_table(bits, width).draw(rng, (_ROWS, width), dtype)))

    return Dense((_ROWS, width * bits // 8 + 2 * _parameter_dtype(bits).itemsize), draw)


def _by_width(recipe: Function, *args: Any) -> list[list[SampleInput]]:
    others = [SampleInput(f"width-{width}", recipe(width), *args) for width in _WIDTHS]
    return [[SampleInput("table", recipe(20), *args)], others]


def _packing(name: str, bits: int, *, with_ranges: bool = False) -> OpInfo:
    """Given ranges are wider than those of the values."""
    steps = 2**bits - 1
    ranges = values(np.outer(_SCALES, np.array([0, steps]) - steps // 3))

    def inner_table(width: int) -> Dense:
        inner = max(steps - 2, 2)
        return spanning(_ROWS, width, step=_SCALES[:, None], below=steps // 3 - 1, steps=inner)

    samples = _by_width(inner_table, ranges) if with_ranges else _by_width(partial(_table, bits))
    return plain_op(
        name,
        partial(pack, bits),
        *samples,
        dtypes=frozenset({torch.float32, torch.float16}),
        result=lambda dtype: torch.uint8,
        errors=[raises("odd-width", "multiple of", rand(_ROWS, 5), *[ranges] * with_ranges)]
        * (bits < 8),
    )


def _unpacking(name: str, bits: int) -> OpInfo:
    samples = _by_width(partial(_packed_table, bits))
    return plain_op(
        name, partial(unpack, bits), *samples, dtypes=UNSIGNED, result=lambda dtype: torch.float32
    )


def _bags(table: Result, indices: Array, offsets: Array | None = None, **options: Any) -> Result:
    """A pruned row, which the mapping sends to -1, counts as zeros."""
    rows, sizes = table.value, np.asarray(table.scale)
    if (mapping := options.get("compressed_indices_mapping")) is not None:
        rows, sizes = (np.where(mapping[:, None] < 0, 0, each[mapping]) for each in (rows, sizes))
    bag = partial(
        embedding_bag,
        indices=indices,
        offsets=offsets,
        mode=("sum", "mean")[options.get("mode", 0)],
        include_last_offset=options.get("include_last_offset", False),
    )
    factors = options.get("per_sample_weights", np.ones(indices.shape))
    return Result(
        bag(rows, per_sample_weights=factors), bag(sizes, per_sample_weights=abs(factors))
    )


def _indices(*shape: int, rows: int = _ROWS, of: torch.dtype = torch.int64) -> Recipe:
    return rand(*shape, domain=Domain(0, rows - 1)).of(of)


def _bag_calls(table: Function) -> Iterator[SampleInput]:
    offsets = index([0, 3, 3, 4])
    yield SampleInput("weighted", table(20), _indices(9), offsets, per_sample_weights=floats(9))
    for width in _WIDTHS:
        yield SampleInput(f"width-{width}", table(width), _indices(23), offsets)
    yield SampleInput("matrix", table(20), _indices(3, 4))
    yield SampleInput("int32", table(20), _indices(9, of=torch.int32), offsets.of(torch.int32))
    yield SampleInput("mixed-indices", table(20), _indices(9, of=torch.int32), offsets)
    yield SampleInput("last-offset", table(20), _indices(4), offsets, include_last_offset=True)
    yield SampleInput("no-indices", table(20), _indices(0), index([0, 0]))
    yield SampleInput("mean", table(20), _indices(9), offsets, mode=1)
    mapping = values([3, -1, 0, 6, -1, 2, 1, 5, 4]).of(torch.int32)
    pruning = {"pruned_weights": True, "compressed_indices_mapping": mapping}
    yield SampleInput("pruned", table(20), _indices(23, rows=9), offsets, **pruning)


def _outside(table: Recipe, *offsets: Recipe) -> list[ErrorInput]:
    """On a second thread, torch notices that in other words."""
    message = "(?i)out of bounds|less than|i < index_size"
    return [raises("outside", message, table, index([0, _ROWS]), *offsets)]


def _summing(name: str, table: Function, rows: Function, **fields: Any) -> OpInfo:
    first, *others = _bag_calls(table)
    return plain_op(
        name,
        lambda table, *args, **options: _bags(rows(table), *args, **options),
        [first],
        others,
        result=lambda dtype: torch.float32,
        errors=_outside(table(8), index([0])),
        **fields,
    )


def _from_bytes(name: str, bits: int) -> OpInfo:
    table, rows = partial(_packed_table, bits), partial(unpack, bits)
    return _summing(name, table, rows, dtypes=UNSIGNED, strides=_CONTIGUOUS)


def _through_object(bits: int, operator: Function, table: Any, *args: Any, **options: Any) -> Any:
    """As `nn.quantized.Embedding` packs a table of `_table`, with zero points that are floats."""
    scales = torch.tensor(_SCALES, dtype=torch.float32)
    zero_points = torch.full_like(scales, (2**bits - 1) // 3)
    dtype = torch.quint8 if bits == 8 else torch.quint4x2
    weight = torch.quantize_per_channel(table, scales, zero_points, 0, dtype)
    return operator(torch.ops.quantized.embedding_bag_prepack(weight), *args, **options)


def _rounded(bits: int, table: Array) -> Result:
    return unpack(bits, pack(bits, table))


def _from_object(name: str, bits: int) -> OpInfo:
    call = partial(_through_object, bits)
    return _summing(
        name, partial(_table, bits), partial(_rounded, bits), call=call, strides=_CONTIGUOUS
    )


def _looking_up(name: str, bits: int) -> OpInfo:
    def exact(table: Array, indices: Array) -> Result:
        return _bags(_rounded(bits, table), indices[:, None])

    return plain_op(
        name,
        exact,
        *_by_width(partial(_table, bits), _indices(9)),
        call=partial(_through_object, bits),
        strides=_CONTIGUOUS,
        errors=_outside(_table(bits, 8)),
    )


OPS = (
    _packing("ops.quantized.embedding_bag_byte_prepack", 8),
    _packing("ops.quantized.embedding_bag_4bit_prepack", 4),
    _packing("ops.quantized.embedding_bag_2bit_prepack", 2),
    _packing("ops.quantized.embedding_bag_byte_prepack_with_rowwise_min_max", 8, with_ranges=True),
    _packing("ops.quantized.embedding_bag_4bit_prepack_with_rowwise_min_max", 4, with_ranges=True),
    _packing("ops.quantized.embedding_bag_2bit_prepack_with_rowwise_min_max", 2, with_ranges=True),
    *with_scales(
        _unpacking("ops.quantized.embedding_bag_byte_unpack", 8),
        _unpacking("ops.quantized.embedding_bag_4bit_unpack", 4),
        _unpacking("ops.quantized.embedding_bag_2bit_unpack", 2),
        _from_bytes("ops.quantized.embedding_bag_byte_rowwise_offsets", 8),
        _from_bytes("ops.quantized.embedding_bag_4bit_rowwise_offsets", 4),
        _from_bytes("ops.quantized.embedding_bag_2bit_rowwise_offsets", 2),
        _from_object("ops.quantized.embedding_bag_byte", 8),
        _from_object("ops.quantized.embedding_bag_4bit", 4),
        _looking_up("ops.quantized.embedding_byte", 8),
        _looking_up("ops.quantized.embedding_4bit", 4),
    ),
)
