"""The devices that this build of torch can use here."""

from dataclasses import dataclass

import torch

from opgrid.harness.expectations.entries import Coordinates
from opgrid.harness.platform.profiles import Profile
from opgrid.opinfos.core.dtypes import Dtypes, in_order

_MISSING_DTYPES = {"mps": frozenset({torch.float64, torch.complex128})}


@dataclass(frozen=True)
class Device:
    """A type of device, and what it is known to lack."""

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

    def dtypes_among(self, dtypes: Dtypes) -> list[torch.dtype]:
        return in_order(dtypes - _MISSING_DTYPES.get(self.type, frozenset()))

    def lacks(self, test: Coordinates) -> bool:
        return any(profile.rules_out(test) for profile in self.profiles)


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
