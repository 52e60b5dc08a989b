"""Sparse samples of reductions and of softmax, and what those mean for dense tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from opgrid.opinfos.recipes import Domain, Recipe, rand
from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse.levels import COO, CSR
from opgrid.opinfos.sparse.refusals import Refusal, no_dtype, no_gradient, no_kernel, through_coo
from opgrid.opinfos.sparse.structures import (
    PLAIN,
    THOROUGH_DTYPES,
    THREADED,
    Structure,
    many_ones,
    sparse,
    structures,
)
from opgrid.opinfos.sparse.support import (
    Support,
    as_dense,
    strided,
)

if TYPE_CHECKING:
    from opgrid.opinfos.opinfo import OpInfo

Samples = Iterator[SampleInput]


def _several_dims(structure: Structure) -> dict[str, tuple[int, ...]]:
    first = len(structure.batch)
    if len(structure.shape) != 2 or not structure.density:
        return {}
    return {"both": (first + 1, first)} | ({"mixed": (first, -1)} if structure.dense else {})


def along_dims(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, structure in structures(layout, dtype).items():
        tensor = sparse(layout, structure, op.domain())
        yield SampleInput(f"{label}/all", tensor)
        for name, dim in structure.dims.items():
            yield SampleInput(f"{label}/{name}/keepdim", tensor, dim=dim, keepdim=True)
            if layout == COO or label == "plain":  # elsewhere it makes no difference: see `sum`
                yield SampleInput(f"{label}/{name}", tensor, dim=dim)


def summed(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    yield from along_dims(op, dtype, layout)
    for label, structure in structures(layout, dtype).items():
        for name, dims in _several_dims(structure).items():
            tensor = sparse(layout, structure)
            yield SampleInput(f"{label}/{name}/keepdim", tensor, dim=dims, keepdim=True)
    tensor, wider = sparse(layout), torch.complex128 if dtype.is_complex else torch.float64
    yield SampleInput("plain/all/wider", tensor, dtype=wider)
    yield SampleInput("plain/rows/keepdim/wider", tensor, dim=0, keepdim=True, dtype=wider)
    yield SampleInput("plain/columns/keepdim/from-end", tensor, dim=-1, keepdim=True)
    exact = sparse(layout, PLAIN, Domain(1, 1))  # the dense bound does not know `dim=()`
    yield SampleInput("plain/both/keepdim/no-dims", exact, dim=(), keepdim=True)
    for name, dim, ones in _long_lines(layout, dtype):
        yield SampleInput(f"many-ones/{name}/keepdim", ones, dim=dim, keepdim=True)
        if dim:
            yield SampleInput("many-ones/all", ones)


def _long_lines(layout: torch.layout, dtype: torch.dtype) -> Iterator[tuple[str, int, Recipe]]:
    for name, dim in PLAIN.dims.items():
        yield from ((name, dim, ones) for ones in many_ones(layout, dtype, dim))


def sparse_summed(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, structure in structures(layout, dtype).items():
        tensor = sparse(layout, structure)
        yield SampleInput(f"{label}/all", tensor)
        for name, dim in (structure.dims | _several_dims(structure)).items():
            yield SampleInput(f"{label}/{name}", tensor, dim=dim)
    wider = torch.complex128 if dtype.is_complex else torch.float64
    yield SampleInput("plain/all/wider", sparse(layout), dtype=wider)
    yield SampleInput("plain/rows/wider", sparse(layout), dim=0, dtype=wider)
    for name, dim, ones in _long_lines(layout, dtype):
        yield SampleInput(f"many-ones/{name}", ones, dim=dim)


def whole(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, structure in structures(layout, dtype).items():
        yield SampleInput(f"{label}/all", sparse(layout, structure, op.domain()))
    yield SampleInput("plain/rows", sparse(layout, PLAIN, op.domain()), dim=0)
    for label in ("plain", "uncoalesced") if layout == COO else ("plain",):
        zeros = sparse(layout, structures(layout, dtype)[label], Domain(0, 0))
        yield SampleInput(f"{label}/all/zeros", zeros)


def norms(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    yield from whole(op, dtype, layout)
    for name, order in {"zero": 0, "one": 1, "inf": torch.inf, "minus-inf": -torch.inf}.items():
        yield SampleInput(f"plain/all/order-{name}", sparse(layout), p=order)
        if layout == COO and order >= 0:
            cancelling = structures(layout)["uncoalesced-cancelling"]
            yield SampleInput(f"uncoalesced/all/order-{name}", sparse(layout, cancelling), p=order)
    yield SampleInput("plain/all/order-three", sparse(layout), p=3)
    yield SampleInput("plain/both", sparse(layout), p=2, dim=(0, 1))
    yield SampleInput("plain/both/keepdim", sparse(layout), p=2, dim=(0, 1), keepdim=True)


def masked(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """A sparse mask leaves out stored elements, by omission and by False, and takes in others."""
    for label, structure in structures(layout, dtype).items():
        if 0 in structure.size or label in ("large", THREADED):
            continue  # an extreme of nothing is an error, and a long product overflows
        if structure.dense and dtype not in THOROUGH_DTYPES:
            continue
        tensor = sparse(layout, structure, op.domain())
        other = replace(structure, pattern=1, density=0.8, planted=(), duplicates=False)
        mask = _truths(sparse(layout, other))
        for name, dim in structure.dims.items():
            yield SampleInput(f"{label}/{name}/keepdim", tensor, dim=dim, keepdim=True, mask=mask)
    tensor, mask = sparse(layout, PLAIN, op.domain()), _truths(sparse(layout))
    yield SampleInput("plain/all/keepdim", tensor, dim=(0, 1), keepdim=True, mask=mask)
    yield SampleInput("plain/all/keepdim/no-dims", tensor, dim=(), keepdim=True, mask=mask)
    yield SampleInput("plain/columns", tensor, dim=1, mask=mask)
    everything = (
        sparse(layout, Structure(density=1), Domain(1, 1)).of(torch.int8).then(torch.Tensor.bool)
    )
    yield SampleInput(
        "plain/columns/keepdim/all-kept", tensor, dim=1, keepdim=True, mask=everything
    )
    yield SampleInput("plain/columns/keepdim/no-mask", tensor, dim=1, keepdim=True)
    for name, shape in {"dense-mask": PLAIN.shape, "row-mask": PLAIN.shape[1:]}.items():
        mask = _truths(rand(*shape))
        yield SampleInput(f"plain/columns/keepdim/{name}", tensor, dim=1, keepdim=True, mask=mask)
    for name, dim, ones in _long_lines(layout, dtype):
        mask = ones.of(torch.int8).then(torch.Tensor.bool)
        yield SampleInput(f"many-ones/{name}/keepdim", ones, dim=dim, keepdim=True, mask=mask)


def masked_along_one_dim(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """For the functions that want a strided input. Its mask may be sparse all the same."""
    mask = _truths(sparse(layout))
    yield SampleInput("plain/sparse", sparse(layout, PLAIN, op.domain()), dim=1, mask=mask)
    yield SampleInput("plain/sparse-mask", rand(*PLAIN.shape, domain=op.domain()), dim=1, mask=mask)


def _truths(recipe: Recipe) -> Recipe:
    """Booleans that are the same whatever the seed: they decide which paths a call takes."""
    return Recipe(
        lambda rng, dtype, device: recipe.build(np.random.default_rng(0), torch.bool, device)
    )


def along_one_dim(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, structure in structures(layout, dtype).items():
        for name, dim in structure.dims.items():
            yield SampleInput(
                f"{label}/{name}", sparse(layout, structure), dim=dim % len(structure.size)
            )
    yield SampleInput("hybrid/dense-dim/from-end", sparse(layout, Structure(dense=(2,))), dim=-1)
    yield SampleInput("plain/columns/far-from-zero", sparse(layout, PLAIN, Domain(991, 999)), dim=1)
    yield SampleInput(
        "plain/columns/far-below-zero", sparse(layout, PLAIN, Domain(-999, -991)), dim=1
    )
    yield SampleInput("plain/columns/from-end", sparse(layout), dim=-1)
    yield SampleInput("plain/columns/wider", sparse(layout), dim=1, dtype=torch.float64)


def over_stored(softmax: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """The elements that are not stored count as minus infinity, and stay unstored."""

    def equivalent(stored: torch.Tensor, x: torch.Tensor, dim: int, **kwargs: Any) -> torch.Tensor:
        # A line with nothing stored is left as it is, or its gradient would be NaN.
        ignored = ~stored & stored.any(dim, keepdim=True)
        return softmax(x.masked_fill(ignored, -torch.inf), dim, **kwargs).masked_fill(~stored, 0)

    return equivalent


def _sparse_unless_all_reduced(sample: SampleInput) -> torch.layout:
    x, dim = sample.input, sample.kwargs.get("dim")
    if x.layout != COO:
        return torch.strided if dim is None else x.layout
    dims = range(x.ndim) if dim in (None, ()) else np.remainder(dim, x.ndim).ravel()
    return torch.strided if set(range(x.sparse_dim())) <= set(dims) else COO


_NO_KEEPDIM = "reduction operations on CSR tensors with keepdim=False is unsupported"
_SUM = (
    Refusal("csc|blocked dim", "only compressed sparse format supported .* is CSR"),
    no_dtype("csr bool dim !wider"),
    Refusal("csr dim !keepdim", _NO_KEEPDIM),
    no_kernel("out"),
    no_gradient("csr dim"),
    no_gradient("coo dim !both|vector|no-sparse-dims"),
    no_gradient("coo both batched"),
)
_MASKED_SUM = (through_coo("csr batched"), Refusal("csr !keepdim", _NO_KEEPDIM), no_gradient("csr"))
_NO_MASK = Refusal("no-mask", "expects explicit mask", ValueError)
_MASKED_PROD = (_NO_MASK, *_MASKED_SUM)
_MASKED_BY_SEGMENT = (
    Refusal("csr !keepdim", _NO_KEEPDIM, AssertionError),
    _NO_MASK,
    through_coo("csr batched"),
    no_gradient("csr all|complex"),
    no_gradient("csr rows full"),
    no_dtype("csr columns integer|complex"),
)
_SOFTMAX = (no_dtype("half !wider"),)

_masked = partial(Support, layouts=(COO, CSR), samples=masked)
_softmax = partial(Support, layouts=(COO,), samples=along_one_dim, refusals=_SOFTMAX)

SUPPORT = {
    "sum": Support(samples=summed, result=_sparse_unless_all_reduced, refusals=_SUM),
    "any": Support(layouts=(COO,), samples=whole, result=strided, refusals=(no_kernel("dim|out"),)),
    "norm": Support(
        layouts=(COO,),
        samples=norms,
        result=strided,
        refusals=(
            Refusal("rows", "currently only supports full reductions"),
            Refusal("keepdim", "currently does not support keepdim"),
            Refusal("out batched|hybrid !no-sparse-dims", "Expected at most 2 dimensions"),
            no_kernel("out"),
            no_gradient("!order-zero|order-one|order-minus-inf"),
        ),
    ),
    "sparse.sum": Support(
        layouts=(COO,),
        samples=sparse_summed,
        result=_sparse_unless_all_reduced,
        refusals=(no_gradient("complex dim"),),
        dense_equivalent=as_dense(torch.sum),
    ),
    "masked.sum": _masked(refusals=_MASKED_SUM),
    "masked.prod": _masked(refusals=_MASKED_PROD),
    "masked.amax": _masked(refusals=_MASKED_BY_SEGMENT),
    "masked.amin": _masked(refusals=_MASKED_BY_SEGMENT),
    "masked.mean": _masked(layouts=(CSR,), refusals=_MASKED_BY_SEGMENT),
    "sparse.softmax": _softmax(dense_equivalent=over_stored(torch.softmax)),
    "sparse.log_softmax": _softmax(dense_equivalent=over_stored(torch.log_softmax)),
}
