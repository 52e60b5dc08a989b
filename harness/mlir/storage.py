"""The buffers in which MLIR stores a tensor, against those in which torch does."""

from collections.abc import Iterator

import numpy as np
import torch

from opgrid.harness.execution.verdicts import WrongResult
from opgrid.harness.mlir.programs import Program, constant, listed, printing, tensor_type
from opgrid.opinfos.core.layouts import COO
from opgrid.opinfos.core.numerics import Array, to_numpy
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.recipes import Domain
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.sparse.buffers import Buffers, dense_twin, read
from opgrid.opinfos.inputs.sparse.encodings import mlir_encoding
from opgrid.opinfos.inputs.sparse.examples import sparse_examples

__tracebackhide__ = True


def storage_inputs(device: str, layout: torch.layout) -> Iterator[SampleInput]:
    examples = sparse_examples(layout, dtype=torch.int64, device=device, domain=Domain(1, 999))
    return (SampleInput(example.label, example.tensor) for example in examples)


def storage_program(op: OpInfo, sample: SampleInput) -> Program:
    """MLIR converts the dense twin, and must come to the sample's buffers.

    Where it cannot, it is given those buffers, and must come to the dense twin.
    """
    buffers, dense = read(sample.input), to_numpy(dense_twin(sample.input))
    form = buffers.format
    plain, sparse = tensor_type(form.shape), tensor_type(form.shape, mlir_encoding(sample.input))
    conversion_hangs = form.layout == COO and form.dense_dims
    if conversion_hangs or not _follows_from_its_values(buffers):
        lines = [
            *_assembly(buffers, sparse),
            f"%dense = sparse_tensor.convert %sparse : {sparse} to {plain}",
        ]
        return Program("\n".join([*lines, printing("dense", form.shape)]), [listed(dense)])
    lines = [
        constant("dense", dense),
        f"%sparse = sparse_tensor.convert %dense : {plain} to {sparse}",
    ]
    return Program(
        "\n".join([*lines, f"sparse_tensor.print %sparse : {sparse}"]), _printout(buffers)
    )


def check_torchs_conversion(op: OpInfo, sample: SampleInput) -> None:
    """The sample's buffers were written in NumPy. torch's own conversion must give them too."""
    buffers = read(sample.input)
    form = buffers.format
    if _follows_from_its_values(buffers):
        options = {
            "layout": form.layout,
            "blocksize": form.block or None,
            "dense_dim": form.dense_dims,
        }
        converted = _printout(read(op(dense_twin(sample.input), **options)))
        for actual, expected in zip(converted, _printout(buffers), strict=True):
            if actual != expected:
                raise WrongResult(f"torch converts to {actual}, and MLIR to {expected}")


def _follows_from_its_values(buffers: Buffers) -> bool:
    return bool(buffers.values.all())


def _levels(buffers: Buffers) -> dict[str, Array]:
    """Under MLIR's names. It counts positions through all batches, and torch starts each at 0."""
    form = buffers.format
    if form.layout == COO:
        (coordinates,) = buffers.indices
        named = {f"crd[{level}]": row for level, row in enumerate(coordinates)}
        return {"pos[0]": np.array([0, coordinates.shape[1]]), **named}
    positions, coordinates = buffers.indices
    running = np.concatenate([[0], np.diff(positions).ravel().cumsum()]).astype(positions.dtype)
    return {
        f"pos[{form.batch_dims + 1}]": running,
        f"crd[{form.batch_dims + 1}]": coordinates.ravel(),
    }


def _printout(buffers: Buffers) -> list[str]:
    form = buffers.format
    lines = [
        f"nse = {buffers.values.size}",
        f"dim = {listed(form.shape)}",
        f"lvl = {listed([level.size(form.shape) for level in form.stated_levels])}",
    ]
    arrays = {**_levels(buffers), "values": buffers.values}
    lines += [f"{name} : {listed(numbers)}" for name, numbers in arrays.items()]
    return ["---- Sparse Tensor ----", *lines, "----"]


def _assembly(buffers: Buffers, sparse: str) -> Iterator[str]:
    levels = list(_levels(buffers).values())
    element = f"i{8 * levels[-1].itemsize}"
    yield from (constant(f"level{i}", numbers, element) for i, numbers in enumerate(levels))
    yield constant("values", buffers.values.ravel())
    names = ", ".join(f"%level{i}" for i in range(len(levels)))
    types = ", ".join(tensor_type(numbers.shape, "", element) for numbers in levels)
    values = tensor_type([buffers.values.size])
    yield f"%sparse = sparse_tensor.assemble ({names}), %values : ({types}), {values} to {sparse}"
