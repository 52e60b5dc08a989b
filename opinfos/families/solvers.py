"""Solvers of linear systems, which take right-hand sides beside their matrices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from opgrid.opinfos.families.linalg import Calls, Options
from opgrid.opinfos.inputs.known_matrices import Matrices, Shape
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.recipes import Recipe, rand
from opgrid.opinfos.samples import ErrorInput, SampleInput


@dataclass(frozen=True)
class Sides:
    """The calls of a solver, with right-hand sides of each shape."""

    # From a class of matrices, the right-hand sides and the keywords to the positional arguments.
    arrange: Callable[..., Sequence[Any]]
    options: Options
    vectors: bool = False  # a right-hand side may be a vector

    def calls(self, **traits: Any) -> Calls:
        def operands(matrices: Matrices, **options: Any) -> Sequence[Any]:
            return self._operands(matrices, matrices.shape[:-2], 2, **options)

        return Calls(operands, self.options, **traits)

    def _operands(
        self, matrices: Matrices, batch: Shape, count: int, **options: Any
    ) -> Sequence[Any]:
        length = matrices.shape[-2]
        shape = (length, count) if options.get("left", True) else (count, length)
        return self.arrange(matrices, rand(*batch, *shape), **options)

    def _call(
        self, op: OpInfo, label: str, shape: Shape, batch: Shape, count: int, **options: Any
    ) -> SampleInput:
        operands = self._operands(Matrices(shape), batch, count, **{**op.kwargs, **options})
        return SampleInput(label, *operands, **options)

    def samples(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        if not op.lacks:  # only derivatives need it here, since the edge cases broadcast too
            yield self._call(op, "broadcast", (2, 1, 2, 2), (1, 3), 1)
        yield self._call(op, "square-sides", (3, 3), (), 3)
        yield self._call(op, "no-sides", (2, 2), (), 0)
        if self.vectors:
            for label, batch in {"vector": (), "vectors": (2,)}.items():
                yield SampleInput(label, *self.arrange(Matrices((*batch, 3, 3)), rand(*batch, 3)))

    def edge_cases(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for name, options in {"plain": {}, **self.options}.items():
            yield self._call(op, f"{name}/one-side", (9, 9), (), 1, **options)
            yield self._call(op, f"{name}/many-sides", (5, 5), (), 67, **options)
            yield self._call(op, f"{name}/one-matrix", (4, 4), (2, 3), 2, **options)
            yield self._call(op, f"{name}/crossed", (3, 1, 4, 4), (1, 2), 2, **options)
            yield self._call(op, f"{name}/shared-sides", (3, 2, 4, 4), (), 3, **options)

    def errors(self, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        def refused(label: str, matrices: Matrices, sides: Recipe, message: str) -> ErrorInput:
            sample = SampleInput(label, *self.arrange(matrices, sides, **op.kwargs))
            return ErrorInput(sample, RuntimeError, message)

        square = Matrices((3, 3))
        yield refused("mismatched-shapes", square, rand(4, 2), "Incompatible|should match")
        batch = replace(square, shape=(2, 3, 3))
        yield refused("mismatched-batches", batch, rand(4, 3, 2), "must match the size")
        if op.name != "linalg.solve_triangular":  # which casts the right-hand sides
            other = torch.float32 if dtype == torch.float64 else torch.float64
            yield refused("mixed-dtypes", square, rand(3, 2).of(other), "same d?type|dtype")
