"""Operators from outside the database, made fit for the shipped suites."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch

from opgrid.errors import BadInput
from opgrid.harness.checks.kernels.modules import with_module_state
from opgrid.harness.generation.pytorch_ref import reference_of
from opgrid.opinfos.core import promotion
from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.opinfo import Family, Lacks, OpInfo, Sharing, find_in_torch
from opgrid.opinfos.core.pointwise import Pointwise
from opgrid.opinfos.core.recipes import FromTest
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.seeds import global_generators_seeded
from opgrid.opinfos.core.signatures import takes
from opgrid.opinfos.core.tags import OpTag

# About the default of `torch.testing.assert_close`, which PyTorch's samples are written for.
_LIKE_ASSERT_CLOSE = Accuracy(
    ulps=11, half_ulps=2, complex_ulps=16, scale=lambda *args, **kwargs: 8, signed_zeros=False
)


def admitted(entries: Iterable[object], source: str) -> tuple[OpInfo, ...]:
    by_name: dict[str, OpInfo] = {}
    for entry in entries:
        if not is_op_info(entry):
            raise BadInput(f"{source} holds a {type(entry).__name__} where an OpInfo should be")
        op = as_external(entry)
        if isinstance(entry, OpInfo) and not (entry.dtypes or entry.has(OpTag.EXTERNAL)):
            raise BadInput(f"{op.full_name} has no dtypes")
        if by_name.setdefault(op.full_name, op) is not op:
            raise BadInput(f"{source} has two entries named {op.full_name}; give one a variant")
    if not by_name:
        raise BadInput(f"{source} holds no OpInfo")
    return tuple(by_name.values())


def is_op_info(value: object) -> bool:
    """Ours, or one in PyTorch's style."""
    return any(kind.__name__ == "OpInfo" for kind in type(value).__mro__)


def as_external(op: Any) -> OpInfo:
    if not isinstance(op, OpInfo):
        return _from_pytorch_style(op)
    if op.has(OpTag.EXTERNAL):
        return op
    op = replace(op, tags=op.tags | OpTag.EXTERNAL)
    return with_module_state(_without_torchs_conventions(op)) if op.function else op


def _without_torchs_conventions(op: OpInfo) -> OpInfo:
    """A function of the user's need not have torch's messages, its promotion or its `out=`."""
    family, errors = op.family, op.family.errors
    if getattr(errors, "func", errors).__module__.startswith("opgrid.") if errors else False:
        family = replace(family, errors=None)
    if isinstance(family, Pointwise):
        family = replace(family, promotes=False)
    return replace(op, family=family, supports_out=op.supports_out and takes(op.callable, "out"))


def _from_pytorch_style(theirs: Any) -> OpInfo:
    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        with global_generators_seeded(op.full_name):
            made = list(theirs.sample_inputs("cpu", dtype))
        return (_call(f"sample-{number}", each) for number, each in enumerate(made))

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        with global_generators_seeded(op.full_name):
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
    tags = OpTag.EXTERNAL | (OpTag.ARBITRARY_VALUES if arbitrary else OpTag.NONE)
    if getattr(theirs.sample_inputs_func, "__module__", "torch.").startswith("torch."):
        tags |= OpTag.FIXED_DTYPES
    return OpInfo(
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
        tags=tags,
        reference=reference_of(theirs),
        sharing=Sharing.MAYBE,
    )


def _call(label: str, theirs: Any) -> SampleInput:
    call = SampleInput(label, theirs.input, *theirs.args, **theirs.kwargs)
    return call.with_kwargs(device=FromTest.DEVICE) if "device" in call.kwargs else call
