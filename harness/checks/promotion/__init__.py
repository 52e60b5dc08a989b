"""Checks with operands of mixed dtypes."""
