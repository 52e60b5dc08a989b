"""Checks of operators that draw random numbers."""
