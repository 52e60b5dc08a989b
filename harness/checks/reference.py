"""The operator against its reference."""

from opgrid.harness.comparison import assert_results
from opgrid.opinfos import oracle
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.samples import SampleInput


def check_reference(op: OpInfo, sample: SampleInput) -> None:
    """The result has the stated dtype, and the reference's shape and values."""
    # First, so that an operator that writes to its input cannot change what is expected.
    values, dtypes = oracle.expected_values(op, sample), oracle.result_dtypes(op, sample)
    if len(dtypes) == 1:  # it holds for any number of outputs, as of `split`
        dtypes *= len(values)
    result = sample.pass_to(op)
    assert_results(op, sample, result, list(zip(values, dtypes, strict=True)), "the result")
