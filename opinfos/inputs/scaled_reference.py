"""References that work out the magnitude at which to judge a result along with the result."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.pytrees import leaves, map_leaves
from opgrid.opinfos.core.reference import call_dtype


@dataclass(frozen=True)
class Result:
    value: Array
    scale: Array | float = 0  # of the terms that may have cancelled in `value`


class _LastCall:
    """A reference is asked for the values of a call, and then for the scale of each output."""

    def __init__(self) -> None:
        self._form: object = None
        self._arrays: list[Array] = []
        self._scales: Any = None

    def values(self, reference: Function, /, *args: Any, **kwargs: Any) -> Any:
        arrays = [*map(np.copy, leaves([args, kwargs], np.ndarray))]
        results = reference(*args, **kwargs)
        self._form, self._arrays = _form(reference, args, kwargs), arrays
        self._scales = _field(results, "scale")
        return _field(results, "value")

    def scales(self, reference: Function, /, *args: Any, **kwargs: Any) -> Any:
        same = map(np.array_equal, leaves([args, kwargs], np.ndarray), self._arrays)
        if self._form != _form(reference, args, kwargs) or not all(same):
            self.values(reference, *args, **kwargs)
        return self._scales


def _form(reference: Function, *arguments: object) -> object:
    """All but the values of the arrays."""
    return reference, call_dtype(), map_leaves(arguments, np.ndarray, lambda x: x.dtype)


def _field(results: Result | tuple[Result, ...], name: str) -> Any:
    if isinstance(results, tuple):
        return tuple(getattr(result, name) for result in results)
    return getattr(results, name)


_last = _LastCall()  # one for all entries, since a call may be large


def with_scales(*entries: OpInfo) -> tuple[OpInfo, ...]:
    """For entries whose `reference` returns one or more `Result`: the scales go to their bounds."""

    def with_scale(op: OpInfo) -> OpInfo:
        assert op.reference
        accuracy = replace(op.bound, scale=partial(_last.scales, op.reference))
        return replace(op, reference=partial(_last.values, op.reference), accuracy=accuracy)

    return tuple(map(with_scale, entries))
