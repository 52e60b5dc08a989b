"""The record of a check: all that the generator, profiles, `--quick` and repro scripts know of it."""

import contextlib
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch

from opgrid.harness.checks.settings import default_dtype
from opgrid.harness.execution.sample_runner import SampleRunner, run_check
from opgrid.harness.platform import switches
from opgrid.harness.platform.devices import Device, device_named
from opgrid.harness.repro.templates import ReproTemplate
from opgrid.opinfos.core.dtypes import ALL_TYPES, DOUBLES, Dtypes, in_order
from opgrid.opinfos.core.layouts import full_layout_name
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.generated import Fuzzing, systematic_inputs

__tracebackhide__ = True

Predicate = Callable[[OpInfo], object]

_SINGLE = {torch.float64: torch.float32, torch.complex128: torch.complex64}


class Suite(enum.Enum):
    """A file of `suites/` and a class in it. With a check's name they make the ids of its tests."""

    COMMON = "test_ops.py", "TestCommon"
    RESULTS = "test_results.py", "TestResults"
    GRADIENTS = "test_gradients.py", "TestGradients"
    IMAGE_GRADIENTS = "test_image_gradients.py", "TestImageGradients"
    LARGE_GRADIENTS = "test_large_gradients.py", "TestLargeGradients"
    LINALG = "test_linalg.py", "TestLinalg"
    RANDOM = "test_random.py", "TestRandom"
    PROMOTION = "test_type_promotion.py", "TestTypePromotion"
    SPARSE = "test_sparse.py", "TestSparse"
    UNARY_COO = "test_sparse.py", "TestSparseUnaryUfuncs"
    UNARY_COMPRESSED = "test_sparse.py", "TestSparseCompressedUnaryUfuncs"
    UNARY_CSR = "test_sparse.py", "TestSparseCSRUnaryUfuncs"
    LIBRARY = "test_library.py", "TestLibrary"
    KERNELS = "test_kernels.py", "TestKernels"
    COMPONENTS = "test_components.py", "TestComponents"
    SIZES = "test_sizes.py", "TestSizes"
    HUGE = "test_huge.py", "TestHuge"
    TRANSFORMS = "test_transforms.py", "TestTransforms"
    COMPILE = "test_compile.py", "TestCompile"

    def __init__(self, file: str, class_name: str) -> None:
        self.file, self.class_name = file, class_name


class Role(enum.Enum):
    # The operator's own result. `--quick` takes float32, and a profile excuses no missing kernel.
    VALUES = enum.auto()
    # What the entry declares for the CPU. A profile makes its own declarations.
    DECLARATIONS = enum.auto()
    # The CPU computes these too for a device without float64,
    DERIVATIVES = enum.auto()
    # and these for one on which bad values assert.
    BAD_CALLS = enum.auto()
    # Held against eager mode. It has one dtype unless `--dtype` asks for others.
    TRANSFORMED = enum.auto()


class Entries(enum.Flag):
    OPERATORS = enum.auto()
    KERNELS = enum.auto()  # those with a `torch_reference`
    COMPONENTS = enum.auto()  # those with that tag
    DATABASE = OPERATORS | COMPONENTS
    CALLS = OPERATORS | KERNELS
    ALL = DATABASE | KERNELS

    @classmethod
    def of(cls, op: OpInfo) -> "Entries":
        if op.is_kernel:
            return cls.KERNELS
        return cls.COMPONENTS if op.has(OpTag.COMPONENT) else cls.OPERATORS


class Subject(enum.StrEnum):
    """Those that an operator may have no test of."""

    VALUES = "values"
    GRADIENTS = "gradients"
    SECOND_ORDER = "second-order gradients"
    SPARSE_GRADIENTS = "sparse gradients"
    MIXED_DTYPES = "mixed dtypes"


@dataclass(frozen=True)
class Generated:
    """The samples that a check gets from an op's description of its valid calls.

    It gets those of `--fuzz`. In the dtypes `systematic` it always gets a few of them, and
    every pair of options, each rank, and each size at 1.
    """

    systematic: Dtypes = frozenset()
    special_values: bool = True  # False for derivatives, which ties and NaN leave undefined

    def is_for(self, op: OpInfo) -> bool:
        return op.description is not None

    def inputs(
        self, op: OpInfo, device: str, dtype: torch.dtype, fuzzing: Fuzzing
    ) -> Iterator[SampleInput]:
        wanted = bool(self.systematic) and dtype in (self.systematic & op.dtypes or op.dtypes)
        fixed = systematic_inputs(op, device, dtype) if wanted and not fuzzing.is_exclusive else ()
        fuzzed = fuzzing.inputs(op, device, dtype, by_default=wanted)
        for sample in itertools.chain(fixed, fuzzed):
            if self.special_values or Tag.SPECIAL_VALUES not in sample.tags:
                yield sample


FUZZED = Generated()
FUZZED_SMOOTH = Generated(special_values=False)


@dataclass(frozen=True, eq=False)
class Check:
    name: str  # `check` in an expectation
    suite: Suite
    function: Callable[..., None]  # takes the op and a sample
    _: KW_ONLY
    subject: str = ""  # a plural, for "… not checked"
    entries: Entries = Entries.OPERATORS
    applies_to: Predicate = lambda op: True
    on_device: Callable[[Device, OpInfo], object] = lambda device, op: True
    # Takes the op and the device, then the dtype and the layout if the test has them. Without
    # `inputs`, the function is called once and takes those itself.
    inputs: Callable[..., Iterable[Any]] | None = OpInfo.sample_inputs
    generated: Generated | None = None
    repro: tuple[ReproTemplate, ...] = ()  # tried before those that suit any check
    ahead: int = 64  # how many samples are built at once
    shrinks: bool = True  # False where cutting a sample down would break what it relies on

    dtypes: Dtypes | Callable[[OpInfo], Dtypes] | None = None  # by default, all of the op's
    per_dtype: bool = True
    per_default_dtype: bool = False  # a test under float32 and one under float64
    layouts: tuple[torch.layout, ...] = ()  # other than strided, with a test for each
    in_layout: Callable[[OpInfo, torch.layout], object] = lambda op, layout: True
    names_layout: bool = True
    strided: bool = True  # needs the op's strided samples, unless it has `layouts`

    serial: bool = False  # runs while no other test does
    early: bool = False  # may take most of a gigabyte, so it runs before its process has grown
    role: Role | None = None
    transform: str = ""  # for the reports
    always_quick: Predicate = lambda op: False
    quick_ops: Sequence[str] = ()  # the only ones of torch's that `--quick` takes, if any are named
    external: bool = True  # False for conventions of torch that a user's operator need not keep

    def is_for(self, op: OpInfo) -> bool:
        if Entries.of(op) not in self.entries:
            return False
        if op.has(OpTag.EXTERNAL) and not self.external:
            return False
        if self.layouts:
            fits = bool(op.jagged if torch.jagged in self.layouts else op.layouts)
        else:
            fits = not (self.strided and op.sparse.only)
        return bool(fits and self.applies_to(op))

    def dtypes_of(self, op: OpInfo) -> Dtypes:
        if self.dtypes is None:
            return op.dtypes
        return op.dtypes & (self.dtypes(op) if callable(self.dtypes) else self.dtypes)

    def is_on(self, device: Device, op: OpInfo) -> bool:
        is_declared = self.role is Role.DECLARATIONS and device.profiles
        return not is_declared and bool(self.on_device(device, op))

    def dtypes_on(self, op: OpInfo, here: OpInfo) -> Dtypes:
        """`here` is the entry on a device. Single precision stands in for a double one that it lacks."""
        wanted = self.dtypes_of(op)
        stand_ins = {_SINGLE[dtype] for dtype in (wanted & DOUBLES) - here.dtypes}
        if op.has(OpTag.EXTERNAL):  # which may have no kernel for the CPU to be held against
            wanted = self.dtypes_of(here)
        extra = self.dtypes_of(here) - op.dtypes
        return (wanted | stand_ins | extra) & here.dtypes

    def run(
        self,
        runner: SampleRunner | None,
        op: OpInfo,
        device: str,
        dtype: torch.dtype | None = None,
        layout: torch.layout | None = None,
        default: torch.dtype | None = None,
    ) -> None:
        """The body of one of its tests."""
        axes = [each for each in (dtype, layout) if each is not None]
        op = device_named(device).entry_for(op, full_layout_name(layout or torch.strided))
        with contextlib.ExitStack() as settings:
            if default:
                settings.enter_context(default_dtype(default))
            if device != "cpu":
                settings.enter_context(switches.reduced_precision(allowed=False))
            # A user's sampler may have state.
            is_ours = not (op.is_kernel or op.has(OpTag.EXTERNAL))
            if runner and is_ours:
                settings.enter_context(runner.store.serving(op))
            if self.inputs is None:
                self.function(op, device, *axes)
                return
            fuzzing = runner.fuzzing if runner else Fuzzing()
            is_left_out = fuzzing.is_exclusive and self.role is not Role.TRANSFORMED
            inputs = () if is_left_out else self.inputs(op, device, *axes)
            if self.generated and self.generated.is_for(op) and dtype:
                inputs = itertools.chain(inputs, self.generated.inputs(op, device, dtype, fuzzing))
            if runner:
                runner.run_all(self.function, op, inputs, self.ahead if is_ours else 1)
            else:
                run_check(self.function, op, inputs)


def only(*dtypes: torch.dtype) -> Dtypes:
    return frozenset(dtypes)


def enough(*dtypes: torch.dtype) -> Callable[[OpInfo], Dtypes]:
    """These stand for the others in torch. A user's kernel may lack them, or have code for each."""
    chosen = frozenset(dtypes)
    return lambda op: chosen | ALL_TYPES if op.has(OpTag.EXTERNAL) else chosen


def preferably(dtypes: Dtypes) -> Callable[[OpInfo], Dtypes]:
    """These, or for an op that has none of them its widest ordinary dtype."""
    return lambda op: op.dtypes & dtypes or only(*in_order(op.dtypes & ALL_TYPES or op.dtypes)[-1:])


def takes_tensors(op: OpInfo) -> bool:
    """All but the factories."""
    return op.family.operands > 0
