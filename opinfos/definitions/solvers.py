"""Solvers of linear systems, and inverses."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.families.linalg import (
    LAPACK_TYPES,
    STABLE,
    Calls,
    scaled_by,
    singular_matrix,
    zero_where_failed,
)
from opgrid.opinfos.families.lines import joined
from opgrid.opinfos.families.solvers import Sides
from opgrid.opinfos.inputs import known_matrices as known
from opgrid.opinfos.inputs.known_matrices import Matrices, general
from opgrid.opinfos.inputs.listing import listed, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, Function, Lacks, OpInfo
from opgrid.opinfos.recipes import Recipe, rand, values
from opgrid.opinfos.references import systems
from opgrid.opinfos.references.systems import System
from opgrid.opinfos.samples import ErrorInput, SampleInput

Posed = Callable[..., System]  # from the reference's arguments


def _inverse(name: str, posed: Posed, calls: Calls, **fields: Any) -> OpInfo:
    """The reference, the bound and what counts as singular all follow from the system."""
    calls = replace(calls, inverted=lambda *args, **kwargs: posed(*args, **kwargs).a)
    usual: dict[str, Any] = {
        "reference": lambda *args, **kwargs: posed(*args, **kwargs).solution(),
        "accuracy": scaled_by(lambda *args, **kwargs: posed(*args, **kwargs).uncertainty()),
    }
    return OpInfo(name, family=calls.family(), dtypes=LAPACK_TYPES, **usual | fields)


def _solver(name: str, posed: Posed, sides: Sides, calls: Calls, **fields: Any) -> OpInfo:
    for key in ("samples", "edge_cases", "errors"):
        fields[key] = joined(getattr(sides, key), fields.get(key, listed()))
    return _inverse(name, posed, calls, **fields)


def _with_info(posed: Posed, calls: Calls) -> dict[str, Any]:
    """The fields of an `_ex` form, which reports a zero pivot and goes on with the batch."""

    def repaired(*args: Any, **kwargs: Any) -> tuple[System, Array]:
        system = posed(*args, **kwargs)
        info = systems.zero_pivot(system.a)
        failed = (info != 0)[..., None, None]
        if failed.any():
            a = np.where(failed, systems.identity(system.a), system.a)
            system = replace(system, a=a, b=np.where(failed, 0, system.b))
        return system, info

    def reference(*args: Any, **kwargs: Any) -> tuple[Array, Array]:
        system, info = repaired(*args, **kwargs)
        return system.solution(), info

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield calls.call(op, "zero-line", Matrices((3, 4, 4), zero_line=True))
        yield calls.call(op, "checked", Matrices((3, 3)), check_errors=True)

    return {
        "reference": reference,
        "result": lambda dtype: (dtype, torch.int32),
        "accuracy": scaled_by(lambda *args, **kwargs: repaired(*args, **kwargs)[0].uncertainty()),
        "canonical": zero_where_failed,
        "edge_cases": edge_cases,
        "errors": singular_matrix(calls, "singular", check_errors=True),
    }


_RIGHT = {"right": {"left": False}}
_UPPER = {"upper": {"upper": True}}

_GENERAL = Sides(lambda matrices, b, **options: (general(matrices), b), _RIGHT, vectors=True)


def _triangle(matrices: Matrices, upper: bool = True, **options: bool) -> Recipe:
    return known.triangular(matrices, upper=upper, unit=options.get("unitriangular", False))


_TRIANGULAR = Sides(
    lambda matrices, b, **options: (_triangle(matrices, **options), b),
    {
        "lower": {"upper": False},
        "unit": {"unitriangular": True},
        **_RIGHT,
        "right-lower-unit": {"left": False, "upper": False, "unitriangular": True},
    },
)
_TRANSPOSABLE = Sides(
    lambda matrices, b, **options: (b, _triangle(matrices, **options)),
    {
        "lower": {"upper": False},
        "unit": {"unitriangular": True},
        "transpose": {"transpose": True},
        "transpose-lower-unit": {"transpose": True, "upper": False, "unitriangular": True},
    },
)


def _solution_and_matrix(b: Array, a: Array, **options: bool) -> tuple[Array, Array]:
    x = systems.transposable_system(b, a, **options).solution()
    return x, np.broadcast_to(a, x.shape[:-2] + a.shape[-2:])


_CHOLESKY = Sides(
    lambda matrices, b, upper=False: (b, known.cholesky_factor(matrices, upper=upper)), _UPPER
)


def _of_a_factor(op: Function, *operands: torch.Tensor, upper: bool = False) -> Any:
    """A Cholesky factor stays triangular, with a real diagonal."""
    *others, factor = operands
    strict = factor.triu(1) if upper else factor.tril(-1)
    return op(*others, strict + torch.diag_embed(factor.diagonal(0, -2, -1).real), upper=upper)


_LU = Sides(
    lambda matrices, b, **options: (known.packed_lu(matrices), known.swaps(matrices), b),
    {**_RIGHT, "adjoint": {"adjoint": True}, "right-adjoint": {"left": False, "adjoint": True}},
)
_OLD_LU = Sides(lambda matrices, b: (b, known.packed_lu(matrices), known.swaps(matrices)), {})
_LDL = Sides(
    lambda matrices, b, hermitian=False: (
        known.packed_ldl(matrices, conjugate=hermitian),
        known.block_swaps(matrices),
        b,
    ),
    {"hermitian": {"hermitian": True}},
)


def _bad_pivots(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    """LAPACK would follow them out of the matrix."""
    cases = {
        "pivot-zero": (values([0, 2, 3]).of(torch.int32), "[Pp]ivot"),
        "pivot-too-high": (values([1, 2, 4]).of(torch.int32), "[Pp]ivot"),
        "too-few-pivots": (values([1, 2]).of(torch.int32), "[Pp]ivots"),
        "float-pivots": (values([1, 2, 3]).of(torch.float32), "int32|integers"),
    }
    for label, (pivots, message) in cases.items():
        matrix, b = general(Matrices((3, 3))), rand(3, 2)
        operands = (b, matrix, pivots) if op.name == "lu_solve" else (matrix, pivots, b)
        yield ErrorInput(SampleInput(label, *operands), RuntimeError, message)


def _folded(*shape: int) -> Recipe:
    """A square matrix, with its rows and columns each split into several dimensions."""
    size = math.isqrt(math.prod(shape))
    return general(Matrices((size, size))).then(lambda matrix: matrix.reshape(shape))


def _tensor_inversion(a: Array, ind: int = 2) -> System:
    return systems.inversion(a.reshape(math.prod(a.shape[:ind]), math.prod(a.shape[ind:])))


def _tensor_system(a: Array, b: Array, dims: tuple[int, ...] = ()) -> System:
    moved = np.moveaxis(a, dims, range(-len(dims), 0))
    return System(moved.reshape(b.size, b.size), b.ravel(), vectors=True)


def _of_tensors(name: str, posed: Posed, numpy: Function, **fields: Any) -> OpInfo:
    inverted = Calls(inverted=lambda *args, **kwargs: posed(*args, **kwargs).a)
    return OpInfo(
        name,
        family=Family(
            "linalg", accuracy=STABLE, samples=fields.pop("samples"), well_posed=inverted.well_posed
        ),
        dtypes=LAPACK_TYPES,
        reference=numpy,
        accuracy=replace(
            STABLE,
            scale=lambda *args, **kwargs: posed(*args, **kwargs).uncertainty().max(initial=0),
            growth=lambda sample: sample.input.numel() ** 0.25,
        ),
        **fields,
    )


_triangular_calls = partial(Sides.calls, one_triangle=True)

OPS = (
    _inverse(
        "linalg.inv",
        systems.inversion,
        Calls(),
        aliases=("inverse",),
        errors=singular_matrix(Calls(), "diagonal element 2 is zero"),
    ),
    _inverse("linalg.inv_ex", systems.inversion, Calls(), **_with_info(systems.inversion, Calls())),
    _solver(
        "linalg.solve",
        systems.general_system,
        _GENERAL,
        _GENERAL.calls(),
        errors=singular_matrix(_GENERAL.calls(), "singular"),
    ),
    _solver(
        "linalg.solve_ex",
        systems.general_system,
        _GENERAL,
        _GENERAL.calls(),
        **_with_info(systems.general_system, _GENERAL.calls()),
    ),
    _solver(
        "linalg.solve_triangular",
        systems.triangular_system,
        _TRIANGULAR,
        _triangular_calls(_TRIANGULAR),
        kwargs={"upper": True},
    ),
    _solver(
        "triangular_solve",
        systems.transposable_system,
        _TRANSPOSABLE,
        _triangular_calls(_TRANSPOSABLE, position=1),
        reference=_solution_and_matrix,
        result=lambda dtype: (dtype, dtype),
        accuracy=scaled_by(
            lambda b, a, **options: (systems.transposable_system(b, a, **options).uncertainty(), 0)
        ),
    ),
    _solver(
        "cholesky_solve",
        systems.cholesky_system,
        _CHOLESKY,
        _triangular_calls(_CHOLESKY, position=1),
        differentiated=_of_a_factor,
    ),
    _inverse(
        "cholesky_inverse",
        lambda factor, upper=False: systems.cholesky_system(
            systems.identity(factor), factor, upper
        ),
        Calls(
            lambda matrices, upper=False: (known.cholesky_factor(matrices, upper=upper),),
            _UPPER,
            one_triangle=True,
        ),
        differentiated=_of_a_factor,
        errors=listed(refused("singular", "element 2 is zero", values([[1, 0], [1, 0]]))),
    ),
    _solver("linalg.lu_solve", systems.lu_system, _LU, _LU.calls(), errors=_bad_pivots),
    _solver(
        "lu_solve",
        lambda b, packed, pivots: systems.lu_system(packed, pivots, b),
        _OLD_LU,
        _OLD_LU.calls(position=1),
        errors=_bad_pivots,
    ),
    _solver(
        "linalg.ldl_solve",
        systems.ldl_system,
        _LDL,
        _triangular_calls(_LDL),
        lacks=Lacks.DERIVATIVES,
        errors=_bad_pivots,
    ),
    _of_tensors(
        "linalg.tensorinv",
        _tensor_inversion,
        lambda a, ind=2: np.linalg.tensorinv(systems.double(a), ind),
        samples=listed(
            SampleInput("plain", _folded(2, 3, 3, 2)),
            SampleInput("matrix", _folded(3, 3), ind=1),
            SampleInput("one-first", _folded(4, 2, 2), ind=1),
            SampleInput("three-first", _folded(2, 1, 2, 4), ind=3),
        ),
        edge_cases=listed(SampleInput("blocked", _folded(7, 10, 5, 2, 7))),
        errors=listed(
            refused("not-square", "prod", rand(2, 3, 4)),
            refused("ind-zero", "strictly positive", rand(2, 2), ind=0),
            refused("singular", "singular", values([[1, 0], [1, 0]]), ind=1),
        ),
    ),
    _of_tensors(
        "linalg.tensorsolve",
        _tensor_system,
        lambda a, b, dims=None: np.linalg.tensorsolve(systems.double(a), systems.double(b), dims),
        samples=listed(
            SampleInput("plain", _folded(2, 3, 3, 2), rand(2, 3)),
            SampleInput("matrix", _folded(3, 3), rand(3)),
            SampleInput("vector", _folded(4, 2, 2), rand(4)),
            SampleInput(
                "dims",
                _folded(6, 2, 3).then(lambda a: a.permute(2, 0, 1).contiguous()),
                rand(6),
                dims=(2, 0),
            ),
        ),
        edge_cases=listed(SampleInput("blocked", _folded(7, 10, 5, 2, 7), rand(7, 10))),
        errors=listed(
            refused("not-square", "prod", rand(2, 3, 4), rand(2, 3)),
            refused("singular", "singular", values([[1, 0], [1, 0]]), rand(2)),
        ),
    ),
)
