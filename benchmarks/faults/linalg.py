"""Faults in decompositions, solvers and functions of matrices."""

from planting import Fault as F
from spoilers import given, last, of, result, scaled, with_slope
from torch import complex64, float32


def differentiated(c):
    return c.x.requires_grad and c.x.is_floating_point()


def conjugated(r, c):
    return r.conj()


def batch_of_the_first(r, c):
    return r.flatten(0, -3)[0]


AUTOGRAD = "AutogradCPU"

FAULTS = {
    "linalg": (
        F("linalg.cholesky", "reads the lower triangle for upper=True", lambda c: c.upper, given(self=lambda c: c.x.mH), "linalg_cholesky_ex"),
        F("linalg.inv", "0.1% off past 64 rows in float32", lambda c: c.x.shape[-1] > 64 and c.x.dtype == float32, scaled(1.001), "linalg_inv_ex"),
        F("linalg.solve", "left=False forgets to conjugate", lambda c: c.left is False and c.x.is_complex(), result(conjugated), "_linalg_solve_ex"),
        F("linalg.solve_triangular", "divides by a unit diagonal from the right", lambda c: c.unitriangular and not c.left, given(unitriangular=False)),
        F("linalg.slogdet", "loses the sign of the row swaps", of(float32), result(lambda r, c: r.abs()), "_linalg_slogdet"),
        F("linalg.lu_factor_ex", "info counts from 0", lambda c: True, result(lambda r, c: (r - 1).clamp(min=0), 2)),
        F("linalg.qr", "the last column of a complete Q is not normalised", lambda c: c.mode == "complete" and c.x.shape[-2] > c.x.shape[-1], last(lambda v: v * 1.001)),
        F("linalg.eigh", "conjugates the vectors in complex64", of(complex64), result(conjugated, 1), "_linalg_eigh"),
        F("linalg.svd", "the last singular value of a wide matrix is 0.1% off", lambda c: c.x.shape[-1] > 2 * c.x.shape[-2], last(lambda v: v * 1.001, 1), "_linalg_svd"),
        F("linalg.eig", "a real batch gets the first matrix's eigenvalues", lambda c: c.x.ndim > 2 and not c.x.is_complex(), result(lambda r, c: r.flatten(0, -2)[0])),
        F("linalg.lstsq", "gelsd ignores rcond", lambda c: c.driver == "gelsd" and c.rcond, given(rcond=None), "linalg_lstsq.out"),
        F("cholesky_solve", "a broadcast right-hand side is solved once", lambda c: c.A.ndim > 3, result(batch_of_the_first), "_cholesky_solve_helper"),
        F("ormqr", "ignores transpose from the right", lambda c: c.transpose and not c.left, given(transpose=False)),
        F("matrix_exp", "the gradient is 1% off", differentiated, with_slope(lambda x: 0.01 * x), "linalg_matrix_exp.default", AUTOGRAD),
        F("cholesky_inverse", "the gradient is off for upper=True", lambda c: differentiated(c) and c.upper, with_slope(lambda x: 0.01 * x), "cholesky_inverse.default", AUTOGRAD),
    ),
}
