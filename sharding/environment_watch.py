"""Noticing that a session wants another torch than the warm server has imported, or other settings for it."""

import contextlib
import os
import sys
from collections.abc import Callable, Container, Iterator
from importlib.machinery import PathFinder
from types import FrameType
from typing import Any

# Read by torch or by a library beneath it as it loads.
_LIBRARY_PREFIXES = (
    *("ATEN_", "C10_", "PYTORCH_", "TORCH", "TEST_", "TRITON_", "NPY_", "NUMPY_"),
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "DNNL_", "ONEDNN_"),
    *("CUDA_", "CUBLAS_", "CUDNN_", "NCCL_", "HIP_", "HSA_", "ROCR_", "ZE_"),
)
_PASSING_THROUGH = ("os", "collections.abc", "unittest.mock", __name__)


def is_shadowed() -> bool:
    """Whether a fresh import would find another copy of a preloaded library, as after `pythonpath`."""
    for name in filter(sys.modules.__contains__, ("torch", "numpy", "scipy")):
        found, loaded = PathFinder.find_spec(name), getattr(sys.modules[name], "__file__", None)
        if found and found.origin and loaded and not os.path.samefile(found.origin, loaded):
            return True
    return False


@contextlib.contextmanager
def watching_environment(files: Container[str], on_change: Callable[[str], None]) -> Iterator[None]:
    """Call `on_change` with the name, if a test file changes any variable, or other code one that torch reads."""

    def watched(original: Callable[..., None]) -> Callable[..., None]:
        def change(key: Any, *value: Any) -> None:
            name, new = os.fsdecode(key), os.fsdecode(value[0]) if value else None
            if os.environ.get(name) != new and _matters(name, files, sys._getframe()):
                on_change(name)
            original(key, *value)

        return change

    originals = os.putenv, os.unsetenv  # `os.environ` looks them up at each change
    os.putenv, os.unsetenv = watched(os.putenv), watched(os.unsetenv)
    try:
        yield
    finally:
        os.putenv, os.unsetenv = originals


def _matters(name: str, files: Container[str], frame: FrameType) -> bool:
    while frame.f_back and frame.f_globals.get("__name__") in _PASSING_THROUGH:
        frame = frame.f_back
    if frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", "numpy"):
        return False
    return frame.f_globals.get("__file__") in files or name.startswith(_LIBRARY_PREFIXES)
