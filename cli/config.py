"""`[tool.opgrid]`: defaults for `run_tests`, and settings for single suites."""

import argparse
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opgrid.cli.parsing import sbatch_word
from opgrid.errors import BadInput
from opgrid.harness.parsing import schema
from opgrid.harness.parsing.patterns import matches
from opgrid.harness.parsing.toml_files import read_toml
from opgrid.sharding.plan import ISOLATIONS, SuiteSettings

_SHIPPED = Path(__file__).with_name("configs")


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
    with schema.located(f"{path}: [tool.opgrid]"):
        table = schema.table("tool", document.get("tool", {})).get("opgrid")
        if table is None and named:
            raise BadInput("there is no such table")
        values = schema.read_fields(_DEFAULTS, schema.table("it", {} if table is None else table))
    if "reports" in values:
        values["reports"] = path.parent / values["reports"]
    values["expectations"] = tuple(path.parent / file for file in values.get("expectations", ()))
    return Config(source=path, **values)


_seconds = schema.expecting(
    "a number of seconds", lambda v: type(v) in (int, float) and 0 <= v < math.inf
)
_isolation = schema.expecting('"session" or "file"', lambda value: value in ISOLATIONS)
_variable = schema.expecting("a string", lambda v: type(v) in (str, int) and "\0" not in str(v))


def _environment(key: str, value: Any) -> dict[str, str]:
    for name in schema.table(key, value):
        if not name or "=" in name or "\0" in name:
            raise BadInput(f"{name!r} cannot be the name of an environment variable")
    return {name: str(_variable(f"{key}.{name}", each)) for name, each in value.items()}


def _suites(key: str, value: Any) -> dict[str, dict[str, Any]]:
    tables = {}
    for pattern, table in schema.table(key, value).items():
        with schema.located(f'suites."{pattern}"'):
            tables[suite_name(pattern)] = schema.read_fields(_PER_SUITE, schema.table("it", table))
    return tables


def _word(key: str, value: Any) -> str:
    try:
        return sbatch_word(value)
    except argparse.ArgumentTypeError as error:
        raise BadInput(f"{key} {error}") from None


_SLURM: dict[str, schema.Reader] = {
    **dict.fromkeys(("partition", "account", "time", "memory"), _word),
    **dict.fromkeys(("gpus", "resumes"), schema.count(0)),
    "cpus": schema.count(1),
    "options": lambda key, value: {
        _word(key, name): each if each is True else _word(f"{key}.{name}", each)
        for name, each in schema.table(key, value).items()
    },
}
_PER_SUITE: dict[str, schema.Reader] = {
    **dict.fromkeys(("exclude", "serial", "split", "fork", "script"), schema.switch),
    "isolation": _isolation,
    "timeout": _seconds,
    "environment": _environment,
}
_DEFAULTS: dict[str, schema.Reader] = {
    "jobs": schema.count(1),
    "reruns": schema.count(0),
    "timeout": _seconds,
    "reports": schema.string,
    "fail-on-flaky": schema.switch,
    "isolation": _isolation,
    "script": schema.switch,
    "expectations": schema.strings,
    "exclude": lambda key, value: tuple(map(suite_name, schema.strings(key, value))),
    "environment": _environment,
    "suites": _suites,
    "slurm": lambda key, value: schema.read_fields(_SLURM, schema.table(key, value)),
}
