"""The references of `torch.masked`, at values that were worked out by hand."""

import numpy as np
import pytest

from opgrid import op_db

OPS = {op.name: op for op in op_db}
X = np.array([[np.nan, 3, -4, 7], [1, 1, 1, 1]])
MASK = np.array([[False, True, True, False], [False] * 4])
SHARE = 1 / (1 + np.exp(-7))


@pytest.mark.parametrize(
    ("name", "options", "first_line"),
    [
        ("sum", {}, -1),
        ("prod", {}, -12),
        ("mean", {}, -0.5),
        ("amax", {}, 3),
        ("argmin", {}, 2),
        ("median", {}, -4),
        ("var", {}, 24.5),
        ("std", {"correction": 0}, 3.5),
        ("norm", {}, 5),
        ("norm", {"ord": -np.inf}, 3),
        ("logsumexp", {}, 3 - np.log(SHARE)),
        ("cumsum", {}, [0, 3, -1, 0]),
        ("normalize", {"ord": 2}, [0, 0.6, -0.8, 0]),
        ("softmax", {}, [0, SHARE, 1 - SHARE, 0]),
        ("softmin", {}, [0, 1 - SHARE, SHARE, 0]),
    ],
)
def test_only_what_is_kept_counts(name, options, first_line):
    reference = OPS[f"masked.{name}"].reference
    expected = np.array([first_line, np.zeros_like(first_line)], float)
    assert np.allclose(reference(X, dim=1, mask=MASK, **options), expected)
    assert np.allclose(reference(X.T, dim=0, mask=MASK.T, **options), expected.T)


@np.errstate(divide="ignore")
def test_logaddexp_gives_the_operand_that_is_kept():
    masks = {"input_mask": np.array([1, 0, 1, 0]), "other_mask": np.array([1, 1, 0, 0])}
    result = OPS["masked.logaddexp"].reference(np.full(4, 2.0), np.zeros(4), **masks)
    assert np.allclose(result, [np.logaddexp(2, 0), 0, 2, -np.inf])
