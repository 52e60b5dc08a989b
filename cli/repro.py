"""Shrink the sample that a test failed on, and print a script that shows it with torch alone."""

import argparse
import contextlib
import glob
import io
import os
import sys
from pathlib import Path

from opgrid.cli import previous, targets
from opgrid.cli.exit_codes import ExitCode
from opgrid.errors import BadInput, unknown
from opgrid.harness.parsing.patterns import module_pattern
from opgrid.harness.plugin.flags import REPEATED_IN_RERUNS, as_words
from opgrid.reports.run import FAILURES
from opgrid.reports.text import one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the run's reports folder")
    parser.add_argument("test", metavar="TEST_ID", help="as in the reports, or the end of that")
    parser.add_argument("--sample", metavar="LABEL", help="default: the first that failed")


def run(args: argparse.Namespace) -> int:
    past = previous.read_run(args.folder)
    suite, test = previous.find_test(past, args.test)
    output, at = past.output_of(test.decisive), test.properties or {}
    labels = output.properties.get("failed_samples") or output.properties.get("xfailed_samples")
    if not labels:
        what = "has no sample to blame" if test.outcome in FAILURES else f"is {test.outcome}"
        raise BadInput(f"{suite.id_of(test)} {what}, so there is nothing to reproduce")
    if (label := args.sample or labels[0]) not in labels:
        raise unknown("failing sample", label, labels)

    given = {key.lstrip("-").replace("-", "_"): v for key, v in past.header["selection"].items()}
    flags = argparse.Namespace(
        **{**dict.fromkeys(n.replace("-", "_") for n in REPEATED_IN_RERUNS), **given}
    )
    options = as_words(
        flags, (n for n in REPEATED_IN_RERUNS if "expectations" not in n), "--opgrid-"
    )
    options += ["--opgrid-no-expectations", f"--opgrid-sample={glob.escape(label)}"]
    options += [f"--opgrid-{axis}={at[axis]}" for axis in ("op", "device") if axis in at]
    options += ["--numprocesses=0", "--reruns=0", "-pno:faulthandler", "-pno:cacheprovider"]

    os.environ["OMP_NUM_THREADS"] = "1"  # a pool of threads does not survive a fork
    with contextlib.suppress(OSError):  # the reports may come from another machine
        os.chdir(past.header.get("folder", "."))
    import pytest

    from opgrid.harness.plugin.reproducer import Reproducer

    modules = map(module_pattern, (*given.get("import", ()), *given.get("ops_from", ())))
    imports = [module for module in modules if module != "torch"]
    reproducer = Reproducer(imports, dangerous=test.outcome in ("crashed", "timeout"))
    target = targets.parse_target(suite.path)
    with contextlib.redirect_stdout(io.StringIO()) as log:
        pytest.main(
            [f"{os.path.relpath(target.path)}::{test.name}", *options], plugins=[reproducer]
        )

    if reproducer.script:
        headline = one_line(output.message.partition("\n")[0])
        print(f"# torch {past.header['environment']['torch']}: {headline}"[:300])
        print(reproducer.script, end="")
        return ExitCode.OK
    if not reproducer.reached:
        print(
            log.getvalue(), f"The test did not get as far as {label!r}.", sep="\n", file=sys.stderr
        )
    elif reproducer.failure is None:
        print(f"The sample {label!r} does not fail here.", file=sys.stderr)
    else:
        command = past.rerun_command(suite, test, output)
        print(
            f"No script of plain torch was found that fails alike. Use: {command}", file=sys.stderr
        )
    return ExitCode.FAILURES
