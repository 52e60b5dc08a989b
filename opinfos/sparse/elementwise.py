"""Sparse samples of elementwise operators and of the `*_like` factories."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.recipes import Domain, rand, values
from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse.levels import COMPRESSED, COO, CSC, CSR
from opgrid.opinfos.sparse.refusals import Refusal, no_dtype, no_gradient, no_kernel, through_coo
from opgrid.opinfos.sparse.structures import (
    PLAIN,
    THOROUGH_DTYPES,
    Structure,
    sparse,
    structures,
    twice,
)
from opgrid.opinfos.sparse.support import (
    Support,
    sparse_if_all_are,
)

if TYPE_CHECKING:
    from opgrid.opinfos.opinfo import Function, OpInfo

Samples = Iterator[SampleInput]


def one_operand(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, structure in structures(layout, dtype).items():
        yield SampleInput(label, sparse(layout, structure, op.domain()))


def like(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    yield from one_operand(op, dtype, layout)
    yield SampleInput("plain/other-dtype", sparse(layout), dtype=torch.float64)


def filled(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for sample in one_operand(op, dtype, layout):
        yield SampleInput(sample.label, sample.input, _number(dtype))


def two_operands(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """Each structure with a sparse, a dense and a scalar operand."""
    left, right = op.domain(0), op.domain(1)
    for label, structure in structures(layout, dtype).items():
        first = sparse(layout, structure, left)
        # Finite, since an element that is not stored stays zero when it is multiplied by infinity.
        other = replace(structure, pattern=1, planted=())
        if label == "nan-inf":
            other = replace(other, density=1)
        yield SampleInput(f"{label}/sparse", first, sparse(layout, other, right))
        yield SampleInput(f"{label}/dense", first, rand(*structure.size, domain=right))
        second = sparse(layout, structure, right)
        yield SampleInput(f"{label}/dense-first", rand(*structure.size, domain=left), second)
        yield SampleInput(f"{label}/number", first, _number(dtype))
    yield from _other_partners(dtype, layout, left, right)


def _other_partners(
    dtype: torch.dtype, layout: torch.layout, left: Domain, right: Domain
) -> Samples:
    first, (rows, columns) = sparse(layout, PLAIN, left), PLAIN.shape

    def with_sparse(label: str, structure: Structure, its_layout: torch.layout) -> SampleInput:
        return SampleInput(f"plain/sparse/{label}", first, sparse(its_layout, structure, right))

    yield with_sparse("same-pattern", PLAIN, layout)
    yield SampleInput("plain/scalar", first, values(_number(dtype)))
    yield SampleInput("plain/number/fraction", first, 0.25 + 2j if dtype.is_complex else 0.25)
    if dtype not in THOROUGH_DTYPES:
        return
    yield SampleInput("plain/sparse/self", *twice(first))
    yield SampleInput("plain/number/zero", first, 0)
    other = Structure(pattern=1)
    yield with_sparse("no-elements", Structure(density=0), layout)
    yield with_sparse("other-layout", other, CSR if layout == COO else COO)
    if layout == COO:
        yield with_sparse("one-uncoalesced", replace(other, duplicates=True, unsorted=True), layout)
        yield SampleInput(
            "uncoalesced/sparse/self", *twice(sparse(layout, Structure(duplicates=True)))
        )
        yield with_sparse("one-zero-dim", Structure(shape=()), layout)
        yield with_sparse("one-row", Structure(shape=(1, columns)), layout)
        yield with_sparse("one-hybrid", Structure(shape=(rows,), dense=(columns,)), layout)
    else:
        yield with_sparse("one-int32", replace(other, index_dtype=torch.int32), layout)
    narrow = sparse(layout, other, right).of(torch.int16)
    yield SampleInput("plain/sparse/other-dtype", first, narrow)
    yield SampleInput("plain/scalar-first", values(_number(dtype)), sparse(layout, PLAIN, right))
    dense = rand(rows, columns, domain=right)
    yield SampleInput("plain/dense/other-dtype", first, dense.of(torch.int16))
    yield SampleInput("plain/dense/row", first, rand(columns, domain=right))
    yield SampleInput("plain/dense/column", first, rand(rows, 1, domain=right))
    yield SampleInput("plain/dense/gapped", first, dense.then(memory.gapped))
    if dtype.is_complex:
        yield SampleInput("plain/dense/conjugate", first, dense.then(memory.conjugate))
        yield SampleInput("plain/dense-first/conjugate", dense.then(memory.conjugate), first)
    yield SampleInput("plain/dense/stack", first, rand(2, rows, columns, domain=right))
    transposed = rand(rows, columns, domain=left).then(memory.transposed)
    yield SampleInput("plain/dense-first/transposed", transposed, sparse(layout, PLAIN, right))
    yield SampleInput("plain/dense-first/gapped", dense.then(memory.gapped), first)
    yield SampleInput("plain/dense-first/row", rand(columns, domain=left), first)
    thin = sparse(layout, Structure(shape=(1, columns), block=(1, 1)), left)
    yield SampleInput("single-row/dense/stretching", thin, dense)
    if layout == COO:
        hybrid = sparse(layout, Structure(dense=(2,)), left)
        block = rand(rows, columns, 2, domain=right)
        yield SampleInput("hybrid/dense-first/transposed", block.then(memory.transposed), hybrid)
        yield SampleInput("hybrid/dense/column", hybrid, rand(rows, columns, 1, domain=right))
        yield SampleInput("hybrid/dense/row", hybrid, rand(2, domain=right))
        hybrid = sparse(layout, Structure(dense=(1,)), left)
        yield SampleInput("hybrid/dense/stretching", hybrid, block)
        split = sparse(layout, Structure(duplicates=True), left)
        yield SampleInput("uncoalesced/dense/stack", split, rand(2, rows, columns, domain=right))


def with_alpha(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    first, dense = sparse(layout), rand(*PLAIN.shape)
    pairs = {
        "sparse": (first, sparse(layout, Structure(pattern=1))),
        "dense": (first, dense),
        "dense-first": (dense, first),
    }
    alphas: dict[str, complex] = {"alpha": 2, "alpha-zero": 0}
    if is_inexact(dtype):
        alphas["alpha-fraction"] = -0.25 + 2j if dtype.is_complex else -0.25
    for partner, operands in pairs.items():
        for label, alpha in alphas.items():
            yield SampleInput(f"plain/{partner}/{label}", *operands, alpha=alpha)
    yield from two_operands(op, dtype, layout)
    # Each of these has a loop of its own.
    for label in ("no-elements", "hybrid", "uncoalesced", "strided-values", "int32-indices"):
        if structure := structures(layout, dtype).get(label):
            second = sparse(layout, structure)
            first = sparse(layout, replace(structure, pattern=1, density=PLAIN.density))
            yield SampleInput(f"{label}/sparse/alpha", first, second, alpha=2)
            yield SampleInput(f"{label}/dense-first/alpha", rand(*structure.size), second, alpha=2)


def by_number(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """For a division or a power, which keeps zeros only if its second operand is one number."""
    domain = op.domain()
    for label, structure in structures(layout, dtype).items():
        yield SampleInput(f"{label}/number", sparse(layout, structure, domain), _number(dtype))
    first = sparse(layout, PLAIN, domain)
    yield SampleInput("plain/scalar", first, values(_number(dtype)))
    if dtype in THOROUGH_DTYPES:
        yield SampleInput("plain/sparse", first, first)
        yield SampleInput("plain/dense", first, rand(*PLAIN.shape))
        yield SampleInput("plain/dense-first", rand(*PLAIN.shape), first)
    if is_inexact(dtype):
        yield SampleInput("plain/number/negative", first, -2)
        yield SampleInput("plain/number/fraction", first, 0.5)


def with_replacements(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    yield from one_operand(op, dtype, layout)
    if dtype.is_floating_point:
        special = sparse(layout, structures(layout)["nan-inf"])
        yield SampleInput("nan-inf/replacements", special, nan=2.0, posinf=3.0, neginf=-4.0)


def to_power(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    yield from by_number(op, dtype, layout)
    yield SampleInput("plain/number/zero", sparse(layout), 0)


def _number(dtype: torch.dtype) -> int:
    return True if dtype == torch.bool else 3


def _where_stored(factory: Function) -> Function:
    return lambda stored, x, **kwargs: factory(x, **kwargs).masked_fill(~stored, 0)


_NOT_COALESCED = Refusal("inplace uncoalesced", "_ requires coalesced input")
_OTHER_NNZ = Refusal("resized csr", "with the same number of specified elements")


def _unary(names: str, *refusals: Refusal, **fields: Any) -> dict[str, Support]:
    return dict.fromkeys(names.split(), Support(refusals=(*refusals, _OTHER_NNZ), **fields))


_ADD = (
    Refusal("coo dense|number|scalar", r"add\(sparse, dense\) is not supported"),
    Refusal("number|scalar|scalar-first|row|column|stack|stretching", "to have same size"),
    Refusal("one-row|one-zero-dim", "expected sizes of 'self' and 'other' to match"),
    Refusal("one-hybrid", "to have same density"),
    Refusal("coo other-layout", "only supported by strided tensors|unsupported tensor layout"),
    Refusal("csc sparse !self", "expected sparse row compressed tensor layout"),
    Refusal("csr sparse other-dtype", "expected scalar type"),
    Refusal("inplace compressed dense", "tensors do not have is_contiguous"),
    Refusal("inplace compressed transposed|gapped", "out argument must be contiguous"),
    Refusal("vast csr !self", "too large to fit into a MKL_INT"),
    no_gradient("csc self"),
    no_dtype("coo sparse bool|float16 !no-elements"),
    no_dtype("csr sparse bool|integer|half !no-elements"),
)
_NOT_A_NUMBER = "sparse|dense|dense-first"
_MUL = (
    Refusal("coo other-layout", "Expected result Tensor to be of format CSR"),
    Refusal(f"csc {_NOT_A_NUMBER}", "Expected result Tensor to be of format CSR"),
    Refusal("blocked dense-first", "Expected result Tensor to be of format CSR"),
    Refusal("blocked sparse|dense", r"expected sparse compressed \(non-block\)"),
    Refusal("one-row", "expects sparse inputs with equal dimensionality"),
    Refusal("one-hybrid", "expected 1 dims but tensor has 2"),
    Refusal("csr row|column|stack|stretching", "operands have incompatible sizes"),
    Refusal("inplace csr dense-first", "Expected result Tensor to be of format CSR"),
    Refusal("out csc|blocked", "Expected result Tensor to be of format CSR"),
    Refusal("out csr number|scalar|scalar-first", "operands have incompatible sizes"),
    no_gradient("coo row|stack !hybrid"),
    no_gradient("csr dense|dense-first|other-layout !other-dtype"),
    no_gradient("csc|blocked scalar|scalar-first"),
    through_coo(f"csr batched {_NOT_A_NUMBER}"),
    no_dtype("coo bool sparse !no-elements|uncoalesced"),
    no_dtype(f"csr bool {_NOT_A_NUMBER} !no-elements"),
)
_DIV = (Refusal(_NOT_A_NUMBER, "division requires a scalar or zero-dim dense tensor divisor"),)
_POW = (
    no_kernel("!number"),
    no_kernel("inplace"),
    Refusal("zero", "cannot raise to zeroth power"),
)

SUPPORT = {
    # The unary operators that map zero to zero.
    **_unary("isinf isnan isneginf isposinf signbit"),
    **_unary("conj conj_physical neg positive"),  # additive, so they need not coalesce
    **_unary("ceil floor frac nn.functional.relu round sign trunc", _NOT_COALESCED),
    **_unary("deg2rad rad2deg", _NOT_COALESCED, no_gradient("csc|blocked")),
    **_unary("abs log1p", _NOT_COALESCED, no_gradient("csc|blocked"), no_gradient("csr batched")),
    **_unary("asin asinh atan atanh sin sinh tan tanh", _NOT_COALESCED, no_gradient()),
    **_unary("erf erfinv expm1 sgn sqrt", _NOT_COALESCED, no_gradient()),
    **_unary("angle", no_gradient("complex"), layouts=COMPRESSED),
    **_unary(
        "nan_to_num", _NOT_COALESCED, no_gradient(), layouts=(COO,), samples=with_replacements
    ),
    "square": Support(
        layouts=(COO,), refusals=(Refusal("bool", "can't be cast"), no_kernel("inplace"))
    ),
    "zeros_like": Support(samples=like),
    "empty_like": Support(samples=like),
    "randn_like": Support(layouts=COMPRESSED, samples=like),
    "ones_like": Support(
        layouts=COMPRESSED, samples=like, dense_equivalent=_where_stored(torch.ones_like)
    ),
    "full_like": Support(
        layouts=COMPRESSED, samples=like, dense_equivalent=_where_stored(torch.full_like)
    ),
    "zero_": Support(samples=one_operand),
    "fill": Support(
        layouts=COMPRESSED,
        samples=filled,
        dense_equivalent=lambda stored, x, value: torch.fill(x, value).masked_fill(~stored, 0),
    ),
    "add": Support(
        layouts=(COO, CSR, CSC), samples=with_alpha, result=sparse_if_all_are, refusals=_ADD
    ),
    "sub": Support(layouts=(COO,), samples=with_alpha, result=sparse_if_all_are, refusals=_ADD),
    "mul": Support(samples=two_operands, refusals=_MUL),
    **{
        name: Support(layouts=(COO,), samples=by_number, refusals=_DIV)
        for name in ("div", "div.trunc", "div.floor")
    },
    "floor_divide": Support(layouts=(COO,), samples=by_number, refusals=_DIV),
    "pow": Support(layouts=(COO,), samples=to_power, refusals=_POW),
}
