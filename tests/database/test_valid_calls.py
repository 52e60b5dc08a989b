"""The descriptions of valid calls in the database."""

import pytest
import torch

from opgrid import op_db
from opgrid.harness.checks.sizes.values import CHECKS
from opgrid.opinfos.core.dtypes import in_order
from opgrid.opinfos.inputs.generated import Fuzzing

DESCRIBED = [op for op in op_db if op.description]


def test_most_names_have_a_description():
    assert len({op.name for op in DESCRIBED}) >= 500


@pytest.mark.parametrize("part", range(4))
def test_each_description_gives_calls(part):
    """Whether torch takes them is for the grid to say, since a few of them crash it."""
    for op in DESCRIBED[part::4]:
        dtype = torch.float32 if torch.float32 in op.dtypes else in_order(op.dtypes)[-1]
        drawn = list(Fuzzing(5).inputs(op, "cpu", dtype, by_default=True))
        assert len(drawn) >= 6, op


def test_no_operator_with_a_description_lacks_the_large_calls():
    (check,) = CHECKS
    assert [op for op in DESCRIBED if op.deterministic and not check.is_for(op)] == []
