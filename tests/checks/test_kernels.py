"""The checks of an entry with a `torch_reference` tell wrong kernels from right ones."""

import functools
from dataclasses import replace

import pytest
import torch
from kernels import OPS
from torch import nn
from torch.nn import functional

from opgrid import Lacks, OpInfo, SampleInput, WrongResult, unary
from opgrid.errors import BadInput
from opgrid.harness.checks import registry
from opgrid.harness.checks.check import Suite
from opgrid.harness.checks.kernels import huge, pacing, verdicts
from opgrid.harness.execution.sample_runner import SampleRunner
from opgrid.harness.generation.external_ops import as_external
from opgrid.opinfos.inputs.generated import Fuzzing

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
CHECKS = {x.name.removeprefix("kernel_"): x for x in registry.CHECKS if x.suite is Suite.KERNELS}
ENTRIES = {op.full_name.removesuffix(".right"): as_external(op) for op in OPS}


def run(op, check, dtype=F32, sample=None, **options):
    runner = SampleRunner(only=(sample,) if sample else (), **options)
    CHECKS.get(check, check).run(runner, as_external(op), "cpu", dtype)
    return runner.results


def entry(function, reference, *example, **fields):
    examples = [example or (torch.linspace(-2, 3, 60).view(6, 10).flip(0).sin(),)]
    fields = {"dtypes": [F32], "examples": examples, **fields}
    return OpInfo("kernel", function=function, torch_reference=reference, **fields)


def message(results):
    (error,) = results.failed.values()
    return "\n".join([str(error), *error.__notes__])


def with_backward(forward, backward, jvp=None):
    members = {
        "forward": staticmethod(
            lambda ctx, x: ctx.save_for_backward(x) or ctx.save_for_forward(x) or forward(x)
        ),
        "backward": staticmethod(lambda ctx, grad: backward(*ctx.saved_tensors, grad)),
    }
    members |= {"jvp": staticmethod(lambda ctx, t: jvp(*ctx.saved_tensors, t))} if jvp else {}
    return type("Kernel", (torch.autograd.Function,), members).apply


# For each fault of the benchmark: a check, a dtype and samples that show it.
FAULTS = {
    "layer_norm.one_pass_variance": ("forward", F32, "*/x-plus-4096"),
    "layer_norm.eps_outside": ("forward", BF16, "*/x-times-2^-10"),
    "layer_norm.grid_limit": ("forward", BF16, "*/x.dim0=70016"),
    "layer_norm.half_sum": ("backward", BF16, "*/x.dim0=70016"),
    "layer_norm.partials_lost": ("backward", F32, "*/x.dim0=1031"),
    "softmax.maximum_from_zero": ("forward", BF16, "*/x-minus-128"),
    "softmax.not_rescaled": ("forward", BF16, "*/x.dim1=4099"),
    "softmax.store_unmasked": ("allocations", BF16, "*/x.dim1=33"),
    "softmax.small_gradient": ("backward", F16, "*/x.dim1=1031"),
    "cross_entropy.short_labels": ("backward", BF16, "*/logits.dim1=70016"),
    "cross_entropy.ignored_rows_learn": ("backward", BF16, "*/logits.dim0=200"),
    "cross_entropy.scales_what_it_saved": ("backward", BF16, "*/second-backward"),
    "cross_entropy.grad_output_ignored": ("backward", BF16, "example-0"),
    "route.byte_indices": ("forward", F32, "*/logits.dim1=4099"),
    "route.no_maximum": ("forward", BF16, "*/logits-times-2^8"),
    "quantize_groups.zero_scale": ("forward", BF16, "*/x-zero"),
    "quantize_groups.other_format": ("forward", BF16, "example-0"),
    "segment_mean.one_block": ("forward", F32, "*/x.dim0=4099"),
    "linear.half_sum": ("forward", BF16, "*/arg0.dim1=16384"),
    "linear.tail_dropped": ("forward", BF16, "*/arg0.dim1=65"),
    "linear.tf32": ("forward", F32, "example-0"),
    "linear.wrong_flag": ("backward", BF16, "*/only=arg1"),
    "attention.finite_mask": ("forward", F32, "*/q-times-2^14"),
    "attention.padding_counts": ("forward", BF16, "*/q.dim2=33"),
    "attention.grad_strides": ("backward", BF16, "*/grad_output-transposed"),
    "attention.dq_overwritten": ("backward", BF16, "*/q.dim2=200"),
    "embedding.no_atomics": ("backward", BF16, "*/repeated-indices"),
    "scan.carry_lost": ("forward", BF16, "*/decay.dim1=65"),
    "rotary.half_angles": ("forward", F16, "*/x.dim0=1031"),
    "rotary.cached_by_address": ("forward", BF16, "*/changed=positions"),
    "append_to_cache.keys_strides": ("forward", BF16, "*/keys-padded"),
    "append_to_cache.first_slot_skipped": ("forward", BF16, "*/keys.dim0=128"),
    "append_to_cache.undeclared": ("opcheck", BF16, "*/plain"),
    "adam.eps_inside": ("forward", F32, "*/grad-zero"),
    "adam.lr_baked_in": ("forward", F32, "*/lr=0.005"),
    "adam.vector_tail": ("forward", BF16, "*/weight.dim0=33"),
    "gelu.tanh_form": ("forward", F32, "example-0"),
    "gelu.fake_strides": ("opcheck", BF16, "*/x-transposed"),
    "norm_then_project.gain_frozen": ("backward", BF16, "example-0"),
    "norm_then_project.packed_once": ("forward", BF16, "*/changed=parameters"),
    "norm_then_project.shift_scaled": ("forward", BF16, "*/x-times-2^4"),
}


def test_each_fault_of_the_benchmark_is_here():
    assert FAULTS.keys() == {name for name in ENTRIES if "." in name}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fails_a_sample_that_the_right_kernel_passes(name):
    wrong, right = (run(ENTRIES[each], *FAULTS[name]) for each in (name, name.partition(".")[0]))
    assert right.passed
    assert not right.failed
    assert any(isinstance(error, WrongResult) for error in wrong.failed.values())


def test_a_failure_names_the_gradient_its_error_and_the_remedy():
    op = entry(with_backward(torch.sin, lambda x, grad: 1.01 * x.cos() * grad), lambda x: x.sin())
    text = message(run(op, "backward", sample="example-0"))
    assert "the gradient of x at [" in text
    assert "allowed); 60 of 60 elements are wrong" in text
    assert "tolerance=" in text


def test_a_reference_that_casts_to_float32_still_gives_double_precision():
    def variance(x):
        x = x.float()
        return x.square().mean(-1) - x.mean(-1).square()

    x = torch.tensor([[4096.5, 4096.25, 4096.0]])
    exact = entry(
        lambda x: x.double().var(-1, correction=0).float(), variance, x, tolerance=(1e-6, 0)
    )
    assert run(exact, "forward", sample="example-0").passed
    assert run(replace(exact, function=lambda x: variance(x)), "forward", sample="example-0").failed


@pytest.mark.parametrize("dtype", [BF16, F32])
def test_an_integer_may_differ_only_where_a_rounding_would_change_it(dtype):
    ties = torch.arange(-20, 20).view(4, 10) / 2
    away = entry(
        lambda x: (x + x.sign() / 2).to(torch.int8), lambda x: x.round().to(torch.int8), ties
    )
    assert run(away, "forward", dtype, "example-0").passed
    assert run(
        replace(away, function=lambda x: x.to(torch.int8), examples=[ties + 0.25]),
        "forward",
        dtype,
        "example-0",
    ).failed


@pytest.mark.parametrize("tolerance", [{"rtol": 2e-3, "atol": 0}, (2e-3, 0), {F32: {"rtol": 2e-3}}])
def test_a_tolerance_takes_the_place_of_the_bound(tolerance):
    op = entry(lambda x: x * 1.001, lambda x: x + 0)
    assert run(op, "forward").failed
    assert not run(replace(op, tolerance=tolerance), "forward").failed
    assert run(replace(op, function=lambda x: x * 1.003, tolerance=tolerance), "forward").failed


def test_a_code_at_a_tie_may_differ_though_its_scale_is_below_the_range_of_float16():
    def kernel(nudge):
        return lambda x: (x.float() / (x.float().amax() / 448) * nudge).to(torch.float8_e4m3fn)

    x = (torch.tensor([4.0, 3.0]) * 2**-20).half()  # 336 lies between two codes
    for nudge in (1 - 1e-7, 1 + 1e-7):
        op = entry(kernel(nudge), kernel(1), x, dtypes=[F16])
        assert run(op, "forward", F16, "example-0").passed


def test_a_tolerance_may_be_tighter_than_the_bound():
    op = entry(lambda x: x * (1 + 2**-22), lambda x: x + 0)
    assert run(op, "forward", sample="example-0").passed
    assert run(replace(op, tolerance=(0, 0)), "forward", sample="example-0").failed


def test_a_rejected_variation_is_listed_and_a_rejected_example_fails():
    def picky(x):
        assert x.is_contiguous(), "must be contiguous"
        return x.sin()

    results = run(entry(picky, torch.sin), "forward")
    assert not results.failed
    assert results.unchecked("values") == ["strided inputs (must be contiguous)"]
    assert [*run(entry(picky, torch.sin, torch.ones(3, 4).T), "forward", sample="example-0").failed]


def test_an_internal_assertion_is_no_rejection():
    def broken(x):
        if not x.is_contiguous():
            raise RuntimeError("INTERNAL ASSERT FAILED")
        return x.sin()

    assert run(entry(broken, torch.sin), "forward", sample="*gapped").failed


def test_a_variation_that_the_reference_rejects_is_dropped():
    def reference(x):
        assert x.abs().max() < 10
        return x.sin()

    results = run(entry(lambda x: x.clamp(-10, 10).sin(), reference), "forward")
    assert not results.failed
    assert results.unchecked("values") == []
    assert not any("2^8" in label for label in results.passed)


def test_a_write_to_an_input_must_be_declared_and_is_then_compared():
    op = entry(lambda x: x.mul_(2), lambda x: x * 2)
    assert 'declare mutates=("x",)' in message(run(op, "forward", sample="example-0"))
    assert not run(replace(op, mutates=0), "forward").failed
    lazy = entry(lambda x: x * 2, lambda x: x.mul_(2), mutates="x")
    assert "x after the call" in message(run(lazy, "forward", sample="example-0"))


def test_a_write_to_grad_output_fails():
    op = entry(with_backward(torch.sin, lambda x, grad: grad.mul_(x.cos())), torch.sin)
    assert "changed the grad_output" in message(run(op, "backward", sample="example-0"))


def test_a_backward_is_required_unless_the_entry_says_otherwise():
    op = entry(lambda x: x.detach().sin(), torch.sin)
    assert "lacks=Lacks.DERIVATIVES" in message(run(op, "backward", sample="example-0"))
    assert not CHECKS["backward"].is_for(replace(op, lacks=Lacks.DERIVATIVES))


def test_a_write_that_autograd_does_not_see_is_no_backward():
    def in_place(x):
        x.detach().sin_()
        return x

    results = run(entry(in_place, lambda x: x.copy_(x.clone().sin()), mutates=0), "backward")
    assert (results.failed, results.passed) == ({}, [])
    assert results.unchecked("gradients") == ["gradients"]


def test_a_constant_needs_no_gradient():
    op = entry(lambda x, y: x * y.detach(), lambda x, y: x * y, torch.randn(5), torch.randn(5))
    assert 'declare constants=("y",)' in message(run(op, "backward", sample="example-0"))
    assert run(replace(op, constants=(1,)), "backward", sample="example-0").passed


def test_results_may_be_nested_and_must_have_the_references_form():
    def nested(x):
        return {"both": (x.sin(), None), "count": x.numel()}

    assert run(entry(functools.partial(nested), nested), "backward", sample="example-0").passed
    for wrong, words in (
        (lambda x: x.sin(), "the kernel returns the result, and the reference output both.0"),
        (lambda x: nested(x.double()), "output both.0 is float64, expected float32"),
        (lambda x: nested(x) | {"count": 59}, "output count at [] is 59, expected 60"),
    ):
        assert words in message(run(entry(wrong, nested), "forward", sample="example-0"))


def test_positions_that_are_taken_to_count_up_fail():
    op = entry(lambda x, at: x * torch.arange(len(x)), torch.mul, torch.randn(9), torch.arange(9))
    assert "example-0/descending-positions" in run(op, "forward").failed


def test_a_seed_gives_the_reference_the_same_numbers_in_double_precision():
    def noisy(x, seed):
        return x + torch.rand(x.shape, generator=torch.Generator().manual_seed(seed))

    op = entry(functools.partial(noisy), noisy, torch.randn(50), 1234, tolerance=(1e-6, 1e-6))
    assert run(op, "forward", sample="example-0").passed


@pytest.mark.parametrize("dtype", [BF16, F32])
def test_attention_passes_against_a_softmax_that_is_spelled_out(dtype):
    def spelled_out(q, k, v, causal):
        scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
        terms = (scores - scores.amax(-1, True)).exp()
        return (terms / terms.sum(-1, True) @ v.float()).to(q.dtype)

    examples = [(*torch.randn(3, 2, 4, 24, 32, generator=torch.Generator().manual_seed(0)), False)]
    op = replace(ENTRIES["attention"], torch_reference=spelled_out, examples=examples)
    results = run(op, "backward", dtype, "*/q-*")
    assert results.passed
    assert not results.failed
    wrong = replace(op, function=ENTRIES["attention.dq_overwritten"].function)
    assert run(wrong, "backward", dtype, "*/q.dim2=200").failed


def test_a_result_in_a_shared_workspace_fails():
    workspace = torch.empty(6, 10)
    op = entry(lambda x: workspace.copy_(x.sin()), torch.sin)
    assert "the next call changed the result" in message(run(op, "forward", sample="*changed=x"))


def test_a_backward_that_reads_what_a_later_forward_saved_fails():
    saved = []
    kernel = with_backward(lambda x: saved.append(x) or x.sin(), lambda x, g: saved[-1].cos() * g)
    assert [*run(entry(kernel, torch.sin), "backward").failed] == [
        "example-0/after-another-forward"
    ]


def test_memory_that_is_never_written_shows_without_the_help_of_malloc():
    @torch.library.custom_op("test_kernels::all_but_one", mutates_args=())
    def all_but_one(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty(x.shape)
        out[1:] = x[1:]
        return out

    results = run(entry(all_but_one, torch.clone), "allocations", sample="*dim0=33")
    assert "the result at [0, " in message(results)


def test_a_second_derivative_fails_only_if_its_author_wrote_one():
    def kernel(slope):
        return entry(with_backward(torch.sin, lambda x, grad: slope(x) * grad), torch.sin)

    assert run(kernel(torch.cos), "double_backward").passed
    assert run(
        kernel(with_backward(torch.cos, lambda x, g: -x.sin() * g)), "double_backward"
    ).passed
    assert run(kernel(with_backward(torch.cos, lambda x, g: x.sin() * g)), "double_backward").failed
    results = run(kernel(lambda x: x.detach().cos()), "double_backward")
    assert (results.failed, results.passed) == ({}, [])
    assert "mark the backward once_differentiable" in results.unchecked("second-order gradients")[0]


def test_forward_mode_is_checked_where_it_exists():
    def kernel(jvp):
        return entry(with_backward(torch.sin, None, jvp), torch.sin)

    assert run(kernel(lambda x, t: x.cos() * t), "forward_ad").passed
    assert "the tangent of the result" in message(run(kernel(lambda x, t: t), "forward_ad"))
    assert run(kernel(None), "forward_ad").unchecked("tangents") == ["tangents"]


def test_a_missing_fake_kernel_is_listed():
    @torch.library.custom_op("test_kernels::no_fake", mutates_args=())
    def no_fake(x: torch.Tensor) -> torch.Tensor:
        return x.sin()

    results = run(entry(no_fake, torch.sin), "opcheck")
    assert results.passed
    assert results.unchecked("all") == ["fake tensors"]


def test_the_running_statistics_of_a_module_are_compared():
    op = entry(nn.BatchNorm1d(10, momentum=0.2), nn.BatchNorm1d(10))
    assert "running_mean after the call" in message(run(op, "forward", sample="example-0"))
    assert not run(replace(op, function=nn.BatchNorm1d(10)), "backward").failed
    assert op.function.num_batches_tracked == 0


def test_modules_with_other_parameters_are_refused():
    with pytest.raises(BadInput, match=r"weight\[3, 10\], bias\[3\] and its .* weight\[4, 10\]"):
        as_external(entry(nn.Linear(10, 3), nn.Linear(10, 4)))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"examples": None}, "give it examples, or a family"),
        ({"reference": abs}, "one of reference and torch_reference"),
        ({"torch_reference": torch.sin}, "is the function under test"),
        ({"torch_reference": None, "mutates": 0}, "need a torch_reference"),
        ({"tolerance": 1e-3}, "should be like"),
        ({"tolerance": {F32: {"rtoll": 1}}}, "should be like"),
    ],
)
def test_an_entry_that_makes_no_sense_is_refused(fields, words):
    with pytest.raises((TypeError, ValueError), match=words):
        replace(entry(torch.sin, torch.cos), **fields)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"torch_reference": functional.dropout}, "draws random numbers"),
        ({"torch_reference": lambda x: None}, "say what it writes to with mutates="),
        ({"torch_reference": lambda x: x[99]}, "The torch_reference raised this"),
    ],
)
def test_a_reference_that_cannot_serve_says_why(fields, words):
    op = replace(entry(torch.sin, torch.cos), **fields)
    assert words in message(run(op, "forward", sample="example-0"))


def test_a_misspelt_argument_is_refused():
    with pytest.raises(BadInput, match="unknown argument in mutates 'oot'; did you mean 'out'"):
        run(
            entry(lambda x, out: x, lambda x, out: x + 0, *torch.ones(2, 3), mutates="oot"),
            "forward",
        )


def test_examples_are_seeded_and_may_have_keywords_or_come_from_a_family():
    def examples(dtype):
        yield SampleInput("rows", torch.randn(3, 4), dim=0)

    op = entry(torch.softmax, lambda x, dim: x.exp() / x.exp().sum(dim, True), examples=examples)
    first, second = (next(op.sample_inputs("cpu", BF16)).input for _ in range(2))
    assert first.dtype == BF16
    assert first.equal(second)
    assert "rows/x.dim1=33" in run(op, "forward").passed
    assert run(entry(torch.sin, torch.cos, examples=None, family=unary), "forward").failed


def test_a_fuzzed_sample_is_rebuilt_from_its_label():
    op = ENTRIES["linear.tail_dropped"]
    first = run(op, "backward", sample="fuzz/*", fuzzing=Fuzzing(6, ("fuzz/*",)))
    label, error = next(iter(first.failed.items()))
    again = run(op, "backward", sample=label, fuzzing=Fuzzing(0, (label,)))
    assert str(again.failed[label]) == str(error)


def test_lengths_that_a_kernel_is_too_slow_for_are_listed(monkeypatch):
    monkeypatch.setattr(pacing, "_MOST_SECONDS", 0)
    op = entry(torch.sin, lambda x: x.sin())
    assert run(op, "forward").unchecked("values") == [f"x.dim{n} of 4099 or more" for n in (0, 1)]
    assert run(op, "forward", sample="*dim0=70016").passed


def test_a_huge_call_is_judged_to_its_end(monkeypatch):
    monkeypatch.setattr(huge, "HUGE", 2**16)

    def wrapping(x):
        y = x.softmax(-1)
        y.view(-1)[2**16 :] = 0
        return y

    right = entry(lambda x: x.softmax(-1), lambda x: x.exp() / x.exp().sum(-1, True))
    assert run(right, huge.KERNEL_HUGE_CHECK).passed == ["huge"]
    assert run(replace(right, function=wrapping), huge.KERNEL_HUGE_CHECK).failed
    total = entry(torch.sum, lambda x: x.sum())
    assert run(total, huge.KERNEL_HUGE_CHECK).unchecked("huge") == ["huge"]


@pytest.mark.parametrize(
    "error", [NameError("BLOCK"), RuntimeError("Triton Error [CUDA]: invalid argument")], ids=repr
)
def test_a_slip_or_a_failed_launch_is_no_way_to_reject_a_variation(error):
    def narrow(x):
        if x.shape[1] > 64:
            raise error
        return x * 2

    assert run(entry(narrow, lambda x: x * 2), "forward", sample="*dim1=65").failed


def test_an_overflow_of_the_reference_excuses_an_overflow_and_no_other_number():
    def softmax(x):
        return x.exp() / x.exp().sum(-1, keepdim=True)

    far = torch.linspace(99, 101, 12).view(2, 6)
    assert run(entry(lambda x: softmax(x), softmax, far), "forward", sample="example-0").passed
    wrong = entry(lambda x: torch.full_like(x, -7), softmax, far)
    assert run(wrong, "forward", sample="example-0").failed


def test_a_buffer_that_the_reference_lacks_is_listed():
    own = nn.Identity()
    own.register_buffer("mean", torch.zeros(3))
    results = run(entry(own, nn.Identity()), "forward", sample="example-0")
    assert (results.passed, results.unchecked("values")) == (["example-0"], ["the buffer mean"])


def test_a_result_on_another_device_is_wrong():
    sample = SampleInput("call", torch.ones(2, device="meta"))
    verdicts.assert_on_device(sample, {"values": sample.input, "lengths": torch.ones(2)})
    with pytest.raises(WrongResult, match="is on cpu, expected meta"):
        verdicts.assert_on_device(sample, {"values": torch.ones(2)})


def test_a_second_backward_of_the_wrong_shape_fails():
    def gradient(x, grad):
        return with_backward(lambda g: 2 * g, lambda _, second: second[:1, :3])(grad)

    op = entry(with_backward(lambda x: 2 * x, gradient), lambda x: 2 * x)
    assert "invalid gradient" in str(run(op, "double_backward").failed)
