"""What a run shows as it goes: a progress bar on a terminal, a build log elsewhere."""

import contextlib
import itertools
import os
import sys
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from opgrid.reports import log
from opgrid.reports.folder import ReportsFolder
from opgrid.reports.run import FAILURES, OUTCOMES, Run, Suite, Test
from opgrid.reports.symptoms import likeness_of
from opgrid.reports.text import one_line, visible
from opgrid.sharding.recorder import Watcher

_REDRAW_SECONDS = 0.1
_ALWAYS_IN_FULL = 10  # the first failures of a run


def say(lines: Iterable[str]) -> None:
    """A reader that has gone, or a full disk under the log, must not cost the results."""
    try:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def describe_counts(counts: Counter[str] | dict[str, int]) -> str:
    return ", ".join(f"{counts[o]:,} {o.replace('_', ' ')}" for o in OUTCOMES if counts.get(o))


@dataclass(frozen=True)
class Style:
    verbosity: int = 0
    live_output: bool = False


class Reporting(Watcher):
    """Writes each suite's reports as soon as it is over, so that a later kill cannot lose them."""

    def __init__(self, run: Run, folder: ReportsFolder, style: Style) -> None:
        self._run, self._folder, self._style = run, folder, style
        self._shown: Counter[object] = Counter()
        self._failures = 0

    def _is_repeat(self, suite: Suite, test: Test) -> bool:
        """Whether a line will do for a failure: one like it was shown, and its log file is kept."""
        if self._run.home is None or test.outcome not in FAILURES:
            return False
        likeness = likeness_of(self._run, suite, test)
        self._shown[likeness] += 1
        self._failures += 1
        return self._failures > _ALWAYS_IN_FULL and self._shown[likeness] > 1

    def _print(self, lines: Iterable[str]) -> None:
        say(lines)

    def tests_selected(self) -> None:
        if not self._run.header["policy"]["samples"]:  # those may yet match nothing
            self._folder.replace_previous()

    def output_written(self, text: str) -> None:
        if text and self._style.live_output:
            self._print([log.sanitize(visible(text.rstrip("\n")))])

    def test_ended(self, suite: Suite, test: Test) -> None:
        if test.name and test.outcome != "skipped":
            self._folder.replace_previous()

    def suite_closed(self, suite: Suite) -> None:
        self._folder.write_suite(self._run, suite)


class BuildLog(Reporting):
    """The lines of PyTorch's run_test.py, which EasyBuild reads."""

    def _title(self, suite: Suite) -> str:
        index, count = self._run.header["shard"]
        return f"{log.sanitize(one_line(suite.name))} {index}/{count}"

    def suite_opened(self, suite: Suite) -> None:
        if self._style.verbosity >= 0:
            say([f"Running {self._title(suite)} ... [{datetime.now()}]"])

    def suite_closed(self, suite: Suite) -> None:
        super().suite_closed(suite)
        kept, verbosity = self._run.home is not None, self._style.verbosity
        if verbosity < 0 and not log.has_failed(suite):
            return
        if not suite.entries:
            say(log.warning_lines(suite))
            return
        run, title, verdict = self._run, self._title(suite), "was successful"
        path = log.sanitize(one_line(str(self._folder.log_path(run, suite))))
        ending = [log.summary_line(suite)]
        if log.has_failed(suite):
            verdict = "failed!"
            ending += [f"FINISHED PRINTING LOG FILE of {title} ({path})"] if kept else []
        elif kept:
            verdict += f", full logs can be found in artifacts with path {path}"
        tests = log.test_lines(run, suite) if verbosity > 0 else ()
        ending += [f"{title} {verdict}", ""]
        say(itertools.chain(tests, log.problem_lines(run, suite, self._is_repeat), ending))


class ProgressBar(Reporting):
    def __init__(self, run: Run, folder: ReportsFolder, style: Style) -> None:
        from rich import progress

        super().__init__(run, folder, style)
        self._counts = Counter(test.outcome for _, test in run.entries() if test.done)
        self._redraw_at = 0.0
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            auto_refresh=False,
            transient=True,
        )
        self._task = self._bar.add_task("collecting", total=None)
        self._bar.start()

    def _print(self, lines: Iterable[str]) -> None:
        if text := "\n".join(lines):
            with contextlib.suppress(OSError):  # the terminal has hung up
                self._bar.console.out(text, highlight=False)

    def test_ended(self, suite: Suite, test: Test) -> None:
        super().test_ended(suite, test)
        self._counts[test.outcome] += 1
        if self._is_repeat(suite, test):
            self._print([log.failed_line(self._run, suite, test)])
        elif test.outcome in {*FAILURES, "flaky"}:
            self._print(log.failure_lines(self._run, suite, test))

    def suite_closed(self, suite: Suite) -> None:
        super().suite_closed(suite)
        self._print(log.test_lines(self._run, suite) if self._style.verbosity > 0 else ())
        self._print(log.warning_lines(suite) if self._style.verbosity >= 0 else ())

    def tick(self) -> None:
        if time.monotonic() < self._redraw_at:
            return
        self._redraw_at = time.monotonic() + _REDRAW_SECONDS
        suites = self._run.suites.values()
        text = describe_counts(self._counts) or "collecting"
        if unlisted := sum(not suite.listed for suite in suites):
            text += f" ({unlisted} of {len(suites)} files still to collect)"
        done, total = self._counts.total(), sum(len(suite.tests) for suite in suites) or None
        with contextlib.suppress(OSError):
            self._bar.update(self._task, total=total, completed=done, description=text)
            self._bar.refresh()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._bar.stop()
