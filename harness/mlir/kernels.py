"""Integer kernels that MLIR's sparsifier compiles, against the database's references."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from opgrid.harness.comparison.results import assert_identical
from opgrid.harness.mlir.programs import Program, constant, listed, printing, tensor_type
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.layouts import COO, CSC, CSR
from opgrid.opinfos.core.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.recipes import Dense, Domain, among, rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.sparse.buffers import dense_twin
from opgrid.opinfos.inputs.sparse.encodings import mlir_encoding
from opgrid.opinfos.inputs.sparse.structures import Sparse, Structure

_LENGTH = 32
_EXTREMES = (2**63 - 1, -(2**63), -1, 2**53 + 1, 1 - 2**63)
_WIDE = Domain(-(2**62), 2**62)


@dataclass(frozen=True)
class Kernel:
    op: str  # the entry whose reference it must equal
    constants: tuple[int, ...] = ()  # its second operand; without any, that is a dense tensor
    unsigned: bool = False
    in_sparse_torch: Callable[..., torch.Tensor] | None = None


# By their names in the `arith` dialect. Division by -1 overflows, which LLVM leaves undefined.
KERNELS = {
    "addi": Kernel("add", in_sparse_torch=lambda x, y: x + y.to_sparse()),
    "subi": Kernel("sub", in_sparse_torch=lambda x, y: x - y.to_sparse()),
    "muli": Kernel("mul", in_sparse_torch=torch.mul),
    "andi": Kernel("bitwise_and"),
    "ori": Kernel("bitwise_or"),
    "xori": Kernel("bitwise_xor"),
    "divsi": Kernel("div.trunc", (2, 7, -3), False, lambda x, y: x.div(y, rounding_mode="trunc")),
    "divui": Kernel("div.trunc", (2, 7), unsigned=True),
    "shrsi": Kernel("bitwise_right_shift", (1, 2, 63)),
    "shrui": Kernel("bitwise_right_shift", (1, 2, 63), unsigned=True),
    "shli": Kernel("bitwise_left_shift", (1, 2, 63)),
    "matmul": Kernel("mm", in_sparse_torch=torch.mm),
}


def kernel_inputs(op: OpInfo, name: str, device: str) -> Iterator[SampleInput]:
    """The first operand is sparse."""
    shape, other = ((6, 8), (8, 3)) if name == "matmul" else ((_LENGTH,), (_LENGTH,))
    extremes = Dense(other, among(_EXTREMES))
    wide = rand(*other, domain=_WIDE)
    operands = {
        "wide": (Structure(shape=shape, pattern=None), wide),
        "full": (Structure(shape=shape, density=1), wide),
        "no-elements": (Structure(shape=shape, density=0), wide),
        "extremes": (Structure(shape=shape, planted=_EXTREMES), extremes),
    }
    for layout in (CSR, CSC) if name == "matmul" else (COO,):
        for label, (structure, dense) in operands.items():
            for second in KERNELS[name].constants or [dense]:
                variety = second if isinstance(second, int) else str(layout).rpartition("_")[2]
                call = SampleInput((label, str(variety)), Sparse(layout, structure, _WIDE), second)
                yield call.build(op.full_name, device, torch.int64)


def _expected(op: OpInfo, name: str, sample: SampleInput) -> Array:
    dense = sample.map(dense_twin).with_kwargs(**op.kwargs)
    if KERNELS[name].unsigned:
        dense = dense.map(lambda x: x.view(torch.uint64))
    return reference.expected_values(op, dense)[0].astype(np.int64)


def kernel_program(name: str, op: OpInfo, sample: SampleInput) -> Program:
    x, y = sample.positional
    expected, encoded = _expected(op, name, sample), tensor_type(x.shape, mlir_encoding(x))
    dense, result = tensor_type(x.shape), tensor_type(expected.shape)
    lines = [constant("dense", to_numpy(dense_twin(x))), constant("zeros", np.zeros_like(expected))]
    lines.append(f"%x = sparse_tensor.convert %dense : {dense} to {encoded}")
    operands = {"%x": encoded}
    if isinstance(y, torch.Tensor):
        lines.append(constant("y", to_numpy(y)))
        operands["%y"] = tensor_type(y.shape)

    function = f"@{name}_{sample.tags[1].replace('-', 'minus')}"
    parameters = {**operands, "%zeros": result}
    signature = f"({', '.join(parameters.values())}) -> {result}"
    lines.append(f"%result = call {function}({', '.join(parameters)}) : {signature}")
    declared = ", ".join(f"{value}: {kind}" for value, kind in parameters.items())
    body = _computation(name, operands, result, y if isinstance(y, int) else None)
    return Program(
        "\n".join([*lines, printing("result", expected.shape)]),
        [listed(expected)],
        f"func.func {function}({declared}) -> {result} {{\n{body}\nreturn %result : {result}\n}}",
    )


def _computation(name: str, operands: dict[str, str], result: str, number: int | None) -> str:
    tensors = f"ins({', '.join(operands)} : {', '.join(operands.values())}) outs(%zeros : {result})"
    if name == "matmul":
        return f"%result = linalg.matmul {tensors} -> {result}"
    maps = ", ".join(["affine_map<(i) -> (i)>"] * (len(operands) + 1))
    head = "" if number is None else f"%b = arith.constant {number} : i64\n"
    return f"""{head}%result = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}
{tensors} {{
^element(%a: i64, {"%b: i64, " * (number is None)}%unused: i64):
%c = arith.{name} %a, %b : i64
linalg.yield %c : i64
}} -> {result}"""


def check_sparse_torch(name: str, op: OpInfo, sample: SampleInput) -> None:
    """Where torch has this kernel for sparse integers, it agrees as well."""
    kernel = KERNELS[name].in_sparse_torch
    if kernel:
        # Only COO has a product of integers in torch.
        actual = kernel(sample.input.to_sparse(), *sample.args)
        expected = to_tensor(_expected(op, name, sample), torch.int64, actual.device)
        assert_identical(dense_twin(actual), expected, "the result of sparse torch")
