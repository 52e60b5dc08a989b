"""PyTorch's class style: a generic class becomes one `unittest` class per device."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import pytest

from opgrid.harness.generation.decorators import Axis, Choice
from opgrid.harness.generation.generator import Case, Choose, every_case, generate
from opgrid.harness.generation.marks import CASE_ATTRIBUTE, GRID_ATTRIBUTE, RUN_ATTRIBUTE
from opgrid.harness.platform.devices import present_devices

Template = Callable[..., Any]


def instantiate_device_type_tests(
    generic: type,
    scope: MutableMapping[str, Any],
    *,
    only_for: str | Iterable[str] | None = None,
    except_for: str | Iterable[str] = (),
) -> None:
    """Replace `generic` in `scope` with a class for each device, such as `TestSparseCPU`."""
    for device in present_devices():
        if device not in _names(except_for) and (only_for is None or device in _names(only_for)):
            generated = device_class(generic, templates_of(generic), device)
            scope[generated.__name__] = generated
    scope.pop(generic.__name__, None)


def templates_of(generic: type) -> dict[str, Template]:
    functions = inspect.getmembers(generic, inspect.isfunction)
    return {name: member for name, member in functions if name.startswith("test")}


def device_class(
    generic: type, templates: Mapping[str, Template], device: str, choose: Choose = every_case
) -> type:
    # None hides an inherited template from pytest and unittest.
    members: dict[str, Any] = dict.fromkeys(templates_of(generic))
    for name, template in templates.items():
        required = _required_parameters(template)
        for case in generate(template, name, [device], axes_of_marks(template), choose):
            test_name = "_".join((name, *case.name_parts))
            if members.get(test_name):
                raise ValueError(f"{generic.__name__} generates {test_name} twice")
            members[test_name] = as_method(template, test_name, case, required)
    members |= {"device_type": device, "__module__": generic.__module__}
    return type(generic.__name__ + device.upper(), (generic,), members)


def _names(devices: str | Iterable[str]) -> set[str]:
    return {devices} if isinstance(devices, str) else set(devices)


def _required_parameters(template: Template) -> list[str]:
    _self, *parameters = inspect.signature(template).parameters.values()
    named = (
        each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    )
    return [each.name for each in named if each.default is each.empty]


def axes_of_marks(template: Template) -> list[Axis]:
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
    template: Template, name: str, case: Case, required: Sequence[str] = ()
) -> Callable[[Any], None]:
    """The template with one case's arguments. Any other that is `required` is a fixture."""
    arguments = case.arguments
    fixtures = [parameter for parameter in required if parameter not in arguments]

    def test(self: Any) -> None:
        __tracebackhide__ = True
        if not hasattr(self, RUN_ATTRIBUTE):  # plain unittest
            template(self, **arguments)
            return
        runner, values = getattr(self, RUN_ATTRIBUTE)
        with runner.running():
            template(self, **arguments, **{each: values[each] for each in fixtures})

    # The copied attributes carry unittest's skips and expected failures.
    functools.update_wrapper(test, template)
    test.__name__ = name
    marks = [mark for mark in getattr(template, "pytestmark", []) if mark.name != "parametrize"]
    marks += [mark for choice in case.row.choices for mark in choice.marks]
    marks += [pytest.mark.usefixtures(*fixtures)] if fixtures else []
    vars(test).pop(GRID_ATTRIBUTE, None)
    vars(test).update({CASE_ATTRIBUTE: case, "pytestmark": marks})
    return test
