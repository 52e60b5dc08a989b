"""A child's side of its ties to the coordinator: the channel, its output and its stacks."""

import _thread
import faulthandler
import io
import json
import os
import signal
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from opgrid.sharding.channel import Channel, Message
from opgrid.sharding.traces import STACK_SIGNAL, Traces, head_and_tail


class Link:
    """Standard output and error go to one file, which the coordinator can read after a crash.

    That replaces pytest's capture, which would lose the output with the process and holds all of
    it in memory.
    """

    def __init__(self, channel: Channel, job: Message) -> None:
        self.channel, self.job, self.pid = channel, job, os.getpid()
        traces, flags = Traces(job["traces"]), os.O_RDWR | os.O_CREAT
        self._output = os.open(traces.output, flags | os.O_APPEND, 0o600)
        self._stacks = os.open(traces.stacks, flags | os.O_APPEND, 0o600)
        self._checkpoint = os.open(traces.checkpoint, flags, 0o600)
        self._has_checkpoint = False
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
        lines = [f'  File "{at.filename}", line {at.lineno} in {at.name}\n' for at in frames]
        os.write(
            self._stacks, os.fsencode("".join([f"{error!r} (most recent call first):\n", *lines]))
        )

    def dump_stacks_on_any_end(self) -> None:
        """Cover the ends that no signal handler sees. Nothing may be forked from us after this."""
        exit_now, kill = os._exit, os.kill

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

    def checkpoint(self, properties: Mapping[str, Any]) -> None:
        """Leave properties for the running test, in case it does not get to report them."""
        os.pwrite(self._checkpoint, json.dumps(properties).encode() + b"\n", 0)
        self._has_checkpoint = True

    def take_output(self) -> str:
        """What was written since the last call. Streams that a test closed are opened again."""
        self._restore_streams()
        if self._has_checkpoint:
            os.pwrite(self._checkpoint, b"\n", 0)
            self._has_checkpoint = False
        if not os.lseek(self._output, 0, os.SEEK_END):
            return ""
        text = head_and_tail(self._output)
        os.ftruncate(self._output, 0)
        return text

    def close(self) -> None:
        self.channel.connection.close()
        for descriptor in (self._output, self._stacks, self._checkpoint):
            os.close(descriptor)

    def _restore_streams(self) -> None:
        for descriptor, name in ((1, "stdout"), (2, "stderr")):
            os.dup2(self._output, descriptor)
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
