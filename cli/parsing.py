"""An argument parser whose errors are one line, and exit code 4."""

import argparse
import math
import re
from collections.abc import Callable
from typing import Any, NoReturn

from opgrid.errors import BadInput


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would stop working when a flag is added.
        super().__init__(**settings, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message} (see {self.prog} --help)")

    @property
    def flags(self) -> list[str]:
        return [flag for action in self._actions for flag in action.option_strings]


def at_least(least: int, kind: Callable[[str], float] = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not least <= value < math.inf:
            raise argparse.ArgumentTypeError(f"must be {least} or more, not {text}")
        return value

    return number


def sbatch_word(value: object) -> str:
    """It becomes part of a job script, so it must be one plain word."""
    if type(value) not in (str, int) or not re.fullmatch(r"[\w.,:/@%+&|*=\[\]-]+", str(value)):
        raise argparse.ArgumentTypeError(f"must be one word without quotes, not {value!r}")
    return str(value)
