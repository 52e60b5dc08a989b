"""The coordinator's side of its processes: starting, reading, timing and killing them."""

import contextlib
import itertools
import math
import os
import select
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from opgrid.reports.events import AttemptResult
from opgrid.sharding.channel import Channel
from opgrid.sharding.messages import Assignment, ChildJob, FromChild, ToChild
from opgrid.sharding.traces import STACK_SIGNAL, Traces

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)

_TICK_SECONDS = 0.1
_NAP_SECONDS = 0.02
_STACK_SECONDS = 0.3  # between the request for stacks and the kill
# A batch system signals a job's processes one by one. A child that died of such a signal is not
# reported for this long, so that the coordinator gets its own signal first.
_SIGNAL_SECONDS = 1.0


@dataclass(eq=False)
class Child:
    number: int
    channel: Channel[ToChild, FromChild]
    traces: Traces
    parent: "Child | None" = None  # the process that forked it
    popen: subprocess.Popen[bytes] | None = None  # if it was spawned
    pid: int | None = None
    deadline: float = math.inf
    timed_out: bool = False
    code: int | None = None  # negative for a signal, as in `subprocess`
    report_at: float = math.inf

    def send(self, message: ToChild) -> None:
        with contextlib.suppress(ConnectionError):  # its exit is reported soon
            self.channel.send(message)

    def set_timeout(self, seconds: float) -> None:
        """Kill it unless it is given more time within `seconds`. 0 is no limit."""
        if not self.timed_out:
            self.deadline = time.monotonic() + seconds if seconds else math.inf

    def signal(self, number: int) -> None:
        if self.pid and self.code is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill_group(self) -> bool:
        """Whether there was any process to kill."""
        self.signal(signal.SIGKILL)  # it may not have made its group yet
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if self.pid:
                os.killpg(self.pid, signal.SIGKILL)
                return True
        return False


class Processes:
    """A context manager. No process of the run outlives it, or the coordinator."""

    def __init__(self) -> None:
        self.id = uuid.uuid4().hex
        self.stop_signal: signal.Signals | None = None
        self.environment: dict[str, str] = {}  # of the children that are spawned from now on
        self._children: dict[int, Child] = {}
        self._numbers = itertools.count()
        self._last_look = time.monotonic()
        self._selector = selectors.DefaultSelector()
        self._woken, self._waker = socket.socketpair()

    def __enter__(self) -> Self:
        self._waker.setblocking(False)
        self._selector.register(self._woken, selectors.EVENT_READ)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._note_signal)
        self.scratch = Path(tempfile.mkdtemp(prefix="opgrid-"))
        arguments = (f"OPGRID_RUN_{self.id}", str(self.scratch))
        self._janitor = _python("janitor", *arguments, stdin=subprocess.PIPE)
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_all()
        self._janitor.communicate()
        signal.set_wakeup_fd(-1)
        self._selector.close()
        connections = (child.channel.connection for child in self._children.values())
        for each in (self._woken, self._waker, *connections):
            each.close()

    def _note_signal(self, number: int, _frame: object) -> None:
        self.stop_signal = self.stop_signal or signal.Signals(number)

    def spawn(self, job: ChildJob, environment: Mapping[str, str]) -> Child:
        child, theirs = self._new_child()
        env = {**self.environment, **environment, f"OPGRID_RUN_{self.id}": "1"}
        with theirs:
            fd, output = theirs.fileno(), child.traces.output
            child.popen = _python("child", str(fd), pass_fds=[fd], env=env, output=output)
        child.pid = child.popen.pid
        child.send(self._assignment(child, job))
        return child

    def fork(self, parent: Child, job: ChildJob) -> Child:
        child, theirs = self._new_child()
        child.parent = parent
        with theirs, contextlib.suppress(ConnectionError):
            parent.channel.send_descriptor(theirs.fileno(), self._assignment(child, job))
        if parent.code is not None:
            self._note_exit(child, -signal.SIGKILL)
        return child

    def _new_child(self) -> tuple[Child, socket.socket]:
        number, (ours, theirs) = next(self._numbers), socket.socketpair()
        traces = Traces(str(self.scratch / str(number)))
        child = self._children[number] = Child(number, Channel(ours), traces)
        self._selector.register(ours, selectors.EVENT_READ, child)
        return child, theirs

    def _assignment(self, child: Child, job: ChildJob) -> Assignment:
        return {
            "type": "job",
            "job": job,
            "process": child.number,
            "traces": child.traces.stem,
            "run": self.id,
            "coordinator": os.getpid(),
        }

    def kill_all(self) -> None:
        for child in reversed(self._children.values()):
            child.kill_group()
        for child in self._children.values():
            if child.popen:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.popen.wait(1)

    def nap(self) -> None:
        """Let messages gather, since waking for each test costs a tenth of a small one's time.

        A child that waits for an answer ends the nap with `Link.wake_coordinator`.
        """
        select.select([self._woken], [], [], _NAP_SECONDS)

    def events(self) -> Iterator[tuple[Child, FromChild]]:
        """Wait briefly, then yield the children's messages. A child's last message is "exited".

        An exit is never inferred from a closed channel, which a leaked fork could keep open.
        """
        behind = [each.channel for each in self._children.values() if each.channel.backlog]
        for channel in behind:
            channel.flush()
        waiting = any(channel.backlog for channel in behind)
        for key, _ in self._selector.select(_TICK_SECONDS / (20 if waiting else 1)):
            if key.data is None:
                self._woken.recv(4096)
            elif not key.data.channel.read():
                self._selector.unregister(key.fileobj)
            else:
                yield from self._messages(key.data)
        now = time.monotonic()
        absence, self._last_look = now - self._last_look, now
        for child in list(self._children.values()):
            if absence > 1:  # we were stopped or busy, and it may have been waiting for us
                child.deadline += absence
            if child.code is None and child.popen and child.popen.poll() is not None:
                self._note_exit(child, child.popen.returncode)
            if child.code is None and now > child.deadline:
                self._time_out(child, now)
            if child.code is not None and (now >= child.report_at or self.stop_signal):
                yield from self._last_messages(child)

    def _messages(self, child: Child) -> Iterator[tuple[Child, FromChild]]:
        while child.channel.inbox:
            message = child.channel.inbox.popleft()
            if message["type"] != "forked" and message["type"] != "reaped":
                yield child, message
            elif forked := self._children.get(message["process"]):
                if message["type"] == "forked":
                    forked.pid = message["pid"]
                else:
                    self._note_exit(forked, message["code"])

    def _time_out(self, child: Child, now: float) -> None:
        if child.timed_out:
            child.kill_group()
            if child.pid is None and child.parent:
                child.parent.kill_group()  # it never made the fork
        else:
            child.signal(STACK_SIGNAL)
        child.timed_out, child.deadline = True, now + _STACK_SECONDS

    def _note_exit(self, child: Child, code: int) -> None:
        if child.code is None:
            child.code = code
            child.report_at = time.monotonic() + _SIGNAL_SECONDS if -code in STOP_SIGNALS else 0

    def _last_messages(self, child: Child) -> Iterator[tuple[Child, FromChild]]:
        connection = child.channel.connection
        had_leaks = child.kill_group()
        poller = select.poll()
        poller.register(connection, select.POLLIN)
        while poller.poll(0) and child.channel.read():
            yield from self._messages(child)
        for orphan in self._children.values():
            if orphan.parent is child and orphan.code is None:
                orphan.kill_group()
                self._note_exit(orphan, -signal.SIGKILL)
        yield child, {"type": "exited", "had_leaks": had_leaks}
        del self._children[child.number]
        with contextlib.suppress(KeyError):
            self._selector.unregister(connection)
        connection.close()
        child.traces.remove()


def _python(
    module: str, *arguments: str, output: Path = Path(os.devnull), **options: Any
) -> subprocess.Popen[bytes]:
    """In a session of its own, out of reach of the terminal's signals.

    As under the `pytest` command, the working folder is not on the module path. As in xdist's
    workers, `__main__` is empty: programs under test look at it to learn their name.
    """
    start = f"__import__('opgrid.sharding.{module}').sharding.{module}.main()"
    command = [sys.executable, "-P", "-c", start, *arguments]
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
    with output.open("ab") as file:
        return subprocess.Popen(command, stdout=file, stderr=file, **options)


def describe_death(child: Child, seconds: float, where: str) -> AttemptResult:
    """The attempt of a process that crashed, or that was killed after `seconds`."""
    if child.timed_out:
        outcome, message = "timeout", f"Timeout: no end after {seconds:g} s {where}"
    else:
        outcome, message = "crashed", f"Crash: the process {describe_exit(child.code or 0)} {where}"
    return {
        "outcome": outcome,
        "message": f"{message.strip()}\n{child.traces.last_stacks()}".strip(),
        "output": child.traces.last_output(),
        "properties": child.traces.last_checkpoint(),
    }


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name} (signal {-code})"
    return f"was killed by signal {-code}"
