"""`torch.compile` changes no result."""

from typing import Any

import torch

from opgrid.harness.checks.inputs import unchanged
from opgrid.harness.comparison import assert_agree
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.samples import SampleInput


def check_compiled(op: OpInfo, sample: SampleInput, backend: str = "inductor") -> None:
    """The compiled call agrees with the eager one, and leaves its inputs alone too."""
    function, expected = op.callable, sample.pass_to(op)

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    # After a few recompilations of one function, torch would run it eagerly without a word.
    torch.compiler.reset()
    with unchanged(sample):
        actual = sample.pass_to(torch.compile(call, backend=backend, dynamic=False))
    assert_agree(op, sample, actual, expected, f"the result of {backend}, against eager mode,")
