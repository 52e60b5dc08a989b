"""From a decorated function to its tests. One generator serves functions and classes."""

import inspect
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from opgrid.harness.checks.check import Check
from opgrid.harness.expectations.entries import Coordinates
from opgrid.harness.expectations.staleness import SHIPPED_SUITES
from opgrid.harness.generation.decorators import Axis, Choice, Grid, grid_of
from opgrid.harness.platform.devices import Device, device_named
from opgrid.opinfos.core.dtypes import Dtypes, dtype_name, in_order
from opgrid.opinfos.core.layouts import full_layout_name
from opgrid.opinfos.core.opinfo import OpInfo


@dataclass(frozen=True, eq=False)
class Row:
    """The tests that differ only in device and dtype."""

    choices: tuple[Choice, ...]
    arguments: Mapping[str, Any]
    parameters: Collection[str] | None  # that the function takes; None for any
    coordinates: Coordinates  # without a device
    dtypes: Dtypes | None  # on the CPU. None: the row has no such axis
    grid: Grid
    op: OpInfo | None
    is_shipped: bool  # a check, or a test of the suites that ship

    @property
    def check(self) -> Check | None:
        return self.grid.check

    def cases(self, device: str) -> Iterator["Case"]:
        at, here = self.coordinates._replace(device=device), device_named(device)
        if self.check and self.op and not self.check.is_on(here, self.op):
            return
        if self.dtypes is None and self._fits(here):
            yield Case(self, at, None)
        for dtype in in_order(self._dtypes_on(here)) if self.dtypes is not None else ():
            yield Case(self, at._replace(dtype=dtype_name(dtype)), dtype)

    def _fits(self, device: Device) -> bool:
        """A test without an axis of dtypes may have one as a parameter."""
        at, given = self.coordinates, self.arguments.values()
        dtypes = [each for each in given if isinstance(each, torch.dtype)]
        is_absent = self.op and self.op.dtypes and not device.entry_for(self.op, at.layout).dtypes
        return not is_absent and all(device.has(at.full_op, x, at.layout) for x in (None, *dtypes))

    def _dtypes_on(self, device: Device) -> Dtypes:
        at, wanted = self.coordinates, self.dtypes or frozenset()
        if device.is_plain:
            return wanted
        if not device.has("", self.arguments.get("default")):
            return frozenset()
        if self.op is None:
            return frozenset(x for x in wanted if device.has("", x, at.layout))
        here = device.entry_for(self.op, at.layout)
        found = self.check.dtypes_on(self.op, here) if self.check else here.dtypes
        return found if self.grid.dtypes is None else found & self.grid.dtypes


@dataclass(frozen=True, slots=True)
class Case:
    """One generated test."""

    row: Row
    coordinates: Coordinates
    dtype: torch.dtype | None

    @property
    def name_parts(self) -> list[str]:
        """In decorator order, then the device and the dtype."""
        choices, at = self.row.choices, self.coordinates
        parts = [*(choice.name for choice in choices if choice.name), at.device]
        parts += (part for choice in choices for part in choice.suffix)
        return [*parts, at.dtype] if self.dtype else parts

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that the function takes."""
        given = {"device": device_named(self.coordinates.device).argument, **self.row.arguments}
        given |= {"dtype": self.dtype} if self.dtype else {}
        taken = self.row.parameters
        return given if taken is None else {key: given[key] for key in given if key in taken}


# From all the rows of a function to the cases that are wanted on these types of device.
Choose = Callable[[Sequence[Row], Sequence[str]], Iterable[Case]]


def every_case(rows: Sequence[Row], devices: Sequence[str]) -> Iterator[Case]:
    return (case for row in rows for device in devices for case in row.cases(device))


def generate(
    test: Callable[..., Any],
    name: str,
    devices: Sequence[str],
    more_axes: Sequence[Axis] = (),
    choose: Choose = every_case,
) -> list[Case]:
    """The chosen cases of the function `name`."""
    rows = list(_rows(test, name, more_axes))
    if not (rows or grid_of(test).check):  # a few operators cannot fill every check
        raise ValueError(f"{name} generates no test: no op supports its dtypes and layouts")
    cases = list(choose(rows, devices))
    for repeated, count in Counter("_".join(case.name_parts) for case in cases).most_common(1):
        if count > 1:
            raise ValueError(f"{name} generates {count} tests that are named {repeated}")
    return cases


def _rows(test: Callable[..., Any], name: str, more_axes: Sequence[Axis]) -> Iterator[Row]:
    """Each combination of the decorators' values that its op supports."""
    grid, parameters = grid_of(test), inspect.signature(test).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    takes_dtype = grid.check.per_dtype if grid.check else "dtype" in parameters
    home = Path(getattr(sys.modules.get(test.__module__), "__file__", None) or "")
    is_shipped = bool(grid.check) or home.resolve().parent == SHIPPED_SUITES
    for choices in itertools.product(*grid.axes, *more_axes):
        arguments = {key: value for choice in choices for key, value in choice.arguments.items()}
        op, layout, dtype = map(arguments.get, ("op", "layout", "dtype"))
        op = op if isinstance(op, OpInfo) else None
        if not isinstance(layout, torch.layout):
            layout = op.all_layouts[0] if op else torch.strided
        dtypes = grid.dtypes
        if op and takes_dtype and "dtype" not in arguments:
            supported = grid.check.dtypes_of(op) if grid.check else op.dtypes
            dtypes = supported if dtypes is None else supported & dtypes
        if dtypes == frozenset() or (op and layout not in op.all_layouts):
            continue
        coordinates = Coordinates(
            check=name.removeprefix("test_"),
            op=op.name if op else "",
            variant=op.variant if op else "",
            device="",
            dtype=dtype_name(dtype) if isinstance(dtype, torch.dtype) else "",
            layout=full_layout_name(layout),
        )
        for choice in choices:
            if choice.coordinates:
                coordinates = coordinates._replace(**choice.coordinates)
        taken = None if takes_any else parameters
        yield Row(choices, arguments, taken, coordinates, dtypes, grid, op, is_shipped)
