"""What scans share: they map each line along `dim` to a line, as `cumsum` and `softmax` do."""

from dataclasses import replace
from typing import Any

import numpy as np

from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Function
from opgrid.opinfos.inputs.along_dim import along_dim, along_dim_family, line_calls
from opgrid.opinfos.ops.reduction.family import INEXACT

scan = replace(
    along_dim_family("scan", along_dim, INEXACT), valid_calls=line_calls(along_dim, least=0)
)


def scanning(function: Function) -> Function:
    """A reference with torch's `dim`, from a function of the last axis that may return a tuple."""

    def reference(x: Array, dim: int = -1, **kwargs: Any) -> Any:
        def restored(result: Array) -> Array:
            return np.moveaxis(result, -1, dim) if x.ndim or result.size != 1 else result[0]

        results = function(np.moveaxis(np.atleast_1d(x), dim, -1), **kwargs)
        return tuple(map(restored, results)) if isinstance(results, tuple) else restored(results)

    return reference


def exponential_sum_scale(result: Array, of_real_parts: Array, largest: Array) -> Array:
    """The magnitude at which to judge `result`, the logarithm of a sum of exponentials.

    A relative error of the sum is an absolute one of the result. Complex terms may cancel, which
    magnifies the errors of their exponents, of which `largest` is the magnitude.
    """
    if not np.iscomplexobj(result):
        return np.ones_like(result)
    return np.asarray((1 + largest) * np.exp(of_real_parts - result.real))
