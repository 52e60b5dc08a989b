"""The transforms that `--through` names: each module of this folder with a `TRANSFORM`, or the user's."""

import importlib
from collections.abc import Callable

from opgrid.errors import BadInput, unknown
from opgrid.harness.transforms.transform import Keeps, Transform, Way, one_way
from opgrid.opinfos.core.opinfo import Function

NAMES = (
    *("vmap", "grad", "fake", "decompose", "functionalize"),
    *("export", "onnx", "autocast", "subclass"),
)
OWN = "through"  # the name of the check for a user's transform


def named(name: str) -> Transform:
    if ":" in name:
        return _of_the_user(name)
    if name == "compile":
        raise BadInput("a compiler needs its backend, as in --compile inductor")
    if name not in NAMES:
        raise unknown("transform", name, (*NAMES, "MODULE:FUNCTION"))
    transform: Transform = importlib.import_module(f"{__package__}.{name}").TRANSFORM
    return transform


def _of_the_user(path: str) -> Transform:
    """Its module has been imported."""
    module, _, name = path.partition(":")
    members = vars(importlib.import_module(module))
    if not callable(members.get(name)):
        raise unknown(f"function of {module}", name, [x for x in members if callable(members[x])])
    function: Callable[[Function], Function] = members[name]

    def wrap(original: Function) -> Function:
        if not callable(wrapped := function(original)):
            raise TypeError(f"{path} must return a callable, not a {type(wrapped).__name__}")
        return wrapped

    way = Way(wrap, f"{module}.{name}({{}})", setup=[f"import {module}"])
    keeps = Keeps.VALUES | Keeps.GRADIENTS | Keeps.ERRORS
    return Transform(
        OWN, one_way(way), keeps, title=path, subject=f"results through {path}", may_detach=True
    )
