"""What the checks of a kernel have in common: who may raise, what must stay, how to say it."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

import torch

from opgrid.harness.checks.errors import summary
from opgrid.harness.checks.kernels.arguments import arguments
from opgrid.harness.checks.kernels.calls import Found, after_call, reference_results
from opgrid.harness.checks.kernels.modules import ModuleCall
from opgrid.harness.checks.kernels.pacing import require_affordable
from opgrid.harness.checks.kernels.variations import KINDS
from opgrid.harness.comparison.results import assert_form, identical
from opgrid.harness.execution.mismatch import Mismatch
from opgrid.harness.execution.sample_runner import confirm, omit
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult, report
from opgrid.harness.platform.devices import present_devices
from opgrid.harness.platform.unsupported import is_fault
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.inputs import memory

__tracebackhide__ = True

# No kernel means these as a way to say what it does not take.
_BROKEN = re.compile(
    r"(CUDA|HIP|cuDNN) error|Triton Error \[|returned an (invalid|incorrect number)"
)
_SLIPS = (NameError, AttributeError, ZeroDivisionError)
_LONGEST_QUOTE = 70


def is_variation(sample: SampleInput) -> bool:
    return Tag.GENERATED in sample.tags


def expected_forms(op: OpInfo, sample: SampleInput, tracked: Sequence[int] = ()) -> Found:
    """The reference's results in the test's dtype. A variation that it rejects is dropped."""
    require_affordable(sample)
    state = torch.get_rng_state()
    try:
        forms = reference_results(op, sample, tracked)
    except Exception as error:
        if is_variation(sample):
            raise NotApplicable from error
        error.add_note("The torch_reference raised this, on the CPU.")
        raise
    if not state.equal(torch.get_rng_state()):
        again = reference_results(op, sample)
        if not all(identical(forms[name], x) for name, x in again.items()):
            raise ValueError("the torch_reference draws random numbers; pass them, or a seed")
    if not forms:
        raise ValueError("the torch_reference returns nothing; say what it writes to with mutates=")
    return forms


def is_broken(error: Exception) -> bool:
    return is_fault(error) or isinstance(error, _SLIPS) or bool(_BROKEN.search(str(error)))


@contextlib.contextmanager
def kernel_may_reject(sample: SampleInput) -> Iterator[None]:
    """A variation that the kernel rejects is listed. An example must work."""
    try:
        yield
    except (WrongResult, NotApplicable):
        raise
    except Exception as error:
        if not is_variation(sample) and all(x.is_cpu for x in sample.tensors):
            for device in present_devices()[1:2]:
                error.add_note(f"If the kernel is not for the CPU, pass --opgrid-device={device}.")
        if not is_variation(sample) or is_broken(error):
            raise
        kind = next(KINDS[tag] for tag in sample.tags if tag in KINDS)
        omit(f"the kernel raises {summary(error)}", part=f"{kind} ({quoted(error)})")
        raise NotApplicable from error


def quoted(error: Exception) -> str:
    """Short, and the same for other sizes."""
    text = re.sub(r"(?<![\w.])\d+(, \d+)*\b", "…", str(error).strip().partition("\n")[0])
    return text[:_LONGEST_QUOTE] + "…" * (len(text) > _LONGEST_QUOTE) or type(error).__name__


def compared(actual: Found, forms: Found) -> Found:
    """Those of the kernel's results that the reference has, once their forms are the same."""
    got, wanted = ([x for x in each if not x.endswith(after_call(""))] for each in (actual, forms))
    if sorted(got) != sorted(wanted):
        got_text, wanted_text = (", ".join(each) or "nothing" for each in (got, wanted))
        raise WrongResult(
            f"the kernel returns {got_text}, and the reference {wanted_text}", kind="shape"
        )
    for name, form in forms.items():
        assert_form(actual[name], tuple(form.shape), form.dtype, name)
    return {name: actual[name].detach().clone() for name in forms}


def assert_on_device(sample: SampleInput, actual: Found) -> None:
    """Some results, such as seeds and lengths, may be on the CPU. Not all."""
    devices = {x.device.type for x in actual.values() if x.ndim}
    if devices and sample.device.type not in devices:
        text = f"the result is on {min(devices)}, expected {sample.device}"
        raise WrongResult(text, kind="device")


def list_unmatched_buffers(op: OpInfo) -> None:
    for name in op.function.unmatched if isinstance(op.function, ModuleCall) else ():
        omit(f"the reference has no buffer like {name}", part=f"the buffer {name}")
        confirm()


def report_values(op: OpInfo, sample: SampleInput, mismatches: Iterable[Mismatch]) -> None:
    remedies = [
        'If the kernel is meant to be less exact, give it tolerance={"rtol": …, "atol": …}.'
    ]
    if is_variation(sample):
        remedies.append("If it is not meant for such a call, let it or its reference raise.")
    for mismatch in mismatches:
        report(op, mismatch, *remedies)


def assert_inputs_kept(op: OpInfo, sample: SampleInput, call: SampleInput, when: str) -> None:
    """`call` has the copies of the sample's tensors that the kernel got."""
    given = arguments(op, sample)
    written = {id(x) for each, x in zip(given, call.tensors, strict=True) if each.is_mutated}
    buffers = [x.untyped_storage().data_ptr() for x in {id(x): x for x in call.tensors}.values()]
    for argument, before, after in zip(given, sample.tensors, call.tensors, strict=True):
        if id(after) not in written and not is_unchanged(before, after):
            remedy = f'if that is meant, declare mutates=("{argument.group}",)'
            raise WrongResult(f"{when} changed {argument.name}; {remedy}", kind="mutation")
        if buffers.count(after.untyped_storage().data_ptr()) == 1:
            assert_neighbours_kept(before, after, argument.name, when)


def is_unchanged(before: torch.Tensor, after: torch.Tensor) -> bool:
    same_layout = (before.shape, before.stride()) == (after.shape, after.stride())
    return same_layout and identical(before, after)


def assert_neighbours_kept(before: torch.Tensor, after: torch.Tensor, name: str, when: str) -> None:
    in_place = before.shape == after.shape and before.storage_offset() == after.storage_offset()
    if in_place and memory.gaps(before).tobytes() != memory.gaps(after.detach()).tobytes():
        raise WrongResult(f"{when} wrote to memory outside {name}", kind="mutation")


def assert_grad_outputs_kept(weights: Found, given: Found) -> None:
    for name, weight in weights.items():
        if not is_unchanged(weight, given[name]):
            raise WrongResult(
                f"the backward changed the grad_output of {name}; autograd may give that tensor to "
                "other nodes too, so write to a copy",
                kind="mutation",
            )
        assert_neighbours_kept(weight, given[name], "its grad_output", "the backward")
