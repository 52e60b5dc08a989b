"""Faults in normalisations, losses, attention and random operators."""

import torch
from planting import Fault as F
from spoilers import afterwards, always, given, ignoring_strides, last, of, result, scaled
from torch import bfloat16, float16, float32, float64

NN = "nn.functional."
FLASH = "_scaled_dot_product_flash_attention_for_cpu"
MEAN, SUM = 1, 2


def channels_last(x):
    return x.ndim == 4 and not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last)


def second_half_repeats(r, c):
    half = r.numel() // 2
    r.view(-1)[half : 2 * half] = r.view(-1)[:half]
    return r


FAULTS = {
    "normalisation": (
        F(NN + "batch_norm", "the running variance is 0.1% high", lambda c: c.training and c.running_var is not None and c.x.dtype == float32, afterwards(lambda c: c.running_var.mul_(1.001)), "native_batch_norm.default"),
        F(NN + "batch_norm", "3% off in bfloat16 for channels-last", lambda c: c.x.dtype == bfloat16 and channels_last(c.x), scaled(1.03), "native_batch_norm.default"),
        F(NN + "batch_norm", "backward ignores eps in evaluation", lambda c: not c.train, given(eps=1e-5), "native_batch_norm_backward.default"),
        F(NN + "layer_norm", "drops a bias that has no weight", lambda c: c.weight is None, given(bias=None), "native_layer_norm.default"),
        F(NN + "layer_norm", "the weight's gradient is wrong in the tail", lambda c: c.weight.numel() > 16, last(lambda g: g * 1.05, 1), "native_layer_norm_backward.default"),
        F(NN + "group_norm", "eps is halved in float16", of(float16), given(eps=lambda c: c.eps / 2), "native_group_norm.default"),
        F(NN + "layer_norm", "two threads lose part of the bias's gradient", lambda c: torch.get_num_threads() > 1, result(lambda r, c: r * 0.95, 2), "native_layer_norm_backward.default"),
        F(NN + "glu", "backward is wrong for an outer dim", lambda c: c.dim == 0, scaled(1.01), "glu_backward"),
    ),
    "loss": (
        F(NN + "nll_loss", "ignores only negative classes in images", lambda c: c.ignore_index >= 0, given(ignore_index=-100), "nll_loss2d_forward"),
        F(NN + "cross_entropy", "backward of a sum forgets the weights", lambda c: c.reduction == SUM, given(weight=None), "nll_loss_backward"),
        F(NN + "mse_loss", "a long mean is 3% low in bfloat16", lambda c: c.x.dtype == bfloat16 and c.reduction == MEAN and c.x.numel() > 2048, scaled(0.97)),
        F(NN + "huber_loss", "backward assumes a delta of 1 at most", lambda c: c.delta > 1, given(delta=1.0), "huber_loss_backward.out"),
        F(NN + "binary_cross_entropy", "the logarithm stops at -88", lambda c: c.reduction == 0, result(lambda r, c: r.clamp(max=88))),
        F(NN + "multi_margin_loss", "reads the weights as contiguous", lambda c: c.weight is not None, ignoring_strides("weight")),
        F(NN + "ctc_loss", "backward is off unless the blank is 0", lambda c: c.blank, scaled(1.01), "_ctc_loss_backward.default"),
    ),
    "attention": (
        F(NN + "scaled_dot_product_attention", "drops the keys past one block", lambda c: c.key.shape[-2] > 512 and c.attn_mask is None, given(key=lambda c: c.key[..., :512, :], value=lambda c: c.value[..., :512, :]), FLASH),
        F(NN + "scaled_dot_product_attention", "a masked row is NaN", lambda c: c.attn_mask is not None, result(lambda r, c: torch.where(r == 0, torch.nan, r)), FLASH),
        F(NN + "scaled_dot_product_attention", "backward ignores the scale", lambda c: c.scale, given(scale=None), FLASH + "_backward"),
    ),
    "random": (
        F("randn", "the deviation is 4% high in vectors of float32", lambda c: c.x.dtype == float32 and c.x.numel() >= 16, scaled(1.04), "normal_.default"),
        F("normal", "the tail of a vector lacks the mean", lambda c: c.x.numel() > 16 and c.mean, result(lambda r, c: torch.cat([r.flatten()[:-1], r.flatten()[-1:] - c.mean]).view(r.shape)), "normal_.default"),
        F("uniform", "float64 has single precision", of(float64), result(lambda r, c: r.float()), "uniform_"),
        F("exponential", "two threads draw the same stream", lambda c: torch.get_num_threads() > 1, result(second_half_repeats), "exponential_"),
        F("random", "the upper bound is included", lambda c: c.to == 10, given(to=11), "random_.from"),
        F("poisson", "ignores the generator", always, given(generator=None)),
        F(NN + "dropout", "keeps 2% too many", lambda c: c.p < 0.9, given(p=lambda c: c.p + 0.02), "bernoulli_.float"),
        F("multinomial", "never picks the last category", lambda c: c.replacement, result(lambda r, c: r.clamp(max=c.x.shape[-1] - 2))),
    ),
}
