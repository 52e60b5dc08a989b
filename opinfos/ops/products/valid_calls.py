"""The valid calls of the products that take more than operands of one fixed rank."""

import itertools
import math
from collections.abc import Sequence

import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import FLOAT8
from opgrid.opinfos.core.opinfo import OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import ANYWHERE, Domain, Recipe, Shape
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory

POSITIVE = Domain(0.5, 2)
_SMALL = Domain(-1.5, 1.5)
_MANY_TERMS = 300
_MOST_CROSSED = 2**11  # small operands that cross broadcast to a large temporary

# Rows, terms of each sum, columns and batch.
BATCHED_SIZES = {
    "heads": {"m": 128, "k": 64, "n": 128, "b": 12},
    "decoding": {"m": 1, "k": 3072, "n": 256, "b": 1},
}
REAL_SIZES = {
    "mlp": {"m": 64, "k": 768, "n": 3072},
    "projection": {"m": 514, "k": 640, "n": 640, "b": 1},
    **BATCHED_SIZES,
}
# For an operator whose kernel is slow, or is that of another product.
SMALLER_SIZES = {"projection": {"m": 64, "k": 384, "n": 128, "b": 2}}


def drawn_factors(
    c: Choices, shapes: Sequence[Shape], terms: int, special: bool = True
) -> list[Recipe]:
    """Either of the first two may be transposed. `terms` counts those of one sum.

    Nothing cancels in a long sum, which keeps its bound tight in 16 bits. Among three or more
    factors, what an infinity gives depends on the order of the products.
    """
    is_pair = len(shapes) <= 2
    if terms > _MANY_TERMS and is_pair and c.dtype not in FLOAT8:
        domain = POSITIVE
    else:
        domain = ANYWHERE if is_pair and c.dtype not in FLOAT8 else _SMALL

    def factor(position: int, shape: Shape) -> Recipe:
        recipe = c.tensor(*shape, domain=domain, special=special and is_pair)
        is_transposed = position < 2 and len(shape) > 1 and c.flag(f"transposed{position}")
        return recipe.then(memory.column_major) if is_transposed else recipe

    c.tag(*["no-terms"] * (terms == 0))
    return [factor(*each) for each in enumerate(shapes)]


def broadcast_pair(c: Choices, shape: Shape, *, same_rank: bool = False) -> tuple[Shape, Shape]:
    """Two shapes that broadcast to `shape`. One has fewer axes, or each axis is 1 in either."""
    how = c.option("broadcast", "none", "first", "second", "crossed") if shape else "none"
    if how == "none":
        return shape, shape
    if how == "crossed":
        c.require(len(shape) == 1 or math.prod(shape) <= _MOST_CROSSED)
        turn = c.integer("turn", 0, 1)
        first, second = (
            tuple(1 if axis % 2 == parity else size for axis, size in enumerate(shape))
            for parity in (turn, 1 - turn)
        )
        return first, second
    dropped = c.integer("dropped", 1, len(shape))
    fewer = (1,) * dropped * same_rank + shape[dropped:]
    return (fewer, shape) if how == "first" else (shape, fewer)


def _inserted(shape: Shape, dim: int, size: int) -> Shape:
    axis = dim % (len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def _matmul(op: OpInfo, c: Choices) -> SampleInput:
    vector, k = c.option("vector", "neither", "first", "second", "both"), c.size("k")
    stack = () if vector == "both" else c.shape("stack", (0, 4), batch=True)
    first, second = broadcast_pair(c, stack) if vector == "neither" else (stack, stack)
    shapes = (
        (k,) if vector in ("first", "both") else (*first, c.batch("m"), k),
        (k,) if vector in ("second", "both") else (*second, k, c.batch("n")),
    )
    return c.call(*drawn_factors(c, shapes, k))


def _rmatmul(op: OpInfo, c: Choices) -> SampleInput:
    return c.call(*_matmul(op, c).positional[::-1])


def _linear(op: OpInfo, c: Choices) -> SampleInput:
    stack, k = c.shape("stack", (0, 5), batch=True), c.size("k")
    outputs = () if c.flag("one_feature") else (c.batch("n"),)
    operands = drawn_factors(c, [(*stack, k), (*outputs, k)], k)
    bias = c.option("bias", None, "each", "scalar")
    return c.call(*operands, *[c.tensor(*outputs * (bias == "each"))] * (bias is not None))


def _bilinear(op: OpInfo, c: Choices) -> SampleInput:
    stack, k, j = c.shape("stack", (0, 5), batch=True), c.size("k"), c.size("j")
    n = c.batch("n", most=300)  # each takes a product of its own
    operands = drawn_factors(c, [(*stack, k), (*stack, j), (n, k, j)], k * j)
    return c.call(*operands, *[c.tensor(n)] * c.flag("bias"))


def _vecdot(op: OpInfo, c: Choices) -> SampleInput:
    stack, k = c.shape("stack", (0, 5), batch=True), c.size("k")
    dim = c.dim("dim", len(stack) + 1) if c.flag("has_dim") else None
    pair = broadcast_pair(c, stack, same_rank=dim is not None)
    shapes = [_inserted(each, -1 if dim is None else dim, k) for each in pair]
    return c.call(*drawn_factors(c, shapes, k), **{} if dim is None else {"dim": dim})


def _cross(op: OpInfo, c: Choices) -> SampleInput:
    stack = c.shape("stack", (0, 5), batch=True)
    dim = c.dim("dim", len(stack) + 1)
    pair = broadcast_pair(c, stack, same_rank=True)
    return c.call(*(c.tensor(*_inserted(each, dim, 3), special=True) for each in pair), dim=dim)


def _inner(op: OpInfo, c: Choices) -> SampleInput:
    first, second = (c.shape(name, (0, 3), batch=True) for name in ("rows", "columns"))
    scalar = c.option("scalar", "neither", "first", "second")
    if scalar != "neither":
        return c.call(*drawn_factors(c, [(), second] if scalar == "first" else [first, ()], 1))
    k = c.size("k")
    return c.call(*drawn_factors(c, [(*first, k), (*second, k)], k))


def _kron(op: OpInfo, c: Choices) -> SampleInput:
    shapes = (c.shape(name, (0, 4)) for name in ("first", "second"))
    return c.call(*(c.tensor(*shape, special=True) for shape in shapes))


def _tensordot(op: OpInfo, c: Choices) -> SampleInput:
    summed = c.shape("summed", (0, 3))
    kept = [c.shape(name, (0, 3), batch=True) for name in ("rows", "columns")]
    count, terms = len(summed), math.prod(summed)
    if not c.flag("listed"):
        return c.call(*drawn_factors(c, [kept[0] + summed, summed + kept[1]], terms), dims=count)
    shapes, dims = [], []
    for position, sizes in enumerate(kept):
        rank, rest = len(sizes) + count, iter(sizes)
        dims.append(list(c.dims(f"dims{position}.", rank, count)))
        placed = {dim % rank: size for dim, size in zip(dims[-1], summed, strict=True)}
        shapes.append(tuple(placed[axis] if axis in placed else next(rest) for axis in range(rank)))
    return c.call(*drawn_factors(c, shapes, terms), dims=tuple(dims))


def _einsum(op: OpInfo, c: Choices) -> SampleInput:
    """Each subscript is in some of the operands, which the bits of a number say."""
    count = c.option("operands", 1, 2, 3)
    kept = dict(zip("aBc", c.shape("kept", (0, 3), batch=True), strict=False))
    summed = dict(zip("xY", c.shape("summed", (0, 2)), strict=False))
    axes: dict[str, Shape] = {letter: (size,) for letter, size in (kept | summed).items()}
    terms, output = math.prod(summed.values()), [*kept]
    if c.flag("ellipsis"):
        axes["..."] = c.shape("stack", (0, 2), batch=True)
        output.insert(0, "...")
    owners = {letter: c.integer(f"{letter}.in", 1, 2**count - 1) for letter in axes}
    inputs = [[x for x in axes if owners[x] >> position & 1] for position in range(count)]
    if has_diagonal := c.flag("diagonal"):
        axes["d"] = (c.size("d", most=33),)
        inputs[0] += "dd"
        output += "d"
    c.tag(*["summed-alone"] * any(owners[letter].bit_count() == 1 for letter in summed))

    def shuffled(name: str, letters: list[str]) -> list[str]:
        return [letters[i] for i in c.dims(name, len(letters), len(letters))]

    inputs = [shuffled(f"order{position}.", each) for position, each in enumerate(inputs)]
    equation = ",".join(map("".join, inputs))
    # Without an arrow, the output has the subscripts that occur once.
    once = {letter for letter in kept | summed if owners[letter].bit_count() == 1}
    if has_diagonal or once != set(kept) or c.flag("arrow"):
        equation += "->" + "".join(shuffled("output", output))
    shapes = [tuple(size for letter in each for size in axes[letter]) for each in inputs]
    # An infinity meets either a sum or its terms, and these may differ in sign.
    return c.call(equation, *drawn_factors(c, shapes, terms, special="summed-alone" not in c.tags))


def _chain(c: Choices, least: int, *, vectors: bool) -> list[Recipe]:
    """With `vectors`, the factor at either end may be one."""
    links = c.shape("links", (least - 1, 4))
    first, last = (
        None if vectors and c.flag(f"{name}.vector") else c.batch(name) for name in ("m", "n")
    )
    pairs = itertools.pairwise((first, *links, last))
    shapes = [tuple(size for size in pair if size is not None) for pair in pairs]
    return drawn_factors(c, shapes, math.prod(links))


def _scaled_mm(op: OpInfo, c: Choices) -> SampleInput:
    m, k, n = c.batch("m"), c.size("k"), c.batch("n")
    scales = [c.tensor(domain=POSITIVE).of(torch.float32)] * 2
    operands = drawn_factors(c, [(m, k), (k, n)], k, special=False)
    bias = [c.tensor(n).of(torch.float32)] * c.flag("bias")
    return c.call(*operands, *scales, *bias, out_dtype=torch.float32)


_STACKS = {"vector": "neither", "broadcast": "none"}
_HEADS = _STACKS | {"stack": (2, 12), "m": 128, "k": 64, "n": 64}
_LAYER = {"one_feature": False, "bias": "each"}
_SCORES = {"operands": 2, "ellipsis": False, "diagonal": False, "kept": (12, 128, 128)}
_SCORES |= {"summed": (64,), "a.in": 3, "B.in": 1, "c.in": 2, "x.in": 3}
_LOW_RANK = {"m": 64, "links": (384, 64), "n": 384, "m.vector": False, "n.vector": False}

MATMUL = ValidCalls(
    _matmul,
    {
        "heads": _HEADS,
        "mlp": _STACKS | {"broadcast": "second", "stack": (2,), "m": 32, "k": 3072, "n": 768},
    },
)
RMATMUL = ValidCalls(_rmatmul, {"heads": _HEADS})
LINEAR = ValidCalls(
    _linear,
    {
        "mlp": _LAYER | {"stack": (2, 32), "k": 768, "n": 3072},
        "vocabulary": _LAYER | {"stack": (2,), "k": 64, "n": 32_000, "bias": None},
        "classifier": _LAYER | {"stack": (64,), "k": 256, "n": 1000},
    },
)
BILINEAR = ValidCalls(_bilinear, {"biaffine": {"stack": (64,), "k": 64, "j": 64, "n": 64}})
VECDOT = ValidCalls(_vecdot, {"embeddings": {"stack": (512,), "k": 768, "broadcast": "none"}})
CROSS = ValidCalls(_cross, {"normals": {"stack": (64, 1024), "dim": "last"}})
INNER = ValidCalls(
    _inner, {"similarities": {"scalar": "neither", "rows": (64,), "columns": (128,), "k": 512}}
)
KRON = ValidCalls(_kron, {"adapter": {"first": (4, 4), "second": (192, 64)}})
TENSORDOT = ValidCalls(_tensordot, {"heads": {"rows": (64,), "summed": (6, 64), "columns": (384,)}})
EINSUM = ValidCalls(_einsum, {"scores": _SCORES})
MULTI_DOT = ValidCalls(lambda op, c: c.call(_chain(c, 2, vectors=True)), {"low-rank": _LOW_RANK})
CHAIN = ValidCalls(lambda op, c: c.call(*_chain(c, 1, vectors=False)), {"low-rank": _LOW_RANK})
SCALED_MM = ValidCalls(_scaled_mm, SMALLER_SIZES)
