"""With `--huge`: tensors of more than 2**31 elements."""

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped


@shipped()
class TestHuge(TestCase):
    """The checks of `Suite.HUGE`."""
