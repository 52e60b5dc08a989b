"""Reading the TOML files that users type. tomlkit, which writes them, is too slow for that."""

import re
from pathlib import Path
from typing import Any

import tomli

from opgrid.errors import BadInput

MAX_FILE_BYTES = 64 * 2**20


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(path, read_text(path))


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path}: not UTF-8 text; save it as UTF-8") from None


def parse_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        # With escapes, so that a curly quote or a non-breaking space can be seen.
        number = re.search(r"at line (\d+)", str(error))
        line = ascii(text.split("\n")[int(number[1]) - 1][:100]) if number else ""
        raise BadInput(f"{path}: not valid TOML: {error} {line}".rstrip()) from None
    except RecursionError:
        raise BadInput(f"{path}: values are nested too deeply") from None
