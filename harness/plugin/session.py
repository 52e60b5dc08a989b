"""A session's operators, checks and devices, and its choice among the generated tests."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from opgrid.harness.checks.autograd.roundings import is_held_against_cpu
from opgrid.harness.checks.check import Role
from opgrid.harness.checks.kernels.huge import KERNEL_HUGE_CHECK
from opgrid.harness.checks.registry import CHECKS
from opgrid.harness.checks.sizes.huge import HUGE_CHECK
from opgrid.harness.checks.transformed.records import ONE_DTYPE, check_of
from opgrid.harness.checks.untested import untested
from opgrid.harness.execution.excuses import Excuses
from opgrid.harness.execution.sample_runner import SampleRunner
from opgrid.harness.expectations.entries import Coordinates, Expectation, selects
from opgrid.harness.expectations.failures import Description, loosened
from opgrid.harness.expectations.files import ExpectationFile
from opgrid.harness.expectations.staleness import CollectionUsage
from opgrid.harness.expectations.usage import ExpectationUsage
from opgrid.harness.generation.generator import Case, Row
from opgrid.harness.parsing.patterns import is_glob, matches
from opgrid.harness.platform import releases
from opgrid.harness.platform.builds import is_measured, this_build
from opgrid.harness.platform.devices import (
    Device,
    device_named,
    present_devices,
    private_backend_name,
)
from opgrid.harness.platform.unsupported import Gap
from opgrid.harness.plugin.quick import quick_case, quick_rows
from opgrid.harness.plugin.selection import Selection
from opgrid.harness.transforms import compile, registry
from opgrid.opinfos.core.dtypes import dtype_name, in_order
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.sample_store import SampleStore
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.generated import Fuzzing

_TRANSFORMS = (*registry.NAMES, registry.OWN, compile.NAME)
_HUGE = frozenset({HUGE_CHECK.name, KERNEL_HUGE_CHECK.name})


class GridSession:
    def __init__(self, selection: Selection, expectations: Mapping[Path, ExpectationFile]) -> None:
        self.selection = selection
        self.transforms = [compile.compiling(selection.compile)] if selection.compile else []
        self.transforms += map(registry.named, selection.through)
        huge = (HUGE_CHECK, KERNEL_HUGE_CHECK) * selection.huge
        self.checks = tuple(map(check_of, self.transforms)) or (*CHECKS, *huge)
        self._fuzzing = Fuzzing(selection.fuzz, selection.samples)
        self._store = SampleStore()
        self._build = this_build()._replace(backend=selection.compile, ops_from=selection.ops_from)
        self._seen_ops: set[str] = set()  # with and without their variants
        self._usage = ExpectationUsage(expectations, self._build, functools.cache(_inherits))
        self._left_out: dict[str, dict[str, None]] = defaultdict(dict)  # phrases in order, by op

    @functools.cached_property
    def op_infos(self) -> tuple[OpInfo, ...]:
        """For the shipped suites. A session without them never loads the database."""
        from opgrid.harness.generation.op_sources import ops_under_test

        found = ops_under_test(self.selection.ops_from)
        self._seen_ops.update(name for op in found for name in (op.name, op.full_name))
        return found

    def named_among(self, op_infos: Sequence[OpInfo]) -> Sequence[OpInfo]:
        """So that a run of a few operators need not lay out the tests of all the others."""
        if self.selection.quick:  # its choice among the rows depends on how many there are
            return op_infos
        named = {op: self._is_named(op.name, op.full_name) for op in op_infos}
        self._usage.pass_over((op.name, op.variant) for op in op_infos if not named[op])
        return [op for op in op_infos if named[op]]

    def unknown_ops(self) -> list[str]:
        """The patterns of `--op` that no test of the unfiltered grid is for."""
        patterns = self.selection.ops
        return [x for x in patterns if not any(matches(name, (x,)) for name in self._seen_ops)]

    def choose(self, rows: Sequence[Row], devices: Sequence[str]) -> Iterator[Case]:
        chosen = self.selection
        kept = quick_rows(rows, are_named=bool(chosen.ops)) if chosen.quick else set(rows)
        wanted = [device_named(each) for each in devices if matches(each, chosen.devices)]
        for row in rows:
            at = row.coordinates
            self._seen_ops.update((at.op, at.full_op))
            if self._usage.for_row(at):  # which counts the tests that a filter leaves out too
                self._usage.count(case.coordinates for x in devices for case in row.cases(x))
            if (
                self._is_named(at.op, at.full_op)
                and row in kept
                and (_takes_fuzzed(row) or not self._fuzzing.is_exclusive)
                and matches(at.layout, chosen.layouts)
            ):
                for device in wanted:
                    yield from self._dtypes(row, device)

    def _is_named(self, *names: str) -> bool:
        return not self.selection.ops or any(matches(name, self.selection.ops) for name in names)

    def _dtypes(self, row: Row, device: Device) -> list[Case]:
        wanted = self.selection.dtypes
        cases = [case for case in row.cases(device.type) if matches(case.coordinates.dtype, wanted)]
        if not device.is_plain:
            self._note_missing(row, device)
        if row.op and _role(row) is Role.TRANSFORMED and not (wanted or row.op.has(OpTag.EXTERNAL)):
            cases = [case for case in cases if case.dtype in ONE_DTYPE(row.op)]
        return [quick_case(row, cases)] if self.selection.quick and cases else cases

    def _note_missing(self, row: Row, device: Device) -> None:
        at = row.coordinates
        layout = f" {at.layout}" * (at.layout != "strided")
        is_for_device = not row.op or row.op.is_for(device.type)
        for dtype in in_order(row.dtypes or frozenset()):
            name = dtype_name(dtype)
            if matches(name, self.selection.dtypes) and not (
                is_for_device and device.has(at.full_op, dtype, at.layout)
            ):
                what = name + layout if device.has("", None, at.layout) else at.layout
                self._left_out[at.full_op][f"{what} on {device.type}"] = None

    def note_untransformed(self, op_infos: Iterable[OpInfo]) -> None:
        for op, check in itertools.product(op_infos, self.checks):
            if not check.is_for(op) and self._is_named(op.name, op.full_name):
                self._left_out[op.full_name][check.subject] = None

    def traits(self, selected: Iterable[Case]) -> dict[str, list[str]]:
        """Of each device but the plain CPU."""
        devices = map(device_named, sorted({case.coordinates.device for case in selected}))
        return {device.type: device.traits.in_words() for device in devices if not device.is_plain}

    def untested(self, selected: Iterable[Row]) -> dict[str, list[str]]:
        """By op: what the shipped checks have no test of, or a profile has ruled out."""
        found = {name: list(phrases) for name, phrases in self._left_out.items()}
        registered = set(CHECKS)
        for op in {row.arguments["op"] for row in selected if row.check in registered}:
            found[op.full_name] = [*untested(op, CHECKS), *self._left_out.get(op.full_name, ())]
        return {name: phrases for name, phrases in sorted(found.items()) if phrases}

    def runner_for(self, case: Case) -> SampleRunner:
        at = case.coordinates
        entries = {entry: self._descriptions(entry, at) for entry in self._usage.for_test(at)}
        borrowed = (entry for test in _tests_within(case) for entry in self._usage.for_test(test))
        fatal = [entry for entry in borrowed if entry.outcome in ("crash", "skip")]
        only = self.selection.samples
        excuses = _excuses(case)
        return SampleRunner(entries, only, excuses, self._fuzzing, at.device, fatal, self._store)

    def _descriptions(self, entry: Expectation, at: Coordinates) -> list[Description] | None:
        if not entry.fails:
            return None
        is_alike = at.device == "cpu" and releases.is_described() and is_measured(self._build)
        if entry.measured and (self.selection.seed or not is_alike):
            reworded = not (
                releases.is_described() and device_named(at.device).traits.torch_messages
            )
            return loosened(entry.fails, reworded=reworded)
        return [each for each in entry.fails if selects(each, at)]

    def usage(self, files: list[str]) -> CollectionUsage:
        present, names = present_devices(), {check.name for check in self.checks}

        def could_run(entry: Expectation) -> bool:
            own = [name for name in entry.check if name in _TRANSFORMS]
            if not (names.issuperset(own) if own else not self.transforms):
                return False
            if not self.selection.huge and not _HUGE.isdisjoint(entry.check):
                return False
            if entry.by_tags_alone:  # another seed, or `--fuzz`, may meet its bug
                return False
            return any(map(entry.names_device, present))

        checks: dict[str, list[str]] = {}
        for check in self.checks:
            checks.setdefault(check.suite.file, []).append(check.name)
        has_torchs = "op_infos" in vars(self) and not self.selection.ops_from
        by_file = self._usage.by_file(could_run, None if has_torchs else _may_be_for_torch)
        return CollectionUsage(files=files, expectations=by_file, checks=checks)


def _may_be_for_torch(entry: Expectation) -> bool:
    """Whether the suites that ship may have a test for it, when they run on the database."""
    return _names_a_check(entry.check) and _names_an_operator(entry.op)


@functools.cache
def _names_a_check(patterns: tuple[str, ...]) -> bool:
    return any(matches(check.name, patterns) for check in CHECKS)


@functools.cache
def _names_an_operator(patterns: tuple[str, ...]) -> bool:
    names = _names_in_database()
    if patterns and not any(map(is_glob, patterns)):
        return not names.isdisjoint(patterns)
    return any(matches(name, patterns) for name in names)


@functools.cache
def _names_in_database() -> frozenset[str]:
    from opgrid.opinfos.database import op_db

    return frozenset(name for op in op_db for name in (op.name, f"{op.name}.{op.variant}"))


def _inherits(entry: Expectation, device_type: str, layout: str) -> bool:
    device = device_named(device_type)
    if entry.device:
        is_reached = matches("cpu", entry.device) and device.has_fallback(layout)
    else:  # torch's own backends also have kernels that the dispatcher does not show
        is_reached = device_type == private_backend_name()
    return is_reached and not device.has_kernel(entry.kernel, layout)


def _tests_within(case: Case) -> list[Coordinates]:
    """Those whose calls it makes too: in eager mode for a transform, or on the CPU for a device."""
    at, role = case.coordinates, _role(case.row)
    if role is Role.TRANSFORMED:
        checks = ("reference", "memory", "inplace", "errors", "backward", "backward_precision")
        return [at._replace(check=x, dtype=y) for x in checks for y in _with_double(at.dtype)]
    if at.device == "cpu" or not case.row.op:
        return []
    device = device_named(at.device)
    if role is Role.DERIVATIVES and is_held_against_cpu(device.entry_for(case.row.op)):
        return [at._replace(device="cpu", dtype=dtype) for dtype in _with_double(at.dtype)]
    return [at._replace(device="cpu")] * (role is Role.BAD_CALLS and device.traits.asserts)


def _with_double(dtype: str) -> tuple[str, str]:
    return dtype, "complex128" if "complex" in dtype else "float64"


def _excuses(case: Case) -> Excuses:
    """A device with a profile is known to be incomplete, but what that lists has to work."""
    at, op, role = case.coordinates, case.row.op, _role(case.row)
    device, gaps = device_named(at.device), Gap.NONE
    is_unsettled = case.dtype and device.is_unsettled(at.full_op, case.dtype)
    # The profile that ships speaks of torch, and not of a user's functions or tests.
    is_about_torch = case.row.is_shipped and not (op and op.function and op.has(OpTag.EXTERNAL))
    is_incomplete = device.profiles if is_about_torch else device.has_given_profile
    if is_incomplete and (role is not Role.VALUES or is_unsettled):
        gaps |= Gap.KERNEL if op and op.is_kernel else Gap.STATED
    # A dense call may have a sparse gradient. Another library has other limits, in other words.
    is_dense = at.layout == "strided"
    if "sparse_coo" not in device.traits.sparse if is_dense else not device.traits.torch_messages:
        gaps |= Gap.SPARSE
    return Excuses(
        gaps,
        device.refusals(op),
        asserts=device.traits.asserts and role is Role.BAD_CALLS,
        entry_in_doubt=releases.entry_in_doubt(case.row.arguments.get("op")),
    )


def _role(row: Row) -> Role | None:
    return row.check.role if row.check else None


def _takes_fuzzed(row: Row) -> bool:
    return bool(
        (row.check and row.check.generated and row.check.generated.is_for(row.arguments["op"]))
        or _role(row) is Role.TRANSFORMED
    )
