"""Marks for tests that only some releases of torch can run."""

import pytest
import torch

needs_python_devices = pytest.mark.skipif(
    not hasattr(torch._C, "_acc"), reason="this torch cannot have a device in Python"
)
