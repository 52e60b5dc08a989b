"""What `--compile` keeps, and what it does not count as compiled. The backends are planted here."""

import itertools

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd

from opgrid import ErrorInput, Family, Lacks, OpInfo, SampleInput, op_db, rand
from opgrid.harness.checks.transformed.records import check_of
from opgrid.harness.execution.sample_runner import SampleRunner
from opgrid.harness.generation.external_ops import as_external
from opgrid.harness.transforms.compile import compiling
from opgrid.opinfos.inputs.generated import Fuzzing

aten = torch.ops.aten
OPS = {op.full_name: op for op in op_db}
NAMES = (f"planted_{number}" for number in itertools.count())


def registered(backend):
    torch._dynamo.register_backend(backend, name := next(NAMES))
    return name


def changing(change):
    """A backend that changes each result of its graph."""
    return registered(lambda graph, _: lambda *args: list(map(change, graph(*args))))


def replacing(old, new):
    """A backend that has a wrong kernel, in the forward or the backward."""

    def compiler(graph, inputs):
        for node in graph.graph.nodes:
            if node.target is old:
                node.target = new
        graph.recompile()
        return graph

    return registered(aot_autograd(fw_compiler=compiler))


def entry(function, *calls, errors=(), **fields):
    samples = [SampleInput(label, *call) for label, call in zip("abcdefgh", calls, strict=False)]
    family = Family("calls", samples=lambda *_: samples, errors=lambda *_: errors)
    fields = {"name": "custom", "family": family, "dtypes": {torch.float32}} | fields
    return as_external(OpInfo(function=function, **fields))


def results_of(backend, op, *only):
    runner = SampleRunner(only=only, fuzzing=Fuzzing(patterns=only))
    check_of(compiling(backend)).run(runner, op, "cpu", torch.float32)
    return runner.results


def kinds(results):
    return {label: failure.kind for label, failure in results.failures}


def reasons(results):
    return " ".join(excuse.reason for excuse in results.excuses)


@pytest.mark.parametrize("calls", [[[rand(3)]], [[rand(3)], [rand(4)]]], ids=["alone", "batch"])
def test_a_right_backend_passes_each_step_in_both_ways(calls):
    errors = [ErrorInput(SampleInput("bad", rand(2), 1), TypeError, "")]
    results = results_of("aot_eager", entry(None, *calls, name="sin", errors=errors))
    steps = ("a", "a/backward", "a/dynamic", "a/dynamic/backward", "bad/dynamic/invalid")
    assert set(results.passed) >= set(steps)
    assert any(label.endswith("/dynamic/inplace") for label in results.passed)
    assert (results.failed, results.excuses) == ({}, [])


def zero_past_64(x):
    return torch.where(torch.arange(x.numel()).view(x.shape) < 64, x, 0)


@pytest.mark.parametrize(
    "change",
    [lambda x: x.where(~x.isnan(), 0), lambda x: x.where(~x.isinf(), 0), zero_past_64],
    ids=["nan", "infinity", "past-64"],
)
def test_what_only_an_edge_case_shows_fails(change):
    results = results_of(changing(change), OPS["neg"], "vector", "nan-inf", "long")
    assert "vector" in results.passed
    assert set(kinds(results).values()) == {"values"}


def test_a_wrong_backward_fails_in_its_batch_and_alone():
    backend = replacing(aten.cos.default, aten.cosh.default)
    op = entry(torch.sin, [rand(3)], [rand(4)])
    results = results_of(backend, op, "?", "?/backward")
    assert (results.passed, list(results.failed)) == (["a", "b"], ["a/backward", "b/backward"])
    assert list(results_of(backend, op, "b/backward").failed) == ["b/backward"]


@torch.library.custom_op("opgrid_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)
twice.register_autograd(lambda context, gradient: gradient * 2)


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


@pytest.mark.parametrize("function", [torch.sin, twice, lambda x: Twice.apply(x)])
def test_a_backward_that_the_backend_did_not_get_is_no_pass(function):
    results = results_of("eager", entry(function, [rand(3)]), "a", "a/backward")
    assert (results.passed, results.failed) == (["a"], {})
    assert "autograd ran" in reasons(results)


def test_nor_is_it_for_a_kernel():
    op = entry(twice, [rand(3)], torch_reference=lambda x: x + x)
    assert results_of("eager", op, "a", "a/backward").passed == ["a"]
    assert results_of("aot_eager", op, "a/backward").passed == ["a/backward"]


def test_a_wrong_backward_fails_even_if_it_ran_eagerly():
    backend = changing(lambda y: 2 * y - y.detach())
    assert list(results_of(backend, entry(torch.sin, [rand(3)]), "a", "a/backward").failed) == [
        "a/backward"
    ]


def test_a_fault_with_symbolic_sizes_fails_the_dynamic_way_alone():
    def backend(graph, inputs):
        shift = any(isinstance(each, torch.SymInt) for each in inputs)
        return lambda *args: [y + shift for y in graph(*args)]

    op = entry(torch.sin, [rand(3)], [rand(1)])
    results = results_of(registered(backend), op, "?", "?/dynamic")
    assert (results.passed, list(results.failed)) == (["a", "b"], ["a/dynamic"])


def test_a_sample_does_not_fix_the_sizes_of_others_in_its_batch():
    symbols = []

    def backend(graph, inputs):
        symbols.extend(x for x in inputs if isinstance(x, torch.SymInt) and x.node.expr.is_symbol)
        return graph

    op = entry(lambda x, n: x.view(n).sin(), [rand(3), 3], [rand(3), -1])
    assert len(results_of(registered(backend), op, "?/dynamic").passed) == 2
    assert len(symbols) == 1


def test_an_error_input_must_raise():
    bad = SampleInput("bad", rand(3), torch.tensor([7]))
    op = entry(torch.take, errors=[ErrorInput(bad, IndexError, "")])
    backend = replacing(aten.take.default, lambda x, index: x.take(index % 3))
    assert kinds(results_of(backend, op, "bad/invalid")) == {"bad/invalid": "no-error"}


def test_an_in_place_form_must_write_to_its_argument():
    backend = registered(lambda graph, _: lambda *args: graph(*(x.clone() for x in args)))
    results = results_of(backend, entry(None, [rand(3)], name="sin"), "a", "a/inplace")
    assert (results.passed, list(results.failed)) == (["a"], ["a/inplace"])


def test_no_other_form_may():
    backend = registered(lambda graph, _: lambda x: (graph(x), x.zero_())[0])
    assert kinds(results_of(backend, entry(torch.sin, [rand(3)]), "a")) == {"a": "mutation"}


def test_a_view_stays_a_view_and_a_copy_a_copy():
    view, copy = entry(torch.t, [rand(2, 3)]), entry(torch.clone, [rand(3)])
    assert kinds(results_of(changing(torch.clone), view, "a")) == {"a": "aliasing"}
    assert kinds(results_of(registered(lambda *_: lambda x: [x]), copy, "a")) == {"a": "aliasing"}


def counting(graphs):
    def backend(graph, inputs):
        graphs.append(len(inputs))
        if any(x.shape == (5,) for x in inputs):
            raise RuntimeError("five")
        return graph

    return registered(backend)


def test_samples_share_a_graph_and_those_of_one_form_a_place_in_it():
    op = entry(torch.sin, [rand(3)], [rand(4)], [rand(3)], [rand(3)])
    assert sorted(results_of(counting(graphs := []), op, "?").passed) == list("abcd")
    assert graphs == [2]


def test_only_the_sample_that_breaks_a_batch_fails_and_with_the_backends_own_error():
    op = entry(torch.sin, *([rand(size)] for size in (2, 3, 4, 5)))
    results = results_of(counting([]), op, "?")
    assert results.passed == list("abc")
    assert {label: str(error) for label, error in results.failed.items()} == {"d": "five"}


def test_only_the_sample_that_runs_eagerly_is_left_unchecked():
    op = entry(lambda x: x.nonzero() if len(x) == 3 else -x, [rand(2)], [rand(3)], [rand(4)])
    results = results_of("eager", op, "?")
    assert (results.passed, results.failed) == (["a", "c"], {})
    assert "aten::nonzero eagerly" in reasons(results)


def test_no_sample_is_blamed_while_a_batch_runs_and_a_star_takes_them_one_by_one():
    def running_at_each_graph(*only):
        labels, found = [None], []
        backend = registered(lambda graph, _: (found.append(labels[-1]), graph)[1])
        op = entry(torch.sign, [rand()], [rand(1)], constants=0)
        runner = SampleRunner(only=only, fuzzing=Fuzzing(patterns=only), on_sample=labels.append)
        check_of(compiling(backend)).run(runner, op, "cpu", torch.float32)
        return found

    assert running_at_each_graph() == [None]
    assert running_at_each_graph("*") == ["a", "b"]


def test_what_a_backend_declares_unsupported_is_listed_and_not_failed():
    def backend(graph, inputs):
        raise NotImplementedError("sin")

    results = results_of(registered(backend), entry(torch.sin, [rand(3)]), "a")
    assert (results.passed, results.failed) == ([], {})
    assert "does not support it: NotImplementedError: sin" in reasons(results)


def test_the_operators_of_a_quick_run_exist():
    assert set(compiling("eager").quick_ops) <= set(OPS)


def test_the_compilers_settings_are_put_back():
    before = torch._functorch.config.donated_buffer
    results_of("eager", OPS["neg"], "vector")
    assert torch._functorch.config.donated_buffer == before


def test_a_backend_that_drops_the_gradients_fails():
    backend = registered(lambda graph, _: torch.no_grad()(graph.forward))
    results = results_of(backend, entry(torch.cos, [rand(3)]), "a", "a/backward")
    assert (results.passed, kinds(results)) == (["a"], {"a/backward": "unsupported"})


def test_a_kernel_that_declares_no_backward_is_not_asked_for_one():
    op = OpInfo(
        "double",
        function=lambda x: x.detach() * 2,
        torch_reference=lambda x: x * 2,
        examples=[torch.arange(3.0)],
        dtypes=[torch.float32],
        lacks=Lacks.DERIVATIVES,
    )
    results = results_of("eager", as_external(op))
    assert results.passed
    assert results.failed == {}
