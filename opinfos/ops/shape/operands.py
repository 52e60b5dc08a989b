"""The small tensors that most samples of the shape operators take."""

import torch

from opgrid.opinfos.core.recipes import Recipe, rand

SCALAR, VECTOR, MATRIX, BATCH, IMAGES = rand(), rand(5), rand(3, 4), rand(2, 3, 4), rand(2, 3, 1, 4)


def shape_only(*shape: int) -> Recipe:
    """An argument of which only the shape counts. Being of integers, it has no derivative."""
    return rand(*shape).of(torch.int16)
