"""Operators that draw random numbers."""

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped


@shipped()
class TestRandom(TestCase):
    """The checks of `Suite.RANDOM`."""
