"""The share of the tests' time that passes inside the calls under test and their backward passes.

    python benchmarks/torch_share.py [--one-in N]

It runs every test of one entry in N, in this process. A call counts whole, with the transform or the
module around it. Building samples counts as opgrid's time, although torch allocates them.
"""

import argparse
import contextlib
import io
import sys
import zlib
from collections.abc import Callable
from time import perf_counter
from typing import Any
from unittest import mock

import pytest
import torch

from opgrid import SampleInput, op_db


class Stopwatch:
    """A pytest plugin too."""

    def __init__(self) -> None:
        self.in_torch = self.in_tests = 0.0
        self._running = False

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            if self._running:
                return function(*args, **kwargs)
            self._running, began = True, perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                self._running = False
                self.in_torch += perf_counter() - began

        return timed

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Any:
        began = perf_counter()
        result = yield
        self.in_tests += perf_counter() - began
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--one-in", type=int, default=10, metavar="N")
    share = parser.parse_args().one_in
    names = {op.name for op in op_db if zlib.crc32(op.name.encode()) % share == 0}
    arguments = ["--pyargs", "opgrid.suites", *(f"--opgrid-op={name}" for name in names)]
    torch.set_num_threads(1)
    watch = Stopwatch()
    with (
        mock.patch.object(SampleInput, "pass_to", watch.around(SampleInput.pass_to)),
        mock.patch.object(torch.autograd, "grad", watch.around(torch.autograd.grad)),
        contextlib.redirect_stdout(io.StringIO()) as log,
    ):
        if pytest.main(arguments, plugins=[watch]) != pytest.ExitCode.OK:
            sys.exit(log.getvalue())
    print(
        f"{watch.in_torch / watch.in_tests:.0%} of {watch.in_tests:.0f} s, for {len(names)} names"
    )


if __name__ == "__main__":
    main()
