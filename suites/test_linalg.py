"""What holds for decompositions, solvers and functions of matrices in particular."""

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped


@shipped()
class TestLinalg(TestCase):
    """The checks of `Suite.LINALG`."""
