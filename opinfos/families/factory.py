"""Operators that make a tensor from numbers alone."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import EVERY_TYPE
from opgrid.opinfos.inputs.listing import listed
from opgrid.opinfos.opinfo import Family, Function, OpInfo, Sampler
from opgrid.opinfos.promotion import to_default
from opgrid.opinfos.recipes import DEVICE, Recipe

# Every call asks for the dtype and the device of the test.
PLACED = {"dtype": Recipe(lambda rng, dtype, device: cast(torch.Tensor, dtype)), "device": DEVICE}


def factory(
    name: str,
    reference: Function,
    *,
    large: "Sampler | None" = None,
    accuracy: Accuracy = EXACT,
    **fields: Any,
) -> OpInfo:
    """`result` maps the common dtype of a call's numbers to the one it has without `dtype=`."""
    family = Family("factory", samples=listed(), large=large, operands=0, accuracy=accuracy)
    entry = partial(OpInfo, family=family, dtypes=EVERY_TYPE, result=to_default, kwargs=PLACED)
    return entry(name, reference=anywhere(reference), **fields)


def anywhere(function: Function) -> Callable[..., Any]:
    """A reference that is told the device, and ignores it."""
    return lambda *args, device, **kwargs: function(*args, **kwargs)
