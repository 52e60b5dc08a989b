"""The operator against its reference."""

from opgrid.harness.checks.check import Check, Role, Suite
from opgrid.harness.comparison.results import assert_results
from opgrid.harness.execution.verdicts import WrongResult
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.pytrees import outputs_by_path
from opgrid.opinfos.core.samples import SampleInput


def check_reference(op: OpInfo, sample: SampleInput) -> None:
    """The result has the stated dtype, and the reference's shape and values."""
    # First, so that an operator that writes to its input cannot change what is expected.
    expected, actual = reference.expected_by_path(op, sample), outputs_by_path(sample.pass_to(op))
    if len(actual) == len(expected):
        if actual.keys() != expected.keys():
            got, wanted = (", ".join(str(list(path)) for path in x) for x in (actual, expected))
            raise WrongResult(
                f"the result has outputs at {got}, expected at {wanted}", kind="shape"
            )
        actual = {path: actual[path] for path in expected}
    dtypes = reference.expected_dtypes(op, sample, len(expected))
    pairs = list(zip(expected.values(), dtypes, strict=True))
    assert_results(op, sample, list(actual.values()), pairs, "the result")


CHECKS = (
    Check(
        "reference",
        Suite.COMMON,
        check_reference,
        applies_to=lambda op: op.reference,
        inputs=OpInfo.reference_inputs,
        role=Role.VALUES,
        always_quick=lambda op: True,
    ),
)
