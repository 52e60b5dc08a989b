"""References that work out the magnitude at which to judge a result along with the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Function


@dataclass(frozen=True)
class Result:
    value: Array
    scale: Array | float = 0  # of the terms that may have cancelled in `value`


def judged_by(function: Callable[..., Any], accuracy: Accuracy) -> dict[str, Any]:
    """An entry's `reference` and `accuracy`, from a function that returns one or more `Result`."""

    def part(name: str) -> Function:
        def pick(*args: Any, **kwargs: Any) -> Any:
            results = function(*args, **kwargs)
            if isinstance(results, tuple):
                return tuple(getattr(result, name) for result in results)
            return getattr(results, name)

        return pick

    return {"reference": part("value"), "accuracy": replace(accuracy, scale=part("scale"))}
