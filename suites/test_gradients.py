"""Derivatives of every operator that has a floating result."""

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped


@shipped()
class TestGradients(TestCase):
    """The checks of `Suite.GRADIENTS`."""
