"""Embeddings, and bags of them. The table comes first here, since a test varies its dtype.

`padding_idx` and `scale_grad_by_freq` make a gradient that is not the derivative. So the variants
`backward` return gradients, to hold them against a reference, at large sizes too.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from opgrid.opinfos.core.accuracy import EXACT, Accuracy
from opgrid.opinfos.core.dtypes import COMPLEX, COMPLEX32, EVERY_TYPE, FLOATS
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Function, Lacks, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.recipes import ANYWHERE, Dense, Draw, Recipe, Shape, among, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.along_dim import LONG
from opgrid.opinfos.inputs.calls import index, listed, raises
from opgrid.opinfos.inputs.edge_values import edge_values
from opgrid.opinfos.ops.indexing import embedding_references as references
from opgrid.opinfos.ops.indexing.embedding_calls import bag_calls, embedding_calls, without_ties
from opgrid.opinfos.ops.indexing.family import OUT_OF_RANGE, IndexCase
from opgrid.opinfos.ops.reduction.family import INEXACT, SELECTED


def _embedding(weight: torch.Tensor, indices: torch.Tensor, **options: Any) -> torch.Tensor:
    return functional.embedding(indices, weight, **options)


def _bag(weight: torch.Tensor, indices: torch.Tensor, offsets: Any, **options: Any) -> torch.Tensor:
    return functional.embedding_bag(indices, weight, offsets, **options)


def _with_new_table(function: Function) -> Function:
    """`max_norm` changes the table in place, behind the back of autograd."""

    def both(weight: torch.Tensor, *args: Any, **options: Any) -> Tensors:
        table = weight.detach().clone()
        return function(table, *args, **options), table

    return both


def _after_renorm(reference: Function) -> Function:
    def both(weight: Array, indices: Array, *args: Any, **options: Any) -> tuple[Array, Array]:
        limit = {name: options.pop(name) for name in ("max_norm", "norm_type") if name in options}
        table = references.embedding_renorm(weight, indices, **limit)
        return reference(table, indices, *args, **options), table

    return both


def _with_gradients(function: Function) -> Function:
    """The result, which has a kernel of its own when it is tracked, and the gradients.

    The last argument is the cotangent.
    """

    def run(weight: torch.Tensor, *args: Any, **options: Any) -> Tensors:
        leaves = [weight.detach().requires_grad_()]
        if (factors := options.get("per_sample_weights")) is not None:
            options["per_sample_weights"] = factors.detach().requires_grad_()
            leaves.append(options["per_sample_weights"])
        result = function(leaves[0], *args[:-1], **options)
        gradients = torch.autograd.grad(result, leaves, args[-1].detach())
        return result.detach(), *(each.to_dense() for each in gradients)

    return run


def _embedding_and_gradient(weight: Array, indices: Array, grad: Array, **options: Any) -> Any:
    return weight[indices], references.embedding_gradient(weight, indices, grad, **options)


def _bag_and_gradients(*args: Any, **options: Any) -> tuple[Array, ...]:
    forward = {k: v for k, v in options.items() if k not in ("sparse", "scale_grad_by_freq")}
    gradients = references.embedding_bag_gradients(*args, **options)
    count = 2 if "per_sample_weights" in options else 1
    return references.embedding_bag(*args[:-1], **forward), *gradients[:count]


def _sum_accuracy(reference: Function, half_ulps: float, measured: str) -> Accuracy:
    """The terms may cancel, and are added in turn."""

    def size(x: Any) -> Any:
        return np.abs(x) if isinstance(x, np.ndarray) and x.dtype.kind in "fc" else x

    def scale(weight: Array, *args: Any, **options: Any) -> Any:
        table = weight if options.get("mode") == "max" else size(weight)  # the same rows must win
        return reference(table, *map(size, args), **{name: size(x) for name, x in options.items()})

    def growth(sample: SampleInput) -> float:
        return math.sqrt(min(sample.args[0].numel(), LONG)) / 2

    return replace(INEXACT, scale=scale, growth=growth, half_ulps=half_ulps, measured=measured)


@dataclass(frozen=True)
class Lookup:
    """Bags of `sizes` in a table of `shape`. As a rule, no row is used more than three times."""

    label: str
    shape: Shape
    sizes: tuple[int, ...]
    _: KW_ONLY
    draw: Draw = ANYWHERE.draw
    index_dtype: torch.dtype = torch.int64
    matrix: bool = False  # the bags have one size, and are the rows of the indices
    out_of_range: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    # A few lookups are enough for some options. Whether this one is also made with:
    last_offset: bool = False  # `include_last_offset`
    grad_options: bool = False  # `sparse` and `scale_grad_by_freq`
    other_norms: bool = False  # `norm_type`

    @property
    def table(self) -> Recipe:
        return Dense(self.shape, self.draw)

    @property
    def sample_weights(self) -> Recipe:
        """One for each index. None of them makes a special value overflow."""
        draw = self.draw if self.draw == ANYWHERE.draw else among([1, 1, -0.5])
        return Dense(self.index_shape, draw)

    @property
    def index_shape(self) -> Shape:
        return (len(self.sizes), self.sizes[0]) if self.matrix else (sum(self.sizes),)

    @property
    def indices(self) -> Recipe:
        count, rows = sum(self.sizes), self.shape[0]
        # With padding, every row is used, so that the padding row is.
        distinct = rows if "padding_idx" in self.options else min(rows, count * 2 // 3 + 1)
        case = IndexCase("", (rows,), 0, count, distinct, out_of_range=self.out_of_range)
        return case.vector.of(self.index_dtype).then(lambda flat: flat.view(self.index_shape))

    @property
    def offsets(self) -> Recipe | None:
        starts = list(itertools.accumulate(self.sizes, initial=0))
        starts = starts if self.options.get("include_last_offset") else starts[:-1]
        return None if self.matrix else values(starts).of(self.index_dtype)

    def derived(self, step: str, **options: Any) -> "Lookup":
        return replace(self, label=f"{self.label}/{step}", options={**self.options, **options})


Call = Callable[[Lookup], Iterable[SampleInput]]
Options = Callable[[Lookup], Iterable[Lookup]]


def _family(
    call: Call,
    options: Options = lambda lookup: (),
    *,
    special_values: bool = True,
    out_of_range: type[Exception],
) -> Family:
    """`options` gives the other ways in which to make each lookup, as edge cases."""

    def calls(lookups: Iterable[Lookup]) -> Iterator[SampleInput]:
        return (sample for lookup in lookups for sample in call(lookup))

    def with_options(*lookups: Lookup) -> Iterator[SampleInput]:
        return calls(each for lookup in lookups for each in (lookup, *options(lookup)))

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from calls(each for lookup in _ordinary() for each in options(lookup))
        yield from with_options(*_other_sizes())
        for label, numbers in edge_values(dtype).items() if special_values else ():
            draw = among(np.append(numbers, numbers.dtype.type(1)))
            yield from with_options(Lookup(label, (9, 35), (2, 1, 2, 2), draw=draw))

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        message = f"{OUT_OF_RANGE}|not in the valid range|idx < num"
        for label, bad in {"index-too-high": 4, "index-too-low": -1}.items():
            for sample in call(Lookup(label, (4, 3), (1, 2), out_of_range=bad)):
                yield ErrorInput(sample, out_of_range, message)
        for sample in call(Lookup("float-index", (4, 3), (2,), index_dtype=torch.float32)):
            yield ErrorInput(sample, Exception, "Long, Int|has to be a 1D Tensor")
        outside = Lookup("padding-too-high", (4, 3), (2,), options={"padding_idx": 4})
        for sample in call(outside):
            yield ErrorInput(sample, Exception, "(?i)padding_idx must be within")

    return Family(
        "embedding",
        samples=lambda op, dtype: calls(_ordinary()),
        edge_cases=edge_cases,
        large=lambda op, dtype: with_options(_THREADED, _NO_COLUMNS),
        errors=errors,
    )


def _ordinary() -> Iterator[Lookup]:
    yield Lookup("vector", (4, 3), (2, 0, 3), last_offset=True, grad_options=True, other_norms=True)
    yield Lookup("matrix", (5, 2), (3, 3), matrix=True, index_dtype=torch.int32, grad_options=True)
    yield Lookup("no-indices", (3, 2), (0, 0), last_offset=True)


def _other_sizes() -> Iterator[Lookup]:
    yield Lookup("one-element", (1, 1), (1,))
    yield _NO_COLUMNS
    yield Lookup("empty-ends", (4, 3), (0, 0, 3, 1, 0), last_offset=True)
    # Kernels are generated for each width, and unrolled for some.
    for width in (1, 8, 17, 32, 64, 67, 128, LONG):
        dtype = torch.int32 if width % 2 else torch.int64
        lookup = Lookup(f"width-{width}", (7, width), (3, 1, 0, 9, 2), grad_options=width == 17)
        yield replace(lookup, index_dtype=dtype, last_offset=width == 67, other_norms=width == 67)
    yield Lookup("long-bags", (131, 19), (LONG, 67))
    yield Lookup("many-bags", (67, 5), (2,) * 67, matrix=True)
    # A power of two, so that the equal terms of a mean's gradient add up without rounding.
    yield Lookup("many-ones", (1, 9), (4096,), draw=among([1.0]))


# Bags are shared out among threads however little they hold.
_NO_COLUMNS = Lookup("no-columns", (3, 0), (2, 1))
_THREADED = Lookup("threaded", (1031, 35), (5, 0, 1, 9) * 131, last_offset=True, grad_options=True)


def _lookups(lookup: Lookup) -> Iterator[SampleInput]:
    yield SampleInput(lookup.label, lookup.table, lookup.indices, **lookup.options)


def _bags(lookup: Lookup, *, weighted: bool = False) -> Iterator[SampleInput]:
    factors = {"per_sample_weights": lookup.sample_weights} if weighted else {}
    call = lookup.table, lookup.indices, lookup.offsets
    yield SampleInput(lookup.label, *call, **lookup.options, **factors)


def _padded(lookup: Lookup) -> Iterator[Lookup]:
    """Padding takes the general kernel instead of the generated ones."""
    if lookup.shape[0] > 1 and lookup.shape[1] not in (8, 32, 64, 128):
        yield lookup.derived("padding", padding_idx=0 if lookup.shape[1] % 2 else -2)


def _bag_options(lookup: Lookup) -> Iterator[Lookup]:
    yield from _padded(lookup)
    if lookup.last_offset:
        yield lookup.derived("last-offset", include_last_offset=True)


def _for_gradients(options: Options) -> Options:
    def more(lookup: Lookup) -> Iterator[Lookup]:
        yield from options(lookup)
        if lookup.grad_options:
            for each in (lookup,) if lookup is _THREADED else (lookup, *options(lookup)):
                yield each.derived("sparse", sparse=True)
                yield each.derived("by-frequency", scale_grad_by_freq=True)

    return more


def _lookup_gradients(lookup: Lookup) -> Iterator[SampleInput]:
    grad = Dense((*lookup.index_shape, lookup.shape[1]), lookup.draw)
    yield SampleInput(lookup.label, lookup.table, lookup.indices, grad, **lookup.options)


def _bag_gradients(lookup: Lookup, *, mode: str, weighted: bool) -> Iterator[SampleInput]:
    grad = Dense((len(lookup.sizes), lookup.shape[1]), lookup.draw)
    lookup = replace(lookup, draw=without_ties) if mode == "max" else lookup
    for sample in _bags(lookup, weighted=weighted):
        yield sample.with_args(*sample.positional, grad)


def _max_norm_family(call: Call) -> Family:
    """The limits are about the norm of a random row, so some rows are above them."""

    def limited(lookup: Lookup) -> Iterable[SampleInput]:
        limit = {"max_norm": 5.1 * math.sqrt(lookup.shape[1])}
        return call(replace(lookup, options={**limit, **lookup.options}))

    def other_norms(lookup: Lookup) -> Iterator[Lookup]:
        if lookup.other_norms:
            yield lookup.derived("l1", max_norm=4.0 * lookup.shape[1], norm_type=1.0)
            yield lookup.derived("inf", max_norm=0.3, norm_type=math.inf)

    return _family(limited, other_norms, special_values=False, out_of_range=Exception)


def _options_at_once(op: OpInfo, dtype: torch.dtype, *, weighted: bool) -> Iterator[SampleInput]:
    options = {"padding_idx": 1, "include_last_offset": True}
    return _bags(Lookup("options", (3, 2), (1, 3, 0), options=options), weighted=weighted)


def _bag_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    table, flat, starts = call = rand(4, 3), index([0, 3, 1]), index([0, 2])
    invalid = partial(raises, error=ValueError)
    yield invalid("no-offsets", "offsets has to be a 1D", table, flat, None)
    yield invalid("needless-offsets", "offsets has to be None", table, index([[0]]), starts)
    yield raises("late-start", r"offsets\[0\] has to be 0", table, flat, index([1, 2]))
    yield raises("offset-too-high", "can not be greater", table, flat, index([0, 4]))
    yield invalid("vector-table", "weight has to be a 2D", rand(4), flat, starts)
    yield invalid("unknown-mode", "mode has to be", *call, mode="min")
    yield invalid("few-weights", "same shape", *call, per_sample_weights=rand(2))
    if op.kwargs["mode"] != "sum":
        sample = SampleInput("weights", *call, per_sample_weights=rand(3))
        yield ErrorInput(sample, NotImplementedError, "only supported for mode='sum'")


_UNUSED_TAIL = SampleInput(
    "unused-tail", rand(5, 3), index([0, 3, 1, 4, 2]), index([0, 1, 3]), include_last_offset=True
)
_ROUNDED_EACH_USE = "1.75: a gradient is rounded to 16 bits after each use of a row"
_RESCALED = Accuracy(
    half_ulps=2.5,
    growth=lambda sample: 1 + math.sqrt(sample.input.shape[1]) / 2,
    measured="1.95: the norm and the factor are rounded to 16 bits as well",
)
_BAGS = _sum_accuracy(references.embedding_bag, 2, "1.25: a mean divides a sum that is rounded")

_lookup_op = partial(OpInfo, dtypes=FLOATS, supports_out=False)


def _bag_op(variant: str, mode: str, *, weighted: bool = False) -> OpInfo:
    return _lookup_op(
        "nn.functional.embedding_bag",
        variant=variant,
        function=_bag,
        family=_family(partial(_bags, weighted=weighted), _bag_options, out_of_range=RuntimeError),
        kwargs={"mode": mode},
        reference=references.embedding_bag,
        valid_calls=bag_calls(weighted=weighted),
        accuracy=SELECTED if mode == "max" else _BAGS,
        lacks=Lacks.FORWARD_AD | Lacks.DOUBLE_BACKWARD,
        samples=partial(_options_at_once, weighted=weighted),
        edge_cases=None if weighted else listed(_UNUSED_TAIL),
        errors=_bag_errors,
    )


def _bag_backward_op(variant: str, mode: str, *, weighted: bool = False) -> OpInfo:
    return _lookup_op(
        "nn.functional.embedding_bag",
        variant=variant,
        function=_with_gradients(_bag),
        family=_family(
            partial(_bag_gradients, mode=mode, weighted=weighted),
            _bag_options if mode == "max" else _for_gradients(_bag_options),
            special_values=False,
            out_of_range=RuntimeError,
        ),
        kwargs={"mode": mode},
        reference=_bag_and_gradients,
        valid_calls=bag_calls(weighted=weighted, backward=True),
        result=lambda dtype: (dtype,) * (3 if weighted else 2),
        accuracy=_sum_accuracy(_bag_and_gradients, 3, _ROUNDED_EACH_USE),
        lacks=Lacks.DERIVATIVES,
    )


OPS = (
    _lookup_op(
        "nn.functional.embedding",
        function=_embedding,
        family=_family(_lookups, out_of_range=IndexError),
        dtypes=EVERY_TYPE,
        reference=references.embedding,
        valid_calls=embedding_calls(),
        accuracy=EXACT,
        lacks=Lacks.BACKWARD,  # for complex numbers
        samples=listed(
            SampleInput("scalar", rand(3, 2), index(2)),
            SampleInput("batch", rand(3, 2), index([[[2], [0]], [[0], [2]]]), padding_idx=1),
        ),
        edge_cases=listed(SampleInput("padding", rand(3, 2), index([2, 0, 2]), padding_idx=-1)),
        errors=listed(raises("vector-table", "must be 2-D", rand(4), index([0]))),
    ),
    _lookup_op(
        "nn.functional.embedding",
        variant="backward",
        function=_with_gradients(_embedding),
        family=_family(
            _lookup_gradients,
            _for_gradients(_padded),
            special_values=False,
            out_of_range=IndexError,
        ),
        reference=_embedding_and_gradient,
        valid_calls=embedding_calls(backward=True),
        result=lambda dtype: (dtype, dtype),
        accuracy=_sum_accuracy(_embedding_and_gradient, 3, _ROUNDED_EACH_USE),
        lacks=Lacks.DERIVATIVES,
    ),
    _lookup_op(
        "nn.functional.embedding",
        variant="max_norm",
        function=_with_new_table(_embedding),
        family=_max_norm_family(_lookups),
        dtypes=FLOATS | COMPLEX | COMPLEX32,
        reference=_after_renorm(references.embedding),
        valid_calls=embedding_calls(max_norm=True),
        result=lambda dtype: (dtype, dtype),
        accuracy=_RESCALED,
        lacks=Lacks.DERIVATIVES,
    ),
    _lookup_op(
        "nn.functional.embedding_bag",
        variant="max_norm",
        function=_with_new_table(_bag),
        family=_max_norm_family(_bags),
        kwargs={"mode": "max"},
        reference=_after_renorm(references.embedding_bag),
        valid_calls=bag_calls(max_norm=True),
        result=lambda dtype: (dtype, dtype),
        accuracy=_RESCALED,
        lacks=Lacks.DERIVATIVES,
    ),
    _bag_op("sum", "sum"),
    _bag_op("weighted", "sum", weighted=True),
    _bag_op("mean", "mean"),
    _bag_op("max", "max"),
    _bag_backward_op("sum_backward", "sum"),
    _bag_backward_op("weighted_backward", "sum", weighted=True),
    _bag_backward_op("mean_backward", "mean"),
    _bag_backward_op("max_backward", "max"),
)
