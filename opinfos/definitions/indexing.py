"""Operators that pick elements by a tensor of indices."""

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.dtypes import EVERY_TYPE
from opgrid.opinfos.inputs.listing import index, listed, no_such_dim
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.samples import ErrorInput, SampleInput

_BATCH, _IMAGES, _LONG = rand(2, 3, 4), rand(2, 3, 2, 2), rand(37, 67)

OPS = (
    OpInfo(
        "index_select",
        family=Family("indexing", samples=listed(), accuracy=EXACT),
        dtypes=EVERY_TYPE,
        reference=lambda x, dim, places: np.take(x, places, dim),
        samples=listed(
            SampleInput("vector", rand(5), 0, index([4, 0, 0])),
            SampleInput("middle", _BATCH, 1, index([2, 0])),
            SampleInput("last", _IMAGES, -1, index([1, 1, 0]).of(torch.int32)),
            SampleInput("nothing", _BATCH, 0, index([])),
        ),
        edge_cases=listed(
            SampleInput("long-rows", _LONG, 0, index([36, 0, 5, 5])),
            SampleInput("long-index", _LONG, 1, index(range(66, -1, -1))),
        ),
        errors=listed(
            no_such_dim(_BATCH, 3, index([0])),
            ErrorInput(
                SampleInput("index-matrix", _BATCH, 0, index([[0]])), IndexError, "be a vector"
            ),
        ),
    ),
)
