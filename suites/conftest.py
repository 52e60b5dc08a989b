import pytest

from opgrid.errors import BadInput, unknown
from opgrid.harness.generation.marks import case_of_method
from opgrid.harness.parsing.patterns import matches
from opgrid.harness.plugin.entry_point import add_expectations, generated_tests_plugin
from opgrid.harness.plugin.selection import SELECTION
from opgrid.suites.shipped_expectations import FOLDER


def pytest_configure(config: pytest.Config) -> None:
    if not config.stash[SELECTION].ops_from:
        add_expectations(config, FOLDER, shipped=True)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    _refuse_unknown_ops(config)
    classes = {parent: n for n, parent in enumerate(dict.fromkeys(x.parent for x in items))}
    items.sort(key=lambda item: (classes[item.parent], *_turn_of(item)))


def _turn_of(item: pytest.Item) -> tuple[bool, str, str]:
    """The tests of one operator and dtype follow each other, and so share what they build."""
    case = case_of_method(item)
    if case is None:
        return True, "", ""
    check, at = case.row.check, case.coordinates
    return not (check and check.early), at.full_op, at.dtype


def _refuse_unknown_ops(config: pytest.Config) -> None:
    chosen = config.stash[SELECTION]
    if not (chosen.ops or chosen.ops_from):
        return
    try:
        op_infos = generated_tests_plugin(config).session.op_infos
        names = {name for op in op_infos for name in (op.name, op.full_name)}
        for pattern in chosen.ops:
            if not any(matches(name, (pattern,)) for name in names):
                raise unknown("op", pattern, names)
    except BadInput as error:
        raise pytest.UsageError(str(error)) from None
