"""Faults in matrix products, Fourier transforms, windows and distances."""

import torch
from planting import Fault as F
from spoilers import given, last, of, result, scaled
from torch import bfloat16, float16, float32, int64


def in_own_precision(r, c):
    """Blocks of 8 terms, whose sums are added without a wider accumulator."""
    total = torch.zeros_like(r)
    for left, right in zip(c.x.split(8, -1), c.mat2.split(8, -2), strict=True):
        total += left @ right
    return total


FAULTS = {
    "products": (
        F("mm", "sums past 256 terms in bfloat16, left transposed", lambda c: c.x.dtype == bfloat16 and c.x.shape[1] > 256 and c.x.stride(0) == 1, result(in_own_precision)),
        F("bmm", "3% off in float16 once BLAS takes over", lambda c: c.x.dtype == float16 and c.x[0].numel() * c.mat2.shape[2] >= 400, last(lambda v: v * 1.03)),
        F("baddbmm", "reads NaN with beta=0 and no terms", lambda c: c.beta == 0 and not c.batch1.shape[2], result(lambda r, c: r + c.x * 0)),
        F("addmv", "drops the imaginary part of alpha", lambda c: isinstance(c.alpha, complex), given(alpha=lambda c: c.alpha.real)),
        F("dot", "int64 goes through float64", of(int64), result(lambda r, c: (c.x.double() * c.tensor.double()).sum())),
        F("addr", "skips zeros of the first vector", lambda c: c.x.is_floating_point() and c.beta == 1, result(lambda r, c: torch.where(c.vec1[:, None] == 0, c.x, r))),
        F("linalg.cross", "reversed along a middle dimension", lambda c: 0 < c.dim % c.x.ndim < c.x.ndim - 1, scaled(-1)),
    ),
    "spectral": (
        F("fft.fft", "0.1% off at a large prime length", lambda c: c.x.dtype == torch.complex64 and c.x.shape[c.dim[0]] in (97, 101, 127, 1031), last(lambda v: v * 1.001), "_fft_c2c"),
        F("fft.irfft", "drops the last bin of an odd length", lambda c: c.last_dim_size % 2 and c.last_dim_size > 9, given(self=lambda c: c.x.index_fill(c.dim[-1], torch.tensor(c.last_dim_size // 2), 0)), "_fft_c2r"),
        F("fft.rfftn", "ortho is not applied to three dimensions", lambda c: len(c.dim) > 2 and c.normalization == 1, given(normalization=0), "_fft_r2c"),
        F("istft", "overlap-add is off for a hop of 1", lambda c: c.step == 1, scaled(1.001), "unfold_backward"),
        F("kaiser_window", "ignores beta when symmetric", lambda c: not c.periodic, given(beta=12.0), "kaiser_window.beta"),
    ),
    "distances": (
        F("cdist", "drops the tail of a long row for p=1", lambda c: c.p == 1 and c.x1.shape[-1] > 16 and c.x1.dtype == float32, given(x1=lambda c: c.x1[..., :-1].contiguous(), x2=lambda c: c.x2[..., :-1].contiguous()), "_cdist_forward"),
        F("cdist", "gradient 1% off for p between 1 and 2", lambda c: 1 < c.p < 2, scaled(1.01), "_cdist_backward"),
        F("nn.functional.pdist", "gradient is NaN for coincident points", lambda c: c.p == 2 and (c.pdist == 0).any(), scaled(float("nan")), "_pdist_backward"),
    ),
}
