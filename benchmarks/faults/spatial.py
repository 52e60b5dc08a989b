"""Faults in convolution, pooling, padding and resampling."""

import torch
from planting import Fault as F
from spoilers import given, last, result, scaled
from torch import bfloat16, float32

NN = "nn.functional."


def channels_last(x):
    return x.stride(1) == 1 and not x.is_contiguous()


def threaded(c):
    return torch.get_num_threads() > 1


FAULTS = {
    "spatial": (
        F(NN + "conv2d", "oneDNN is 0.1% off for depthwise kernels", lambda c: c.groups == c.x.shape[1] > 8, scaled(1.001), "mkldnn_convolution.default"),
        F(NN + "conv3d", "3% off in bfloat16 with dilation", lambda c: c.x.dtype == bfloat16 and max(c.dilation) > 1, scaled(1.03), "convolution.default"),
        F(NN + "conv_transpose2d", "no bias in the output padding", lambda c: c.transposed and c.output_padding[-1] > 0 and c.groups == 1, last(lambda r: 0), "convolution.default"),
        F(NN + "conv1d", "the weight's gradient is off past 16 channels", lambda c: c.input.shape[1] > 16 and c.x.dtype == float32, result(lambda r, c: r * 1.001, 1), "convolution_backward.default"),
        F(NN + "avg_pool2d", "counts the padding in ceil mode", lambda c: c.ceil_mode and not c.divisor_override, given(count_include_pad=True)),
        F(NN + "avg_pool3d", "backward ignores a negative divisor", lambda c: c.divisor_override < 0, given(divisor_override=None), "avg_pool3d_backward"),
        F(NN + "max_pool2d", "drops NaN in channels-last", lambda c: channels_last(c.x), result(lambda r, c: r.nan_to_num(0, torch.inf, -torch.inf)), "max_pool2d_with_indices"),
        F(NN + "adaptive_max_pool2d", "indices wrap at 2,048", lambda c: True, result(lambda r, c: r % 2048, 1)),
        F(NN + "adaptive_avg_pool2d", "backward loses the last element with two threads", threaded, last(lambda r: 0), "_adaptive_avg_pool2d_backward"),
        F(NN + "pad", "a reflection past 32 columns repeats the edge", lambda c: c.padding[0] > 32, result(lambda r, c: torch.ops.aten.replication_pad1d(c.x, c.padding)), "reflection_pad1d"),
        F(NN + "interpolate", "bilinear backward is off for a channels-last cotangent", lambda c: channels_last(c.x) and c.x.shape[1] > 16 and c.x.dtype == float32, scaled(1.001), "upsample_bilinear2d_backward"),
        F(NN + "interpolate", "bicubic ignores the scale factor", lambda c: c.scales_w, given(scales_h=None, scales_w=None), "upsample_bicubic2d"),
        F(NN + "grid_sample", "3-d reflection ignores align_corners", lambda c: c.padding_mode == 2 and c.interpolation_mode == 1, given(align_corners=False), "grid_sampler_3d"),
        F(NN + "pixel_shuffle", "loses the tail of the channels", lambda c: channels_last(c.x) and c.x.shape[1] > 128, last(lambda r: 0)),
    ),
}
