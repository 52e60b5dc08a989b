import pytest
import torch

from opgrid.opinfos.inputs import memory

STRIDES = {
    memory.gapped: (120, 40, 10, 2),
    memory.offset: (60, 20, 5, 1),
    memory.transposed: (1, 2, 6, 24),
    memory.padded: (96, 32, 8, 1),
    memory.column_major: (60, 20, 1, 4),
    memory.permuted_batch: (20, 40, 5, 1),
    memory.channels_last: (60, 1, 15, 3),
    memory.conjugate: (60, 20, 5, 1),
    memory.negative: (60, 20, 5, 1),
}


@pytest.mark.parametrize("layout", memory.WRITABLE, ids=memory.name_of)
def test_a_layout_keeps_the_values_and_a_duplicate_keeps_the_layout(layout):
    x = torch.arange(120.0).view(2, 3, 4, 5) * (1 + 2j if layout is memory.conjugate else 1)
    original = layout(x)
    for tensor in (memory.duplicate(original), original):
        assert torch.equal(tensor, x)
        assert tensor.stride() == STRIDES[layout]
        assert tensor.is_conj() == (layout is memory.conjugate)
        assert tensor.is_neg() == (layout is memory.negative)
        assert tensor.storage_offset() == (layout in (memory.gapped, memory.offset))
        tensor.zero_()
    assert x.any()


def test_expanded_tensors_have_a_stride_of_zero():
    x = torch.ones(2, 3)
    assert (memory.expanded(x).stride(0), memory.expanded_rows(x).stride(1)) == (0, 0)


def test_gaps_are_all_that_lies_outside_the_tensor():
    assert memory.gaps(torch.arange(8).view(2, 4)[:, 1:3]).tolist() == [0, 3, 4, 7]
    assert memory.gaps(torch.arange(3)[3:]).tolist() == [0, 1, 2]
