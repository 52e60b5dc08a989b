"""What holds for every operator on strided tensors."""

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped


@shipped()
class TestCommon(TestCase):
    """The checks of `Suite.COMMON`."""
