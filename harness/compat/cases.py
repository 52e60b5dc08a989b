"""PyTorch's `TestCase`: its assertions, its seeding, and its sparse inputs."""

import contextlib
import random
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from opgrid.harness.comparison import assert_equal
from opgrid.harness.compat import sparse_inputs
from opgrid.harness.compat.equality import Equality

__tracebackhide__ = True

SEED = 1234


def set_rng_seed(seed: int = SEED) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


class TestCase(assert_equal.TestCase):
    maxDiff = None
    # The least absolute and relative tolerances of `assertEqual`.
    precision: float = 0
    rel_tol: float = 0

    genSparseTensor = staticmethod(sparse_inputs.genSparseTensor)
    genSparseCompressedTensor = staticmethod(sparse_inputs.genSparseCompressedTensor)
    genSparseCSRTensor = staticmethod(sparse_inputs.genSparseCSRTensor)
    genSparseCSCTensor = staticmethod(sparse_inputs.genSparseCSCTensor)
    genSparseBSRTensor = staticmethod(sparse_inputs.genSparseBSRTensor)
    genSparseBSCTensor = staticmethod(sparse_inputs.genSparseBSCTensor)
    generate_simple_inputs = staticmethod(sparse_inputs.generate_simple_inputs)

    def setUp(self) -> None:
        set_rng_seed()
        self.enterContext(torch.sparse.check_sparse_tensor_invariants())

    def assertEqual(  # type: ignore[override]
        self, x: Any, y: Any, msg: str | Callable[[str], str] | None = None, **options: Any
    ) -> None:
        """The options are the fields of `Equality`."""
        rules = Equality(least_atol=self.precision, least_rtol=self.rel_tol, **options)
        try:
            rules.demand(x, y)
        except AssertionError as error:
            if callable(msg):
                error.args = (msg(str(error)),)
            elif msg:
                error.args = (f"{error}\n{msg}" if self.longMessage else msg,)
            raise

    def assertNotEqual(self, x: Any, y: Any, msg: Any = None, **options: Any) -> None:  # type: ignore[override]
        with self.assertRaises(AssertionError, msg=msg):
            self.assertEqual(x, y, **options)

    def assertEqualIgnoreType(self, *args: Any, **options: Any) -> None:
        self.assertEqual(*args, exact_dtype=False, **options)

    def assertEqualBroadcasting(self, x: torch.Tensor, y: Any, *args: Any, **options: Any) -> None:
        """Numbers are broadcast and promoted. A tensor is compared as it is."""
        if not isinstance(y, torch.Tensor):
            y = x.new_ones(x.shape) * (torch.tensor(y) if isinstance(y, Iterable) else y)
        self.assertEqual(x, y, *args, **options)

    def assertExpectedInline(self, actual: object, expect: str, skip: int = 0) -> None:
        self.assertMultiLineEqual(expect, str(actual))

    def assertExpectedRaisesInline(
        self,
        exc_type: type[Exception],
        call: Callable[..., Any],
        expect: str,
        *args: Any,
        **kw: Any,
    ) -> None:
        with self.assertRaises(exc_type) as caught:
            call(*args, **kw)
        self.assertExpectedInline(caught.exception, expect)

    def assertNotWarn(self, call: Callable[[], object], msg: str = "") -> None:
        with _every_warning() as caught:
            call()
        self.assertFalse([str(each.message) for each in caught], msg)

    @contextlib.contextmanager
    def assertWarnsOnceRegex(self, category: type[Warning], regex: str = "") -> Iterator[None]:
        """For a warning that torch gives once in a process, whether or not it already has."""
        with _every_warning() as caught:
            yield
        told = [repr(each.message) for each in caught]
        self.assertTrue(any(type(each.message) is category for each in caught), told)
        self.assertTrue(any(re.match(regex, str(each.message)) for each in caught), told)

    def compare_with_numpy(
        self,
        torch_fn: Callable[..., Any],
        np_fn: Callable[..., Any],
        tensor_like: Any,
        device: str | None = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        tensor = tensor_like
        if not isinstance(tensor, torch.Tensor):
            tensor = torch.tensor(tensor_like, device=device, dtype=dtype)
        array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
        expected, actual = np_fn(array), torch_fn(tensor).cpu()
        if isinstance(expected, np.ndarray):
            expected = torch.from_numpy(expected.copy())
            if tensor.dtype == actual.dtype == torch.bfloat16 and expected.dtype == torch.float32:
                actual = actual.float()
        self.assertEqual(expected, actual, **options)

    def safeToDense(self, t: torch.Tensor) -> torch.Tensor:
        return (t.coalesce() if t.is_sparse else t).to_dense()


@contextlib.contextmanager
def _every_warning() -> Iterator[list[warnings.WarningMessage]]:
    before = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield caught
    finally:
        torch.set_warn_always(before)
