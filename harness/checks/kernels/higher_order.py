"""The second backward and forward mode of a kernel, where it has them."""

import contextlib
import warnings
from collections.abc import Iterator

import torch
from torch.autograd import forward_ad

from opgrid.harness.checks.check import Check, Entries, Subject, Suite, only
from opgrid.harness.checks.errors import summary
from opgrid.harness.checks.kernels import calls, grad_outputs, samples, verdicts
from opgrid.harness.checks.kernels.arguments import arguments
from opgrid.harness.checks.kernels.calls import Found, Prepare
from opgrid.harness.checks.kernels.library import custom_calls
from opgrid.harness.checks.kernels.truth import Truth
from opgrid.harness.execution.sample_runner import omit
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.opinfos.core.dtypes import Dtypes, in_order, is_inexact
from opgrid.opinfos.core.opinfo import Function, Lacks, OpInfo
from opgrid.opinfos.core.samples import SampleInput

__tracebackhide__ = True


def check_double_backward(op: OpInfo, sample: SampleInput) -> None:
    """The gradients of the gradients, by the inputs and by the `grad_output`s, are right.

    A backward of the author's own has no derivative unless the author wrote one too. Autograd
    then differentiates whatever part of it it can see, which is listed if it is wrong.
    """
    if not (tracked := grad_outputs.tracked(op, sample)):
        raise NotApplicable
    is_incidental = False

    def experiment(function: Function, prepare: Prepare) -> Found:
        nonlocal is_incidental
        call = calls.prepared(sample, prepare, tracked)
        found = calls.results(op, function, call)
        given = {name: prepare(x).detach().requires_grad_() for name, x in weights.items()}
        first = calls.gradients(op, call, found, given, create_graph=True)
        if function is op:
            written = calls.custom_nodes(found.values())
            is_incidental = bool(written) and calls.custom_nodes(first.values()) <= written
        inputs = {f"the second gradient by {names[i]}": call.tensors[i] for i in tracked}
        inputs |= {f"the second gradient by the grad_output of {k}": x for k, x in given.items()}
        second = calls.vjp(first, calls.each(prepare, directions), inputs)
        if function is op and not second:
            raise NotImplementedError("the gradient is not differentiable")
        return {name: second.get(name, torch.zeros_like(x)) for name, x in inputs.items()}

    names = [each.name for each in arguments(op, sample)]
    directions = grad_outputs.random_like(
        {calls.gradient_of(names[i]): sample.tensors[i] for i in tracked}, "directions"
    )
    with _where_it_exists():
        forms = verdicts.expected_forms(op, sample, tracked)
        found = calls.results(op, op, calls.prepared(sample, calls.same_layout(), tracked))
        weights = grad_outputs.for_sample(sample, found, forms)
        actual = experiment(op, calls.same_layout())
        mismatches = Truth(op, sample, experiment).mismatches(actual)
    if mismatches and is_incidental:
        reason = "autograd gives wrong ones: mark the backward once_differentiable"
        omit(reason, part=f"{Subject.SECOND_ORDER} ({reason})")
    else:
        verdicts.report_values(op, sample, mismatches)


def check_forward_ad(op: OpInfo, sample: SampleInput) -> None:
    """The tangents are right. torch drops them at a custom operator, without an error."""
    if not (tracked := grad_outputs.tracked(op, sample)):
        raise NotApplicable
    directions = grad_outputs.random_like({str(i): sample.tensors[i] for i in tracked}, "tangents")

    def experiment(function: Function, prepare: Prepare) -> Found:
        call, given = calls.prepared(sample, prepare), calls.each(prepare, directions)
        with forward_ad.dual_level():
            duals = {i: forward_ad.make_dual(call.tensors[i], given[str(i)]) for i in tracked}
            found = calls.results(op, function, call.with_tensors(duals))
            tangents = {
                f"the tangent of {name}": forward_ad.unpack_dual(x).tangent
                for name, x in found.items()
                if name in forms and not name.endswith(calls.after_call("")) and is_inexact(x.dtype)
            }
        return {name: x for name, x in tangents.items() if x is not None}

    with _where_it_exists():
        forms = verdicts.expected_forms(op, sample)
        if not (actual := experiment(op, calls.same_layout())):
            raise NotImplementedError("the result has no tangent")
        mismatches = Truth(op, sample, experiment).mismatches(actual)
    if mismatches and custom_calls(op, sample):
        omit("a custom operator drops its tangents")
    else:
        verdicts.report_values(op, sample, mismatches)


@contextlib.contextmanager
def _where_it_exists() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except NotApplicable:
        raise
    except Exception as error:
        if verdicts.is_broken(error):
            raise
        omit(f"the kernel or its reference lacks this derivative: {summary(error)}")
        raise NotApplicable from error


def _widest(op: OpInfo) -> Dtypes:
    return only(*in_order(op.dtypes)[-1:])


CHECKS = (
    Check(
        "kernel_double_backward",
        Suite.KERNELS,
        check_double_backward,
        subject=Subject.SECOND_ORDER,
        entries=Entries.KERNELS,
        applies_to=lambda op: not op.lacks & (Lacks.BACKWARD | Lacks.DOUBLE_BACKWARD),
        inputs=samples.variations_by(samples.one_of_each_kind),
        dtypes=_widest,
    ),
    Check(
        "kernel_forward_ad",
        Suite.KERNELS,
        check_forward_ad,
        subject="forward-mode gradients",
        entries=Entries.KERNELS,
        applies_to=lambda op: Lacks.FORWARD_AD not in op.lacks,
        inputs=samples.variations_by(samples.one_of_each_kind),
        dtypes=_widest,
    ),
)
