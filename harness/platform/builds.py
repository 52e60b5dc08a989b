"""The installed torch and this CPU, as expectations select them."""

import contextlib
import itertools
import os

import torch

from opgrid.harness.expectations.entries import Build


def this_build() -> Build:
    return Build(str(torch.__version__), torch.backends.cpu.get_cpu_capability(), cpu_features())


def is_measured(build: Build) -> bool:
    """Whether it runs the kernels with which the shipped entries' `fails` were measured."""
    wider = {"onednn_bf16", "onednn_fp16", "mkl_avx512"}.intersection(build.cpu_features)
    return (
        build.cpu_capability.lower() in ("avx2", "default")
        and "avx2" in build.cpu_features
        and not wider
    )


def cpu_features() -> list[str]:
    """What oneDNN and MKL choose their code by, whatever ATen's capability is."""
    words, has_mkl = _cpu_description(), torch.backends.mkl.is_available()
    # Nothing public says when torch hands 16 bits to oneDNN. For bfloat16 any AVX-512 will do.
    has_onednn = torch.backends.mkldnn.is_available()
    in_bfloat16 = has_onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    in_float16 = has_onednn and torch.ops.mkldnn._is_mkldnn_fp16_supported()
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT")
    has_instructions = "avx512_bf16" in words and limit not in ("AVX512_CORE", "AVX512_CORE_VNNI")
    has_amx = "amx_bf16" in words and (limit == "DEFAULT" or "AMX" in limit)
    # On other makers' CPUs, MKL keeps to other code.
    in_avx512 = has_mkl and {"genuineintel", "avx512f"} <= words
    derived = {
        "mkl": has_mkl,
        "no_mkl": not has_mkl,
        "mkl_intel": has_mkl and "genuineintel" in words,
        "mkl_avx512": in_avx512 and "AVX512" in os.environ.get("MKL_ENABLE_INSTRUCTIONS", "AVX512"),
        "cuda_without_gpu": torch.backends.cuda.is_built() and not torch.cuda.is_available(),
        "onednn_bf16": in_bfloat16,
        "onednn_fp16": in_float16,
        "onednn_amx": in_bfloat16 and has_amx,
        "amx_held_back": has_onednn and "amx_int8" in words and not in_float16,
        "native_bf16": in_bfloat16 and has_instructions,
        "emulated_bf16": in_bfloat16 and "avx512f" in words and not has_instructions,
    }
    return [*sorted(words), *(name for name, present in derived.items() if present)]


def _cpu_description() -> set[str]:
    """The maker and the flags, from Linux. Older releases of torch do not tell them."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        first = itertools.takewhile(str.strip, lines)
        said = (line for line in first if line.startswith(("vendor_id", "flags", "Features")))
        return {word for line in said for word in line.partition(":")[2].lower().split()}
    return set()
