"""Under `torch.autocast`, a call is that on inputs cast to the dtype that torch's manual states.

An operator on no list is untouched, unless it is made of some that are. A profile of the call shows
those, and only the private `has_kernel_for_dispatch_key` tells a composite from a kernel.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from opgrid.harness.comparison.results import (
    assert_agree,
    assert_forms,
    assert_results,
    identical,
    outputs,
)
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult
from opgrid.harness.transforms.autocast_lists import LISTS, Policy
from opgrid.harness.transforms.transform import Keeps, Transform, Way, events_of
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.oracles import ByValues, Tensors
from opgrid.opinfos.core.samples import SampleInput

__tracebackhide__ = True

_WHAT = "the result under autocast"
_ON_THE_LISTS_AS = {"cross_entropy": "cross_entropy_loss", "grid_sample": "grid_sampler"}
_PADDINGS = {"reflect": "reflection", "replicate": "replication"}
_BANNED = "unsafe to autocast"  # as documented for binary_cross_entropy on CUDA


def _policy(op: OpInfo, call: SampleInput) -> Policy | None:
    name = op.name.removeprefix("nn.functional.").replace(".", "_")
    if name == "pad":
        arguments = dict(zip(("pad", "mode"), call.args, strict=False)) | dict(call.kwargs)
        name = f"{_PADDINGS.get(arguments.get('mode', ''))}_pad{len(arguments['pad']) // 2}d"
    listed = LISTS.get(call.device.type, {})
    return listed.get(name) or listed.get(_ON_THE_LISTS_AS.get(name, ""))


def _eligible(call: SampleInput) -> list[int]:
    """Positions in its tensors."""
    return [
        position
        for position, x in enumerate(call.tensors)
        if x.is_floating_point() and x.dtype != torch.float64 and x.device == call.device
    ]


def _lower(call: SampleInput) -> torch.dtype:
    return torch.get_autocast_dtype(call.device.type)


def _cast(call: SampleInput, positions: Sequence[int], dtype: torch.dtype) -> SampleInput:
    chosen = {id(call.tensors[i]): call.tensors[i].to(dtype) for i in positions}
    return call.map(lambda x: chosen.get(id(x), x))


def _by_policy(policy: Policy | None, call: SampleInput) -> SampleInput:
    eligible = _eligible(call)
    if policy is None or call.kwargs.get("dtype"):
        return call
    is_low = all(call.tensors[i].dtype == _lower(call) for i in eligible)
    lowers = policy is Policy.LOWER or (policy is Policy.WIDEST and is_low)
    return _cast(call, eligible, _lower(call) if lowers else torch.float32)


def _eagerly(op: OpInfo, call: SampleInput) -> Any:
    try:
        return call.copied().pass_to(op)
    except Exception:
        raise NotApplicable from None  # such as a mix of dtypes that nothing promises to mend


@dataclass(frozen=True)
class _Autocasting:
    op: OpInfo
    lowered: Sequence[int]  # these tensors arrive in the lower dtype, as from an earlier layer

    def given(self, call: SampleInput) -> SampleInput:
        return _cast(call, self.lowered, _lower(call))

    def wrap(self, function: Function) -> Function:
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            call = SampleInput("", *args, **kwargs)
            if call.device.type not in LISTS:
                raise NotImplementedError(f"opgrid has no autocast lists for {call.device.type}")
            call = self.given(call)
            try:
                with torch.autocast(call.device.type):
                    return call.pass_to(function)
            except Exception as error:
                if _BANNED in str(error):
                    raise
                _eagerly(self.op, _by_policy(_policy(self.op, call), call))
                # Even if it says "not implemented": autocast has chosen that dtype.
                said = f"{type(error).__name__}: {error}".partition("\n")[0]
                raise WrongResult(f"under autocast it raised {said}", kind="error") from error

        return wrapped

    def way(self, sample: SampleInput) -> Way:
        given = self.given(sample) if sample.device.type in LISTS else sample
        stated = _by_policy(_policy(self.op, sample), given)
        autocast = f"torch.autocast({sample.device.type!r})({{}})"
        return Way(
            self.wrap,
            _casting_source(autocast, sample, given),
            thorough=not self.lowered,
            eager_source=_casting_source("{}", sample, stated),
        )


def _casting_source(function: str, sample: SampleInput, cast: SampleInput) -> str:
    distinct = {id(x): (x, y) for x, y in zip(sample.tensors, cast.tensors, strict=True)}
    arguments = (
        f"a[{i}]" + f".to({y.dtype})" * (x.dtype != y.dtype)
        for i, (x, y) in enumerate(distinct.values())
    )
    return f"(lambda *a: {function}({', '.join(arguments)}))"


def _autocastings(op: OpInfo, sample: SampleInput) -> dict[str, _Autocasting]:
    found, eligible = {"": _Autocasting(op, ())}, _eligible(sample)
    if sample.device.type not in LISTS or not eligible:
        return found
    is_listed = _policy(op, sample) is not None
    if is_listed or _lower(sample) in op.dtypes:
        found["lower"] = _Autocasting(op, eligible)
    if is_listed and len(eligible) > 1:
        found["first-lower"] = _Autocasting(op, eligible[:1])
        found["others-lower"] = _Autocasting(op, eligible[1:])
    return found


def _ways(op: OpInfo, sample: SampleInput) -> dict[str, Way]:
    return {name: each.way(sample) for name, each in _autocastings(op, sample).items()}


def _judge(op: OpInfo, sample: SampleInput, result: Any) -> None:
    autocastings = _autocastings(op, sample)
    name = next((name for name in autocastings if f"way={name}" in sample.tags), "")
    given = autocastings[name].given(sample)
    policy = _policy(op, given)
    stated = _by_policy(policy, given)
    expected = _eagerly(op, stated)
    if _are_identical(result, expected):
        return
    if policy and op.function:  # which may have steps of its own before the listed one
        assert_forms(result, [(tuple(x.shape), x.dtype) for x in outputs(expected)], _WHAT)
        _assert_composite(op, given, {policy}, result, expected)
    elif policy is None and (parts := _policies_of_parts(op, given)):
        _assert_composite(op, given, parts, result, expected)
    else:
        _assert_result(op, stated, result, outputs(expected))


def _are_identical(result: Any, expected: Any) -> bool:
    results, others = outputs(result), outputs(expected)
    return len(results) == len(others) and all(
        (x.shape, x.dtype) == (y.shape, y.dtype) and identical(x, y)
        for x, y in zip(results, others, strict=True)
    )


def _assert_result(op: OpInfo, call: SampleInput, result: Any, eager: Tensors) -> None:
    """In the dtypes of `eager`."""
    has_own = op.reference and not isinstance(op.reference, reference.ForeignReference)
    if has_own and isinstance(op.oracle, ByValues):
        expected = zip(reference.expected_values(op, call), (x.dtype for x in eager), strict=True)
        assert_results(op, call, result, list(expected), _WHAT)
    else:
        assert_agree(op, call, result, eager, _WHAT)


def _assert_composite(
    op: OpInfo, given: SampleInput, parts: set[Policy], result: Any, eager: Any
) -> None:
    """It may have the dtype of any part, and has the bound for the coarsest dtype in the call."""
    lower = _lower(given)
    has_lower = Policy.LOWER in parts or any(x.dtype == lower for x in given.tensors)
    coarsest = lower if has_lower else torch.float32

    def coarse(each: Any) -> Tensors:
        return tuple(
            x.to(coarsest) if x.dtype in (torch.float32, lower) else x for x in outputs(each)
        )

    for policy in parts:
        with contextlib.suppress(NotApplicable):
            if _are_identical(result, _eagerly(op, _by_policy(policy, given))):
                return
    bound = op.bound
    if lower not in op.dtypes:  # as many of its ULPs as there are of float32's
        bound = replace(bound, half_ulps=bound.at(given, 0).ulps)
    # The part that rounds may come first, or after others that cancel.
    try:
        strict = replace(op, accuracy=replace(bound, findings=None))
        _assert_result(strict, given, coarse(result), coarse(eager))
    except WrongResult:
        rounded = _cast(given, _eligible(given), coarsest)
        _assert_result(replace(op, accuracy=bound), rounded, coarse(result), coarse(eager))


def _policies_of_parts(op: OpInfo, call: SampleInput) -> set[Policy]:
    listed, copy = LISTS[call.device.type], call.copied()
    events = events_of(lambda: copy.pass_to(op))

    def policies(event: Any) -> Iterator[Policy]:
        name = event.name.removeprefix("aten::")
        if name in listed:
            yield listed[name]
        elif _is_composite(name):
            for child in event.cpu_children:
                yield from policies(child)

    return {x for event in events if not event.cpu_parent for x in policies(event)}


@functools.cache
def _is_composite(name: str) -> bool:
    """What a kernel calls is its own affair, and must not come under autocast."""
    packet, key = getattr(torch.ops.aten, name, None), torch.DispatchKey.CompositeImplicitAutograd
    overloads = (getattr(packet, each) for each in packet.overloads()) if packet else ()
    known = (x for x in overloads if torch._C._dispatch_has_kernel(x.name()))
    return not packet or any(x.has_kernel_for_dispatch_key(key) for x in known)


TRANSFORM = Transform(
    "autocast",
    _ways,
    Keeps.VALUES,
    subject="results under autocast",
    applies_to=lambda op: not op.is_kernel,  # which may have a rule of its own
    unsupported=_BANNED,
    judge=_judge,
)
