"""Operators that pick, reorder or join elements and leave their values as they are."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.dtypes import COMPLEX, COMPLEX32, EVERY_TYPE, FLOATS
from opgrid.opinfos.numerics import Array, as_complex
from opgrid.opinfos.opinfo import ErrorSampler, Family, OpInfo, Sampler
from opgrid.opinfos.promotion import promote_types, to_real
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.samples import ErrorInput, SampleInput

_BATCH, _IMAGES, _LONG = rand(2, 3, 4), rand(2, 3, 2, 2), rand(37, 67)


def _calls(**by_label: tuple[Any, ...]) -> Sampler:
    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, arguments in by_label.items():
            yield SampleInput(label.replace("_", "-"), *arguments)

    return samples


def _refused(**by_label: tuple[tuple[Any, ...], type[Exception], str]) -> ErrorSampler:
    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        for label, (arguments, error, message) in by_label.items():
            yield ErrorInput(SampleInput(label.replace("_", "-"), *arguments), error, message)

    return errors


def _no_such_dim(*arguments: Any) -> tuple[tuple[Any, ...], type[Exception], str]:
    return arguments, IndexError, "Dimension out of range"


def _narrow(x: Array, dim: int, start: int, length: int) -> Array:
    return np.take(x, np.arange(start, start + length), dim)


def _viewed_as_real(x: torch.Tensor) -> torch.Tensor:
    """A view needs memory that holds the parts as they are."""
    return torch.view_as_real(x.resolve_conj())


def _viewed_as_complex(x: torch.Tensor) -> torch.Tensor:
    """A view needs the parts to lie side by side."""
    dense = x.layout == torch.strided
    return torch.view_as_complex(x.clone(memory_format=torch.contiguous_format) if dense else x)


_shape = partial(
    OpInfo, family=Family("shape", samples=_calls(), accuracy=EXACT), dtypes=EVERY_TYPE
)
_view = partial(_shape, supports_out=False)
_select = partial(
    _shape,
    reference=lambda x, dim, index: np.take(x, index, dim),
    samples=_calls(
        vector=(rand(5), 0, 2),
        middle=(_BATCH, 1, 2),
        last=(_IMAGES, -1, -1),
        empty=(rand(0, 3), 1, 1),
    ),
    errors=_refused(
        dim_too_high=_no_such_dim(_BATCH, 3, 0),
        index_too_high=((_BATCH, 0, 2), IndexError, "index 2 out of range"),
    ),
)

OPS = (
    _select("select", supports_out=False),
    _select("select_copy"),
    _shape(
        "narrow_copy",
        reference=_narrow,
        samples=_calls(
            vector=(rand(5), 0, 1, 3),
            middle=(_BATCH, 1, 1, 2),
            from_end=(_IMAGES, -3, -2, 1),
            nothing=(_BATCH, 2, 4, 0),
        ),
        errors=_refused(
            dim_too_high=_no_such_dim(_BATCH, 3, 0, 1),
            too_long=((_BATCH, 0, 1, 2), RuntimeError, "exceeds dimension size"),
        ),
    ),
    _view(
        "permute",
        reference=np.transpose,
        samples=_calls(
            scalar=(rand(), ()), rotated=(_BATCH, (1, 2, 0)), negative=(_IMAGES, (0, -1, 1, -2))
        ),
        errors=_refused(repeated_dim=((_BATCH, (0, 1, 1)), RuntimeError, "duplicate dims")),
    ),
    _view(
        "transpose",
        reference=np.swapaxes,
        aliases=("swapaxes", "swapdims"),
        samples=_calls(matrix=(rand(3, 4), 0, 1), same=(_BATCH, 1, 1), negative=(_IMAGES, -1, 1)),
        errors=_refused(dim_too_high=_no_such_dim(_BATCH, 0, 3)),
    ),
    _view(
        "t",
        reference=np.transpose,
        samples=_calls(scalar=(rand(),), vector=(rand(5),), matrix=(rand(3, 4),)),
        errors=_refused(three_dims=((_BATCH,), RuntimeError, "expects a tensor with <= 2 dim")),
    ),
    _view(
        "unsqueeze",
        reference=np.expand_dims,
        samples=_calls(scalar=(rand(), 0), middle=(_BATCH, 1), last=(_IMAGES, -1)),
        errors=_refused(dim_too_high=_no_such_dim(_BATCH, 4)),
    ),
    _view(
        "clone",
        reference=np.copy,
        samples=_calls(scalar=(rand(),), empty=(rand(0, 3),), batch=(_BATCH,), images=(_IMAGES,)),
        edge_cases=_calls(long=(_LONG,)),
    ),
    _shape(
        "cat",
        reference=np.concatenate,
        aliases=("concat", "concatenate"),
        samples=_calls(
            one=([rand(5)], 0),
            rows=([rand(2, 3), rand(0, 3), rand(1, 3)], 0),
            columns=([rand(2, 3), rand(2, 1)], -1),
            channels=([_IMAGES, rand(2, 1, 2, 2)], 1),
        ),
        edge_cases=_calls(long=([_LONG, rand(37, 131)], 1)),
        errors=_refused(
            dim_too_high=_no_such_dim([_BATCH, _BATCH], 3),
            mismatched_shapes=(([rand(2, 3), rand(2, 4)], 0), RuntimeError, "Sizes .* must match"),
        ),
    ),
    _shape(
        "stack",
        reference=np.stack,
        samples=_calls(
            scalars=([rand(), rand()], 0),
            middle=([rand(2, 3)] * 3, 1),
            last=([rand(2, 1, 2, 2)] * 2, -1),
        ),
        edge_cases=_calls(long=([_LONG, _LONG], 1)),
        errors=_refused(
            mismatched_shapes=(([rand(2, 3), rand(2, 4)], 0), RuntimeError, "to be equal size")
        ),
    ),
    _view(
        "view_as_real",
        function=_viewed_as_real,
        dtypes=COMPLEX | COMPLEX32,
        reference=lambda x: np.stack([x.real, x.imag], -1),
        result=to_real,
        samples=_calls(scalar=(rand(),), empty=(rand(0, 3),), batch=(_BATCH,)),
    ),
    _view(
        "view_as_complex",
        function=_viewed_as_complex,
        dtypes=FLOATS - {torch.bfloat16},
        reference=lambda x: as_complex(x[..., 0], x[..., 1]),
        result=lambda dtype: promote_types(dtype, torch.complex32),
        samples=_calls(pair=(rand(2),), empty=(rand(0, 2),), images=(_IMAGES,)),
        errors=_refused(triples=((rand(2, 3),), RuntimeError, "last dimension of size 2")),
    ),
)
