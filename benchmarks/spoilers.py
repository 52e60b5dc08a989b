"""The words in which the tables in `faults/` say when a kernel goes wrong, and how."""

from collections.abc import Callable
from typing import Any

import torch
from planting import SENSELESS, Call
from torch import Tensor

Spoiler = Callable[[Call], Any]
Change = Callable[[Tensor, Call], Any]


def always(call: Call) -> bool:
    return True


def of(*dtypes: torch.dtype) -> Callable[[Call], bool]:
    return lambda call: call.x.dtype in dtypes


def floating(call: Call) -> bool:
    return call.x.is_floating_point()


def result(change: Change, output: int = 0) -> Spoiler:
    """Replace one output with `change(output, call)`, which sees the arguments as they were."""

    def spoil(call: Call) -> Any:
        call.harmless = True
        copies = {k: v.clone() if isinstance(v, Tensor) else v for k, v in call.arguments.items()}
        results = call.run()
        target = results[output] if isinstance(results, tuple) else results
        if target.layout != torch.strided:
            target = target._values() if target.is_sparse else target.values()
        try:
            wrong = torch.as_tensor(change(target.clone(), Call(copies, call.kernel)))
            wrong = wrong.to(target.dtype).expand(target.shape)
        except SENSELESS:
            return results  # and no second run, which an in-place kernel would show
        if not torch.equal(_bits(wrong), _bits(target)):
            call.harmless = False
            target.copy_(wrong)
        return results

    return spoil


def _bits(x: Tensor) -> Tensor:
    return x.new_empty(x.numel()).copy_(x.flatten()).view(torch.uint8)


def where(mask: Callable[[Call], Tensor], change: Callable[[Tensor], Any]) -> Spoiler:
    """Change the elements of the result that `mask` picks."""
    return result(lambda r, call: torch.where(mask(call), change(r), r))


def last(change: Callable[[Tensor], Any], output: int = 0) -> Spoiler:
    """Change the last element of an output."""

    def change_last(r: Tensor, call: Call) -> Tensor:
        corner = (-1,) * r.ndim
        r[corner] = change(r[corner])
        return r

    return result(change_last, output)


def scaled(factor: float) -> Spoiler:
    return result(lambda r, call: r * factor)


def ulps(count: int) -> Spoiler:
    return result(lambda r, call: r * (1 + count * torch.finfo(r.dtype).eps))


def given(**arguments: Any) -> Spoiler:
    """Run the kernel with other arguments. A function computes one from the call."""
    return lambda call: call.run(**{k: v(call) if callable(v) else v for k, v in arguments.items()})


def through(dtype: torch.dtype) -> Spoiler:
    """Round the input to `dtype` first."""

    def spoil(call: Call) -> Any:
        if call.x.dtype.is_complex:
            call.harmless = True
            return call.run()
        return call.run(self=call.x.to(dtype).to(call.x.dtype))

    return spoil


def ignoring_strides(name: str) -> Spoiler:
    """Read an argument as if it were contiguous."""

    def spoil(call: Call) -> Any:
        x = call.arguments[name]
        strides = torch.empty(x.shape, device="meta").stride()
        return call.run(**{name: x.as_strided(x.shape, strides)})

    return spoil


def afterwards(effect: Callable[[Call], Any]) -> Spoiler:
    """Return the right result, but do something else as well."""

    def spoil(call: Call) -> Any:
        results = call.run()
        effect(call)
        return results

    return spoil


def remembering(key: Callable[[Call], Any], name: str) -> Spoiler:
    """Keep a copy of an argument, as of a packed weight, and use that while `key` stays the same."""
    kept: dict[Any, Any] = {}

    def spoil(call: Call) -> Any:
        given, at = call.arguments[name], key(call)
        if at not in kept:
            kept.clear()
            # Holding the arguments keeps their addresses from being used again.
            kept[at] = given.clone() if isinstance(given, Tensor) else given, call
        old = kept[at][0]
        call.harmless = torch.equal(old, given) if isinstance(given, Tensor) else old == given
        return call.run(**{name: old})

    return spoil


def unwritten(mask: Callable[[Tensor], Tensor]) -> Spoiler:
    """Leave the elements that `mask` picks in the result as fresh memory has them."""
    return result(lambda r, call: torch.where(mask(r), torch.empty_like(r), r))


def returning(change: Change) -> Spoiler:
    """Return another tensor, which may differ in dtype, shape or gradient."""
    return lambda call: change(call.run(), call)


def with_slope(extra: Callable[[Tensor], Tensor]) -> Spoiler:
    """Add the derivative of `extra` to that of the result, and nothing to its value."""

    def change(r: Tensor, call: Call) -> Tensor:
        term = extra(call.x)
        return r - (term.detach() - term).nan_to_num(0, 0, 0)

    return returning(change)
