"""Fake and meta tensors, which have no values. `FakeTensorMode` is private, but is what compilers trace with.

The result is a real tensor that has the fake one's shape, dtype, strides and memory.
"""

import logging
from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch

from opgrid.harness.comparison.results import outputs
from opgrid.harness.transforms.transform import Keeps, Transform, Way, on_tensors
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.plain_tensors import Copier
from opgrid.opinfos.core.pytrees import map_leaves
from opgrid.opinfos.core.samples import SampleInput, Tag

_LOGGER = logging.getLogger("torch._subclasses.fake_tensor")


def _with_fake_tensors(function: Function, tensors: Sequence[torch.Tensor]) -> Any:
    from torch._subclasses import FakeTensorMode

    FakeTensorMode.cache_clear()  # all modes share it, so earlier tests would have a say
    with FakeTensorMode() as mode:
        fakes = list(map(mode.from_tensor, tensors))
        result = function(*fakes)

    def real(fake: torch.Tensor) -> torch.Tensor:
        if fake.layout != torch.strided:
            return torch.empty(fake.shape, dtype=fake.dtype, device=fake.device)
        for twin, tensor in zip(fakes, tensors, strict=True):
            if twin.untyped_storage() is fake.untyped_storage() and fake.numel():
                place = tensor.untyped_storage(), fake.storage_offset(), fake.shape, fake.stride()
                return tensor.new_empty(0, dtype=fake.dtype).set_(*place)
        return torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype, device=fake.device)

    return map_leaves(outputs(result), torch.Tensor, real)


def _with_meta_tensors(function: Function, tensors: Sequence[torch.Tensor]) -> Any:
    return function(*map(Copier("meta"), tensors))


_FAKE = Way(
    on_tensors(_with_fake_tensors),
    "with_fake_tensors({})",
    setup=(
        "def with_fake_tensors(f):",
        "    def call(*tensors):",
        "        with torch._subclasses.FakeTensorMode() as mode:",
        "            return f(*map(mode.from_tensor, tensors))",
        "    return call",
    ),
)
_META = Way(
    on_tensors(_with_meta_tensors), "(lambda f: lambda *a: f(*(x.to('meta') for x in a)))({})"
)


def _ways(op: OpInfo, sample: SampleInput) -> dict[str, Way]:
    """The check `meta` has the valid calls on the meta device."""
    is_for_meta = Tag.INVALID in sample.tags and sample.tensors
    return {"": _FAKE, "meta": _META} if is_for_meta else {"": _FAKE}


TRANSFORM = Transform(
    "fake",
    _ways,
    Keeps.ERRORS | Keeps.ALIASING | Keeps.STRIDES,
    subject="fake results",
    settings=lambda: mock.patch.object(_LOGGER, "disabled", True),  # it logs each error too
    unsupported=(
        "^(DynamicOutputShape|DataDependentOutput|UnsupportedOperator|UnsupportedFakeTensor)Exception"
        "|meta tensor|data.dependent|Cannot access data pointer|data is not allocated"
    ),
)
