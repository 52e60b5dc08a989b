"""A transform changes no result."""

import functools

from opgrid.harness.checks.check import Check, Suite
from opgrid.harness.checks.mutation import unchanged
from opgrid.harness.comparison.results import assert_agree
from opgrid.harness.repro import templates
from opgrid.harness.transforms.transform import Transform
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput


def check_transformed(transform: Transform, op: OpInfo, sample: SampleInput) -> None:
    """The transformed call agrees with the eager one, and leaves its inputs alone too."""
    expected = sample.pass_to(op)
    with unchanged(sample):
        actual = sample.pass_to(transform.wrap(op.callable))
    assert_agree(
        op, sample, actual, expected, f"the result of {transform.title}, against eager mode,"
    )


def check_of(transform: Transform) -> Check:
    function = functools.partial(check_transformed, transform)
    repro = functools.partial(templates.transformed, transform.source)
    return Check(transform.name, Suite.TRANSFORMS, function, repro=(repro,))
