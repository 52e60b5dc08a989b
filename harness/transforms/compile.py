"""`torch.compile`, with static and with dynamic shapes.

torch runs eagerly, without a word, whatever it cannot capture. So the backend's code runs under a
label, and a profile of the call shows what ran outside it. The way from a backend's name to its
function is private, and so are the compiler's settings.
"""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from opgrid.errors import unknown
from opgrid.harness.transforms.transform import Keeps, Transform, Way, events_of, without_logging
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.samples import SampleInput

NAME = "compile"
_LABEL = "opgrid compiled graph"

_SETTINGS = {
    # Numbers are constants of the graph, as they are in a repro script.
    "torch._dynamo.config": {"specialize_int": True, "specialize_float": True},
    # Or equal sizes share a symbol, and one sample fixes the sizes of others in its batch.
    "torch.fx.experimental._config": {"use_duck_shape": False},
    # A graph's backward is run more than once. A cached graph may predate an edit to a custom
    # operator or a backend. Generated code is cached by its source, which is safe.
    "torch._functorch.config": {"donated_buffer": False, "enable_autograd_cache": False},
    "torch._inductor.config": {"fx_graph_cache": False},
}
# The nodes of a user's `autograd.Function` and of a custom operator, which no backend has made.
_HANDWRITTEN = ("ApplyTemplateBackward", "GeneratedBackwardFor")

# Each needs another kind of generated code. Inductor takes about twenty seconds for one.
_QUICK = (
    *("cos", "add", "remainder", "clamp", "where", "__or__", "to.uint32"),
    *("argmax", "var", "softmax", "cumsum", "_segment_reduce.min"),
    *("gather", "index_put", "scatter_add", "cat", "roll", "view", "unsafe_split"),
    *("arange", "empty", "rand_like", "addmm", "linalg.inv", "fft.rfft"),
    *("_native_batch_norm_legit_no_training", "nn.functional.layer_norm"),
    *("nn.functional.conv1d", "nn.functional.avg_pool1d", "nn.functional.pad.reflect"),
    *("nn.functional.embedding", "nn.functional.nll_loss", "nn.functional.interpolate.nearest"),
)


def compiling(backend: str) -> Transform:
    if backend not in (backends := torch.compiler.list_backends(exclude_tags=())):
        raise unknown("compile backend", backend, backends)
    static, dynamic = _way(backend, dynamic=False), _way(backend, dynamic=True)

    def ways(op: OpInfo, sample: SampleInput) -> dict[str, Way]:
        """Sizes of 0 and 1 are never dynamic."""
        varies = any(size > 1 for x in sample.tensors if not x.is_nested for size in x.shape)
        return {"": static, "dynamic": dynamic} if varies else {"": static}

    return Transform(
        NAME,
        ways,
        ~Keeps.STRIDES,
        title=backend,
        subject="compiled results",
        quick_ops=_QUICK,
        settings=_settings,
        batch=64,
        bypass=_why_eager,
        backward_bypass=_why_backward_is_eager,
    )


def _way(backend: str, *, dynamic: bool) -> Way:
    def labelling(graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Function:
        compiled: Function = torch._dynamo.lookup_backend(backend)(graph, inputs)

        def run(*args: Any) -> Any:
            with torch.profiler.record_function(_LABEL):
                return compiled(*args)

        return run

    labelling.__name__ = backend  # for torch's messages

    def wrap(function: Function, *, whole: bool = False) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        # After a few recompilations of one function, torch would run it eagerly.
        torch.compiler.reset()
        return _raising(whole)(torch.compile(call, backend=labelling, dynamic=dynamic))

    return Way(
        wrap,
        f'torch.compile({{}}, backend="{backend}", dynamic={dynamic})',
        setup=["torch.fx.experimental._config.use_duck_shape = False"] * dynamic,
        whole=functools.partial(wrap, whole=True),
    )


@contextlib.contextmanager
def _raising(at_graph_breaks: bool) -> Iterator[None]:
    """A backend's own error stands in for one whose first line says nothing."""
    # Since torch 2.9. `fullgraph=True` would capture more than a sample gets alone.
    strictness = getattr(torch._dynamo, "error_on_graph_break", contextlib.nullcontext)
    try:
        with strictness(at_graph_breaks):
            yield
    except torch._dynamo.exc.BackendCompilerFailed as error:
        raise error.inner_exception from None


@contextlib.contextmanager
def _settings() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module, settings in _SETTINGS.items():
            stack.enter_context(importlib.import_module(module).patch(settings))
        stack.enter_context(without_logging())
        yield


def _why_eager(call: Callable[[], object]) -> str:
    events = events_of(call)
    for event in events:
        if "::" in event.name and not _is_compiled(event):
            return f"torch.compile ran {event.name} eagerly, outside the backend's code"
    return "" if any(map(_is_compiled, events)) else "torch.compile gave the backend no graph"


def _is_compiled(event: Any) -> bool:
    return event is not None and (event.name == _LABEL or _is_compiled(event.cpu_parent))


def _why_backward_is_eager(results: Tensors, inputs: Sequence[torch.Tensor]) -> str:
    """A backend gives autograd its backward as a `Function`. Any other node is eager mode's."""
    seen = {None, *(x.grad_fn for x in inputs)}
    nodes: list[Any] = [x.grad_fn for x in (*results, *inputs)]
    while nodes:
        if (node := nodes.pop()) in seen or hasattr(node, "variable"):  # that of a leaf
            continue
        name, is_function = node.name(), isinstance(node, torch.autograd.function.FunctionCtx)
        if not is_function or name.startswith(_HANDWRITTEN):
            return f"autograd ran {name} eagerly, outside the backend's code"
        seen.add(node)
        nodes += (following for following, _ in node.next_functions)
    return ""
