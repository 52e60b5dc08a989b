"""The table in docs/sparse.md: what torch does with each operator in each sparse layout.

It is read from the database and the expectations, which the suites hold against torch.
"""

from collections.abc import Iterable, Iterator, Sequence

import torch

from opgrid.harness.expectations import Coordinates, Expectation
from opgrid.harness.spelling import matches
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.opinfo import Lacks, OpInfo
from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse.inputs import sparse_inputs
from opgrid.opinfos.sparse.levels import SPARSE, layout_name
from opgrid.opinfos.sparse.refusals import refusal_for

# The letter of each ability: the check that tests it, and the structure that it is tested in.
_ABILITIES = {
    "✓": ("consistency", "plain"),
    "B": ("consistency", "batched"),
    "H": ("consistency", "hybrid"),
    "I": ("inplace", "plain"),
    "O": ("out", "plain"),
    "G": ("backward", "plain"),
}


def support_table(op_infos: Iterable[OpInfo], known: Sequence[Expectation]) -> str:
    """Markdown, with a row for each group of operators that can do the same."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for op in op_infos:
        cells = tuple(" ".join(_abilities(op, layout, known)) or "-" for layout in SPARSE)
        groups.setdefault(cells, []).append(f"`{op.full_name}`")
    rows = [["Operators", *(layout_name(layout).upper() for layout in SPARSE)], ["---"] * 6]
    rows += [[", ".join(names), *cells] for cells, names in groups.items()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _abilities(op: OpInfo, layout: torch.layout, known: Sequence[Expectation]) -> Iterator[str]:
    """Those that some call has. `!` marks one with a known bug in some such call."""
    cases = sparse_inputs(op, "cpu", torch.float32, layout, only=("plain", "batched", "hybrid"))
    accepted = [case for case in cases if isinstance(case, SampleInput)]
    for letter, (check, structure) in _ABILITIES.items():
        labels = [
            sample.label
            for sample in accepted
            if sample.label.partition("/")[0] == structure and _has_form(op, sample, check)
        ]
        test = Coordinates(
            check, op.name, op.variant, "cpu", "float32", f"sparse_{layout_name(layout)}"
        )
        covering = (bug for bug in known if bug.covers(test))
        bugs = any(matches(label, bug.sample) for bug in covering for label in labels)
        if labels:
            yield letter + "!" * bugs


def _has_form(op: OpInfo, sample: SampleInput, check: str) -> bool:
    floating = is_inexact(op.result_dtypes(torch.float32)[0])
    exists = {
        "inplace": op.inplace is not None,
        "out": op.supports_out and op.family.takes_out(sample),
        "backward": floating and Lacks.DERIVATIVES not in op.lacks,
    }
    return exists.get(check, True) and not refusal_for(op.refusals, sample, check)
