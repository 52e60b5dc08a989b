"""The references of normalisations, losses and attention, against values worked out otherwise."""

import itertools
from math import exp, log, sqrt

import numpy as np
import pytest

from opgrid import op_db
from opgrid.opinfos.ops.losses.ctc import log_likelihood

OPS = {op.full_name.removeprefix("nn.functional."): op for op in op_db}
QUARTER = log(0.25)


def array(value):
    return np.array(value) if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("name", "args", "options", "expected"),
    [
        ("layer_norm", ([[1.0, 7.0]], (2,), [2.0, 3.0], [1.0, 0.0]), {"eps": 16}, [[-0.2, 1.8]]),
        ("group_norm", ([[1.0, 3.0, 0.0, 8.0]], 2), {"eps": 0}, [[-1, 1, -1, 1]]),
        ("rms_norm", ([1.0, 7.0], (2,)), {"eps": 0}, [0.2, 1.4]),
        ("batch_norm", ([[7.0]], [1.0], [5.0], None, None), {"eps": 4}, [[2]]),
        ("batch_norm.statistics", ([[1.0], [5.0]], [1.0], [2.0]), {"momentum": 0.5}, [[2], [5]]),
        (
            "local_response_norm",
            ([[[1.0], [3.0]]], 2),
            {"alpha": 2, "beta": 1},
            [[[0.5], [3 / 11]]],
        ),
        ("huber_loss", ([1.0, 5.0], [0.0, 0.0]), {"delta": 2}, (0.5 + 8) / 2),
        ("kl_div", ([[QUARTER, 0.0]], [[0.5, 0.0]]), {"reduction": "batchmean"}, log(2) / 2),
        (
            "nll_loss",
            ([[-1.0, -2.0], [-3.0, -4.0], [-5.0, -6.0]], [0, -100, 1]),
            {"weight": [1.0, 3.0]},
            (1 + 18) / 4,
        ),
        (
            "cross_entropy",
            ([[0.0, log(3)]], [1]),
            {"label_smoothing": 0.5},
            -0.25 * QUARTER - 0.75 * log(0.75),
        ),
        ("multi_margin_loss", ([0.1, 0.2, 0.4, 0.8], np.array(3)), {}, 0.325),
        ("multilabel_margin_loss", ([0.1, 0.2, 0.4, 0.8], [3, 0, -1, 1]), {}, 0.85),
        ("cosine_embedding_loss", ([1.0, 0.0], [1.0, 1.0], np.array(-1)), {}, sqrt(0.5)),
        (
            "scaled_dot_product_attention",
            ([[1.0]] * 3, [[0.0], [log(3)]], [[4.0], [8.0]]),
            {"attn_mask": [[True, True], [True, False], [False, False]]},
            [[7], [4], [0]],
        ),
    ],
)
@np.errstate(all="ignore")
def test_reference(name, args, options, expected):
    result = OPS[name].reference(*map(array, args), **{k: array(v) for k, v in options.items()})
    assert np.shape(result) == np.shape(expected)
    np.testing.assert_allclose(result, expected, rtol=1e-11)


@pytest.mark.parametrize("labels", [[], [1], [1, 1], [2, 1, 2], [1, 1, 1]])
def test_ctc_sums_every_path(labels):
    p = np.random.default_rng(0).dirichlet(np.ones(3), 4)
    total = sum(
        p[range(4), path].prod()
        for path in itertools.product(range(3), repeat=4)
        if [label for label, _ in itertools.groupby(path) if label] == labels
    )
    assert exp(log_likelihood(np.log(p), np.array(labels, int), 0)) == pytest.approx(total)
