"""Small MLIR programs that print, run many to a module and held against the lines expected."""

import hashlib
import re
import unittest
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opgrid.harness.execution.sample_runner import run_check
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult
from opgrid.harness.mlir import tools
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.sparse.encodings import NoEncoding

__tracebackhide__ = True

FAILURES = Path("mlir-failures")

_VERSION = 19
_SPARSIFY = "--sparsifier=enable-runtime-library=false"
_EXECUTE = ("-e", "main", "-entry-point-result=void")
_MARK = "=== next"


@dataclass(frozen=True)
class Program:
    body: str  # of a function without arguments or results
    expected: Sequence[str]  # all the lines that it prints
    functions: str = ""  # that it calls; programs with the same text share them


def tensor_type(shape: Iterable[int], encoding: str = "", element: str = "i64") -> str:
    return f"tensor<{'x'.join([*map(str, shape), element])}{', ' * bool(encoding)}{encoding}>"


def constant(name: str, numbers: Array, element: str = "i64") -> str:
    literal = numbers.tolist() if numbers.size else ""
    return f"%{name} = arith.constant dense<{literal}> : {tensor_type(numbers.shape, '', element)}"


def printing(name: str, shape: Sequence[int]) -> str:
    """Prints a dense tensor of i64 as `listed` does."""
    flat, count = list(range(len(shape))), int(np.prod(shape))
    lines = ["%start = arith.constant 0 : index", "%padding = arith.constant 0 : i64"]
    if len(shape) > 1:
        types = f"{tensor_type(shape)} into {tensor_type([count])}"
        lines.append(f"%flat = tensor.collapse_shape %{name} [{flat}] : {types}")
    read = f"vector.transfer_read %{'flat' if len(shape) > 1 else name}[%start], %padding"
    lines.append(f"%vector = {read} : {tensor_type([count])}, vector<{count}xi64>")
    return "\n".join([*lines, f"vector.print %vector : vector<{count}xi64>"])


def listed(numbers: Iterable[int] | Array) -> str:
    return " ".join(f"( {', '.join(map(str, np.ravel(numbers)))} )".split())  # type: ignore[arg-type]


def run_programs(
    op: OpInfo,
    samples: Iterable[SampleInput],
    write: Callable[[OpInfo, SampleInput], Program],
    also: Callable[[OpInfo, SampleInput], None],
) -> None:
    """Check that each sample's program prints what it should, and then `also` check the sample."""
    samples, programs = list(samples), {}
    for sample in samples:
        try:
            programs[sample.label] = write(op, sample)
        except NoEncoding:
            continue
    printed = _run(op, programs)

    def check(op: OpInfo, sample: SampleInput) -> None:
        if (program := programs.get(sample.label)) is None:
            raise NotApplicable
        lines = printed[sample.label]
        for actual, expected in zip(
            [*lines, "nothing"], [*program.expected, "nothing"], strict=False
        ):
            if actual != expected:
                file = _keep(f"{op.full_name}-{sample.label}", [program])
                raise WrongResult(f"MLIR prints {actual}, expected {expected}; see {file}")
        also(op, sample)

    run_check(check, op, samples)


def _run(op: OpInfo, programs: Mapping[str, Program]) -> dict[str, list[str]]:
    compiler, runner = (tools.find(tool, _VERSION) for tool in ("mlir-opt", "mlir-cpu-runner"))
    if not (compiler and runner and (library := tools.runner_library(runner))):
        raise unittest.SkipTest(f"needs MLIR {_VERSION}: {tools.INSTALL}")
    try:
        lowered = tools.run([str(compiler), _SPARSIFY], _module(list(programs.values())))
        output = tools.run([str(runner), *_EXECUTE, f"-shared-libs={library}"], lowered)
    except tools.ToolError as error:
        error.add_note(f"The module is in {_keep(op.full_name, list(programs.values()))}")
        raise
    parts = (part.strip().splitlines() for part in output.split(_MARK)[1:])
    return {
        label: [" ".join(line.split()) for line in part]
        for label, part in zip(programs, parts, strict=True)
    }


def _module(programs: Sequence[Program]) -> str:
    shared = dict.fromkeys(program.functions for program in programs)
    cases = (f"func.func @case{i}() {{\n{each.body}\nreturn\n}}" for i, each in enumerate(programs))
    calls = (
        f'vector.print str "{_MARK}\\n"\ncall @case{i}() : () -> ()' for i in range(len(programs))
    )
    return "\n".join([*shared, *cases, "func.func @main() {", *calls, "return", "}", ""])


def _keep(name: str, programs: Sequence[Program]) -> Path:
    """A file that lit can run by itself. `%mlir_c_runner_utils` is LLVM's own name for the library."""
    execute = f"mlir-cpu-runner-{_VERSION} {' '.join(_EXECUTE)} -shared-libs=%mlir_c_runner_utils"
    head = (
        f"// RUN: mlir-opt-{_VERSION} %s {_SPARSIFY} | {execute} | FileCheck %s --match-full-lines"
    )
    checks = (
        f"// CHECK: {_MARK}\n" + "".join(f"// CHECK-NEXT: {x}\n" for x in p.expected)
        for p in programs
    )
    text = "\n".join([head, "", *checks, _module(programs)])
    unique = hashlib.blake2s(text.encode(), digest_size=4).hexdigest()
    path = FAILURES / f"{re.sub(r'[^A-Za-z0-9.]+', '-', name)}-{unique}.mlir"
    FAILURES.mkdir(exist_ok=True)
    path.write_text(text)
    return path
