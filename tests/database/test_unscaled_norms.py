"""Where powers overflow and underflow, the references do as NumPy and SciPy do, and no more."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import distance

from opgrid.harness.checks.dense.reference import check_reference
from opgrid.harness.execution.verdicts import WrongResult
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.database import op_db

OPS = {op.full_name: op for op in op_db}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("size", [0.7, 0.8])
def test_the_frobenius_norm_overflows_where_that_of_numpy_does(size, dtype):
    a = np.full((1, 2), size * np.sqrt(np.finfo(dtype).max), dtype)
    sample = SampleInput("huge", torch.from_numpy(a), ord="fro")
    (norm,) = reference.expected_values(OPS["linalg.matrix_norm"], sample)
    assert float(norm) == pytest.approx(np.linalg.norm(a, "fro"))


@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.parametrize("size", [1e100, 1e120, 1e160])
def test_a_distance_overflows_where_that_of_scipy_does(size, p):
    a, b = np.full((1, 2), size), np.zeros((1, 2))
    sample = SampleInput("huge", torch.from_numpy(a), torch.from_numpy(b), p=p)
    (found,) = reference.expected_values(OPS["cdist"], sample)
    assert found.astype(float) == pytest.approx(distance.cdist(a, b, "minkowski", p=p))


def test_a_norm_may_be_0_only_if_the_squares_underflow():
    op = replace(OPS["linalg.matrix_norm"], function=lambda a, ord: a.new_zeros(()))
    check_reference(op, SampleInput("tiny", torch.full((2, 2), 1e-23), ord="fro"))
    with pytest.raises(WrongResult):
        check_reference(op, SampleInput("small", torch.full((2, 2), 1e-21), ord="fro"))
