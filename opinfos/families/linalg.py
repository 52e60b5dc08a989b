"""Operators that take a batch of matrices: decompositions, solvers, determinants."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import COMPLEX, FLOATS, HALVES
from opgrid.opinfos.inputs.known_matrices import Matrices, general
from opgrid.opinfos.numerics import Array, float_format, widen
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.references.systems import condition
from opgrid.opinfos.samples import ErrorInput, SampleInput

LAPACK_TYPES = (FLOATS | COMPLEX) - HALVES

Cases = Mapping[str, Matrices]
Options = Mapping[str, Mapping[str, Any]]

# The derivative checks put zeros into the largest sample, which a matrix of order 3 survives.
_SMALL = {
    "plain": Matrices((4, 4)),
    "batches": Matrices((2, 2, 3, 3)),
    "one": Matrices((1, 1)),
    "empty": Matrices((0, 0)),
    "empty-batch": Matrices((0, 2, 2)),
}
_SMALL_OBLONG = {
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
_OBLONG_EDGES = {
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
_SINGULAR_OBLONG = {
    "low-rank-tall": Matrices((2, 15, 6), rank=3),
    "low-rank-wide": Matrices((2, 6, 15), rank=3),
}
_UNREAD = {kind: Matrices((2, 5, 5), unread=kind) for kind in ("garbage", "nan")}
_LARGE = {"large": Matrices((2, 131, 131)), "many": Matrices((280, 11, 11))}


def _growth(sample: SampleInput) -> float:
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


@dataclass(frozen=True)
class Calls:
    """How an operator is called, and on which classes of matrices."""

    # From a class of matrices and the keywords of a call to its positional arguments.
    operands: Callable[..., Sequence[Any]] = lambda matrices, **options: (general(matrices),)
    options: Options = field(default_factory=dict)  # the other sets of keywords, by label
    _: KW_ONLY
    position: int = 0  # of the matrix among the arguments
    oblong: bool = False
    singular: bool = False
    one_triangle: bool = False  # the other must be ignored
    without: tuple[str, ...] = ()  # labels of classes that the operator has no result for
    # From the reference's arguments to the matrix that must not be singular.
    inverted: Callable[..., Array] | None = None

    def call(self, op: OpInfo, label: str, matrices: Matrices, **options: Any) -> SampleInput:
        return SampleInput(label, *self.operands(matrices, **{**op.kwargs, **options}), **options)

    def family(self) -> Family:
        return Family(
            "linalg",
            samples=self._samples,
            edge_cases=self._edge_cases,
            large=lambda op, dtype: self._plain(op, _LARGE),
            errors=self._errors,
            accuracy=STABLE,
            well_posed=self.well_posed,
        )

    def _plain(self, op: OpInfo, cases: Cases) -> Iterator[SampleInput]:
        wanted = (label for label in cases if label not in self.without)
        return (self.call(op, label, cases[label]) for label in wanted)

    def _with_options(self, op: OpInfo, cases: Cases) -> Iterator[SampleInput]:
        for name, options in self.options.items():
            for label, matrices in cases.items():
                yield self.call(op, f"{name}/{label}", matrices, **options)

    def _samples(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from self._plain(op, _SMALL | (_SMALL_OBLONG if self.oblong else {}))
        oblong = {"tall": Matrices((4, 3)), "wide": Matrices((2, 3, 4))}
        yield from self._with_options(op, oblong if self.oblong else {"batch": Matrices((2, 3, 3))})

    def _edge_cases(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        unread = _UNREAD if self.one_triangle else {}
        cases = _EDGES | unread | (_OBLONG_EDGES if self.oblong else {})
        if self.singular:
            cases |= _SINGULAR | (_SINGULAR_OBLONG if self.oblong else {})
        yield from self._plain(op, cases)
        blocked = Matrices((45, 35) if self.oblong else (35, 35))
        yield from self._with_options(op, {"blocked": blocked, "one": Matrices((1, 1)), **unread})

    def _errors(self, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        usual = self.call(op, "", Matrices((3, 3)))

        def refused(label: str, matrix: object, message: str) -> ErrorInput:
            arguments = list(usual.positional)
            arguments[self.position] = matrix
            return ErrorInput(SampleInput(label, *arguments), RuntimeError, message)

        yield refused("vector", rand(3), "(at least 2|2 or more) dimensions")
        if not self.oblong:
            yield refused("not-square", rand(3, 4), "square matrices")
        if torch.int64 not in op.dtypes:
            integers = rand(3, 3).of(torch.int64)
            yield refused("integers", integers, "Long|floating point|same d?type|other than float")

    @np.errstate(all="ignore")
    def well_posed(self, sample: SampleInput) -> bool:
        if self.inverted is None:
            return True
        limit = 1e-3 / float_format(sample.tensors[0].dtype).eps
        return bool((condition(sample.map(widen).pass_to(self.inverted)) < limit).all())


def singular_matrix(calls: Calls, message: str, **options: Any) -> Callable[..., list[ErrorInput]]:
    """For `errors=`: a matrix with a zero pivot is refused, and in a batch it is named."""

    def errors(op: OpInfo, dtype: torch.dtype) -> list[ErrorInput]:
        cases = {"singular": ((), ""), "singular-in-batch": ((3,), r"\(Batch element 2\).*")}
        return [
            ErrorInput(
                calls.call(op, label, Matrices((*batch, 4, 4), zero_line=True), **options),
                RuntimeError,
                where + message,
            )
            for label, (batch, where) in cases.items()
        ]

    return errors


def zero_where_failed(sample: SampleInput, results: tuple[torch.Tensor, ...]) -> Any:
    """For `canonical=`: where `info` reports a failure, the result may be anything."""
    result, info = results
    if not info.any():
        return results
    return result.masked_fill((info != 0)[..., None, None], 0), info


def mirror(a: torch.Tensor, *, upper: bool = False) -> torch.Tensor:
    """For `differentiated=`: torch's derivatives assume that a step keeps the matrix Hermitian."""
    half = a.triu() if upper else a.tril()
    return half + half.mH - torch.diag_embed(a.diagonal(0, -2, -1).real)
