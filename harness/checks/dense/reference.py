"""The operator against its reference."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import torch

from opgrid.harness.checks.check import Check, Entries, Generated, Role, Subject, Suite, only
from opgrid.harness.checks.poison import poisoned_memory
from opgrid.harness.comparison.results import assert_results, outputs
from opgrid.harness.execution.sample_runner import omit
from opgrid.harness.execution.verdicts import WrongResult, strictly
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.dtypes import DOUBLES, dtype_name, is_inexact
from opgrid.opinfos.core.numerics import Array, round_to, to_numpy
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.pytrees import KeyPath, outputs_by_path
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag

_NOISE = 1e-6  # of a reference that takes a detour, as through a Fourier transform


def check_reference(op: OpInfo, sample: SampleInput) -> None:
    """The result has the stated dtype, and the reference's shape and values."""
    if isinstance(op.reference, reference.ForeignReference):
        _check_foreign(op, sample, op.reference)
        return
    if op.reference is None and op.identities:
        with poisoned_memory():
            results = outputs(sample.pass_to(op))
        assert_results(op, sample, results, [(to_numpy(x), x.dtype) for x in results], "the result")
        return
    # First, so that an operator that writes to its input cannot change what is expected.
    expected = reference.expected_by_path(op, sample)
    with poisoned_memory():
        result = sample.pass_to(op)
    assert_expected(op, sample, result, expected, "the result")


def assert_expected(
    op: OpInfo, sample: SampleInput, result: object, expected: Mapping[KeyPath, Array], what: str
) -> None:
    actual = outputs_by_path(result)
    if len(actual) == len(expected):
        if actual.keys() != expected.keys():
            got, wanted = (", ".join(str(list(path)) for path in x) for x in (actual, expected))
            raise WrongResult(f"{what} has outputs at {got}, expected at {wanted}", kind="shape")
        actual = {path: actual[path] for path in expected}
    _assert_on(sample.device, actual.values())
    dtypes = reference.expected_dtypes(op, sample, len(expected))
    pairs = list(zip(expected.values(), dtypes, strict=True))
    assert_results(op, sample, list(actual.values()), pairs, what)
    for numbers, dtype in pairs if op.has(OpTag.EXTERNAL) and op.function else ():
        _assert_nothing_cut(numbers, dtype, what)


@np.errstate(all="ignore")
def _assert_nothing_cut(numbers: Array, dtype: torch.dtype, what: str) -> None:
    """A function that forgets to promote would match the reference once that is cast down."""
    if numbers.dtype.kind == "c" and not dtype.is_complex:
        part, cut = "imaginary parts", np.abs(numbers.imag) / np.abs(numbers).max(initial=0)
    elif numbers.dtype.kind == "f" and not is_inexact(dtype):
        part, cut = "fractions", np.abs(numbers - np.rint(numbers))
    else:
        return
    if (cut > _NOISE).any():
        raise WrongResult(
            f"{what} is {dtype_name(dtype)}, and the reference has {part}", kind="dtype"
        )


def _assert_on(device: torch.device, results: Iterable[object]) -> None:
    for result in results if device.type != "cpu" else ():
        if isinstance(result, torch.Tensor) and result.device.type != device.type:
            raise WrongResult(f"the result is on {result.device}, expected {device}", kind="device")


def _check_foreign(op: OpInfo, sample: SampleInput, ref: reference.ForeignReference) -> None:
    in_doubt = ref.may_differ(sample)
    held = strictly(op) if in_doubt else op
    try:
        _assert_like(held, sample, reference.expected_values(op, sample))
    except reference.NoReference as error:
        omit(str(error))
    except WrongResult:
        if not in_doubt:
            raise
        omit("the result differs from the ref, and the entry allows for that")


def _assert_like(op: OpInfo, sample: SampleInput, expected: tuple[Array, ...]) -> None:
    """The result may have any dtype that holds the values."""
    results = [
        x if isinstance(x, torch.Tensor) else _as_tensor(x) for x in outputs(sample.pass_to(op))
    ]
    if len(results) != len(expected):
        raise WrongResult(
            f"the result has {len(results)} outputs, expected {len(expected)}", kind="shape"
        )
    for position, (result, numbers) in enumerate(zip(results, expected, strict=True)):
        what = "the result" if len(results) == 1 else f"output {position} of the result"
        held = replace(op, accuracy=_like_assert_close(op.bound, numbers, result.dtype))
        assert_results(held, sample, result, [(numbers, _holding(numbers, result.dtype))], what)


def _as_tensor(number: object) -> torch.Tensor:
    return torch.from_numpy(np.asarray(number))


def _holding(numbers: Array, dtype: torch.dtype) -> torch.dtype:
    if numbers.dtype.kind == "c" and not dtype.is_complex and numbers.imag.any():
        return torch.complex128
    whole = numbers.dtype.kind in "biu" or (numbers == round_to(numbers, dtype)).all()
    return dtype if is_inexact(dtype) or whole else torch.float64


@np.errstate(all="ignore")
def _like_assert_close(bound: Accuracy, numbers: Array, dtype: torch.dtype) -> Accuracy:
    """About 1e-7 in double precision and 1e-5 in single. Small elements may be sums that cancel."""
    sizes = np.abs(numbers[np.isfinite(numbers)].astype(np.complex128))
    typical = float(np.median(sizes)) if sizes.size else 0
    scale = max(typical, 2 if dtype.to_real().itemsize > 2 else 2**-4)
    growth = 2**25 if dtype in DOUBLES else 8
    return replace(
        bound, half_ulps=4, scale=lambda *args, **kwargs: scale, growth=lambda sample: growth
    )


CHECKS = (
    Check(
        "reference",
        Suite.COMMON,
        check_reference,
        subject=Subject.VALUES,
        entries=Entries.DATABASE,
        applies_to=lambda op: op.reference or op.identities,
        inputs=OpInfo.reference_inputs,
        generated=Generated(only(torch.int64, torch.bfloat16, torch.float32, torch.complex64)),
        role=Role.VALUES,
        always_quick=lambda op: not op.has(OpTag.COMPONENT),
    ),
)
