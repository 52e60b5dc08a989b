"""The operators that the shipped suites test: the database's, or those that a user brings."""

import importlib
from collections.abc import Sequence
from types import ModuleType

from opgrid.errors import BadInput
from opgrid.harness.generation.external_ops import admitted, is_op_info
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.database import op_db

TORCH = "torch"  # as a module to take operators from, this means PyTorch's own database


def ops_under_test(modules: Sequence[str]) -> tuple[OpInfo, ...]:
    """Those of the modules, which have been imported. Without any, the database's."""
    found = (op for name in modules for op in admitted(_entries(name), f"--ops-from {name}"))
    return admitted(found, "--ops-from") if modules else op_db


def _entries(name: str) -> list[object]:
    if name != TORCH:
        return _found_in(importlib.import_module(name))
    try:
        theirs = importlib.import_module("torch.testing._internal.common_methods_invocations")
    except ImportError as error:
        raise BadInput(f"PyTorch's database does not import: {error}; pip install it") from None
    return list(theirs.op_db)


def _found_in(module: ModuleType) -> list[object]:
    """Its `OPS`, or else each OpInfo of its own that a name or a list at its top level holds."""
    if hasattr(module, "OPS"):
        return list(module.OPS)
    lists = (each if type(each) in (list, tuple) else [each] for each in vars(module).values())
    found = {id(op): op for each in lists for op in each if is_op_info(op)}
    return [op for op in found.values() if op not in op_db]
