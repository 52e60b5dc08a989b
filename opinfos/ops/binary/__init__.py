"""Elementwise functions of two or three operands."""
