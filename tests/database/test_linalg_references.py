"""The references and identities of linear algebra accept any right answer, and no wrong one."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from opgrid.harness.checks.autograd.gradcheck import check_backward
from opgrid.harness.checks.dense.memory import check_memory
from opgrid.harness.checks.dense.not_finite import check_not_finite
from opgrid.harness.checks.dense.reference import check_reference
from opgrid.harness.execution.sample_runner import run_check
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.numerics import to_tensor
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.database import op_db
from opgrid.opinfos.ops.linalg import algebra, decompositions, least_squares, matrix_functions
from opgrid.opinfos.ops.linalg.known_matrices import Matrices

OPS = {op.full_name: op for op in op_db if op.family.name == "linalg"}


def sample_of(name, label="plain", dtype=torch.float32):
    return next(each for each in OPS[name].reference_inputs("cpu", dtype) if each.label == label)


def changed(name, change):
    return replace(OPS[name], function=lambda *args, **kwargs: change(*OPS[name](*args, **kwargs)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("shape", [(5, 5), (2, 7, 4), (4, 7)])
@pytest.mark.parametrize("fill", [None, 0, 1e-5])
def test_matrices_have_their_condition_number(shape, fill, dtype):
    drawn = Matrices(shape, condition=300, fill=fill).draw(np.random.default_rng(0), dtype)
    assert drawn.shape == shape
    assert np.linalg.cond(drawn) == pytest.approx(300)


def test_known_values():
    p, lower, upper = algebra.unpacked_lu(np.array([[4, 2], [0.5, 3]]), np.array([2, 2]))
    assert (p @ lower @ upper).tolist() == [[2, 4], [4, 2]]
    packed = np.array([[2.0, 9], [3, 5]])
    for pivots, matrix in {(2, 2): [[23, 6], [6, 2]], (-2, -2): [[2, 3], [3, 5]]}.items():
        assert algebra.unpacked_ldl(packed, np.array(pivots), hermitian=False).tolist() == matrix
    reflection = decompositions.householder_product(np.array([[7.0], [1]]), np.array([1.0]))
    assert reflection.tolist() == [[0], [-1]]
    rotation = matrix_functions.matrix_exp(np.array([[0.0, -5], [5, 0]]))
    assert rotation[:, 0] == pytest.approx([math.cos(5), math.sin(5)], abs=1e-13)
    x, residuals, rank, _ = least_squares.least_squares(
        np.ones((2, 1)), np.array([1.0, 3]), None, "gelsd"
    )
    assert (x.item(), residuals.item(), rank) == pytest.approx((2, 2, 1))


@pytest.mark.parametrize("pivots", [[0, 2], [2, 1], [1, 3], [-1, -2], [1, -2], [-2, 2]])
def test_pivots_that_sytrf_cannot_give(pivots):
    assert not algebra.are_ldl_pivots(np.array(pivots))


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if op.identities])
def test_the_lapack_of_numpy_satisfies_the_identities(name):
    op = OPS[name]

    def other_library(*args, **kwargs):
        call = SampleInput("", *args, **kwargs)
        pairs = zip(
            reference.expected_values(op, call), reference.result_dtypes(op, call), strict=True
        )
        return tuple(to_tensor(numbers, dtype, "cpu") for numbers, dtype in pairs)

    samples = op.reference_inputs("cpu", torch.complex128)
    run_check(check_reference, replace(op, function=other_library), samples)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("linalg.qr", lambda q, r: (-q, -r)),
        ("linalg.svd", lambda u, s, vh: (-u, s, -vh)),
        ("linalg.eig", lambda values, vectors: (values.flip(-1), 1j * vectors.flip(-1))),
    ],
)
def test_other_signs_phases_and_orders_are_right(name, change):
    check_reference(changed(name, change), sample_of(name))


@pytest.mark.parametrize(
    ("name", "change", "claim"),
    [
        ("linalg.qr", lambda q, r: (2 * q, r / 2), "Q is orthonormal"),
        ("linalg.qr", lambda q, r: (q, r * 1.0001), "Q R = A"),
        ("linalg.qr", lambda q, r: (q, r + 1e-30), "R is triangular"),
        ("linalg.svd", lambda u, s, vh: (u.flip(-1), s.flip(-1), vh.flip(-2)), "S is sorted"),
        ("linalg.svd", lambda u, s, vh: (u, s, vh.mT), "U S V"),
        ("linalg.eigh", lambda values, vectors: (values, vectors * math.nan), "V is orthonormal"),
        ("linalg.eigh", lambda values, vectors: (values, vectors.flip(-1)), "A V = V L"),
        ("linalg.eig", lambda values, vectors: (values[[0] * 4], vectors[:, [0] * 4]), "L has the"),
        ("linalg.eig", lambda values, vectors: (values, 2 * vectors), "length 1"),
        ("linalg.lu", lambda p, lower, upper: (p.flip(0), lower, upper), "P L U = A"),
        ("linalg.lu_factor", lambda packed, pivots: (packed, pivots * 0), "swapped with one below"),
        ("linalg.ldl_factor", lambda packed, pivots: (packed * 1.0001, pivots), "L D L"),
        ("geqrf", lambda packed, factors: (packed, factors * 1.0001), "Q is orthonormal"),
    ],
)
def test_a_broken_identity_is_named(name, change, claim):
    with pytest.raises(WrongResult, match=claim):
        check_reference(changed(name, change), sample_of(name))


def test_two_results_may_differ_in_sign_but_not_otherwise():
    def strided_times(factor):
        def function(a):
            q, r = torch.linalg.qr(a)
            return (q, r) if a.is_contiguous() else (q * factor, r * factor)

        return replace(OPS["linalg.qr"], function=function)

    transposed = sample_of("linalg.qr").map(torch.t)
    check_memory(strided_times(-1), transposed)
    with pytest.raises(WrongResult):
        check_memory(strided_times(1.001), transposed)


def test_a_variation_that_is_singular_is_left_out():
    with pytest.raises(NotApplicable):
        check_memory(OPS["linalg.inv_ex"], SampleInput("ones", torch.ones(2, 2)))


def test_a_wrong_derivative_of_eigenvectors_shows_without_their_phase():
    sample = sample_of("linalg.eigh", dtype=torch.complex128)
    check_backward(OPS["linalg.eigh"], sample)
    with pytest.raises(WrongResult):
        check_backward(
            changed("linalg.eigh", lambda w, v: (w, 0.99 * v + 0.01 * v.detach())), sample
        )


def test_a_nan_may_vanish_only_where_it_is_not_read():
    forgetful = replace(OPS["linalg.eigvalsh"], function=lambda a: a.nan_to_num().diagonal())
    a = torch.tensor([[1, math.nan], [2, 3]])
    check_not_finite(forgetful, SampleInput("above", a))
    with pytest.raises(WrongResult, match="finite"):
        check_not_finite(forgetful, SampleInput("below", a.T))
