"""From a decorated function to its tests. One generator serves functions and classes."""

import inspect
import itertools
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opgrid.harness import catalog, devices
from opgrid.harness.decorators import Axis, Choice, grid_of
from opgrid.harness.expectations import Coordinates
from opgrid.harness.ledger import current_ledger
from opgrid.harness.selection import Selection
from opgrid.harness.spelling import matches
from opgrid.opinfos.dtypes import Dtypes, dtype_name, in_order
from opgrid.opinfos.opinfo import OpInfo

_QUICK_SHARE = 32  # `--quick` gives each check one operator in so many
_FEW = 10  # of so few rows, it keeps the first of each operator


@dataclass(frozen=True, slots=True)
class Case:
    """One generated test."""

    name_parts: tuple[str, ...]  # in decorator order, then the device and the dtype
    arguments: Mapping[str, Any]
    coordinates: Coordinates
    choices: tuple[Choice, ...]


@dataclass(frozen=True, eq=False)
class _Row:
    """The tests that differ only in device and dtype."""

    choices: tuple[Choice, ...]
    arguments: Mapping[str, Any]
    coordinates: Coordinates  # without a device
    dtypes: Dtypes | None  # None: the row has no such axis

    def points(self, device: str) -> dict[torch.dtype | None, Coordinates]:
        at = self.coordinates._replace(device=device)
        if self.dtypes is None:
            return {None: at}
        ordered = in_order(self.dtypes - devices.missing_dtypes(device))
        return {dtype: at._replace(dtype=dtype_name(dtype)) for dtype in ordered}

    def case(
        self, at: Coordinates, dtype: torch.dtype | None, takes: Callable[[str], bool]
    ) -> Case:
        names = (*(choice.name for choice in self.choices if choice.name), at.device)
        names += tuple(part for choice in self.choices for part in choice.suffix)
        arguments = {"device": devices.device_argument(at.device), **self.arguments}
        if dtype:
            names, arguments["dtype"] = (*names, at.dtype), dtype
        taken = {key: value for key, value in arguments.items() if takes(key)}
        return Case(names, taken, at, self.choices)


def generate(
    test: Callable[..., Any], name: str, device_types: Sequence[str], more_axes: Sequence[Axis] = ()
) -> list[Case]:
    """The selected cases of the function `name`, with only the arguments that it takes."""
    ledger, parameters = current_ledger(), inspect.signature(test).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    rows = list(_rows(test, name, "dtype" in parameters, more_axes))
    if not (rows or catalog.guests()):
        raise ValueError(f"{name} generates no test: no op supports its dtypes and layouts")

    cases, kept = [], _quick_rows(rows) if ledger.selection.quick else set(rows)
    for row, device in itertools.product(rows, device_types):
        wanted = row in kept and ledger.selection.wants(row.coordinates._replace(device=device))
        # The ledger counts the tests that a filter leaves out too, where an entry could be for them.
        if wanted or ledger.for_row(row.coordinates):
            points = row.points(device)
            ledger.count(points.values())
            for dtype in _selected_dtypes(points, ledger.selection) if wanted else ():
                cases.append(
                    row.case(points[dtype], dtype, lambda key: takes_any or key in parameters)
                )

    for repeated, count in Counter("_".join(case.name_parts) for case in cases).most_common(1):
        if count > 1:
            raise ValueError(f"{name} generates {count} tests that are named {repeated}")
    return cases


def _rows(
    test: Callable[..., Any], name: str, takes_dtype: bool, more_axes: Sequence[Axis]
) -> Iterator[_Row]:
    """Each combination of the decorators' values that its op supports."""
    grid = grid_of(test)
    for choices in itertools.product(*grid.axes, *more_axes):
        arguments = {key: value for choice in choices for key, value in choice.arguments.items()}
        op, layout, dtype = map(arguments.get, ("op", "layout", "dtype"))
        op = op if isinstance(op, OpInfo) else None
        layout = layout if isinstance(layout, torch.layout) else torch.strided
        dtypes = grid.dtypes
        if op and takes_dtype and "dtype" not in arguments:
            dtypes = op.dtypes if dtypes is None else op.dtypes & dtypes
        if dtypes == frozenset() or (op and layout not in (torch.strided, *op.layouts)):
            continue
        coordinates = Coordinates(
            check=name.removeprefix("test_"),
            op=op.name if op else "",
            variant=op.variant if op else "",
            device="",
            dtype=dtype_name(dtype) if isinstance(dtype, torch.dtype) else "",
            layout=str(layout).removeprefix("torch."),
        )
        for choice in choices:
            if choice.coordinates:
                coordinates = coordinates._replace(**choice.coordinates)
        yield _Row(choices, arguments, coordinates, dtypes)


def _quick_rows(rows: Sequence[_Row]) -> set[_Row]:
    """Each op's values, and of the other checks a share that differs from op to op."""

    def is_kept(row: _Row) -> bool:
        at, op = row.coordinates, row.arguments.get("op")
        dense = not isinstance(op, OpInfo) or (op.supports_strided and op.reference)
        return (
            at.check == "reference"
            or (at.check == "consistency" and not dense)
            or _lot(at) % _QUICK_SHARE == 0
        )

    if len(rows) > _FEW:
        return set(filter(is_kept, rows)) or set(rows[:1])
    return set({row.coordinates.full_op: row for row in reversed(rows)}.values())


def _lot(at: Coordinates) -> int:
    return zlib.crc32(f"{at.check} {at.full_op} {at.layout}".encode())


def _selected_dtypes(
    points: Mapping[torch.dtype | None, Coordinates], selection: Selection
) -> list[torch.dtype | None]:
    """`--quick` keeps one, which differs from row to row. Values are checked in float32."""
    dtypes = [
        dtype
        for dtype, at in points.items()
        if matches(at.dtype, selection.dtypes) and not selection.rules_out(at)
    ]
    if not (selection.quick and dtypes):
        return dtypes
    at = points[dtypes[0]]
    if at.check == "reference" and torch.float32 in dtypes:
        return [torch.float32]
    return [dtypes[_lot(at) // _QUICK_SHARE % len(dtypes)]]
