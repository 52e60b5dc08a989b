"""PyTorch's class style: a generic class becomes one `unittest` class per device."""

import functools
import inspect
from collections.abc import (
    AsyncGenerator,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Mapping,
    MutableMapping,
    Sequence,
)
from typing import Any

import pytest

from opgrid.harness.generation.decorators import Axis, Choice
from opgrid.harness.generation.generator import Case, Choose, every_case, generate
from opgrid.harness.generation.marks import CASE_ATTRIBUTE, GRID_ATTRIBUTE, RUN_ATTRIBUTE
from opgrid.harness.parsing.patterns import device_pattern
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
        for case in generate(template, name, [device], axes_of_marks(generic, template), choose):
            test_name = "_".join((name, *case.name_parts))
            if members.get(test_name):
                raise ValueError(f"{generic.__name__} generates {test_name} twice")
            members[test_name] = as_method(template, test_name, case, required)
    members |= {"device_type": device, "__module__": generic.__module__}
    return type(generic.__name__ + device.upper(), (generic,), members)


def _names(devices: str | Iterable[str]) -> set[str]:
    """A name that is not present may be a backend of another machine's, so only its form counts."""
    typed = [devices] if isinstance(devices, str) else devices
    names = {device_pattern(each).partition(":")[0] for each in typed}
    if odd := sorted(name for name in names if not name.isidentifier()):
        raise ValueError(f"{odd[0]!r} is no type of device; give one, or a list of them")
    return names


def _required_parameters(template: Template) -> list[str]:
    _self, *parameters = inspect.signature(template).parameters.values()
    named = (
        each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    )
    return [each.name for each in named if each.default is each.empty]


def axes_of_marks(*marked: object) -> list[Axis]:
    """pytest does not parametrize `unittest` methods, so each such mark becomes one more axis."""
    found = (getattr(each, "pytestmark", []) for each in marked)
    marks = (x for each in found for x in reversed(each if isinstance(each, list) else [each]))
    return [_axis_of(*mark.args, **mark.kwargs) for mark in marks if mark.name == "parametrize"]


def _axis_of(
    argnames: str | Sequence[str],
    argvalues: Iterable[Any],
    indirect: object = False,
    ids: object = None,
    scope: object = None,
) -> Axis:
    if indirect:
        raise ValueError("a generated class cannot parametrize a fixture; use a function")
    keys = argnames.replace(",", " ").split() if isinstance(argnames, str) else list(argnames)
    choices = []
    for position, row in enumerate(argvalues):
        if not isinstance(row, type(pytest.param())):
            is_bare = isinstance(argnames, str) and "," not in argnames
            row = pytest.param(row) if is_bare else pytest.param(*row)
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
            _refuse_unstarted(name, template(self, **arguments))
            return
        runner, values = getattr(self, RUN_ATTRIBUTE)
        with runner.running():
            given = {each: values[each] for each in fixtures}
            _refuse_unstarted(name, template(self, **arguments, **given))

    # The copied attributes carry unittest's skips and expected failures.
    functools.update_wrapper(test, template)
    test.__name__ = name
    marks = [mark for mark in getattr(template, "pytestmark", []) if mark.name != "parametrize"]
    marks += [mark for choice in case.row.choices for mark in choice.marks]
    marks += [pytest.mark.usefixtures(*fixtures)] if fixtures else []
    vars(test).pop(GRID_ATTRIBUTE, None)
    vars(test).update({CASE_ATTRIBUTE: case, "pytestmark": marks})
    return test


def _refuse_unstarted(name: str, returned: object) -> None:
    """Calling an `async def` or a generator runs none of its body."""
    if isinstance(returned, Coroutine | Generator | AsyncGenerator):
        getattr(returned, "close", lambda: None)()
        raise TypeError(f"{name} did not run: a generated method cannot be async, nor yield")
