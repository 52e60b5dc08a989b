"""The sparse layouts."""

import torch

COO, CSR, CSC = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc
BSR, BSC = torch.sparse_bsr, torch.sparse_bsc
BLOCKED = (BSR, BSC)
BY_COLUMN = (CSC, BSC)
COMPRESSED = (CSR, CSC, *BLOCKED)
SPARSE = (COO, *COMPRESSED)


def layout_name(layout: torch.layout) -> str:
    """`coo`, `csr` and so on, or `strided`."""
    return str(layout).removeprefix("torch.").removeprefix("sparse_")
