"""PyTorch's `SampleInput` and `ErrorInput`, and the generators of its three families."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.testing import make_tensor

from opgrid.harness.compat.common_utils import noncontiguous_like, torch_to_numpy_dtype_dict


class SampleInput:
    """The arguments follow `input` as in the call, or are given as `args=` and `kwargs=`."""

    def __init__(
        self,
        input: Any,
        *var_args: Any,
        args: Sequence[Any] | None = None,
        kwargs: Mapping[str, Any] | None = None,
        output_process_fn_grad: Callable[[Any], Any] | None = None,
        broadcasts_input: bool | None = None,
        name: str | None = None,
        **var_kwargs: Any,
    ) -> None:
        if (var_args or var_kwargs) and not (args is None and kwargs is None):
            raise AssertionError("give the arguments as in the call, or as args= and kwargs=")
        self.input = input
        self.args = var_args if args is None else args
        self.kwargs = var_kwargs if kwargs is None else kwargs
        self.output_process_fn_grad = output_process_fn_grad or (lambda result: result)
        self.broadcasts_input = bool(broadcasts_input)
        self.name = name or ""

    def with_metadata(self, **metadata: Any) -> "SampleInput":
        vars(self).update({key: value for key, value in metadata.items() if value is not None})
        return self

    def transform(self, f: Callable[[Any], Any]) -> "SampleInput":
        """The same call with `f` applied to each tensor and each dtype."""

        def visit(value: Any) -> Any:
            if isinstance(value, torch.Tensor | torch.dtype):
                with torch.no_grad():
                    return f(value)
            if isinstance(value, dict):
                return {key: visit(each) for key, each in value.items()}
            if isinstance(value, list | tuple):
                return (list if isinstance(value, list) else tuple)(map(visit, value))
            return value

        changed = SampleInput(visit(self.input), args=visit(self.args), kwargs=visit(self.kwargs))
        return changed.with_metadata(
            output_process_fn_grad=self.output_process_fn_grad,
            broadcasts_input=self.broadcasts_input,
            name=self.name,
        )

    def numpy(self) -> "SampleInput":
        def convert(value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return torch_to_numpy_dtype_dict[value]
            wider = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
            return value.to(wider.get(value.dtype, value.dtype)).numpy(force=True)

        return self.transform(convert)

    def noncontiguous(self) -> "SampleInput":
        return self.transform(lambda x: x if isinstance(x, torch.dtype) else noncontiguous_like(x))

    def summary(self) -> str:
        def brief(x: Any) -> Any:
            return x if isinstance(x, torch.dtype) else f"{x.dtype}{list(x.shape)} on {x.device}"

        return repr(self.transform(brief))

    def __repr__(self) -> str:
        fields = ("input", "args", "kwargs", "broadcasts_input", "name")
        return f"SampleInput({', '.join(f'{key}={getattr(self, key)!r}' for key in fields)})"


class ErrorInput:
    def __init__(
        self, sample_input: SampleInput, *, error_type: Any = RuntimeError, error_regex: str
    ) -> None:
        self.sample_input, self.error_type, self.error_regex = sample_input, error_type, error_regex


def sample_inputs_elementwise_unary(
    op_info: Any, device: str, dtype: torch.dtype, requires_grad: bool, **kwargs: Any
) -> Iterator[SampleInput]:
    low, high = op_info.domain
    margin = 0.03 if dtype.is_floating_point or dtype.is_complex else 0  # an end may be a pole
    bounds: dict[str, Any] = {"low": low if low is None else low + margin}
    bounds["high"] = high if high is None else high - margin
    for shape in ((17,), (3, 4), (2, 0, 3), ()):
        x = make_tensor(shape, device=device, dtype=dtype, requires_grad=requires_grad, **bounds)
        yield SampleInput(x, kwargs=op_info.sample_kwargs(device, dtype, x)[0])


def _pairs(op: Any, shapes: Sequence[tuple[Any, Any]], **options: Any) -> Iterator[SampleInput]:
    for left, right in shapes:
        lhs = make_tensor(left, **{**options, **op.lhs_make_tensor_kwargs})
        rhs = make_tensor(right, **{**options, **op.rhs_make_tensor_kwargs})
        grows = torch.broadcast_shapes(left, right) != left
        yield SampleInput(lhs, args=(rhs,), broadcasts_input=grows)


def generate_elementwise_binary_tensors(
    op: Any,
    *,
    device: str,
    dtype: torch.dtype,
    requires_grad: bool = False,
    exclude_zero: bool = False,
) -> Iterator[SampleInput]:
    """Pairs of one shape, from empty to many vectors long."""
    shapes = [(shape, shape) for shape in ((0,), (2, 0, 3), (), (17,), (523,), (37, 67))]
    options = {"requires_grad": requires_grad, "exclude_zero": exclude_zero}
    return _pairs(op, shapes, device=device, dtype=dtype, **options)


def sample_inputs_elementwise_binary(
    op: Any, device: str, dtype: torch.dtype, requires_grad: bool, **kwargs: Any
) -> Iterator[SampleInput]:
    shapes = [((), ()), ((5,), ()), ((3, 4), (3, 4)), ((3, 1), (4,)), ((2, 3, 4), (3, 1))]
    shapes += [((0, 3), (1, 3))]
    return _pairs(op, shapes, device=device, dtype=dtype, requires_grad=requires_grad)


def sample_inputs_reduction(
    op_info: Any, device: str, dtype: torch.dtype, requires_grad: bool, **kwargs: Any
) -> Iterator[SampleInput]:
    """The whole tensor, and then dimensions of it, with and without `keepdim`."""
    several = kwargs.get("supports_multiple_dims", True)
    more = kwargs.get("generate_args_kwargs", lambda *args, **kwargs: [((), {})])
    for shape in ((), (4,), (3, 4), (2, 3, 1, 2)):
        rank = len(shape)
        calls: list[dict[str, Any]] = [
            {},
            {"dim": 0, "keepdim": True},
            {"dim": -1, "keepdim": False},
        ]
        calls += [{"dim": rank // 2, "keepdim": True}] * (rank > 2)
        calls += [{"dim": tuple(range(rank)), "keepdim": False}] * (several and rank > 0)
        calls += [{"dim": (0, -1), "keepdim": True}] * (several and rank > 1)
        for dims in calls:
            x = make_tensor(shape, device=device, dtype=dtype, requires_grad=requires_grad)
            for args, keywords in more(x, **dims):
                yield SampleInput(x, args=args, kwargs={**keywords, **dims})
