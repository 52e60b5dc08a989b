"""Sums of products: of matrices, vectors and tensors, with or without a term that is added."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core import promotion
from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import ALL_TYPES, BOOL, Dtypes, is_inexact
from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.opinfo import (
    ErrorSampler,
    Family,
    Function,
    Lacks,
    OpInfo,
    Sampler,
    Sharing,
    ValidCalls,
)
from opgrid.opinfos.core.pytrees import map_leaves
from opgrid.opinfos.core.recipes import Dense, Domain, Recipe, Shape, Step, rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.sparse_rules import DEFAULT_RULES, SparseRules
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.ops.products.valid_calls import POSITIVE, REAL_SIZES, drawn_factors

Fill = Callable[[int, Shape], Recipe]  # from a factor's position and shape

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


def sum_of_products(reference: Function, half_ulps: float, sums_batch: bool = False) -> Accuracy:
    """Terms may cancel, so the error is measured against the sum of their magnitudes."""

    def terms(*args: Any, **kwargs: Any) -> Any:
        factors = {name: abs(kwargs[name]) for name in ("alpha", "beta") if name in kwargs}
        return reference(*map_leaves(args, np.ndarray, np.abs), **kwargs | factors)

    def growth(sample: SampleInput) -> float:
        return _growth(sample) * math.sqrt(len(sample.args[0]) if sums_batch else 1)

    return Accuracy(scale=terms, growth=growth, signed_zeros=False, half_ulps=half_ulps)


def _growth(sample: SampleInput) -> float:
    """The roundings of a sum have either sign, so they add up as a random walk does."""
    return math.sqrt(max(size for tensor in sample.tensors for size in (1, *tensor.shape))) / 2


def _random(position: int, shape: Shape) -> Recipe:
    return rand(*shape)


def _positive(position: int, shape: Shape) -> Recipe:
    """Nothing cancels, so the bound is one on the result itself, and tight in 16 bits too."""
    return rand(*shape, domain=POSITIVE)


def _scaled(*factors: float) -> Fill:
    def fill(position: int, shape: Shape) -> Recipe:
        factor = factors[position] if position < len(factors) else 1
        return Dense(shape, lambda rng, shape, dtype: POSITIVE.draw(rng, shape, dtype) * factor)

    return fill


def _ending_in(*numbers: float) -> Fill:
    """The last elements of the factors meet in one product."""

    def fill(position: int, shape: Shape) -> Recipe:
        def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
            drawn = POSITIVE.draw(rng, shape, dtype)
            drawn.flat[-1] = numbers[position] if position < len(numbers) else 1
            return drawn

        return Dense(shape, draw)

    return fill


def _value_classes(dtype: torch.dtype) -> dict[str, Fill]:
    if dtype == torch.bool:
        return {}
    if not is_inexact(dtype):
        whole_range = Domain(torch.iinfo(dtype).min, min(torch.iinfo(dtype).max, 2**63 - 1))
        return {"wrapping": lambda position, shape: rand(*shape, domain=whole_range)}
    tiny = float_format(dtype).smallest_normal * 2**8
    classes = {"huge-by-tiny": _scaled(1 / tiny, tiny), "nan": _ending_in(math.nan)}
    if dtype.is_floating_point:
        # A kernel that skips the zeros of either factor loses a NaN.
        classes |= {"zero-by-inf": _ending_in(0, math.inf), "inf-by-zero": _ending_in(-math.inf, 0)}
    return classes


def _conjugate_transposed(tensor: torch.Tensor) -> torch.Tensor:
    """BLAS has a flag for this, and none for a conjugate alone."""
    return _column_major(tensor).conj()


def _column_major(tensor: torch.Tensor) -> torch.Tensor:
    return memory.column_major(tensor) if tensor.ndim > 1 else memory.gapped(tensor)


# There is a kernel for each way in which the factors can be transposed.
_TRANSPOSITIONS: dict[str, tuple[Step, ...]] = {
    "nn": (),
    "tn": (_column_major,),
    "nt": (memory.contiguous, _column_major),
    "tt": (_column_major, _column_major),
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
    sample: Callable[..., SampleInput] = SampleInput
    promotes: bool = False  # takes factors of different dtypes

    @property
    def sums_batch(self) -> bool:
        return self.added is not None and "b" in self.factors and "b" not in self.added

    def shapes(self, size: Shape) -> tuple[Shape, ...]:
        return tuple(_shape(letters, size) for letters in self.factors.split())

    def operands(
        self, size: Shape, fill: Fill = _random, steps: Sequence[Step] = ()
    ) -> list[Recipe]:
        factors = [fill(position, shape) for position, shape in enumerate(self.shapes(size))]
        for position, step in enumerate(steps):
            factors[position] = factors[position].then(step)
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
                yield self.sample(label, *self.operands(size, fill))

    def samples(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from self.of_sizes(_SMALL | {"blas": _BLAS}, _random)
        if dtype == torch.float64:  # a factor can be the other one as well, or `out=`
            yield self.sample("square", *self.operands((3, 3, 3)))
        if self.added:
            _, *factors = operands = self.operands(_SMALL["plain"])
            yield self.sample("scaled", *operands, **_coefficients(dtype))
            yield self.sample("broadcast", rand(1), *factors)

    def edge_cases(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from self.of_sizes(_EDGES, _positive)
        for name, steps in _TRANSPOSITIONS.items() if "k" in self.factors else ():
            operands = self.operands(_MANY_TERMS, _positive, steps)
            yield self.sample(f"many-terms/{name}", *operands)
        for path, size in {"plain": _SMALL["plain"], "blas": _BLAS}.items():
            for name, fill in _value_classes(dtype).items():
                yield self.sample(f"{path}/{name}", *self.operands(size, fill))
            if dtype.is_complex:
                adjoints = self.operands(size, steps=[_conjugate_transposed] * 2)
                yield self.sample(f"{path}/adjoints", *adjoints)
        if self.added:
            yield from self._with_coefficients(dtype)

    def _with_coefficients(self, dtype: torch.dtype) -> Iterator[SampleInput]:
        sizes = _SMALL | {"blas": _BLAS, "no-batch": _EDGES["no-batch"]}
        for path in ("plain", "no-terms", "blas", *["no-batch"] * ("b" in self.factors)):
            term, *factors = operands = self.operands(sizes[path], _positive)
            one, nan = dtype == torch.bool, term.then(lambda tensor: tensor.fill_(math.nan))
            unread = nan if is_inexact(dtype) else term
            yield self.sample(f"{path}/both", *operands, **_coefficients(dtype))
            yield self.sample(f"{path}/alpha-zero", *operands, beta=one or 2, alpha=0)
            yield self.sample(f"{path}/beta-zero", unread, *factors, beta=0, alpha=one or 3)
            if is_inexact(dtype):
                yield self.sample(f"{path}/added-nan", nan, *factors)
            if dtype == torch.float16:  # only the product before it is scaled overflows
                operands = self.operands(sizes[path], _scaled(256, 256))
                yield self.sample(f"{path}/small-alpha", *operands, alpha=2**-10)
        term, *factors = self.operands(_BLAS)
        yield self.sample("blas/added-scalar", rand(), *factors)
        yield self.sample("blas/added-row", term.then(lambda tensor: tensor[..., :1]), *factors)

    def large(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        return self.of_sizes(_LARGE, _random)

    def draw(self, op: OpInfo, c: Choices) -> SampleInput:
        summed = "k" + "b" * self.sums_batch

        def shape(letters: str) -> Shape:
            return tuple(c.size(x) if x in summed else c.batch(x) for x in letters)

        shapes = [*map(shape, self.factors.split())]
        terms = math.prod(c.size(x) for x in summed if x in self.factors)
        if not self.added:
            return self.sample("", *drawn_factors(c, shapes, terms))
        options = c.keywords(**{key: (x, type(x)(0)) for key, x in _coefficients(c.dtype).items()})
        term = c.tensor(*c.broadcastable("added", shape(self.added)))
        # With `alpha=0`, BLAS may leave the factors unread.
        factors = drawn_factors(c, shapes, terms, special=options.get("alpha") != 0)
        return self.sample("", term, *factors, **options)

    def errors(self, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        operands, first = self.operands((3, 4, 2)), 1 if self.added else 0

        def with_operand(label: str, position: int, other: Recipe) -> SampleInput:
            return self.sample(label, *operands[:position], other, *operands[position + 1 :])

        if self.factors.count("k") > 1:
            mismatched = with_operand("mismatched-shapes", first, self.operands((3, 5, 2))[first])
            yield ErrorInput(mismatched, RuntimeError, _MISMATCH)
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


def product_op(
    name: str,
    call: Product,
    reference: Function,
    *,
    half_ulps: float = 1,  # more where several kernels run, each of which rounds its result
    dtypes: Dtypes = ALL_TYPES - BOOL,
    aliases: tuple[str, ...] = (),
    supports_out: bool = True,
    samples: Sampler | None = None,
    edge_cases: Sampler | None = None,
    errors: ErrorSampler | None = None,
    valid_calls: ValidCalls | None = None,  # if there are more than those of `call`
    real_sizes: Mapping[str, Mapping[str, int]] = REAL_SIZES,
    layouts: tuple[torch.layout, ...] = (),
    sparse: SparseRules = DEFAULT_RULES,
    result: promotion.ResultRule = promotion.same,
    sharing: Sharing | Callable[[SampleInput], Sharing] = Sharing.NEVER,
    lacks: Lacks = Lacks.NOTHING,
    tags: OpTag = OpTag.NONE,
) -> OpInfo:
    """An entry whose family follows from how it is called, and its bound from its reference."""
    family = Family(
        "matrix",
        samples=call.samples,
        edge_cases=call.edge_cases,
        large=call.large,
        valid_calls=valid_calls or ValidCalls(call.draw, real_sizes),
        errors=call.errors,
        operands=3 if call.added else 2,
        accuracy=sum_of_products(reference, half_ulps, call.sums_batch),
    )
    return OpInfo(
        name,
        tags=tags,
        family=family,
        reference=reference,
        dtypes=dtypes,
        aliases=aliases,
        supports_out=supports_out,
        samples=samples,
        edge_cases=edge_cases,
        errors=errors,
        layouts=layouts,
        sparse=sparse,
        result=result,
        sharing=sharing,
        lacks=lacks,
    )
