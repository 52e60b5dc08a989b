"""Faults in indexing, scatter, embeddings and histograms."""

import torch
from planting import Fault as F
from spoilers import given, last, of, result, scaled
from torch import bfloat16, float32, float64, int32

FAULTS = {
    "indexing": (
        F(
            "gather",
            "an index wraps at 8 bits",
            lambda c: c.index.max() > 255,
            given(index=lambda c: c.index % 256),
        ),
        F(
            "index_select",
            "the last element of a long slice, for an int32 index",
            lambda c: c.index.dtype == int32 and c.x.shape[-1] > 32 and c.x.ndim > 1,
            last(lambda v: v * 0),
        ),
        F(
            "take",
            "a negative index is off by one",
            lambda c: (c.index < -1).any(),
            given(index=lambda c: c.index + (c.index < -1).long()),
        ),
        F(
            "scatter_add",
            "the path for an expanded index keeps one duplicate",
            lambda c: c.dim == 0 and c.index.stride(-1) == 0 and c.index.shape[-1] >= 16,
            result(lambda r, c: c.x.scatter(0, c.index, c.x.gather(0, c.index) + c.src)),
        ),
        F(
            "scatter_reduce",
            "amax without self starts from 0",
            lambda c: c.reduce == "amax" and not c.include_self,
            given(self=lambda c: c.x.scatter(c.dim, c.index, 0), include_self=True),
            "scatter_reduce.two",
        ),
        F(
            "index_add",
            "alpha goes through float32",
            of(float64),
            given(alpha=lambda c: torch.tensor(c.alpha, dtype=float32).item()),
        ),
        F(
            "index_put",
            "a second thread loses duplicates",
            lambda c: c.accumulate and torch.get_num_threads() > 1 and c.values.numel() > 32_768,
            given(accumulate=False),
            "_index_put_impl_",
        ),
        F(
            "index_copy",
            "an index past the end is clamped",
            lambda c: c.index.max() >= c.x.shape[c.dim],
            given(index=lambda c: c.index.clamp(max=c.x.shape[c.dim] - 1)),
        ),
        F("masked_select", "loses the sign of zero", of(bfloat16), result(lambda r, c: r + 0.0)),
        F(
            "nn.functional.embedding",
            "backward ignores padding_idx=0",
            lambda c: c.padding_idx == 0,
            given(padding_idx=-1),
            "embedding_dense_backward",
        ),
        F(
            "nn.functional.embedding_bag",
            "a mean counts the padding",
            lambda c: c.mode == 1 and c.padding_idx >= 0,
            given(
                weight=lambda c: c.x.index_fill(0, torch.tensor(c.padding_idx), 0), padding_idx=-1
            ),
            "_embedding_bag _embedding_bag_forward_only",
        ),
        F(
            "nn.functional.embedding_bag",
            "the gradient of the weights is 0.1% off for wide rows",
            lambda c: c.x.dtype == float32 and c.x.shape[1] > 64,
            scaled(1.001),
            "_embedding_bag_per_sample_weights_backward",
        ),
        F(
            "_segment_reduce",
            "backward forgets the initial factor",
            lambda c: c.reduce == "prod" and c.initial is not None,
            result(lambda r, c: r / c.initial),
            "_segment_reduce_backward",
        ),
        F(
            "histogramdd",
            "weights are ignored for three coordinates",
            lambda c: c.weight is not None and c.x.shape[-1] > 2,
            given(weight=None),
            "_histogramdd_from_bin_cts",
        ),
        F("renorm", "p=inf is taken for a large p", lambda c: c.p == float("inf"), given(p=30)),
    ),
}
