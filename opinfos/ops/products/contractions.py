"""Products of vectors, and of tensors of any rank."""

import functools
import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import ALL_TYPES, BOOL, COMPLEX, EVERY_TYPE, FLOAT8, FLOATS
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Function, OpInfo, Sharing
from opgrid.opinfos.core.recipes import Domain, Recipe, Shape, rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.calls import index, listed, no_such_dim, raises
from opgrid.opinfos.ops.products import valid_calls
from opgrid.opinfos.ops.products.family import Product, product, product_op, sum_of_products


def _small(*shape: int) -> Recipe:
    """For a product of many factors, which has to stay within float16."""
    return rand(*shape, domain=Domain(-2, 2))


def _einsum(equation: str, *operands: Any) -> Array:
    """Unlike NumPy, torch takes the operands in a list too, and can sum over an ellipsis."""
    arrays = operands[0] if isinstance(operands[0], list) else operands
    inputs, arrow, output = equation.partition("->")
    if not arrow or "..." in output:
        return np.asarray(np.einsum(equation, *arrays))
    kept = np.asarray(np.einsum(f"{inputs}->...{output}", *arrays))
    return np.asarray(kept.sum(tuple(range(kept.ndim - len(output))), kept.dtype))


def _equation(label: str, equation: str, *shapes: Shape) -> SampleInput:
    return SampleInput(label, equation, *(_small(*shape) for shape in shapes))


def _chain(label: str, *sizes: int | None) -> SampleInput:
    """`None` at either end makes that factor a vector."""
    pairs = itertools.pairwise(sizes)
    return SampleInput(label, [_small(*(n for n in pair if n is not None)) for pair in pairs])


def _cross_terms(a: Array, b: Array, dim: int | None) -> tuple[Array, Array]:
    def rolled(x: Array, steps: int) -> Array:
        return np.roll(x, -steps, a.shape.index(3) if dim is None else dim)

    return rolled(a, 1) * rolled(b, 2), rolled(a, 2) * rolled(b, 1)


def _cross(name: str, default_dim: int | None) -> OpInfo:
    """`None` stands for the first dimension of size 3."""

    def combined(combine: np.ufunc) -> Function:
        return lambda a, b, dim=default_dim: combine(*_cross_terms(a, b, dim))

    # In 16 bits, both products are rounded, and then their difference.
    family = replace(_CROSS, accuracy=sum_of_products(combined(np.add), half_ulps=1.5))
    return OpInfo(name, family=family, dtypes=ALL_TYPES - BOOL, reference=combined(np.subtract))


_CROSS = Family(
    "matrix",
    samples=listed(
        SampleInput("vectors", rand(3), rand(3), dim=0),
        SampleInput("default-dim", rand(2, 3, 3), rand(2, 3, 3)),
        SampleInput("middle", rand(2, 3, 4), rand(2, 3, 4), dim=1),
        SampleInput("broadcast", rand(3, 1, 2), rand(3, 4, 1), dim=-3),
        SampleInput("empty", rand(0, 3), rand(0, 3), dim=1),
    ),
    edge_cases=listed(
        SampleInput("many", rand(5, 3, 7, 4), rand(5, 3, 7, 4), dim=1),
        SampleInput("wrapping", *[rand(9, 3, domain=Domain(-120, 120))] * 2, dim=1),
    ),
    large=listed(SampleInput("large", rand(131, 3, 257), rand(131, 3, 257), dim=1)),
    errors=listed(
        raises("not-three", "must have length 3", rand(4), rand(4), dim=0),
        raises("other-rank", "same number of dimensions", rand(2, 3), rand(3), dim=-1),
        no_such_dim(rand(3), rand(3), dim=1),
    ),
    valid_calls=valid_calls.CROSS,
    operands=2,
)

_NOT_VECTORS = listed(raises("matrices", "1D tensors expected", rand(2, 2), rand(2, 2)))

OPS = (
    product_op("dot", Product("k k"), np.dot, errors=_NOT_VECTORS),
    product_op("vdot", Product("k k"), np.vdot, errors=_NOT_VECTORS),
    product_op(
        "linalg.vecdot",
        Product("mk mk"),
        lambda a, b, dim=-1: (a.conj() * b).sum(dim),
        valid_calls=valid_calls.VECDOT,
        half_ulps=1.5,
        dtypes=FLOATS | COMPLEX,
        samples=listed(
            SampleInput("vectors", rand(5), rand(5)),
            SampleInput("columns", rand(3, 4), rand(3, 4), dim=0),
            SampleInput("broadcast", rand(2, 1, 4), rand(3, 1), dim=-2),
        ),
        errors=listed(no_such_dim(rand(2, 3), rand(2, 3), dim=2)),
    ),
    product_op(
        "inner",
        Product("mk nk"),
        np.inner,
        valid_calls=valid_calls.INNER,
        half_ulps=1.5,
        samples=listed(
            SampleInput("vectors", rand(4), rand(4)),
            SampleInput("scalar", rand(), rand(2, 3)),
            SampleInput("stacks", rand(2, 3, 2), rand(1, 4, 2)),
        ),
    ),
    product_op(
        "outer",
        Product("m n", promotes=True),
        np.outer,
        dtypes=EVERY_TYPE - FLOAT8,
        aliases=("ger",),
        errors=listed(raises("matrix", "Expected 1-D argument", rand(2, 2), rand(2))),
    ),
    product_op(
        "kron",
        Product("mj bn", promotes=True),
        np.kron,
        valid_calls=valid_calls.KRON,
        dtypes=EVERY_TYPE - FLOAT8,
        samples=listed(
            SampleInput("scalar", rand(), rand(2, 3)),
            SampleInput("lower-rank", rand(3), rand(2, 2, 2)),
            SampleInput("higher-rank", rand(2, 1, 3), rand(2, 2)),
        ),
        errors=listed(
            raises("integer-out", "can't be cast", *[rand(2).of(torch.float32)] * 2, out=index([]))
        ),
    ),
    product_op(
        "tensordot",
        Product("mk kn", sample=functools.partial(SampleInput, dims=1)),
        lambda a, b, dims=2: np.tensordot(a, b, dims),
        valid_calls=valid_calls.TENSORDOT,
        half_ulps=1.5,
        samples=listed(
            SampleInput("default", rand(2, 3, 2), rand(3, 2, 4)),
            SampleInput("none", rand(2, 3), rand(2), dims=0),
            SampleInput("all", rand(2, 3), rand(3, 2), dims=([0, 1], [1, 0])),
            SampleInput("crossed", rand(3, 2, 3), rand(3, 3, 2), dims=([-1, 0], [0, -2])),
        ),
        edge_cases=listed(
            SampleInput("scalars", rand(), rand(), dims=0),
            SampleInput("all/long", rand(17, 19), rand(19, 17), dims=([0, 1], [1, 0])),
            SampleInput("all/ones-left", rand(1, 5, 3), rand(5, 3, 1)),
            SampleInput("one-term", rand(3, 1), rand(1, 2), dims=1),
        ),
        errors=listed(
            raises("negative", "expects dims >= 0", rand(2), rand(2), dims=-1),
            raises("unpaired", "same length", rand(2, 2), rand(2, 2), dims=([0, 1], [0])),
            raises("repeated", "multiple times", rand(2, 2), rand(2, 2), dims=([0, 0], [0, 1])),
        ),
    ),
    product_op(
        "einsum",
        Product("bmk bkn", sample=lambda label, *xs: SampleInput(label, "bij,bjk->bik", *xs)),
        _einsum,
        valid_calls=valid_calls.EINSUM,
        sharing=lambda sample: Sharing.MAYBE if len(sample.tensors) == 1 else Sharing.NEVER,
        half_ulps=2,
        supports_out=False,
        samples=listed(
            _equation("implicit", "kj,Aj", (2, 3), (4, 3)),
            _equation("diagonal", "iji->ji", (3, 2, 3)),
            _equation("ellipsis", "i...j, ...j -> ...i", (2, 3, 1, 2), (4, 2)),
            _equation("three", "ij,jk,kl->li", (2, 3), (3, 2), (2, 4)),
        ),
        edge_cases=listed(
            _equation("trace", "ii", (5, 5)),
            _equation("sum", "ijk->j", (2, 3, 4)),
            _equation("summed-ellipsis", "...i->i", (2, 3, 4)),
            _equation("summed-alone", "ij,jk->k", (2, 3), (3, 4)),
            _equation("permuted", "ijkl->ljik", (2, 3, 4, 5)),
            _equation("triple-diagonal", "iiji->ij", (3, 3, 2, 3)),
            _equation("diagonal-factor", "iij,jkk->ik", (2, 2, 3), (3, 4, 4)),
            _equation("elementwise", "ij,ji->ij", (3, 4), (4, 3)),
            _equation("outer-product", "i,j", (3,), (4,)),
            _equation("scalars", ",->", (), ()),
            _equation("broadcast-batch", "bi,bi->b", (1, 4), (3, 4)),
            _equation("broadcast-sum", "ij,jk", (2, 1), (3, 4)),
            _equation("two-sums", "abcd,dbe->eca", (2, 3, 4, 5), (5, 3, 6)),
            _equation("shared-by-three", "ai,bi,ci->abc", (2, 5), (3, 5), (4, 5)),
            SampleInput("list", "ij,j", [rand(2, 3), rand(3)]),
        ),
        errors=listed(
            raises("too-few", "fewer operands were provided", "i,j", rand(2)),
            raises("other-rank", "number of subscripts", "ij", rand(2)),
            raises("unknown-output", "does not appear in the equation", "i->j", rand(2)),
            raises("repeated-output", "appears more than once", "i->ii", rand(2)),
            raises("oblong-diagonal", "sizes don't match", "ii", rand(2, 3)),
            raises("digit", "invalid subscript", "1", rand(2)),
        ),
    ),
    product_op(
        "linalg.multi_dot",
        Product("mk kn", sample=lambda label, *factors: SampleInput(label, list(factors))),
        lambda factors: functools.reduce(product, factors),
        valid_calls=valid_calls.MULTI_DOT,
        half_ulps=2,
        dtypes=(ALL_TYPES | FLOAT8) - BOOL,
        # The sizes decide which factors are multiplied first.
        samples=listed(
            _chain("left-first", 2, 4, 2, 4),
            _chain("right-first", 4, 2, 4, 2),
            _chain("four/vectors", None, 3, 2, 3, None),
        ),
        edge_cases=listed(
            _chain("vector-first", None, 3, 4),
            _chain("vector-last", 3, 4, 2, None),
            _chain("equal-costs", 3, 3, 3, 3, 3),
            _chain("five", 5, 2, 6, 1, 4, 3),
            _chain("empty-link", 2, 3, 0, 3, 2),
        ),
        errors=listed(
            raises("one", "at least 2 tensors", [rand(2, 2)]),
            raises("vector-inside", "must be 2D", [rand(2, 2), rand(2), rand(2, 2)]),
        ),
    ),
    product_op(
        "chain_matmul",
        Product("mk kn"),
        lambda *factors: functools.reduce(product, factors),
        valid_calls=valid_calls.CHAIN,
        half_ulps=2,
        dtypes=(ALL_TYPES | FLOAT8) - BOOL,
        edge_cases=listed(
            SampleInput("one", rand(2, 3)), SampleInput("four", *_chain("", 5, 2, 6, 1, 4).input)
        ),
    ),
    _cross("cross", None),
    _cross("linalg.cross", -1),
)
