"""Products of matrices, and the layers that are made of them."""

from collections.abc import Iterator

import numpy as np
import torch

from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, FLOAT8
from opgrid.opinfos.families.matrix import (
    Product,
    Shape,
    added_product,
    adding,
    multiplying,
    product,
)
from opgrid.opinfos.inputs.listing import listed, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Lacks, OpInfo, Sampler
from opgrid.opinfos.recipes import rand, values
from opgrid.opinfos.samples import SampleInput


def _of_shapes(shapes: dict[str, tuple[Shape, ...]], step: int = 1) -> Sampler:
    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, each in shapes.items():
            yield SampleInput(label, *(rand(*shape) for shape in each[::step]))

    return samples


# A stack times a matrix may be folded into one product, and a stack of one may be squeezed.
_RANKS: dict[str, tuple[Shape, ...]] = {
    "vectors": ((4,), (4,)),
    "matrix-vector": ((3, 4), (4,)),
    "vector-stack": ((4,), (2, 4, 3)),
    "stack-matrix": ((2, 3, 4), (4, 2)),
    "matrix-stack": ((3, 2), (2, 2, 3)),
    "stacks": ((2, 1, 2, 3), (2, 3, 2)),
    "stack-of-one": ((1, 2, 3), (2, 3, 2)),
}
_MORE_RANKS: dict[str, tuple[Shape, ...]] = {
    "vector-matrix": ((19,), (19, 17)),
    "stack-vector": ((2, 3, 17, 19), (19,)),
    "by-stack-of-one": ((3, 9, 8), (1, 8, 7)),
    "blas/stack-matrix": ((3, 17, 19), (19, 18)),
    "blas/matrix-stack": ((17, 19), (3, 19, 18)),
    "blas/stacks": ((2, 1, 3, 9, 8), (4, 1, 8, 7)),
    "empty-stack": ((0, 3, 4), (4, 2)),
    "stack-without-terms": ((2, 3, 0), (0, 2)),
    "vectors-without-terms": ((0,), (0,)),
}
_UNFIT_RANKS = listed(
    refused("scalars", "need to be at least 1D", rand(), rand()),
    refused("unfit-stacks", "must match the size", rand(2, 3, 3), rand(3, 3, 3)),
)
_WITH_FLOAT8 = (ALL_TYPES | FLOAT8) - BOOL
_NOT_STACKS = ("must be a 3D tensor", rand(3, 4), rand(4, 2))
_UNFIT_BATCHES = (rand(2, 3, 4), rand(3, 4, 2))


def _linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    return product(x, weight.T) if bias is None else product(x, weight.T) + bias


def _bilinear(x: Array, y: Array, weight: Array, bias: Array | None = None) -> Array:
    forms = np.einsum("...oj,...j->...o", np.einsum("...i,oij->...oj", x, weight), y)
    return np.asarray(forms if bias is None else forms + bias)


def _scaled_product(
    a: Array, b: Array, scale_a: Array, scale_b: Array, bias: Array | int = 0, **dtype: object
) -> Array:
    return product(a * scale_a, b * scale_b) + bias


def _with_scales(label: str, a: object, b: object, *bias: object) -> SampleInput:
    scales = (values(number).of(torch.float32) for number in (0.75, 3))
    return SampleInput(label, a, b, *scales, *bias, out_dtype=torch.float32)


OPS = (
    multiplying(
        "mm",
        Product("mk kn"),
        product,
        dtypes=_WITH_FLOAT8,
        errors=listed(refused("vector", "must be a matrix", rand(3, 4), rand(4))),
    ),
    multiplying(
        "mv",
        Product("mk k"),
        product,
        errors=listed(refused("matrices", "matrix @ vector expected", rand(3, 4), rand(4, 2))),
    ),
    multiplying(
        "bmm",
        Product("bmk bkn"),
        product,
        errors=listed(
            refused("matrices", *_NOT_STACKS),
            refused("unfit-batches", "Expected size", *_UNFIT_BATCHES),
        ),
    ),
    multiplying(
        "matmul",
        Product("mk kn"),
        product,
        aliases=("linalg.matmul", "Tensor.__matmul__"),
        samples=_of_shapes(_RANKS),
        edge_cases=_of_shapes(_MORE_RANKS),
        errors=_UNFIT_RANKS,
    ),
    multiplying(
        "__rmatmul__",
        Product("kn mk"),
        lambda b, a: product(a, b),
        supports_out=False,
        samples=_of_shapes({"vectors": _RANKS["vectors"]}),
        edge_cases=_of_shapes(_MORE_RANKS, step=-1),
        errors=_UNFIT_RANKS,
    ),
    multiplying("addmm", Product("mk kn", added="mn"), added_product, dtypes=_WITH_FLOAT8),
    multiplying("addmv", Product("mk k", added="m"), added_product, half_ulps=2),
    multiplying(
        "baddbmm",
        Product("bmk bkn", added="bmn"),
        added_product,
        edge_cases=_of_shapes({"added-matrix": ((9, 7), (3, 9, 8), (3, 8, 7))}),
        errors=listed(refused("unfit-batches", "Expected size", rand(1), *_UNFIT_BATCHES)),
    ),
    multiplying(
        "addbmm",
        Product("bmk bkn", added="mn"),
        adding(lambda a, b: product(a, b).sum(0, dtype=a.dtype)),
        half_ulps=1.5,
        dtypes=_WITH_FLOAT8,
        errors=listed(refused("unfit-batches", "same number of batches", rand(1), *_UNFIT_BATCHES)),
    ),
    multiplying(
        "addr",
        Product("m n", added="mn", promotes=True),
        adding(np.outer),
        half_ulps=3,
        dtypes=ALL_TYPES,
        errors=listed(refused("matrix", "Expected 1-D argument", rand(1), rand(2, 2), rand(2))),
    ),
    multiplying(
        "nn.functional.linear",
        Product("mk nk", bias="n"),
        _linear,
        half_ulps=1.5,
        samples=_of_shapes(
            {
                "no-bias": ((3, 4), (2, 4)),
                "vector": ((4,), (2, 4), (2,)),
                "stack": ((2, 3, 4), (2, 4), (2,)),
                "one-feature": ((3, 4), (4,)),
            }
        ),
        edge_cases=_of_shapes(
            {
                "blas/stack": ((2, 3, 7, 19), (18, 19), (18,)),
                "blas/no-bias": ((3, 17, 19), (18, 19)),
                "scalar-bias": ((2, 3, 4), (2, 4), ()),
                "one-feature/bias": ((2, 3, 4), (4,), ()),
                "empty-stack": ((2, 0, 4), (2, 4), (2,)),
                "stack-without-terms": ((2, 3, 0), (2, 0), (2,)),
            }
        ),
        errors=listed(refused("scalars", "need to be at least 1D", rand(), rand())),
    ),
    multiplying(
        "nn.functional.bilinear",
        Product("mk mj nkj", bias="n"),
        _bilinear,
        half_ulps=2.5,
        lacks=Lacks.BACKWARD,  # of complex tensors
        supports_out=False,
        samples=_of_shapes(
            {"no-bias": ((2,), (3,), (2, 2, 3)), "stack": ((2, 2, 2), (2, 2, 3), (1, 2, 3), (1,))}
        ),
        errors=listed(
            refused(
                "unfit-batches", "batch dimensions do not", rand(2, 3), rand(4, 3), rand(1, 3, 3)
            )
        ),
    ),
    multiplying(
        "_int_mm",
        Product("mk kn"),
        lambda a, b: product(a.astype(np.int32), b.astype(np.int32)),
        dtypes={torch.int8},
        result=lambda dtype: torch.int32,
    ),
    multiplying(
        "_scaled_mm",
        Product("mk kn", arrange=_with_scales, promotes=True),
        _scaled_product,
        dtypes=FLOAT8,
        lacks=Lacks.META,  # it asks for the layouts that CUDA needs
        result=lambda dtype: torch.float32,
        samples=listed(_with_scales("bias", rand(3, 4), rand(4, 2), rand(2).of(torch.float32))),
    ),
)
