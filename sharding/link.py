"""A child's connection to the coordinator: the channel, its output and its stacks."""

import _thread
import contextlib
import faulthandler
import io
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from json import dumps  # by name, here and below, since tests patch these modules
from os import dup2, ftruncate, kill, lseek, pwrite, write

from opgrid.reports.events import Properties
from opgrid.sharding.channel import Channel
from opgrid.sharding.messages import Assignment, FromChild, ToChild
from opgrid.sharding.traces import STACK_SIGNAL, Traces, head_and_tail

ChildChannel = Channel[FromChild, ToChild]


class Link:
    """Standard output and error go to one file, which the coordinator can read after a crash.

    That replaces pytest's capture, which would lose the output with the process and holds all of
    it in memory.
    """

    def __init__(self, channel: ChildChannel, assignment: Assignment) -> None:
        self.channel, self.assignment, self.job = channel, assignment, assignment["job"]
        self.pid = os.getpid()
        traces, flags = Traces(assignment["traces"]), os.O_RDWR | os.O_CREAT
        self._output = os.open(traces.output, flags | os.O_APPEND, 0o600)
        self._stacks = os.open(traces.stacks, flags | os.O_APPEND, 0o600)
        self._imports = os.open(traces.imports, flags | os.O_APPEND, 0o600)
        self._checkpoint = os.open(traces.checkpoint, flags, 0o600)
        self.last_checkpoint: Properties = {}
        self._errors = self._output
        self._seen = {self._output: 0}  # of each file, how much `new_output` has given
        self._restore_streams()
        self.dump_stacks_on_crash()

    def dump_stacks_on_crash(self) -> None:
        faulthandler.enable(self._stacks)
        faulthandler.register(STACK_SIGNAL, self._stacks)

    def dump_stacks(self) -> None:
        if os.getpid() == self.pid:
            faulthandler.dump_traceback(self._stacks)

    def dump_traceback(self, error: BaseException) -> None:
        frames = reversed(traceback.extract_tb(error.__traceback__))
        text = "".join(f'  File "{at.filename}", line {at.lineno} in {at.name}\n' for at in frames)
        os.write(self._stacks, os.fsencode(f"{error!r} (most recent call first):\n{text}"))

    def dump_stacks_on_any_end(self) -> None:
        """Cover the ends that no signal handler sees. Nothing may be forked from us after this."""
        exit_now = os._exit

        def _exit(status: int) -> None:
            self.dump_stacks()
            exit_now(status)

        def _kill(pid: int, number: int, /) -> None:
            if pid == self.pid and number == signal.SIGKILL:
                self.dump_stacks()
            kill(pid, number)

        for name, stand_in in {"_exit": _exit, "kill": _kill}.items():
            stand_in.__module__, stand_in.__qualname__ = "os", name  # so that it can be pickled
            setattr(os, name, stand_in)
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            faulthandler.register(signal.SIGTERM, self._stacks, chain=True)

        # If a test hangs with its signals blocked, this thread receives the request for stacks.
        # faulthandler's handler needs no GIL, and `threading` does not list the thread.
        forever = _thread.allocate_lock()
        forever.acquire()
        mask = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {STACK_SIGNAL})
        _thread.start_new_thread(forever.acquire, ())
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def wake_coordinator(self) -> None:
        """Wake the coordinator, which may be letting messages gather."""
        with contextlib.suppress(OSError):
            kill(self.assignment["coordinator"], signal.SIGCHLD)

    def checkpoint(self, properties: Properties) -> None:
        """Leave properties for the running test, in case it does not get to report them."""
        pwrite(self._checkpoint, dumps(properties).encode() + b"\n", 0)
        self.last_checkpoint = properties

    def note_import(self, module: str, file: str) -> None:
        """For the coordinator to read if this process dies."""
        with contextlib.suppress(OSError):
            write(self._imports, dumps([module, file]).encode() + b"\n")

    def take_output(self) -> str:
        """What was written since the last call. Streams that a test closed are opened again."""
        self._restore_streams()
        if self.last_checkpoint:
            self.checkpoint({})
        text = ""
        for descriptor in self._seen:
            if lseek(descriptor, 0, os.SEEK_END):
                text += head_and_tail(descriptor)
                ftruncate(descriptor, 0)
                self._seen[descriptor] = 0
        return text

    def keep_streams_apart(self) -> None:
        """For plugins, which expect that. It loses the order between the two."""
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND
        self._errors = os.open(Traces(self.assignment["traces"]).errors, flags, 0o600)
        self._seen[self._errors] = 0
        self._restore_streams()

    def new_output(self) -> Iterator[tuple[str, str]]:
        """Each stream's name and what it has gained. That stays in the file, in case of a crash."""
        for name, descriptor in (("stdout", self._output), ("stderr", self._errors)):
            start, end = self._seen[descriptor], lseek(descriptor, 0, os.SEEK_END)
            if end > start:
                self._seen[descriptor] = end
                yield name, head_and_tail(descriptor, start)

    def close(self) -> None:
        self.channel.connection.close()
        for descriptor in (self._output, self._stacks, self._imports, self._checkpoint):
            os.close(descriptor)

    def _restore_streams(self) -> None:
        for file, descriptor, name in ((self._output, 1, "stdout"), (self._errors, 2, "stderr")):
            dup2(file, descriptor)
            if not _is_open(_streams.get(name)):
                raw = io.FileIO(descriptor, "w", closefd=False)
                _streams[name] = io.TextIOWrapper(raw, "utf-8", "replace", write_through=True)
            setattr(sys, name, _streams[name])


# Shared with forked children, in which log handlers made by the parent still hold them.
_streams: dict[str, io.TextIOWrapper] = {}


def _is_open(stream: io.TextIOWrapper | None) -> bool:
    try:
        return stream is not None and not stream.closed
    except ValueError:  # detached
        return False
