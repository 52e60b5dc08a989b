"""The functions that make a sparse tensor from buffers, from diagonals or from nothing."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from opgrid.harness.checks.errors import assert_raises
from opgrid.harness.checks.sparse.consistency import dense_values
from opgrid.harness.checks.sparse.forms import assert_described_alike
from opgrid.harness.checks.sparse.tensors import assert_buffers
from opgrid.harness.comparison.results import assert_identical
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.layouts import BLOCKED, COO, layout_name
from opgrid.opinfos.core.numerics import to_tensor
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.sparse.buffers import pack, parts, read, without_elements
from opgrid.opinfos.inputs.sparse.examples import make_sparse
from opgrid.opinfos.inputs.sparse.invariants import breakages
from opgrid.opinfos.inputs.sparse.structures import Structure

__tracebackhide__ = True


def _constructor(layout: torch.layout) -> Function:
    constructor: Function = getattr(torch, f"sparse_{layout_name(layout)}_tensor")
    return constructor


def check_constructors(tensor: torch.Tensor) -> None:
    """The layout's own constructor keeps its buffers, given as tensors or as lists."""
    expected, buffers = read(tensor), parts(tensor)
    construct = _constructor(tensor.layout)
    options = {"dtype": tensor.dtype, "device": tensor.device, "check_invariants": True}
    assert_buffers(construct(*buffers, tensor.shape, **options), expected, "the tensor")
    if all(buffer.numel() for buffer in buffers):  # a list cannot have the shape (0, 2)
        lists = [buffer.tolist() for buffer in buffers]
        assert_buffers(construct(*lists, tensor.shape, **options), expected, "the tensor of lists")
        # Without a size, each sparse level is as long as its highest coordinate needs.
        form, shape = expected.format, list(tensor.shape)
        for level, coordinates in zip(form.levels, expected.addresses(), strict=False):
            if level.kind != "dense":
                shape[level.dim] = (int(coordinates.max()) + 1) * (level.floordiv or 1)
        smallest = replace(expected, format=replace(form, shape=tuple(shape)))
        assert_buffers(construct(*buffers, **options), smallest, "the tensor without a size")


def broken_inputs(device: str, dtype: torch.dtype, layout: torch.layout) -> Iterator[ErrorInput]:
    """For `check_invalid`: buffers that break one invariant each."""
    valid = {"plain": Structure(), "batched-hybrid": Structure(batch=(2,), dense=(2,))}
    if layout != COO:
        valid["int32-indices"] = Structure(index_dtype=torch.int32)
    for label, structure in valid.items():
        for broken in breakages(read(make_sparse(layout, structure, dtype=dtype))):
            sample = SampleInput(f"{label}/{broken.label}", broken.buffers, dtype, device)
            yield ErrorInput(sample, RuntimeError, broken.message)


def check_invalid(op: OpInfo, case: ErrorInput) -> None:
    """Broken buffers are rejected, whether an argument or the global switch asks for the check."""
    buffers, dtype, device = case.sample.positional
    assert_raises(lambda: buffers.to_torch(dtype, device, check=True), case.error, case.message)
    with torch.sparse.check_sparse_tensor_invariants():
        assert_raises(lambda: buffers.to_torch(dtype, device, check=None), case.error, case.message)


def check_constructor_gradient(tensor: torch.Tensor) -> None:
    """Each value gets the gradient of its place, and each place that of its value."""
    buffers, (*indices, values) = read(tensor), parts(tensor)
    weights = np.arange(1, tensor.numel() + 1).reshape(tuple(tensor.shape))
    cotangent = pack(buffers.format, weights, buffers.pattern(), indices[0].dtype)
    leaf = values.detach().requires_grad_()
    made = _constructor(tensor.layout)(*indices, leaf, tensor.shape, check_invariants=True)
    (gradient,) = torch.autograd.grad(made, leaf, cotangent.to_torch(tensor.dtype, tensor.device))
    expected = to_tensor(buffers.gather(weights), tensor.dtype, tensor.device)
    assert_identical(gradient, expected, "the gradient of the values")
    if buffers.coalesced:
        whole = tensor.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(whole.values(), whole, expected)
        found = dense_values(gradient, "the gradient of the tensor")
        if not np.array_equal(found, weights * buffers.stored()):
            raise WrongResult(f"the gradient of the tensor is {found.tolist()}")


def check_factories(tensor: torch.Tensor) -> None:
    """`zeros` and `empty` make a tensor of the shape and layout, which stores nothing."""
    form = read(tensor).format
    if form.dense_dims:
        raise NotApplicable
    options = {"layout": tensor.layout, "dtype": tensor.dtype, "device": tensor.device}
    zeros, empty = (partial(make, form.shape, **options) for make in (torch.zeros, torch.empty))
    if tensor.layout in BLOCKED:  # they have no argument for the size of a block
        for make in (zeros, empty):
            assert_raises(make, RuntimeError, r"\(non-block\) tensor layout")
        return
    assert_buffers(zeros(), without_elements(form), "the result of zeros")
    unwritten = empty()  # its positions too are left as they were found
    assert_described_alike(unwritten, tensor, "the result of empty")
    if unwritten._nnz():
        raise WrongResult(f"the result of empty stores {unwritten._nnz()} elements")


def check_diagonals(op: OpInfo, sample: SampleInput) -> None:
    """An operator that makes a sparse tensor from dense ones agrees with its reference."""
    (expected,), result = reference.expected_values(op, sample), sample.pass_to(op)
    if result.layout != sample.kwargs["layout"]:
        raise WrongResult(f"the result is {layout_name(result.layout)}", kind="layout")
    actual = to_tensor(dense_values(result, "the result"), result.dtype, result.device)
    assert_identical(
        actual, to_tensor(expected, sample.input.dtype, result.device), "the result", op
    )
