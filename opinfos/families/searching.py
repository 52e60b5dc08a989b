"""Functions that look values up among others."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.families.lines import Lines, family_of_lines, without_dim
from opgrid.opinfos.families.reduction import SELECTED
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.recipes import Recipe
from opgrid.opinfos.samples import SampleInput


def _queries(lines: Lines) -> Recipe:
    """The values of each line, then some that lie below, among and above ordinary ones."""

    def extended(x: Array) -> Array:
        others = np.array([-12, 0, 1, 12]).astype(x.dtype)
        return np.concatenate([x[..., ::-1], np.broadcast_to(others, (*x.shape[:-1], 4))], -1)

    return lines.tensor(extended)


def _from_both_sides(label: str, *operands: Recipe) -> Iterator[SampleInput]:
    yield SampleInput(label, *operands)
    yield SampleInput(f"{label}/right", *operands, right=True)


def _in_sorted_lines(lines: Lines) -> Iterator[SampleInput]:
    if lines.shape and lines.dim != 0:
        yield from _from_both_sides(lines.label, lines.tensor(np.sort), _queries(lines))


def _in_buckets(lines: Lines) -> Iterator[SampleInput]:
    if lines.shape and lines.dim != 0:
        boundaries = lines.tensor(lambda x: np.sort(x.ravel()[: x.shape[-1]]))
        yield from _from_both_sides(lines.label, _queries(lines), boundaries)


def _among_few_and_many(lines: Lines) -> Iterator[SampleInput]:
    """A few candidates are compared one by one, and many are sorted."""
    if lines.shape and lines.dim != 0:
        few = lines.tensor(lambda x: x.ravel()[:3])
        many = lines.tensor(lambda x: np.resize(x.ravel()[::2], 67 if x.size else 0))
        yield SampleInput(f"{lines.label}/few", _queries(lines), few)
        yield SampleInput(f"{lines.label}/many", _queries(lines), many)


def _with_zeros(lines: Lines) -> Iterator[SampleInput]:
    """Random floats are never zero, so the ones in a narrow band are made so."""

    def numbers(rng: np.random.Generator, dtype: torch.dtype) -> Array:
        x = lines.numbers(rng, dtype)
        return np.where((x.real > 2) & (x.real < 7), np.zeros_like(x), x)

    return without_dim(replace(lines, numbers=numbers))


sorted_search = family_of_lines("searching", _in_sorted_lines, EXACT, operands=2)
bucket_search = family_of_lines("searching", _in_buckets, EXACT, operands=2)
membership = family_of_lines("searching", _among_few_and_many, EXACT, operands=2)
nonzeros = family_of_lines("searching", _with_zeros, EXACT)
distinct = family_of_lines("searching", without_dim, SELECTED)
