"""The devices that this build of torch can use here, and what their profiles say of them."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch

from opgrid.harness.parsing.patterns import matches
from opgrid.harness.platform import dispatch, profiles
from opgrid.harness.platform.profiles import Lists, Profile
from opgrid.opinfos.core import traits
from opgrid.opinfos.core.dtypes import DOUBLES, EVERY_TYPE, Dtypes, dtype_name
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.traits import OF_THE_CPU, SPARSE_LAYOUTS, Traits


@dataclass(frozen=True, eq=False)
class Device:
    """A type of device. A later profile outranks an earlier one."""

    type: str
    profiles: tuple[Profile, ...] = ()

    @property
    def argument(self) -> str:
        """What a test gets as `device`: equal to `str(tensor.device)` of a tensor made with it."""
        return self.type if self.type == "cpu" else f"{self.type}:0"

    @property
    def is_described(self) -> bool:
        """Whether the database lists all the dtypes that an operator takes here."""
        return self.type == "cpu"

    @functools.cached_property
    def traits(self) -> Traits:
        """Even without a profile, it lacks a sparse layout for which it has no kernel at all."""
        stated = {key: value for each in self.profiles for key, value in each.traits.items()}
        if self.is_described and not stated:
            return OF_THE_CPU
        if "sparse" not in stated:
            stated["sparse"] = tuple(filter(self._knows, SPARSE_LAYOUTS))
        return Traits(**stated)

    @functools.cached_property
    def _has_jagged(self) -> bool:
        return self._knows("jagged")

    def _knows(self, layout: str) -> bool:
        key = dispatch.key_of(self.type, layout)
        own = (name.startswith("aten::") for name in dispatch.overloads_with_kernel(key))
        return dispatch.has_fallback(key) or any(own)

    @property
    def has_given_profile(self) -> bool:
        return len(self.profiles) > len(profiles.shipped(self.type))

    @property
    def is_plain(self) -> bool:
        """Whether it has just what the database says."""
        return self.is_described and not self.profiles

    def has(self, op: str, dtype: torch.dtype | None, layout: str = "strided") -> bool:
        """What no profile mentions is tested."""
        if not (
            self._has_jagged if layout == "jagged" else layout in ("strided", *self.traits.sparse)
        ):
            return False
        if dtype in DOUBLES and not self.traits.float64:
            return False
        return dtype is None or self._answer(op, dtype, layout) is not False

    def _answer(self, op: str, dtype: torch.dtype, layout: str) -> bool | None:
        answers = (each.has(op, dtype_name(dtype), layout) for each in reversed(self.profiles))
        return next((answer for answer in answers if answer is not None), None)

    def is_unsettled(self, op: str, dtype: torch.dtype) -> bool:
        """Whether it is no fault if the operator lacks the dtype."""
        unsettled = tuple(name for each in self.profiles for name in each.unsettled)
        in_doubt = bool(unsettled) and matches(dtype_name(dtype), unsettled)
        return in_doubt and self._answer(op, dtype, "strided") is None

    def extra_dtypes(self, op: str) -> Dtypes:
        """Those that the operator takes here and not on the CPU."""
        pairs = itertools.product(EVERY_TYPE, self.profiles)
        return frozenset(x for x, profile in pairs if profile.has_extra(op, dtype_name(x)))

    def entry_for(self, op: OpInfo, layout: str = "strided") -> OpInfo:
        """With the dtypes that it has here."""
        if self.is_plain:
            return op
        if not op.is_for(self.type):
            return _with_dtypes(op, frozenset())
        extra = self.extra_dtypes(op.full_name) if layout == "strided" else frozenset()
        dtypes = frozenset(x for x in op.dtypes | extra if self.has(op.full_name, x, layout))
        return op if dtypes == op.dtypes else _with_dtypes(op, dtypes)

    def refusals(self, op: OpInfo | None) -> list[str]:
        """Regexes of what it says to valid calls that are beyond its limits."""
        return _said_of(op, (each.refuses for each in self.profiles))

    def accepts(self, op: OpInfo, label: str) -> bool:
        """Whether an error input of the CPU is a valid call here."""
        labels = _said_of(op, (each.accepts for each in self.profiles))
        return bool(labels) and matches(label, tuple(labels))

    def has_fallback(self, layout: str = "strided") -> bool:
        return any(
            dispatch.has_fallback(dispatch.key_of(self.type, x)) for x in (layout, "strided")
        )

    def has_kernel(self, kernels: Sequence[str], layout: str = "strided") -> bool:
        """Of its own, for any overload of these ATen operators.

        The dispatcher is asked, since a profile may be older than a kernel.
        """
        keys = {dispatch.key_of(self.type, each) for each in (layout, "strided")}
        wanted = tuple(each + end for each in kernels for end in ("", ".*", "_", "_.*"))
        native = [name for key in keys for name in dispatch.overloads_with_kernel(key)]
        native += (name for each in self.profiles for name in each.kernels.get("native", ()))
        return any(matches(name.removeprefix("aten::"), wanted) for name in native)


@functools.lru_cache(maxsize=2**11)
def _with_dtypes(op: OpInfo, dtypes: Dtypes) -> OpInfo:
    return replace(op, dtypes=dtypes)


def _said_of(op: OpInfo | None, tables: Iterable[Lists]) -> list[str]:
    lines = (line for table in tables for line in table.items())
    names = (op.name, op.full_name) if op else ("",)
    return [x for glob, said in lines if any(matches(y, (glob,)) for y in names) for x in said]


_devices: dict[str, Device] = {}


def device_named(name: str) -> Device:
    """Takes a type, or a test's `device`."""
    if (device_type := name.partition(":")[0]) not in _devices:
        use_profiles(device_type, ())
    return _devices[device_type]


def use_profiles(device_type: str, given: Iterable[Profile]) -> None:
    """For this process, on top of the one that ships."""
    device = _devices[device_type] = Device(device_type, (*profiles.shipped(device_type), *given))
    traits.declare(device_type, device.traits)


def present_devices() -> list[str]:
    """Device types, CPU first. A PrivateUse1 backend appears under the name that it registered."""
    accelerators = ("cuda", "mps", "xpu", private_backend_name())
    return ["cpu", *(name for name in accelerators if _is_available(name))]


def private_backend_name() -> str:
    # torch has a public way to set this name, and none to read it.
    return str(torch._C._get_privateuse1_backend_name())


def _is_available(device_type: str) -> bool:
    is_available = getattr(getattr(torch, device_type, None), "is_available", None)
    return bool(is_available and is_available())
