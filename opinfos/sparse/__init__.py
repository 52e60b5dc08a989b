"""Sparse inputs, and which of them each operator takes."""

from opgrid.opinfos.sparse.tensors import (
    BLOCKED,
    COO,
    CSC,
    CSR,
    SPARSE,
    Refusal,
    dense_twin,
    sparse,
    structures,
)

__all__ = [
    "BLOCKED",
    "COO",
    "CSC",
    "CSR",
    "SPARSE",
    "Refusal",
    "dense_twin",
    "sparse",
    "structures",
]
