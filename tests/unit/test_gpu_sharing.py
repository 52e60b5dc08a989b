"""Sharing out GPUs, and the names of `common_cuda`."""

import types

import pytest
import torch

from opgrid.harness.compat import common_cuda
from opgrid.sharding.gpus import environment_for, most_workers

GIB = 2**30


@pytest.mark.parametrize(
    ("runtime", "given", "slot", "wanted"),
    [
        ("cuda", {}, 4, {"CUDA_VISIBLE_DEVICES": "1,2,0"}),
        (
            "cuda",
            {"CUDA_VISIBLE_DEVICES": "MIG-a, MIG-b"},
            1,
            {"CUDA_VISIBLE_DEVICES": "MIG-b,MIG-a"},
        ),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "4,7"}, None, {"CUDA_VISIBLE_DEVICES": "4,7"}),
        ("cuda", {"CUDA_VISIBLE_DEVICES": ""}, 1, {}),
        ("hip", {"ROCR_VISIBLE_DEVICES": "5,6,7"}, 2, {"HIP_VISIBLE_DEVICES": "2,0,1"}),
        ("hip", {"CUDA_VISIBLE_DEVICES": "1,2"}, 1, {"CUDA_VISIBLE_DEVICES": "2,1"}),
        (
            "hip",
            {"HIP_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "0,1"},
            1,
            {"HIP_VISIBLE_DEVICES": "3,2"},
        ),
        ("xpu", {}, 1, {"ZE_AFFINITY_MASK": "1"}),
        ("xpu", {}, None, {"ZE_AFFINITY_MASK": "0,1,2"}),
    ],
)
def test_a_worker_has_its_own_gpu_first(runtime, given, slot, wanted):
    assert environment_for(slot, {"runtime": runtime, "free_bytes": [None] * 3}, given) == wanted


@pytest.mark.parametrize(
    ("free", "workers"),
    [([], None), ([None], None), ([79 * GIB], 39), ([79 * GIB, 5 * GIB], 4), ([0], 1)],
)
def test_the_fullest_gpu_limits_the_workers(free, workers):
    assert most_workers({"runtime": "cuda", "free_bytes": free}) == workers


@pytest.fixture
def gpu(monkeypatch):
    def pretend(capability):
        monkeypatch.setattr(common_cuda, "TEST_CUDA", True)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)

    return pretend


def test_the_flags_follow_the_device(gpu):
    names = (
        "SM80OrLater",
        "PLATFORM_SUPPORTS_FLASH_ATTENTION",
        "PLATFORM_SUPPORTS_FP8",
        "IS_SM100",
    )
    for capability, count in ((7, 5), 0), ((8, 6), 2), ((8, 9), 3), ((10, 0), 4):
        gpu(capability)
        assert [getattr(common_cuda, name) for name in names] == [i < count for i in range(4)]


def test_a_test_runs_without_tf32_and_then_with_it(gpu):
    def switches():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    @common_cuda.tf32_on_and_off(0.005)
    def test(self, device, dtype):
        seen.append((*switches(), self.precision))

    case, seen, before = types.SimpleNamespace(precision=0), [], switches()
    gpu((8, 0))
    test(case, "cuda:0", dtype=torch.float32)
    assert seen == [(False, False, 0), (True, True, 0.005)]
    assert (switches(), case.precision) == (before, 0)
    test(case, "cpu", torch.float32)
    test(case, "cuda:0", torch.float16)
    assert seen[2:] == [(*before, 0)] * 2


def test_a_name_past_the_last_gpu_never_comes_first(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
    gpus, given = {"runtime": "cuda", "free_bytes": [None] * 2}, {"CUDA_VISIBLE_DEVICES": "0,1,2"}
    assert environment_for(2, gpus, given) == {"CUDA_VISIBLE_DEVICES": "0,1"}
