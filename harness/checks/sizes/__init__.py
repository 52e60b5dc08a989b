"""Calls at the sizes of real models, and beyond."""
