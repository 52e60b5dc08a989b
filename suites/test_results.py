"""What a result is besides its values: a view or a copy, its strides, a factory's dtype."""

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped


@shipped()
class TestResults(TestCase):
    """The checks of `Suite.RESULTS`."""
