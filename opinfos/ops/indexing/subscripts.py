"""`x[key]`, the ways to write there, and selection by a mask."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import ALL_TYPES, COMPLEX32, EVERY_TYPE, FLOAT8
from opgrid.opinfos.core.opinfo import (
    ErrorSampler,
    Family,
    Lacks,
    OpInfo,
    Sampler,
    Sharing,
    ValidCalls,
)
from opgrid.opinfos.core.recipes import Dense, Recipe, Shape, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.calls import index, joined, listed, raises
from opgrid.opinfos.ops.indexing import references
from opgrid.opinfos.ops.indexing.family import IndexCase, index_family, some_number
from opgrid.opinfos.ops.indexing.references import combined_accuracy, last_among_duplicates, written

Key = tuple[Any, ...]

_SHAPE = (3, 4, 2, 3)
_s, _a = np.s_, np.array


def _sharing(sample: SampleInput) -> Sharing:
    """Basic indexing gives a view, and advanced indexing a copy. A 0-d index may count as either."""
    advanced = [part for part in sample.args[0] if isinstance(part, torch.Tensor | list | bool)]
    if not advanced:
        return Sharing.ALWAYS
    single = all(isinstance(part, torch.Tensor) and not part.ndim for part in advanced)
    return Sharing.MAYBE if single else Sharing.NEVER


def _assigned(x: torch.Tensor, key: Any, value: Any) -> torch.Tensor:
    copy = x.clone()
    copy[key] = value
    return copy


def _few_keys(dtype: torch.dtype) -> dict[str, Key]:
    """None of these selects an element twice."""
    return {
        "basic": _s[-1, None, 1::2, ..., :2],
        "apart": _s[_a([2, 0]), :2, _a([[1], [0]]), 1:2],
        "adjacent": _s[_a([[2], [0]]), _a([1, -1])],
        "mask": (np.eye(3, 4, dtype=bool),),
    }


def _more_keys(dtype: torch.dtype) -> dict[str, Key]:
    """An integer is never apart from an index: unlike NumPy, torch does not count it as one."""
    pair, mask = _a([1, 0]), np.arange(math.prod(_SHAPE)).reshape(_SHAPE) % 5 < 2
    bounds = {
        "beyond": _s[-99:99, 2:-99],
        "backwards-bounds": (_s[2:1],),
        "huge-bounds": _s[-(2**63) : 2**63 - 1, : 2**32 + 1 : 2**32],
        "huge-step": _s[..., 1 :: 2**63 - 1],
    }
    return {
        "everything": (),
        "ellipsis": (...,),
        "element": (2, -4, 1, -1),
        "new-dims": _s[None, :, None, ..., None],
        "steps": _s[::2, -3:9:2, :, 1::5],
        # The bounds test the arithmetic of slices, which is the same for every dtype.
        **(bounds if dtype in (torch.int64, torch.float32) else {}),
        "true": (True, 1),
        "false": (False,),
        "list": _s[:, [3, -1, 0]],
        "list-of-bools": ([True, False, True],),
        "0-d-index": (_a(-2),),
        "0-d-mask": (_a(True),),
        "no-index": _s[:, np.zeros((2, 0), np.int64)],
        "index-matrix": _s[..., _a([[0, 2], [2, -2]])],
        "every-dim": (pair, _a([[3], [-4], [3]]), pair, _a(2)),
        "inner-pair": _s[1:, _a([3, 1]), pair],
        "last-pair": _s[..., pair, _a([[2], [1]])],
        "apart-by-ellipsis": _s[pair, ..., pair],
        "apart-by-new-dim": _s[:, pair, None, pair],
        "inner-apart": _s[:, _a([[3], [0], [1]]), :, pair],
        "integer-beside-index": _s[:, 1, pair],
        "both-widths": (pair.astype(np.int32), pair),
        "full-mask": (mask,),
        "inner-mask": _s[:, mask[0, :, :, 0]],
        "last-mask": _s[..., mask[0, 0]],
        "all-false": (np.zeros(3, bool),),
        "two-masks": _s[_a([True, False, True]), :, _a([True, True])],
        "mask-and-index": (_a([False, True, True]), _a([[3], [0]])),
    }


def _keyed(
    call: Callable[[str, Key], Iterable[SampleInput]],
    *tables: Callable[[torch.dtype], dict[str, Key]],
) -> Sampler:
    return lambda op, dtype: (
        sample for keys in tables for item in keys(dtype).items() for sample in call(*item)
    )


def _get(label: str, key: Key, shape: Shape = _SHAPE) -> Iterator[SampleInput]:
    def recipe(part: Any) -> Any:
        is_array = isinstance(part, np.ndarray)
        return values(part).of(getattr(torch, part.dtype.name)) if is_array else part

    yield SampleInput(label, rand(*shape), tuple(map(recipe, key)))


def _set(label: str, key: Key, shape: Shape = _SHAPE) -> Iterator[SampleInput]:
    for sample in _get(label, key, shape):
        yield sample.with_args(*sample.positional, rand(*np.empty(shape)[key].shape))


def _put(label: str, key: Key) -> Iterator[SampleInput]:
    """`index_put` takes tensors alone. That a 0-d mask adds a dimension is a rule of `x[key]`."""
    if key and all(isinstance(x, np.ndarray) and (x.ndim or x.dtype != bool) for x in key):
        yield from _set(label, key)


def _draw_key(c: Choices, shape: Shape, *, advanced: bool) -> Key:
    """Slices and new dimensions, with either integers or indices and masks that repeat nothing."""
    count = c.integer("count", 1, min(shape))
    parts: list[Any] = []
    for axis, size in enumerate(shape):
        start, stop = (c.integer(f"{end}{axis}", -size - 1, size + 1) for end in ("start", "stop"))
        places = (start - np.arange(count)) % size
        mask, place = np.isin(np.arange(size), places), int(places[0])
        picks = (places - size, mask, places) if advanced else (place, place - size)
        kinds = (slice(None), *picks, slice(start, stop, c.integer(f"step{axis}", 1, 3)))
        parts += [None] * (c.integer(f"new{axis}", 0, 2) == 1)
        parts.append(kinds[c.integer(f"kind{axis}", 0, len(kinds) - 1)])
    if isinstance(parts[0], slice) and parts[0] == slice(None):
        parts[0] = ...
    return tuple(parts)


def _with_any_key(
    family: Family, call: Callable[[str, Key, Shape], Iterator[SampleInput]]
) -> Family:
    """The family's own calls have one index, which may be long."""
    one_index = family.valid_calls
    assert one_index

    def draw(op: OpInfo, c: Choices) -> SampleInput:
        kind = c.option("key", "one-index", "basic", "advanced")
        if kind == "one-index":
            return one_index.draw(op, c)
        shape = c.shape("shape", (1, 6), least=1)
        return next(call("", _draw_key(c, shape, advanced=kind == "advanced"), shape))

    sizes = {label: {**row, "key": "one-index"} for label, row in one_index.real_sizes.items()}
    return replace(family, valid_calls=ValidCalls(draw, sizes))


def _sliced_key(case: IndexCase) -> Key:
    return (*[slice(None)] * case.axis, case.vector) if case.shape else ()


def _tensor_key(case: IndexCase) -> Key:
    """An index for each dimension up to `dim`, broadcast against the others."""
    before = case.shape[: case.axis]
    return *(index(grid[..., None]) for grid in np.indices(before, sparse=True)), case.vector


def _puts(case: IndexCase) -> Iterable[SampleInput]:
    return case.call(_tensor_key(case), case.source) if case.shape else ()


_ROWS, _MASK = (index([2, 0]),), (values([[1, 0], [0, 1], [1, 1]]).of(torch.bool),)
_broadcast_values = listed(
    SampleInput("broadcast-values", rand(3, 2), _ROWS, rand(2, 1)),
    SampleInput("one-value/mask", rand(3, 2), _MASK, rand()),
)


def _numbers(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for name, key in {"index": _ROWS, "mask": _MASK, "slice": _s[1:, 0]}.items():
        yield SampleInput(f"number/{name}", rand(3, 2), key, some_number(dtype))


def _bad_keys(*, writes: bool, tensors_only: bool = False) -> Iterator[ErrorInput]:
    x, value = rand(3, 4), (rand(),) if writes else ()
    cases: dict[str, tuple[Key, type[Exception], str]] = {
        "too-many": ((index([0]),) * 3, IndexError, "too many indices"),
        "mismatched-indices": ((index([0, 1]), index([0, 1, 2])), IndexError, "shape mismatch"),
        "short-mask": ((rand(2).of(torch.bool),), IndexError, "shape of the mask"),
    }
    if not tensors_only:
        cases |= {
            "integer-too-high": ((0, 4), IndexError, "out of bounds"),
            "integer-too-low": ((-4,), IndexError, "out of bounds"),
            "zero-step": ((_s[::0],), ValueError, "step cannot be zero"),
            "negative-step": ((_s[::-1],), ValueError, "step must be greater than zero"),
            "fraction": ((1.5,), IndexError, "only integers, slices"),
        }
    for label, (key, error, message) in cases.items():
        yield ErrorInput(SampleInput(label, x, key, *value), error, message)
    if writes:
        yield raises("mismatched-values", "shape mismatch", x, (index([0, 1]),), rand(3))


def _mask(shape: Shape, share: float = 0.5) -> Recipe:
    """True for so large a share of the elements, in random positions."""
    size = math.prod(shape)
    mask = Dense(shape, lambda rng, shape, _: rng.permutation(size).reshape(shape) < share * size)
    return mask.of(torch.bool)


def _mask_of(case: IndexCase) -> Recipe:
    shape = case.shape
    if case.expanded:
        shape = tuple(n if d == case.axis else 1 for d, n in enumerate(shape))
    return _mask(shape, case.distinct / max(case.shape[case.axis], 1) if shape else 1)


def _masked_scatters(case: IndexCase) -> Iterable[SampleInput]:
    return case.call(_mask_of(case), Dense(case.shape, case.draw))


def _masked_key(case: IndexCase, last: object) -> Iterable[SampleInput]:
    if case.shape and all(case.shape):
        yield from case.call(_mask(case.indexed_shape), _tensor_key(case), last)


def _masked_out_of_range(last: object) -> Sampler:
    mask, key = values([1, 0, 1, 0]).of(torch.bool), (index([2, 99, -3, -99]),)
    return listed(SampleInput("masked-strays", rand(3), mask, key, last))


def _bad_masks(*rest: Recipe) -> Iterator[ErrorInput]:
    yield raises("mismatched-mask", "must match", rand(2, 3), _mask((4,)), *rest)
    yield raises("byte-mask", "(?i)bool", rand(3), rand(3).of(torch.uint8), *rest)


def _float_index(last: object) -> ErrorSampler:
    key = (rand(2).of(torch.float32),)
    return listed(raises("float-index", "unexpected index type", rand(3), _mask((2,)), key, last))


_TOO_FEW = "Number of elements of source < number of ones"
_by_key = partial(index_family, negative=True, has_dim=False)
_by_mask = partial(index_family, has_dim=False, forms=("joint", "expanded"), out_of_range=None)
_index_put = partial(
    OpInfo,
    reference=written(references.setitem),
    supports_out=False,
    samples=_broadcast_values,
    edge_cases=_keyed(_put, _few_keys, _more_keys),
    errors=listed(*_bad_keys(writes=True, tensors_only=True)),
)

OPS = (
    OpInfo(
        "__getitem__",
        family=_with_any_key(_by_key(lambda case: case.call(_sliced_key(case)), "reads"), _get),
        dtypes=EVERY_TYPE,
        reference=references.getitem,
        sharing=_sharing,
        supports_out=False,
        lacks=Lacks.META,
        samples=_keyed(_get, _few_keys),
        edge_cases=_keyed(_get, _more_keys),
        errors=listed(*_bad_keys(writes=False)),
    ),
    OpInfo(
        "__setitem__",
        function=_assigned,
        family=_with_any_key(
            _by_key(lambda case: case.call(_sliced_key(case), case.source), "overwrites"), _set
        ),
        dtypes=ALL_TYPES | COMPLEX32,
        reference=written(references.setitem),
        canonical=last_among_duplicates(references.setitem),
        supports_out=False,
        samples=joined(_keyed(_set, _few_keys), _broadcast_values, _numbers),
        edge_cases=_keyed(_set, _more_keys),
        errors=listed(*_bad_keys(writes=True)),
    ),
    _index_put(
        "index_put",
        family=_by_key(_puts, "overwrites", forms=("joint",)),
        dtypes=ALL_TYPES | COMPLEX32,
        canonical=last_among_duplicates(references.setitem),
    ),
    _index_put(
        "index_put",
        variant="accumulate",
        kwargs={"accumulate": True},
        family=_by_key(_puts, "combines", forms=("joint",)),
        dtypes=ALL_TYPES | COMPLEX32 | FLOAT8,
        accuracy=combined_accuracy(references.setitem),
    ),
    OpInfo(
        "masked_select",
        family=_by_mask(lambda case: case.call(_mask_of(case)), "reads"),
        dtypes=ALL_TYPES | COMPLEX32 | FLOAT8,
        reference=references.masked_select,
        lacks=Lacks.META,
        samples=listed(SampleInput("broadcast", rand(3, 1), _mask((2, 1, 2)))),
        errors=listed(*_bad_masks()),
    ),
    OpInfo(
        "masked_scatter",
        family=_by_mask(_masked_scatters, "reads"),
        dtypes=ALL_TYPES,
        reference=references.masked_scatter,
        supports_out=False,
        samples=listed(
            SampleInput("broadcast", rand(3, 1), _mask((2,)), rand(2, 2)),
            SampleInput("just-enough", rand(2, 3), _mask((2, 3)), rand(3)),
        ),
        errors=listed(
            *_bad_masks(rand(9)), raises("short-source", _TOO_FEW, rand(6), _mask((6,)), rand(2))
        ),
    ),
    OpInfo(
        "_unsafe_masked_index",
        family=_by_mask(
            lambda case: _masked_key(case, 3), "reads", negative=True, forms=("joint",)
        ),
        dtypes=ALL_TYPES | COMPLEX32,
        reference=references.masked_index,
        supports_out=False,
        samples=_masked_out_of_range(0),
        errors=_float_index(0),
    ),
    OpInfo(
        "_unsafe_masked_index_put_accumulate",
        family=_by_mask(
            lambda case: _masked_key(case, case.source), "combines", negative=True, forms=("joint",)
        ),
        dtypes=ALL_TYPES | COMPLEX32,
        supports_out=False,
        samples=_masked_out_of_range(rand(4)),
        errors=_float_index(rand(2)),
        reference=written(references.masked_accumulate),
        accuracy=combined_accuracy(references.masked_accumulate),
    ),
)
