"""The references of the shape operators, and that the checks of views and strides can fail."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from opgrid import WrongResult, op_db, run_check
from opgrid.harness.checks.dense import sharing
from opgrid.harness.checks.promotion.defaults import check_default_dtype
from opgrid.opinfos.core.strides import has_strides, packed, positions

OPS = {op.full_name: op for op in op_db}
X = np.arange(6).reshape(2, 3)


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("as_strided", (X, (2, 2), (1, 2), 1), [[1, 3], [2, 4]]),
        ("unfold", (X, 1, 2, 1), [[[0, 1], [1, 2]], [[3, 4], [4, 5]]]),
        ("narrow", (X, 1, -2, 1), [[1], [4]]),
        ("slice_scatter", (X, np.full((2, 2), 9), 1, None, None, 2), [[9, 1, 9], [9, 4, 9]]),
        ("diag_embed", (np.array([7, 8]), -1), [[0, 0, 0], [7, 0, 0], [0, 8, 0]]),
        ("block_diag", (np.array([1, 2]), np.array(3)), [[1, 2, 0], [0, 0, 3]]),
        ("_chunk_cat", ([np.array([1, 2, 3]), X], 0, 2), [[1, 2, 0, 1, 2], [3, 0, 3, 4, 5]]),
        ("sum_to_size", (X, (2, 1)), [[3], [12]]),
    ],
)
def test_a_reference_gives_what_is_worked_out_on_paper(name, args, expected):
    assert OPS[name].reference(*args).tolist() == expected


def test_chunk_may_give_fewer_pieces_than_asked_for():
    assert [len(piece) for piece in OPS["chunk"].reference(np.arange(6), 4)] == [2, 2, 2]


def test_a_decimal_step_stops_before_the_end():
    assert len(OPS["arange"].reference(1, 1.3, 0.1, device="cpu")) == 3


def test_strides_are_those_of_numpy():
    array = np.empty((4, 2, 3), np.uint8).transpose(1, 2, 0)
    assert packed(array.shape, (2, 0, 1)) == array.strides
    where = positions(array.shape, array.strides)
    assert has_strides(where.reshape(6, 4))
    assert not has_strides(where.reshape(2, 12))


def untracked(x):
    return torch.empty(0).set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())


def first_row_everywhere(x):
    return x[:1].expand_as(x) if x.ndim and x.storage_offset() else x[...]


@pytest.mark.parametrize(
    ("name", "check", "function", "message"),
    [
        ("alias", sharing.check_sharing, torch.clone, "is a copy"),
        ("alias", sharing.check_sharing, untracked, "leaves the view's version"),
        ("alias", sharing.check_sharing, first_row_everywhere, "after a write to the input"),
        ("alias_copy", sharing.check_sharing, torch.detach, "shares memory with the input"),
        ("expand_copy", sharing.check_sharing, lambda x, n: x.clone().expand(n), "has strides"),
        ("clone", sharing.check_strides, lambda x, **options: x.clone(), "has strides"),
    ],
)
def test_a_wrong_use_of_memory_fails(name, check, function, message):
    op = OPS[name]
    run_check(check, op, sharing.sharing_inputs(op, "cpu", torch.float32))
    wrong = replace(op, function=function)
    with pytest.raises(WrongResult, match=message):
        run_check(check, wrong, sharing.sharing_inputs(wrong, "cpu", torch.float32))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_a_view_whose_base_misses_the_gradient_of_a_write_fails():
    op = OPS["alias"]
    run_check(sharing.check_view_gradients, op, op.sample_inputs("cpu", torch.float64))
    wrong = replace(op, function=torch.detach)
    with pytest.raises(WrongResult, match="finite differences"):
        run_check(sharing.check_view_gradients, wrong, op.sample_inputs("cpu", torch.float64))


def test_a_factory_that_ignores_the_default_dtype_fails():
    def ones(size, dtype, device):
        return torch.ones(size, dtype=dtype or torch.float32)

    op = replace(OPS["ones"], function=ones)
    with pytest.raises(WrongResult, match="is float32, expected float64"):
        run_check(check_default_dtype, op, op.sample_inputs("cpu", torch.float32))
