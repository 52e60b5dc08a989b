"""The check of a transform. Those of `vmap` and of fake tensors are in every run."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import torch

from opgrid.harness.checks.check import Check, Entries, Generated, Role, Suite, only, preferably
from opgrid.harness.checks.transformed import scripts
from opgrid.harness.checks.transformed.batches import in_batches
from opgrid.harness.checks.transformed.inputs import Case, has_inputs, transformed_inputs
from opgrid.harness.checks.transformed.verdicts import check_transformed
from opgrid.harness.execution.sample_runner import fuzzing
from opgrid.harness.transforms import compile, fake, vmap
from opgrid.harness.transforms.transform import Transform
from opgrid.opinfos.core.opinfo import OpInfo

ONE_DTYPE = preferably(only(torch.float32))
_GENERATED = Generated()


def check_of(transform: Transform) -> Check:
    def inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[Case]:
        drawn = _GENERATED.inputs(op, device, dtype, fuzzing()) if _GENERATED.is_for(op) else ()
        return in_batches(transform, op, transformed_inputs(transform, op, device, dtype, drawn))

    return Check(
        transform.name,
        Suite.COMPILE if transform.name == compile.NAME else Suite.TRANSFORMS,
        functools.partial(check_transformed, transform),
        subject=transform.subject,
        entries=Entries.CALLS,
        applies_to=functools.partial(has_inputs, transform),
        inputs=inputs,
        repro=(functools.partial(scripts.transformed, transform),),
        ahead=1 if transform.batch > 1 else Check.ahead,  # a batch holds its results
        role=Role.TRANSFORMED,
        transform=str(transform),
        quick_ops=transform.quick_ops,
    )


CHECKS = tuple(
    replace(check_of(each.TRANSFORM), entries=Entries.OPERATORS, dtypes=ONE_DTYPE, external=False)
    for each in (vmap, fake)
)
