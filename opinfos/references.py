"""Building blocks for references."""

import importlib
from typing import Any

import numpy as np

from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Function


def scipy_special(name: str) -> Function:
    """`scipy.special.<name>`, imported on first use. SciPy computes in float64 at most."""

    def reference(*operands: Array) -> Any:
        narrowed = (x.astype(complex if np.iscomplexobj(x) else float) for x in operands)
        return getattr(importlib.import_module("scipy.special"), name)(*narrowed)

    return reference
