"""Matrices that are built from their singular values, so that no seed makes one ill-conditioned."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch

from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.promotion import to_double
from opgrid.opinfos.core.recipes import ANYWHERE, Dense, Domain, Recipe, Shape
from opgrid.opinfos.ops.linalg.algebra import adjoint, call_lapack, transposed


@dataclass(frozen=True)
class Matrices:
    """A class of input. The functions below give it the structure that an operator needs."""

    shape: Shape
    _: KW_ONLY
    condition: float = 4
    rank: int | None = None
    repeated: bool = False  # there are just two distinct singular values
    # The singular vectors are a permutation plus this much noise. If None, they are dense.
    fill: float | None = None
    # The scale, as a fraction of the dtype's exponent range. A tuple has one for each matrix.
    exponent: float | tuple[float, ...] = 0
    zero_line: bool = False  # the last matrix has zeros in its second row and column
    unread: str | None = None  # "garbage" or "nan" fills the triangle that must be ignored

    def singular_values(self, rng: np.random.Generator) -> Array:
        """Their geometric mean is near 1, which keeps a determinant in range."""
        count = min(self.shape[-2:])
        steps = np.linspace(0.5, -0.5, count)
        values = self.condition ** (np.copysign(0.5, steps) if self.repeated else steps)
        if self.rank is not None:
            values[self.rank :] = 0
        return np.asarray(values * rng.uniform(0.9, 1.1, (*self.shape[:-2], 1, 1)))

    def vectors(self, rng: np.random.Generator, dtype: torch.dtype, axis: int) -> Array:
        """Orthonormal columns of the length of `axis`."""
        length, count = self.shape[axis], min(self.shape[-2:])
        drawn = Domain(-1, 1).draw(rng, (*self.shape[:-2], length, count), to_double(dtype))
        if self.fill is not None:
            drawn = rng.permutation(np.eye(length, count)) + self.fill * drawn
        return np.asarray(np.linalg.qr(drawn).Q * rng.choice([-1, 1], count))

    def zeroed_and_scaled(self, matrices: Array, dtype: torch.dtype) -> Array:
        if self.zero_line:
            last = matrices[(-1,) * (matrices.ndim - 2)]
            last[1, :] = last[:, 1] = 0
        if not self.exponent:
            return matrices
        powers = np.rint(np.multiply(self.exponent, -float_format(dtype).min_exponent))
        return np.asarray(matrices * np.exp2(powers)[..., None, None])

    def draw(self, rng: np.random.Generator, dtype: torch.dtype) -> Array:
        left, right = self.vectors(rng, dtype, -2), self.vectors(rng, dtype, -1)
        return self.zeroed_and_scaled(left * self.singular_values(rng) @ adjoint(right), dtype)

    def draw_hermitian(
        self, rng: np.random.Generator, dtype: torch.dtype, *, definite: bool, conjugate: bool
    ) -> Array:
        """Unless it is `definite`, the eigenvalues alternate in sign."""
        basis, values = self.vectors(rng, dtype, -1), self.singular_values(rng)
        if not definite:
            values[..., 1::2] *= -1
        flip = adjoint if conjugate else transposed
        half = basis * values @ flip(basis) / 2
        return self.zeroed_and_scaled(half + flip(half), dtype)

    def fill_unread(self, rng: np.random.Generator, matrices: Array, *, upper: bool) -> Array:
        """With `unread` in place of what is outside the upper or the lower triangle."""
        if self.unread is None:
            return matrices
        below = np.tri(self.shape[-1], k=-1, dtype=bool)
        filler = np.nan if self.unread == "nan" else ANYWHERE.draw(rng, self.shape, torch.float64)
        return np.where(below if upper else below.T, filler, matrices)


def moved_shape(shape: Shape, axes: tuple[int, ...]) -> Shape:
    """With the last two sizes at `axes`."""
    return tuple(np.moveaxis(np.broadcast_to(0, shape), (-2, -1), axes).shape)


def general(matrices: Matrices, axes: tuple[int, ...] = (-2, -1)) -> Recipe:
    """`axes` are those of the rows and of the columns."""
    shape = moved_shape(matrices.shape, axes)
    return Dense(
        shape, lambda rng, _, dtype: np.moveaxis(matrices.draw(rng, dtype), (-2, -1), axes)
    )


def hermitian(
    matrices: Matrices, *, upper: bool = False, definite: bool = False, conjugate: bool = True
) -> Recipe:
    """Without `conjugate`, a complex matrix is symmetric."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        drawn = matrices.draw_hermitian(rng, dtype, definite=definite, conjugate=conjugate)
        return matrices.fill_unread(rng, drawn, upper=upper)

    return Dense(matrices.shape, draw)


def cholesky_factor(matrices: Matrices, *, upper: bool) -> Recipe:
    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        definite = matrices.draw_hermitian(rng, dtype, definite=True, conjugate=True)
        lower = np.linalg.cholesky(definite)
        return matrices.fill_unread(rng, adjoint(lower) if upper else lower, upper=upper)

    return Dense(matrices.shape, draw)


def triangular(matrices: Matrices, *, upper: bool, unit: bool = False) -> Recipe:
    """The R of a QR decomposition, which has the singular values of its matrix.

    What is not read is never zero, nor is the diagonal of a `unit` matrix one.
    """

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        r = np.asarray(np.linalg.qr(matrices.draw(rng, dtype), mode="r"))
        signs = np.sign(ANYWHERE.draw(rng, (*shape[:-1], 1), to_double(dtype)))
        r = r / np.diagonal(r, 0, -2, -1)[..., None] if unit else r * signs
        unread = np.tri(shape[-1], k=0 if unit else -1, dtype=bool)
        filler = ANYWHERE.draw(rng, shape, to_double(dtype))
        r = np.where(unread, np.nan if matrices.unread == "nan" else filler, r)
        return r if upper else transposed(r)

    return Dense(matrices.shape, draw)


def packed_lu(matrices: Matrices) -> Recipe:
    """L and U in one matrix. They stand for a matrix of this class with any `lu_pivots`."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        return call_lapack("getrf", matrices.draw(rng, dtype), (shape[-2:],))[0]

    return Dense(matrices.shape, draw)


def lu_pivots(matrices: Matrices) -> Recipe:
    """LAPACK's pivots: counting from 1, the row at or below each row that it was swapped with."""
    *batch, rows, columns = matrices.shape
    first = np.arange(min(rows, columns))
    pivots = Dense((*batch, len(first)), lambda rng, shape, _: rng.integers(first, rows, shape) + 1)
    return pivots.of(torch.int32)


def packed_ldl(matrices: Matrices, *, conjugate: bool) -> Recipe:
    """L and D in one triangle. The diagonal dominates, so any `ldl_pivots` fit it."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        size = shape[-1]
        lower = np.tril(Domain(-1, 1).draw(rng, shape, to_double(dtype)), -1) / max(size, 2)
        diagonal = Domain(1, 2).draw(rng, shape, torch.float64 if conjugate else dtype)
        packed = lower + np.eye(size) * diagonal * rng.choice([-1, 1], size)
        return matrices.fill_unread(rng, packed, upper=False)

    return Dense(matrices.shape, draw)


def ldl_pivots(matrices: Matrices) -> Recipe:
    """The pivots of `sytrf`, in which two equal negative numbers mark a block of two rows."""
    *batch, _, size = matrices.shape

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        pivots = rng.integers(np.arange(size), size, shape) + 1
        for number, position in enumerate(np.ndindex(*batch)):
            for row in range(number % 2, size - 1, 3):
                pivots[position][row : row + 2] = -pivots[position][row + 1]
        return pivots

    return Dense((*batch, size), draw, dtype=torch.int32)


def reflectors(matrices: Matrices, count: int) -> tuple[Recipe, Recipe]:
    """Householder vectors below the diagonal, and factors that keep their product near unitary."""
    *batch, rows, columns = matrices.shape

    def vectors(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        drawn = ANYWHERE.draw(rng, shape, to_double(dtype))
        lengths = np.linalg.norm(np.tril(drawn, -1), axis=-2, keepdims=True)
        unread = np.nan if matrices.unread == "nan" else drawn
        return np.where(np.tri(rows, columns, -1, bool), drawn / np.fmax(2 * lengths, 1), unread)

    def factors(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        return np.asarray(1.5 + Domain(-0.1, 0.1).draw(rng, shape, to_double(dtype)))

    return Dense(matrices.shape, vectors), Dense((*batch, count), factors)
