"""References that work out the magnitude at which to judge a result along with the result."""

from dataclasses import dataclass, replace
from typing import Any

from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Function, OpInfo


@dataclass(frozen=True)
class Result:
    value: Array
    scale: Array | float = 0  # of the terms that may have cancelled in `value`


def with_scales(*entries: OpInfo) -> tuple[OpInfo, ...]:
    """For entries whose `reference` returns one or more `Result`: the scales go to their bounds."""

    def part(op: OpInfo, name: str) -> Function:
        def function(*args: Any, **kwargs: Any) -> Any:
            assert op.reference
            results = op.reference(*args, **kwargs)
            if isinstance(results, tuple):
                return tuple(getattr(result, name) for result in results)
            return getattr(results, name)

        return function

    return tuple(
        replace(
            op, reference=part(op, "value"), accuracy=replace(op.bound, scale=part(op, "scale"))
        )
        for op in entries
    )
