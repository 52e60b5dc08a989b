"""PyTorch's records of operators and samples."""
