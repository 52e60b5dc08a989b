"""Decorators that give a test function its axes. The generator turns them into tests."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypeVar

import pytest
import torch

from opgrid.harness.checks.check import Check
from opgrid.harness.generation.marks import GRID_ATTRIBUTE
from opgrid.opinfos.core.dtypes import Dtypes, dtype_name
from opgrid.opinfos.core.opinfo import OpInfo

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Choice:
    """One point on an axis: its part of the test's name, and the arguments that it supplies."""

    name: str
    arguments: Mapping[str, Any]
    marks: Sequence[pytest.Mark | pytest.MarkDecorator] = ()
    _: KW_ONLY
    suffix: tuple[str, ...] = ()  # parts of the name that follow the device
    coordinates: Mapping[str, str] = field(default_factory=dict)  # that the arguments do not tell


Axis = tuple[Choice, ...]


@dataclass(frozen=True)
class Grid:
    axes: tuple[Axis, ...] = field(default=())  # the topmost decorator's first
    dtypes: Dtypes | None = None
    check: Check | None = None  # unless the test is written by hand


def grid_of(test: object) -> Grid:
    return getattr(test, GRID_ATTRIBUTE, Grid())


def ops(op_infos: Iterable[OpInfo]) -> Callable[[F], F]:
    """Run the test for each `op`, and if it takes a `dtype`, for each one that the op supports."""
    return _axis("ops", list(map(op_choice, op_infos)))


def layouts(*chosen: torch.layout) -> Callable[[F], F]:
    """Run the test for each `layout`; together with `ops`, for those that the op supports."""
    _require("layouts", chosen, torch.layout)
    return _axis("layouts", list(map(layout_choice, chosen)))


def dtypes(*chosen: torch.dtype) -> Callable[[F], F]:
    """Run the test for each `dtype`; together with `ops`, for those that the op supports."""
    _require("dtypes", chosen, torch.dtype)

    def decorate(test: F) -> F:
        if grid_of(test).dtypes is not None:
            raise ValueError(f"{test.__name__} has @dtypes twice")
        setattr(test, GRID_ATTRIBUTE, replace(grid_of(test), dtypes=frozenset(chosen)))
        return test

    return decorate


def parametrize(
    names: str, values: Iterable[Any], *, name_fn: Callable[..., str] | None = None
) -> Callable[[F], F]:
    """Run the test for each value, or for each tuple of values if `names` is `"a, b"`."""
    keys = [name.strip() for name in names.split(",")]
    choices = []
    for position, value in enumerate(values):
        row = tuple(value) if len(keys) > 1 else (value,)
        if len(row) != len(keys):
            raise ValueError(f"@parametrize({names!r}) needs {len(keys)} values in {value!r}")
        arguments = dict(zip(keys, row, strict=True))
        parts = (_value_name(key, each, position) for key, each in arguments.items())
        choices.append(Choice(name_fn(*row) if name_fn else "_".join(parts), arguments))
    return _axis("parametrize", choices)


def _axis(decorator: str, choices: list[Choice]) -> Callable[[F], F]:
    if not choices:
        raise ValueError(f"@{decorator} was given nothing, so it would generate no test")

    def decorate(test: F) -> F:
        grid = grid_of(test)
        taken = {name for axis in grid.axes for name in axis[0].arguments}
        if repeated := taken & choices[0].arguments.keys():
            raise ValueError(f"two decorators of {test.__name__} supply {repeated.pop()!r}")
        setattr(test, GRID_ATTRIBUTE, replace(grid, axes=(tuple(choices), *grid.axes)))
        return test

    return decorate


def _require(decorator: str, chosen: tuple[object, ...], kind: type) -> None:
    if not chosen or not all(isinstance(each, kind) for each in chosen):
        raise TypeError(
            f"@{decorator} takes one or more torch.{kind.__name__}; unpack a set with *"
        )


def op_choice(op: OpInfo) -> Choice:
    return Choice(op.full_name.replace(".", "_"), {"op": op})


def layout_choice(layout: torch.layout) -> Choice:
    kind, _, form = str(layout).removeprefix("torch.").partition("_")
    return Choice(kind.capitalize() + form.upper(), {"layout": layout})


def _value_name(key: str, value: object, position: int) -> str:
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    if isinstance(value, str | int | float | None):
        return f"{key}_{value}".replace(".", "_")
    # The text of another object may hold an address, which differs between processes.
    return f"{key}{position}"
