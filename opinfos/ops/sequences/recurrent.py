"""Recurrent layers and their cells.

A call is the sequence, the parameters and perhaps the initial state. It gives the output of each
step, and the last state.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import rnn

from opgrid.opinfos.core.dtypes import FLOATS
from opgrid.opinfos.core.modules import ModuleUse
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.pytrees import leaves
from opgrid.opinfos.inputs.scaled_reference import with_scales
from opgrid.opinfos.ops.sequences.family import SequenceModule
from opgrid.opinfos.ops.sequences.parameters import by_name
from opgrid.opinfos.ops.sequences.recurrent_calls import cell_family, layer_family
from opgrid.opinfos.ops.sequences.recurrent_references import ELMAN, GRU, LSTM, Recurrence


@dataclass(frozen=True, kw_only=True)
class _Carried(ModuleUse):
    later: Sequence[Tensor] = ()  # the inputs of further calls, which go on from the last state
    time: int = 0  # the axis of the steps


def _hx(initial: Sequence[Tensor]) -> Any:
    return tuple(initial) if len(initial) > 1 else next(iter(initial), None)


def _bind_cell(
    kind: Recurrence, x: Tensor, parameters: Tensor, *initial: Tensor, **options: Any
) -> ModuleUse:
    first, *later = x.unbind()
    state = by_name(parameters, kind.cell_shapes(**options))
    return _Carried(options=options, state=state, inputs=(first, _hx(initial)), later=later)


def _bind_layer(
    kind: Recurrence,
    x: Tensor,
    parameters: Tensor,
    *initial: Tensor,
    training: bool = False,
    calls: int = 1,
    lengths: Sequence[int] | None = None,
    enforce_sorted: bool = True,
    **options: Any,
) -> ModuleUse:
    time = int(options.get("batch_first", False) and x.ndim == 3)
    parts: Sequence[Any] = x.tensor_split(calls, time)
    if lengths is not None:
        parts = [rnn.pack_padded_sequence(x, list(lengths), bool(time), enforce_sorted)]
    state = by_name(parameters, kind.layer_shapes(**options))
    if parameters.is_cuda:  # cuDNN moves them to a buffer of its own, in place
        state = {name: each.clone() for name, each in state.items()}
    return _Carried(
        options=options,
        state=state,
        training=training,
        inputs=(parts[0], _hx(initial)),
        later=parts[1:],
        time=time,
    )


def _results(forward: Function, use: _Carried, *, is_cell: bool) -> Iterator[tuple[Any, Any]]:
    first, hx = use.inputs
    for x in (first, *use.later):
        result = forward(x, hx)
        output, hx = (leaves([result], Tensor)[0][None], result) if is_cell else result
        if isinstance(output, rnn.PackedSequence):
            output, _ = rnn.pad_packed_sequence(output, batch_first=bool(use.time))
        yield output, hx


def _run(
    forward: Function, use: ModuleUse, state: Mapping[str, Tensor], *, is_cell: bool
) -> tuple[Tensor, ...]:
    assert isinstance(use, _Carried)
    outputs, states = zip(*_results(forward, use, is_cell=is_cell), strict=True)
    return torch.cat(outputs, use.time), *leaves([states[-1]], Tensor)


def _layer(name: str, kind: Recurrence) -> OpInfo:
    return OpInfo(
        name,
        function=SequenceModule(name, partial(_bind_layer, kind), partial(_run, is_cell=False)),
        family=layer_family(kind),
        dtypes=FLOATS,
        reference=kind.layer_reference,
        supports_out=False,
    )


def _cell(name: str, kind: Recurrence) -> OpInfo:
    return OpInfo(
        name,
        function=SequenceModule(name, partial(_bind_cell, kind), partial(_run, is_cell=True)),
        family=cell_family(kind),
        dtypes=FLOATS,
        reference=kind.cell_reference,
        supports_out=False,
    )


OPS = with_scales(
    _layer("nn.RNN", ELMAN),
    _layer("nn.LSTM", LSTM),
    _layer("nn.GRU", GRU),
    _cell("nn.RNNCell", ELMAN),
    _cell("nn.LSTMCell", LSTM),
    _cell("nn.GRUCell", GRU),
)
