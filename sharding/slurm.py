"""Shards as the tasks of a Slurm job array, each submitted again until it is finished."""

import contextlib
import fcntl
import io
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from opgrid.errors import BadInput
from opgrid.sharding.processes import STOP_SIGNALS

_WARNING_SECONDS = 30  # before its time limit, a task is told to stop; the runner needs ten
_PATIENCE = 60  # polls for which Slurm may fail to answer, or refuse a job
_INCOMPLETE, _USAGE = 2, 4
# A user's defaults, which would hide our jobs from these commands, or change the shape of the array.
_OVERRIDING = (
    *("SQUEUE_", "SCANCEL_", "SBATCH_ARRAY_INX", "SBATCH_WAIT=", "SBATCH_SIGNAL"),
    *("SBATCH_CLUSTERS", "SBATCH_OUTPUT", "SBATCH_ERROR", "SBATCH_OPEN_MODE"),
)
# sbatch lets these override the script, and so the user's settings.
_VARIABLES = {
    "partition": "SBATCH_PARTITION",
    "account": "SBATCH_ACCOUNT",
    "memory": "SBATCH_MEM_PER_NODE",
    "gpus": "SBATCH_GRES",
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    partition: str | None = None
    account: str | None = None
    time: str = "240"  # in any form that sbatch takes
    cpus: int = 1
    gpus: int = 0
    memory: str | None = None
    resumes: int = 3
    options: Mapping[str, str] = field(default_factory=dict)  # any other option of sbatch


@dataclass
class Task:
    """One shard. Its command resumes from its journal, so it can be run any number of times."""

    command: Sequence[str]
    folder: Path  # its own, for its reports and for how it ended
    job: str | None = None  # while it is in the queue
    submissions: int = 0

    @property
    def starts(self) -> int:
        """Slurm requeues a task by itself as well, as when it is preempted."""
        with contextlib.suppress(OSError):
            return max(self.submissions, (self.folder / "starts").stat().st_size)
        return self.submissions

    @property
    def ending(self) -> tuple[int, str] | None:
        """The exit code and the stderr of its latest start, unless that was killed."""
        with contextlib.suppress(OSError, ValueError):
            code, _, stderr = (self.folder / "ending").read_text().partition("\n")
            return int(code), stderr.strip()
        return None

    @property
    def finished(self) -> bool:
        return self.ending is not None and self.ending[0] != _INCOMPLETE


def run_task(command: Sequence[str], folder: Path, most_starts: int) -> None:
    """What runs on the node. submitit's own handlers would requeue without telling the runner."""
    with (folder / "starts").open("a") as starts:
        # An sbatch that reported a failure may have submitted the task all the same.
        with contextlib.suppress(OSError):
            fcntl.flock(starts, fcntl.LOCK_EX)
        starts.write(".")
        starts.flush()
        if starts.tell() <= most_starts:
            _run_shard(command, folder)


def _run_shard(command: Sequence[str], folder: Path) -> None:
    (folder / "ending").unlink(missing_ok=True)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as runner:
        for stop in STOP_SIGNALS:
            signal.signal(stop, lambda number, frame: runner.send_signal(number))
        stderr = runner.communicate()[1]
    print(stderr, file=sys.stderr)
    if runner.returncode >= 0:
        (folder / "ending").write_text(f"{runner.returncode}\n{stderr[-2000:]}")


def _poll_seconds() -> float:
    typed = os.environ.get("OPGRID_SLURM_POLL_SECONDS") or "10"
    with contextlib.suppress(ValueError):
        if 0 < float(typed) < 3600:
            return float(typed)
    raise BadInput(f"OPGRID_SLURM_POLL_SECONDS must lie between 0 and 3600, and is {typed!r}")


class Array:
    def __init__(self, tasks: Sequence[Task], settings: Settings, logs: Path) -> None:
        self._poll_seconds = _poll_seconds()
        try:
            import submitit

            self._executor = submitit.SlurmExecutor(logs, max_num_timeout=0)
        except ImportError:
            raise BadInput("--slurm needs submitit: pip install submitit") from None
        except RuntimeError:
            raise BadInput("--slurm needs Slurm's commands, and there is no srun on PATH") from None
        self.tasks, self._most_starts = tasks, settings.resumes + 1
        self._executor.update_parameters(
            job_name="opgrid",
            partition=settings.partition,
            account=settings.account,
            time=settings.time,
            cpus_per_task=settings.cpus,
            gres=f"gpu:{settings.gpus}" if settings.gpus else None,
            mem=settings.memory,
            signal_delay_s=_WARNING_SECONDS,
            array_parallelism=len(tasks),
            stderr_to_stdout=True,
            additional_parameters=dict(settings.options),
            # Or srun starts as many copies as fit: two on a hyperthreaded core, more on a whole node.
            srun_args=["--nodes=1", "--ntasks=1"],
        )
        given = tuple(f"{name}=" for key, name in _VARIABLES.items() if getattr(settings, key))
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not f"{name}=".startswith((*_OVERRIDING, *given))
        }
        self._refusals = 0  # of sbatch, in a row

    def run(self, tell: Callable[[str], None], tick: Callable[[], None]) -> None:
        """Until every task has finished or used up its starts. On any error, the rest is cancelled."""
        try:
            silent = 0
            while self._submit(tell) or any(task.job for task in self.tasks):
                time.sleep(self._poll_seconds)
                queued = self._queued()
                silent = silent + 1 if queued is None else 0
                if silent > _PATIENCE:
                    raise OSError("squeue has not answered for too long")
                for task in self.tasks:
                    if queued is not None and task.job not in queued:
                        task.job = None
                    if (ending := task.ending) and ending[0] == _USAGE:
                        raise BadInput(ending[1].rpartition("error: ")[2])
                tick()
        finally:
            self._cancel()

    def _submit(self, tell: Callable[[str], None]) -> bool:
        idle = (task for task in self.tasks if not (task.job or task.finished))
        if not (due := [task for task in idle if task.starts < self._most_starts]):
            return False
        arguments = [(list(task.command), task.folder, self._most_starts) for task in due]
        # Until its id is known, a job could not be cancelled.
        unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            with (
                contextlib.redirect_stderr(io.StringIO()),  # submitit prints what it also raises
                mock.patch.dict(os.environ, self._environment, clear=True),
            ):
                jobs = self._executor.map_array(run_task, *zip(*arguments, strict=True))
            for task, job in zip(due, jobs, strict=True):
                if task.submissions:
                    tell(f"{task.folder.name} did not finish, and resumes as job {job.job_id}.")
                task.job, task.submissions = job.job_id, task.starts + 1
        except RuntimeError as error:
            said = [line for line in str(error).splitlines() if line.startswith("sbatch:")]
            reason = " ".join(said) or str(error)
            if not any(task.submissions for task in self.tasks):
                raise BadInput(reason) from None
            # A busy controller, or a limit on the user's jobs. The other shards go on.
            self._refusals += 1
            if self._refusals == 1:
                tell(f"{due[0].folder.name} could not be submitted again, and waits: {reason}")
            return self._refusals < _PATIENCE
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)
        self._refusals = 0
        if all(task.submissions == 1 for task in due):
            tell(f"Submitted {len(due)} shards as job {jobs[0].job_id.partition('_')[0]}.")
        return True

    def _queued(self) -> set[str] | None:
        """submitit asks `sacct`, which a cluster without accounting does not have."""
        answer = self._ask("squeue", f"--user={os.getuid()}", "--all", "--array", "-h", "-o", "%i")
        return None if answer.returncode else set(answer.stdout.split())

    def _ask(self, *command: str) -> subprocess.CompletedProcess[str]:
        options: dict[str, Any] = {"capture_output": True, "text": True, "errors": "replace"}
        return subprocess.run(command, env=self._environment, check=False, **options)

    def _cancel(self) -> None:
        """Wait a little for the tasks to write their reports."""
        if jobs := {task.job for task in self.tasks if task.job}:
            self._ask("scancel", *jobs)
            deadline = time.monotonic() + _WARNING_SECONDS
            while jobs & (self._queued() or set()) and time.monotonic() < deadline:
                time.sleep(0.5)
