"""What a factory makes when it is given no dtype."""

import torch

from opgrid.harness.checks.promotion import default_dtype
from opgrid.harness.comparison import assert_agree
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.promotion import common_dtype
from opgrid.opinfos.samples import SampleInput

__tracebackhide__ = True


def check_default_dtype(op: OpInfo, sample: SampleInput) -> None:
    """The dtype follows from the call's numbers and the default, and the values are that dtype's."""
    numbers = [each for each in sample.positional if isinstance(each, int | float | complex)]
    for default in (torch.float32, torch.float64):
        with default_dtype(default):
            (dtype,) = op.result_dtypes(common_dtype([False, *numbers]))
            actual, asked = (sample.with_kwargs(dtype=each) for each in (None, dtype))
            what = f"the result under a default of {default}"
            assert_agree(op, asked, actual.pass_to(op), asked.pass_to(op), what)
