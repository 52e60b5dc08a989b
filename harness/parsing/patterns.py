"""Globs, and the ways to spell operators, devices, dtypes and layouts."""

import fnmatch
import functools
import re
from collections.abc import Mapping

from opgrid.errors import unknown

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
    "jagged": "jagged",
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
    return not patterns or name in patterns or bool(compiled(patterns).match(name))


@functools.lru_cache(maxsize=2**16)
def compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """The globs among them. Most entries have none, and compiling is slow."""
    return re.compile("|".join(map(fnmatch.translate, filter(is_glob, patterns))) or "(?!)")


def dtype_pattern(typed: str) -> str:
    return _canonical("dtype", typed, _DTYPES)


def layout_pattern(typed: str) -> str:
    return _canonical("layout", typed, _LAYOUTS)


def check_pattern(typed: str) -> str:
    return typed.strip().removeprefix("test_")


def op_pattern(typed: str) -> str:
    return typed.strip().removeprefix("torch.")


def device_pattern(typed: str) -> str:
    return typed.strip().lower()


def module_pattern(typed: str) -> str:
    """The shell completes a file's name, so that is taken too."""
    return typed.strip().removeprefix("./").removesuffix(".py").strip("/").replace("/", ".")


def _canonical(kind: str, typed: str, spellings: Mapping[str, str]) -> str:
    name = typed.strip().lower().removeprefix("torch.")
    if name in spellings:
        return spellings[name]
    if is_glob(name) and fnmatch.filter(spellings.values(), name):
        return name
    raise unknown(kind, typed, spellings)
