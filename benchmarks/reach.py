"""List the ATen and quantized operators with a CPU kernel that no test calls, and say why.

    python benchmarks/reach.py

The exit code is 1 if one of them has no reason in benchmarks/unreached.toml, or if one that has a
reason is reached. docs/components.md has the method.
"""

import argparse
import contextlib
import io
import itertools
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch
from torch.autograd import ProfilerConfig, ProfilerState

from opgrid.harness.checks.autograd import derivatives, gradcheck, precision
from opgrid.harness.checks.check import Suite
from opgrid.harness.checks.dense.reference import check_reference
from opgrid.harness.checks.random.draws import check_distribution
from opgrid.harness.execution.sample_runner import SampleRunner
from opgrid.harness.execution.verdicts import WrongResult
from opgrid.harness.platform.dispatch import overloads_with_kernel
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag

_KEYS = {"aten": ("CPU",), "quantized": ("CPU", "QuantizedCPU")}
_REASONS = Path(__file__).with_name("unreached.toml")

# Of the tests that differ only in dtype, the one with the first of these is run.
_DTYPES = ("float32", "float64", "complex64", "int64")
# The checks that are run, with the most samples that each gets. Components' own checks are run too.
_FEW = 4
_SAMPLES: dict[tuple[str, object], int | None] = {
    (Suite.COMMON.file, "reference"): None,
    (Suite.RANDOM.file, "distribution"): None,
    (Suite.GRADIENTS.file, "backward"): 16,
    (Suite.GRADIENTS.file, "forward_ad"): 2,
    (Suite.GRADIENTS.file, "backward_precision"): 2,  # oneDNN has no float64
    (Suite.PROMOTION.file, "promotion_operators"): None,
    (Suite.SPARSE.file, "consistency"): _FEW,
    ("test_sparse_tensors.py", "constructor"): _FEW,
    ("test_sparse_tensors.py", "diagonals"): _FEW,
}

Function = Callable[[OpInfo, SampleInput], Any]


def folded(name: str) -> str:
    """`aten::add_.Tensor` is `aten::add`."""
    name = name.partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


def with_cpu_kernel(namespace: str) -> set[str]:
    overloads = (each for key in _KEYS[namespace] for each in overloads_with_kernel(key))
    return {folded(each) for each in overloads if each.startswith(f"{namespace}::")}


@contextlib.contextmanager
def operators_called() -> Iterator[set[str]]:
    """Filled on exit. Unlike a dispatch mode, the profiler sees what a kernel calls.

    Its public classes build a tree of the events, at many times the cost of the calls.
    """
    names: set[str] = set()
    extras = torch.profiler._ExperimentalConfig()
    torch.autograd._enable_profiler_legacy(ProfilerConfig(ProfilerState.CPU, *[False] * 5, extras))
    try:
        yield names
    finally:
        threads = torch.autograd._disable_profiler_legacy()
        names.update(map(folded, {event.name() for events in threads for event in events}))


def _call(op: OpInfo, sample: SampleInput) -> None:
    sample.pass_to(op)


def _as_map(op: OpInfo, sample: SampleInput) -> tuple[Any, tuple[torch.Tensor, ...]]:
    positions = derivatives.floating_variables(op, sample)
    function = derivatives.as_map(op.for_derivatives(), sample, positions)
    return function, tuple(sample.tensors[i] for i in positions)


def _reverse(op: OpInfo, sample: SampleInput) -> None:
    function, point = _as_map(op, sample)
    results = function(*(inputs := derivatives.leaves(point)))
    derivatives.gradients(results, inputs, tuple(map(torch.ones_like, results)))


def _forward(op: OpInfo, sample: SampleInput) -> None:
    function, point = _as_map(op, sample)
    derivatives.tangents(function, point, tuple(map(torch.ones_like, point)))


# These make the calls that a check judges, and spare the references and finite differences.
_STAND_INS: dict[Function, Function] = {
    check_reference: _call,
    check_distribution: _call,
    gradcheck.check_backward: _reverse,
    gradcheck.check_forward_ad: _forward,
    precision.check_backward_precision: _reverse,
}


class Observer:
    """A pytest plugin that runs a part of the shipped tests, and notes the operators called."""

    def __init__(self) -> None:
        self.reached: set[str] = set()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        def rank(item: pytest.Item) -> int:
            dtype = dict(item.user_properties).get("dtype")
            return _DTYPES.index(dtype) if dtype in _DTYPES else len(_DTYPES)

        alike: dict[tuple[object, ...], list[pytest.Item]] = {}
        for item in items:
            at = dict(item.user_properties)
            if _check_of(item) in _SAMPLES or item.path.name == Suite.COMPONENTS.file:
                key = (item.parent, *map(at.get, ("check", "op", "layout")))
                alike.setdefault(key, []).append(item)
        items[:] = [min(tests, key=rank) for tests in alike.values()]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Iterator[None]:
        """The real runner stays, since it keeps clear of the samples that crash."""
        run_all, most = SampleRunner.run_all, _SAMPLES.get(_check_of(item), _FEW)

        def observed(
            runner: SampleRunner, check: Function, op: OpInfo, inputs: Any, ahead: int = 1
        ) -> None:
            chosen = itertools.islice(_written_calls(inputs), most)
            run_all(runner, self._observing(_STAND_INS.get(check, check)), op, chosen)

        with mock.patch.object(SampleRunner, "run_all", observed):
            return (yield)

    def _observing(self, function: Function) -> Function:
        def observe(op: OpInfo, sample: SampleInput) -> None:
            # A call that raises may not have got to the kernel.
            with contextlib.suppress(Exception):
                with operators_called() as names, contextlib.suppress(WrongResult):
                    function(op, sample)
                self.reached |= names

        return observe


def _check_of(item: pytest.Item) -> tuple[str, object]:
    return item.path.name, dict(item.user_properties).get("check")


def _written_calls(inputs: Iterable[Any]) -> Iterator[Any]:
    """Without error inputs, and without the generated samples, which come last."""
    calls = (each for each in inputs if not isinstance(each, ErrorInput))
    return itertools.takewhile(lambda sample: Tag.GENERATED not in sample.tags, calls)


def reached_by(ops: Sequence[str] = ()) -> set[str]:
    """What the tests of these entries call; by default those of all."""
    observer, log = Observer(), io.StringIO()
    arguments = ["--pyargs", "opgrid.suites", "--capture=no", "--tb=no", "-pno:rerunfailures"]
    arguments += ["-pno:warnings", "--opgrid-device=cpu", *(f"--opgrid-op={op}" for op in ops)]
    with contextlib.redirect_stdout(log):
        if pytest.main(arguments, plugins=[observer]) != pytest.ExitCode.OK:
            sys.exit(log.getvalue())
    return observer.reached


def read_reasons() -> dict[str, str]:
    rows = tomllib.loads(_REASONS.read_text())["unreached"]
    return {name: row["reason"] for row in rows for name in row["operators"]}


def report(reached: Set[str], reasons: Mapping[str, str]) -> int:
    """Prints the lists and the shares, and returns the exit code."""
    kernels = {namespace: with_cpu_kernel(namespace) for namespace in _KEYS}
    left = set().union(*kernels.values()) - reached
    width = max(map(len, [*left, *reasons]), default=0)
    for name in sorted(left):
        print(f"{name:<{width}}  {reasons.get(name, 'NO REASON')}")
    for name in sorted(reasons.keys() - left):
        state = "reached" if name in reached else "without a CPU kernel"
        print(f"{name:<{width}}  STALE REASON: it is {state}")
    print()
    for namespace, names in kernels.items():
        count = len(names & reached)
        print(f"{namespace:<10}{count:>4} of {len(names)} reached ({count / len(names):.1%})")
    return 0 if left == reasons.keys() else 1


def main() -> int:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    torch.set_num_threads(1)  # the profiler sees only the thread that starts it
    return report(reached_by(), read_reasons())


if __name__ == "__main__":
    sys.exit(main())
