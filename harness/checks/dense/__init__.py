"""Checks on strided tensors."""
