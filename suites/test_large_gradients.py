"""Derivatives of calls that are large enough for a second thread."""

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped


@shipped()
class TestLargeGradients(TestCase):
    """The checks of `Suite.LARGE_GRADIENTS`."""
