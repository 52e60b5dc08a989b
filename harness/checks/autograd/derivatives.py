"""Derivatives as autograd gives them, in both modes."""

from collections.abc import Sequence

import torch
from torch.autograd import forward_ad

from opgrid.harness.checks.autograd.finite_differences import Batch, Map, flatten
from opgrid.harness.checks.bad_values import refuse_bad_value
from opgrid.harness.checks.poison import poisoned_memory
from opgrid.harness.comparison.results import outputs
from opgrid.harness.execution.verdicts import WrongResult
from opgrid.opinfos.core.dtypes import dtype_name, is_inexact
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.traits import traits_of

__tracebackhide__ = True


class Detached(NotImplementedError):
    """No result depends on the inputs, as far as autograd knows."""


def floating_variables(op: OpInfo, sample: SampleInput) -> list[int]:
    """The positions in `sample.tensors` that a derivative can be taken by."""
    return [i for i in op.variables(sample) if is_inexact(sample.tensors[i].dtype)]


def as_map(op: OpInfo, sample: SampleInput, positions: Sequence[int]) -> Map:
    """The op's floating results, as a function of the tensors at `positions`."""
    is_screened = traits_of(sample.device).asserts  # a step may leave the domain

    def function(*tensors: torch.Tensor) -> Tensors:
        held = sample.tensors.copy()
        for position, tensor in zip(positions, tensors, strict=True):
            held[position] = tensor
        call = sample.holding(held)
        if is_screened:
            refuse_bad_value(op, call)
        return tuple([x for x in outputs(call.pass_to(op)) if is_inexact(x.dtype)])

    return function


def leaves(tensors: Sequence[torch.Tensor]) -> Tensors:
    return tuple(x if x.requires_grad else x.detach().requires_grad_() for x in tensors)


def gradients(
    results: Tensors, inputs: Tensors, cotangents: Tensors, *, create_graph: bool = False
) -> Tensors:
    """As `torch.autograd.grad`, with zeros for whatever the graph does not join."""
    pairs = [(y, u) for y, u in zip(results, cotangents, strict=True) if y.requires_grad]
    if not pairs:
        return tuple(map(torch.zeros_like, inputs))
    joined, weights = zip(*pairs, strict=True)
    with poisoned_memory():
        found = torch.autograd.grad(
            joined, inputs, weights, retain_graph=True, create_graph=create_graph, allow_unused=True
        )
    return tuple(
        torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)
    )


def tracked(results: Tensors) -> Tensors:
    if not any(result.requires_grad for result in results):
        raise Detached("the result does not require grad")
    return results


def tangents(function: Map, point: Tensors, direction: Tensors) -> Tensors:
    with forward_ad.dual_level():
        results = function(*map(forward_ad.make_dual, point, direction))
        duals = [forward_ad.unpack_dual(result) for result in results]
    if all(tangent is None for _, tangent in duals):
        raise Detached("the result has no tangent")
    for result, tangent in duals:
        if tangent is not None and tangent.is_complex() != result.is_complex():
            dtypes = dtype_name(result.dtype), dtype_name(tangent.dtype)
            raise WrongResult("a result of {} has a tangent of {}".format(*dtypes), kind="dtype")
    return tuple(torch.zeros_like(y) if tangent is None else tangent for y, tangent in duals)


def nested_tangents(
    inner: Tensors, function: Map, point: Tensors, outer: Tensors
) -> tuple[Tensors, Tensors]:
    """The tangent, and its own tangent. Only `torch.func` nests."""
    first = tangents(function, point, inner)  # `torch.func` would give zeros for a missing one
    return first, torch.func.jvp(lambda *x: torch.func.jvp(function, x, inner)[1], point, outer)[1]


def gradient_batch(function: Map, count: int) -> Batch:
    """From `count` inputs, and then the cotangents, to the gradients. One backward pass has all."""

    def batch(points: Sequence[Tensors]) -> list[Tensors]:
        inputs = [leaves(point[:count]) for point in points]
        results = [tracked(function(*each)) for each in inputs]
        cotangents = [point[count:] for point in points]
        # Always with a graph: without one, some ops take another formula.
        found = gradients(sum(results, ()), sum(inputs, ()), sum(cotangents, ()), create_graph=True)
        return [found[start : start + count] for start in range(0, len(found), count)]

    return batch


def gradient_map(function: Map, count: int) -> Map:
    """The same at one point."""
    return lambda *point: next(iter(gradient_batch(function, count)([point])))


def require_joined(gradient: Map, both: Tensors) -> None:
    """A backward that is `once_differentiable`, or calls a kernel of its own, raises nothing."""
    results = gradient(*both)
    joined = [y for y in results if y.requires_grad]
    ones = list(map(torch.ones_like, joined))
    found = torch.autograd.grad(joined, both, ones, allow_unused=True) if joined else ()
    if all(each is None for each in found) and flatten(results).any():
        raise NotImplementedError("the gradient is not differentiable")
