"""The samples and sparse rules that elementwise functions of one tensor share."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.layouts import COMPRESSED
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import ErrorSampler, Family, OpInfo
from opgrid.opinfos.core.recipes import rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.sparse_rules import ErrorRule, SparseRules, no_gradient
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import NOT_A_TENSOR, overlapping_out, raises
from opgrid.opinfos.inputs.edge_values import edge_values, through_every_path
from opgrid.opinfos.inputs.elementwise_calls import elementwise_calls
from opgrid.opinfos.inputs.sparse.structures import one_operand
from opgrid.opinfos.inputs.sweeps import sweeps

Options = Mapping[str, Mapping[str, Any]]  # keyword arguments by label

SHAPES = {"scalar": (), "empty": (0, 3), "vector": (7,), "batch": (2, 3, 2, 2)}

# An option changes a kernel's constants, not its ranges, so it gets this much of each sweep.
_POINTS_PER_OPTION = 256


def unary_with(
    options: Options | None = None,
    *,
    edge_options: Options | None = None,
    leading: tuple[Any, ...] = (),
    valid: Callable[[Array], Array] | None = None,
    checks_type: bool = True,
) -> Family:
    """The family of an operator that takes `leading` arguments before its tensor, or keywords.

    `options` are tried on ordinary values and on edge values, `edge_options` on the latter only.
    `valid` marks the edge values that may be passed at all. `checks_type` is false for a function
    written in Python, which just calls a method of its argument. The valid calls combine the
    values that `options` have for each keyword.
    """

    def call(label: str, tensor: object, **kwargs: Any) -> SampleInput:
        return SampleInput(label, *leading, tensor, **kwargs)

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, shape in SHAPES.items():
            yield call(label, rand(*shape, domain=op.domain()))
        for label, kwargs in (options or {}).items():
            yield call(label, rand(3, 5, domain=op.domain()), **kwargs)

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield call("long", rand(1031, domain=op.domain()))
        # Integers that are converted meet the float kernel, which has sweeps of its own.
        converted = not is_inexact(dtype) and op.result(dtype) == torch.get_default_dtype()
        classes = edge_values(dtype) | ({} if converted else sweeps(dtype))
        classes = only_valid(classes, valid) if valid else classes
        for label, numbers in classes.items():
            yield call(label, values(through_every_path(numbers)))
        for option, kwargs in {**(options or {}), **(edge_options or {})}.items():
            for label, numbers in _coarse(classes).items():
                yield call(f"{option}/{label}", values(through_every_path(numbers)), **kwargs)

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        if checks_type:
            yield replace(NOT_A_TENSOR, sample=call(NOT_A_TENSOR.label, "text"))
        else:
            yield replace(NOT_A_TENSOR, error=AttributeError, message="'str' object has no attr")
        if op.supports_out:
            yield overlapping_out(op, dtype, *leading, rand(3, domain=op.domain()))

    return Family(
        "unary",
        samples=samples,
        edge_cases=edge_cases,
        valid_calls=elementwise_calls(_by_keyword(options or {}), options),
        errors=errors,
        sparse_samples=one_operand,
        elementwise=True,
        operands=len(leading) + 1,
        tags=OpTag.UNARY,
    )


def _by_keyword(options: Options) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for kwargs in options.values():
        for name, value in kwargs.items():
            found.setdefault(name, []).append(value)
    return found


unary = unary_with()


def only_valid(classes: dict[str, Array], valid: Callable[[Array], Array]) -> dict[str, Array]:
    """The classes without the values that `valid` rules out, and without those left empty."""
    kept = {label: numbers[valid(numbers)] for label, numbers in classes.items()}
    return {label: numbers for label, numbers in kept.items() if len(numbers)}


def _coarse(classes: dict[str, Array]) -> dict[str, Array]:
    """The same values, thinned out and sorted into a few classes."""
    thinned = [numbers[:: len(numbers) // _POINTS_PER_OPTION + 1] for numbers in classes.values()]
    numbers = np.concatenate(thinned)
    finite, negative, ordinary = np.isfinite(numbers), numbers.real < 0, np.abs(numbers) <= 40
    chosen = {
        "nan-inf": ~finite,
        "positive/near": ordinary & ~negative,
        "negative/near": ordinary & negative,
        "positive/far": finite & ~ordinary & ~negative,
        "negative/far": finite & ~ordinary & negative,
    }
    return {label: numbers[mask] for label, mask in chosen.items() if mask.any()}


def rejects(message: str, dtype: torch.dtype | None = None, **kwargs: Any) -> ErrorSampler:
    """The error input of an operator that rejects a tensor of `dtype`, or these keywords."""
    label = f"refused-{'-'.join(kwargs) or 'dtype'}"
    return lambda op, tested: [
        raises(label, message, rand(3, domain=op.domain()).of(dtype or tested), **kwargs)
    ]


def sparse_rules(*errors: ErrorRule) -> SparseRules:
    """For a function that maps zero to zero, and so is applied to the stored values alone."""
    other_nnz = ErrorRule("resized csr", "with the same number of specified elements")
    return SparseRules(errors=(*errors, other_nnz), meta=COMPRESSED)


# Only an additive function can be applied to each of the duplicates that make up an element.
NEEDS_COALESCED = ErrorRule("inplace uncoalesced", "_ requires coalesced input")
NO_SPARSE_GRADIENT = sparse_rules(NEEDS_COALESCED, no_gradient())
