"""How a child begins and ends.

A normal interpreter exit takes a second once torch is loaded, and in a forked child it would run
the parent's exit handlers. So a forked child drops the handlers that it inherits and runs its own.
Python has no public way to do that; the private calls are all here.
"""

import atexit
import contextlib
import ctypes
import gc
import io
import itertools
import os
import signal
import sys
import threading
import time
import types
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

import psutil

from opgrid.sharding.link import Link

_GRACE_SECONDS = 1.0
_SELDOM = 5_000_000  # new objects between two passes of the garbage collector; a test is about 50
_WORTH_FREEZING = 200_000
_PR_SET_PDEATHSIG = 1
_HELPERS_OF_PYTHON = ("multiprocessing.resource_tracker", "multiprocessing.forkserver")

Globals = dict[str, object]

exit_now = os._exit  # before `Link` wraps it
_libc = ctypes.PyDLL(None)
_skips_finalization = False


@contextlib.contextmanager
def collecting_garbage_seldom(*, thorough: bool = False) -> Iterator[None]:
    """Modules and tests are many objects that all stay. A threshold that they set is kept.

    `thorough` destroys the garbage among them first, so that pytest reports errors in destructors.
    """
    usual = gc.get_threshold()
    gc.set_threshold(_SELDOM, *usual[1:])
    yield
    if gc.get_count()[0] > _WORTH_FREEZING:
        if thorough:
            gc.collect()
        gc.freeze()  # or each full pass searches them, which takes a tenth of the tests' time
    if gc.get_threshold()[0] == _SELDOM:
        gc.set_threshold(*usual)


def die_with_parent() -> None:
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def begin_spawned() -> None:
    """For a process that needs no more of an interpreter's exit than its handlers."""
    global _skips_finalization
    _skips_finalization = True
    gc.freeze()
    gc.enable()


def begin_forked() -> None:
    global _skips_finalization
    _skips_finalization = True
    os.setsid()
    die_with_parent()
    atexit._clear()
    for finalizer in weakref.finalize._registry.values():  # type: ignore[attr-defined]
        finalizer.atexit = False
    weakref.finalize._registered_with_atexit = False  # type: ignore[attr-defined]
    if hasattr(_libc, "on_exit"):
        # C runs its handlers last to first, so this one cuts off all that were inherited.
        _libc.on_exit(_libc._exit, None)


def leave(link: Link, modules: Sequence[Globals], inherited: Sequence[Globals] = ()) -> NoReturn:
    """Run the exit handlers, end what the tests left running, and exit.

    `modules` are the test modules' globals. Those that were `inherited` are the parent's to destroy.
    """
    leaks = _stuck_threads()
    # multiprocessing's exit handler waits for its children, however long they run.
    timer = threading.Timer(_GRACE_SECONDS, lambda: leaks.extend(_kill_children()))
    timer.start()
    atexit._run_exitfuncs()
    timer.cancel()
    timer.join()
    for names, theirs in itertools.zip_longest(modules, inherited, fillvalue=dict[str, object]()):
        _release_objects(names, theirs)
    gc.collect()
    _flush_files()
    leaks += _kill_children()
    for leak in leaks:
        link.channel.hold({"type": "warning", "text": f"leaked {leak}, which was ended"})
    link.channel.send({"type": "bye"})
    if not (_skips_finalization or leaks):
        sys.exit(0)
    if hasattr(_libc, "on_exit") and not leaks:
        _libc.exit(0)
    exit_now(0)


def die_of_interrupt() -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.raise_signal(signal.SIGINT)
    exit_now(1)  # a test has blocked the signal


def _release_objects(names: Globals, but: Mapping[str, object]) -> None:
    """Run the destructors of a module's objects, as the interpreter would at its exit."""
    for name in reversed(list(names)):
        is_code = callable(names[name]) or issubclass(type(names[name]), types.ModuleType)
        if not (is_code or name.startswith("__") or (name in but and but[name] is names[name])):
            del names[name]


def _flush_files() -> None:
    """Those that other modules left open. What the parent has opened is frozen, and not seen."""
    for each in gc.get_objects() if _skips_finalization else ():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                each.flush()


def _stuck_threads() -> list[str]:
    def waited_for() -> list[threading.Thread]:
        others = (each for each in threading.enumerate() if each is not threading.main_thread())
        return [thread for thread in others if not thread.daemon]

    if waited_for():
        # These handlers tell the idle threads of executors to stop.
        for handler in threading._threading_atexits:  # type: ignore[attr-defined]
            threading.Thread(target=handler, daemon=True).start()
    deadline = time.monotonic() + _GRACE_SECONDS
    for thread in waited_for():
        thread.join(max(deadline - time.monotonic(), 0))
    return [f"the non-daemon thread {thread.name!r}" for thread in waited_for()]


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _kill_children() -> list[str]:
    leaked = {}
    for child in psutil.Process().children(recursive=True) if has_children() else ():
        with contextlib.suppress(psutil.Error):
            command = " ".join(child.cmdline())
            if command and not any(helper in command for helper in _HELPERS_OF_PYTHON):
                child.kill()
                kind = "a fork of the worker" if "opgrid.sharding" in command else command[:200]
                leaked[child] = f"the child process {child.pid} ({kind})"
    psutil.wait_procs(leaked, _GRACE_SECONDS)
    return list(leaked.values())
