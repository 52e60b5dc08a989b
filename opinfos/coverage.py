"""Which of torch's public operators the database lacks, and a table of those that it has."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

import torch

from opgrid.opinfos.core import dtypes
from opgrid.opinfos.core.opinfo import Lacks, OpInfo, find_in_torch

_NAMESPACES = (
    "",
    "fft",
    "linalg",
    "masked",
    "nn.functional",
    "signal.windows",
    "sparse",
    "special",
)
# TorchScript has these under `aten::`, or `nn.functional` imports them, but they compute nothing.
_NO_OPERATOR = re.compile(r"\w*seed|save|wait|is_grad_enabled|has_torch_\w+|as_sparse_gradcheck")
_DTYPE_GROUPS = {
    "bool": dtypes.BOOL,
    "integers": dtypes.INTEGERS,
    "wide unsigned": dtypes.WIDE_UNSIGNED,
    "float8": dtypes.FLOAT8,
    "halves": dtypes.HALVES,
    "floats": dtypes.FLOATS - dtypes.HALVES,
    "complex": dtypes.COMPLEX,
}
_INTRODUCTION = """\
# Operators

<!-- Generated from the database by `opgrid ops --markdown > docs/operators.md`. -->

`opgrid ops` lists these entries, and `opgrid ops --missing` torch's public operators that have none.
An entry is judged by a *reference* in NumPy or SciPy, by the *identities* that define it, or by its
*distribution*. "Lacks" is what is unsupported for some calls at least. [Sparse tensors](sparse.md) has
the layouts, and [Adding an operator](adding-an-operator.md) the next step.
"""


def missing(op_db: Sequence[OpInfo]) -> list[str]:
    """A function that is another's alias, or a method that is a function too, is not listed apart."""
    names = {name for op in op_db for name in (op.name, *op.aliases)}
    functions = {id(function) for function in map(find_in_torch, names)}
    public = dict(_public_functions())
    absent = [name for name, function in public.items() if id(function) not in functions]
    known = {name.rpartition(".")[2].strip("_") for name in (*names, *public)}
    methods = (name for name in dir(torch.Tensor) if _is_operator(torch.Tensor, name))
    return [*absent, *(f"Tensor.{name}" for name in methods if name not in known)]


def _public_functions() -> Iterator[tuple[str, object]]:
    for path in _NAMESPACES:
        module = functools.reduce(getattr, filter(None, path.split(".")), torch)
        for name in sorted(vars(module)):
            if _is_operator(module, name, needs_kernel=not path):
                yield f"{path}.{name}".lstrip("."), getattr(module, name)


def _is_operator(owner: object, name: str, *, needs_kernel: bool = True) -> bool:
    """Documented, and no in-place form. `torch` itself also has much that is no operator."""
    if (
        name.startswith("_")
        or name.endswith("_")
        or not name.islower()
        or _NO_OPERATOR.fullmatch(name)
    ):
        return False
    function = getattr(owner, name)
    if not callable(function) or isinstance(function, type) or not function.__doc__:
        return False
    if needs_kernel:
        return hasattr(torch.ops.aten, name)
    home = getattr(function, "__module__", None) or "torch._C"
    return home == "torch" or home.startswith(("torch._C", getattr(owner, "__name__", "")))


def as_markdown(op_db: Sequence[OpInfo]) -> str:
    ordered = sorted(op_db, key=lambda op: op.family.name)
    families = {
        name: list(ops) for name, ops in itertools.groupby(ordered, lambda op: op.family.name)
    }
    lines = [
        _INTRODUCTION,
        "| Family | Names | Entries | Judged independently | With error inputs |",
    ]
    lines += ["|---|--:|--:|--:|--:|"]
    for name, ops in (*families.items(), ("**all**", list(op_db))):
        judged, refusing = (
            sum(op.has_reference for op in ops),
            sum(op.has_error_inputs for op in ops),
        )
        lines.append(
            f"| {name} | {len({op.name for op in ops})} | {len(ops)} | {judged} | {refusing} |"
        )
    for name, ops in families.items():
        lines += ["", f"## {name}", "", "| Entry | Judged by | Dtypes | Errors | Lacks |"]
        lines += ["|---|---|---|---|---|", *map(_row, ops)]
    return "\n".join(lines) + "\n"


def _row(op: OpInfo) -> str:
    oracles = {
        "identities": op.identities,
        "distribution": op.distribution,
        "reference": op.reference,
    }
    judge = next((name for name, oracle in oracles.items() if oracle), "")
    groups = [name for name, group in _DTYPE_GROUPS.items() if group <= op.dtypes]
    rest = op.dtypes.difference(*(_DTYPE_GROUPS[name] for name in groups))
    supported = ", ".join([*groups, *map(dtypes.dtype_name, dtypes.in_order(rest))])
    lacks = ", ".join(
        str(lack.name).lower().replace("_", " ") for lack in Lacks if lack in op.lacks
    )
    supported = "all" if op.dtypes == dtypes.EVERY_TYPE else supported
    return f"| `{op.full_name}` | {judge} | {supported} | {'yes' * op.has_error_inputs} | {lacks} |"
