"""Names and TOML files as people type them. Nothing here imports torch."""

import fnmatch
import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli

from opgrid.errors import BadInput, unknown

MAX_FILE_BYTES = 64 * 2**20

_DTYPES = {
    **{name: name for name in ("bool", "bfloat16", "float16", "float32", "float64")},
    **{f"{kind}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"complex{bits}": f"complex{bits}" for bits in (32, 64, 128)},
    **{f"float8_{k}": f"float8_{k}" for k in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "chalf": "complex32",
    "cfloat": "complex64",
    "cdouble": "complex128",
}
_LAYOUTS = {
    "strided": "strided",
    "dense": "strided",
    **{
        prefix + kind: f"sparse_{kind}"
        for kind in ("coo", "csr", "csc", "bsr", "bsc")
        for prefix in ("", "sparse", "sparse_")
    },
}


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether any pattern matches `name`. No patterns select everything."""
    return not patterns or name in patterns or bool(_compiled(patterns).match(name))


@functools.lru_cache(maxsize=2**16)
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """The globs among them. Most entries have none, and compiling is slow."""
    return re.compile("|".join(map(fnmatch.translate, filter(is_glob, patterns))) or "(?!)")


def dtype_pattern(typed: str) -> str:
    return _canonical("dtype", typed, _DTYPES)


def layout_pattern(typed: str) -> str:
    return _canonical("layout", typed, _LAYOUTS)


def op_pattern(typed: str) -> str:
    return typed.strip().removeprefix("torch.")


def device_pattern(typed: str) -> str:
    return typed.strip().lower()


def _canonical(kind: str, typed: str, spellings: Mapping[str, str]) -> str:
    name = typed.strip().lower().removeprefix("torch.")
    if name in spellings:
        return spellings[name]
    if is_glob(name) and fnmatch.filter(spellings.values(), name):
        return name
    raise unknown(kind, typed, spellings)


def strings(key: str, value: object) -> tuple[str, ...]:
    """A TOML value that is a string or a list of them."""
    if isinstance(value, str):
        return (value,)
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise BadInput(f"{key} must be a string or a list of strings, not {value!r}")
    return tuple(value)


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
