"""The operators that the shipped suites test: the database's, or those that a user brings."""

import contextlib
import functools
import importlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import ModuleType

from opgrid.errors import BadInput
from opgrid.harness import selection
from opgrid.harness.guests import as_guest, is_op_info
from opgrid.opinfos.opinfo import OpInfo

TORCH = "torch"  # as a module to take operators from, this means PyTorch's own database

_given = ContextVar[tuple[OpInfo, ...]]("opgrid_catalog", default=())


def under_test() -> tuple[OpInfo, ...]:
    return guests() or importlib.import_module("opgrid.opinfos.database").op_db


def strided_ops() -> tuple[OpInfo, ...]:
    return tuple(op for op in under_test() if op.supports_strided)


def guests() -> tuple[OpInfo, ...]:
    """The operators that stand in for the database, if any do."""
    return _given.get() or _from_modules(selection.stack[-1].ops_from)


@contextlib.contextmanager
def consisting_of(op_infos: Iterable[object]) -> Iterator[None]:
    token = _given.set(_admitted(op_infos, "the list"))
    try:
        yield
    finally:
        _given.reset(token)


@functools.cache
def _from_modules(names: tuple[str, ...]) -> tuple[OpInfo, ...]:
    """The plugin has imported the modules."""
    found = (op for name in names for op in _admitted(_entries(name), f"--ops-from {name}"))
    return _admitted(found, "--ops-from") if names else ()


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
    database = importlib.import_module("opgrid.opinfos.database").op_db
    lists = (each if type(each) in (list, tuple) else [each] for each in vars(module).values())
    found = {id(op): op for each in lists for op in each if is_op_info(op)}
    return [op for op in found.values() if op not in database]


def _admitted(entries: Iterable[object], source: str) -> tuple[OpInfo, ...]:
    by_name: dict[str, OpInfo] = {}
    for entry in entries:
        if not is_op_info(entry):
            raise BadInput(f"{source} holds a {type(entry).__name__} where an OpInfo should be")
        op = as_guest(entry)
        if by_name.setdefault(op.full_name, op) is not op:
            raise BadInput(f"{source} has two entries named {op.full_name}; give one a variant")
    if not by_name:
        raise BadInput(f"{source} holds no OpInfo")
    return tuple(by_name.values())
