"""PyTorch's class style: a generic class becomes one `unittest` class per device."""

import functools
import inspect
import unittest
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any

import numpy as np
import pytest
import torch

from opgrid.harness.decorators import Axis, Choice
from opgrid.harness.devices import present_devices
from opgrid.harness.generator import Case, generate
from opgrid.harness.plugin import CASE_ATTRIBUTE, GRID_ATTRIBUTE
from opgrid.harness.trial import current_trial


class TestCase(unittest.TestCase):
    """A `unittest.TestCase` whose `assertEqual` also compares tensors and arrays."""

    device_type = "cpu"

    def assertEqual(
        self,
        first: Any,
        second: Any,
        msg: Any = None,
        *,
        atol: float | None = None,
        rtol: float | None = None,
        exact_dtype: bool = True,
    ) -> None:
        """Tensors, arrays and containers of them are compared by `torch.testing.assert_close`."""
        __tracebackhide__ = True
        if atol is None and rtol is None and not _holds_tensor([first, second]):
            super().assertEqual(first, second, msg)
            return
        if isinstance(first, torch.Tensor) != isinstance(second, torch.Tensor):
            tensor = first if isinstance(first, torch.Tensor) else second
            first, second = (_as_tensor(each, tensor) for each in (first, second))
        if atol is not None or rtol is not None:
            atol, rtol = atol or 0, rtol or 0
        torch.testing.assert_close(
            first,
            second,
            atol=atol,
            rtol=rtol,
            equal_nan=True,
            check_device=False,
            check_dtype=exact_dtype,
            msg=(lambda found: f"{found}\n{msg}") if msg else None,
        )


def _holds_tensor(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_tensor, value.values() if isinstance(value, dict) else value))
    return isinstance(value, torch.Tensor | np.ndarray)


def _as_tensor(value: Any, other: torch.Tensor) -> torch.Tensor:
    """Python numbers have no dtype of their own, so they take the tensor's if they fit it."""
    tensor = torch.as_tensor(value)
    if isinstance(value, torch.Tensor | np.ndarray) or not torch.can_cast(
        tensor.dtype, other.dtype
    ):
        return tensor
    return torch.as_tensor(value, dtype=other.dtype)


def instantiate_device_type_tests(
    generic: type,
    scope: MutableMapping[str, Any],
    *,
    only_for: str | Iterable[str] | None = None,
    except_for: str | Iterable[str] = (),
) -> None:
    """Replace `generic` in `scope` with a class for each device, such as `TestSparseCPU`."""
    templates = {
        name: member
        for name, member in inspect.getmembers(generic, inspect.isfunction)
        if name.startswith("test")
    }
    for device in present_devices():
        if device in _names(except_for) or (
            only_for is not None and device not in _names(only_for)
        ):
            continue
        # None hides an inherited template from pytest and unittest.
        members: dict[str, Any] = dict.fromkeys(templates)
        for name, template in templates.items():
            required = _required_parameters(template)
            for case in generate(template, name, [device], axes_of_marks(template)):
                test_name = "_".join((name, *case.name_parts))
                if members.get(test_name):
                    raise ValueError(f"{generic.__name__} generates {test_name} twice")
                fixtures = [parameter for parameter in required if parameter not in case.arguments]
                members[test_name] = as_method(template, test_name, case, fixtures)
        class_name = generic.__name__ + device.upper()
        members |= {"device_type": device, "__module__": generic.__module__}
        scope[class_name] = type(class_name, (generic,), members)
    scope.pop(generic.__name__, None)


def _names(devices: str | Iterable[str]) -> set[str]:
    return {devices} if isinstance(devices, str) else set(devices)


def _required_parameters(template: Callable[..., Any]) -> list[str]:
    _self, *parameters = inspect.signature(template).parameters.values()
    named = (
        each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    )
    return [each.name for each in named if each.default is each.empty]


def axes_of_marks(template: Callable[..., Any]) -> list[Axis]:
    """pytest does not parametrize `unittest` methods, so each such mark becomes one more axis."""
    marks = reversed(getattr(template, "pytestmark", []))
    return [_axis_of(mark) for mark in marks if mark.name == "parametrize"]


def _axis_of(mark: pytest.Mark) -> Axis:
    names, rows = mark.args
    keys = [name.strip() for name in names.split(",")] if isinstance(names, str) else list(names)
    ids = mark.kwargs.get("ids")
    choices = []
    for position, row in enumerate(rows):
        if not isinstance(row, type(pytest.param())):
            row = (
                pytest.param(row)
                if isinstance(names, str) and len(keys) == 1
                else pytest.param(*row)
            )
        parts = (
            str(value) if isinstance(value, str | int | float | None) else f"{key}{position}"
            for key, value in zip(keys, row.values, strict=True)
        )
        name = row.id or (ids[position] if isinstance(ids, list | tuple) else "_".join(parts))
        choices.append(Choice(str(name), dict(zip(keys, row.values, strict=True)), list(row.marks)))
    return tuple(choices)


def as_method(
    template: Callable[..., Any], name: str, case: Case, fixtures: Sequence[str]
) -> Callable[[Any], None]:
    """The template with the arguments of one case, and with those that are pytest's fixtures."""

    def test(self: Any) -> None:
        __tracebackhide__ = True
        trial = current_trial.get()
        if trial is None:  # plain unittest
            template(self, **case.arguments)
            return
        with trial.body():
            template(self, **case.arguments, **{each: trial.fixtures[each] for each in fixtures})
        trial.conclude()

    # The copied attributes carry unittest's skips and expected failures.
    functools.update_wrapper(test, template)
    test.__name__ = name
    marks = [mark for mark in getattr(template, "pytestmark", []) if mark.name != "parametrize"]
    marks += [mark for choice in case.choices for mark in choice.marks]
    marks += [pytest.mark.usefixtures(*fixtures)] if fixtures else []
    vars(test).pop(GRID_ATTRIBUTE, None)
    vars(test).update({CASE_ATTRIBUTE: case, "pytestmark": marks})
    return test
