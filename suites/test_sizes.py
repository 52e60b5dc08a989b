"""Results and gradients at the sizes of real models, around tiles, and past 2**16."""

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped


@shipped()
class TestSizes(TestCase):
    """The checks of `Suite.SIZES`."""
