"""The references of products, short-time transforms, windows and distances."""

import numpy as np
import pytest
import scipy.signal
import scipy.spatial.distance

import opgrid
from opgrid.opinfos.ops.products.family import Product

RNG_SEED = 5


def reference(name):
    return next(op for op in opgrid.op_db if op.full_name == name).reference


def drawn(*shape):
    return np.random.default_rng([RNG_SEED, *shape]).uniform(0.5, 2, shape)


def test_beta_zero_ignores_nan_and_no_other_beta_does():
    c, a, b = np.array([[np.nan]]), np.array([[1.0, 2.0]]), np.array([[3.0], [4.0]])
    assert reference("addmm")(c, a, b, beta=0, alpha=2).tolist() == [[22]]
    assert np.isnan(reference("addmm")(c, a, b, beta=1e-9)).all()


def test_products_worked_out_by_hand():
    x, y = np.array([1, 2, 3]), np.array([4, 5, 6])
    assert reference("cross")(x, y).tolist() == [-3, 6, -3]
    assert reference("einsum")("...i->i", np.array([[x, y], [x, y]])).tolist() == [10, 14, 18]
    assert reference("nn.functional.bilinear")(x[:2], y, np.array([[x, y]])).tolist() == [186]


def test_sizes_that_an_operator_cannot_tell_apart_give_one_sample():
    sizes = {"first": (1, 4, 1), "same": (3, 4, 2), "longer": (1, 5, 1)}
    samples = Product("k k").of_sizes(sizes, lambda place, shape: opgrid.rand(*shape))
    assert [sample.label for sample in samples] == ["first", "longer"]


def test_stft_is_scipys_and_istft_undoes_it():
    x, window = drawn(32), drawn(8)
    spectra = reference("stft")(x, 8, window=window, hop_length=2)
    _, _, scaled = scipy.signal.stft(x, window=window, nperseg=8, noverlap=6, boundary="even")
    np.testing.assert_allclose(spectra, scaled * window.sum())
    np.testing.assert_allclose(reference("istft")(spectra, 8, window=window, hop_length=2), x)


@pytest.mark.parametrize("sym", [True, False])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("bartlett", "blackman", "cosine", "hamming", "hann", "nuttall")),
        ("exponential", {"tau": 3}),
        ("gaussian", {"std": 3}),
        ("general_cosine", {"a": [0.5, 0.3, 0.2]}),
        ("general_hamming", {"alpha": 0.7}),
        ("kaiser", {"beta": 9}),
    ],
)
def test_windows_are_scipys(name, options, sym):
    for length in (0, 1, 2, 9, 10):
        ours = reference(f"signal.windows.{name}")(length, device="cpu", sym=sym, **options)
        theirs = getattr(scipy.signal.windows, name)(length, sym=sym, **options)
        np.testing.assert_allclose(ours.astype(float), theirs, atol=1e-14)


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
def test_distances_are_scipys(p):
    a, b, distance = drawn(4, 3), drawn(5, 3), scipy.spatial.distance
    np.testing.assert_allclose(reference("cdist")(a, b, p), distance.cdist(a, b, "minkowski", p=p))
    np.testing.assert_allclose(
        reference("nn.functional.pdist")(a, p), distance.pdist(a, "minkowski", p=p)
    )


def test_cdist_may_cancel_only_where_it_takes_a_matrix_product():
    bound = next(op for op in opgrid.op_db if op.name == "cdist").bound
    few, many = drawn(25, 3) + 1000, drawn(26, 3) + 1000
    assert bound.scale(few, few).max() < 3
    assert bound.scale(many, many).min() > 1e6
    assert bound.scale(many, many, compute_mode="donot_use_mm_for_euclid_dist").max() < 3
