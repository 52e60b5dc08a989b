"""Rewrite the table in docs/sparse.md: what torch does with each operator in each sparse layout.

It is read from the database and the expectations, which the suites hold against torch.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch

from opgrid import op_db, suites
from opgrid.harness.expectations import files
from opgrid.harness.expectations.entries import Build, Coordinates, Expectation
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.layouts import SPARSE, layout_name
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.sparse_rules import error_for

PAGE = Path(__file__).parents[1] / "docs" / "sparse.md"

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
    cases = op.sparse_inputs("cpu", torch.float32, layout, only=("plain", "batched", "hybrid"))
    accepted = [case for case in cases if isinstance(case, SampleInput)]
    for letter, (check, structure) in _ABILITIES.items():
        labels = [
            sample.label
            for sample in accepted
            if sample.tags[0] == structure and _has_form(op, sample, check)
        ]
        test = Coordinates(
            check, op.name, op.variant, "cpu", "float32", f"sparse_{layout_name(layout)}"
        )
        covering = (bug for bug in known if bug.covers(test))
        bugs = any(bug.has_sample(label, ()) for bug in covering for label in labels)
        if labels:
            yield letter + "!" * bugs


def _has_form(op: OpInfo, sample: SampleInput, check: str) -> bool:
    floating = is_inexact(op.result_dtypes(torch.float32)[0])
    exists = {
        "inplace": op.inplace is not None,
        "out": op.supports_out and op.family.takes_out(sample),
        "backward": floating and Lacks.DERIVATIVES not in op.lacks,
    }
    return exists.get(check, True) and not error_for(op.sparse.errors, sample, check)


def current_page() -> str:
    entries = files.load(Path(suites.__file__).with_name("expectations"))
    known = [entry for entry in entries if entry.applies_to(Build("2.13.0", "AVX2", ["mkl"]))]
    text = PAGE.read_text()
    return text[: text.index("| Operators |")] + support_table(
        (op for op in op_db if op.layouts), known
    )


if __name__ == "__main__":
    PAGE.write_text(current_page())
