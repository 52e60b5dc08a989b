"""Operators on sparse tensors."""

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped


@shipped()
class TestSparse(TestCase):
    """The checks of `Suite.SPARSE`."""


@shipped()
class TestSparseUnaryUfuncs(TestCase):
    """The checks of `Suite.UNARY_COO`. As in PyTorch, their names have no layout."""


@shipped()
class TestSparseCompressedUnaryUfuncs(TestCase):
    """The checks of `Suite.UNARY_COMPRESSED`."""


@shipped()
class TestSparseCSRUnaryUfuncs(TestCase):
    """The checks of `Suite.UNARY_CSR`."""
