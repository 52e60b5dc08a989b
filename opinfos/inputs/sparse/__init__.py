"""Sparse tensors in every structure, put together without torch's conversions."""
