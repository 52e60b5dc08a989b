"""With `--compile BACKEND`: the samples through `torch.compile`, against eager mode."""

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped


@shipped()
class TestCompile(TestCase):
    """The check of the session's transform, if it has one."""
