"""Checks on sparse tensors."""
