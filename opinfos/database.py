"""Every operator that opgrid describes: the `OPS` of each module in `definitions/`."""

import importlib
import pkgutil

from opgrid.opinfos import definitions
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.sparse.table import with_sparse_support


def _load() -> tuple[OpInfo, ...]:
    modules = pkgutil.iter_modules(definitions.__path__, f"{definitions.__name__}.")
    found = (op for module in modules for op in importlib.import_module(module.name).OPS)
    return tuple(sorted(map(with_sparse_support, found), key=lambda op: op.full_name))


op_db = _load()
sparse_ops = tuple(op for op in op_db if op.layouts)
unary_ufuncs = tuple(op for op in op_db if op.family.name == "unary")
binary_ufuncs = tuple(op for op in op_db if op.family.name == "binary")
reduction_ops = tuple(op for op in op_db if op.family.name == "reduction")
