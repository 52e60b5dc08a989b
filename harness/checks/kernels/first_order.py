"""A kernel's results and gradients against those of its reference."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence

from opgrid.harness.checks.check import Check, Entries, Role, Subject, Suite
from opgrid.harness.checks.errors import summary
from opgrid.harness.checks.kernels import calls, grad_outputs, history, samples, scripts, verdicts
from opgrid.harness.checks.kernels.arguments import arguments
from opgrid.harness.checks.kernels.calls import Found, Prepare
from opgrid.harness.checks.kernels.pacing import require_affordable, timed
from opgrid.harness.checks.kernels.truth import Truth
from opgrid.harness.checks.poison import poisoned_memory
from opgrid.harness.execution.sample_runner import omit
from opgrid.harness.execution.verdicts import NotApplicable, Unsupported, WrongResult
from opgrid.opinfos.core.opinfo import Function, Lacks, OpInfo
from opgrid.opinfos.core.samples import SampleInput

__tracebackhide__ = True

_NO_BACKWARD = re.compile(
    r"no autograd formula|must implement either the backward|derivative for .* is not implemented"
    r"|on Tensor that requires grad|support automatic differentiation|does not require grad"
)


def check_forward(op: OpInfo, sample: SampleInput) -> None:
    """The results and the arguments that are written to are right, and nothing else is touched."""
    forms = verdicts.expected_forms(op, sample)
    call, run = (
        calls.prepared(sample, calls.same_layout()),
        functools.partial(calls.results, op, op),
    )
    with (
        verdicts.kernel_may_reject(sample),
        poisoned_memory(),
        history.after_earlier_call(op, sample, call, run),
        timed(sample),
    ):
        found = run(call)
    experiment = calls.forward(op, sample)
    actual = verdicts.compared(found, forms)
    verdicts.assert_on_device(sample, actual)
    verdicts.report_values(op, sample, Truth(op, sample, experiment).mismatches(actual))
    verdicts.assert_inputs_kept(op, sample, call, "the call")
    verdicts.list_unmatched_buffers(op)


def check_backward(op: OpInfo, sample: SampleInput) -> None:
    """So are the gradients, and the results of a forward that prepares for them."""
    if not (tracked := grad_outputs.tracked(op, sample)):
        raise NotApplicable
    if op.mutates:
        _require_backward(op, sample, tracked)
    forms = verdicts.expected_forms(op, sample, tracked)
    if not any(form.requires_grad for form in forms.values()):
        raise NotApplicable
    call = calls.prepared(sample, calls.same_layout(), tracked)
    with (
        verdicts.kernel_may_reject(sample),
        _backward_required(op),
        poisoned_memory(),
        history.after_earlier_call(op, sample, call, functools.partial(both_ways, op)),
        timed(sample),
    ):
        found = calls.results(op, op, call)
        actual = verdicts.compared(found, forms)
        weights = grad_outputs.for_sample(sample, found, forms)
        if history.ANOTHER_FORWARD in sample.tags:
            other = calls.prepared(history.other_call(sample), calls.same_layout(), tracked)
            calls.results(op, op, other)
        if history.TWICE in sample.tags:
            calls.gradients(op, call, found, calls.each(calls.same_layout(), weights))
        given = calls.each(calls.same_layout(), weights)
        gradients = calls.gradients(op, call, found, given)

    def experiment(function: Function, prepare: Prepare) -> Found:
        other = calls.prepared(sample, prepare, tracked)
        results = calls.results(op, function, other)
        return results | calls.gradients(op, other, results, calls.each(prepare, weights))

    truth = Truth(op, sample, experiment)
    verdicts.report_values(op, sample, truth.mismatches(actual | gradients))
    _assert_none_missing(truth, tracked, gradients)
    verdicts.assert_inputs_kept(op, sample, call, "the forward or the backward")
    verdicts.assert_grad_outputs_kept(weights, given)


def both_ways(op: OpInfo, call: SampleInput) -> Found:
    """The kernel's results, and its gradients for some `grad_output`."""
    found = calls.results(op, op, call)
    weights = grad_outputs.random_like({k: x for k, x in found.items() if x.requires_grad}, "")
    return found | calls.gradients(op, call, found, weights)


def _require_backward(op: OpInfo, sample: SampleInput, tracked: Sequence[int]) -> None:
    """A kernel that writes to its arguments seldom has one, nor does its reference.

    Where autograd has not seen a write, what it would give is no gradient of the kernel.
    """
    require_affordable(sample)
    with verdicts.kernel_may_reject(sample), _backward_required(op):
        found = calls.results(op, op, calls.prepared(sample, calls.same_layout(), tracked))
        written = (x.name for x in arguments(op, sample) if x.is_mutated and x.is_variable)
        is_seen = all(found[calls.after_call(name)].requires_grad for name in written)
        is_seen &= any(x.requires_grad for x in found.values())
        if not (is_seen or calls.custom_nodes(found.values())):
            raise grad_outputs.Detached


@contextlib.contextmanager
def _backward_required(op: OpInfo) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not _NO_BACKWARD.search(str(error)):
            raise
        if op.mutates:
            omit(f"the kernel has no backward: {summary(error)}")
            raise NotApplicable from error
        remedy = "if that is meant, declare lacks=Lacks.DERIVATIVES"
        raise Unsupported(f"the kernel has no backward ({error}); {remedy}") from error


def _assert_none_missing(truth: Truth, tracked: Sequence[int], gradients: Found) -> None:
    """None is as good as 0."""
    given = arguments(truth.op, truth.sample)
    for position in tracked:
        argument, x = given[position], truth.sample.tensors[position]
        name = calls.gradient_of(argument.name)
        if name not in gradients and truth.mismatches({name: x.new_zeros(x.shape)}):
            key = argument.name if argument.of_module else argument.group
            remedy = f'if that is meant, declare constants=("{key}",)'
            raise WrongResult(f"{name} is None; {remedy}", kind="unsupported")


def has_backward(op: OpInfo) -> bool:
    return Lacks.BACKWARD not in op.lacks


CHECKS = (
    Check(
        "kernel_forward",
        Suite.KERNELS,
        check_forward,
        subject=Subject.VALUES,
        entries=Entries.KERNELS,
        inputs=samples.examples_and(samples.for_forward),
        generated=samples.Fuzzed(),
        repro=(functools.partial(scripts.forward, check_forward),),
        role=Role.VALUES,
        always_quick=lambda op: True,
    ),
    Check(
        "kernel_backward",
        Suite.KERNELS,
        check_backward,
        subject=Subject.GRADIENTS,
        entries=Entries.KERNELS,
        applies_to=has_backward,
        inputs=samples.examples_and(samples.for_backward),
        generated=samples.Fuzzed(),
        repro=(functools.partial(scripts.backward, check_backward),),
        always_quick=lambda op: True,
    ),
)
