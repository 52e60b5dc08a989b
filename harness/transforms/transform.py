"""The record of a transform: from a callable to a callable that must give the same results."""

import contextlib
import enum
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch

from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.harness.platform.unsupported import Gap, gaps_in, is_fault
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.samples import SampleInput

# What it returns is called with tensors of one set of shapes, dtypes and strides only.
Wrap = Callable[[Function], Function]
# Takes a function of floating tensors, the point, and the cotangents or the direction.
Derivative = Callable[[Callable[..., Tensors], Tensors, Tensors], Tensors]


class Untouched(NotApplicable):
    """A wrapped callable found nothing to transform. A test of such calls alone is skipped."""


class Keeps(enum.Flag):
    """What is the same as in eager mode. Shapes and dtypes always are, and no input changes."""

    NOTHING = 0
    VALUES = enum.auto()
    GRADIENTS = enum.auto()
    ERRORS = enum.auto()  # an error input raises, in any words
    INPLACE = enum.auto()  # an in-place form works on a tensor that the callable has made
    MUTATION = enum.auto()  # and on one of its arguments
    ALIASING = enum.auto()  # a result shares memory with the same input, or with none
    STRIDES = enum.auto()


@dataclass(frozen=True)
class Way:
    """One way to apply a transform, such as with dynamic shapes."""

    wrap: Wrap
    source: str  # the same as an expression for a repro script, with `{}` for the callable
    _: KW_ONLY
    setup: Sequence[str] = ()  # lines that the expression needs
    eager_source: str = "{}"  # what the script holds it against
    # In place of `wrap` for a batch. It raises at once where that would go around the transform.
    whole: Wrap | None = None
    thorough: bool = True  # False: only the results of the ordinary samples
    waives: Keeps = Keeps.NOTHING
    # For a transform that gives derivatives, one of these stands in for the wrapped callable.
    # Its `source` takes the function, the point and the cotangents or the direction.
    gradient: Derivative | None = None
    tangent: Derivative | None = None
    derivative_source: str = ""  # for a way that has results too, and needs `source` for them


@dataclass(frozen=True, eq=False)
class Transform:
    name: str  # of its check
    # By the step that a sample's label gains, which may be empty.
    ways: Callable[[OpInfo, SampleInput], Mapping[str, Way]]
    keeps: Keeps
    _: KW_ONLY
    title: str = ""  # in messages and reports, if not its name
    subject: str  # of its check
    applies_to: Callable[[OpInfo], object] = lambda op: True
    unsupported: str = ""  # a regex of its own words for that, beside torch's usual ones
    quick_ops: Sequence[str] = ()  # as of a check, where each operator is dear
    # Around each batch and each sample, for settings that the backward needs too.
    settings: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    may_detach: bool = False  # as another runtime does; its gradients are then not checked
    batch: int = 1  # how many samples go into one wrapped callable, where wrapping is slow
    # Takes a call of a wrapped callable. If that goes around the transform, says how.
    bypass: Callable[[Callable[[], object]], str] | None = None
    # The same for the backward, from the results of such a call to its tensors.
    backward_bypass: Callable[[Tensors, Sequence[torch.Tensor]], str] = lambda results, inputs: ""
    # In place of the comparison with eager mode and the reference. Takes the wrapped result too.
    judge: Callable[[OpInfo, SampleInput, Any], None] | None = None

    def __str__(self) -> str:
        return self.title or self.name

    def declares_unsupported(self, error: BaseException) -> bool:
        in_own_words = self.unsupported and re.search(
            self.unsupported, f"{type(error).__name__}: {error}"
        )
        return not is_fault(error) and bool(in_own_words or Gap.STATED in gaps_in(error))


@contextlib.contextmanager
def without_logging() -> Iterator[None]:
    """Compilers and exporters log a traceback for each error that they raise."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)


def events_of(call: Callable[[], object]) -> Any:
    """The legacy profiler's, since the newer one writes two lines to stderr each time."""
    profiler = getattr(torch.autograd, "profiler_legacy", torch.autograd.profiler)
    with warnings.catch_warnings(action="ignore"), profiler.profile() as profile:
        call()
    return profile.function_events


def one_way(way: Way) -> Callable[[OpInfo, SampleInput], Mapping[str, Way]]:
    return lambda op, sample: {"": way}


def on_tensors(run: Callable[[Function, Sequence[torch.Tensor]], Any]) -> Wrap:
    """For a transform that takes a function of tensors alone, and those tensors."""

    def wrap(function: Function) -> Function:
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            call = SampleInput("", *args, **kwargs)
            distinct = list({id(x): x for x in call.tensors}.values())

            def of_tensors(*tensors: torch.Tensor) -> Any:
                others = dict(zip(map(id, distinct), tensors, strict=True))
                return call.map(lambda x: others[id(x)]).pass_to(function)

            return run(of_tensors, distinct)

        return wrapped

    return wrap
