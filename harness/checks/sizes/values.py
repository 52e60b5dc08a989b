"""The result of a large call, against the reference for one period of it."""

from typing import Any

from opgrid.harness.checks.check import Check, Entries, Suite, preferably
from opgrid.harness.checks.dense.reference import check_reference
from opgrid.harness.checks.poison import poisoned_memory
from opgrid.harness.checks.sizes.folding import extremes
from opgrid.harness.comparison.results import assert_agree, assert_results
from opgrid.harness.execution.verdicts import WrongResult
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.dtypes import FLOATS
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.pytrees import outputs_by_path
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.real_sizes import Tiled, has_real_sizes, real_size_inputs

__tracebackhide__ = True


def check_real_size(op: OpInfo, sample: SampleInput) -> None:
    """Every copy of every element is within the op's own bound.

    Without a reference, the result for one period stands in for that.
    """
    tiled = Tiled.of(sample)
    by_path = (
        reference.expected_by_path(op, sample)
        if op.reference
        else outputs_by_path(sample.pass_to(op))
    )
    expected: list[Any] = list(by_path.values())
    large = tiled.stretch(sample)
    with poisoned_memory():
        results = outputs_by_path(large.pass_to(op))
    if results.keys() != by_path.keys():
        raise WrongResult("the result has other outputs than for one period", kind="shape")
    folded = [extremes(results[path], x.shape, tiled.batches) for path, x in by_path.items()]
    if op.identities and any(len(each) > 1 for each in folded):
        check_reference(op, large)  # the copies may be different right answers, which do not mix
        return
    what = "the worst copy of the result" if tiled.batches else "the result"
    for turn in range(max(map(len, folded), default=1)):
        actual = [each[turn % len(each)] for each in folded]
        if op.reference:
            dtypes = reference.expected_dtypes(op, sample, len(expected))
            assert_results(op, sample, actual, [*zip(expected, dtypes, strict=True)], what)
        else:
            assert_agree(op, sample, actual, expected, f"{what}, against that for one period,")


CHECKS = (
    Check(
        "real_size",
        Suite.SIZES,
        check_real_size,
        subject="results at real sizes",
        entries=Entries.DATABASE,
        applies_to=has_real_sizes,
        inputs=real_size_inputs,
        dtypes=preferably(FLOATS),
        always_quick=lambda op: op.has(OpTag.WORKHORSE),
    ),
)
