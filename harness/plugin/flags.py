"""The flags that `run_tests` has as `--NAME` and pytest as `--opgrid-NAME`."""

from collections.abc import Iterable
from typing import Any


def _repeatable(metavar: str, text: str) -> dict[str, Any]:
    return {"action": "append", "metavar": metavar, "help": f"{text} (repeatable)"}


def _switch(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


FLAGS: dict[str, dict[str, Any]] = {
    "op": _repeatable("GLOB", "only these operators"),
    "device": _repeatable("DEVICE", "only this type of device"),
    "dtype": _repeatable("DTYPE", "only this dtype"),
    "layout": _repeatable("LAYOUT", "only this layout: strided, coo, csr, csc, bsr, bsc or jagged"),
    "sample": _repeatable("LABEL", "only the samples with this label"),
    "quick": _switch("a fixed subset: every operator, check and kind of component"),
    "seed": {"type": int, "metavar": "N", "help": "the seed of the random samples (default: 0)"},
    "fuzz": {"type": int, "metavar": "N", "help": "N more random calls per operator and dtype"},
    "huge": _switch("also tensors of more than 2**31 elements, one at a time"),
    "expectations": _repeatable("FILE", "known failures, in addition to those that ship"),
    "no-expectations": _switch("use no expectations, so that known bugs fail"),
    "strict-expectations": _switch("fail if an expectation is stale"),
    "ops-from": _repeatable("MODULE", "test this module's OpInfos; 'torch' means PyTorch's own"),
    "profile": _repeatable("FILE", "a device's traits and what it lacks, from `opgrid probe`"),
    "compile": {
        "metavar": "BACKEND",
        "help": "only torch.compile with this backend, against eager",
    },
    "through": _repeatable(
        "NAME", "only this transform, such as vmap or export, or MODULE:FUNCTION"
    ),
    "import": _repeatable("MODULE", "import this first, such as a backend that adds a device"),
}

# Those that change what a test does, and so belong in the command that reruns it.
REPEATED_IN_RERUNS = (
    *("import", "ops-from", "profile", "compile", "through"),
    *("expectations", "no-expectations", "seed", "huge"),
)


def as_words(parsed: object, names: Iterable[str], prefix: str, held_as: str = "") -> list[str]:
    """Those of the flags that were given, to be passed on with `prefix`."""
    words = []
    for name in names:
        value = getattr(parsed, held_as + name.replace("-", "_"))
        if value is True:
            words.append(f"{prefix}{name}")
        elif value:
            values = value if isinstance(value, list) else [value]
            words += [f"{prefix}{name}={each}" for each in values]
    return words
