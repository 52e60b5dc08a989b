"""The `ref` of an OpInfo in PyTorch's style, called as PyTorch's own tests call it."""

import warnings
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.numerics import Array, numpy_dtype, to_numpy
from opgrid.opinfos.core.pytrees import map_leaves, outputs_by_path
from opgrid.opinfos.core.reference import ForeignReference, NoReference
from opgrid.opinfos.core.samples import SampleInput

# Those of PyTorch's tests that call `ref` have one of these in their names.
_TESTS_OF_REF = ("numpy_ref", "reference_numerics", "test_ref_", "test_reference_")


def reference_of(theirs: Any) -> ForeignReference | None:
    if getattr(theirs, "ref", None) is None:
        return None

    def evaluate(sample: SampleInput) -> Any:
        sample = _with_its_keywords(theirs, sample)
        try:
            with warnings.catch_warnings(action="ignore"):
                result = _call(theirs.ref, sample, to_floats=False)
                # NumPy takes small integers to small floats.
                return _call(theirs.ref, sample, to_floats=True) if _is_narrow(result) else result
        except Exception as error:  # many take only some of their operator's signatures
            first_line = str(error).partition("\n")[0]
            raise NoReference(f"the ref raises {type(error).__name__}: {first_line}") from error

    def may_differ(sample: SampleInput) -> bool:
        poles = getattr(theirs, "reference_numerics_filter", None)
        filtered = poles and sample.input.dtype != torch.bool and poles[0](sample.input).any()
        return bool(filtered) or _is_exempt(theirs, _dtype(sample))

    return ForeignReference(evaluate, may_differ)


def _dtype(sample: SampleInput) -> torch.dtype | None:
    return sample.tensors[0].dtype if sample.tensors else sample.kwargs.get("dtype")


def _with_its_keywords(theirs: Any, sample: SampleInput) -> SampleInput:
    given = sample.kwargs
    if hasattr(theirs, "generate_args_kwargs"):  # a reduction's ref may have other defaults
        calls = theirs.generate_args_kwargs(sample.input)
        if not any(keywords.keys() <= given.keys() for _, keywords in calls):
            raise NoReference("the ref is for calls with other keywords")
    if hasattr(theirs, "sample_kwargs"):  # the op and the ref may name a keyword differently
        ours, others = theirs.sample_kwargs("cpu", _dtype(sample), sample.input)
        if ours.keys() <= given.keys():
            kept = {key: value for key, value in given.items() if key not in ours}
            return SampleInput(sample.label, *sample.positional, **kept | others)
    return sample


def _call(ref: Any, sample: SampleInput, *, to_floats: bool) -> Any:
    def array(tensor: torch.Tensor) -> Array:
        numbers = to_numpy(tensor)
        widened = is_inexact(tensor.dtype) or (to_floats and tensor.itemsize < 4)
        return numbers.astype(np.result_type(numbers, np.float64) if widened else numbers.dtype)

    def scalar_type(dtype: torch.dtype) -> type:
        return numpy_dtype(dtype).type

    arrays = sample.map(array)
    args, kwargs = map_leaves([arrays.positional, arrays.kwargs], torch.dtype, scalar_type)
    result = ref(*args, **kwargs)
    if result is None:
        raise TypeError("it returns None")
    return map_leaves([result], torch.Tensor, to_numpy)[0]


def _is_narrow(result: Any) -> bool:
    dtypes = (getattr(each, "dtype", None) for each in outputs_by_path(result).values())
    return any(dtype in (np.float16, np.float32) for dtype in dtypes)


def _is_exempt(theirs: Any, dtype: torch.dtype | None) -> bool:
    """Whether such a test is skipped, is expected to fail, or has a tolerance of its own."""
    return any(
        any(name in (each.test_name or "") for name in _TESTS_OF_REF)
        and each.is_active(each.cls_name, each.test_name, "cpu", dtype, {})
        and not any(part in each.test_name for part in ("extremal", "large", "_mps"))
        for each in theirs.decorators
        if hasattr(each, "is_active") and not callable(each.active_if)
    )
