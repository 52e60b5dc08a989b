"""The references for indexing, bags and segments, against values worked out by hand."""

import numpy as np
import pytest
import torch

from opgrid.harness.checks.dense.reference import check_reference
from opgrid.harness.execution.verdicts import WrongResult
from opgrid.opinfos.core.dtypes import FLOATS
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.ops.indexing import embedding_references as embedding
from opgrid.opinfos.ops.indexing import references as indexing
from opgrid.opinfos.ops.indexing.family import IndexCase, index_family
from opgrid.opinfos.ops.indexing.segments import segment_reduce

TABLE = np.array([[1.0, 8.0], [2.0, 4.0], [6.0, -3.0]])


@pytest.mark.parametrize(
    ("reduce", "with_self", "without_self"),
    [
        ("sum", [-6, 5, 10], [-7, 5, 4]),
        ("prod", [12, 5, 24], [12, 5, 4]),
        ("mean", [-2, 5, 5], [-4, 5, 4]),
        ("amax", [1, 5, 6], [-3, 5, 4]),
        ("amin", [-4, 5, 4], [-4, 5, 4]),
    ],
)
def test_scatter_reductions(reduce, with_self, without_self):
    call = np.array([1, 5, 6]), 0, np.array([0, 2, 0]), np.array([-3, 4, -4, 99]), reduce
    assert indexing.scatter(*call).result().tolist() == with_self
    assert indexing.scatter(*call, include_self=False).result().tolist() == without_self


def test_gather_from_a_corner():
    assert indexing.gather(np.arange(9).reshape(3, 3), 0, np.array([[2, 0]])).tolist() == [[6, 1]]


def check_overwritten(*found):
    """7 and 8 both go to place 0 of [1, 2, 3], and 9 goes to place 2."""
    op = OpInfo(
        "scatter",
        function=lambda *args: torch.tensor(found, dtype=torch.float32),
        family=index_family(lambda picks: (), "overwrites"),
        dtypes=FLOATS,
        reference=indexing.written(indexing.scatter),
        canonical=indexing.last_among_duplicates(indexing.scatter),
    )
    x, src = torch.tensor([1.0, 2, 3]), torch.tensor([7.0, 8, 9])
    check_reference(op, SampleInput("duplicates", x, 0, torch.tensor([0, 0, 2]), src))


def test_any_duplicate_may_stay():
    check_overwritten(7, 2, 9)
    check_overwritten(8, 2, 9)


@pytest.mark.parametrize("found", [(1, 2, 9), (15, 2, 9), (9, 2, 9), (7, 7, 9), (8, 2, 3)])
def test_no_other_number_may_stay(found):
    with pytest.raises(WrongResult):
        check_overwritten(*found)


def test_picks_have_the_duplicates_that_they_claim():
    picks = IndexCase("", (2, 9, 3), 1, 7, 3, from_end=True)
    places = picks.per_line.build(np.random.default_rng(0), torch.float32, "cpu").numpy()
    assert places.min() < 0
    for line in np.moveaxis(places % 9, 1, -1).reshape(-1, 7):
        assert sorted(np.unique(line, return_counts=True)[1]) == [2, 2, 3]


def test_bags_leave_out_padding_and_what_follows_the_last_offset():
    call = TABLE, np.array([0, 1, 2, 1, 2]), np.array([0, 3, 3, 4])
    bags = embedding.embedding_bag(*call, mode="mean", include_last_offset=True, padding_idx=-2)
    assert bags.tolist() == [[3.5, 2.5], [0, 0], [0, 0]]


def test_bag_gradients():
    call = TABLE, np.array([[0, 2, 2]]), None, np.array([[3.0, 6.0]])

    def by_table(**options):
        return embedding.embedding_bag_gradients(*call, **options)[0].tolist()

    assert by_table(mode="mean") == [[1, 2], [0, 0], [2, 4]]
    assert by_table(mode="max") == [[0, 6], [0, 0], [3, 0]]
    assert by_table(mode="sum", scale_grad_by_freq=True) == [[3, 6], [0, 0], [3, 6]]
    assert embedding.embedding_bag_gradients(*call, mode="sum")[1].tolist() == [[51, 0, 0]]


def test_segments_of_each_line():
    x, lengths = np.array([[1.0, 2, 3], [4, 5, 6]]), np.array([[0, 3], [2, 1]])
    found = segment_reduce(x, reduce="prod", lengths=lengths, axis=1, initial=2)
    assert found.tolist() == [[2, 12], [40, 12]]
