"""The calls of recurrent layers and cells."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.opinfo import Family, OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import Domain, Shape, rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.calls import first_is_nan, listed
from opgrid.opinfos.ops.sequences.family import TOKENS, laid_out, mode, module_family
from opgrid.opinfos.ops.sequences.parameters import parameters_of
from opgrid.opinfos.ops.sequences.recurrent_references import ELMAN, LSTM, Recurrence, layers

_STATES = Domain(-1, 1)
_WIDTHS = (1, 7, 8, 9, 16, 17, 33)  # around the vectors of AVX2 and of AVX-512
_SIZES = {"input_size": 3, "hidden_size": 5}


def _cell(
    kind: Recurrence,
    label: str,
    steps: int = 2,
    batch: Shape = (2,),
    *,
    initial: bool = False,
    **options: Any,
) -> SampleInput:
    options = _SIZES | options
    x = rand(steps, *batch, options["input_size"], domain=TOKENS)
    hidden = [rand(*batch, n, domain=_STATES) for n in kind.widths(**options) if initial]
    return SampleInput(label, x, parameters_of(kind.cell_shapes(**options)), *hidden, **options)


def _layer(
    kind: Recurrence,
    label: str,
    steps: int = 3,
    batch: Shape = (2,),
    *,
    initial: bool = False,
    **options: Any,
) -> SampleInput:
    options = _SIZES | options
    shape = laid_out(steps, batch, options["input_size"], options.get("batch_first", False))
    cells = sum(map(len, layers(**options)))
    hidden = [rand(cells, *batch, n, domain=_STATES) for n in kind.widths(**options) if initial]
    parameters = parameters_of(kind.layer_shapes(**options))
    return SampleInput(label, rand(*shape, domain=TOKENS), parameters, *hidden, **options)


def _own_option(kind: Recurrence) -> dict[str, Any]:
    options: dict[Recurrence, Any] = {ELMAN: {"nonlinearity": "relu"}, LSTM: {"proj_size": 2}}
    return dict(options.get(kind, {}))


def _cell_samples(kind: Recurrence, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield _cell(kind, "batch", initial=True, hidden_size=9)
    if kind is ELMAN:
        yield _cell(kind, "relu", nonlinearity="relu", bias=False)


def _layer_samples(kind: Recurrence, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """oneDNN takes an LSTM that is neither packed nor projected."""
    stacked: dict[str, Any] = {"num_layers": 2, "bidirectional": True, "training": True}
    yield _layer(kind, "stacked", 2, initial=True, hidden_size=9, **stacked)
    packed: dict[str, Any] = {"lengths": (1, 3, 2), "enforce_sorted": False, "batch_first": True}
    yield _layer(kind, "packed", 3, (3,), **packed, **_own_option(kind))
    if kind is LSTM:
        yield _layer(kind, "batch-first", bias=False, batch_first=True)


def _edge_cases(call: Callable[..., SampleInput]) -> Iterator[SampleInput]:
    for width in _WIDTHS:
        yield call(f"width-{width}", 2, input_size=width, hidden_size=width, initial=True)
    yield call("unbatched", 3, (), initial=True)
    yield call("no-bias", bias=False)
    yield call("empty-batch", 2, (0,))
    yield call("saturated").with_arg(0, rand(3, 2, 3, domain=Domain(-200, 200)))
    yield call("nan").with_arg(0, rand(3, 2, 3, domain=TOKENS).then(first_is_nan))


def _layer_edge_cases(kind: Recurrence, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    call = partial(_layer, kind)
    yield from _edge_cases(call)
    yield call("long", 33)
    yield call("carried", 5, calls=3, num_layers=2, initial=True, batch_first=True)
    yield call("evaluation", num_layers=3, dropout=0.5)
    yield call("all-dropped", num_layers=2, dropout=1.0, training=True)
    both_ways: dict[str, Any] = {"bidirectional": True, "initial": True}
    yield call("packed/sorted", 4, (4,), lengths=(4, 2, 2, 1), num_layers=2, **both_ways)
    yield call("packed/unsorted", 4, (4,), lengths=(2, 1, 4, 2), enforce_sorted=False, **both_ways)
    if own := _own_option(kind):
        yield call(next(iter(own)), num_layers=2, **both_ways, **own)


def _errors(kind: Recurrence, call: Callable[..., SampleInput]) -> Iterator[ErrorInput]:
    yield ErrorInput(call("features").with_arg(0, rand(3, 2, 4)), RuntimeError, "input_size")
    yield ErrorInput(call("two-batches", 3, (2, 2)), ValueError, "Expected input to be")
    other_batch = call("state-batch", initial=True).with_arg(0, rand(3, 4, 3))
    yield ErrorInput(other_batch, RuntimeError, "hidden")
    if kind is ELMAN:
        yield ErrorInput(call("nonlinearity", nonlinearity="gelu"), Exception, "nonlinearity")


def _layer_errors(kind: Recurrence, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    call = partial(_layer, kind)
    yield from _errors(kind, call)
    yield ErrorInput(call("no-steps", 0), RuntimeError, "sequence length")
    yield ErrorInput(call("dropout", dropout=1.5), ValueError, "dropout should be")
    yield ErrorInput(call("wide-projection", proj_size=5), ValueError, "proj_size")
    yield ErrorInput(call("no-hidden", hidden_size=0), ValueError, "hidden_size")
    unbatched = call("batched-state", initial=True).with_arg(0, rand(3, 3))
    yield ErrorInput(unbatched, RuntimeError, "For unbatched 2-D input")
    packed = call("packed-features", lengths=(3, 1)).with_arg(0, rand(3, 2, 4))
    yield ErrorInput(packed, RuntimeError, "input_size|shapes cannot be multiplied")
    # One row would broadcast.
    cells = call("packed-state", initial=True, lengths=(3, 3), num_layers=2)
    narrow = [rand(2, 1, n) for n in kind.widths(**cells.kwargs)]
    yield ErrorInput(cells.with_args(*cells.positional[:2], *narrow), RuntimeError, "hidden|shape")


def _options(kind: Recurrence, c: Choices) -> dict[str, Any]:
    options: dict[str, Any] = {
        "input_size": c.size("input_size", 1, most=260),
        "hidden_size": c.size("hidden_size", 1, most=130),
        "initial": c.flag("initial"),
        "bias": c.option("bias", True, False),
    }
    return options | (c.keywords(nonlinearity=("relu",)) if kind is ELMAN else {})


def _valid_cell(kind: Recurrence, op: OpInfo, c: Choices) -> SampleInput:
    batch = (c.batch("batch", most=1030),) if c.flag("batched") else ()
    return _cell(kind, "", c.size("steps", 1, most=2), batch, **_options(kind, c))


def _valid_layer(kind: Recurrence, op: OpInfo, c: Choices) -> SampleInput:
    form = c.option("form", "batch", "unbatched", "sorted", "unsorted")
    steps, options = c.size("steps", 1, most=4), _options(kind, c)
    options |= c.keywords(num_layers=(2,), bidirectional=(True,), batch_first=(True,))
    options |= mode(c.flag("training"))
    if kind is LSTM and c.flag("projected"):
        c.require(options["hidden_size"] > 1)
        options["proj_size"] = (options["hidden_size"] + 1) // 2
    if form == "batch":
        return _layer(kind, "", steps, (c.batch("batch", most=260),), **options)
    if form == "unbatched":
        return _layer(kind, "", steps, (), **options)
    count = c.size("sequences", 1, most=9)
    lengths = [c.integer(f"length{i}", 1, steps) for i in range(count - 1)] + [steps]
    options["lengths"] = tuple(sorted(lengths, reverse=True) if form == "sorted" else lengths)
    return _layer(kind, "", steps, (count,), enforce_sorted=form == "sorted", **options)


_TAGGER = {"input_size": 100, "hidden_size": 128, "batch": 32, "initial": True, "bias": True}


def cell_family(kind: Recurrence) -> Family:
    return module_family(
        "recurrent cell",
        samples=partial(_cell_samples, kind),
        edge_cases=lambda op, dtype: _edge_cases(partial(_cell, kind)),
        errors=lambda op, dtype: _errors(kind, partial(_cell, kind)),
        valid_calls=ValidCalls(partial(_valid_cell, kind), {"tagger": _TAGGER | {"batched": True}}),
    )


def layer_family(kind: Recurrence) -> Family:
    tagger = _TAGGER | {"form": "batch", "steps": 4, "projected": False, "num_layers": 1}
    return module_family(
        "recurrent layer",
        samples=partial(_layer_samples, kind),
        edge_cases=partial(_layer_edge_cases, kind),
        large=listed(_layer(kind, "threaded", 2, (1030 // kind.gates,), hidden_size=33)),
        errors=partial(_layer_errors, kind),
        valid_calls=ValidCalls(partial(_valid_layer, kind), {"tagger": tagger}),
    )
