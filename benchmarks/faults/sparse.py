"""Faults in sparse kernels."""


import torch
from planting import Fault as F
from spoilers import (
    given,
    last,
    returning,
    scaled,
)
from torch import int32

COO, CSR = "SparseCPU", "SparseCsrCPU"

FAULTS = {
    "sparse": (
        F("abs", "BSC only", lambda c: c.x.layout == torch.sparse_bsc, last(lambda v: v + 1), key=CSR),
        F("sin", "int32 indices", lambda c: c.x.crow_indices().dtype == int32, scaled(1.01), key=CSR),
        F("neg", "batched CSC", lambda c: c.x.layout == torch.sparse_csc and c.x.ccol_indices().ndim > 1, last(lambda v: v + 1), key=CSR),
        F("sqrt", "takes duplicates one by one", lambda c: not c.x.is_coalesced(), given(self=lambda c: torch.sparse_coo_tensor(c.x._indices(), c.x._values(), c.x.shape, is_coalesced=True, check_invariants=False)), "sqrt.default", COO),
        F("add", "ignores alpha", lambda c: c.alpha != 1, given(alpha=1), key=COO),
        F("add", "claims to be coalesced", lambda c: c.x.is_sparse and not c.x.is_coalesced(), returning(lambda r, c: r._coalesced_(True)), "add.Tensor", COO),
        F("mul", "hybrid COO", lambda c: c.x.is_sparse and c.x.dense_dim(), last(lambda v: v + 1), key=COO),
        F("addmm", "ignores beta when nothing is stored", lambda c: c.mat1.layout == torch.sparse_csr and not c.mat1._nnz(), given(beta=1), key=CSR),
        F("mm", "non-square blocks", lambda c: c.x.layout == torch.sparse_bsr and c.x.values().shape[-1] != c.x.values().shape[-2], scaled(1.01), key=CSR),
        F("sum", "a CSR matrix with an empty row", lambda c: (c.x.crow_indices().diff() == 0).any() and c.x._nnz(), last(lambda v: v + 1), key=CSR),
    ),
}
