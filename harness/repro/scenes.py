"""For each check, the few lines of plain torch that may show what it found."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from opgrid.harness.comparison import outputs
from opgrid.harness.repro.source import Caller, arguments_source, tensor_source, values_source
from opgrid.opinfos import oracle
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.numerics import float_format, round_to
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse.buffers import dense_twin

Lines = list[str]


@dataclass
class Stage:
    """A sample whose tensors have names."""

    op: OpInfo
    sample: SampleInput
    caller: Caller

    def __post_init__(self) -> None:
        self.tensors = list({id(tensor): tensor for tensor in self.sample.tensors}.values())
        letters = "xyzw" if len(self.tensors) <= 4 else [f"x{i}" for i in range(len(self.tensors))]
        self.names = {id(x): letter for x, letter in zip(self.tensors, letters, strict=False)}

    def setting(self) -> Lines:
        return [f"{self.names[id(x)]} = {tensor_source(x)}" for x in self.tensors]

    def call(self, each: Callable[[torch.Tensor], str] = lambda x: "{}", **more: str) -> str:
        """`each` gives the pattern of the expression that is passed for a tensor."""
        names = {id(x): each(x).format(self.names[id(x)]) for x in self.tensors}
        return self.caller.call(names, **more)

    def comparisons(self, expected: str, slack: float = 2) -> Iterator[Lines]:
        """Of `actual`, within the op's own bound, and then in the signs of its zeros."""
        options = f"{self._tolerances(slack)}, equal_nan=True"
        yield [f"expected = {expected}", f"torch.testing.assert_close(actual, expected, {options})"]
        signs = "actual.signbit()[expected == 0], expected.signbit()[expected == 0]"
        yield [f"expected = {expected}", f"torch.testing.assert_close({signs})"]

    def _tolerances(self, slack: float) -> str:
        dtype = next(filter(is_inexact, oracle.result_dtypes(self.op, self.sample)), None)
        if dtype is None:
            return "rtol=0, atol=0"
        rtol = (self.op.bound.at(self.sample, 0).ulps_for(dtype) * slack + 0.5) * float_format(
            dtype
        ).eps
        dense = self.sample.map(lambda x: x.to_dense())
        scale = oracle.error_scale(self.op, dense) if self.op.bound.scale else None
        largest = 0 if scale is None else np.abs(scale)[np.isfinite(scale)].max(initial=0)
        return f"rtol={rtol:.2g}, atol={rtol * float(largest):.2g}"


def _bare(stage: Stage) -> Iterator[Lines]:
    yield [stage.call()]


def _against(stage: Stage, setup: Lines, expected: str, slack: float = 2) -> Iterator[Lines]:
    for comparison in stage.comparisons(expected, slack):
        yield [comparison[0], *setup, *comparison[1:]]


def _reference(stage: Stage) -> Iterator[Lines]:
    op, sample = stage.op, stage.sample
    if op.reference and op.deterministic:
        values, dtypes = oracle.expected_values(op, sample), oracle.result_dtypes(op, sample)
        for position, numbers in enumerate(values):
            dtype = dtypes[position % len(dtypes)]
            expected = values_source(round_to(numbers, dtype), f"dtype={dtype}")
            actual = stage.call() + f"[{position}]" * (len(values) > 1)
            actual += ".cpu()" * any(not x.is_cpu for x in stage.tensors)
            yield from _against(stage, [f"actual = {actual}"], expected, slack=1)
            if is_inexact(dtype) and not op.bound.scale:
                # An error just past the bound shows only in the ULPs of these very numbers.
                ulp = float_format(dtype).ulp(np.abs(numbers)[np.isfinite(numbers)].max())
                atol = float(ulp) * (op.bound.at(sample, position).ulps_for(dtype) - 0.5)
                same = f"torch.testing.assert_close(actual, expected, rtol=0, atol={atol:.3g})"
                yield [f"expected = {expected}", f"actual = {actual}", same]


def _plainly(tensor: torch.Tensor) -> str:
    if tensor.layout != torch.strided:
        return "{}.to_dense()"
    return "{}.clone(memory_format=torch.contiguous_format)"


def _memory(stage: Stage) -> Iterator[Lines]:
    yield from _against(stage, [f"actual = {stage.call()}"], stage.call(_plainly))


def _sparse(stage: Stage) -> Iterator[Lines]:
    """The dense operands are written out, since `to_dense` may be what is wrong."""
    twins = stage.call(
        lambda x: "{}" if x.layout == torch.strided else tensor_source(dense_twin(x))
    )
    yield from _against(stage, [f"actual = {stage.call()}.to_dense()"], twins)
    index_names = {torch.sparse_csr: "crow col", torch.sparse_csc: "ccol row"}
    index_names |= {torch.sparse_bsr: "crow col", torch.sparse_bsc: "ccol row"}
    for layout in {x.layout for x in stage.tensors} & index_names.keys():
        indices = ", ".join(f"r.{name}_indices()" for name in index_names[layout].split())
        rebuilt = f"{indices}, r.values(), r.shape, layout=r.layout, check_invariants=True"
        yield [f"r = {stage.call()}", f"torch.sparse_compressed_tensor({rebuilt})"]


def _threads(stage: Stage) -> Iterator[Lines]:
    threaded = ["torch.set_num_threads(2)", f"actual = {stage.call()}"]
    for lines in _against(stage, threaded, stage.call()):
        yield ["torch.set_num_threads(1)", *lines]
    yield from (["torch.set_num_threads(2)", *lines] for lines in _reference(stage))


def _method(stage: Stage) -> Iterator[Lines]:
    op, as_method = stage.op, stage.sample.self_first(stage.op.self_position)
    as_function = arguments_source(stage.sample.positional, stage.sample.kwargs, stage.names)
    arguments = arguments_source(as_method.positional, as_method.kwargs, stage.names)
    calls = [f"torch.Tensor.{op.name}({arguments})"] if op.method else []
    for call in (*calls, *(f"torch.{alias}({as_function})" for alias in op.aliases)):
        yield from _against(stage, [f"actual = {call}"], stage.call())


def _inplace(stage: Stage) -> Iterator[Lines]:
    as_method = stage.sample.self_first(stage.op.self_position)
    arguments = arguments_source(as_method.positional, as_method.kwargs, stage.names)
    dense = ".to_dense()" * any(x.layout != torch.strided for x in stage.tensors)
    for form in stage.op.inplace_forms:
        call = stage.call(inplace="True") if "=" in form else f"torch.{form}({arguments})"
        yield from _against(stage, [f"actual = {call}{dense}"], stage.call(_plainly))


def _out(stage: Stage) -> Iterator[Lines]:
    if "out" in stage.sample.kwargs:  # it is one of the inputs
        expected = stage.call(_plainly)
        yield from _against(stage, [f"actual = {stage.call()}"], expected)
        return
    results = outputs(stage.sample.pass_to(stage.op))
    blanks = [torch.ones(x.shape, dtype=x.dtype, device=x.device) for x in results]
    layouts = [each for each in memory.WRITABLE if memory.applies(each, blanks[0])]
    for layout in (memory.contiguous, *layouts, _emptied):
        outs = ", ".join(tensor_source(layout(x) if x.ndim else x) for x in blanks)
        yield from _against(stage, [f"actual = {outs}", stage.call(out="actual")], stage.call())


def _inputs_unchanged(stage: Stage) -> Iterator[Lines]:
    for name in stage.names.values():
        same = f"torch.testing.assert_close({name}, before, rtol=0, atol=0, equal_nan=True)"
        yield [f"before = {name}.clone()", stage.call(), same]


def _meta(stage: Stage) -> Iterator[Lines]:
    actual = stage.call(lambda x: '{}.to("meta")')
    same = "torch.testing.assert_close(actual, expected, check_device=False)"
    yield [f"expected = {stage.call()}", f"actual = {actual}", same]


def _derivatives(stage: Stage) -> Iterator[Lines]:
    """By all floating tensors at once, and by each alone."""
    floating = [stage.names[id(x)] for x in stage.tensors if is_inexact(x.dtype)]
    for chosen in [floating] * (len(floating) > 1) + [[name] for name in floating]:
        names = ", ".join(chosen)
        head = [f"f = lambda {names}: {stage.call()}"]
        inputs = f"[{', '.join(f'{name}.requires_grad_()' for name in chosen)}]"
        if all(
            x.dtype in (torch.float64, torch.complex128)
            for x in stage.tensors
            if is_inexact(x.dtype)
        ):
            tight = "atol=1e-7, rtol=1e-5"
            forward = "check_forward_ad=True, check_backward_ad=False, check_undefined_grad=False"
            yield [*head, f"torch.autograd.gradcheck(f, {inputs}, {tight})"]
            yield [*head, f"torch.autograd.gradcheck(f, {inputs}, {tight}, {forward})"]
            yield [*head, f"torch.autograd.gradgradcheck(f, {inputs}, {tight})"]
            tangent = "lambda *a: torch.func.jvp(f, a, tuple(map(torch.ones_like, a)))[1]"
            step = f"lambda h: tangent(*(a + h for a in ({names},)))"
            yield [
                *head,
                f"tangent = {tangent}",
                f"along = {step}",
                "zero = torch.zeros((), dtype=torch.float64)",
                "actual = torch.func.jvp(along, (zero,), (zero + 1,))[1]",
                "expected = (along(zero + 1e-6) - along(zero - 1e-6)) / 2e-6",
                "torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)",
            ]
        else:
            wide = stage.call(
                lambda x: (
                    f"{{}}.to({torch.promote_types(x.dtype, torch.float64)})"
                    if is_inexact(x.dtype)
                    else "{}"
                )
            )
            rtol = 8 * max(float_format(x.dtype).eps for x in stage.tensors if is_inexact(x.dtype))
            yield [
                f"inputs = {inputs}",
                f"actual = torch.autograd.grad({stage.call()}.sum().real, inputs)",
                f"expected = torch.autograd.grad({wide}.sum().real, inputs)",
                f"torch.testing.assert_close(actual, expected, rtol={rtol:.2g}, atol={rtol:.2g})",
            ]


def _compiled(stage: Stage, backend: str) -> Iterator[Lines]:
    names = ", ".join(stage.names.values())
    compiled = f'torch.compile(lambda {names}: {stage.call()}, backend="{backend}")({names})'
    yield from _against(stage, [f"actual = {compiled}"], stage.call())


def refusal(stage: Stage, error: type[Exception]) -> Lines:
    """For a call that must raise."""
    lines = ["try:", f"    {stage.call()}", f"except {error.__name__} as error:"]
    return [
        *lines,
        "    assert re.search(pattern, str(error)), error",
        "else:",
        "    raise AssertionError('the call is accepted')",
    ]


Scene = Callable[[Stage], Iterator[Lines]]

# By a word in the name of the check.
_SCENES: dict[str, tuple[Scene, ...]] = {
    "backward": (_derivatives,),
    "forward": (_derivatives,),
    "gradients": (_derivatives,),
    "threads": (_threads,),
    "method": (_method, _inplace),
    "inplace": (_inplace,),
    "out": (_out,),
    "meta": (_meta,),
}


def scenes_for(check: str, stage: Stage, backend: str) -> list[Scene]:
    """The likeliest first. Whoever calls this runs them, to see which one fails."""
    own = [scene for word in check.split("_") for scene in _SCENES.get(word, ())]
    own += [lambda stage: _compiled(stage, backend)] if backend else []
    sparse = any(x.layout != torch.strided for x in stage.tensors)
    return [_bare, *own, *([_sparse] if sparse else [_reference, _memory]), _inputs_unchanged]


def _emptied(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty(0)
