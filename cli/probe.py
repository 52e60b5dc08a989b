"""Find a device's traits, and which operators, dtypes and layouts it implements. Write a profile."""

import argparse
import contextlib
import functools
import io
import operator
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opgrid.cli import targets
from opgrid.cli.display import say
from opgrid.cli.exit_codes import ExitCode
from opgrid.errors import BadInput
from opgrid.harness.parsing import patterns
from opgrid.harness.platform import profiles
from opgrid.harness.platform.profiles import Profile
from opgrid.harness.plugin.flags import FLAGS, as_words
from opgrid.opinfos.core.traits import Traits
from opgrid.reports.folder import ReportsFolder
from opgrid.reports.run import FAILURES, Run
from opgrid.reports.text import counted, one_line

_NARROWING = ("ops-from", "op", "dtype", "layout")
_PUBLISHED = ("accuracy", "asserts", "torch_messages")
_MOST_SHOWN = 40


class _Unfinished(Exception):
    """Has the exit code of the run."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", required=True, help="the type of device")
    for name in ("import", *_NARROWING):
        parser.add_argument(f"--{name}", **FLAGS[name])
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: DEVICE.toml")
    parser.add_argument("-j", "--jobs", metavar="N", help="workers, as for run_tests")
    parser.add_argument(
        "--timeout",
        type=float,
        default=60,
        metavar="SECONDS",
        help="for each operator, dtype and layout (default: 60)",
    )


def run(args: argparse.Namespace) -> int:
    device = patterns.device_pattern(args.device)
    output = args.output or Path(f"{device}.toml")
    if patterns.is_glob(device):
        raise BadInput(f"a profile is of one device, and {device!r} is a pattern")
    _check_writable(output)
    options = [f"--device={device}", *as_words(args, ["import"], "--")]
    options += ["--reruns=0", "--no-expectations"]
    options += [f"--jobs={args.jobs}"] if args.jobs else []
    for_traits = f"--timeout={10 * args.timeout:g}"  # one may take all elementary functions
    with tempfile.TemporaryDirectory() as name:
        scratch, traits_alone = Path(name), Path(name, "traits.toml")
        try:
            asked = _run("probe_traits.py", [*options, for_traits], scratch / "traits")
            version = str(asked.header["environment"]["torch"])
            refuses = {"*": [x for _, at in _recorded(asked) for x in at.get("refuses", ())]}
            profile = Profile(device, version, traits=_traits(asked, device), refuses=refuses)
            traits_alone.write_text(profile.as_toml(), encoding="utf-8")
            options += [f"--profile={traits_alone}", *as_words(args, _NARROWING, "--")]
            tried = _run(
                "probe.py", [*options, f"--timeout={args.timeout:g}"], scratch / "operators"
            )
        except _Unfinished as error:
            (code,) = error.args
            say(["Nothing is selected." if code == ExitCode.NOTHING_SELECTED else "Interrupted."])
            return int(code)
        profile = _with_operators(profile, tried)
        output.write_text(profile.as_toml(), encoding="utf-8")
        broken = [*_broken(asked, only="trait"), *_broken(tried)]
        say(
            [
                *broken[:_MOST_SHOWN],
                *[f"… and {len(broken) - _MOST_SHOWN} more"] * (len(broken) > _MOST_SHOWN),
            ]
        )
        say(_summary(profile, tried))
    say([f"Use it with: run_tests --device {device} --profile {output}"])
    return ExitCode.OK


def _check_writable(output: Path) -> None:
    if output.is_dir() or not os.access(output.parent, os.W_OK):
        raise BadInput(f"cannot write {output}; choose another --output")
    if output.exists():
        try:
            profiles.load(output)
        except BadInput:
            raise BadInput(f"{output} exists and is no profile; choose another --output") from None


def _run(file: str, options: list[str], reports: Path) -> Run:
    from opgrid.cli.run import main

    # The progress bar is welcome. The log of thousands of skipped tests is not.
    with contextlib.redirect_stdout(sys.stdout if sys.stdout.isatty() else io.StringIO()):
        code = main([str(targets.SHIPPED / file), *options, f"--reports={reports}"])
    probed = ReportsFolder(reports).load()
    if probed is None or code not in (ExitCode.OK, ExitCode.FAILURES):
        raise _Unfinished(code)
    for _, test in probed.entries():
        if not test.name and test.outcome in FAILURES:
            message = probed.output_of(test.decisive).message.partition("\n")[0]
            raise BadInput(f"the probe failed outside any operator: {message}")
    return probed


def _recorded(probed: Run) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The outcome and the properties of each test."""
    for _, test in probed.entries():
        yield (
            test.outcome,
            {**(test.properties or {}), **probed.output_of(test.decisive).properties},
        )


def _traits(asked: Run, device: str) -> dict[str, Any]:
    """Those that it has settled. A probe cannot refute what a vendor has published."""
    shown = [recorded.get("traits", {}) for _, recorded in _recorded(asked)]
    found = functools.reduce(operator.or_, shown, {"asserts": False})
    # torch's generic `native_group_norm` and `one_hot` have other words than the CPU's.
    found["torch_messages"] = sum("torch_messages" in each for each in shown) <= 2
    for each in profiles.shipped(device):
        found |= {name: value for name, value in each.traits.items() if name in _PUBLISHED}
    return {name: found[name] for name in vars(Traits()) if name in found}


def _with_operators(profile: Profile, tried: Run) -> Profile:
    tables: dict[str, dict[str, dict[str, list[str]]]] = defaultdict(lambda: defaultdict(dict))
    refuses, kernels = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    refuses["*"].update(profile.refuses["*"])
    for outcome, at in _recorded(tried):
        tables[outcome][at["op"]].setdefault(at["layout"], []).append(at["dtype"])
        refuses[at["op"]].update(at.get("refuses", ()))
        for kind, overloads in at.get("kernels", {}).items():
            kernels[kind].update(overloads)
    return replace(
        profile,
        implemented=tables["passed"],
        missing=tables["skipped"],
        refuses={op: sorted(regexes) for op, regexes in refuses.items() if regexes},
        kernels={kind: sorted(overloads) for kind, overloads in kernels.items()},
    )


def _broken(probed: Run, only: str = "") -> Iterator[str]:
    for _, test in probed.entries():
        at = test.properties or {}
        if test.outcome in FAILURES and only in ("", at.get("check")):
            what = f"{at['op']} {at['dtype']} {at['layout']}" if "op" in at else test.name
            message = probed.output_of(test.decisive).message.partition("\n")[0]
            yield one_line(f"{what}: {test.outcome}: {message}")[:200]


def _summary(profile: Profile, tried: Run) -> Iterator[str]:
    device, counts = profile.device, tried.counts()
    users: dict[str, set[str]] = defaultdict(set)  # the operators that use each kind of kernel
    for _, at in _recorded(tried):
        for kind, overloads in at.get("kernels", {}).items():
            users[kind].update([at["op"]] if overloads else ())
    native, fallback = users["native"] - users["fallback"], users["fallback"]
    traits = Traits(**profile.traits).in_words()
    yield f"The traits of {device}: {', '.join(traits) or 'those of the CPU'}."
    yield (
        f"{device} has kernels of its own for {counted(len(native), 'operator')}. "
        f"{len(fallback):,} more run through the CPU fallback, and "
        f"{len(profile.implemented.keys() - native - fallback):,} need no kernel."
    )
    yield (
        f"Of the combinations with dtypes and layouts, {counts.get('passed', 0):,} work, "
        f"{counts.get('skipped', 0):,} are missing, and "
        f"{sum(counts.get(each, 0) for each in FAILURES):,} are broken, which later runs will report."
    )
