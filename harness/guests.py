"""Operators from outside the database, made fit for the shipped suites."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from opgrid.opinfos import promotion
from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.families.pointwise import Pointwise
from opgrid.opinfos.opinfo import Family, Lacks, OpInfo, Sharing, find_in_torch
from opgrid.opinfos.recipes import DEVICE, Recipe, generator_for
from opgrid.opinfos.samples import ErrorInput, SampleInput

# About the default of `torch.testing.assert_close`, which PyTorch's samples are written for.
_LIKE_ASSERT_CLOSE = Accuracy(
    ulps=11, half_ulps=2, complex_ulps=16, scale=lambda *args, **kwargs: 8, signed_zeros=False
)


class Guest(OpInfo):
    """It may work in more dtypes than it declares, and a check may apply to none of its samples."""


def is_op_info(value: object) -> bool:
    """Ours, or one in PyTorch's style."""
    return any(kind.__name__ == "OpInfo" for kind in type(value).__mro__)


def as_guest(op: Any) -> OpInfo:
    if isinstance(op, Guest):
        return op
    if not isinstance(op, OpInfo):
        return _from_pytorch_style(op)
    guest = Guest(**{field.name: getattr(op, field.name) for field in dataclasses.fields(op)})
    return _without_torchs_conventions(guest) if op.function else guest


def _without_torchs_conventions(op: OpInfo) -> OpInfo:
    """A function of the user's need not have torch's messages, its promotion or its `out=`."""
    family, errors = op.family, op.family.errors
    if getattr(errors, "func", errors).__module__.startswith("opgrid.") if errors else False:
        family = replace(family, errors=None)
    if isinstance(family, Pointwise):
        family = replace(family, promotes=False)
    takes_out = (
        inspect.isfunction(op.function) and "out" in inspect.signature(op.function).parameters
    )
    return replace(op, family=family, supports_out=op.supports_out and takes_out)


def _from_pytorch_style(theirs: Any) -> OpInfo:
    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        with _seeded_for(op):
            made = list(theirs.sample_inputs("cpu", dtype))
        return (_call(f"sample-{number}", each) for number, each in enumerate(made))

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        with _seeded_for(op):
            made = list(theirs.error_inputs("cpu"))
        for number, each in enumerate(made):
            call = _call(f"error-{number}", each.sample_input)
            yield ErrorInput(call, each.error_type, each.error_regex)

    supported = {
        Lacks.BACKWARD: theirs.supports_autograd,
        Lacks.DOUBLE_BACKWARD: theirs.supports_gradgrad,
        Lacks.FORWARD_AD: theirs.supports_forward_ad,
        # PyTorch's records say nothing of these two.
        Lacks.NESTED_FORWARD_AD: False,
        Lacks.META: False,
    }
    # Older records lack the flag, which on the CPU marks just the `empty` factories.
    arbitrary = getattr(theirs, "has_nondeterministic_output", "empty" in theirs.name)
    return Guest(
        theirs.name,
        variant=theirs.variant_test_name,
        function=None if theirs.op is find_in_torch(theirs.name) else theirs.op,
        family=Family("pytorch", samples=samples, accuracy=_LIKE_ASSERT_CLOSE),
        dtypes=theirs.supported_dtypes("cpu"),
        result=promotion.same if theirs.supports_autograd else promotion.to_bool,
        aliases=tuple(alias.name for alias in theirs.aliases or ()),
        errors=errors if theirs.error_inputs_func else None,
        supports_out=theirs.supports_out,
        lacks=Lacks(sum(lack.value for lack, has in supported.items() if not has)),
        deterministic=not arbitrary,
        sharing=Sharing.MAYBE,
    )


@contextlib.contextmanager
def _seeded_for(op: OpInfo) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(generator_for(op.full_name, "").integers(2**32)))
        yield


def _call(label: str, theirs: Any) -> SampleInput:
    """Samples are made on the CPU, and moved when a test runs."""
    call = SampleInput(label, theirs.input, *theirs.args, **theirs.kwargs)
    call = call.with_kwargs(device=DEVICE) if "device" in call.kwargs else call
    return call.map(lambda tensor: Recipe(lambda rng, dtype, device: tensor.to(device)))
