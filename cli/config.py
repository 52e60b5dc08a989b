"""`[tool.opgrid]`: defaults for `run_tests`, and settings for single suites."""

import argparse
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opgrid.cli.parsing import sbatch_word
from opgrid.errors import BadInput, unknown
from opgrid.harness.spelling import matches, read_toml, strings
from opgrid.sharding.plan import ISOLATIONS, SuiteSettings

_SHIPPED = Path(__file__).with_name("configs")

_Reader = Callable[[str, Any], Any]


@dataclass(frozen=True, kw_only=True)
class Config:
    source: Path | None = None
    jobs: int | None = None
    reruns: int | None = None
    isolation: str = "session"
    script: bool = False
    timeout: float = 1800
    reports: Path = Path("test-reports")
    fail_on_flaky: bool = False
    expectations: tuple[Path, ...] = ()
    exclude: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    suites: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by glob
    slurm: Mapping[str, Any] = field(default_factory=dict)

    def _table_for(self, suite: str) -> dict[str, Any]:
        """Every table whose glob matches applies, the later over the earlier."""
        merged: dict[str, Any] = {"environment": {}}
        for pattern, table in self.suites.items():
            if matches(suite, (pattern,)):
                environment = {**merged["environment"], **table.get("environment", {})}
                merged |= {**table, "environment": environment}
        return merged

    def excludes(self, suite: str) -> bool:
        return bool(self._table_for(suite).get("exclude", suite.startswith(self.exclude)))

    def settings_for(self, suite: str) -> SuiteSettings:
        defaults = {"timeout": self.timeout, "isolation": self.isolation, "script": self.script}
        table: dict[str, Any] = defaults | self._table_for(suite)
        return SuiteSettings(**{key: value for key, value in table.items() if key != "exclude"})


def suite_name(typed: str) -> str:
    return typed.strip().removeprefix("./").removesuffix(".py")


def load_config(named: str | None) -> Config:
    """From the named file, else ours for PyTorch's test folder, else the nearest `pyproject.toml`."""
    if named is None and Path("run_test.py").is_file() and Path("../aten").is_dir():
        named = "pytorch"
    if named is None:
        candidates = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
        path = next(filter(Path.is_file, candidates), None)
        if path is None:
            return Config()
    else:
        shipped = {file.stem: file for file in _SHIPPED.glob("*.toml")}
        path = Path(named) if Path(named).is_file() else shipped.get(named, Path(named))
    document = read_toml(path)
    try:
        table = _table("tool", document.get("tool", {})).get("opgrid")
        if table is None and named:
            raise BadInput("there is no such table")
        values = _read(_DEFAULTS, _table("it", {} if table is None else table))
    except BadInput as error:
        raise BadInput(f"{path}: [tool.opgrid]: {error}") from None
    if "reports" in values:
        values["reports"] = path.parent / values["reports"]
    values["expectations"] = tuple(path.parent / file for file in values.get("expectations", ()))
    return Config(source=path, **values)


def _read(readers: Mapping[str, _Reader], table: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for typed, value in table.items():
        key = typed.replace("_", "-")
        if key not in readers:
            raise unknown("key", typed, readers)
        values[key.replace("-", "_")] = readers[key](key, value)
    return values


def _expecting(wanted: str, fits: Callable[[Any], bool]) -> _Reader:
    def read(key: str, value: Any) -> Any:
        if not fits(value):
            raise BadInput(f"{key} must be {wanted}, not {value!r}")
        return value

    return read


_table = _expecting("a table", lambda value: isinstance(value, dict))
_switch = _expecting("true or false", lambda value: isinstance(value, bool))
_seconds = _expecting(
    "a number of seconds", lambda v: type(v) in (int, float) and 0 <= v < math.inf
)
_isolation = _expecting('"session" or "file"', lambda value: value in ISOLATIONS)
_variable = _expecting("a string", lambda v: type(v) in (str, int) and "\0" not in str(v))


def _count(least: int) -> _Reader:
    return _expecting(f"a whole number from {least}", lambda v: type(v) is int and v >= least)


def _environment(key: str, value: Any) -> dict[str, str]:
    for name in _table(key, value):
        if not name or "=" in name or "\0" in name:
            raise BadInput(f"{name!r} cannot be the name of an environment variable")
    return {name: str(_variable(f"{key}.{name}", each)) for name, each in value.items()}


def _suites(key: str, value: Any) -> dict[str, dict[str, Any]]:
    tables = {}
    for pattern, table in _table(key, value).items():
        try:
            tables[suite_name(pattern)] = _read(_PER_SUITE, _table("it", table))
        except BadInput as error:
            raise BadInput(f'suites."{pattern}": {error}') from None
    return tables


def _word(key: str, value: Any) -> str:
    try:
        return sbatch_word(value)
    except argparse.ArgumentTypeError as error:
        raise BadInput(f"{key} {error}") from None


_SLURM: dict[str, _Reader] = {
    **dict.fromkeys(("partition", "account", "time", "memory"), _word),
    **dict.fromkeys(("gpus", "resumes"), _count(0)),
    "cpus": _count(1),
    "options": lambda key, value: {
        _word(key, name): each if each is True else _word(f"{key}.{name}", each)
        for name, each in _table(key, value).items()
    },
}
_PER_SUITE: dict[str, _Reader] = {
    **dict.fromkeys(("exclude", "serial", "split", "fork", "script"), _switch),
    "isolation": _isolation,
    "timeout": _seconds,
    "environment": _environment,
}
_DEFAULTS: dict[str, _Reader] = {
    "jobs": _count(1),
    "reruns": _count(0),
    "timeout": _seconds,
    "reports": _expecting("a string", lambda value: isinstance(value, str)),
    "fail-on-flaky": _switch,
    "isolation": _isolation,
    "script": _switch,
    "expectations": strings,
    "exclude": lambda key, value: tuple(map(suite_name, strings(key, value))),
    "environment": _environment,
    "suites": _suites,
    "slurm": lambda key, value: _read(_SLURM, _table(key, value)),
}
