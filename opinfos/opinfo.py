"""The record of what is true of an operator. What is broken where belongs in expectations."""

import enum
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypeAlias

import torch

from opgrid.opinfos import promotion
from opgrid.opinfos.accuracy import Accuracy, Identity
from opgrid.opinfos.draws import Distribution
from opgrid.opinfos.dtypes import Dtypes
from opgrid.opinfos.recipes import ANYWHERE, Domain
from opgrid.opinfos.samples import ErrorInput, SampleInput
from opgrid.opinfos.sparse import Refusal
from opgrid.opinfos.sparse.inputs import sampler_of, sparse_inputs

Function = Callable[..., Any]
Sampler: TypeAlias = "Callable[[OpInfo, torch.dtype], Iterable[SampleInput]]"
ErrorSampler: TypeAlias = "Callable[[OpInfo, torch.dtype], Iterable[ErrorInput]]"
SparseSampler: TypeAlias = "Callable[[OpInfo, torch.dtype, torch.layout], Iterable[SampleInput]]"
Tensors = tuple[torch.Tensor, ...]


class Sharing(enum.Enum):
    """Whether the results use the memory of an input."""

    NEVER = enum.auto()
    ALWAYS = enum.auto()  # a view, or the input itself
    MAYBE = enum.auto()  # torch leaves it open


class Lacks(enum.Flag):
    """What torch refuses for an operator, for some calls at least. Combine them with `|`.

    A refusal that is not declared fails, and so does a declaration that no sample bears out.
    Whatever is not refused must be right. A lack covers those that follow from it.
    """

    NOTHING = 0
    BACKWARD = enum.auto()
    DOUBLE_BACKWARD = enum.auto()
    FORWARD_AD = enum.auto()
    NESTED_FORWARD_AD = enum.auto()
    META = enum.auto()
    DERIVATIVES = BACKWARD | FORWARD_AD


@dataclass(frozen=True, eq=False)
class Family:
    """What operators that are called alike have in common."""

    name: str
    _: KW_ONLY
    samples: Sampler  # small calls with ordinary values, fit for every check
    edge_cases: "Sampler | None" = None  # special values, extreme magnitudes, long inputs
    # Calls past the 32,768 elements at which kernels use threads. `elementwise` needs none.
    large: "Sampler | None" = None
    # All tensors broadcast, and an element of the result depends on theirs at its place alone.
    elementwise: bool = False
    errors: "ErrorSampler | None" = None
    sparse_samples: "SparseSampler | None" = None
    # How many leading arguments are promoted to a common dtype. 0 for factories: no tensor at all.
    operands: int = 1
    accuracy: Accuracy = field(default_factory=Accuracy)
    takes_out: Callable[[SampleInput], bool] = lambda sample: True  # some overloads have no `out=`
    # Whether a variation of a sample still has a result with a meaning. It may be singular now.
    well_posed: Callable[[SampleInput], bool] = lambda sample: True


@dataclass(frozen=True, eq=False, repr=False)
class OpInfo:
    """An operator, named by its path under `torch` or as a method of `Tensor`.

    `samples`, `edge_cases` and `errors` add to those of the family.
    """

    name: str
    _: KW_ONLY
    family: Family
    dtypes: Dtypes
    # The same function on NumPy arrays of higher precision. It never calls the operator.
    reference: Function | None = None
    result: promotion.ResultRule = promotion.same
    accuracy: Accuracy | None = None
    domains: tuple[Domain, ...] = ()  # of each operand in turn
    variant: str = ""  # tells apart entries of one name
    kwargs: Mapping[str, Any] = field(default_factory=dict)  # given to every sample
    function: Function | None = None  # for an operator that is not under `torch`
    # Positions and keywords of the tensors that have no derivative by design, as class weights.
    constants: tuple[int | str, ...] = ()
    aliases: tuple[str, ...] = ()
    self_position: int = 0  # of the argument that the method and the in-place form take as `self`
    supports_out: bool = True
    lacks: Lacks = Lacks.NOTHING
    sharing: Sharing | Callable[[SampleInput], Sharing] = Sharing.NEVER
    # False where the layout of the tensors is refused or changes the meaning, as for `view`.
    takes_memory: Callable[[SampleInput], bool] = lambda sample: True
    # Those of the result, for the calls in which torch documents them.
    strides: Callable[[SampleInput], tuple[int, ...] | None] | None = None
    deterministic: bool = True  # if not, as for `empty_like`, only dtypes and shapes are compared
    # Where several results are right, as for an index among ties: maps each of them to one and
    # the same, and a wrong one to something else. The reference returns that one.
    canonical: Callable[[SampleInput, Tensors], Tensors] | None = None
    # For a decomposition: takes its results as arrays, then the reference's arguments, and yields
    # what must hold. Any results that satisfy it are right, if they have the reference's shapes.
    identities: Callable[..., Iterable[Identity]] | None = None
    # Takes the operator, then its arguments, and is differentiated in its place: it keeps an input
    # Hermitian under any step, or takes the arbitrary phase out of a result.
    differentiated: Function | None = None
    distribution: Distribution | None = None  # of a random operator, whose reference gives shapes
    samples: "Sampler | None" = None
    edge_cases: "Sampler | None" = None
    errors: "ErrorSampler | None" = None
    layouts: tuple[torch.layout, ...] = ()  # the sparse ones
    supports_strided: bool = True
    sparse_samples: "SparseSampler | None" = None  # in place of the family's
    sparse_result: Callable[[SampleInput], torch.layout] | None = None  # the result's layout
    dense_equivalent: Function | None = None  # stands in for the op on dense twins
    refusals: tuple[Refusal, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtypes", frozenset(self.dtypes))
        object.__setattr__(
            self, "sparse_samples", self.sparse_samples or self.family.sparse_samples
        )
        if self.layouts and not sampler_of(self):
            raise ValueError(f"{self.name} has layouts, but no sparse_samples")

    def __repr__(self) -> str:
        return f"OpInfo({self.full_name!r})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.callable(*args, **kwargs)

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.variant}" if self.variant else self.name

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
        if inspect.isfunction(function) and "inplace" in inspect.signature(function).parameters:
            forms["inplace=True"] = functools.partial(function, inplace=True)
        return forms

    @property
    def has_reference(self) -> bool:
        """Whether something that is independent of torch says what the result must be."""
        return self.reference is not None or self.distribution is not None

    @property
    def has_error_inputs(self) -> bool:
        return bool(self.errors or self.family.errors)

    @property
    def bound(self) -> Accuracy:
        return self.accuracy or self.family.accuracy

    def for_derivatives(self) -> "OpInfo":
        if self.differentiated is None:
            return self
        function = functools.partial(self.differentiated, self.callable)
        return replace(self, function=function, differentiated=None)

    def result_dtypes(self, dtype: torch.dtype) -> tuple[torch.dtype, ...]:
        """Of each output, for operands of `dtype`."""
        dtypes = self.result(dtype)
        return dtypes if isinstance(dtypes, tuple) else (dtypes,)

    def domain(self, operand: int = 0) -> Domain:
        return self.domains[operand] if operand < len(self.domains) else ANYWHERE

    def variables(self, sample: SampleInput) -> list[int]:
        """The places in `sample.tensors` of those that are not `constants`."""
        arguments = (*enumerate(sample.positional), *sample.kwargs.items())
        keys = [key for key, value in arguments for _ in SampleInput("", value).tensors]
        return [place for place, key in enumerate(keys) if key not in self.constants]

    def sample_inputs(self, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
        """Small calls with ordinary values."""
        return self._build_all(device, dtype, self.family.samples, self.samples)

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
                yield replace(error, sample=self._build(error.sample, device, dtype))

    def sparse_inputs(
        self, device: str, dtype: torch.dtype, layout: torch.layout
    ) -> Iterator[SampleInput | ErrorInput]:
        """Calls with sparse operands. One that torch is known to refuse is an error input."""
        return sparse_inputs(self, device, dtype, layout)

    def _build_all(
        self, device: str, dtype: torch.dtype, *samplers: "Sampler | None"
    ) -> Iterator[SampleInput]:
        for sampler in filter(None, samplers):
            for sample in sampler(self, dtype):
                yield self._build(sample, device, dtype)

    def _build(self, sample: SampleInput, device: str, dtype: torch.dtype) -> SampleInput:
        if self.kwargs:
            sample = sample.with_kwargs(**{**self.kwargs, **sample.kwargs})
        return sample.build(self.full_name, device, dtype)


def find_in_torch(path: str) -> Function | None:
    found: Any = torch
    for part in path.split("."):
        found = getattr(found, part, None)
    return found if callable(found) else None
