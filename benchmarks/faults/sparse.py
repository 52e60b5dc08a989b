"""Faults in sparse kernels, each for one layout, one index dtype or one structure."""

import torch
from planting import Fault as F
from spoilers import given, last, returning, scaled
from torch import bfloat16, int32, int64, sparse_bsc, sparse_bsr, sparse_csc, sparse_csr

COO, CSR = "SparseCPU", "SparseCsrCPU"
PLUS_ONE = last(lambda v: v + 1)


def as_if_coalesced(x):
    return torch.sparse_coo_tensor(x._indices(), x._values(), x.shape, is_coalesced=True, check_invariants=False)


def most_duplicates(x):
    return x._indices().unique(dim=1, return_counts=True)[1].max()


FAULTS = {
    "sparse layout": (
        F("abs", "BSC only", lambda c: c.x.layout == sparse_bsc, PLUS_ONE, key=CSR),
        F("tanh", "in place, CSC in bfloat16", lambda c: c.x.layout == sparse_csc and c.x.dtype == bfloat16, scaled(1.03), "tanh_", CSR),
        F("addmv", "BSR ignores alpha", lambda c: c.mat.layout == sparse_bsr and c.alpha != 1, given(alpha=1), key=CSR),
        F("mm", "the product of two CSR matrices", lambda c: c.x.layout == c.mat2.layout == sparse_csr, scaled(1.001), key=CSR),
        F("add", "COO ignores alpha", lambda c: c.alpha != 1, given(alpha=1), key=COO),
        F("sparse.softmax", "the gradient", lambda c: True, scaled(1.001), "_sparse_softmax_backward_data", COO),
    ),
    "sparse index dtype": (
        F("sin", "int32 indices", lambda c: c.x.crow_indices().dtype == int32, scaled(1.001), key=CSR),
        F("to_sparse_csc", "int32 indices in a batch", lambda c: c.x.layout == sparse_csr and c.x.crow_indices().dtype == int32 and c.x.crow_indices().ndim > 1, PLUS_ONE, "_to_sparse_csc", CSR),
        F("sparse.mm", "amax with int32 indices", lambda c: c.reduce == "amax" and c.x.crow_indices().dtype == int32, PLUS_ONE, "_sparse_mm_reduce_impl", CSR),
        F("coalesce", "coordinates past 32 bits", lambda c: c.x._indices().max() >= 2**31, PLUS_ONE, "_coalesce", COO),
    ),
    "sparse structure": (
        F("neg", "batched CSC", lambda c: c.x.layout == sparse_csc and c.x.ccol_indices().ndim > 1, PLUS_ONE, key=CSR),
        F("sqrt", "takes duplicates one by one", lambda c: not c.x.is_coalesced(), given(self=lambda c: as_if_coalesced(c.x)), "sqrt.default", COO),
        F("coalesce", "three duplicates", lambda c: most_duplicates(c.x) > 2, PLUS_ONE, "_coalesce", COO),
        F("add", "claims to be coalesced", lambda c: c.x.is_sparse and not c.x.is_coalesced(), returning(lambda r, c: r._coalesced_(True)), "add.Tensor", COO),
        F("mul", "hybrid COO", lambda c: c.x.is_sparse and c.x.dense_dim(), PLUS_ONE, key=COO),
        F("addmm", "ignores beta when nothing is stored", lambda c: c.mat1.layout == sparse_csr and not c.mat1._nnz(), given(beta=1), key=CSR),
        F("to_dense", "oblong blocks", lambda c: c.x.layout == sparse_bsr and c.x.values().shape[-1] != c.x.values().shape[-2], PLUS_ONE, "_to_dense", CSR),
        F("sum", "a CSR matrix whose first row is empty", lambda c: c.x.crow_indices()[1] == 0 and c.x._nnz(), PLUS_ONE, key=CSR),
        F("index_select", "with two threads", lambda c: torch.get_num_threads() > 1 and c.x._nnz() > 32_768, PLUS_ONE, key=COO),
        F("sum", "int64 goes through a double", lambda c: c.x.dtype == int64, given(self=lambda c: c.x.double().long()), key=COO),
    ),
}
