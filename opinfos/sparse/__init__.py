"""Sparse inputs, and which of them each operator takes."""

from opgrid.opinfos.sparse.buffers import dense_twin
from opgrid.opinfos.sparse.levels import SPARSE
from opgrid.opinfos.sparse.refusals import Refusal
from opgrid.opinfos.sparse.structures import Structure, make_sparse, sparse

__all__ = ["SPARSE", "Refusal", "Structure", "dense_twin", "make_sparse", "sparse"]
