"""What an operator does with sparse tensors, and which calls torch rejects on purpose."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from opgrid.opinfos.core.dtypes import HALVES, INTEGERS, dtype_name
from opgrid.opinfos.core.layouts import BLOCKED, COO, layout_name
from opgrid.opinfos.core.samples import ErrorInput, SampleInput


@dataclass(frozen=True)
class ErrorRule:
    """A call whose traits fit `when` raises `error`, with a message that has the regex `message`.

        ErrorRule("csc|blocked dense !empty", "Expected result Tensor to be of format CSR")

    Every word must fit. `a|b` fits a call with either trait, and `!a|b` one with neither.
    """

    when: str
    message: str
    error: type[Exception] = RuntimeError

    @functools.cached_property
    def clauses(self) -> list[tuple[frozenset[str], bool]]:
        """The traits that each word names, and whether a call must have none of them."""
        return [(frozenset(w.lstrip("!").split("|")), w[0] == "!") for w in self.when.split()]

    def fits(self, traits: set[str]) -> bool:
        return all(named.isdisjoint(traits) == negated for named, negated in self.clauses)


def first_sparse(sample: SampleInput) -> torch.layout:
    return next(tensor.layout for tensor in sample.tensors if tensor.layout != torch.strided)


def strided(sample: SampleInput) -> torch.layout:
    return torch.strided


def sparse_if_all_are(sample: SampleInput) -> torch.layout:
    dense = any(tensor.layout == torch.strided for tensor in sample.tensors)
    return torch.strided if dense else first_sparse(sample)


@dataclass(frozen=True, kw_only=True)
class SparseRules:
    # Takes the op, a dtype and a layout; by default the family's. The first tag of each sample is
    # its structure, and the plain ones come first.
    samples: Callable[[Any, torch.dtype, torch.layout], Iterable[SampleInput]] | None = None
    result: Callable[[SampleInput], torch.layout] | None = first_sparse  # its layout
    errors: tuple[ErrorRule, ...] = ()
    # Stands in for an operator that takes no strided input, or gives it another meaning. It gets
    # a mask of the stored elements of the last sparse operand, then the call's dense twins.
    dense_equivalent: Callable[..., Any] | None = None
    only: bool = False  # the operator has no strided samples

    meta: tuple[torch.layout, ...] = ()  # those in which the meta device has a kernel
    converts: bool = False  # the result holds the input's elements in its own layout
    coalesces: bool = False
    delegates: bool = False  # to a dense kernel or another operator, so it has no threaded loop
    has_arguments: bool = True  # that could fail to fit the tensor
    keeps_shape: bool = False  # and stores no more for columns that lie 2**32 apart
    unsorted_product: bool = False  # of two CSR or CSC matrices: check its values apart from order
    # The pairs of operands that may differ in dtype in COO, such as ("sparse", "number").
    promotes: tuple[tuple[str, str], ...] = ()


DEFAULT_RULES = SparseRules(result=None)  # they leave the result's layout open


def as_dense(function: Callable[..., Any]) -> Callable[..., Any]:
    """The dense equivalent of an operator to which it does not matter what is stored."""
    return lambda stored, *args, **kwargs: function(*args, **kwargs)


def traits(sample: SampleInput) -> set[str]:
    """The sample's tags, the keywords, and what can be said of the sparse operands.

    The first of those gives the layout and the dtype, and any of them the other traits. A call is
    also `empty` if a dense operand is.
    """
    operands = [tensor for tensor in sample.tensors if tensor.layout != torch.strided]
    layout, dtype = operands[0].layout, operands[0].dtype
    facts = {
        "compressed": layout != COO,
        "blocked": layout in BLOCKED,
        "integer": dtype in INTEGERS,
        "half": dtype in HALVES,
        "complex": dtype.is_complex,
        "hybrid": any(x.dense_dim() for x in operands),
        "batched": any(x.ndim - x.dense_dim() > 2 for x in operands),
        "empty": any(x.numel() == 0 for x in sample.tensors),
        "no-elements": any(x._nnz() == 0 for x in operands),
        "uncoalesced": any(x.layout == COO and not x.is_coalesced() for x in operands),
    }
    named = {
        layout_name(layout),
        dtype_name(dtype),
        *sample.tags,
        *sample.kwargs,
    }
    return named | {trait for trait, holds in facts.items() if holds}


def error_for(rules: Iterable[ErrorRule], sample: SampleInput, *form: str) -> ErrorInput | None:
    """The error of the first rule that fits. `form` adds traits, such as `inplace`."""
    found = traits(sample).union(form) if rules else set()
    rule = next((rule for rule in rules if rule.fits(found)), None)
    return ErrorInput(sample, rule.error, rule.message) if rule else None


def no_kernel(when: str) -> ErrorRule:
    return ErrorRule(when, "Could not run 'aten::", NotImplementedError)


def no_dtype(when: str) -> ErrorRule:
    return ErrorRule(when, r"not implemented for '\w+'")


def through_coo(when: str) -> ErrorRule:
    """The call converts COO to a compressed layout, which takes two sparse dimensions."""
    return ErrorRule(when, r"sparse_dim\(\)!=2 is not supported")


def no_gradient(when: str = "") -> ErrorRule:
    """There is no formula, or one of the operators in it rejects the layout in its own words."""
    return ErrorRule(f"backward {when}", "(?i)derivative for|differentiation|sparse|layout|format")
