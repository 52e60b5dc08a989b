"""The references of the spatial operators against SciPy and worked examples, and their checks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage, signal

import opgrid
from opgrid import SampleInput, check_reference
from opgrid.harness.checks.autograd.large_inputs import check_backward_kernels
from opgrid.harness.execution.verdicts import WrongResult
from opgrid.opinfos.core.samples import Tag
from opgrid.opinfos.ops.spatial import convolution, grid_sample, interpolate
from opgrid.opinfos.ops.spatial import pooling_references as pooling


def find(name):
    return next(op for op in opgrid.op_db if op.full_name == f"nn.functional.{name}")


def row(*numbers):
    return np.array(numbers, float).reshape(1, 1, -1)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions_agree_with_scipy(rank):
    x, weight = normal(2, *(5, 6, 7)[:rank]), normal(2, *(3, 2, 4)[:rank])
    valid = signal.correlate(x, weight, "valid")
    np.testing.assert_allclose(convolution.convolution(x, weight[None]), valid)
    full = sum(map(signal.convolve, x, weight))
    np.testing.assert_allclose(convolution.transposed_convolution(x, weight[:, None])[0], full)


def test_the_transpose_is_the_adjoint_for_any_options():
    options = {"stride": (2, 3), "padding": (1, 2), "dilation": (2, 1), "groups": 2}
    x, weight = normal(2, 4, 8, 9), normal(6, 2, 2, 3)
    y = convolution.convolution(x, weight, **options)
    u = normal(*y.shape)
    back = convolution.transposed_convolution(u, weight, output_padding=(1, 1), **options)
    assert np.vdot(y, u) == pytest.approx(np.vdot(x, back))


def test_same_padding_puts_the_odd_zero_last():
    sums = convolution.convolution(row(1, 2, 3), row(1, 10), padding="same")
    assert sums.ravel().tolist() == [21, 32, 3]


def test_the_divisor_counts_padding_but_not_the_overhang():
    def means(**options):
        return pooling.avg_pool(1, row(3, 6, 9, 12), 3, 2, 1, True, **options).ravel().tolist()

    assert means() == [3, 9, 6]
    assert means(count_include_pad=False) == [4.5, 9, 12]


def test_adaptive_windows_overlap():
    assert pooling.adaptive_avg_pool(1, row(1, 3, 5, 7, 9), 3).ravel().tolist() == [2, 5, 8]


def test_interpolation_agrees_with_scipy():
    x = normal(5, 7)
    for aligned in (False, True):
        zoomed = ndimage.zoom(x, (8 / 5, 4 / 7), order=1, mode="nearest", grid_mode=not aligned)
        ours = interpolate.interpolate(
            x[None, None], size=(8, 4), mode="bilinear", align_corners=aligned
        )
        np.testing.assert_allclose(ours[0, 0], zoomed)


def test_antialiasing_widens_the_filter():
    halved = interpolate.interpolate(row(7, 0, 7, 14), size=2, mode="bilinear", antialias=True)
    np.testing.assert_allclose(halved.ravel(), [(3 * 7 + 7) / 7, (3 * 7 + 3 * 14) / 7])


@pytest.mark.parametrize(
    ("padding", "aligned", "scipys"),
    [
        ("zeros", False, "grid-constant"),
        ("border", True, "nearest"),
        ("reflection", False, "reflect"),
        ("reflection", True, "mirror"),
    ],
)
def test_sampling_agrees_with_scipy(padding, aligned, scipys):
    x, grid = normal(4, 5), 2 * normal(1, 6, 7, 2)
    across, down = np.moveaxis(grid[0] + 1, -1, 0) / 2
    points = [down * 3, across * 4] if aligned else [down * 4 - 0.5, across * 5 - 0.5]
    ours = grid_sample.grid_sample(x[None, None], grid, "bilinear", padding, aligned)
    theirs = ndimage.map_coordinates(x, points, order=1, mode=scipys)
    np.testing.assert_allclose(ours[0, 0], theirs, atol=1e-12)


def test_any_index_of_a_tie_is_right_but_only_in_its_window():
    def check(*indices):
        results = torch.ones(1, 2), torch.tensor([indices])
        op = replace(find("max_pool1d.with_indices"), function=lambda *_, **__: results)
        x = torch.tensor([[1.0, 1.0, 0.0, 1.0]])
        check_reference(op, SampleInput("ties", x, kernel_size=2, return_indices=True))

    check(0, 3)
    check(1, 3)
    for wrong in ((3, 3), (0, 2)):
        with pytest.raises(WrongResult):
            check(*wrong)


def test_a_byte_may_be_off_by_one_level_and_no_more():
    def check(level):
        result = torch.full((1, 1, 1, 1), level, dtype=torch.uint8)
        op = replace(find("interpolate.bilinear"), function=lambda *_, **__: result)
        x = torch.tensor([[[[10, 20]]]], dtype=torch.uint8)
        check_reference(op, SampleInput("mean", x, size=1, mode="bilinear"))

    check(16)
    with pytest.raises(WrongResult):
        check(17)


@pytest.mark.parametrize(
    ("tag", "is_faulty"),
    [
        (Tag.PLAIN, lambda cotangent: not cotangent.is_contiguous()),
        (Tag.PLAIN, lambda cotangent: cotangent.dtype == torch.float32),
        (Tag.THREADED, lambda cotangent: torch.get_num_threads() == 2),
    ],
)
def test_a_fault_in_one_backward_kernel_shows(tag, is_faulty):
    def faulty(x, **options):
        y = torch.nn.functional.avg_pool2d(x, **options)
        if y.requires_grad:
            y.register_hook(lambda u: u * 1.001 if is_faulty(u) else u)
        return y

    x = torch.ones(1, 3, 4, 4).to(memory_format=torch.channels_last)
    op, sample = find("avg_pool2d"), SampleInput((tag,), x, kernel_size=2)
    check_backward_kernels(op, sample)
    with pytest.raises(WrongResult, match="plainest kernel"):
        check_backward_kernels(replace(op, function=faulty), sample)
