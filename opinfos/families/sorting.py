"""Functions that put the lines along `dim` in order, or pick elements by their rank."""

from collections.abc import Iterator
from dataclasses import replace

from opgrid.opinfos.families.lines import Lines, along_dim, family_of_lines
from opgrid.opinfos.families.reduction import SELECTED, along_required_dim
from opgrid.opinfos.samples import SampleInput


def _both_directions(lines: Lines) -> Iterator[SampleInput]:
    yield from along_dim(lines)
    yield from along_dim(replace(lines, label=f"{lines.label}/descending"), descending=True)


def _few_and_many(lines: Lines) -> Iterator[SampleInput]:
    """A few of many elements are found with a heap, and more by partitioning."""
    length = lines.shape[-1] if lines.dim is None else lines.length
    counts = {"": (length + 1) // 2} | ({"/few": 3} if length > 200 else {})
    for suffix, k in counts.items():
        yield from along_dim(replace(lines, label=lines.label + suffix), k=k)
        smallest = replace(lines, label=f"{lines.label}{suffix}/smallest")
        yield from along_dim(smallest, k=k, largest=False)


def _inner_and_last_rank(lines: Lines) -> Iterator[SampleInput]:
    length = lines.shape[-1] if lines.dim is None else lines.length
    yield from along_required_dim(lines, k=(length + 2) // 3)
    if length > 1:
        yield from along_required_dim(replace(lines, label=f"{lines.label}/last"), k=length)


def _first_dim(lines: Lines) -> Iterator[SampleInput]:
    moved = lines.tensor(lambda x: x.T if lines.dim == -1 else x)
    yield SampleInput(lines.label, moved)


sorting = family_of_lines("sorting", _both_directions, SELECTED)
sorting_first_dim = family_of_lines("sorting", _first_dim, SELECTED)
top_k = family_of_lines("sorting", _few_and_many, SELECTED)
kth = family_of_lines("sorting", _inner_and_last_rank, SELECTED)
