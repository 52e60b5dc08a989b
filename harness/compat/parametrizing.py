"""PyTorch's way to multiply a test, as axes for opgrid's generator."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

import torch

from opgrid.harness.generation.classes import as_method, axes_of_marks
from opgrid.harness.generation.decorators import Choice
from opgrid.harness.generation.generator import Case, generate
from opgrid.opinfos.core.dtypes import dtype_name

Test = Callable[..., Any]
Decorator = Callable[[Test], Test]
Class = TypeVar("Class", bound=type)

_AXES = "_opgrid_compat_axes"
# What PyTorch's own decorators leave on a test, and its functions call to instantiate it.
_THEIR_AXES = "parametrize_fn"


class Site(NamedTuple):
    """Where a test is instantiated. Without a device, that is by `instantiate_parametrized_tests`."""

    class_name: str
    test_name: str
    device: str | None


@dataclass(frozen=True)
class DecoratedChoice(Choice):
    # From all the arguments of a test to the decorators that it gets.
    decorators: Callable[[Mapping[str, Any]], Iterable[Decorator]] = lambda arguments: ()


class Decorated:
    """An entry whose `decorators` are plain ones, or `DecorateInfo`s that choose their tests."""

    decorators: Any

    def get_decorators(
        self, test_class: str, test_name: str, device: str, dtype: Any, param_kwargs: Any
    ) -> list[Decorator]:
        found = []
        for each in self.decorators or ():
            if not hasattr(each, "is_active"):
                found.append(each)
            elif each.is_active(test_class, test_name, device, dtype, param_kwargs):
                found += each.decorators
        return found


def with_axis(choices: Callable[[Site], Iterable[Choice]]) -> Decorator:
    def decorate(test: Test) -> Test:
        setattr(test, _AXES, (choices, *_axes_of(test)))
        setattr(test, _THEIR_AXES, _reject_mix)
        return test

    return decorate


def _axes_of(test: Test) -> Sequence[Callable[[Site], Iterable[Choice]]]:
    if getattr(test, _THEIR_AXES, _reject_mix) is not _reject_mix:
        _reject_mix(test)
    return getattr(test, _AXES, ())


def _reject_mix(test: Test, *args: object, **kwargs: object) -> NoReturn:
    """Each package would ignore the other's decorators, and so drop cases without a word."""
    raise TypeError(
        f"{test.__qualname__} is parametrized with both torch.testing._internal and "
        "opgrid.harness.compat: import its decorators and instantiate_*_tests from one of them"
    )


def dtype_suffix(dtypes: torch.dtype | Sequence[torch.dtype] | None) -> tuple[str, ...]:
    if dtypes is None:
        return ()
    return tuple(map(dtype_name, dtypes if isinstance(dtypes, Sequence) else [dtypes]))


@dataclass
class subtest:
    """One row of `parametrize`, with a name or decorators of its own."""

    arg_values: Any
    name: str | None = None
    decorators: Sequence[Decorator] | None = None


def parametrize(
    arg_str: str, arg_values: Iterable[Any], name_fn: Callable[..., str] | None = None
) -> Decorator:
    keys = [key.strip() for key in arg_str.split(",") if key.strip()]
    rows = [row if isinstance(row, subtest) else subtest(row) for row in arg_values]

    def choices(site: Site) -> Iterator[Choice]:
        if not rows:
            raise ValueError(f"{site.test_name}: @parametrize({arg_str!r}) was given no values")
        for position, row in enumerate(rows):
            values = list(row.arg_values) if len(keys) > 1 else [row.arg_values]
            if len(values) != len(keys):
                raise RuntimeError(f"{site.test_name}: {arg_str!r} does not fit {values!r}")
            arguments = dict(zip(keys, values, strict=True))
            parts = (_value_name(key, value, position) for key, value in arguments.items())
            name = row.name or (name_fn(*values) if name_fn else "_".join(parts))
            suffix = dtype_suffix(arguments.get("dtypes", arguments.get("dtype")))
            yield DecoratedChoice(name, arguments, suffix=suffix, decorators=_these(row.decorators))

    return with_axis(choices)


def decorateIf(decorator: Decorator, predicate_fn: Callable[..., bool]) -> Decorator:
    """Apply `decorator` to the tests whose arguments satisfy the predicate."""
    only = DecoratedChoice("", {}, decorators=lambda given: [decorator] * bool(predicate_fn(given)))
    return with_axis(lambda site: [only])


def instantiate_parametrized_tests(generic_cls: Class) -> Class:
    """Replace each parametrized test of the class with its instances."""
    for name, template in inspect.getmembers(generic_cls, lambda test: hasattr(test, _THEIR_AXES)):
        if name in vars(generic_cls):
            delattr(generic_cls, name)
        else:
            setattr(generic_cls, name, None)
        for case, test in instances(template, Site(generic_cls.__name__, name, None)):
            parts = (choice.name for choice in case.row.choices)
            add_test(generic_cls, "_".join(filter(None, (name, *parts))), test, case)
    return generic_cls


def instances(
    template: Test, site: Site, *last_axes: Iterable[Choice]
) -> Iterator[tuple[Case, Test]]:
    """Each case, and the template under that case's own decorators."""
    own = (choices(site) for choices in _axes_of(template))
    axes = [*map(tuple, (*own, *last_axes)), *axes_of_marks(template)]
    for case in (
        generate(template, site.test_name, [site.device or "cpu"], axes) if all(axes) else ()
    ):
        arguments = {k: v for choice in case.row.choices for k, v in choice.arguments.items()}
        test = _copy(template)
        for choice in reversed(case.row.choices):
            if isinstance(choice, DecoratedChoice):
                for decorator in choice.decorators({**case.arguments, **arguments}):
                    test = decorator(test)
        yield case, test


def add_test(owner: type, name: str, test: Test, case: Case) -> None:
    if getattr(owner, name, None):
        raise ValueError(f"{owner.__name__} gets two tests that are named {name}")
    # A parameter that no axis supplies is no fixture here: PyTorch's decorators pass some in.
    setattr(owner, name, as_method(test, name, case))


def _copy(template: Test) -> Test:
    """Some decorators, such as `expectedFailure`, change the function that they are given."""

    @functools.wraps(template)
    def test(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return template(*args, **kwargs)

    vars(test).pop(_AXES, None)
    vars(test).pop(_THEIR_AXES, None)
    return test


def _these(decorators: Sequence[Decorator] | None) -> Callable[[object], Sequence[Decorator]]:
    return lambda arguments: decorators or ()


def _value_name(key: str, value: object, position: int) -> str:
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    if isinstance(value, torch.device):
        return str(value)
    if type(value).__name__ in ("OpInfo", "ModuleInfo"):
        return str(getattr(value, "formatted_name", value))
    if isinstance(value, int | float | str):
        return f"{key}_{value}".replace(".", "_")
    return f"{key}{position}"
