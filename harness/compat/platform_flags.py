"""The `IS_*` and `TEST_*` flags of `common_utils`."""

import importlib.util
import os
import platform
import sys

import torch

from opgrid.harness.platform.devices import present_devices, private_backend_name


def _switched_on(variable: str) -> bool:
    return os.environ.get(variable) == "1"


def _installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


_MACHINE, _DEVICES = platform.machine(), present_devices()
_CAPABILITY = torch.backends.cpu.get_cpu_capability()

IS_LINUX = sys.platform == "linux"
IS_MACOS = sys.platform == "darwin"
IS_WINDOWS = sys.platform == "win32"
IS_X86 = _MACHINE in ("x86_64", "i386")
IS_ARM64 = _MACHINE in ("arm64", "aarch64", "ARM64")
IS_PPC = _MACHINE == "ppc64le"
IS_S390X = _MACHINE == "s390x"
IS_JETSON = "tegra" in platform.release()
IS_CPU_CAPABILITY_SVE = _CAPABILITY.startswith("SVE")
IS_CPU_CAPABILITY_SVE256 = _CAPABILITY == "SVE256"
IS_FILESYSTEM_UTF8_ENCODING = sys.getfilesystemencoding() == "utf-8"
IS_CI = bool(os.environ.get("CI"))

TEST_CUDA = TEST_CUDA_GRAPH = "cuda" in _DEVICES
TEST_MPS = "mps" in _DEVICES
TEST_XPU = "xpu" in _DEVICES
TEST_HPU = "hpu" in _DEVICES
TEST_PRIVATEUSE1_DEVICE_TYPE = private_backend_name()
TEST_PRIVATEUSE1 = TEST_PRIVATEUSE1_DEVICE_TYPE in _DEVICES
TEST_ACCELERATOR = torch.accelerator.is_available()
TEST_MULTIACCELERATOR = TEST_ACCELERATOR and torch.accelerator.device_count() > 1
TEST_MKL = torch.backends.mkl.is_available()
TEST_ONEDNN = torch.backends.mkldnn.is_available()
TEST_ACL = TEST_ONEDNN and "USE_MKLDNN_ACL" in torch.__config__.show()

TEST_NUMPY = TEST_SCIPY = True  # opgrid depends on both
TEST_DILL = _installed("dill")
TEST_FAIRSEQ = _installed("fairseq")
TEST_LIBROSA = _installed("librosa")
TEST_NUMBA = _installed("numba")
TEST_OPT_EINSUM = _installed("opt_einsum")
TEST_TRANSFORMERS = _installed("transformers")
TEST_Z3 = _installed("z3")

TEST_WITH_ASAN = _switched_on("PYTORCH_TEST_WITH_ASAN")
TEST_WITH_DEV_DBG_ASAN = _switched_on("PYTORCH_TEST_WITH_DEV_DBG_ASAN")
TEST_WITH_TSAN = _switched_on("PYTORCH_TEST_WITH_TSAN")
TEST_WITH_UBSAN = _switched_on("PYTORCH_TEST_WITH_UBSAN")
TEST_WITH_ROCM = _switched_on("PYTORCH_TEST_WITH_ROCM")
TEST_WITH_MTIA = _switched_on("PYTORCH_TEST_WITH_MTIA")
TEST_WITH_MIOPEN_SUGGEST_NHWC = _switched_on("PYTORCH_MIOPEN_SUGGEST_NHWC")
TEST_WITH_SLOW = _switched_on("PYTORCH_TEST_WITH_SLOW")
TEST_WITH_SLOW_GRADCHECK = _switched_on("PYTORCH_TEST_WITH_SLOW_GRADCHECK")
TEST_SKIP_CUDAGRAPH = _switched_on("PYTORCH_TEST_SKIP_CUDAGRAPH")

# Meta's own machines, and modes of PyTorch's TestCase that this one does not have.
IS_FBCODE = IS_SANDCASTLE = IS_REMOTE_GPU = False
TEST_WITH_TORCHDYNAMO = TEST_WITH_TORCHINDUCTOR = TEST_WITH_AOT_EAGER = TEST_WITH_CROSSREF = False
TEST_BAILOUTS = TEST_DISCOVER = TEST_IN_SUBPROCESS = TEST_SKIP_FAST = False
TEST_CUDA_MEM_LEAK_CHECK = False
TEST_SAVE_XML = ""

__all__ = [name for name in dir() if name.startswith(("IS_", "TEST_"))]
