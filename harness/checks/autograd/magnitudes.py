"""Gradients for other cotangents, and for inputs far from 1."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from opgrid.harness.checks.autograd.derivatives import (
    as_map,
    floating_variables,
    gradients,
    leaves,
    tracked,
)
from opgrid.harness.checks.autograd.finite_differences import flatten, random_like
from opgrid.harness.checks.autograd.gradcheck import check_backward, for_each_choice, has_slopes
from opgrid.harness.checks.autograd.roundings import ROUNDINGS, Roundings
from opgrid.harness.checks.check import Check, Role, Suite, only, preferably
from opgrid.harness.checks.errors import baseline
from opgrid.harness.checks.mutation import unchanged
from opgrid.harness.comparison.results import outputs
from opgrid.harness.execution.mismatch import Mismatch
from opgrid.harness.execution.sample_runner import omit
from opgrid.harness.execution.verdicts import NotApplicable, Unsupported, WrongResult, strictly
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.gradient_samples import precision_inputs
from opgrid.opinfos.inputs.variations import inputs_of_each_kind

__tracebackhide__ = True

_COTANGENT_EXPONENTS = (40, -40)  # as after loss scaling, and deep in a network
_INPUT_EXPONENTS = (-12, 12)
_FAILS_AS_IT_IS = "the plain gradient fails, which is for `backward` to report"
_STRIDINGS = (
    *(memory.gapped, memory.transposed, memory.channels_last),
    *(memory.expanded, memory.expanded_rows),
)


def check_grad_output(op: OpInfo, sample: SampleInput) -> None:
    """The gradient is linear in the cotangent whatever its strides, and leaves it unchanged."""
    op = op.for_derivatives()
    variables = floating_variables(op, sample)
    if not any(is_inexact(x.dtype) for x in outputs(baseline(op, sample))):
        raise NotApplicable

    def compare(chosen: Sequence[int], rng: np.random.Generator) -> Iterator[Mismatch]:
        inputs = leaves([sample.tensors[i] for i in chosen])
        results = tracked(as_map(op, sample, chosen)(*inputs))
        roundings = Roundings.of(*results, *inputs)

        def gradient(cotangents: Tensors) -> Array:
            watched = SampleInput("", cotangents)
            with unchanged(watched, what="grad_output"), unchanged(sample):
                return flatten(gradients(results, inputs, cotangents))

        plain = random_like(rng, results)
        expected = gradient(plain)
        for exponent in _COTANGENT_EXPONENTS if roundings.safe > 2.0**100 else ():
            actual = np.ldexp(gradient(tuple(u * 2.0**exponent for u in plain)), -exponent)
            what = f"for grad_output * 2**{exponent}, the gradient over that factor"
            yield from _differences(actual, expected, roundings, what)
        for what, cotangents in _restrided(plain):
            wanted = gradient(tuple(map(memory.contiguous, cotangents)))
            what = f"for {what} grad_output, the gradient"
            yield from _differences(gradient(cotangents), wanted, roundings, what)

    def plain_backward() -> None:
        inputs = leaves([sample.tensors[i] for i in variables])
        results = as_map(op, sample, variables)(*inputs)
        gradients(results, inputs, tuple(y.new_ones(y.shape) for y in results))

    try:
        for_each_choice(op, sample, variables, compare, Lacks.BACKWARD, singly=False)
    except (Unsupported, RuntimeError, IndexError):
        if not _fails(plain_backward):
            raise
        omit(_FAILS_AS_IT_IS)


def _restrided(cotangents: Tensors) -> Iterator[tuple[str, Tensors]]:
    for striding in _STRIDINGS:
        if any(memory.applies(striding, u) for u in cotangents):
            others = (striding(u) if memory.applies(striding, u) else u for u in cotangents)
            yield memory.name_of(striding), tuple(others)
    # What `sum().backward()` gives.
    yield "constant", tuple(u.new_full((), 0.75).expand(u.shape) for u in cotangents)


@np.errstate(all="ignore")
def _differences(
    actual: Array, expected: Array, roundings: Roundings, what: str
) -> Iterator[Mismatch]:
    """Another kernel may add in another order, and terms as large as the cotangent may cancel."""
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    allowed = ROUNDINGS * roundings.eps * scale
    wrong = ~(np.abs(actual - expected) <= allowed) & (np.abs(expected) < 2.0**80)

    def text(i: int) -> str:
        return f"{what} is {actual[i]:.7g} at flat index {i}, and for a plain one {expected[i]:.7g}"

    if wrong.any():
        yield Mismatch.of(wrong, actual, expected, roundings.dtype, text)


def check_backward_magnitudes(op: OpInfo, sample: SampleInput) -> None:
    """For inputs times a small and a large factor, the gradient agrees with finite differences."""
    op = strictly(op)
    inapplicable = 0
    for exponent in _INPUT_EXPONENTS:
        try:
            _check_scaled(op, sample, 2.0**exponent)
        except NotApplicable:
            inapplicable += 1
        except (WrongResult, RuntimeError, IndexError) as error:
            if _fails(lambda: check_backward(op, sample, singly=False)):
                omit(_FAILS_AS_IT_IS)
                return
            error.add_note(f"With inputs times 2**{exponent}")
            raise
    if inapplicable == len(_INPUT_EXPONENTS):
        raise NotApplicable


def _check_scaled(op: OpInfo, sample: SampleInput, factor: float) -> None:
    """The differences take steps of one size, so a small input is scaled inside the function."""
    differentiated, inner = op.for_derivatives(), min(factor, 1)
    # The product of several large factors would leave a softmax no digits.
    scaled = floating_variables(op, sample)[: None if factor < 1 else 1]

    def times(call: SampleInput, number: float) -> SampleInput:
        return call.with_tensors({i: call.tensors[i] * number for i in scaled})

    def function(*args: object, **kwargs: object) -> object:
        return times(SampleInput("", *args, **kwargs), inner).pass_to(differentiated)

    baseline(op, times(sample, factor))
    wrapped = replace(differentiated, function=function)
    check_backward(wrapped, times(sample, factor / inner), singly=False)


def _fails(check: Callable[[], object]) -> bool:
    try:
        check()
    except NotApplicable:
        return False
    except (WrongResult, RuntimeError, IndexError):
        return True
    return False


CHECKS = (
    Check(
        "grad_output",
        Suite.GRADIENTS,
        check_grad_output,
        subject="gradients for other cotangents",
        applies_to=has_slopes,
        inputs=precision_inputs,
        dtypes=preferably(only(torch.float32)),
    ),
    Check(
        "backward_magnitudes",
        Suite.GRADIENTS,
        check_backward_magnitudes,
        subject="gradients of small and large inputs",
        applies_to=has_slopes,
        inputs=inputs_of_each_kind,
        dtypes=only(torch.float64),
        role=Role.DERIVATIVES,
    ),
)
