"""Conversions to and from the sparse layouts."""
