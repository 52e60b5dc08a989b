"""Sparse inputs, and which of them each operator takes."""

from opgrid.opinfos.sparse.buffers import dense_twin
from opgrid.opinfos.sparse.examples import make_sparse, sparse_examples
from opgrid.opinfos.sparse.levels import SPARSE
from opgrid.opinfos.sparse.refusals import Refusal
from opgrid.opinfos.sparse.structures import Structure, sparse

__all__ = [
    "SPARSE",
    "Refusal",
    "Structure",
    "dense_twin",
    "make_sparse",
    "sparse",
    "sparse_examples",
]
