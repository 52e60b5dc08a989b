"""Runs a script or an `opgrid` command in a new process that need not import torch again.

The process is forked from a server that has imported it, which saves seconds each time.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "torch._dynamo", "scipy.special", __name__])


def run(folder, environment, script, *arguments):
    """The exit code, the standard output and the standard error."""
    with tempfile.TemporaryDirectory() as streams:
        argv = [os.path.join(folder, script), *map(str, arguments)]
        process = _CONTEXT.Process(target=_main, args=(folder, environment, argv, streams))
        process.start()
        process.join(240)
        process.kill()
        with open(f"{streams}/1") as out, open(f"{streams}/2") as err:
            return process.exitcode, out.read(), err.read()


def _main(folder, environment, argv, streams):
    for descriptor in (1, 2):
        os.dup2(os.open(f"{streams}/{descriptor}", os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = argv
    sys.path.insert(0, os.path.dirname(argv[0]))
    runpy.run_path(argv[0], run_name="__main__")
