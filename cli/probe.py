"""Find which operators, dtypes and layouts a device implements, and write a profile."""

import argparse
import contextlib
import io
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from opgrid.cli import targets
from opgrid.cli.display import say
from opgrid.cli.exit_codes import ExitCode
from opgrid.errors import BadInput
from opgrid.harness.parsing import patterns as spelling
from opgrid.harness.platform import profiles
from opgrid.harness.platform.profiles import Profile
from opgrid.harness.plugin.flags import FLAGS, as_words
from opgrid.reports.folder import ReportsFolder
from opgrid.reports.run import FAILURES, Run
from opgrid.reports.text import one_line

_PASSED_ON = ("import", "ops-from", "op", "dtype", "layout")
_MOST_SHOWN = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", required=True, help="the type of device")
    for name in _PASSED_ON:
        parser.add_argument(f"--{name}", **FLAGS[name])
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: DEVICE.toml")
    parser.add_argument("-j", "--jobs", metavar="N", help="workers, as for run_tests")
    parser.add_argument("--timeout", default="60", metavar="SECONDS", help="for each (default: 60)")


def run(args: argparse.Namespace) -> int:
    from opgrid.cli.run import main

    device = spelling.device_pattern(args.device)
    output = args.output or Path(f"{device}.toml")
    if spelling.is_glob(device):
        raise BadInput(f"a profile is of one device, and {device!r} is a pattern")
    if output.is_dir() or not os.access(output.parent, os.W_OK):
        raise BadInput(f"cannot write {output}; choose another --output")
    if output.exists():
        try:
            profiles.load(output)
        except BadInput:
            raise BadInput(f"{output} exists and is no profile; choose another --output") from None
    options = [f"--device={device}", *as_words(args, _PASSED_ON, "--")]
    options += [f"--timeout={args.timeout}", "--reruns=0", "--no-expectations"]
    options += [f"--jobs={args.jobs}"] if args.jobs else []
    with tempfile.TemporaryDirectory() as scratch:
        # The progress bar is welcome. The log of thousands of skipped tests is not.
        with contextlib.redirect_stdout(sys.stdout if sys.stdout.isatty() else io.StringIO()):
            code = main([str(targets.SHIPPED / "probe.py"), *options, f"--reports={scratch}"])
        probed = ReportsFolder(Path(scratch)).load()
        if probed is None or code not in (ExitCode.OK, ExitCode.FAILURES):
            say(["Nothing is selected." if code == ExitCode.NOTHING_SELECTED else "Interrupted."])
            return code
        return _conclude(probed, device, output)


def _conclude(probed: Run, device: str, output: Path) -> ExitCode:
    tables: dict[str, dict[str, dict[str, list[str]]]] = defaultdict(lambda: defaultdict(dict))
    broken = []
    for _, test in probed.entries():
        at = test.properties or {}
        if test.outcome in FAILURES:
            message = probed.output_of(test.decisive).message.partition("\n")[0]
            if not test.name:
                raise BadInput(f"the probe failed outside any operator: {message}")
            broken.append(f"{at['op']} {at['dtype']} {at['layout']}: {test.outcome}: {message}")
        else:
            tables[test.outcome][at["op"]].setdefault(at["layout"], []).append(at["dtype"])
    profile = Profile(device, tables["passed"], tables["skipped"])
    output.write_text(profile.as_toml(str(probed.header["environment"]["torch"])), encoding="utf-8")

    counts = probed.counts()
    lines = [one_line(line)[:200] for line in broken[:_MOST_SHOWN]]
    lines += [f"… and {len(broken) - _MOST_SHOWN} more"] * (len(broken) > _MOST_SHOWN)
    lines += [
        f"{device} implements {len(profile.implemented)} operators. Of the combinations with dtypes "
        f"and layouts, {counts.get('passed', 0)} work, {counts.get('skipped', 0)} are missing, and "
        f"{len(broken)} are broken, which later runs will report.",
        f"Use it with: run_tests --device {device} --profile {output}",
    ]
    say(lines)
    return ExitCode.OK
