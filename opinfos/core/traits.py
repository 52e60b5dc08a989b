"""The ways in which a device may differ from the CPU and still be right. Nothing here imports torch.

`docs/own-device.md` says how each is probed and what follows from it.
"""

import functools
from collections.abc import Hashable
from dataclasses import dataclass

SPARSE_LAYOUTS = ("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc")
TF32_USES = ("never", "optional", "always")  # optional: as torch's switches for CUDA say


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The defaults are the CPU's."""

    float64: bool = True
    sparse: tuple[str, ...] = SPARSE_LAYOUTS
    conjugate_bit: bool = True
    negative_bit: bool = True
    flushes_subnormals: bool = False
    tf32: str = "never"
    accuracy: str = "cpu"  # the name of a class
    torch_messages: bool = True
    asserts: bool = False  # a bad value in a tensor does not raise at its own call

    def in_words(self) -> list[str]:
        """Those that are not the CPU's."""
        lacking = [x.removeprefix("sparse_") for x in SPARSE_LAYOUTS if x not in self.sparse]
        phrases = {
            "no float64": not self.float64,
            f"no {', '.join(lacking) if self.sparse else 'sparse'} tensors": lacking,
            "no conjugate bit": not self.conjugate_bit,
            "no negative bit": not self.negative_bit,
            "flushes subnormals": self.flushes_subnormals,
            f"TF32 {self.tf32}": self.tf32 != "never",
            f"accuracy class {self.accuracy}": self.accuracy != "cpu",
            "its own error messages": not self.torch_messages,
            "bad values assert": self.asserts,
        }
        return [phrase for phrase, holds in phrases.items() if holds]


OF_THE_CPU = Traits()

_declared: dict[str, Traits] = {}


def declare(device_type: str, traits: Traits) -> None:
    """For this process, as the device itself is registered."""
    _declared[device_type] = traits
    traits_of.cache_clear()


@functools.cache
def traits_of(device: Hashable) -> Traits:
    """Takes a `torch.device` or its name."""
    return _declared.get(str(device).partition(":")[0], OF_THE_CPU)
