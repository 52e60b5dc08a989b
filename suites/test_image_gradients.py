"""Gradients of convolution, pooling, padding and resampling, at every size and in each kernel."""

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped


@shipped()
class TestImageGradients(TestCase):
    """The checks of `Suite.IMAGE_GRADIENTS`."""
