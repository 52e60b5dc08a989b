"""PyTorch's `OpInfo`, its three families, and `DecorateInfo`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from opgrid.harness.compat.absent import explain_absence
from opgrid.harness.compat.common_dtype import floating_types
from opgrid.harness.compat.opinfo.samples import (
    ErrorInput,
    SampleInput,
    generate_elementwise_binary_tensors,
    sample_inputs_elementwise_binary,
    sample_inputs_elementwise_unary,
    sample_inputs_reduction,
)
from opgrid.harness.compat.parametrizing import Decorated, Decorator
from opgrid.harness.compat.platform_flags import TEST_WITH_ROCM
from opgrid.harness.platform.devices import private_backend_name
from opgrid.opinfos.core.layouts import full_layout_name
from opgrid.opinfos.core.opinfo import find_in_torch

# The sizes that PyTorch's sample generators call large, medium, small and extra small.
L, M, S, XS = 20, 10, 5, 3


class DecorateInfo:
    """Decorators for the tests of an op that fit every criterion given."""

    def __init__(
        self,
        decorators: Decorator | Sequence[Decorator],
        cls_name: str | None = None,
        test_name: str | None = None,
        *,
        device_type: str | None = None,
        dtypes: Iterable[torch.dtype] | None = None,
        active_if: object = True,
    ) -> None:
        self.decorators = list(decorators) if isinstance(decorators, Sequence) else [decorators]
        self.cls_name, self.test_name, self.device_type = cls_name, test_name, device_type
        self.dtypes, self.active_if = dtypes, active_if

    def is_active(
        self, cls_name: str, test_name: str, device_type: str, dtype: Any, param_kwargs: Any
    ) -> bool:
        return bool(
            self.cls_name in (None, cls_name)
            and self.test_name in (None, test_name)
            and self.device_type in (None, device_type)
            and (self.dtypes is None or dtype in self.dtypes)
            and (self.active_if(param_kwargs) if callable(self.active_if) else self.active_if)
        )


class AliasInfo:
    def __init__(self, name: str) -> None:
        self.name, self.op = name, find_in_torch(name)
        self.method_variant = find_in_torch(f"Tensor.{name}")
        self.inplace_variant = find_in_torch(f"Tensor.{name}_")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.op(*args, **kwargs)  # type: ignore[misc]


class OpInfo(Decorated):
    """Each keyword becomes an attribute. Those below have a default, and a meaning here."""

    variant_test_name = ""
    ref: Any = None
    dtypes: Any = frozenset()
    backward_dtypes: Any = None
    decorators: Any = ()
    skips: Any = ()
    aliases: Any = ()
    sample_inputs_func: Any = None
    reference_inputs_func: Any = None
    error_inputs_func: Any = None
    error_inputs_sparse_func: Any = None
    sample_inputs_sparse_coo_func: Any = None
    sample_inputs_sparse_csr_func: Any = None
    sample_inputs_sparse_csc_func: Any = None
    sample_inputs_sparse_bsr_func: Any = None
    sample_inputs_sparse_bsc_func: Any = None
    supports_out = supports_autograd = True
    supports_forward_ad = supports_fwgrad_bwgrad = False
    supports_sparse = supports_sparse_csr = supports_sparse_csc = False
    supports_sparse_bsr = supports_sparse_bsc = False
    has_nondeterministic_output = is_factory_function = promotes_int_to_float = False

    def __init__(self, name: str, **fields: Any) -> None:
        self.name = name
        self.op: Any = fields.pop("op", None) or find_in_torch(name)
        self.method_variant = find_in_torch(f"Tensor.{name}")
        self.inplace_variant = find_in_torch(f"Tensor.{name}_")
        self.aten_name = name
        self.supports_gradgrad = fields.get("supports_autograd", self.supports_autograd)
        self.supports_inplace_autograd = self.supports_gradgrad or fields.get(
            "supports_forward_ad", self.supports_forward_ad
        )
        vars(self).update({k: v for k, v in fields.items() if v is not None or "_variant" in k})
        self.dtypes = set(self.dtypes)
        self.aliases = tuple(map(AliasInfo, self.aliases))
        self.decorators = (*self.decorators, *self.skips)
        for device in ("CUDA", "XPU", "MPS", "Hpu"):
            vars(self).setdefault(f"dtypesIf{device}", self.dtypes)
        vars(self).setdefault("dtypesIfROCM", vars(self)["dtypesIfCUDA"])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.op(*args, **kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.full_name!r})"

    @property
    def full_name(self) -> str:
        return ".".join(filter(None, (self.name, self.variant_test_name)))

    @property
    def formatted_name(self) -> str:
        return self.full_name.replace(".", "_")

    def get_op(self) -> Any:
        return self.op

    def get_method(self) -> Any:
        return self.method_variant

    def get_inplace(self) -> Any:
        return self.inplace_variant

    def supported_dtypes(self, device_type: str) -> set[torch.dtype]:
        kind = _kind(device_type)
        own = getattr(self, f"dtypesIf{kind.upper()}", self.dtypes)
        return set(getattr(self, "dtypesIf", {}).get(kind, own))

    def supported_backward_dtypes(self, device_type: str) -> set[torch.dtype]:
        own = getattr(self, f"backward_dtypesIf{_kind(device_type).upper()}", None)
        declared = own or self.backward_dtypes or self.supported_dtypes(device_type)
        differentiable = (d for d in declared if d.is_floating_point or d.is_complex)
        return set(differentiable) if self.supports_autograd else set()

    def supports_dtype(self, dtype: torch.dtype, device_type: str) -> bool:
        return dtype in self.supported_dtypes(device_type)

    def supports_sparse_layout(self, layout: torch.layout) -> bool:
        return bool(
            getattr(self, f"supports_{full_layout_name(layout).removesuffix('_coo')}", False)
        )

    def sample_inputs(
        self, device: str, dtype: torch.dtype, requires_grad: bool = False, **kwargs: Any
    ) -> Iterator[SampleInput]:
        kwargs.pop("set_seed", None)
        yield from self.sample_inputs_func(self, device, dtype, requires_grad, **kwargs)

    def reference_inputs(
        self, device: str, dtype: torch.dtype, requires_grad: bool = False, **kwargs: Any
    ) -> Iterator[SampleInput]:
        kwargs.pop("set_seed", None)
        samples = self.reference_inputs_func or self.sample_inputs_func
        yield from samples(self, device, dtype, requires_grad, **kwargs)

    def error_inputs(self, device: str, **kwargs: Any) -> Iterator[ErrorInput]:
        kwargs.pop("set_seed", None)
        yield from self.error_inputs_func(self, device, **kwargs)

    def sample_inputs_sparse(
        self, layout: torch.layout, device: str, dtype: Any, requires_grad: bool = False, **kw: Any
    ) -> Iterator[SampleInput]:
        samples = getattr(self, f"sample_inputs_{full_layout_name(layout)}_func")
        yield from samples(self, device, dtype, requires_grad, **kw)

    def error_inputs_sparse(self, device: str, layout: torch.layout, **kw: Any) -> Iterator[Any]:
        yield from self.error_inputs_sparse_func(self, device, layout, **kw)


def _kind(device: str) -> str:
    """As it stands in the names of the fields."""
    kind = torch.device(private_backend_name() if device == "privateuse1" else device).type
    return "rocm" if kind == "cuda" and TEST_WITH_ROCM else kind


class UnaryUfuncInfo(OpInfo):
    dtypes = floating_types()
    domain: tuple[float | None, float | None] = (None, None)
    sample_inputs_func = staticmethod(sample_inputs_elementwise_unary)
    # The keywords for the op and for its reference.
    sample_kwargs: Callable[..., Any] = staticmethod(lambda device, dtype, input: ({}, {}))
    reference_numerics_filter = None
    handles_large_floats = handles_complex_extremal_values = True
    supports_complex_to_float = False


class BinaryUfuncInfo(OpInfo):
    sample_inputs_func = staticmethod(sample_inputs_elementwise_binary)
    lhs_make_tensor_kwargs: Mapping[str, Any] = {}
    rhs_make_tensor_kwargs: Mapping[str, Any] = {}
    supports_rhs_python_scalar = True
    supports_one_python_scalar = supports_two_python_scalars = always_returns_bool = False


class ReductionOpInfo(OpInfo):
    identity = nan_policy = result_dtype = None
    supports_multiple_dims = True
    promotes_int_to_int64 = complex_to_real = False
    generate_args_kwargs: Callable[..., Any] = staticmethod(lambda t, **dims: [((), {})])

    @staticmethod
    def sample_inputs_func(op: Any, *args: Any, **kwargs: Any) -> Iterator[SampleInput]:
        kwargs["supports_multiple_dims"] = op.supports_multiple_dims
        kwargs["generate_args_kwargs"] = op.generate_args_kwargs
        return sample_inputs_reduction(op, *args, **kwargs)


__getattr__ = explain_absence(globals())
