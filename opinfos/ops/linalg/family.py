"""Operators that take a batch of matrices: decompositions, solvers, determinants."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import COMPLEX, FLOATS, HALVES
from opgrid.opinfos.core.numerics import Array, float_format, widen
from opgrid.opinfos.core.opinfo import ErrorSampler, Family, OpInfo, Sampler, ValidCalls
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.recipes import Recipe, Shape, rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import raises
from opgrid.opinfos.ops.linalg.algebra import condition
from opgrid.opinfos.ops.linalg.known_matrices import Matrices, general
from opgrid.opinfos.ops.linalg.valid_calls import (
    DIRECT,
    Limits,
    in_either_order,
    matrices_of,
    real_sizes,
    with_cutoff,
)
from opgrid.opinfos.ops.products.valid_calls import broadcast_pair

LAPACK_TYPES = (FLOATS | COMPLEX) - HALVES

Cases = Mapping[str, Matrices]

# The derivative checks put zeros into the largest sample, which a matrix of order 3 survives.
_SMALL = {
    "plain": Matrices((4, 4)),
    "batches": Matrices((2, 2, 3, 3)),
    "one": Matrices((1, 1)),
    "empty": Matrices((0, 0)),
    "empty-batch": Matrices((0, 2, 2)),
}
_SMALL_RECTANGULAR = {
    "tall": Matrices((4, 2)),
    "wide": Matrices((2, 4)),
    "no-rows": Matrices((0, 2)),
    "no-columns": Matrices((2, 2, 0)),
}
_EDGES = {
    "ones": Matrices((3, 1, 1)),
    "twos": Matrices((19, 2, 2)),
    "ill-conditioned": Matrices((2, 6, 6), condition=1000),
    "repeated": Matrices((2, 6, 6), repeated=True),
    "permutation": Matrices((2, 7, 7), fill=0),
    "tiny-pivots": Matrices((2, 7, 7), fill=1e-5),
    # Squares of these overflow and underflow.
    "huge": Matrices((4, 4), exponent=0.6),
    "tiny": Matrices((4, 4), exponent=-0.6),
    "uneven-batch": Matrices((3, 3, 3), exponent=(0.2, 0, -0.2)),
    # LAPACK takes blocks of 32 or 64 columns, and divides and conquers past 25.
    "medium": Matrices((2, 17, 17)),
    "blocked": Matrices((70, 70)),
}
_RECTANGULAR_EDGES = {
    "row": Matrices((2, 1, 5)),
    "column": Matrices((2, 5, 1)),
    "blocked-tall": Matrices((45, 35)),
    "blocked-wide": Matrices((35, 45)),
    # These are first reduced by a QR decomposition.
    "very-tall": Matrices((131, 5)),
    "very-wide": Matrices((5, 131)),
}
_SINGULAR = {
    "low-rank": Matrices((2, 12, 12), rank=5),
    "zero-line": Matrices((2, 12, 12), zero_line=True),
    "zero": Matrices((3, 3), rank=0),
}
_SINGULAR_RECTANGULAR = {
    "low-rank-tall": Matrices((2, 15, 6), rank=3),
    "low-rank-wide": Matrices((2, 6, 15), rank=3),
}
_UNREAD = {kind: Matrices((2, 5, 5), unread=kind) for kind in ("garbage", "nan")}
_LARGE = {"large": Matrices((2, 131, 131)), "many": Matrices((280, 11, 11))}


def _growth(sample: SampleInput) -> float:
    if dims := sample.kwargs.get("dim"):
        return math.sqrt(max(sample.input.shape[dim] for dim in dims))
    return math.sqrt(max(max(tensor.shape[-2:], default=1) for tensor in sample.tensors))


# Backward stable algorithms are off by a modest function of the order. The entry gives the scale.
STABLE = Accuracy(ulps=16, complex_ulps=16, growth=_growth, signed_zeros=False)
ITERATED = replace(
    STABLE,
    ulps=50,
    complex_ulps=50,
    measured="16.5 ULPs in lstsq and 14.4 in svd; LAPACK stops iterating at up to 100 roundings",
)


def scaled_by(scale: Callable[..., Any], bound: Accuracy = STABLE) -> Accuracy:
    return replace(bound, scale=scale)


def linalg_family(samples: Sampler, inverted: Callable[..., Array] | None = None) -> Family:
    """`inverted` maps the reference's arguments to the matrix that must not be singular."""

    @np.errstate(all="ignore")
    def well_posed(sample: SampleInput) -> bool:
        if inverted is None:
            return True
        limit = 1e-3 / float_format(sample.tensors[0].dtype).eps
        return bool((condition(sample.map(widen).pass_to(inverted)) < limit).all())

    return Family("linalg", samples=samples, well_posed=well_posed, tags=OpTag.LAPACK)


@dataclass(frozen=True)
class Calls:
    """How an operator is called, and on which classes of matrices."""

    # From a class of matrices and the keywords of a call to its positional arguments.
    operands: Callable[..., Sequence[Any]] = lambda matrices, **options: (general(matrices),)
    # The other sets of keywords, by label.
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    _: KW_ONLY
    position: int = 0  # of the matrix among the arguments
    rectangular: bool = False
    singular: bool = False
    one_triangle: bool = False  # the other must be ignored
    without: tuple[str, ...] = ()  # the classes above that the operator has no result for
    inverted: Callable[..., Array] | None = None  # see `linalg_family`
    cutoffs: tuple[str, ...] = ()  # see `with_cutoff`
    limits: Limits = DIRECT

    def call(self, op: OpInfo, label: str, matrices: Matrices, **options: Any) -> SampleInput:
        return SampleInput(label, *self.operands(matrices, **{**op.kwargs, **options}), **options)

    def family(self) -> Family:
        return replace(
            linalg_family(self.samples, self.inverted),
            edge_cases=self.edge_cases,
            large=lambda op, dtype: self._plain(op, _LARGE),
            valid_calls=ValidCalls(self.draw, real_sizes(rectangular=self.rectangular)),
            errors=self.errors,
            accuracy=STABLE,
        )

    def _plain(self, op: OpInfo, cases: Cases) -> Iterator[SampleInput]:
        wanted = (name for name in cases if name not in self.without)
        return (self.call(op, name, cases[name]) for name in wanted)

    def _with_options(self, op: OpInfo, cases: Cases) -> Iterator[SampleInput]:
        for name, options in self.options.items():
            for label, matrices in cases.items():
                yield self.call(op, f"{name}/{label}", matrices, **options)

    def samples(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from self._plain(op, _SMALL | (_SMALL_RECTANGULAR if self.rectangular else {}))
        tall, wide, batch = Matrices((4, 3)), Matrices((2, 3, 4)), Matrices((2, 3, 3))
        cases = {"tall": tall, "wide": wide} if self.rectangular else {"batch": batch}
        yield from self._with_options(op, cases)

    def edge_cases(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        unread = _UNREAD if self.one_triangle else {}
        cases = _EDGES | unread | (_RECTANGULAR_EDGES if self.rectangular else {})
        if self.singular:
            cases |= _SINGULAR | (_SINGULAR_RECTANGULAR if self.rectangular else {})
        yield from self._plain(op, cases)
        blocked = Matrices((45, 35) if self.rectangular else (35, 35))
        yield from self._with_options(op, {"blocked": blocked, "one": Matrices((1, 1)), **unread})

    def draw(self, op: OpInfo, c: Choices) -> SampleInput:
        matrices, options = self._choose(op, c, self._shape(c, DIRECT.order))
        return self._reordered(c, self.call(op, "", matrices, **options))

    def _shape(self, c: Choices, most_rows: float) -> Shape:
        least = int("empty" in self.without)
        order = c.size("order", least, self.limits.order)
        rows = c.size("rows", least, most_rows) if self.rectangular else order
        c.tag("tall" if rows > order else "wide" if rows < order else "square")
        batch = self.limits.batch_for(c, rows, order)
        c.require(all(batch) or not least)
        return (*batch, rows, order)

    def _choose(self, op: OpInfo, c: Choices, shape: Shape) -> tuple[Matrices, dict[str, Any]]:
        """The matrices, and any mix of the keywords in `options`."""
        matrices = matrices_of(c, shape, singular=self.singular, without=self.without)
        if self.one_triangle and c.flag("garbage"):
            matrices = replace(matrices, unread="garbage")
        keywords: dict[str, dict[Any, None]] = {}
        for each in self.options.values():
            for name, value in each.items():
                keywords.setdefault(name, {})[value] = None
        if op.name.endswith("_ex") and Tag.SPECIAL_VALUES not in c.tags:  # no pivot is zero
            keywords["check_errors"] = {True: None}
        options = c.keywords(**{name: [*values] for name, values in keywords.items()})
        if not self.cutoffs:
            return matrices, options
        matrices, cutoff = with_cutoff(c, matrices, *self.cutoffs)
        return matrices, options | cutoff

    def _reordered(self, c: Choices, sample: SampleInput) -> SampleInput:
        return sample.with_arg(self.position, in_either_order(c, sample.positional[self.position]))

    def errors(self, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        def rejects(label: str, matrix: Recipe, message: str) -> ErrorInput:
            sample = self.call(op, label, Matrices((3, 3))).with_arg(self.position, matrix)
            return ErrorInput(sample, RuntimeError, message)

        yield rejects("vector", rand(3), "(at least 2|2 or more) dimensions")
        if not self.rectangular:
            yield rejects("not-square", rand(3, 4), "square matrices")
        if torch.int64 not in op.dtypes:
            integers = rand(3, 3).of(torch.int64)
            yield rejects("integers", integers, "Long|floating point|same d?type|other than float")

    def singular_errors(self, message: str, **options: bool) -> ErrorSampler:
        """A matrix with a zero pivot raises, and in a batch the message says which it is."""

        def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
            cases = {"singular": ((), ""), "singular-in-batch": ((3,), r"\(Batch element 2\).*")}
            for label, (batch, where) in cases.items():
                sample = self.call(op, label, Matrices((*batch, 4, 4), zero_line=True), **options)
                yield ErrorInput(sample, RuntimeError, where + message)

        return errors


@dataclass(frozen=True)
class SolverCalls(Calls):
    """Here `operands` takes the right-hand sides after the class of matrices."""

    operands: Callable[..., Sequence[Any]] = lambda matrices, b, **options: (general(matrices), b)
    _: KW_ONLY
    vectors: bool = False  # a right-hand side may be a vector
    casts: bool = False  # the right-hand sides, to the dtype of the matrix

    def call(
        self, op: OpInfo, label: str, matrices: Matrices, rhs: Shape = (), **options: Any
    ) -> SampleInput:
        """`rhs` is the batch shape of the right-hand sides, then how many there are."""
        (*batch, count), rows = rhs or (*matrices.shape[:-2], 2), matrices.shape[-2]
        b = rand(*batch, *((rows, count) if options.get("left", True) else (count, rows)))
        operands = self.operands(matrices, b, **{**op.kwargs, **options})
        return SampleInput(label, *operands, **options)

    def draw(self, op: OpInfo, c: Choices) -> SampleInput:
        """Least squares take any number of rows, and batches of one rank."""
        whole = self._shape(c, math.inf)
        batch = whole[:-2]
        has_vectors = self.vectors or self.rectangular
        as_vectors = has_vectors and c.flag("vectors")
        own, others = (
            (batch, batch) if as_vectors else broadcast_pair(c, batch, same_rank=self.rectangular)
        )
        c.tag(*["broadcast-matrices"] * (own not in (batch, ())))
        matrices, options = self._choose(op, c, own + whole[-2:])
        rows, left = matrices.shape[-2], options.get("left", True)
        if as_vectors:
            c.require(left)
            b: Recipe = c.tensor(*batch, rows)
        else:
            sides = c.batch("sides")
            shape = (*others, *((rows, sides) if left else (sides, rows)))
            c.require(not has_vectors or shape != matrices.shape[:-1])  # those would be vectors
            b = in_either_order(c, c.tensor(*shape), "sides.column_major")
        operands = self.operands(matrices, b, **{**op.kwargs, **options})
        return self._reordered(c, c.call(*operands, **options))

    def rhs_errors(self, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        def rejects(label: str, shape: Shape, b: Recipe, message: str) -> ErrorInput:
            return raises(label, message, *self.operands(Matrices(shape), b, **op.kwargs))

        yield rejects("mismatched-shapes", (3, 3), rand(4, 2), "Incompatible|should match")
        yield rejects("mismatched-batches", (2, 3, 3), rand(4, 3, 2), "must match the size")
        if not self.casts:
            other = torch.float32 if dtype == torch.float64 else torch.float64
            yield rejects("mixed-dtypes", (3, 3), rand(3, 2).of(other), "same d?type|dtype")


def zero_on_failure(sample: SampleInput, results: Tensors) -> Tensors:
    """For `canonical=`: where `info` reports a failure, the result may be anything."""
    result, info = results
    if not info.any():
        return results
    return result.masked_fill((info != 0)[..., None, None], 0), info


def mirror(a: torch.Tensor, *, upper: bool = False) -> torch.Tensor:
    """For `differentiated=`: torch's derivatives assume that a step keeps the matrix Hermitian."""
    half = a.triu() if upper else a.tril()
    return half + half.mH - torch.diag_embed(a.diagonal(0, -2, -1).real)
