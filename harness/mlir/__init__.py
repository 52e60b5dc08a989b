"""MLIR as an outside oracle for sparse tensors, and its FileCheck files as tests."""
