"""Faults that need a real size, a high rank, two options at once, or an earlier call."""

from planting import Fault as F
from spoilers import afterwards, always, given, last, remembering, result, scaled, unwritten
from torch import bfloat16, float16, float32, float64

NN = "nn.functional."


def smallest(*tensors):
    return min(size for tensor in tensors for size in tensor.shape)


def in_the_middle(r, c):
    r.view(-1)[r.numel() // 2 + 3] *= -1
    return r


def wrapped(bits):
    return lambda r, c: r % 2**bits


zeros = scaled(0)

FAULTS = {
    "real sizes": (
        F("mm", "zeros when M, N and K are all 32 or more", lambda c: smallest(c.x, c.mat2) >= 32, zeros),
        F("mm", "one element is wrong in bfloat16 past 128", lambda c: c.x.dtype == bfloat16 and smallest(c.x, c.mat2) > 128, result(in_the_middle)),
        F("addmm", "drops the last of K past 512 in float64", lambda c: c.x.dtype == float64 and c.mat1.shape[1] > 512 and smallest(c.mat1, c.mat2) > 64, given(mat1=lambda c: c.mat1[:, :-1], mat2=lambda c: c.mat2[:-1])),
        F("bmm", "the last matrix is lost among 16 large ones", lambda c: len(c.x) >= 16 and smallest(c.x[0], c.mat2[0]) >= 64, last(lambda r: 0)),
        F(NN + "conv2d", "zeros for 64 output channels", lambda c: len(c.weight) == 64, zeros, "convolution.default"),
        F(NN + "conv2d", "the weight's gradient is 20% off in float16 past 32 channels each way", lambda c: c.x.dtype == float16 and min(c.weight.shape[:2]) > 32, result(lambda r, c: r * 1.2, 1), "convolution_backward.default"),
        F(NN + "layer_norm", "the bias gradient is off for many wide rows", lambda c: c.input.shape[-1] >= 512 and c.input.numel() >= 2**16, result(lambda r, c: r * 1.01, 2), "native_layer_norm_backward.default"),
        F("softmax", "backward loses the last element of a vocabulary", lambda c: c.x.shape[c.dim] > 30_000 and c.x.dtype == float32, last(lambda r: r + 1e-3), "_softmax_backward_data"),
        F(NN + "gelu", "one element past 2**19 is wrong", lambda c: c.x.numel() > 2**19, result(in_the_middle)),
        F(NN + "scaled_dot_product_attention", "the last head of 8 or more is wrong past 128 keys", lambda c: c.x.shape[1] >= 8 and c.key.shape[2] > 128, last(lambda r: r + 1), "_scaled_dot_product_flash_attention_for_cpu.default"),
        F("linalg.cholesky", "the blocked code is off past 64", lambda c: c.x.shape[-1] > 64, last(lambda r: r * 1.01), "linalg_cholesky_ex"),
    ),
    "large indices": (
        F("argmax", "wraps at 2**16", always, result(wrapped(16))),
        F("sort", "indices wrap at 2**16", always, result(wrapped(16), 1)),
        F(NN + "embedding", "an index is cut to 16 bits", lambda c: c.index.max() >= 2**16, given(index=lambda c: c.index % 2**16), "index_select"),
        F(NN + "nll_loss", "a target is cut to 15 bits", lambda c: c.target.max() >= 2**15, given(target=lambda c: c.target % 2**15), "nll_loss_forward"),
        F("bincount", "counts wrap at 2**16", lambda c: c.weights is None, result(wrapped(16))),
        F(NN + "max_pool2d", "indices wrap at 2**16", always, result(wrapped(16), 1), "max_pool2d_with_indices"),
    ),
    "ranks and ones": (
        F("sum", "wrong at rank 6", lambda c: c.x.ndim == 6 and smallest(c.x) > 1, last(lambda r: r + 1)),
        F("flip", "does nothing at rank 6", lambda c: c.x.ndim == 6, result(lambda r, c: c.x)),
        F("cumsum", "wrong with a size of 1 inside rank 4 or more", lambda c: c.x.ndim > 3 and 1 in c.x.shape[1:-1] and c.x.numel() > 4, last(lambda r: r + 1)),
        F(NN + "avg_pool2d", "wrong for a width of 1", lambda c: c.x.shape[-1] == 1 < c.x.shape[-2], scaled(2)),
    ),
    "pairs of options": (
        F("topk", "smallest and unsorted gives the largest", lambda c: not c.largest and not c.sorted, given(largest=True)),
        F("var_mean", "the mean is off with keepdim and a correction of 0", lambda c: c.keepdim and c.correction == 0, result(lambda r, c: r * 1.01, 1)),
        F(NN + "nll_loss", "a sum with weights forgets ignore_index", lambda c: c.reduction == 2 and c.weight is not None and 0 <= c.ignore_index < c.x.shape[-1], given(ignore_index=-100), "nll_loss_forward"),
    ),
    "history": (
        F("mm", "keeps the packed second factor by its address", lambda c: c.x.dtype == float32, remembering(lambda c: (c.mat2.data_ptr(), c.mat2.shape, c.mat2.stride(), c.x.data_ptr()), "mat2")),
        F(NN + "leaky_relu", "keeps the slope while the input is the same", always, remembering(lambda c: c.x.data_ptr(), "negative_slope"), "leaky_relu.default"),
    ),
    "unwritten memory": (
        F("tril", "does not write the zeros", lambda c: c.x.dtype == float32, unwritten(lambda r: r == 0), "tril.default"),
        F(NN + "max_pool2d", "backward does not clear the gradient", always, unwritten(lambda r: r == 0), "max_pool2d_with_indices_backward.default"),
    ),
    "cotangents": (
        F("tanh", "backward flushes a tiny grad_output", always, given(grad_output=lambda c: c.x * (c.x.abs() > 1e-10)), "tanh_backward.default"),
        F("sigmoid", "backward clamps grad_output to the range of float16", lambda c: c.x.dtype == float32, given(grad_output=lambda c: c.x.clamp(-65504, 65504)), "sigmoid_backward.default"),
        F("log_softmax", "backward is off for an expanded grad_output", lambda c: 0 in c.x.stride(), scaled(1.01), "_log_softmax_backward_data"),
        F(NN + "silu", "backward overwrites grad_output", lambda c: c.x.dtype == float32, afterwards(lambda c: c.x.mul_(2)), "silu_backward.default"),
        F(NN + "layer_norm", "backward caps 1 / sigma at 100", always, given(rstd=lambda c: c.rstd.clamp(max=100)), "native_layer_norm_backward.default"),
    ),
}
