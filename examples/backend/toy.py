"""A PrivateUse1 device named `toy`, in Python. It needs torch 2.13, and some of its private API.

Its tensors point at the host's memory, so views are real. An operator runs the CPU's kernel on CPU
tensors over that same memory, unless `KERNELS` has one for it.
"""

from collections.abc import Callable

import torch
from torch.utils._pytree import tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("toy")

# By the name of an aten operator: a function of that operator and its arguments, on the CPU.
KERNELS: dict[str, Callable] = {}

_HOST, _TOY = torch.device("cpu"), torch.device("toy", 0)
_SET = torch.library.get_kernel(torch.ops.aten.set_.source_Storage_storage_offset, "CPU")


def _borrowed(storage, device):
    twin = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), device, storage.nbytes()
    )
    twin.lender = storage  # whose memory must outlive it
    return twin


def _aim(tensor, source, device):
    """Make `tensor` show the memory of `source` in the same way."""
    storage = source.untyped_storage()
    lender = getattr(storage, "lender", None)
    storage = lender if device == _TOY and lender is not None else _borrowed(storage, device)
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    _SET.call_boxed(keys, tensor, storage, source.storage_offset(), source.shape, source.stride())
    torch._C._set_conj(tensor, source.is_conj())
    torch._C._set_neg(tensor, source.is_neg())
    return tensor


def _on_host(tensor):
    if not tensor.is_toy:
        return tensor
    if not tensor.numel():  # memory of its own, which an `out=` may have to grow
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
    return _aim(torch.empty(0, dtype=tensor.dtype), tensor, _HOST)


def _fall_back(op, *args, **kwargs):
    originals = {}

    def lower(value):
        if isinstance(value, torch.Tensor) and value.is_toy:
            host = _on_host(value)
            originals[id(host)] = value, host
            return host
        return _HOST if isinstance(value, torch.device) else value

    def lift(value):
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in originals:
            return _aim(torch._C._acc.create_empty_tensor((0,), value.dtype), value, _TOY)
        original = originals[id(value)][0]
        moved = (original.shape, original.stride()) != (value.shape, value.stride())
        return _aim(original, value, _TOY) if moved else original

    args, kwargs = tree_map(lower, (args, kwargs))
    kernel = KERNELS.get(op.overloadpacket.__name__.removesuffix("_"))
    return tree_map(lift, kernel(op, *args, **kwargs) if kernel else op(*args, **kwargs))


def _copy(target, source, non_blocking=False):
    _on_host(target).copy_(_on_host(source))
    return target


_libraries = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_libraries[0].fallback(_fall_back, "PrivateUse1")
_libraries[1].impl("copy_", _copy, "PrivateUse1")
