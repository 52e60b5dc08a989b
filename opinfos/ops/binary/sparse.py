"""The sparse samples of functions of two operands, and the sparse rules of arithmetic."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.layouts import COMPRESSED, COO, CSR, SPARSE
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.recipes import Domain, SameAs, rand, values
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.sparse_rules import (
    ErrorRule,
    SparseRules,
    no_dtype,
    no_gradient,
    no_kernel,
    sparse_if_all_are,
    through_coo,
)
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.sparse.structures import (
    PLAIN,
    THOROUGH_DTYPES,
    Sparse,
    Structure,
    structures,
)


def two_operands(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    """Each structure with a sparse, a dense and a scalar operand."""
    left, right = op.domain(0), op.domain(1)
    for name, structure in structures(layout, dtype).items():
        first, second = Sparse(layout, structure, left), Sparse(layout, structure, right)
        # Finite, since an element that is not stored stays zero when it is multiplied by infinity.
        other = replace(structure, pattern=1, planted=())
        if not all(map(math.isfinite, structure.planted)):
            other = replace(other, density=1)
        yield SampleInput((name, "sparse"), first, Sparse(layout, other, right))
        yield SampleInput((name, "dense"), first, rand(*structure.size, domain=right))
        yield SampleInput((name, "dense-first"), rand(*structure.size, domain=left), second)
        yield SampleInput((name, "number"), first, _number(dtype))
    yield from _other_operands(dtype, layout, left, right)


def _other_operands(
    dtype: torch.dtype, layout: torch.layout, left: Domain, right: Domain
) -> Iterator[SampleInput]:
    first, second = Sparse(layout, PLAIN, left), Sparse(layout, PLAIN, right)
    rows, columns = PLAIN.shape

    def with_sparse(tag: str, structure: Structure, its_layout: torch.layout) -> SampleInput:
        return SampleInput(("plain", "sparse", tag), first, Sparse(its_layout, structure, right))

    yield with_sparse("same-pattern", PLAIN, layout)
    yield SampleInput(("plain", "scalar"), first, values(_number(dtype)))
    fraction = 0.25 + 2j if dtype.is_complex else 0.25
    yield SampleInput(("plain", "number", "fraction"), first, fraction)
    if dtype not in THOROUGH_DTYPES:
        return
    yield SampleInput(("plain", "sparse", "self"), first, SameAs())
    yield SampleInput(("plain", "number", "zero"), first, 0)
    other = Structure(pattern=1)
    yield with_sparse("no-elements", Structure(density=0), layout)
    yield with_sparse("other-layout", other, CSR if layout == COO else COO)
    if layout == COO:
        yield with_sparse("one-uncoalesced", replace(other, duplicates=True, unsorted=True), layout)
        uncoalesced = Sparse(layout, Structure(duplicates=True))
        yield SampleInput(("uncoalesced", "sparse", "self"), uncoalesced, SameAs())
        yield with_sparse("one-zero-dim", Structure(shape=()), layout)
        yield with_sparse("one-row", Structure(shape=(1, columns)), layout)
        yield with_sparse("one-hybrid", Structure(shape=(rows,), dense=(columns,)), layout)
    else:
        yield with_sparse("one-int32", replace(other, index_dtype=torch.int32), layout)
    narrow = Sparse(layout, other, right).of(torch.int16)
    yield SampleInput(("plain", "sparse", "other-dtype"), first, narrow)
    yield SampleInput(("plain", "scalar-first"), values(_number(dtype)), second)
    dense, stack = rand(rows, columns, domain=right), rand(2, rows, columns, domain=right)
    yield SampleInput(("plain", "dense", "other-dtype"), first, dense.of(torch.int16))
    yield SampleInput(("plain", "dense", "row"), first, rand(columns, domain=right))
    yield SampleInput(("plain", "dense", "column"), first, rand(rows, 1, domain=right))
    yield SampleInput(("plain", "dense", "gapped"), first, dense.then(memory.gapped))
    if dtype.is_complex:
        conjugate = dense.then(memory.conjugate)
        yield SampleInput(("plain", "dense", "conjugate"), first, conjugate)
        yield SampleInput(("plain", "dense-first", "conjugate"), conjugate, first)
    yield SampleInput(("plain", "dense", "stack"), first, stack)
    transposed = rand(rows, columns, domain=left).then(memory.transposed)
    yield SampleInput(("plain", "dense-first", "transposed"), transposed, second)
    yield SampleInput(("plain", "dense-first", "gapped"), dense.then(memory.gapped), first)
    yield SampleInput(("plain", "dense-first", "row"), rand(columns, domain=left), first)
    thin = Sparse(layout, Structure(shape=(1, columns), block=(1, 1)), left)
    yield SampleInput(("single-row", "dense", "stretching"), thin, dense)
    if layout == COO:
        hybrid = Sparse(layout, Structure(dense=(2,)), left)
        block, column = rand(rows, columns, 2, domain=right), rand(rows, columns, 1, domain=right)
        transposed = block.then(memory.transposed)
        yield SampleInput(("hybrid", "dense-first", "transposed"), transposed, hybrid)
        yield SampleInput(("hybrid", "dense", "column"), hybrid, column)
        yield SampleInput(("hybrid", "dense", "row"), hybrid, rand(2, domain=right))
        hybrid = Sparse(layout, Structure(dense=(1,)), left)
        yield SampleInput(("hybrid", "dense", "stretching"), hybrid, block)
        uncoalesced = Sparse(layout, Structure(duplicates=True), left)
        yield SampleInput(("uncoalesced", "dense", "stack"), uncoalesced, stack)


def _with_alpha(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    first, dense = Sparse(layout), rand(*PLAIN.shape)
    pairs = {
        "sparse": (first, Sparse(layout, Structure(pattern=1))),
        "dense": (first, dense),
        "dense-first": (dense, first),
    }
    alphas: dict[str, complex] = {"alpha": 2, "alpha-zero": 0}
    if is_inexact(dtype):
        alphas["alpha-fraction"] = -0.25 + 2j if dtype.is_complex else -0.25
    for other, operands in pairs.items():
        for tag, alpha in alphas.items():
            yield SampleInput(("plain", other, tag), *operands, alpha=alpha)
    yield from two_operands(op, dtype, layout)
    # Each of these has a loop of its own.
    for name in ("no-elements", "hybrid", "uncoalesced", "strided-values", "int32-indices"):
        if structure := structures(layout, dtype).get(name):
            dense, second = rand(*structure.size), Sparse(layout, structure)
            first = Sparse(layout, replace(structure, pattern=1, density=PLAIN.density))
            yield SampleInput((name, "sparse", "alpha"), first, second, alpha=2)
            yield SampleInput((name, "dense-first", "alpha"), dense, second, alpha=2)


def _by_number(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    """For a division or a power, which keeps zeros only if its second operand is one number."""
    domain = op.domain()
    for name, structure in structures(layout, dtype).items():
        yield SampleInput((name, "number"), Sparse(layout, structure, domain), _number(dtype))
    first = Sparse(layout, PLAIN, domain)
    yield SampleInput(("plain", "scalar"), first, values(_number(dtype)))
    if dtype in THOROUGH_DTYPES:
        yield SampleInput(("plain", "sparse"), first, first)
        yield SampleInput(("plain", "dense"), first, rand(*PLAIN.shape))
        yield SampleInput(("plain", "dense-first"), rand(*PLAIN.shape), first)
    if is_inexact(dtype):
        yield SampleInput(("plain", "number", "negative"), first, -2)
        yield SampleInput(("plain", "number", "fraction"), first, 0.5)


def _to_power(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    yield from _by_number(op, dtype, layout)
    yield SampleInput(("plain", "number", "zero"), Sparse(layout), 0)


def _number(dtype: torch.dtype) -> int:
    return True if dtype == torch.bool else 3


_ADD_ERRORS = (
    ErrorRule("coo dense|number|scalar", r"add\(sparse, dense\) is not supported"),
    ErrorRule("number|scalar|scalar-first|row|column|stack|stretching", "to have same size"),
    ErrorRule("one-row|one-zero-dim", "expected sizes of 'self' and 'other' to match"),
    ErrorRule("one-hybrid", "to have same density"),
    ErrorRule("coo other-layout", "only supported by strided tensors|unsupported tensor layout"),
    ErrorRule("csc sparse !self", "expected sparse row compressed tensor layout"),
    ErrorRule("csr sparse other-dtype", "expected scalar type"),
    ErrorRule("inplace compressed dense", "tensors do not have is_contiguous"),
    ErrorRule("inplace compressed transposed|gapped", "out argument must be contiguous"),
    ErrorRule("vast csr !self", "too large to fit into a MKL_INT"),
    no_gradient("csc self"),
    no_dtype("coo sparse bool|float16 !no-elements"),
    no_dtype("csr sparse bool|integer|half !no-elements"),
)
_NOT_CSR = "Expected result Tensor to be of format CSR"
_NOT_A_NUMBER = "sparse|dense|dense-first"
_MUL_ERRORS = (
    ErrorRule("coo other-layout", _NOT_CSR),
    ErrorRule(f"csc {_NOT_A_NUMBER}", _NOT_CSR),
    ErrorRule("blocked dense-first", _NOT_CSR),
    ErrorRule("blocked sparse|dense", r"expected sparse compressed \(non-block\)"),
    ErrorRule("one-row", "expects sparse inputs with equal dimensionality"),
    ErrorRule("one-hybrid", "expected 1 dims but tensor has 2"),
    ErrorRule("csr row|column|stack|stretching", "operands have incompatible sizes"),
    ErrorRule("inplace csr dense-first", _NOT_CSR),
    ErrorRule("out csc|blocked", _NOT_CSR),
    ErrorRule("out csr number|scalar|scalar-first", "operands have incompatible sizes"),
    no_gradient("coo row|stack !hybrid"),
    no_gradient("csr dense|dense-first|other-layout !other-dtype"),
    no_gradient("csc|blocked scalar|scalar-first"),
    through_coo(f"csr batched {_NOT_A_NUMBER}"),
    no_dtype("coo bool sparse !no-elements|uncoalesced"),
    no_dtype(f"csr bool {_NOT_A_NUMBER} !no-elements"),
)

# `promotes` leaves out the pairs whose result would not be sparse, which torch rejects.
SUB = SparseRules(
    samples=_with_alpha,
    result=sparse_if_all_are,
    errors=_ADD_ERRORS,
    keeps_shape=True,
    promotes=(("sparse", "sparse"), ("dense", "sparse")),
)
ADD = replace(SUB, meta=SPARSE)
MUL = SparseRules(
    errors=_MUL_ERRORS,
    meta=COMPRESSED,
    keeps_shape=True,
    promotes=(*SUB.promotes, ("sparse", "dense"), ("sparse", "number")),
)
ROUNDED_DIV = SparseRules(
    samples=_by_number,
    errors=(
        ErrorRule(_NOT_A_NUMBER, "division requires a scalar or zero-dim dense tensor divisor"),
    ),
)
DIV = replace(ROUNDED_DIV, promotes=(("sparse", "number"),))
POW = SparseRules(
    samples=_to_power,
    errors=(
        no_kernel("!number"),
        no_kernel("inplace"),
        ErrorRule("zero", "cannot raise to zeroth power"),
    ),
)
