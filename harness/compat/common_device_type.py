"""A class of tests for each device, and the decorators that choose devices, dtypes and ops."""

import collections
import enum
import functools
import inspect
import os
import unittest
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import psutil
import torch

from opgrid.harness.compat.absent import explain_absence
from opgrid.harness.compat.cases import TestCase
from opgrid.harness.compat.common_dtype import get_all_dtypes
from opgrid.harness.compat.common_utils import skipIfNoLapack
from opgrid.harness.compat.parametrizing import (
    DecoratedChoice,
    Decorator,
    Site,
    Test,
    add_test,
    dtype_suffix,
    instances,
    with_axis,
)
from opgrid.harness.compat.platform_flags import TEST_MKL, TEST_ONEDNN, TEST_WITH_ROCM
from opgrid.harness.generation.decorators import Choice
from opgrid.harness.platform.devices import device_named, present_devices, private_backend_name

__tracebackhide__ = True

tol = collections.namedtuple("tol", ["atol", "rtol"])


class DeviceTypeTestBase(TestCase):
    @classmethod
    def get_primary_device(cls) -> str:
        return device_named(cls.device_type).argument

    @classmethod
    def get_all_devices(cls) -> list[str]:
        if cls.device_type == "cpu":
            return ["cpu"]
        count = getattr(torch, cls.device_type).device_count()
        return [f"{cls.device_type}:{index}" for index in range(count)]


def get_all_device_types() -> list[str]:
    return [device for device in present_devices() if device in ("cpu", "cuda")]


def instantiate_device_type_tests(
    generic_test_class: type,
    scope: MutableMapping[str, Any],
    except_for: str | Iterable[str] | None = None,
    only_for: str | Iterable[str] | None = None,
    include_lazy: bool = False,
    allow_mps: bool = False,
    allow_xpu: bool = False,
) -> None:
    """Replace the class in `scope` with one for each device. Inherited tests stay as they are."""
    generic = generic_test_class
    templates = {k: v for k, v in vars(generic).items() if k.startswith("test") and callable(v)}
    unwanted = _types(except_for or ()) | {"mps"} - ({"mps"} if allow_mps else set())
    unwanted |= set() if allow_xpu else {"xpu"}
    unwanted |= _types(_listed_in("PYTORCH_TESTING_DEVICE_EXCEPT_FOR"))
    limits = [_types(x) for x in (only_for, _listed_in("PYTORCH_TESTING_DEVICE_ONLY_FOR")) if x]
    for name in templates:
        delattr(generic, name)
    for device in present_devices():
        if device in unwanted or not all(device in wanted for wanted in limits):
            continue
        label = "PRIVATEUSE1" if device == private_backend_name() else device.upper()
        members = {"device_type": device, "__module__": generic.__module__}
        owner: Any = type(generic.__name__ + label, (generic, DeviceTypeTestBase), members)
        for name, template in templates.items():
            wants_all = "devices" in inspect.signature(template).parameters
            all_devices = [Choice("", {"devices": owner.get_all_devices()} if wants_all else {})]
            site = Site(generic.__name__, name, device)
            for case, test in instances(template, site, _dtype_axis(template, device), all_devices):
                add_test(owner, "_".join((name, *case.name_parts)), _with_tolerance(test), case)
        scope[owner.__name__] = owner
    del scope[generic.__name__]


def _listed_in(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()


def _types(devices: str | Iterable[str]) -> set[str]:
    names = [devices] if isinstance(devices, str) else devices
    return {private_backend_name() if name == "privateuse1" else name for name in names}


def _annotating(attribute: str, value: object) -> Decorator:
    def decorate(test: Test) -> Test:
        setattr(test, attribute, value)
        return test

    return decorate


def dtypes(*args: Any, device_type: str = "all") -> Decorator:
    """Each argument is a dtype, or a tuple of them that the test takes as `dtypes`."""
    return lambda test: _annotating("dtypes", {**getattr(test, "dtypes", {}), device_type: args})(
        test
    )


def _dtype_axis(template: Test, device: str) -> list[Choice]:
    by_device = {_types(key).pop(): row for key, row in getattr(template, "dtypes", {}).items()}
    rows = by_device.get(device, by_device.get("all"))
    if rows is None:
        return [Choice("", {})]
    keys = ["dtypes" if isinstance(row, list | tuple) else "dtype" for row in rows]
    return [
        Choice("", {k: row}, suffix=dtype_suffix(row)) for k, row in zip(keys, rows, strict=True)
    ]


def precisionOverride(by_dtype: Mapping[torch.dtype, float]) -> Decorator:
    return _annotating("precision_overrides", by_dtype)


def toleranceOverride(by_dtype: Mapping[torch.dtype, tol]) -> Decorator:
    return _annotating("tolerance_overrides", by_dtype)


def _with_tolerance(test: Test) -> Test:
    precisions = getattr(test, "precision_overrides", {})
    tolerances = getattr(test, "tolerance_overrides", {})

    @functools.wraps(test)
    def tolerant(self: TestCase, **arguments: Any) -> None:
        dtype = arguments.get("dtype")
        usual = precisions.get(dtype, self.precision), self.rel_tol
        self.precision, self.rel_tol = tolerances.get(dtype, usual)
        test(self, **arguments)

    return tolerant if precisions or tolerances else test


class OpDTypes(enum.Enum):
    """Which dtypes `ops` gives a test."""

    supported = 0
    unsupported = 1
    supported_backward = 2
    unsupported_backward = 3
    any_one = 4
    none = 5
    any_common_cpu_cuda_one = 6


_PREFERRED = (
    *(torch.float32, torch.float64, torch.complex64, torch.complex128, torch.float16),
    *(torch.bfloat16, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
)


def _dtypes_of(op: Any, wanted: OpDTypes | Iterable[torch.dtype], device: str) -> set[Any]:
    def one(*candidates: set[torch.dtype]) -> set[torch.dtype]:
        return set([dtype for each in candidates for dtype in _PREFERRED if dtype in each][:1])

    if not isinstance(wanted, OpDTypes):
        return set(wanted)
    forward, backward = set(op.supported_dtypes(device)), set(op.supported_backward_dtypes(device))
    return {
        OpDTypes.supported: forward,
        OpDTypes.unsupported: set(get_all_dtypes()) - forward,
        OpDTypes.supported_backward: backward,
        OpDTypes.unsupported_backward: set(get_all_dtypes()) - backward,
        OpDTypes.any_one: one(backward, forward),
        OpDTypes.none: {None},
        OpDTypes.any_common_cpu_cuda_one: one(set(op.dtypes) & set(op.supported_dtypes("cuda"))),
    }[wanted]


def ops(
    op_list: Iterable[Any],
    *,
    dtypes: OpDTypes | Sequence[torch.dtype] = OpDTypes.supported,
    allowed_dtypes: Iterable[torch.dtype] | None = None,
    skip_if_dynamo: bool = True,
) -> Decorator:
    entries, allowed = list(op_list), None if allowed_dtypes is None else set(allowed_dtypes)

    def choices(site: Site) -> Iterator[Choice]:
        if not (entries and site.device):
            raise ValueError(f"{site.test_name}: @ops needs ops, and instantiate_device_type_tests")
        for op in entries:
            found = _dtypes_of(op, dtypes, site.device)
            for dtype in sorted(found if allowed is None else found & allowed, key=str):
                yield DecoratedChoice(
                    op.formatted_name,
                    {"op": op, "dtype": dtype} if dtype else {"op": op},
                    suffix=dtype_suffix(dtype),
                    coordinates={"op": op.name, "variant": op.variant_test_name},
                    decorators=functools.partial(op.get_decorators, *site, dtype),
                )

    return with_axis(choices)


def _skipping(why: Callable[..., object]) -> Decorator:
    """`why` takes the test's arguments, and returns the reason to skip it, if there is one."""

    def decorate(test: Test) -> Test:
        @functools.wraps(test)
        def guarded(self: DeviceTypeTestBase, *args: Any, **kwargs: Any) -> Any:
            if reason := why(self, *args, **kwargs):
                raise unittest.SkipTest(str(reason))
            return test(self, *args, **kwargs)

        return guarded

    return decorate


def skipIf(dep: object, reason: str, device_type: str | Iterable[str] | None = None) -> Decorator:
    """`dep` is the condition, or the name of an attribute of the test that holds it."""

    def why(self: DeviceTypeTestBase, *args: object, **kwargs: object) -> object:
        here = device_type is None or self.device_type in _types(device_type)
        holds = getattr(self, dep, True) if isinstance(dep, str) else dep is True
        return here and holds and (reason or "skipped")

    return _skipping(why)


def onlyOn(device_type: str | Iterable[str]) -> Decorator:
    def why(self: DeviceTypeTestBase, *args: object, **kwargs: object) -> object:
        return self.device_type not in _types(device_type) and f"Only runs on {device_type}"

    return _skipping(why)


def deviceCountAtLeast(count: int) -> Decorator:
    return _skipping(
        lambda self, devices, *args, **kwargs: len(devices) < count and f"needs {count} devices"
    )


def largeTensorTest(size: Any, device: str | None = None, inductor: bool = False) -> Decorator:
    """`size` is in bytes, or `"12GB"`, or a function of the test's arguments."""

    def why(self: TestCase, *args: object, **kwargs: object) -> object:
        needed = size(self, *args, **kwargs) if callable(size) else size
        needed = int(needed[:-2]) * 2**30 if isinstance(needed, str) else needed
        where = torch.device(device or self.device_type).type
        if where not in present_devices():
            return f"there is no {where} device"
        if where == "cpu":
            return psutil.virtual_memory().available < needed and "too little memory"
        return getattr(torch, where).mem_get_info()[0] < needed and f"too little {where} memory"

    return _skipping(why)


def expectedFailure(device_type: str | None, dtype: torch.dtype | None = None) -> Decorator:
    """On that device the test passes if it raises, and fails if it does not."""

    def decorate(test: Test) -> Test:
        @functools.wraps(test)
        def inverted(self: DeviceTypeTestBase, *args: Any, **kwargs: Any) -> Any:
            if device_type not in (None, self.device_type) or dtype not in (
                None,
                kwargs.get("dtype"),
            ):
                return test(self, *args, **kwargs)
            with self.assertRaises(Exception, msg="the test was expected to fail"):  # noqa: B017
                test(self, *args, **kwargs)
            return None

        return inverted

    return decorate


def _for_each_device(make: Callable[[str], Any], spelling: str) -> None:
    """Define `spelling` with the name of each device in place of `{}`."""
    for label in ("CPU", "CUDA", "XPU", "MPS", "HPU", "XLA", "Meta", "Lazy", "PRIVATEUSE1"):
        globals()[spelling.format(label)] = make(label.lower())


_for_each_device(onlyOn, "only{}")
_for_each_device(expectedFailure, "expectedFailure{}")
_for_each_device(lambda device: functools.partial(dtypes, device_type=device), "dtypesIf{}")
_for_each_device(lambda device: functools.partial(skipIf, device_type=device), "skip{}If")
_for_each_device(lambda device: skipIf(True, f"does not work on {device}", device), "skip{}")

_ACCELERATORS = ("cuda", "xpu", "mps", "hpu", "mtia", "privateuse1")
onlyAccelerator = onlyOn(_ACCELERATORS)
onlyNativeDeviceTypes = onlyOn(("cpu", "meta", *_ACCELERATORS))
onlyCUDAAndPRIVATEUSE1 = onlyOn(("cuda", "privateuse1"))
skipGPUIf = functools.partial(skipIf, device_type=("cuda", "xpu"))
skipCPUIfNoMkl = skipCPUIfNoMklSparse = skipIf(not TEST_MKL, "needs MKL", "cpu")
skipCPUIfNoMkldnn = skipIf(not TEST_ONEDNN, "needs oneDNN", "cpu")
skipCPUIfNoLapack = skipIfNoLapack
skipCUDAIfNotRocm = skipIf(not TEST_WITH_ROCM, "needs ROCm", "cuda")
skipCUDAIfRocm = skipIf(TEST_WITH_ROCM, "does not work on ROCm", "cuda")


def onlyNativeDeviceTypesAnd(devices: Iterable[str] = ()) -> Decorator:
    return onlyOn(("cpu", "meta", *_ACCELERATORS, *devices))


__getattr__ = explain_absence(globals())
