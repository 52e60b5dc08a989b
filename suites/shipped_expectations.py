"""Importing this parses the expectations that ship, so that every fork of the process has them."""

import contextlib
from pathlib import Path

from opgrid.errors import BadInput
from opgrid.harness.expectations.files import load_files

FOLDER = Path(__file__).resolve().with_name("expectations")

with contextlib.suppress(BadInput):  # reported when a session adds them
    load_files(FOLDER)
