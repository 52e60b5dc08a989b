"""An operator leaves its inputs alone."""

import contextlib
from collections.abc import Iterator

import torch

from opgrid.harness.checks.check import FUZZED, Check, Entries, Suite, takes_tensors
from opgrid.harness.execution.verdicts import WrongResult
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory

__tracebackhide__ = True


def check_inputs_unchanged(op: OpInfo, sample: SampleInput) -> None:
    """After the call each tensor has the bits, shape and strides that it had before."""
    with unchanged(sample):
        sample.pass_to(op)


class unchanged:
    """A context in which the sample's tensors must stay as they are. Most samples enter one."""

    def __init__(
        self, sample: SampleInput, but: torch.Tensor | None = None, what: str = "input"
    ) -> None:
        self._watched = [(i, x, _state(x)) for i, x in enumerate(sample.tensors) if x is not but]
        self._what = what

    @property
    def values(self) -> tuple[bytes, ...]:
        return tuple([state[-1] for _, _, state in self._watched])

    def __enter__(self) -> None:
        pass

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        for position, tensor, before in () if error else self._watched:
            if _state(tensor) != before:
                text = f"the call changed tensor {position} of its {self._what}"
                raise WrongResult(text, kind="mutation")


@contextlib.contextmanager
def gaps_untouched(targets: Tensors, what: str, *, may_move: bool = False) -> Iterator[None]:
    """The call writes nothing beside `targets`, and leaves each where it is in its buffer."""
    watched = [(x, x.detach(), memory.gaps(x).tobytes()) for x in targets]
    yield
    for target, view, before in watched:
        if memory.gaps(view).tobytes() != before:
            raise WrongResult(f"the call wrote to memory outside {what}", kind="mutation")
        comparable = view.numel() and view.shape == target.shape and not may_move
        if comparable and _addresses(view) != _addresses(target):
            raise WrongResult(
                f"the call moved {what} in memory, so views of it miss the result", kind="aliasing"
            )


def _addresses(tensor: torch.Tensor) -> tuple[int, ...]:
    steps = (step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1)
    return (tensor.data_ptr(), *steps)


def _state(tensor: torch.Tensor) -> tuple[object, object, object, bytes]:
    return tensor.shape, tensor.stride(), tensor.dtype, memory.codes(tensor).tobytes()


CHECKS = (
    Check(
        "inputs_unchanged",
        Suite.COMMON,
        check_inputs_unchanged,
        subject="writes to inputs",
        entries=Entries.DATABASE,
        applies_to=takes_tensors,
        inputs=OpInfo.reference_inputs,
        generated=FUZZED,
    ),
)
