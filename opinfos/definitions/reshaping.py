"""Operators that give the same elements, or the same bytes, another shape."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.dtypes import COMPLEX, COMPLEX32, FLOATS, dtype_name
from opgrid.opinfos.families.refused import NOT_A_TENSOR
from opgrid.opinfos.families.shape import (
    BATCH,
    IMAGES,
    MATRIX,
    SCALAR,
    VECTOR,
    WIDTH,
    Arguments,
    Shape,
    awkward,
    dims_of,
    is_plain,
    lengths_of,
    shaped,
    swept,
    view,
    with_copy,
)
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.listing import listed, no_such_dim, refused
from opgrid.opinfos.numerics import Array, as_complex, numpy_dtype, to_codes
from opgrid.opinfos.opinfo import Function, Lacks, OpInfo, Sharing, Tensors
from opgrid.opinfos.promotion import promote_types, to_real
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.references.strides import has_strides, places_of
from opgrid.opinfos.references.unary import PerDtype
from opgrid.opinfos.samples import ErrorInput, SampleInput

_TRANSPOSED = MATRIX.then(memory.transposed)


def _reshape_as(x: Array, other: Array) -> Array:
    return x.reshape(other.shape)


def _flatten(x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    shape = x.shape or (1,)
    start, end = start_dim % len(shape), end_dim % len(shape) + 1
    return x.reshape(*shape[:start], math.prod(shape[start:end]), *shape[end:])


def _unflatten(x: Array, dim: int, sizes: Shape) -> Array:
    lengths = np.empty(x.shape[dim]).reshape(sizes).shape
    return x.reshape(*x.shape[: dim % x.ndim], *lengths, *x.shape[dim % x.ndim + 1 :])


def _factorings(count: int) -> Iterator[Shape]:
    """Shapes of so many elements, some with a length left open."""
    yield from ((count,), (-1,), (1, count, 1))
    for first in range(2, count or 4):
        if count % first == 0:
            yield from ((first, count // first), (first, 1, -1), (-1, first))


def _spans(shape: Shape) -> Iterator[Arguments]:
    rank = max(len(shape), 1)
    pairs = itertools.product(dims_of(shape), repeat=2)
    return ((start, end) for start, end in pairs if start % rank <= end % rank)


def _needs_no_copy(reference: Function) -> Callable[[SampleInput], bool]:
    return lambda sample: has_strides(reference(places_of(sample.input), *sample.args))


def _view_or_copy(name: str, reference: Function) -> Callable[..., OpInfo]:
    """An operator that copies only where no view exists."""
    exists = _needs_no_copy(reference)
    return partial(
        view,
        name,
        reference=reference,
        sharing=lambda sample: Sharing.ALWAYS if exists(sample) else Sharing.NEVER,
    )


def _in_whole_groups(x: torch.Tensor, group: int) -> bool:
    """Whether each `group` elements of a row lie side by side, and start at a multiple of that."""
    return x.stride(-1) == 1 and not any(n % group for n in (x.storage_offset(), *x.stride()[:-1]))


def _reinterpreted(target: torch.dtype) -> OpInfo:
    def reference(source: torch.dtype) -> Function:
        return lambda x, _: np.ascontiguousarray(to_codes(x, source)).view(numpy_dtype(target))

    def takes_memory(sample: SampleInput) -> bool:
        x, ratio = sample.input, target.itemsize / sample.input.itemsize
        return is_plain(x) and (ratio == 1 or _in_whole_groups(x, math.ceil(ratio)))

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        yield refused("not-a-dtype", "invalid combination", MATRIX, "text", error=TypeError)
        if dtype.itemsize != target.itemsize:
            yield refused("scalar", "cannot be 0 to view", SCALAR, target)
            yield refused("transposed", "must be (1|divisible)", _TRANSPOSED, target)

    return view(
        "view",
        variant=dtype_name(target),
        reference=PerDtype(reference),
        result=lambda _: target,
        takes_memory=takes_memory,
        samples=listed(
            SampleInput("vector", rand(8), target), SampleInput("batch", rand(2, 3, 4), target)
        ),
        errors=errors,
    )


def _resize(x: Array, size: Shape) -> Array:
    count = math.prod(size)
    return np.concatenate([x.ravel(), np.zeros(count, x.dtype)])[:count].reshape(size)


def _without_new_elements(sample: SampleInput, results: Tensors) -> Tensors:
    """Those that a tensor gains are uninitialised."""
    known = memory.contiguous(results[0])
    known.view(-1)[sample.input.numel() :] = 0
    return (known,)


def _keeps_its_buffer(sample: SampleInput) -> bool:
    """A resized tensor reads its buffer as it is, whatever the strides were."""
    return sample.input.is_contiguous() and not sample.label.startswith("larger")


_RESHAPES = (
    SampleInput("scalar", SCALAR, (1, 1)),
    SampleInput("merged", BATCH, (-1, 4)),
    SampleInput("split", MATRIX, (3, 2, 1, 2)),
    SampleInput("regrouped", IMAGES, (4, 6)),
)
_RESHAPES_AS = listed(
    SampleInput("scalar", rand(1, 1), shaped()),
    SampleInput("merged", BATCH, shaped(6, 4)),
    SampleInput("regrouped", MATRIX, shaped(2, 1, 6)),
    SampleInput("empty", rand(0, 3), shaped(2, 0)),
)
_EVERY_SHAPE = swept(lambda s: ((each,) for each in _factorings(math.prod(s))), (0, 3), (3, 1, 4))
_UNFIT_SHAPES = (
    refused("other-count", "is invalid for input of size 12", MATRIX, (5, -1)),
    refused("two-open", "only one dimension can be inferred", MATRIX, (-1, -1)),
    refused("open-and-empty", "is ambiguous", rand(0, 3), (0, -1)),
)
_UNFIT_OTHER = refused("other-count", "is invalid for input of size 12", MATRIX, shaped(5))
_REAL = refused("real", "only supported for complex", VECTOR.of(torch.float32))
_NO_VIEW = "view size is not compatible"

_resizing = partial(
    view,
    sharing=Sharing.NEVER,
    canonical=_without_new_elements,
    takes_memory=_keeps_its_buffer,
    lacks=Lacks.DERIVATIVES,
)

OPS = (
    *with_copy(
        view(
            "view",
            reference=np.reshape,
            takes_memory=_needs_no_copy(np.reshape),
            samples=listed(*_RESHAPES),
            edge_cases=_EVERY_SHAPE,
            errors=listed(*_UNFIT_SHAPES, refused("transposed", _NO_VIEW, _TRANSPOSED, (12,))),
        ),
        lambda n: (awkward(n, WIDTH), (WIDTH, n)),
        takes_memory=lambda sample: True,
        errors=listed(*_UNFIT_SHAPES),
    ),
    view(
        "view_as",
        reference=_reshape_as,
        takes_memory=_needs_no_copy(_reshape_as),
        samples=_RESHAPES_AS,
        errors=listed(_UNFIT_OTHER, refused("transposed", _NO_VIEW, _TRANSPOSED, shaped(12))),
    ),
    _reinterpreted(torch.uint8),
    _reinterpreted(torch.int32),
    _view_or_copy("reshape", np.reshape)(
        samples=listed(*_RESHAPES), edge_cases=_EVERY_SHAPE, errors=listed(*_UNFIT_SHAPES)
    ),
    _view_or_copy("reshape_as", _reshape_as)(samples=_RESHAPES_AS, errors=listed(_UNFIT_OTHER)),
    _view_or_copy("flatten", _flatten)(
        samples=listed(
            SampleInput("scalar", SCALAR),
            SampleInput("all", BATCH),
            SampleInput("inner", rand(2, 3, 2, 2), 1, -2),
        ),
        edge_cases=swept(_spans, (), (2, 0, 3), (2, 3, 1, 4)),
        errors=listed(no_such_dim(BATCH, 3), refused("reversed", "cannot come after", BATCH, 2, 1)),
    ),
    view(
        "ravel",
        reference=np.ravel,
        sharing=lambda sample: Sharing.ALWAYS if sample.input.is_contiguous() else Sharing.MAYBE,
        samples=listed(SampleInput("scalar", SCALAR), SampleInput("images", IMAGES)),
        edge_cases=swept(lambda shape: [()]),
        errors=listed(NOT_A_TENSOR),
    ),
    view(
        "unflatten",
        reference=_unflatten,
        samples=listed(
            SampleInput("first", rand(6, 2), 0, (2, 3)), SampleInput("open", BATCH, -1, (2, 1, -1))
        ),
        edge_cases=swept(
            lambda s: ((dim, sizes) for dim, n in lengths_of(s) for sizes in _factorings(n)),
            *((6, 1, 4), (0,)),
        ),
        errors=listed(
            no_such_dim(BATCH, 3, (1,)),
            refused("other-count", "don't multiply up to the size", BATCH, 1, (2, 2)),
            refused("no-sizes", "must be non-empty", BATCH, 1, ()),
        ),
    ),
    *with_copy(
        view(
            "view_as_real",
            dtypes=COMPLEX | COMPLEX32,
            reference=lambda x: np.stack([x.real, x.imag], -1),
            result=to_real,
            takes_memory=lambda sample: is_plain(sample.input),
            samples=listed(SampleInput("scalar", SCALAR), SampleInput("batch", BATCH)),
            edge_cases=listed(SampleInput("empty", rand(0, 3))),
            errors=listed(
                _REAL,
                refused("conjugate", "unresolved conjugated", VECTOR.then(memory.conjugate)),
            ),
        ),
        lambda n: (awkward(n, WIDTH),),
        takes_memory=lambda sample: True,
        errors=listed(_REAL),
    ),
    *with_copy(
        view(
            "view_as_complex",
            dtypes=FLOATS - {torch.bfloat16},
            reference=lambda x: as_complex(x[..., 0], x[..., 1]),
            result=lambda dtype: promote_types(dtype, torch.complex32),
            takes_memory=lambda sample: _in_whole_groups(sample.input, 2),
            samples=listed(SampleInput("pair", rand(2)), SampleInput("images", rand(2, 3, 2, 2))),
            edge_cases=listed(SampleInput("empty", rand(0, 2))),
            errors=listed(
                refused("triples", "last dimension of size 2", rand(2, 3)),
                refused("gapped", "with stride 1", rand(3, 2).then(memory.gapped)),
                refused("odd-offset", "divisible by 2", rand(3, 2).then(memory.offset)),
            ),
        ),
        lambda n: (awkward(n, WIDTH, 2),),
        lacks=Lacks.BACKWARD,
    ),
    _resizing(
        "resize_",
        function=lambda x, size: x.clone().resize_(size),
        reference=_resize,
        samples=listed(
            SampleInput("same-count", MATRIX, (2, 6)),
            SampleInput("smaller", BATCH, (3, 3)),
            SampleInput("scalar", VECTOR, ()),
        ),
        edge_cases=listed(
            SampleInput("empty", VECTOR, (0, 2)),
            SampleInput("larger", awkward(3, WIDTH), (50, 50)),
            SampleInput("larger/from-empty", rand(0), (2, 3)),
        ),
        errors=listed(refused("negative-size", "negative dimension|overflow", VECTOR, (2, -1))),
    ),
    _resizing(
        "resize_as_",
        function=lambda x, other, **options: x.clone().resize_as_(other, **options),
        reference=lambda x, other: _resize(x, other.shape),
        samples=listed(
            SampleInput("same-count", MATRIX, shaped(2, 6)),
            SampleInput("smaller", BATCH, shaped(3, 3)),
        ),
        edge_cases=listed(SampleInput("larger", awkward(3, WIDTH), shaped(50, 50))),
        errors=listed(
            refused("format", "rank 4", VECTOR, shaped(5), memory_format=torch.channels_last)
        ),
    ),
)
