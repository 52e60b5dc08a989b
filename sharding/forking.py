"""Serving forks: what the warm server does for files, and a collected file for its workers."""

import contextlib
import fcntl
import gc
import os
import select
import signal
import stat
import sys
import warnings
from collections.abc import Callable
from json import dumps, loads  # by name, since tests patch `json`
from pathlib import Path
from socket import socket  # likewise
from typing import TypeVar

import psutil

from opgrid.sharding import lifetime
from opgrid.sharding.channel import Channel
from opgrid.sharding.link import Link

T = TypeVar("T")

CAN_FORK = sys.platform == "linux"  # macOS's system libraries do not survive a fork


def fork_hazard() -> str | None:
    """Why a fork of this process might hang or misbehave."""
    if not CAN_FORK:
        return f"forking is unsafe on {sys.platform}"
    torch = sys.modules.get("torch")
    if torch and (torch.cuda.is_initialized() or torch.xpu.is_initialized()):
        return "a GPU is initialised"
    if lifetime.has_children():
        return "it has child processes"
    if psutil.Process().num_threads() > 1:
        # OpenBLAS stops its threads for a fork. Those of OpenMP and torch.jit.fork stay.
        in_a_fork(lambda: None)
        if psutil.Process().num_threads() > 1:
            return "it has running threads"
    # The runtime may have started without torch calling that an initialisation.
    if (
        torch
        and has_gpu_support()
        and in_a_fork(lambda: torch.cuda._is_in_bad_fork() or torch.xpu._is_in_bad_fork())
    ):
        return "a GPU's runtime has started"
    return None


def has_gpu_support() -> bool:
    torch = sys.modules["torch"]
    return bool(torch.cuda._is_compiled() or torch.xpu._is_compiled())


def shareable_descriptors() -> set[int]:
    """Open files, sockets and pipes, whose position or content forks would have in common."""
    found = set()
    for entry in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):  # the listing's own is closed by now
            descriptor = int(entry.name)
            appends = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
            if not (appends or stat.S_ISCHR(os.fstat(descriptor).st_mode)):
                found.add(descriptor)
    return found


def in_a_fork(function: Callable[[], T]) -> T | None:
    """Its result, which is plain data, or None if it fails."""
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # of the very threads that we are counting
        child = os.fork()
    if child == 0:
        try:
            os.write(writing, dumps(function()).encode())
        finally:
            lifetime.exit_now(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        result: T | None = loads(pipe.read() or "null")
    os.waitpid(child, 0)
    return result


def serve_forks(link: Link) -> Link | None:
    """Fork a child for each request, and report how it ends.

    Returns in each child with that child's link, and in this process with None once dismissed.
    """
    gc.freeze()  # or each child's first collection would copy every page
    channel, children = link.channel, dict[int, int]()
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    wakeup = signal.set_wakeup_fd(waker)
    try:
        while True:
            if not channel.inbox:
                readable, _, _ = select.select([channel.connection.fileno(), woken], [], [])
                if woken in readable:
                    os.read(woken, 4096)
                    _report_exits(link, children)
                if channel.connection.fileno() in readable and not channel.read():
                    return None
                continue
            request = channel.inbox.popleft()
            if request["type"] == "dismiss":
                return None
            assert request["type"] == "job"
            connection = socket(fileno=channel.descriptors.popleft())
            if pid := os.fork():
                connection.close()
                children[pid] = request["process"]
                channel.send({"type": "forked", "process": request["process"], "pid": pid})
                continue
            lifetime.begin_forked()
            child = Link(Channel(connection), request)
            link.close()
            for descriptor in channel.descriptors:
                os.close(descriptor)
            return child
    finally:
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGCHLD, handler or signal.SIG_DFL)
        os.close(woken)
        os.close(waker)


def _report_exits(link: Link, children: dict[int, int]) -> None:
    for pid in list(children):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(status)
            link.channel.send({"type": "reaped", "process": children.pop(pid), "code": code})
            link.wake_coordinator()
