"""`x[key]`, the ways to write there, and selection by a mask."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.dtypes import ALL_TYPES, COMPLEX32, EVERY_TYPE, FLOAT8
from opgrid.opinfos.families.lines import joined
from opgrid.opinfos.families.picks import Picks, Shape, combining, overwriting, picking, some_number
from opgrid.opinfos.inputs.listing import index, listed
from opgrid.opinfos.opinfo import Lacks, OpInfo, Sampler, Sharing
from opgrid.opinfos.recipes import Recipe, computed, rand, values
from opgrid.opinfos.references import indexing
from opgrid.opinfos.samples import ErrorInput, SampleInput

Key = tuple[Any, ...]
# The calls for a label, a tensor, a key and the shape of what the key selects.
Subscript = Callable[[str, Recipe, Key, Shape], Iterator[SampleInput]]

_SHAPE = (3, 4, 2, 3)
# These test the arithmetic of slices, which is the same for every dtype.
_BOUNDS = ("beyond", "backwards-bounds", "huge-bounds", "huge-step")
_s, _a = np.s_, np.array


def _few_keys() -> dict[str, Key]:
    """None of these selects an element twice."""
    return {
        "basic": _s[-1, None, 1::2, ..., :2],
        "apart": _s[_a([2, 0]), :2, _a([[1], [0]]), 1:2],
        "adjacent": _s[_a([[2], [0]]), _a([1, -1])],
        "mask": (np.eye(3, 4, dtype=bool),),
    }


def _more_keys() -> dict[str, Key]:
    """An integer is never apart from an index: unlike NumPy, torch does not count it as one."""
    pair, mask = _a([1, 0]), np.arange(math.prod(_SHAPE)).reshape(_SHAPE) % 5 < 2
    return {
        "everything": (),
        "ellipsis": (...,),
        "element": (2, -4, 1, -1),
        "new-dims": _s[None, :, None, ..., None],
        "steps": _s[::2, -3:9:2, :, 1::5],
        "beyond": _s[-99:99, 2:-99],
        "backwards-bounds": (_s[2:1],),
        "huge-bounds": _s[-(2**63) : 2**63 - 1, : 2**32 + 1 : 2**32],
        "huge-step": _s[..., 1 :: 2**63 - 1],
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


def _keyed(subscript: Subscript, keys: Callable[[], dict[str, Key]]) -> Sampler:
    def recipe(part: Any) -> Any:
        is_array = isinstance(part, np.ndarray)
        return values(part).of(getattr(torch, part.dtype.name)) if is_array else part

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, key in keys().items():
            if label in _BOUNDS and dtype not in (torch.int64, torch.float32):
                continue
            selected = np.empty(_SHAPE)[key].shape
            yield from subscript(label, rand(*_SHAPE), tuple(map(recipe, key)), selected)

    return samples


def _get(label: str, x: Recipe, key: Key, selected: Shape) -> Iterator[SampleInput]:
    yield SampleInput(label, x, key)


def _set(label: str, x: Recipe, key: Key, selected: Shape) -> Iterator[SampleInput]:
    yield SampleInput(label, x, key, rand(*selected))


def _put(label: str, x: Recipe, key: Key, selected: Shape) -> Iterator[SampleInput]:
    """`index_put` takes tensors alone. That a 0-d mask adds a dimension is a rule of `x[key]`."""
    if key and all(isinstance(part, Recipe) for part in key) and label != "0-d-mask":
        yield from _set(label, x, key, selected)


def _sliced_key(picks: Picks) -> Key:
    return (*[slice(None)] * picks.axis, picks.vector) if picks.shape else ()


def _tensor_key(picks: Picks) -> Key:
    """An index for each dimension up to `dim`, broadcast against the others."""
    before = picks.shape[: picks.axis]
    return *(index(grid[..., None]) for grid in np.indices(before, sparse=True)), picks.vector


def _gets(picks: Picks) -> Iterator[SampleInput]:
    yield SampleInput(picks.label, picks.x, _sliced_key(picks))


def _sets(picks: Picks) -> Iterator[SampleInput]:
    yield SampleInput(picks.label, picks.x, _sliced_key(picks), picks.source)


def _puts(picks: Picks) -> Iterator[SampleInput]:
    if picks.shape:
        yield SampleInput(picks.label, picks.x, _tensor_key(picks), picks.source)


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


def _broadcast_values(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    rows, mask = (index([2, 0]),), (values([[1, 0], [0, 1], [1, 1]]).of(torch.bool),)
    yield SampleInput("broadcast-values", rand(3, 2), rows, rand(2, 1))
    yield SampleInput("one-value/mask", rand(3, 2), mask, rand())
    if op.name == "__setitem__":
        yield SampleInput("number/index", rand(3, 2), rows, some_number(dtype))
        yield SampleInput("number/mask", rand(3, 2), mask, some_number(dtype))
        yield SampleInput("number/slice", rand(3, 2), _s[1:, 0], some_number(dtype))


def _bad_keys(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    x, value = rand(3, 4), () if op.name == "__getitem__" else (rand(),)
    cases: dict[str, tuple[Key, type[Exception], str]] = {
        "too-many": ((index([0]),) * 3, IndexError, "too many indices"),
        "mismatched-indices": ((index([0, 1]), index([0, 1, 2])), IndexError, "shape mismatch"),
        "short-mask": ((rand(2).of(torch.bool),), IndexError, "shape of the mask"),
    }
    if op.name != "index_put":
        cases |= {
            "integer-too-high": ((0, 4), IndexError, "out of bounds"),
            "integer-too-low": ((-4,), IndexError, "out of bounds"),
            "zero-step": ((_s[::0],), ValueError, "step cannot be zero"),
            "negative-step": ((_s[::-1],), ValueError, "step must be greater than zero"),
            "fraction": ((1.5,), IndexError, "only integers, slices"),
        }
    for label, (key, error, message) in cases.items():
        yield ErrorInput(SampleInput(label, x, key, *value), error, message)
    if value:
        sample = SampleInput("mismatched-values", x, (index([0, 1]),), rand(3))
        yield ErrorInput(sample, RuntimeError, "shape mismatch")


def _mask(shape: Shape, share: float = 0.5) -> Recipe:
    """True for so large a share of the elements, in random places."""
    ranks = partial(np.random.Generator.permutation, x=math.prod(shape))
    chosen = computed(lambda rng, _: ranks(rng).reshape(shape) < share * math.prod(shape))
    return chosen.of(torch.bool)


def _mask_of(picks: Picks) -> Recipe:
    shape = picks.shape
    if picks.alike:
        shape = tuple(n if d == picks.axis else 1 for d, n in enumerate(shape))
    return _mask(shape, picks.distinct / max(picks.shape[picks.axis], 1) if shape else 1)


def _selections(picks: Picks) -> Iterator[SampleInput]:
    yield SampleInput(picks.label, picks.x, _mask_of(picks))


def _masked_scatters(picks: Picks) -> Iterator[SampleInput]:
    yield SampleInput(picks.label, picks.x, _mask_of(picks), picks.x)


def _guarded(picks: Picks, last: object) -> Iterator[SampleInput]:
    if picks.shape and all(picks.shape):
        yield SampleInput(picks.label, picks.x, _mask(picks.picked_shape), _tensor_key(picks), last)


def _masked_strays(last: object) -> Sampler:
    mask, key = values([1, 0, 1, 0]).of(torch.bool), (index([2, 99, -3, -99]),)
    return listed(SampleInput("masked-strays", rand(3), mask, key, last))


def _bad_masks(*rest: Recipe) -> tuple[ErrorInput, ...]:
    wide = SampleInput("mismatched-mask", rand(2, 3), _mask((4,)), *rest)
    numbers = SampleInput("byte-mask", rand(3), rand(3).of(torch.uint8), *rest)
    return ErrorInput(wide, RuntimeError, "must match"), ErrorInput(
        numbers, RuntimeError, "(?i)bool"
    )


_by_key = partial(picking, negative=True, has_dim=False)
_by_mask = partial(picking, has_dim=False, stray=None)
_subscript = partial(OpInfo, supports_out=False, errors=_bad_keys)
_index_put = partial(_subscript, "index_put", samples=_broadcast_values)
_FLOAT_KEY = (rand(3), _mask((2,)), (rand(2).of(torch.float32),))

OPS = (
    _subscript(
        "__getitem__",
        family=_by_key(_gets, "reads"),
        dtypes=EVERY_TYPE,
        reference=indexing.getitem,
        sharing=_sharing,
        lacks=Lacks.META,
        samples=_keyed(_get, _few_keys),
        edge_cases=_keyed(_get, _more_keys),
    ),
    _subscript(
        "__setitem__",
        function=_assigned,
        family=_by_key(_sets, "overwrites"),
        dtypes=ALL_TYPES | COMPLEX32,
        samples=joined(_keyed(_set, _few_keys), _broadcast_values),
        edge_cases=_keyed(_set, _more_keys),
        **overwriting(indexing.setitem),
    ),
    _index_put(
        family=_by_key(_puts, "overwrites"),
        dtypes=ALL_TYPES | COMPLEX32,
        edge_cases=joined(_keyed(_put, _few_keys), _keyed(_put, _more_keys)),
        **overwriting(indexing.setitem),
    ),
    _index_put(
        variant="accumulate",
        kwargs={"accumulate": True},
        family=_by_key(_puts, "combines"),
        dtypes=ALL_TYPES | COMPLEX32 | FLOAT8,
        edge_cases=joined(_keyed(_put, _few_keys), _keyed(_put, _more_keys)),
        **combining(indexing.setitem),
    ),
    OpInfo(
        "masked_select",
        family=_by_mask(_selections, "reads"),
        dtypes=ALL_TYPES | COMPLEX32 | FLOAT8,
        reference=indexing.masked_select,
        lacks=Lacks.META,
        samples=listed(SampleInput("broadcast", rand(3, 1), _mask((2, 1, 2)))),
        errors=listed(*_bad_masks()),
    ),
    OpInfo(
        "masked_scatter",
        family=_by_mask(_masked_scatters, "reads"),
        dtypes=ALL_TYPES,
        reference=indexing.masked_scatter,
        supports_out=False,
        samples=listed(
            SampleInput("broadcast", rand(3, 1), _mask((2,)), rand(2, 2)),
            SampleInput("just-enough", rand(2, 3), _mask((2, 3)), rand(3)),
        ),
        errors=listed(
            *_bad_masks(rand(9)),
            ErrorInput(
                SampleInput("short-source", rand(6), _mask((6,)), rand(2)),
                RuntimeError,
                "Number of elements of source < number of ones",
            ),
        ),
    ),
    OpInfo(
        "_unsafe_masked_index",
        family=_by_mask(lambda picks: _guarded(picks, 3), "reads", negative=True),
        dtypes=ALL_TYPES | COMPLEX32,
        reference=indexing.masked_index,
        supports_out=False,
        samples=_masked_strays(0),
        errors=listed(
            ErrorInput(
                SampleInput("float-index", *_FLOAT_KEY, 0), RuntimeError, "unexpected index type"
            )
        ),
    ),
    OpInfo(
        "_unsafe_masked_index_put_accumulate",
        family=_by_mask(lambda picks: _guarded(picks, picks.source), "combines", negative=True),
        dtypes=ALL_TYPES | COMPLEX32,
        supports_out=False,
        samples=_masked_strays(rand(4)),
        errors=listed(
            ErrorInput(
                SampleInput("float-index", *_FLOAT_KEY, rand(2)),
                RuntimeError,
                "unexpected index type",
            )
        ),
        **combining(indexing.masked_accumulate),
    ),
)
