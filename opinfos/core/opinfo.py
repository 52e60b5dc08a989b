"""The record of what is true of an operator. What is broken where belongs in expectations."""

import enum
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import torch

from opgrid.opinfos.core import promotion, sample_store, tolerances
from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.distributions import Distribution
from opgrid.opinfos.core.dtypes import EVERY_TYPE, Dtypes
from opgrid.opinfos.core.examples import Examples, example_samples
from opgrid.opinfos.core.oracles import (
    ByDistribution,
    ByIdentities,
    ByShape,
    ByValues,
    Canonical,
    Identity,
    Oracle,
)
from opgrid.opinfos.core.pytrees import leaves
from opgrid.opinfos.core.recipes import ANYWHERE, Domain
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag
from opgrid.opinfos.core.signatures import takes
from opgrid.opinfos.core.sparse_rules import DEFAULT_RULES, SparseRules, error_for
from opgrid.opinfos.core.tags import OpTag

Function = Callable[..., Any]
Sampler = Callable[["OpInfo", torch.dtype], Iterable[SampleInput]]
ErrorSampler = Callable[["OpInfo", torch.dtype], Iterable[ErrorInput]]
SparseSampler = Callable[["OpInfo", torch.dtype, torch.layout], Iterable[SampleInput]]
RealSizes = Mapping[str, Mapping[str, Any]]


class Sharing(enum.Enum):
    """Whether the results use the memory of an input."""

    NEVER = enum.auto()
    ALWAYS = enum.auto()  # a view, or the input itself
    MAYBE = enum.auto()  # torch leaves it open


class Lacks(enum.Flag):
    """What is unsupported for an operator, for some calls at least. Combine them with `|`.

    An undeclared gap fails, and so does a declaration that no sample bears out.
    Whatever does not raise must be right. A lack covers those that follow from it.
    """

    NOTHING = 0
    BACKWARD = enum.auto()
    DOUBLE_BACKWARD = enum.auto()
    FORWARD_AD = enum.auto()
    NESTED_FORWARD_AD = enum.auto()
    META = enum.auto()
    DERIVATIVES = BACKWARD | FORWARD_AD


class NotInBuild(RuntimeError):
    """An entry's function needs an optional part of torch. The sample is then not checked."""


@dataclass(frozen=True, eq=False)
class ValidCalls:
    """A description of all the calls that an operator takes. `choices.py` has its words."""

    draw: Callable[["OpInfo", Choices], SampleInput]
    # By label, the choices that make a call of a real model, or one with large counts.
    real_sizes: RealSizes = field(default_factory=dict)
    beside_long: int = 2  # the other sizes of a call in which one is very long


def _always(sample: SampleInput) -> bool:
    return True


@dataclass(frozen=True, eq=False)
class Family:
    """What operators that are called alike have in common."""

    name: str  # for listings only
    _: KW_ONLY
    samples: Sampler  # small calls with ordinary values, fit for every check
    edge_cases: Sampler | None = None  # special values, extreme magnitudes, long inputs
    # Calls past the 32,768 elements at which kernels use threads. `elementwise` needs none.
    large: Sampler | None = None
    valid_calls: ValidCalls | None = None
    # All tensors broadcast, and an element of the result depends on theirs at its position alone.
    elementwise: bool = False
    errors: ErrorSampler | None = None
    sparse_samples: SparseSampler | None = None
    # How many leading arguments are promoted to a common dtype. 0 for factories: no tensor at all.
    operands: int = 1
    accuracy: Accuracy = field(default_factory=Accuracy)
    takes_out: Callable[[SampleInput], bool] = _always  # some overloads have no `out=`
    # Whether a variation of a sample still has a result with a meaning. It may be singular now.
    well_posed: Callable[[SampleInput], bool] = _always
    tags: OpTag = OpTag.NONE


def _no_samples(op: "OpInfo", dtype: torch.dtype) -> Iterable[SampleInput]:
    return ()


_NO_FAMILY = Family("examples", samples=_no_samples)


@dataclass(frozen=True, kw_only=True)
class Strides:
    # False where the strides of the tensors are unsupported or change the meaning, as for `view`.
    accepted: Callable[[SampleInput], bool] = _always
    # For the calls in which torch documents them.
    of_result: Callable[[SampleInput], tuple[int, ...] | None] | None = None

    @property
    def are_free(self) -> bool:
        return self.accepted is _always


@dataclass(frozen=True, kw_only=True)
class Forms:
    """The ways to call an operator that do not follow from its name."""

    self_position: int = 0  # of the argument that the method and the in-place form take as `self`
    operator: Function | None = None  # Python's, from the module `operator`


@dataclass(frozen=True, eq=False, repr=False)
class OpInfo:
    """An operator, named by its path under `torch` or as a method of `Tensor`.

    `examples`, `samples`, `edge_cases` and `errors` add to what the family has, if there is one.
    `valid_calls` replaces its own.
    """

    name: str
    _: KW_ONLY
    variant: str = ""  # tells apart entries of one name
    tags: OpTag = OpTag.NONE

    # How it is called.
    function: Function | None = None  # for an operator that is not under `torch`
    kwargs: Mapping[str, Any] = field(default_factory=dict)  # given to every sample
    aliases: tuple[str, ...] = ()
    supports_out: bool = True
    forms: Forms = Forms()

    # On what.
    family: Family = _NO_FAMILY
    dtypes: Dtypes
    devices: tuple[str, ...] = ()  # if torch has it for some types only
    examples: Examples | None = None  # plain calls, for a dtype or for all
    domains: tuple[Domain, ...] = ()  # of each operand in turn
    samples: Sampler | None = None
    edge_cases: Sampler | None = None
    errors: ErrorSampler | None = None
    valid_calls: ValidCalls | None = None
    layouts: tuple[torch.layout, ...] = ()  # the sparse ones
    sparse: SparseRules = DEFAULT_RULES
    jagged: Sampler | None = None  # its calls with nested tensors, from `ops/nested/`

    # What it returns. The reference is the same function on NumPy arrays of higher precision, and
    # never calls the operator. One of the last three may choose another `oracle` than its values.
    result: promotion.ResultRule = promotion.same
    sharing: Sharing | Callable[[SampleInput], Sharing] = Sharing.NEVER
    strides: Strides = Strides()
    reference: Function | None = None
    accuracy: Accuracy | None = None
    canonical: Canonical | None = None
    identities: Callable[..., Iterable[Identity]] | None = None
    distribution: Distribution | None = None

    # A kernel has the same function in plain torch instead. That gives its gradients and its bound
    # too, and it gets checks of its own.
    torch_reference: Function | None = None
    tolerance: tolerances.Tolerances | None = None  # in place of that bound
    mutates: tuple[int | str, ...] = ()  # the positions and keywords that it writes to

    # Its derivatives.
    lacks: Lacks = Lacks.NOTHING
    constants: tuple[int | str, ...] = ()  # the positions and keywords that have none by design
    # Takes the operator, then its arguments, and is differentiated in its place: it keeps an input
    # Hermitian under any step, or takes the arbitrary phase out of a result.
    differentiated: Function | None = None

    def __post_init__(self) -> None:
        if isinstance(self.dtypes, Iterable):
            object.__setattr__(self, "dtypes", frozenset(self.dtypes))
        if flaw := _misgiven(self):
            raise TypeError(f"{self.name}: {flaw}")
        for name in ("mutates", "constants"):
            keys = getattr(self, name)
            object.__setattr__(self, name, (keys,) if isinstance(keys, int | str) else tuple(keys))
        if isinstance(self.examples, Iterator):
            object.__setattr__(self, "examples", list(self.examples))
        if not self.has_family and self.examples is None and self.samples is None:
            raise TypeError(f"{self.name}: give it examples, or a family")
        if self.is_kernel and self.reference:
            raise ValueError(f"{self.name}: give one of reference and torch_reference")
        if self.is_kernel and self.torch_reference is self.function:
            raise ValueError(f"{self.name}: its torch_reference is the function under test")
        if not self.is_kernel and (self.mutates or self.tolerance is not None):
            raise ValueError(f"{self.name}: mutates and tolerance need a torch_reference")
        tolerances.by_dtype(self.name, self.tolerance, self.dtypes)
        if sum(map(bool, (self.canonical, self.identities, self.distribution))) > 1:
            raise ValueError(f"{self.name}: give one of canonical, identities and distribution")
        if self.layouts and not self.sparse_sampler:
            raise ValueError(f"{self.name} has layouts, but its family has no sparse_samples")

    def __repr__(self) -> str:
        return f"OpInfo({self.full_name!r})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.callable(*args, **kwargs)

    @functools.cached_property
    def full_name(self) -> str:
        return f"{self.name}.{self.variant}" if self.variant else self.name

    def has(self, tag: OpTag) -> bool:
        return tag in self._all_tags

    @property
    def has_family(self) -> bool:
        return self.family is not _NO_FAMILY

    def is_for(self, device_type: str) -> bool:
        return not self.devices or device_type in self.devices

    @functools.cached_property
    def _all_tags(self) -> frozenset[OpTag]:
        return frozenset(self.tags | self.family.tags)

    @functools.cached_property
    def oracle(self) -> Oracle:
        if self.identities:
            return ByIdentities(self.identities)
        if self.distribution:
            return ByDistribution(self.distribution)
        if self.has(OpTag.ARBITRARY_VALUES):
            return ByShape()
        return ByValues(self.canonical) if self.canonical else ByValues()

    @functools.cached_property
    def deterministic(self) -> bool:
        return isinstance(self.oracle, ByValues | ByIdentities)

    @functools.cached_property
    def callable(self) -> Function:
        found = self.function or find_in_torch(self.name) or self.method
        if found is None:
            raise LookupError(f"torch {torch.__version__} has no {self.name}")
        return found

    @property
    def method(self) -> Function | None:
        return None if self.function else find_in_torch(f"Tensor.{self.name}")

    @property
    def inplace(self) -> Function | None:
        """The first of the in-place forms. Like the method, it takes `self` first."""
        return next(iter(self.inplace_forms.values()), None)

    @functools.cached_property
    def inplace_forms(self) -> dict[str, Function]:
        paths: tuple[str, ...] = () if self.function else (f"Tensor.{self.name}_", f"{self.name}_")
        if self.name.endswith("_") and not self.name.endswith("__"):
            paths = (f"Tensor.{self.name}",)  # and `function` is a twin that writes to a copy
        forms = {path: form for path in paths if (form := find_in_torch(path))}
        function = self.function or find_in_torch(self.name)
        if inspect.isfunction(function) and takes(function, "inplace"):
            forms["inplace=True"] = functools.partial(function, inplace=True)
        return forms

    def as_method(self, sample: SampleInput) -> SampleInput:
        """The same call with `self` first."""
        rest = list(sample.positional)
        return sample.with_args(rest.pop(self.forms.self_position), *rest)

    @property
    def has_reference(self) -> bool:
        """Whether something that is independent of the operator says what the result must be."""
        return self.reference is not None or self.distribution is not None or self.is_kernel

    @property
    def is_kernel(self) -> bool:
        return self.torch_reference is not None

    @property
    def has_error_inputs(self) -> bool:
        return bool(self.errors or self.family.errors)

    @property
    def bound(self) -> Accuracy:
        return self.accuracy or self.family.accuracy

    @property
    def description(self) -> ValidCalls | None:
        return None if self.sparse.only else self.valid_calls or self.family.valid_calls

    @property
    def all_layouts(self) -> tuple[torch.layout, ...]:
        """The first is that of the checks that name none."""
        if self.has(OpTag.JAGGED):
            return (torch.jagged,)
        return (torch.strided, *self.layouts, *[torch.jagged] * bool(self.jagged))

    @property
    def sparse_sampler(self) -> SparseSampler | None:
        return self.sparse.samples or self.family.sparse_samples

    def for_derivatives(self) -> "OpInfo":
        if self.differentiated is None:
            return self
        function = functools.partial(self.differentiated, self.callable)
        return replace(self, function=function, reference=None, differentiated=None)

    def result_dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        """Of each output, for operands of `dtype`."""
        dtypes = self.result(dtype)
        return dtypes if isinstance(dtypes, tuple) else (dtypes,)

    def domain(self, operand: int = 0) -> Domain:
        return self.domains[operand] if operand < len(self.domains) else ANYWHERE

    def variables(self, sample: SampleInput) -> list[int]:
        """The positions in `sample.tensors` of those that are not `constants`."""
        arguments = (*enumerate(sample.positional), *sample.kwargs.items())
        keys = [key for key, value in arguments for _ in leaves([value], torch.Tensor)]
        return [position for position, key in enumerate(keys) if key not in self.constants]

    def sample_inputs(self, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
        """Small calls with ordinary values."""
        return self._build_all(device, dtype, self.family.samples, _examples, self.samples)

    def reference_inputs(self, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
        """The sample inputs, then the edge cases."""
        return itertools.chain(self.sample_inputs(device, dtype), self.edge_inputs(device, dtype))

    def edge_inputs(self, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
        return self._build_all(device, dtype, self.family.edge_cases, self.edge_cases)

    def large_inputs(self, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
        return self._build_all(device, dtype, self.family.large)

    def error_inputs(self, device: str, dtype: torch.dtype) -> Iterator[ErrorInput]:
        for errors in filter(None, (self.family.errors, self.errors)):
            for error in errors(self, dtype):
                # A plain tensor of a dtype that the op lacks is what makes the call an error.
                if (sample := self.build(error.sample, device, dtype, self.dtypes)).fits(device):
                    yield replace(error, sample=sample)

    def sparse_inputs(
        self, device: str, dtype: torch.dtype, layout: torch.layout, only: tuple[str, ...] = ()
    ) -> Iterator[SampleInput | ErrorInput]:
        """Calls with sparse operands. One that torch is known to reject is an error input.

        They have the structures `only`, or else any but the one that is large enough for threads.
        """
        sampler = self.sparse_sampler
        for described in sampler(self, dtype, layout) if sampler and layout in self.layouts else ():
            structure = described.tags[0] if described.tags else ""
            if structure in only if only else structure != Tag.THREADED:
                sample = self.build(described, device, dtype)
                yield error_for(self.sparse.errors, sample) or sample

    def _build_all(
        self, device: str, dtype: torch.dtype, *samplers: Sampler | None
    ) -> Iterator[SampleInput]:
        for sampler in filter(None, samplers):
            builders = self._builders(sampler, device, dtype)
            samples = sample_store.built(self, (sampler, device, dtype), builders)
            yield from (sample for sample in samples if sample.fits(device))

    def _builders(
        self, sampler: Sampler, device: str, dtype: torch.dtype
    ) -> Iterator[sample_store.Builder]:
        for sample in sampler(self, dtype):
            yield functools.partial(self.build, sample, device, dtype)

    def build(
        self, sample: SampleInput, device: str, dtype: torch.dtype, replaceable: Dtypes = EVERY_TYPE
    ) -> SampleInput:
        # An example that names its dtype, as for the result of a dequantisation, has used it.
        if self.has(OpTag.FIXED_DTYPES) or (self.examples is not None and dtype in sample.dtypes):
            replaceable = frozenset()
        if self.kwargs:
            sample = sample.with_kwargs(**{**self.kwargs, **sample.kwargs})
        return sample.build(self.full_name, device, dtype, replaceable)


def _examples(op: OpInfo, dtype: torch.dtype) -> Iterable[SampleInput]:
    if op.examples is None:
        return ()
    return example_samples(op.full_name, op.examples, dtype, op.dtypes)


def _misgiven(op: OpInfo) -> str:
    """What is wrong, of the fields that are easily given in another form."""
    if not (isinstance(op.dtypes, frozenset) and _are_dtypes(op.dtypes)):
        return "dtypes should be a list of torch's, such as [torch.float32]"
    if not isinstance(op.domains, tuple | list):
        return "domains should be a tuple, with a Domain for each operand"
    if not isinstance(op.family, Family):
        return "family should be a Family, such as opgrid.unary"
    if not (op.accuracy is None or isinstance(op.accuracy, Accuracy)):
        return "accuracy should be an Accuracy"
    for sampler in (op.samples, op.edge_cases, op.errors):
        if not (sampler is None or callable(sampler)):
            return "samples, edge_cases and errors should be functions of the op and a dtype"
    return ""


@functools.cache
def _are_dtypes(values: frozenset[object]) -> bool:
    return all(isinstance(each, torch.dtype) for each in values)


def find_in_torch(path: str) -> Function | None:
    found: Any = torch
    for part in path.split("."):
        found = getattr(found, part, None)
    return found if callable(found) else None
