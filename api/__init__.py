"""Tests for PyTorch operators across devices, dtypes and layouts.

The names in `__all__` are the public API. They load on first use, because the pytest plugin
imports this package in every repository on the machine and must not bring torch with it.

PYTEST_DONT_REWRITE: workers import this package before pytest starts, which pytest would warn of.
"""

import importlib
from typing import TYPE_CHECKING

_EXPORTS = {
    "harness.checks.errors": ("check_error",),
    "harness.checks.forms": ("check_inplace", "check_method", "check_out"),
    "harness.checks.gradients": ("check_backward", "check_forward_ad"),
    "harness.checks.inputs": ("check_inputs_unchanged",),
    "harness.checks.meta": ("check_meta",),
    "harness.checks.reference": ("check_reference",),
    "harness.checks.sparse": ("check_sparse",),
    "harness.classes": ("TestCase", "instantiate_device_type_tests"),
    "harness.decorators": ("dtypes", "layouts", "ops", "parametrize"),
    "harness.trial": ("run_check",),
    "harness.verdicts": ("NotApplicable", "WrongResult"),
    "opinfos.accuracy": ("Accuracy",),
    "opinfos.database": ("binary_ufuncs", "op_db", "reduction_ops", "unary_ufuncs"),
    "opinfos.dtypes": ("ALL_TYPES", "BOOL", "COMPLEX", "FLOATS", "INTEGERS", "REALS"),
    "opinfos.families.binary": ("binary",),
    "opinfos.families.reduction": ("reduction",),
    "opinfos.families.unary": ("unary",),
    "opinfos.opinfo": ("Family", "Lacks", "OpInfo", "Sharing"),
    "opinfos.recipes": ("Domain", "rand", "values"),
    "opinfos.samples": ("ErrorInput", "SampleInput"),
    "opinfos.sparse": ("SPARSE", "Structure", "dense_twin", "make_sparse", "sparse_examples"),
    "opinfos.sparse.encodings": ("NoEncoding", "mlir_encoding"),
    "suites.stock": ("instantiate_stock_tests",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if TYPE_CHECKING:
    from opgrid.harness.checks.errors import check_error
    from opgrid.harness.checks.forms import check_inplace, check_method, check_out
    from opgrid.harness.checks.gradients import check_backward, check_forward_ad
    from opgrid.harness.checks.inputs import check_inputs_unchanged
    from opgrid.harness.checks.meta import check_meta
    from opgrid.harness.checks.reference import check_reference
    from opgrid.harness.checks.sparse import check_sparse
    from opgrid.harness.classes import TestCase, instantiate_device_type_tests
    from opgrid.harness.decorators import dtypes, layouts, ops, parametrize
    from opgrid.harness.trial import run_check
    from opgrid.harness.verdicts import NotApplicable, WrongResult
    from opgrid.opinfos.accuracy import Accuracy
    from opgrid.opinfos.database import binary_ufuncs, op_db, reduction_ops, unary_ufuncs
    from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, COMPLEX, FLOATS, INTEGERS, REALS
    from opgrid.opinfos.families.binary import binary
    from opgrid.opinfos.families.reduction import reduction
    from opgrid.opinfos.families.unary import unary
    from opgrid.opinfos.opinfo import Family, Lacks, OpInfo, Sharing
    from opgrid.opinfos.recipes import Domain, rand, values
    from opgrid.opinfos.samples import ErrorInput, SampleInput
    from opgrid.opinfos.sparse import SPARSE, Structure, dense_twin, make_sparse, sparse_examples
    from opgrid.opinfos.sparse.encodings import NoEncoding, mlir_encoding
    from opgrid.suites.stock import instantiate_stock_tests
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'opgrid' has no attribute {name!r}")
        return getattr(importlib.import_module(f"opgrid.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
