"""The generator, the dense twin and the validator, against SciPy, torch and worked examples."""

import numpy as np
import pytest
import scipy.sparse
import torch

from opgrid import ALL_TYPES
from opgrid.opinfos.core.dtypes import in_order
from opgrid.opinfos.core.layouts import BSC, BSR, COO, CSC, CSR, SPARSE
from opgrid.opinfos.core.samples import Tag
from opgrid.opinfos.core.seeds import seeded
from opgrid.opinfos.core.sparse_rules import ErrorRule
from opgrid.opinfos.inputs.sparse.buffers import dense_twin, pack, parts, read
from opgrid.opinfos.inputs.sparse.examples import make_sparse, sparse_examples
from opgrid.opinfos.inputs.sparse.invariants import breakages, flaw
from opgrid.opinfos.inputs.sparse.levels import Format
from opgrid.opinfos.inputs.sparse.structures import Structure, structures

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* is in beta state")

MATRIX = np.array([[1.0, 0, 0, 0], [2, 3, 0, 0], [0, 0, 0, 4], [5, 0, 0, 0]])


def examples(layout, **options):
    return {example.label: example for example in sparse_examples(layout, **options)}


@pytest.mark.parametrize(
    ("form", "theirs"),
    [
        (Format(CSR, (4, 4)), scipy.sparse.csr_array(MATRIX)),
        (Format(CSC, (4, 4)), scipy.sparse.csc_array(MATRIX)),
        (Format(BSR, (4, 4), block=(2, 1)), scipy.sparse.bsr_array(MATRIX, blocksize=(2, 1))),
    ],
)
def test_buffers_are_those_of_scipy(form, theirs):
    ours, theirs = pack(form, MATRIX), theirs.sorted_indices()
    assert [each.tolist() for each in ours.indices] == [
        theirs.indptr.tolist(),
        theirs.indices.tolist(),
    ]
    assert ours.values.tolist() == theirs.data.tolist()


def test_blocks_by_column_keep_their_rows():
    buffers = pack(Format(BSC, (4, 4), block=(2, 2)), MATRIX)
    assert [each.tolist() for each in buffers.indices] == [[0, 2, 3], [0, 1, 1]]
    assert buffers.values.tolist() == [[[1, 0], [2, 3]], [[0, 0], [5, 0]], [[0, 4], [0, 0]]]


@pytest.mark.parametrize(
    ("layout", "structure", "levels"),
    [
        (COO, Structure(), "d0 : compressed(nonunique), d1 : singleton(soa)"),
        (CSC, Structure(), "d1 : dense, d0 : compressed"),
        (
            CSR,
            Structure(batch=(2,), dense=(3,)),
            "d0 : dense, d1 : dense, d2 : compressed, d3 : dense",
        ),
        (
            BSC,
            Structure(block=(3, 2)),
            "d1 floordiv 2 : dense, d0 floordiv 3 : compressed, d0 mod 3 : dense, d1 mod 2 : dense",
        ),
    ],
)
def test_levels_print_as_an_encoding(layout, structure, levels):
    assert str(structure.format(layout)).endswith(f" -> ({levels})")


@pytest.mark.parametrize("layout", SPARSE, ids=str)
def test_each_example_is_valid_and_has_its_twin(layout):
    for example in sparse_examples(layout):
        tensor, buffers = example.tensor, read(example.tensor)
        assert (tensor.layout, buffers.format, flaw(buffers)) == (layout, example.format, None)
        buffers.to_torch(tensor.dtype, "cpu", check=True)
        torch.testing.assert_close(example.dense, tensor.to_dense(), rtol=0, atol=0, equal_nan=True)


def test_structures_are_what_their_labels_say():
    coo, bsr = ({k: x.tensor for k, x in examples(layout).items()} for layout in (COO, BSR))
    assert (coo["no-elements"]._nnz(), coo["one-element"]._nnz(), coo["full"]._nnz()) == (0, 1, 48)
    assert (coo["explicit-zeros"].values() == 0).any()
    assert coo["nan-inf"].values().isnan().any()
    assert (coo["hybrid"].dense_dim(), bsr["batched"].crow_indices().ndim) == (1, 2)
    assert not coo["strided-indices"].indices().is_contiguous()
    assert not bsr["strided-values"].values().is_contiguous()
    assert bsr["transposed-blocks"].values().stride()[1:] == (1, 2)
    assert bsr["oblong-blocks"].values().shape[1:] == (3, 2)
    assert bsr["int32-indices"].col_indices().dtype == torch.int32
    assert coo["unsorted"]._nnz() == coo["unsorted"].coalesce()._nnz()
    assert not coo["empty-edges"].to_dense()[[0, -1]].any()
    for layout in SPARSE:
        threaded = make_sparse(layout, structures(layout, torch.float32)[Tag.THREADED])
        assert parts(threaded)[-1].numel() > 32_768


@pytest.mark.parametrize("dtype", in_order(ALL_TYPES), ids=str)
def test_duplicates_are_real_and_add_up_exactly(dtype):
    whole = make_sparse(COO, dtype=dtype)
    split = make_sparse(COO, Structure(duplicates=True, unsorted=True), dtype=dtype)
    assert set(split._indices().unique(dim=1, return_counts=True)[1].tolist()) == {1, 2, 3}
    assert not split.is_coalesced()
    assert dense_twin(split).equal(dense_twin(whole))


def test_values_follow_the_seed():
    def plain(seed):
        with seeded(seed):
            return next(sparse_examples(CSR)).dense.tolist()

    assert plain(0) == plain(0) != plain(1)


@pytest.mark.parametrize(
    ("layout", "structure", "message"),
    [
        (torch.strided, Structure(), "is not sparse"),
        (COO, Structure(index_dtype=torch.int32), "has int64 indices"),
        (COO, Structure(density=2), "density from 0 to 1"),
        (CSR, Structure(shape=(4,)), "has two sparse dimensions"),
        (CSR, Structure(duplicates=True), "only COO"),
        (BSR, Structure(block=(4, 4)), "cannot have blocks"),
    ],
)
def test_a_structure_that_a_layout_cannot_have_is_refused(layout, structure, message):
    with pytest.raises(ValueError, match=message):
        make_sparse(layout, structure)


@pytest.mark.parametrize("layout", SPARSE, ids=str)
@pytest.mark.parametrize("structure", [Structure(), Structure(batch=(2,), dense=(2,))])
def test_the_validator_finds_each_breakage(layout, structure):
    valid = read(make_sparse(layout, structure))
    assert flaw(valid) is None
    broken = {each.label: flaw(each.buffers) for each in breakages(valid)}
    assert len(broken) >= 8
    assert [label for label, found in broken.items() if not found] == []


@pytest.mark.parametrize(
    ("traits", "fits"),
    [
        ({"csc", "dense"}, True),
        ({"blocked", "dense"}, True),
        ({"csc"}, False),
        ({"csc", "dense", "half"}, False),
    ],
)
def test_a_refusal_needs_every_word(traits, fits):
    assert ErrorRule("csc|blocked dense !empty|half", "").fits(traits) == fits
