"""Entries for operators on quantized tensors, from the same function on real numbers.

Beside the operator's arguments, a sample may have the keywords `to`, the scale and the zero point
of the result, `engine`, and `through`, another operator that must give the same.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.dtypes import Dtypes
from opgrid.opinfos.core.numerics import Array, to_numpy, to_tensor, widen
from opgrid.opinfos.core.opinfo import Family, Function, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.ops.quantized.affine import Grid, dequantize
from opgrid.opinfos.ops.quantized.operands import CODES, SINGLE, FromMiddle, map_operands
from opgrid.opinfos.ops.quantized.tensors import operator_at, plain, quantized, using_engine

ENGINES = ("x86", "fbgemm", "onednn", "qnnpack")
FBGEMM = ENGINES[:2]  # x86 hands convolutions to oneDNN instead, if the CPU has VNNI
BUT_QNNPACK, BUT_ONEDNN = ENGINES[:3], (*FBGEMM, "qnnpack")
# Products aside, all engines but qnnpack run ATen's own kernels.
ATEN, ATEN_AND_QNNPACK = ("x86",), ("x86", "qnnpack")

# How far a code may be from the exact result: one rounding, of a value computed in float32 or in
# fixed point. A whole step would let a kernel truncate.
ONE_ROUNDING = 0.55
_RELATIVE = 2.0**-20  # which counts for qint32, whose codes may have more bits than float32

Samples = Sequence[SampleInput]
GridRule = Callable[..., tuple[float, int]]  # takes the input's grid, then the other arguments


def direct(operator: Function, *args: Any, to: Sequence[Any] = (), **kwargs: Any) -> Any:
    return operator(*args, *to, **kwargs)


def kept(of: Grid, *args: Any, **kwargs: Any) -> tuple[float, int]:
    return of.scale, of.zero_point


def on(engines: Sequence[str], sample: SampleInput) -> SampleInput:
    """For a call that the entry's other engines do not take."""
    return sample.with_kwargs(engine=tuple(engines))


def quantized_op(
    name: str,
    exact: Function,
    samples: Samples,
    edge_cases: Samples = (),
    *,
    dtypes: Dtypes = CODES,
    call: Function = direct,
    output: GridRule = kept,
    steps: float = ONE_ROUNDING,
    more_outputs: tuple[torch.dtype, ...] = (),
    **fields: Any,
) -> OpInfo:
    """From codes to codes. `exact` takes and returns real numbers, and then any further outputs."""
    model = _Model(exact, output, steps)
    return entry(
        name,
        functools.partial(_on_codes, call, name),
        model.reference,
        samples,
        edge_cases,
        dtypes=dtypes,
        result=lambda dtype: (dtype, torch.float32, torch.int64, *more_outputs),
        canonical=model.snapped,
        **fields,
    )


def reading_op(
    name: str, exact: Function, samples: Samples, edge_cases: Samples = (), **fields: Any
) -> OpInfo:
    """From codes to plain tensors."""

    def reference(codes: Array, scale: Any, zero_point: Any, *args: Any, **kwargs: Any) -> Any:
        return exact(*map_operands([(codes, scale, zero_point), *args], dequantize), **kwargs)

    function = functools.partial(_on_codes, direct, name)
    return entry(name, function, reference, samples, edge_cases, **{"dtypes": CODES, **fields})


def plain_op(
    name: str,
    exact: Function,
    samples: Samples,
    edge_cases: Samples = (),
    *,
    call: Function = direct,
    **fields: Any,
) -> OpInfo:
    """The first argument is a plain tensor, by default of float32. Others may be quantized."""

    def function(*args: Any, through: str = name, **kwargs: Any) -> Any:
        return plain(call(operator_at(through), *map_operands(args, quantized), **kwargs))

    def reference(*args: Any, **kwargs: Any) -> Any:
        return exact(*map_operands(args, dequantize), **kwargs)

    return entry(name, function, reference, samples, edge_cases, **{"dtypes": SINGLE, **fields})


def entry(
    name: str,
    function: Function,
    reference: Function,
    samples: Samples,
    edge_cases: Samples = (),
    *,
    engines: Sequence[str] = (),
    also: Sequence[str] = (),
    large: Samples = (),
    errors: Sequence[ErrorInput] = (),
    accuracy: Accuracy = Accuracy(signed_zeros=False),  # noqa: B008
    devices: tuple[str, ...] = ("cpu",),
    **fields: Any,
) -> OpInfo:
    """Each of the `engines` gets every sample, and the operators `also` get the first.

    So does each other engine where it runs ATen's kernel, as qnnpack does for qint32. Ordinary
    samples are tried in every striding, so for x86 beside fbgemm they count as edge cases.
    """
    shares_kernels = engines in (ATEN, ATEN_AND_QNNPACK)

    def engines_for(dtype: torch.dtype) -> Sequence[str]:
        return ATEN if shares_kernels and dtype == torch.int32 else engines

    def distinct(dtype: torch.dtype) -> Sequence[str]:
        return [each for each in engines_for(dtype) if each != "x86" or "fbgemm" not in engines]

    def run(*args: Any, engine: str | None = None, **kwargs: Any) -> Any:
        with using_engine(engine):
            return function(*args, **kwargs)

    def expected(*args: Any, engine: str = "", through: str = "", **kwargs: Any) -> Any:
        return reference(*args, **kwargs)

    def edges(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from _for_each(edge_cases, engines_for(dtype), dtype)
        others = ENGINES if shares_kernels else engines
        if others := [each for each in others if each not in distinct(dtype)]:
            yield from _for_each(samples[:1], others, dtype)
        for path in also:
            other = samples[0].with_kwargs(through=path).derived(path.split(".", 2)[-1])
            yield from _for_each([other], distinct(dtype)[:1], dtype)

    def error_inputs(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        for error in errors:
            for sample in _for_each([error.sample], engines_for(dtype), dtype):
                yield replace(error, sample=sample)

    family = Family(
        "quantized",
        samples=lambda op, dtype: _for_each(samples, distinct(dtype), dtype),
        edge_cases=edges,
        large=(lambda op, dtype: _for_each(large, engines_for(dtype), dtype)) if large else None,
        errors=error_inputs if errors else None,
        accuracy=accuracy,
        tags=OpTag.COMPONENT | OpTag.NO_GRADCHECK | OpTag.FIXED_DTYPES,
    )
    if name.startswith("ops.aten."):
        fields.setdefault("variant", "quantized")
    return OpInfo(name, function=run, family=family, reference=expected, devices=devices, **fields)


def _for_each(
    samples: Iterable[SampleInput], engines: Sequence[str], dtype: torch.dtype
) -> Iterator[SampleInput]:
    for described in samples:
        sample = described.map_kind(FromMiddle, lambda zero_point: zero_point.of(dtype))
        if not engines:
            yield sample
        for engine in engines:
            if engine in sample.kwargs.get("engine", engines):
                yield sample.with_kwargs(engine=engine).labelled(f"{engine}/{sample.label}")


def _on_codes(call: Function, name: str, /, *args: Any, through: str = "", **kwargs: Any) -> Any:
    """The name of the operator `through` says how it is called."""
    first, *rest = map_operands([args[:3], *args[3:]], quantized)
    operator = operator_at(through or name)
    if through.endswith("_"):
        call(operator, result := first.clone(), *rest, **kwargs)
    elif through.endswith("out"):
        result = torch.empty_like(call(operator_at(name), first, *rest, **kwargs)).fill_(0)
        call(operator, first, *rest, **_without_grid(kwargs), out=result)
    elif through.endswith("Scalar2"):
        result = call(operator, *rest, first)
    else:
        result = call(operator, first, *rest, **kwargs)
    return plain(result)


def _without_grid(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in kwargs.items() if key not in ("to", "engine", "through")}


@dataclass(frozen=True)
class _Model:
    exact: Function
    output: GridRule
    steps: float

    def _unrounded(self, *args: Any, **kwargs: Any) -> tuple[Array, Grid, list[Array]]:
        (codes, scale, zero_point), options = args[:3], _without_grid(kwargs)
        x, *rest = map_operands([args[:3], *args[3:]], dequantize)
        results = self.exact(x, *rest, **options)
        real, *others = results if isinstance(results, tuple) else (results,)
        given = Grid.of(codes.dtype, scale, zero_point)
        grid = Grid.of(codes.dtype, *(kwargs.get("to") or self.output(given, *rest, **options)))
        return grid.position(real), grid, others

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        position, grid, others = self._unrounded(*args, **kwargs)
        result = np.rint(position), np.float64(grid.scale), np.int64(grid.zero_point)
        return (result, *others) if others else result

    @np.errstate(all="ignore")
    def snapped(self, sample: SampleInput, results: Tensors) -> Tensors:
        """Each code that is near enough to the exact result becomes the nearest."""
        position, grid, _ = sample.map(widen).pass_to(self._unrounded)
        codes, nearest = to_numpy(results[0]), np.rint(position)
        if np.array_equal(codes, nearest):
            return results
        allowed = self.steps + _RELATIVE * np.abs(position - grid.zero_point)
        snapped = np.where(np.abs(codes - position) <= allowed, nearest, codes)
        return to_tensor(snapped, results[0].dtype, results[0].device), *results[1:]
