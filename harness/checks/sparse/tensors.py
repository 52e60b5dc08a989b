"""Sparse tensors themselves, buffer by buffer: how they are made, converted, copied and resized."""

import copy
import io
import pickle
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.harness.checks.check import Suite, only
from opgrid.harness.checks.errors import assert_raises
from opgrid.harness.checks.sparse.consistency import Case, read_valid, sparse_check, supported_call
from opgrid.harness.checks.sparse.forms import assert_described_alike
from opgrid.harness.comparison.results import assert_identical
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult
from opgrid.opinfos.core.dtypes import ALL_TYPES
from opgrid.opinfos.core.layouts import BLOCKED, BSR, BY_COLUMN, COO, CSR, layout_name
from opgrid.opinfos.core.numerics import round_to, to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.sparse.buffers import (
    Buffers,
    dense_twin,
    pack,
    parts,
    read,
    without_elements,
)
from opgrid.opinfos.inputs.sparse.examples import make_sparse
from opgrid.opinfos.inputs.sparse.levels import Format
from opgrid.opinfos.inputs.sparse.structures import Structure

__tracebackhide__ = True


def assert_buffers(tensor: torch.Tensor, expected: Buffers, what: str) -> None:
    """The tensor is valid and stores exactly `expected`, with indices of any width."""
    actual = read_valid(tensor, what)
    if actual.format != expected.format:
        got, wanted = (f"{list(each.format.shape)} as {each.format}" for each in (actual, expected))
        raise WrongResult(f"{what} is {got}, expected {wanted}")
    for indices, right in zip(actual.indices, expected.indices, strict=True):
        if not np.array_equal(indices, right):
            raise WrongResult(
                f"{what} has the indices {indices.tolist()}, expected {right.tolist()}",
                kind="invalid",
            )
    if not np.array_equal(actual.values, expected.values, equal_nan=True):
        values = to_tensor(expected.values, tensor.dtype, tensor.device)
        assert_identical(parts(tensor)[-1], values, f"the values of {what}")


def check_conversion(op: OpInfo, case: Case) -> None:
    """The result stores each element or block of which the input stores a part, and no other."""
    sample = supported_call(case)
    result = sample.pass_to(op)
    if op.sparse.coalesces and not result.is_coalesced():
        raise WrongResult("the result is not marked as coalesced", kind="invalid")
    _assert_converted(sample, result, "the result")
    options = {"layout": result.layout, "blocksize": sample.args[0] if sample.args else None}
    _assert_converted(sample, sample.input.to_sparse(**options), "the result of to_sparse(layout=)")


def _assert_converted(sample: SampleInput, result: torch.Tensor, what: str) -> None:
    source = read(sample.input)
    batch_dims = 0 if result.layout == COO else source.format.indexed - 2
    block = sample.args[0] if result.layout in BLOCKED else ()
    form = Format(result.layout, source.format.shape, batch_dims, source.format.dense_dims, block)
    if result.layout == COO and not result.is_coalesced():
        result = _in_order(result)
    if 0 in form.shape[form.indexed :]:
        raise NotApplicable  # an element without values leaves no trace in the dense twin
    pattern = pack(form, source.stored()).pattern()
    expected = pack(form, to_numpy(dense_twin(sample.input)), pattern)
    assert_buffers(result, expected, what)


def _in_order(tensor: torch.Tensor) -> torch.Tensor:
    """A conversion to COO may leave its elements in any order, and keep duplicates."""
    buffers = read_valid(tensor, "the result")
    ordered = pack(buffers.format, to_numpy(dense_twin(tensor)), buffers.pattern())
    return ordered.to_torch(tensor.dtype, tensor.device)


def check_from_dense(tensor: torch.Tensor) -> None:
    """The dense twin converts to the format of `tensor`, with its zeros left out."""
    dense, form = dense_twin(tensor), read(tensor).format
    options: dict[str, Any] = {"dense_dim": form.dense_dims}
    options |= {"blocksize": form.block} if form.block else {}
    calls: dict[str, Callable[[], torch.Tensor]] = {
        "to_sparse(layout=)": lambda: dense.to_sparse(layout=form.layout, **options)
    }
    if form.layout == COO:
        calls["to_sparse(sparse_dim)"] = lambda: dense.to_sparse(form.indexed)
    else:
        method = f"to_sparse_{layout_name(form.layout)}"
        calls[method] = lambda: getattr(dense, method)(**options)
    for name, call in calls.items():
        if form.shape and not form.indexed:
            assert_raises(call, RuntimeError, "(sparse|dense)_dim argument must be")
        elif 0 in form.shape[: form.batch_dims]:
            assert_raises(call, RuntimeError, "product of batch dimensions to be non-zero")
        else:
            assert_buffers(call(), pack(form, to_numpy(dense)), f"the result of {name}")


def _saved_and_loaded(tensor: torch.Tensor) -> Any:
    file = io.BytesIO()
    torch.save(tensor, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def _copied_over(tensor: torch.Tensor) -> torch.Tensor:
    target = tensor.clone()
    for part in parts(target):
        part.zero_()
    return target.copy_(tensor)


COPIES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "clone": torch.clone,
    "copy_": _copied_over,
    "to": lambda tensor: tensor.to(copy=True),
    "deepcopy": copy.deepcopy,
    "pickle": lambda tensor: pickle.loads(pickle.dumps(tensor)),
    "save": _saved_and_loaded,
}


def check_copy(how: str, tensor: torch.Tensor) -> None:
    """The copy has the same buffers, in memory of its own."""
    before, duplicate = read(tensor), COPIES[how](tensor)
    assert_described_alike(duplicate, tensor, "the copy")
    assert_buffers(duplicate, before, "the copy")
    for part in parts(duplicate):
        part.zero_()
    assert_buffers(tensor, before, "the original, after a write to its copy,")
    # torch may hold on to what it has unpickled, and validate that at the next load.
    for part, original in zip(parts(duplicate), parts(tensor), strict=True):
        part.copy_(original)


def check_copy_into(tensor: torch.Tensor) -> None:
    """`copy_` converts the values, and rejects a source whose buffers do not fit."""
    source, device = read(tensor), tensor.device
    wide = torch.complex128 if tensor.is_complex() else torch.float64
    target = replace(source, values=np.ones_like(source.values)).to_torch(wide, device)
    assert_buffers(target.copy_(tensor), source, "the wider copy")
    assert_raises(lambda: target.copy_(dense_twin(tensor)), RuntimeError, "(?i)dense|strided")
    nothing = without_elements(source.format).to_torch(wide, device)
    if tensor.layout == COO:
        assert_buffers(nothing.copy_(tensor), source, "the copy in a tensor without elements")
    elif tensor._nnz():
        assert_raises(lambda: nothing.copy_(tensor), RuntimeError, "same number of specified")


_ACCESSORS = {
    **dict.fromkeys(("indices", "is_coalesced", "coalesce"), (COO,)),
    **dict.fromkeys(("crow_indices", "col_indices"), (CSR, BSR)),
    **dict.fromkeys(("ccol_indices", "row_indices"), BY_COLUMN),
}


def check_accessors(tensor: torch.Tensor) -> None:
    """Those of another layout raise, and so do those for the buffers of an uncoalesced tensor."""
    for name, layouts in _ACCESSORS.items():
        if tensor.layout not in layouts:
            assert_raises(getattr(tensor, name), RuntimeError, f"{name} expected sparse")
    if tensor.layout == COO:
        for accessor, part in zip((tensor.indices, tensor.values), parts(tensor), strict=True):
            if tensor.is_coalesced():
                assert_identical(accessor(), part, accessor.__name__)
            else:
                assert_raises(accessor, RuntimeError, "on an uncoalesced tensor")
    assert_buffers(tensor.detach(), read(tensor), "the detached tensor")


def check_to_dtype(tensor: torch.Tensor) -> None:
    """The values are converted one by one, and the indices stay."""
    before = read(tensor)
    for dtype in (torch.complex128, torch.complex64 if tensor.is_complex() else torch.float16):
        converted, what = tensor.to(dtype), f"the result of to({dtype})"
        if converted.dtype != dtype:
            raise WrongResult(f"{what} is {converted.dtype}", kind="dtype")
        assert_buffers(converted, replace(before, values=round_to(before.values, dtype)), what)


def check_print(tensor: torch.Tensor) -> None:
    """The text names the shape, nnz and layout, and shows each buffer as it prints by itself."""
    text = re.sub(r"\s", "", repr(tensor))
    wanted = [f"size={tuple(tensor.shape)}", f"nnz={tensor._nnz()}", f"layout={tensor.layout}"]
    for part in map(repr, parts(tensor)):
        wanted.append(part[: part.rindex("]") + 1])
    for piece in wanted:
        if re.sub(r"\s", "", piece) not in text:
            raise WrongResult(f"the text lacks {piece}: {tensor!r}")


def check_without_data(tensor: torch.Tensor) -> None:
    """A meta and a fake tensor describe the original, down to the dtype of its indices."""
    # Private, but it is what torch.compile and torch.export trace with. The import takes a while.
    from torch._subclasses.fake_tensor import FakeTensorMode

    fake = FakeTensorMode().from_tensor(tensor)
    for name, shell in {"the meta tensor": tensor.to("meta"), "the fake tensor": fake}.items():
        assert_described_alike(shell, tensor, name)
        dtypes = [[part.dtype for part in parts(each)] for each in (shell, tensor)]
        if dtypes[0] != dtypes[1]:
            raise WrongResult(
                f"{name} has buffers of {dtypes[0]}, expected {dtypes[1]}", kind="dtype"
            )


def check_zero(tensor: torch.Tensor) -> None:
    """`zero_` leaves no element, and the format as it is."""
    expected = without_elements(read(tensor).format)
    assert_buffers(tensor.zero_(), expected, "the tensor after zero_")


def check_fill(tensor: torch.Tensor) -> None:
    """In a compressed tensor, `fill_` and `normal_` write to the stored elements alone."""
    before = read(tensor)
    filled = replace(before, values=np.full_like(before.values, 3))
    assert_buffers(tensor.fill_(3), filled, "the tensor after fill_")
    generator = torch.Generator(tensor.device)
    drawn = torch.empty_strided(
        tensor.values().shape, tensor.values().stride(), dtype=tensor.dtype, device=tensor.device
    ).normal_(5, 2, generator=generator.manual_seed(0))
    tensor.normal_(5, 2, generator=generator.manual_seed(0))
    assert_buffers(tensor, replace(before, values=to_numpy(drawn)), "the tensor after normal_")


def check_resize(tensor: torch.Tensor) -> None:
    """Growing keeps every element. COO can also be cleared as it changes shape."""
    before = read(tensor)
    form = before.format
    if form.layout not in (COO, CSR) or (form.layout == CSR and len(form.shape) > 2):
        raise NotApplicable
    if not form.shape:
        raise NotApplicable
    growth = [(0, 2 * (dim < form.indexed)) for dim in range(len(form.shape))]
    grown = to_tensor(np.pad(to_numpy(dense_twin(tensor)), growth), tensor.dtype, tensor.device)
    if form.layout == CSR:
        tensor.resize_(grown.shape)
    else:
        tensor.sparse_resize_(grown.shape, form.indexed, form.dense_dims)
    read_valid(tensor, "the grown tensor")
    assert_identical(dense_twin(tensor), grown, "the grown tensor")
    if form.layout == COO:
        cleared = without_elements(Format(COO, (3, 2), dense_dims=1))
        assert_buffers(tensor.sparse_resize_and_clear_((3, 2), 1, 1), cleared, "the cleared tensor")


def check_resize_as(tensor: torch.Tensor) -> None:
    """An empty tensor that is resized as another can take a copy of it."""
    index_dtype = parts(tensor)[0].dtype
    empty = Structure(shape=(2, 2), density=0, index_dtype=index_dtype)
    target = make_sparse(tensor.layout, empty, dtype=tensor.dtype, device=str(tensor.device))
    target.resize_as_sparse_(tensor)
    assert_described_alike(target, tensor, "the resized tensor")
    assert_buffers(target.copy_(tensor), read(tensor), "the copy in the resized tensor")


def check_like(op: OpInfo, case: Case) -> None:
    """A factory whose values are open copies the indices. In COO, it stores nothing."""
    sample = supported_call(case)
    before, result = read(sample.input), sample.pass_to(op)
    kept = without_elements(before.format) if result.layout == COO else before
    assert_buffers(result, replace(kept, values=read(result).values), "the result")
    for part in parts(result):
        part.zero_()
    assert_buffers(sample.input, before, "the input, after a write to the result,")


CHECKS = (
    sparse_check(
        "conversion",
        Suite.SPARSE,
        check_conversion,
        subject="sparse conversions",
        applies_to=lambda op: op.sparse.converts,
        dtypes=ALL_TYPES,
    ),
    sparse_check(
        "like_fns",
        Suite.SPARSE,
        check_like,
        subject="sparse factories",
        applies_to=lambda op: op.has(OpTag.LIKE) and not op.deterministic,
        dtypes=only(torch.float32),
    ),
)
