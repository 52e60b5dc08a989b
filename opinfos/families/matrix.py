"""Sums of products: of matrices, vectors and tensors, with or without a term that is added."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, is_inexact
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.numerics import Array, float_format
from opgrid.opinfos.opinfo import Family, Function, OpInfo
from opgrid.opinfos.recipes import Domain, Recipe, computed, rand
from opgrid.opinfos.samples import ErrorInput, SampleInput

Shape = tuple[int, ...]
Fill = Callable[[int, Shape], Recipe]  # from a factor's place and shape

# Each size is that of m, k, n and perhaps b: rows, terms of each sum, columns, batch.
_SMALL = {"plain": (3, 4, 2), "inner": (1, 4, 1, 1), "no-terms": (3, 0, 2), "no-rows": (0, 4, 2)}
# Loops of torch's own give way to BLAS at 400 products, and to oneDNN above 16 ** 3.
_BLAS = (17, 19, 18)
_EDGES = {
    "outer": (3, 1, 2),
    "no-columns": (3, 4, 0),
    "no-batch": (3, 4, 2, 0),
    "below-blas": (7, 8, 7, 3),
    "below-onednn": (16, 16, 16),
    "long-sums": (3, 131, 5),
    "one-row": (1, 37, 33),
    "one-column": (33, 37, 1),
    "many-sums": (67, 3, 35, 1),
    "many-batches": (2, 2, 2, 300),
}
_MANY_TERMS = (2, 2111, 2, 1)
_LARGE = {"large": (131, 9, 257, 1), "large/tall": (257, 131, 1, 1), "large/batch": (7, 8, 7, 90)}
_LARGE |= {"large/long": (1, 33_001, 1, 1)}

_MISMATCH = "cannot be multiplied|size|dimension|shapes"
_MIXED = "same d?type|expected scalar type|dtypes must be the same|dtype to be int8"


def product(a: Array, b: Array) -> Array:
    return np.asarray(np.matmul(a, b))


def adding(multiply: Function) -> Function:
    """The reference of `beta * c + alpha * multiply(a, b)`. With `beta=0`, `c` is not read."""

    def reference(c: Array, a: Array, b: Array, beta: complex = 1, alpha: complex = 1) -> Array:
        term = multiply(a, b)
        term = term if alpha == 1 else term * term.dtype.type(alpha)
        return np.asarray(term + c * c.dtype.type(beta) if beta else term)

    return reference


added_product = adding(product)


def sum_of_products(reference: Function, **fields: Any) -> Accuracy:
    """Terms may cancel, so the error is measured against the sum of their magnitudes."""

    def terms(*args: Any, **kwargs: Any) -> Any:
        factors = {name: abs(kwargs[name]) for name in ("alpha", "beta") if name in kwargs}
        return reference(*_magnitudes(args), **kwargs | factors)

    return Accuracy(scale=terms, growth=_growth, signed_zeros=False, **fields)


def _magnitudes(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_magnitudes(each) for each in value]
    return np.abs(value) if isinstance(value, np.ndarray) else value


def _growth(sample: SampleInput) -> float:
    """The roundings of a sum have either sign, so they add up as a random walk does."""
    return math.sqrt(max(size for tensor in sample.tensors for size in (1, *tensor.shape))) / 2


def _random(place: int, shape: Shape) -> Recipe:
    return rand(*shape)


def _positive(place: int, shape: Shape) -> Recipe:
    """Nothing cancels, so the bound is one on the result itself, and tight in 16 bits too."""
    return rand(*shape, domain=Domain(0.5, 2))


def _scaled(*factors: float) -> Fill:
    def fill(place: int, shape: Shape) -> Recipe:
        factor = factors[place] if place < len(factors) else 1
        return computed(lambda rng, dtype: Domain(0.5, 2).draw(rng, shape, dtype) * factor)

    return fill


def _ending_in(*numbers: float) -> Fill:
    """The last elements of the factors meet in one product."""

    def fill(place: int, shape: Shape) -> Recipe:
        def make(rng: np.random.Generator, dtype: torch.dtype) -> Array:
            drawn = Domain(0.5, 2).draw(rng, shape, dtype)
            drawn.flat[-1] = numbers[place] if place < len(numbers) else 1
            return drawn

        return computed(make)

    return fill


def _value_classes(dtype: torch.dtype) -> dict[str, Fill]:
    if dtype == torch.bool:
        return {}
    if not is_inexact(dtype):
        whole_range = Domain(torch.iinfo(dtype).min, min(torch.iinfo(dtype).max, 2**63 - 1))
        return {"wrapping": lambda place, shape: rand(*shape, domain=whole_range)}
    tiny = float_format(dtype).smallest_normal * 2**8
    classes = {"huge-by-tiny": _scaled(1 / tiny, tiny), "nan": _ending_in(math.nan)}
    if dtype.is_floating_point:
        # A kernel that skips the zeros of either factor loses a NaN.
        classes |= {"zero-by-inf": _ending_in(0, math.inf), "inf-by-zero": _ending_in(-math.inf, 0)}
    return classes


def _conjugate_transposed(tensor: torch.Tensor) -> torch.Tensor:
    """BLAS has a flag for this, and none for a conjugate alone."""
    return _by_columns(tensor).conj()


def _by_columns(tensor: torch.Tensor) -> torch.Tensor:
    return memory.column_major(tensor) if tensor.ndim > 1 else memory.gapped(tensor)


# There is a kernel for each way in which the factors can be transposed.
_TRANSPOSITIONS: dict[str, tuple[memory.Layout, ...]] = {
    "nn": (),
    "tn": (_by_columns,),
    "nt": (memory.contiguous, _by_columns),
    "tt": (_by_columns, _by_columns),
}


@dataclass(frozen=True)
class Product:
    """How an operator is called, with a letter for each dimension: "mk kn" for two matrices.

    `m`, `k`, `n` and `b` take the sizes in this module's tables, and `j` is 3.
    """

    factors: str
    added: str | None = None  # a term before the factors, which comes with `alpha` and `beta`
    bias: str | None = None  # a term after them
    # The sample, from a label, the operands and the keywords.
    arrange: Callable[..., SampleInput] = SampleInput
    promotes: bool = False  # takes factors of different dtypes

    def shapes(self, size: Shape) -> tuple[Shape, ...]:
        return tuple(_shape(letters, size) for letters in self.factors.split())

    def operands(
        self, size: Shape, fill: Fill = _random, layouts: Sequence[memory.Layout] = ()
    ) -> list[Recipe]:
        factors = [fill(place, shape) for place, shape in enumerate(self.shapes(size))]
        for place, layout in enumerate(layouts):
            factors[place] = factors[place].then(layout)
        before, after = (
            [] if letters is None else [rand(*_shape(letters, size))]
            for letters in (self.added, self.bias)
        )
        return [*before, *factors, *after]

    def of_sizes(self, sizes: Mapping[str, Shape], fill: Fill) -> Iterator[SampleInput]:
        """Without those that differ from an earlier one only in letters that are not used."""
        first: dict[tuple[Shape, ...], str] = {}
        for label, size in sizes.items():
            if first.setdefault(self.shapes(size), label) == label:
                yield self.arrange(label, *self.operands(size, fill))

    def samples(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from self.of_sizes(_SMALL | {"blas": _BLAS}, _random)
        if dtype == torch.float64:  # a factor can be the other one as well, or `out=`
            yield self.arrange("square", *self.operands((3, 3, 3)))
        if self.added:
            _, *factors = operands = self.operands(_SMALL["plain"])
            yield self.arrange("scaled", *operands, **_coefficients(dtype))
            yield self.arrange("broadcast", rand(1), *factors)

    def edge_cases(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from self.of_sizes(_EDGES, _positive)
        for name, layouts in _TRANSPOSITIONS.items() if "k" in self.factors else ():
            yield self.arrange(
                f"many-terms/{name}", *self.operands(_MANY_TERMS, _positive, layouts)
            )
        for path, size in {"plain": _SMALL["plain"], "blas": _BLAS}.items():
            for name, fill in _value_classes(dtype).items():
                yield self.arrange(f"{path}/{name}", *self.operands(size, fill))
            if dtype.is_complex:
                adjoints = self.operands(size, layouts=[_conjugate_transposed] * 2)
                yield self.arrange(f"{path}/adjoints", *adjoints)
        if self.added:
            yield from self._with_coefficients(dtype)

    def _with_coefficients(self, dtype: torch.dtype) -> Iterator[SampleInput]:
        sizes = _SMALL | {"blas": _BLAS, "no-batch": _EDGES["no-batch"]}
        for path in ("plain", "no-terms", "blas", *["no-batch"] * ("b" in self.factors)):
            term, *factors = operands = self.operands(sizes[path], _positive)
            one, nan = dtype == torch.bool, term.then(lambda tensor: tensor.fill_(math.nan))
            unread = nan if is_inexact(dtype) else term
            yield self.arrange(f"{path}/both", *operands, **_coefficients(dtype))
            yield self.arrange(f"{path}/alpha-zero", *operands, beta=one or 2, alpha=0)
            yield self.arrange(f"{path}/beta-zero", unread, *factors, beta=0, alpha=one or 3)
            if is_inexact(dtype):
                yield self.arrange(f"{path}/added-nan", nan, *factors)
            if dtype == torch.float16:  # only the product before it is scaled overflows
                operands = self.operands(sizes[path], _scaled(256, 256))
                yield self.arrange(f"{path}/small-alpha", *operands, alpha=2**-10)
        term, *factors = self.operands(_BLAS)
        yield self.arrange("blas/added-scalar", rand(), *factors)
        yield self.arrange("blas/added-row", term.then(lambda tensor: tensor[..., :1]), *factors)

    def large(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        return self.of_sizes(_LARGE, _random)

    def errors(self, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        operands, first = self.operands((3, 4, 2)), 1 if self.added else 0

        def with_operand(label: str, place: int, other: Recipe) -> SampleInput:
            return self.arrange(label, *operands[:place], other, *operands[place + 1 :])

        if self.factors.count("k") > 1:
            unfit = with_operand("mismatched-shapes", first, self.operands((3, 5, 2))[first])
            yield ErrorInput(unfit, RuntimeError, _MISMATCH)
        if self.added:
            yield ErrorInput(with_operand("unfit-term", 0, rand(5)), RuntimeError, _MISMATCH)
        if not self.promotes:
            other = operands[first].of(torch.float32 if dtype == torch.float64 else torch.float64)
            yield ErrorInput(with_operand("mixed-dtypes", first, other), RuntimeError, _MIXED)


def _shape(letters: str, size: Shape) -> Shape:
    sizes = {"b": 2, "j": 3} | dict(zip("mknb", size, strict=False))
    return tuple(sizes[letter] for letter in letters)


def _coefficients(dtype: torch.dtype) -> dict[str, complex]:
    if dtype.is_complex:
        return {"beta": 0.5 - 2j, "alpha": -1.5 + 0.25j}
    if dtype.is_floating_point:
        # Without terms, beta is rounded to the dtype first.
        return {"beta": -0.75 if dtype.itemsize <= 2 else -0.7, "alpha": 1.3}
    return {"beta": False, "alpha": True} if dtype == torch.bool else {"beta": 2, "alpha": 3}


def multiplying(
    name: str, call: Product, reference: Function, *, half_ulps: float = 1, **fields: Any
) -> OpInfo:
    """The entry of a product.

    `half_ulps` is above 1 for one that takes several kernels, each of which rounds its result.
    """
    family = Family(
        "matrix",
        samples=call.samples,
        edge_cases=call.edge_cases,
        large=call.large,
        errors=call.errors,
        operands=3 if call.added else 2,
        accuracy=sum_of_products(reference, half_ulps=half_ulps),
    )
    fields.setdefault("dtypes", ALL_TYPES - BOOL)
    return OpInfo(name, family=family, reference=reference, **fields)
