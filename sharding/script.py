"""Running a test file as `__main__`, as PyTorch's run_test.py does."""

import sys
import traceback
import unittest
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NoReturn

import pytest

from opgrid.reports.events import AttemptResult
from opgrid.sharding.attempts import failure


def is_script(path: Path) -> bool:
    return path.suffix == ".py" and b"__main__" in path.read_bytes()


def run_script(path: Path, run_session: Callable[[], None]) -> AttemptResult | None:
    """`run_session` takes the place of the file's own call of unittest or pytest.

    If the file never gets that far, returns the outcome of the file as a whole.
    """
    originals, reached = (unittest.main, pytest.main), False

    def in_suite_of_main(*_args: object, **_kwargs: object) -> NoReturn:
        nonlocal reached
        reached = True
        vars(unittest)["main"], pytest.main = originals
        run_session()
        sys.exit(0)

    vars(unittest)["main"] = pytest.main = in_suite_of_main
    main, loader = sys.modules["__main__"], SourceFileLoader("__main__", str(path))
    vars(main).update(__file__=str(path), __loader__=loader)
    sys.argv = [str(path), "--use-pytest"]
    sys.path.insert(0, str(path.parent))
    reason = "run as a script, the file starts no test"
    try:
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(main))
    except (unittest.SkipTest, pytest.skip.Exception) as skip:
        reason = str(skip)
    except (Exception, SystemExit) as error:
        if not (isinstance(error, SystemExit) and error.code in (0, None)):
            return failure(f"{type(error).__name__}: {error}", traceback.format_exc())
    return None if reached else {"outcome": "skipped", "message": reason}
