"""Whether a user's operators are registered correctly with `torch.library`."""

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped


@shipped()
class TestLibrary(TestCase):
    """The checks of `Suite.LIBRARY`."""
