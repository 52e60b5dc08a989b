"""Classes as one-hot vectors."""

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Lacks, OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import Domain, Recipe, rand, values
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.along_dim import LONG, THREADED
from opgrid.opinfos.inputs.calls import listed, raises


def _one_hot(classes: Array, num_classes: int = -1) -> Array:
    count = int(classes.max()) + 1 if num_classes == -1 else num_classes
    return np.asarray(classes[..., None] == np.arange(count), np.int64)


def _classes(*shape: int, below: int) -> Recipe:
    return rand(*shape, domain=Domain(0, below - 1))


def _draw(op: OpInfo, c: Choices) -> SampleInput:
    is_inferred, count = c.flag("inferred"), c.size("classes", 1)
    classes = c.indices(count, *c.shape("batch", (0, 5), least=int(is_inferred), batch=True))
    return c.call(classes) if is_inferred else c.call(classes, count)


_REAL_SIZES = {
    "imagenet": {"batch": (256,), "classes": 1000},
    "vocabulary": {"batch": (8,), "classes": 128_256},
}

OPS = (
    OpInfo(
        "nn.functional.one_hot",
        family=Family(
            "embedding",
            samples=listed(
                SampleInput("scalar", values(2)),
                SampleInput("empty", rand(0, 2), 3),
                SampleInput("own-count", _classes(2, 3, below=5)),
                SampleInput("batch", _classes(2, 3, 2, 2, below=3), num_classes=5),
            ),
            edge_cases=listed(
                SampleInput("one-class", values([0, 0])),
                SampleInput("long", _classes(LONG, below=67), 67),
                SampleInput("many-classes", values([70_000, 0, 256])),
            ),
            large=listed(SampleInput("threaded", _classes(THREADED, below=3), 3)),
            valid_calls=ValidCalls(_draw, _REAL_SIZES),
        ),
        dtypes=frozenset({torch.int64}),
        reference=_one_hot,
        supports_out=False,
        lacks=Lacks.META,
        errors=listed(
            raises("negative", "must be non-negative", values([1, -1]), 3),
            raises("too-high", "smaller than num_classes", values([3, 1]), 3),
            raises("empty", "Can not infer total number", rand(0)),
        ),
    ),
)
