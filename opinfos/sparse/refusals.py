"""Rules that say which sparse calls torch turns down on purpose."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from opgrid.opinfos.dtypes import HALVES, INTEGERS, dtype_name
from opgrid.opinfos.samples import ErrorInput, SampleInput
from opgrid.opinfos.sparse.levels import BLOCKED, COO, layout_name


@dataclass(frozen=True)
class Refusal:
    """A call whose traits fit `when` raises `error`, with a message that has the regex `message`.

        Refusal("csc|blocked dense !empty", "Expected result Tensor to be of format CSR")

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


def traits(sample: SampleInput) -> set[str]:
    """The parts of the label, the keywords, and what can be said of the sparse operands.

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
    named = {layout_name(layout), dtype_name(dtype), *sample.label.split("/"), *sample.kwargs}
    return named | {trait for trait, holds in facts.items() if holds}


def refusal_for(rules: Iterable[Refusal], sample: SampleInput, *form: str) -> ErrorInput | None:
    """The error of the first rule that fits. `form` adds traits, such as `inplace`."""
    found = traits(sample).union(form) if rules else set()
    rule = next((rule for rule in rules if rule.fits(found)), None)
    return ErrorInput(sample, rule.error, rule.message) if rule else None


def no_kernel(when: str) -> Refusal:
    return Refusal(when, "Could not run 'aten::", NotImplementedError)


def no_dtype(when: str) -> Refusal:
    return Refusal(when, r"not implemented for '\w+'")


def through_coo(when: str) -> Refusal:
    """The call converts COO to a compressed layout, which takes two sparse dimensions."""
    return Refusal(when, r"sparse_dim\(\)!=2 is not supported")


def no_gradient(when: str = "") -> Refusal:
    """There is no formula, or one of the operators in it refuses the layout in its own words."""
    return Refusal(f"backward {when}", "(?i)derivative for|differentiation|sparse|layout|format")
