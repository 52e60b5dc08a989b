"""What only torch's dispatcher knows: the operators that a call comes down to, and whose they are.

The class of dispatch modes is documented, but is in a private module. So are the table of kernels,
the ways around a mode and into an operator's own code, and torch's decompositions.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opgrid.opinfos.core.pytrees import leaves

T = TypeVar("T")
Args = Sequence[Any]
Kwargs = Mapping[str, Any]

TORCHS_OWN = ("aten", "prim", "prims", "profiler")  # namespaces of operators

_COMPOSITE = (
    "CompositeExplicitAutogradNonFunctional",
    "CompositeExplicitAutograd",
    "CompositeImplicitAutograd",  # which a mode meets inside the others
)
# The compressed layouts share a key.
_LAYOUT_PREFIXES = {"strided": "", "sparse_coo": "Sparse", "jagged": "NestedTensor"}


class Mode(TorchDispatchMode):
    def __init__(self) -> None:
        TorchDispatchMode.__init__(self)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes over a second

    def __torch_dispatch__(
        self, operator: Any, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        return self.call(operator, args, kwargs or {})

    def call(self, operator: Any, args: Args, kwargs: Kwargs) -> Any:
        return operator(*args, **kwargs)

    def call_within(self, operator: Any, args: Args, kwargs: Kwargs) -> Any:
        """The mode stays on inside a custom operator. As a rule it is off there."""
        tensors = leaves([args, kwargs], torch.Tensor)
        if not (is_custom(operator) and tensors):
            return operator(*args, **kwargs)
        keys = torch._C.DispatchKeySet(_key(key_of(tensors[0].device.type)))
        with self:
            return operator.redispatch(keys, *args, **kwargs)

    def call_composite(self, operator: Any, args: Args, kwargs: Kwargs) -> Any:
        """The mode stays on inside an operator that `is_composite`."""
        key = next(key for key in _COMPOSITE if has_kernel(overload_of(operator), key))
        with self:
            return operator._op_dk(_key(key), *args, **kwargs)

    def call_instead(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        """The mode stays on inside it. So do lazy conjugates and negatives, which a mode turns off."""
        with self, _heeding("Conjugate"), _heeding("Negative"):
            return function(*args, **kwargs)


def unseen(function: Callable[[torch.Tensor], T]) -> Callable[[torch.Tensor], T]:
    """The same function, which every mode leaves alone."""

    def call(tensor: torch.Tensor) -> T:
        with torch._C._DisableTorchDispatch():
            return function(tensor)

    return call


def is_custom(operator: Any) -> bool:
    return operator.namespace not in TORCHS_OWN


@functools.cache
def name_of(operator: Any) -> str:
    """Without the overload."""
    return str(operator.__name__).partition(".")[0]


def overload_of(operator: Any) -> str:
    """As `aten::add.Tensor`."""
    return str(operator.name())


def key_of(device_type: str, layout: str = "strided") -> str:
    backend = torch._C._dispatch_key_for_device(device_type)
    return f"{_LAYOUT_PREFIXES.get(layout, 'SparseCsr')}{backend}"


def has_kernel(overload: str, key: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(overload, key))


@functools.cache
def is_composite(operator: Any, key: str) -> bool:
    """Whether it is made of other operators under that key."""
    overload = overload_of(operator)
    if operator.namespace != "aten" or has_kernel(overload, key) or _wraps_a_number(operator):
        return False
    return any(has_kernel(overload, each) for each in _COMPOSITE)


def _wraps_a_number(operator: Any) -> bool:
    """As `fmod.Scalar` does, in a tensor that a mode would get as a number and could not pass on."""
    takes_number = "Scalar" in overload_of(operator).partition(".")[2]
    return takes_number and torch.Tag.pointwise in operator.tags


def has_fallback(key: str) -> bool:
    return bool(torch._C._dispatch_has_backend_fallback(_key(key)))


def overloads_with_kernel(key: str) -> list[str]:
    return list(torch._C._dispatch_get_registrations_for_dispatch_key(key))


def decompositions() -> Mapping[Any, Callable[..., Any]]:
    """By operator. One may return `NotImplemented` for a call that it leaves to the kernel."""
    from torch._decomp import decomposition_table

    return decomposition_table


@functools.cache
def decomposition_of(operator: Any) -> Callable[..., Any] | None:
    """None for one that only comes down to a primitive of its own name."""
    is_primitive = hasattr(torch.ops.prims, name_of(operator).removesuffix("_"))
    return None if is_primitive else decompositions().get(operator)


def zero_tensor(device: str) -> torch.Tensor:
    return torch._efficientzerotensor(2, dtype=torch.float32, device=device)


def _heeding(key: str) -> Any:
    return torch._C._SetExcludeDispatchKeyGuard(_key(key), False)


def _key(name: str) -> Any:
    return torch._C._dispatch_key_parse(name)
