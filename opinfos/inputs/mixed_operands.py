"""Calls whose operands differ in dtype and in rank: tensors, 0-d tensors and Python numbers.

The values are chosen so that computing in any dtype but the right one gives another result.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import (
    ALL_TYPES,
    COMPLEX32,
    DOUBLES,
    dtype_name,
    in_order,
    is_inexact,
)
from opgrid.opinfos.core.numerics import Array, float_format, round_to, to_tensor
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.pointwise import Pointwise, pointwise
from opgrid.opinfos.core.promotion import category
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory

# An operand is described by its dtype and rank, or by the type of a Python number.
Kind = tuple[torch.dtype, int] | type

PARTNERS = tuple(in_order(ALL_TYPES | COMPLEX32))
NUMBERS = (bool, int, float, complex)
_FEW_PARTNERS = (torch.bool, torch.int32, torch.float16, torch.float64, torch.complex64)
_RANKS = {
    2: ((2, 2), (2, 0), (0, 2), (0, 0)),
    3: ((2, 2, 2), (2, 2, 0), (2, 0, 2), (2, 0, 0), (0, 2, 2), (0, 0, 0)),
}


def kind_name(kind: Kind) -> str:
    if isinstance(kind, type):
        return f"python-{kind.__name__}"
    dtype, rank = kind
    return dtype_name(dtype) + ("" if rank else "-0d")


def mixed_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """`dtype` on the left of each other one, and on the right of those that the op lacks."""
    family = pointwise(op)
    count = family.operands - family.first_promoted
    partners = PARTNERS if count == 2 else _FEW_PARTNERS
    rows = [(dtype, *rest) for rest in itertools.product(partners, repeat=count - 1)]
    rows += [(other, *[dtype] * (count - 1)) for other in PARTNERS if other not in op.dtypes]
    ranks = _RANKS[count] if family.promotes else _RANKS[count][:1]
    tensors = (tuple(zip(row, each, strict=True)) for row in rows for each in ranks)
    return calls(op, device, itertools.chain(tensors, with_numbers(family, dtype)))


def with_numbers(family: Pointwise, dtype: torch.dtype) -> Iterator[Sequence[Kind]]:
    """Each type of number at each position that takes one, beside tensors of `dtype`."""
    positions = range(family.first_promoted, family.operands)
    for group in family.numbers:
        for types in itertools.product(NUMBERS, repeat=len(group)):
            given = dict(zip(group, types, strict=True))
            for rank in (2, 0) if len(group) < len(positions) else (2,):
                yield [given.get(position, (dtype, rank)) for position in positions]


def calls(op: OpInfo, device: str, rows: Iterable[Sequence[Kind]]) -> Iterator[SampleInput]:
    """A sample for each row of kinds. The samples share their tensors."""
    masks = [to_tensor([[1, 0, 1], [0, 1, 0]], torch.bool, device)] * pointwise(op).first_promoted
    operand = functools.cache(functools.partial(_operand, op, device))
    for kinds in rows:
        precise = _computes_in_double(kinds)
        operands = (operand(position, kind, precise) for position, kind in enumerate(kinds))
        yield SampleInput("/".join(map(kind_name, kinds)), *masks, *operands, **op.kwargs)


def telling_values(dtype: torch.dtype, position: int = 0) -> Array:
    """A matrix whose elements meet equal, nearly equal and far larger ones of another operand."""
    if is_inexact(dtype):
        wide = 1e40 if dtype in DOUBLES else min(float_format(dtype).largest / 1.5, 1e30)
    else:  # 2 in any narrower type
        wide = 2 ** (8 * dtype.itemsize - 1 - dtype.is_signed) + 2
    rows: list[list[float]] = [[2.3, wide, 2, -5.1, 0, 1], [2.3, 2, wide, 1.7, 3, 1]]
    numbers = np.array(rows[min(position, 1)], object).reshape(2, 3) + max(position - 1, 0)
    if not is_inexact(dtype):
        whole = [[int(n) if dtype.is_signed else abs(int(n)) for n in row] for row in numbers]
        return round_to(np.array(whole, np.int64 if dtype.is_signed else np.uint64), dtype)
    return round_to(numbers.astype(float) * (1 + 0.25j if dtype.is_complex else 1), dtype)


def _computes_in_double(kinds: Sequence[Kind]) -> bool:
    inexact = {kind[0] for kind in kinds if isinstance(kind, tuple) and is_inexact(kind[0])}
    return (inexact or {torch.get_default_dtype()}) <= DOUBLES


def _operand(op: OpInfo, device: str, position: int, kind: Kind, precise: bool) -> object:
    """A kernel may keep a scalar wider than the result, so only doubles get an inexact one."""
    fraction = 2.3 if precise else 2.5
    scalars = (True, 3 + position, fraction + position, complex(fraction + position, 0.5))
    if isinstance(kind, type):
        return scalars[NUMBERS.index(kind)]
    dtype, rank = kind
    if not rank:
        return to_tensor(scalars[category(dtype)], dtype, device)
    numbers = telling_values(dtype, position)
    tensor = to_tensor(np.where(_admitted(op, position, numbers, dtype), numbers, 1), dtype, device)
    return tensor if position else memory.transposed(tensor)


@np.errstate(all="ignore")
def _admitted(op: OpInfo, position: int, numbers: Array, dtype: torch.dtype) -> Array | bool:
    """Where the op is defined. It rejects a category that it lacks, whatever the values."""
    family = pointwise(op)
    if family.defined is None or category(dtype) not in map(category, op.dtypes):
        return True
    columns = [np.ones_like(numbers)] * family.operands
    columns[position] = numbers
    return family.defined(*columns)
