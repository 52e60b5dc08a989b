"""The subset of `--quick`. It depends on the names of the tests alone."""

import zlib
from collections.abc import Sequence

import torch

from opgrid.harness.checks.check import Role
from opgrid.harness.expectations.entries import Coordinates
from opgrid.harness.generation.generator import Case, Row
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.tags import OpTag

_SHARE = 32  # each check gets one entry in so many,
_SLOW_SHARE = 64  # or in so many if it has one of these roles
_SLOW = (Role.DERIVATIVES, Role.TRANSFORMED)
_FEW = 10  # of so few rows, the first of each operator is kept


def quick_rows(rows: Sequence[Row], *, are_named: bool) -> set[Row]:
    """What a check always wants, and otherwise a share that differs from check to check.

    The values of a component are checked if it is the first of its kind, or `--op` names it.
    """
    if len(rows) <= _FEW:
        return set({row.coordinates.full_op: row for row in reversed(rows)}.values())
    components = [
        (row.op.full_name if are_named else _kind(row.op), row)
        for row in reversed(rows)
        if row.op and row.op.has(OpTag.COMPONENT) and row.check and row.check.role is Role.VALUES
    ]
    return {*filter(_is_kept, rows), *dict(components).values()} or set(rows[:1])


def quick_case(row: Row, cases: Sequence[Case]) -> Case:
    """One dtype, which differs from row to row. Values and real sizes are checked in float32."""
    check, op = row.check, row.op
    if check and op and (check.role is Role.VALUES or op.has(OpTag.WORKHORSE)):
        cases = [case for case in cases if case.dtype == torch.float32] or cases
    return cases[_hash(row.coordinates) // _SLOW_SHARE % len(cases)]


def _is_kept(row: Row) -> bool:
    check, op = row.check, row.op
    if check and op and check.quick_ops and not op.has(OpTag.EXTERNAL):
        return op.full_name in check.quick_ops
    if check and op and check.always_quick(op):
        return True
    return _hash(row.coordinates) % (_SLOW_SHARE if check and check.role in _SLOW else _SHARE) == 0


def _kind(op: OpInfo) -> str:
    """Its family, and the module of torch that it is in."""
    return f"{op.family.name} {op.name.rpartition('.')[0]}"


def _hash(at: Coordinates) -> int:
    return zlib.crc32(f"{at.check} {at.full_op} {at.layout}".encode())
