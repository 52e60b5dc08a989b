"""Importing this parses the expectations that ship, so that every fork of the process has them."""

import contextlib
from pathlib import Path

from opgrid.errors import BadInput
from opgrid.harness.expectations.files import load
from opgrid.harness.parsing import patterns

FOLDER = Path(__file__).resolve().with_name("expectations")

with contextlib.suppress(BadInput):  # reported when a session adds them
    for _entry in load(FOLDER):
        patterns.compiled(_entry.op)
        patterns.compiled(_entry.check)
