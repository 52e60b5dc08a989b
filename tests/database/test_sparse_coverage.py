"""The database has every sparse kernel of the dispatcher, and docs/sparse.md says what it does."""

import re
from pathlib import Path

import pytest
import torch
from sparse_table import PAGE, current_page

from opgrid import suites
from opgrid.harness.platform import releases
from opgrid.opinfos.core.layouts import COMPRESSED, COO
from opgrid.opinfos.database import op_db

LAYOUTS = {"SparseCPU": {COO}, "SparseCsrCPU": set(COMPRESSED)}

# Kernels whose name is not that of the entry that calls them.
CALLED_BY = {
    "native_norm": "norm",
    "relu": "nn.functional.relu",
    "sparse_csr_prod": "masked.prod",
    "sparse_csr_sum": "masked.sum",
    "sparse_broadcast_to": "_sparse_broadcast_to",
    "sparse_log_softmax_backward_data": "sparse.log_softmax",
    "sparse_mask_projection": "sparse_mask",
    "sparse_mm_reduce_impl": "sparse.mm",
    "sparse_mm_reduce_impl_backward": "sparse.mm",
    "sparse_softmax_backward_data": "sparse.softmax",
    "sparse_sparse_matmul": "sparse.mm",
    "sparse_sum_backward": "sparse.sum",
    "threshold_backward": "nn.functional.relu",
}
# Kernels that make, read or change a tensor itself, by their test in suites/test_sparse_tensors.py.
OF_TENSORS = {
    "constructor": "sparse_coo_tensor_with_dims sparse_coo_tensor_with_dims_and_tensors coalesced",
    "accessors": "indices values crow_indices col_indices ccol_indices row_indices is_coalesced",
    "meta_and_fake": "sparse_dim dense_dim",
    "print": "nnz",
    "copy_into": "copy copy_sparse_to_sparse",
    "factories": "empty zeros",
    "zero": "zero",
    "fill": "fill normal",
    "resize": "resize sparse_resize sparse_resize_and_clear",
    "resize_as": "resize_as_sparse",
}
LEFT_OUT = {
    "dimI": "a private older name of sparse_dim",
    "dimV": "a private older name of dense_dim",
    "is_pinned": "pinned memory needs an accelerator",
    "pin_memory": "pinned memory needs an accelerator",
}
# Releases after the described one have these. `test_unsupported` judges their values there.
NEWER = set() if releases.is_described() else {"linalg_vector_norm"}


def kernels(key):
    """Without overloads, and without the underscores of private and in-place forms."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    found = (re.fullmatch(r"aten::_*(\w+?)_?(\.\w+)?", name) for name in names)
    return {match[1] for match in found if match}


@pytest.mark.parametrize("key", LAYOUTS)
def test_each_sparse_kernel_has_an_entry_or_a_reason(key):
    entries = {op.name.replace(".", "_") for op in op_db if LAYOUTS[key] & set(op.layouts)}
    elsewhere = {*LEFT_OUT, *NEWER, *" ".join(OF_TENSORS.values()).split()}
    callers = {name: CALLED_BY.get(name, name) for name in kernels(key) - elsewhere}
    assert len(callers) > 50
    assert [name for name, op in callers.items() if op.replace(".", "_") not in entries] == []


def test_the_exceptions_name_real_kernels_and_tests():
    listed = {*CALLED_BY, *LEFT_OUT, *" ".join(OF_TENSORS.values()).split()}
    assert listed - kernels("SparseCPU") - kernels("SparseCsrCPU") == set()
    source = Path(suites.__file__).with_name("test_sparse_tensors.py").read_text()
    assert [check for check in OF_TENSORS if f"def test_{check}(" not in source] == []


@pytest.mark.filterwarnings("ignore:Sparse .* is in beta state")
def test_the_support_table_is_current():
    assert PAGE.read_text() == current_page(), "run: make pages"
