"""The references and samples of reductions, scans and sorts, against values worked out by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from opgrid import SampleInput, WrongResult, check_reference, op_db
from opgrid.opinfos.ops.reduction.order_references import earliest_among_ties

OPS = {op.full_name: op for op in op_db}
nan, inf = math.nan, math.inf


@pytest.mark.parametrize(
    ("name", "x", "options", "expected"),
    [
        ("sum", np.ones((2, 3, 4)), {"dim": (-1, 0), "keepdim": True}, [[[[8], [8], [8]]]]),
        ("logsumexp", [1000, 1000], {"dim": 0}, [1000 + math.log(2)]),
        ("var_mean", [1e9 + 1, 1e9 + 3], {"correction": 0}, [1, 1e9 + 2]),
        ("median.dim", [4, 1, 3, 2], {"dim": 0}, [2, 3]),
        ("median.dim", [4, nan, 3], {"dim": 0}, [nan, 1]),
        ("nanmedian", [4, nan, 3, nan, 5], {}, [4]),
        ("mode", [3, 1, 3, 1, 2], {"dim": 0}, [1, 1]),
        ("nanquantile", [0, nan, 8], {"q": 0.25}, [2]),
        ("linalg.vector_norm", [3e200, 4e200], {}, [5e200]),
        ("cummax", [1, 3, 3, nan, 4], {"dim": 0}, [[1, 3, 3, nan, nan], [0, 1, 2, 3, 3]]),
        ("sort", [1, nan, 2, 1], {"descending": True}, [[nan, 2, 1, 1], [1, 2, 0, 3]]),
        ("unique_consecutive", [2, 2, 1, 2], {}, [[2, 1, 2], [0, 0, 1, 2], [2, 1, 1]]),
        ("histc", [0, 1, 2, 3], {"bins": 2, "min": 0, "max": 2}, [[1, 2]]),
        ("trapezoid", [1, 3, 7], {"dx": 2}, [14]),
    ],
)
def test_reference(name, x, options, expected):
    results = OPS[name].reference(np.array(x, float), **options)
    for result, wanted in zip(
        results if type(results) is tuple else [results], expected, strict=True
    ):
        assert np.shape(result) == np.shape(wanted)
        np.testing.assert_allclose(result, wanted, rtol=1e-15)


@pytest.mark.parametrize(
    ("indices", "right"),
    [([1, 3, 0, 2], True), ([3, 1, 2, 0], True), ([1, 1, 0, 2], False), ([1, 0, 3, 2], False)],
)
def test_only_the_order_among_ties_is_open(indices, right):
    sample = SampleInput("ties", torch.tensor([nan, 0.0, nan, -0.0]))
    (canonical,) = earliest_among_ties(sample, (torch.tensor(indices),))
    assert (canonical.tolist() == [1, 3, 0, 2]) == right


def failing_labels(op, dtype):
    for sample in op.reference_inputs("cpu", dtype):
        try:
            check_reference(op, sample)
        except WrongResult:
            yield sample.label


@pytest.mark.parametrize(
    ("dtype", "label"), [(torch.float16, "many-ones/whole"), (torch.float32, "many-tenths/whole")]
)
def test_a_running_sum_in_the_dtype_of_its_terms_is_caught(dtype, label):
    def running_sum(x, **options):
        if options or not x.numel():
            return torch.sum(x, **options)
        return torch.tensor(x.numpy().cumsum()[-1])

    with np.errstate(all="ignore"):
        assert label in failing_labels(replace(OPS["sum"], function=running_sum), dtype)


def test_a_variance_from_the_mean_of_squares_is_caught():
    def textbook(x, dim=None, keepdim=False, **options):
        if options or x.numel() < 2:
            return torch.var(x, dim, keepdim=keepdim, **options)
        mean = x.mean(dim, keepdim)
        count = x.numel() / mean.numel()
        return ((x * x).mean(dim, keepdim) - mean * mean) * count / (count - 1)

    labels = set(failing_labels(replace(OPS["var"], function=textbook), torch.float32))
    assert "large-mean/long" in labels
    assert "peaks/long" not in labels
