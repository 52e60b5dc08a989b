"""Faults in views, copies, joins and factories."""

import torch
from planting import Fault as F
from spoilers import given, last, result, returning, scaled

FAULTS = {
    "views": (
        F("diagonal", "flips the offset when the dimensions descend", lambda c: c.offset and c.dim1 % c.x.ndim > c.dim2 % c.x.ndim, given(offset=lambda c: -c.offset), "diagonal.default"),
        F("slice", "stops early with an open end and a step of 3", lambda c: c.step == 3 and c.end is None, given(end=-2), "slice.Tensor"),
        F("unfold", "copies windows that lie apart", lambda c: c.step > c.size, returning(lambda r, c: r.clone()), "unfold.default"),
        F("squeeze_copy", "returns its input when there is nothing to drop", lambda c: 1 not in c.x.shape, returning(lambda r, c: c.x.detach()), "squeeze_copy.dim"),
        F("unfold", "gradient is halved for single elements 3 apart", lambda c: c.step == 3 and c.size == 1, scaled(0.5), "unfold_backward.default"),
        F("select", "gradient goes to the first place for an index of -3", lambda c: c.index == -3, given(index=0), "select_backward.default"),
    ),
    "copies": (
        F("cat", "loses the sign of zero in long float16 rows", lambda c: c.tensors[0].numel() > 1000 and c.tensors[0].dtype == torch.float16, result(lambda r, c: r + 0), "cat.default cat.out"),
        F("repeat", "returns its input for repeats of one", lambda c: list(c.repeats) == [1] * c.x.ndim, returning(lambda r, c: c.x.detach()), "repeat.default"),
        F("repeat_interleave", "counts wrap at 256", lambda c: c.repeats.max() > 255, given(repeats=lambda c: c.repeats % 256), "repeat_interleave.Tensor"),
        F("clone", "ignores channels_last_3d", lambda c: c.memory_format == torch.channels_last_3d, given(memory_format=torch.contiguous_format), "clone.default"),
        F("equal", "takes a tensor for its own transpose", lambda c: c.x.data_ptr() == c.other.data_ptr() and c.x.stride() != c.other.stride(), lambda c: True, "equal.default"),
    ),
    "factories": (
        F("arange", "0.1% off in float32 past 1,000 elements", lambda c: c.out.dtype == torch.float32 and (c.end - c.start) / c.step > 1000, scaled(1.001), "arange.start_out"),
        F("linspace", "misses its end by a rounding of the range", lambda c: c.out.dtype == torch.float32 and c.start < -100, last(lambda r: r + 1e-5), "linspace.out"),
        F("tril_indices", "takes an offset below -3 as -3", lambda c: c.offset < -3, given(offset=-3), "tril_indices.default"),
        F("eye", "misses the last one of a large tall matrix", lambda c: c.n > c.m > 100, result(lambda r, c: r * (torch.arange(c.m) < c.m - 1)), "eye.m_out"),
    ),
}
