"""Generated sparse tensors for tests that have no OpInfo."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from opgrid.opinfos.core.recipes import ANYWHERE, Domain
from opgrid.opinfos.core.samples import Tag
from opgrid.opinfos.core.seeds import generator_for
from opgrid.opinfos.inputs.sparse.buffers import dense_twin
from opgrid.opinfos.inputs.sparse.levels import Format
from opgrid.opinfos.inputs.sparse.structures import PLAIN, Sparse, Structure, structures


@dataclass(frozen=True, eq=False)
class SparseExample:
    label: str  # of its structure
    tensor: torch.Tensor
    dense: torch.Tensor  # the same values, put together without torch's conversions
    format: Format  # its levels


def sparse_examples(
    layout: torch.layout,
    *,
    dtype: torch.dtype = torch.float32,
    device: str = "cpu",
    domain: Domain = ANYWHERE,
) -> Iterator[SparseExample]:
    """A small tensor in each structure that `layout` can have. The values follow the run's seed."""
    for label, structure in (structures(layout) | structures(layout, dtype)).items():
        if label != Tag.THREADED and (label != "nan-inf" or dtype.is_floating_point):
            rng = generator_for("sparse_examples", label)
            tensor = Sparse(layout, structure, domain).build(rng, dtype, device)
            yield SparseExample(label, tensor, dense_twin(tensor), structure.format(layout))


def make_sparse(
    layout: torch.layout,
    structure: Structure = PLAIN,
    *,
    dtype: torch.dtype = torch.float32,
    device: str = "cpu",
    domain: Domain = ANYWHERE,
    seed: int = 0,
) -> torch.Tensor:
    """A sparse tensor of one structure, with random values."""
    return Sparse(layout, structure, domain).build(np.random.default_rng(seed), dtype, device)
