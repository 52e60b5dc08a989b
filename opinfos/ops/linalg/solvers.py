"""Solvers of linear systems, and inverses."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.layouts import BSR, CSR
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import ErrorSampler, Family, Function, Lacks, OpInfo
from opgrid.opinfos.core.recipes import Dense, Domain, Recipe, Shape, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.sparse_rules import (
    ErrorRule,
    SparseRules,
    as_dense,
    no_gradient,
    sparse_if_all_are,
)
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.calls import joined, listed, raises
from opgrid.opinfos.inputs.sparse.structures import PLAIN, Sparse, sparsified
from opgrid.opinfos.ops.linalg import algebra, valid_calls
from opgrid.opinfos.ops.linalg import known_matrices as known
from opgrid.opinfos.ops.linalg.algebra import adjoint, double, identity, triangle
from opgrid.opinfos.ops.linalg.family import (
    LAPACK_TYPES,
    STABLE,
    Calls,
    SolverCalls,
    linalg_family,
    scaled_by,
    zero_on_failure,
)
from opgrid.opinfos.ops.linalg.known_matrices import Matrices, general
from opgrid.opinfos.ops.products.sparse import MKL_ERRORS, matrix_structures


@dataclass(frozen=True)
class System:
    """`a @ x = b`, or `x @ a = b` unless it is `left`."""

    a: Array
    b: Array
    left: bool = True
    vectors: bool = False

    def solution(self) -> Array:
        a, b = double(self.a), double(self.b[..., None] if self.vectors else self.b)
        b = b[(None,) * (a.ndim - b.ndim)]  # or NumPy 1 may take it for vectors
        if self.vectors:
            return np.linalg.solve(a, b)[..., 0]
        if self.left:
            return np.linalg.solve(a, b)
        return adjoint(np.linalg.solve(adjoint(a), adjoint(b)))

    def error_scale(self) -> Array:
        """Rounding the matrix moves each vector of the solution by a few ULPs of this."""
        axis = -2 if self.left and not self.vectors else -1
        size = np.abs(self.solution()).max(axis, keepdims=True, initial=0)
        growth = algebra.condition(self.a)[..., None]
        return np.asarray(size * (growth if self.vectors else growth[..., None]))


def general_system(a: Array, b: Array, left: bool = True, check_errors: bool = False) -> System:
    return System(a, b, left, algebra.are_vectors(a, b))


def inversion(a: Array, check_errors: bool = False) -> System:
    return System(a, identity(a))


def triangular_system(
    a: Array, b: Array, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> System:
    return System(triangle(a, upper=upper, unit=unitriangular), b, left)


def triangular_solve_system(
    b: Array, a: Array, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> System:
    a = triangle(a, upper=upper, unit=unitriangular)
    return System(algebra.transposed(a) if transpose else a, b)


def cholesky_system(b: Array, factor: Array, upper: bool = False) -> System:
    lower = double(adjoint(np.triu(factor)) if upper else np.tril(factor))
    return System(lower @ adjoint(lower), b)


def cholesky_inversion(factor: Array, upper: bool = False) -> System:
    return cholesky_system(identity(factor), factor, upper)


def lu_system(packed: Array, pivots: Array, b: Array, left: bool = True, **options: bool) -> System:
    p, lower, upper = algebra.unpacked_lu(double(packed), pivots)
    a = p @ lower @ upper
    return System(adjoint(a) if options.get("adjoint") else a, b, left)


def lu_solve_system(b: Array, packed: Array, pivots: Array) -> System:
    return lu_system(packed, pivots, b)


def ldl_system(packed: Array, pivots: Array, b: Array, hermitian: bool = False) -> System:
    return System(algebra.unpacked_ldl(packed, pivots, hermitian=hermitian), b)


def tensor_inversion(a: Array, ind: int = 2) -> System:
    return inversion(a.reshape(math.prod(a.shape[:ind]), math.prod(a.shape[ind:])))


def tensor_system(a: Array, b: Array, dims: tuple[int, ...] = ()) -> System:
    moved = np.moveaxis(a, dims, range(-len(dims), 0))
    return System(moved.reshape(b.size, b.size), b.ravel(), vectors=True)


def _tensorinv(a: Array, ind: int = 2) -> Array:
    return tensor_inversion(a, ind).solution().reshape(a.shape[ind:] + a.shape[:ind])


def _tensorsolve(a: Array, b: Array, dims: tuple[int, ...] = ()) -> Array:
    """NumPy takes no negative axes."""
    return np.linalg.tensorsolve(double(a), double(b), [dim % a.ndim for dim in dims])


def _solution_and_matrix(b: Array, a: Array, **options: bool) -> tuple[Array, Array]:
    x = triangular_solve_system(b, a, **options).solution()
    return x, np.broadcast_to(a, x.shape[:-2] + a.shape[-2:])


def _solution_alone(b: torch.Tensor, a: torch.Tensor, **options: Any) -> torch.Tensor:
    """Without the second output, since a sparse call does not copy its coefficients."""
    return torch.triangular_solve(b, a, **options).solution


def _with_cholesky_factor(op: Function, *operands: torch.Tensor, upper: bool = False) -> Any:
    """A Cholesky factor stays triangular, with a real diagonal."""
    *others, factor = operands
    strict = factor.triu(1) if upper else factor.tril(-1)
    return op(*others, strict + torch.diag_embed(factor.diagonal(0, -2, -1).real), upper=upper)


def _with_right_hand_sides(family: Family, calls: SolverCalls) -> Family:
    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from calls.samples(op, dtype)
        if not op.lacks:  # only derivatives need it here, since the edge cases broadcast too
            yield calls.call(op, "broadcast", Matrices((2, 1, 2, 2)), (1, 3, 1))
        yield calls.call(op, "square-sides", Matrices((3, 3)), (3,))
        yield calls.call(op, "no-sides", Matrices((2, 2)), (0,))
        if calls.vectors:
            yield SampleInput("vector", *calls.operands(Matrices((3, 3)), rand(3)))
            yield SampleInput("vectors", *calls.operands(Matrices((2, 3, 3)), rand(2, 3)))

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from calls.edge_cases(op, dtype)
        for name, options in {"plain": {}, **calls.options}.items():
            yield calls.call(op, f"{name}/one-side", Matrices((9, 9)), (1,), **options)
            yield calls.call(op, f"{name}/many-sides", Matrices((5, 5)), (67,), **options)
            yield calls.call(op, f"{name}/one-matrix", Matrices((4, 4)), (2, 3, 2), **options)
            yield calls.call(op, f"{name}/crossed", Matrices((3, 1, 4, 4)), (1, 2, 2), **options)
            yield calls.call(op, f"{name}/shared-sides", Matrices((3, 2, 4, 4)), (3,), **options)

    errors = joined(calls.errors, calls.rhs_errors)
    return replace(family, samples=samples, edge_cases=edge_cases, errors=errors)


def _triangle(matrices: Matrices, upper: bool = True, **options: bool) -> Recipe:
    return known.triangular(matrices, upper=upper, unit=options.get("unitriangular", False))


_RIGHT = {"right": {"left": False}}
_UPPER = {"upper": {"upper": True}}
_TRIANGLES = {"lower": {"upper": False}, "unit": {"unitriangular": True}}
_LOWER_UNIT = {"upper": False, "unitriangular": True}

_GENERAL = SolverCalls(options=_RIGHT, vectors=True)
_SOLVE_TRIANGULAR = SolverCalls(
    lambda matrices, b, **options: (_triangle(matrices, **options), b),
    {**_TRIANGLES, **_RIGHT, "right-lower-unit": {"left": False, **_LOWER_UNIT}},
    one_triangle=True,
    casts=True,
)
_TRIANGULAR_SOLVE = SolverCalls(
    lambda matrices, b, **options: (b, _triangle(matrices, **options)),
    {
        **_TRIANGLES,
        "transpose": {"transpose": True},
        "transpose-lower-unit": {"transpose": True, **_LOWER_UNIT},
    },
    position=1,
    one_triangle=True,
)
_CHOLESKY = SolverCalls(
    lambda matrices, b, upper=False: (b, known.cholesky_factor(matrices, upper=upper)),
    _UPPER,
    position=1,
    one_triangle=True,
)
_CHOLESKY_INVERSE = Calls(
    lambda matrices, upper=False: (known.cholesky_factor(matrices, upper=upper),),
    _UPPER,
    one_triangle=True,
)
_LU = SolverCalls(
    lambda matrices, b, **options: (known.packed_lu(matrices), known.lu_pivots(matrices), b),
    {**_RIGHT, "adjoint": {"adjoint": True}, "right-adjoint": {"left": False, "adjoint": True}},
)
_LU_B_FIRST = SolverCalls(
    lambda matrices, b: (b, known.packed_lu(matrices), known.lu_pivots(matrices)), position=1
)
_LDL = SolverCalls(
    lambda matrices, b, hermitian=False: (
        known.packed_ldl(matrices, conjugate=hermitian),
        known.ldl_pivots(matrices),
        b,
    ),
    {"hermitian": {"hermitian": True}},
    one_triangle=True,
)


def _bad_pivots(op: OpInfo, dtype: torch.dtype, b_first: bool = False) -> Iterator[ErrorInput]:
    """LAPACK would follow them out of the matrix."""
    cases = {
        "pivot-zero": (values([0, 2, 3]).of(torch.int32), "[Pp]ivot"),
        "pivot-too-high": (values([1, 2, 4]).of(torch.int32), "[Pp]ivot"),
        "too-few-pivots": (values([1, 2]).of(torch.int32), "[Pp]ivots"),
        "float-pivots": (values([1, 2, 3]).of(torch.float32), "int32|integers"),
    }
    for label, (pivots, message) in cases.items():
        matrix, b = general(Matrices((3, 3))), rand(3, 2)
        yield raises(label, message, *((b, matrix, pivots) if b_first else (matrix, pivots, b)))


def _dominant_diagonal(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
    """Each triangle is well conditioned. The zeros are the same for any seed, and fit blocks."""
    size = shape[0]
    apart = np.subtract.outer(np.arange(size) // 2, np.arange(size) // 2)
    zeros = (apart % 3 == 1) | (np.arange(size) == 3)
    matrix = np.where(zeros, 0, Domain(-1, 1).draw(rng, shape, dtype) / max(size, 1))
    return np.asarray(matrix + np.diag(Domain(1, 3).draw(rng, (size,), dtype)))


def _sparse_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    """The other triangle is stored too, and must be ignored."""
    for name, structure in matrix_structures(layout, dtype).items():
        if structure.density != PLAIN.density or structure.empty_edges or structure.planted:
            continue  # the diagonal decides the pattern
        size, columns = structure.shape
        if columns <= 1:
            continue  # it differs from the plain one in its columns alone
        square, b = replace(structure, shape=(size, size)), rand(size, 3)
        matrix = sparsified(Dense(square.shape, _dominant_diagonal), layout, square)
        yield SampleInput((name,), b, matrix)
        if structure == PLAIN or structure.transposed_values:
            yield SampleInput((name, "lower"), b, matrix, upper=False)
            yield SampleInput((name, "transpose"), b, matrix, transpose=True)
        if structure == PLAIN:
            yield SampleInput((name, "lower", "transpose"), b, matrix, upper=False, transpose=True)
            yield SampleInput((name, "unit"), b, matrix, unitriangular=True)
            nothing = Sparse(layout, replace(square, density=0))
            yield SampleInput(("no-elements", "unit"), b, nothing, unitriangular=True)
            yield SampleInput((name, "one-column"), rand(size, 1), matrix)
            for step in (*[memory.conjugate] * dtype.is_complex, memory.transposed, memory.gapped):
                yield SampleInput((name, step.__name__), b.then(step), matrix)


def _unflattened(*shape: int) -> Recipe:
    """A square matrix, with its rows and columns each split into several dimensions."""
    size = math.isqrt(math.prod(shape))
    return general(Matrices((size, size))).then(lambda matrix: matrix.reshape(shape))


def _solver(
    name: str,
    calls: Calls,
    system: Callable[..., System],
    errors: ErrorSampler | None = None,
    differentiated: Function | None = None,
) -> OpInfo:
    """The reference, the bound and what counts as singular all follow from the system."""
    family = replace(calls, inverted=lambda *args, **kwargs: system(*args, **kwargs).a).family()
    return OpInfo(
        name,
        family=_with_right_hand_sides(family, calls) if isinstance(calls, SolverCalls) else family,
        dtypes=LAPACK_TYPES,
        reference=lambda *args, **kwargs: system(*args, **kwargs).solution(),
        accuracy=scaled_by(lambda *args, **kwargs: system(*args, **kwargs).error_scale()),
        errors=errors,
        differentiated=differentiated,
    )


def _ex_form(name: str, calls: Calls, system: Callable[..., System]) -> OpInfo:
    """It reports a zero pivot in `info`, and goes on with the batch."""

    def nonsingular(*args: Any, **kwargs: Any) -> tuple[System, Array]:
        equations = system(*args, **kwargs)
        info = algebra.lu_factor(equations.a)[2]
        failed = (info != 0)[..., None, None]
        if failed.any():
            a = np.where(failed, identity(equations.a), equations.a)
            equations = replace(equations, a=a, b=np.where(failed, 0, equations.b))
        return equations, info

    def reference(*args: Any, **kwargs: Any) -> tuple[Array, Array]:
        equations, info = nonsingular(*args, **kwargs)
        return equations.solution(), info

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield calls.call(op, "zero-line", Matrices((3, 4, 4), zero_line=True))
        yield calls.call(op, "checked", Matrices((3, 3)), check_errors=True)

    return replace(
        _solver(name, calls, system),
        reference=reference,
        result=lambda dtype: (dtype, torch.int32),
        accuracy=scaled_by(lambda *args, **kwargs: nonsingular(*args, **kwargs)[0].error_scale()),
        canonical=zero_on_failure,
        edge_cases=edge_cases,
        errors=calls.singular_errors("singular", check_errors=True),
    )


def _tensor_family(system: Callable[..., System], *samples: SampleInput) -> Family:
    family = linalg_family(listed(*samples), lambda *args, **kwargs: system(*args, **kwargs).a)
    accuracy = replace(
        STABLE,
        scale=lambda *args, **kwargs: system(*args, **kwargs).error_scale().max(initial=0),
        growth=lambda sample: sample.input.numel() ** 0.25,
    )
    return replace(family, accuracy=accuracy)


OPS = (
    replace(
        _solver("linalg.inv", Calls(), inversion),
        aliases=("inverse",),
        errors=Calls().singular_errors("diagonal element 2 is zero"),
    ),
    _ex_form("linalg.inv_ex", Calls(), inversion),
    _solver("linalg.solve", _GENERAL, general_system, errors=_GENERAL.singular_errors("singular")),
    _ex_form("linalg.solve_ex", _GENERAL, general_system),
    replace(
        _solver("linalg.solve_triangular", _SOLVE_TRIANGULAR, triangular_system),
        kwargs={"upper": True},
    ),
    replace(
        _solver("triangular_solve", _TRIANGULAR_SOLVE, triangular_solve_system),
        reference=_solution_and_matrix,
        result=lambda dtype: (dtype, dtype),
        accuracy=scaled_by(
            lambda b, a, **options: (triangular_solve_system(b, a, **options).error_scale(), 0)
        ),
        layouts=(CSR, BSR),
        sparse=SparseRules(
            samples=_sparse_samples,
            result=sparse_if_all_are,
            errors=(
                ErrorRule("bsr unit !no-elements", "without blocksize argument"),
                no_gradient(),
                *MKL_ERRORS,
            ),
            dense_equivalent=as_dense(_solution_alone),
        ),
    ),
    _solver("cholesky_solve", _CHOLESKY, cholesky_system, differentiated=_with_cholesky_factor),
    _solver(
        "cholesky_inverse",
        _CHOLESKY_INVERSE,
        cholesky_inversion,
        differentiated=_with_cholesky_factor,
        errors=listed(raises("singular", "element 2 is zero", values([[1, 0], [1, 0]]))),
    ),
    _solver("linalg.lu_solve", _LU, lu_system, errors=_bad_pivots),
    _solver("lu_solve", _LU_B_FIRST, lu_solve_system, errors=partial(_bad_pivots, b_first=True)),
    replace(
        _solver("linalg.ldl_solve", _LDL, ldl_system), errors=_bad_pivots, lacks=Lacks.DERIVATIVES
    ),
    OpInfo(
        "linalg.tensorinv",
        dtypes=LAPACK_TYPES,
        reference=_tensorinv,
        family=_tensor_family(
            tensor_inversion,
            SampleInput("plain", _unflattened(2, 3, 3, 2)),
            SampleInput("matrix", _unflattened(3, 3), ind=1),
            SampleInput("one-first", _unflattened(4, 2, 2), ind=1),
            SampleInput("three-first", _unflattened(2, 1, 2, 4), ind=3),
        ),
        edge_cases=listed(SampleInput("blocked", _unflattened(7, 10, 5, 2, 7))),
        valid_calls=valid_calls.TENSORINV,
        errors=listed(
            raises("not-square", "prod", rand(2, 3, 4)),
            raises("ind-zero", "strictly positive", rand(2, 2), ind=0),
            raises("singular", "singular", values([[1, 0], [1, 0]]), ind=1),
        ),
    ),
    OpInfo(
        "linalg.tensorsolve",
        dtypes=LAPACK_TYPES,
        reference=_tensorsolve,
        family=_tensor_family(
            tensor_system,
            SampleInput("plain", _unflattened(2, 3, 3, 2), rand(2, 3)),
            SampleInput("matrix", _unflattened(3, 3), rand(3)),
            SampleInput("vector", _unflattened(4, 2, 2), rand(4)),
            SampleInput(
                "dims",
                _unflattened(6, 2, 3).then(lambda a: a.permute(2, 0, 1).contiguous()),
                rand(6),
                dims=(2, 0),
            ),
        ),
        edge_cases=listed(SampleInput("blocked", _unflattened(7, 10, 5, 2, 7), rand(7, 10))),
        valid_calls=valid_calls.TENSORSOLVE,
        errors=listed(
            raises("not-square", "prod", rand(2, 3, 4), rand(2, 3)),
            raises("singular", "singular", values([[1, 0], [1, 0]]), rand(2)),
        ),
    ),
)
