"""From a decorated function to its tests. One generator serves functions and classes."""

import inspect
import itertools
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pytest
import torch

from opgrid.harness import devices
from opgrid.harness.decorators import Axis, Choice, grid_of
from opgrid.harness.expectations import Coordinates
from opgrid.harness.ledger import Ledger, current_ledger
from opgrid.harness.selection import Selection
from opgrid.harness.spelling import matches
from opgrid.opinfos.dtypes import dtype_name, in_order
from opgrid.opinfos.opinfo import OpInfo


@dataclass(frozen=True, slots=True)
class Case:
    """One generated test."""

    name_parts: tuple[str, ...]  # in decorator order, then the device and the dtype
    arguments: Mapping[str, Any]
    coordinates: Coordinates
    marks: Sequence[pytest.Mark | pytest.MarkDecorator]


def generate(
    test: Callable[..., Any], name: str, device_types: Sequence[str], more_axes: Sequence[Axis] = ()
) -> list[Case]:
    """The selected cases of the function `name`, with only the arguments that it takes."""
    ledger, check = current_ledger(), name.removeprefix("test_")
    parameters = inspect.signature(test).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    grid = grid_of(test)

    cases, grid_is_empty = [], bool(device_types)
    for choices in itertools.product(*grid.axes, *more_axes):
        arguments = {key: value for choice in choices for key, value in choice.arguments.items()}
        op = arguments["op"] if isinstance(arguments.get("op"), OpInfo) else None
        layout = arguments.get("layout")
        layout = layout if isinstance(layout, torch.layout) else torch.strided
        if op and layout != torch.strided and layout not in op.layouts:
            continue
        dtypes = grid.dtypes
        if op and "dtype" in parameters and "dtype" not in arguments:
            dtypes = op.dtypes if dtypes is None else op.dtypes & dtypes
        grid_is_empty &= dtypes == frozenset()

        row = _Row(check, choices, arguments, op, layout, dtypes)
        for case in row.cases(device_types, ledger):
            taken = {k: v for k, v in case.arguments.items() if takes_any or k in parameters}
            cases.append(Case(case.name_parts, taken, case.coordinates, case.marks))

    if grid_is_empty:
        raise ValueError(f"{name} generates no test: no op supports its dtypes and layouts")
    for repeated, count in Counter("_".join(case.name_parts) for case in cases).most_common(1):
        if count > 1:
            raise ValueError(f"{name} generates {count} tests that are named {repeated}")
    return cases


@dataclass(frozen=True)
class _Row:
    """The tests that differ only in device and dtype."""

    check: str
    choices: tuple[Choice, ...]
    arguments: Mapping[str, Any]
    op: OpInfo | None
    layout: torch.layout
    dtypes: frozenset[torch.dtype] | None

    def cases(self, device_types: Sequence[str], ledger: Ledger) -> Iterator[Case]:
        selection, op = ledger.selection, self.op
        name, variant, full_name = (op.name, op.variant, op.full_name) if op else ("", "", "")
        layout = str(self.layout).removeprefix("torch.")
        selected = matches(layout, selection.layouts) and (
            not selection.ops
            or (op and (matches(name, selection.ops) or matches(full_name, selection.ops)))
        )
        if not selected and not ledger.expectations.for_op(name, full_name):
            return
        names = tuple(choice.name for choice in self.choices)
        marks = [mark for choice in self.choices for mark in choice.marks]
        for device in device_types:
            arguments = {"device": devices.device_argument(device), **self.arguments}
            for dtype, wanted in self._dtypes(device, full_name, selection):
                given = dtype or self.arguments.get("dtype")
                text = dtype_name(given) if isinstance(given, torch.dtype) else ""
                coordinates = Coordinates(self.check, name, variant, device, text, layout)
                ledger.count(coordinates)
                if not (selected and wanted):
                    continue
                if matches(device, selection.devices) and matches(text, selection.dtypes):
                    if dtype:
                        yield Case(
                            (*names, device, text),
                            {**arguments, "dtype": dtype},
                            coordinates,
                            marks,
                        )
                    else:
                        yield Case((*names, device), arguments, coordinates, marks)

    def _dtypes(
        self, device: str, op_name: str, selection: Selection
    ) -> list[tuple[torch.dtype | None, bool]]:
        """Each dtype, and whether it is wanted. `--quick` takes one, another for each test."""
        if self.dtypes is None:
            return [(None, True)]
        ordered = in_order(self.dtypes - devices.missing_dtypes(device))
        if not (selection.quick and ordered):
            return [(dtype, True) for dtype in ordered]
        turn = zlib.crc32(f"{self.check} {op_name} {self.layout}".encode())
        kept = ordered[turn % len(ordered)]
        if self.check == "reference" and torch.float32 in ordered:
            kept = torch.float32  # what most users compute in
        return [(dtype, dtype == kept) for dtype in ordered]
