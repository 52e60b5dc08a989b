"""The flags that `run_tests` has as `--NAME` and pytest as `--opgrid-NAME`."""

from typing import Any


def _repeatable(metavar: str, text: str) -> dict[str, Any]:
    return {"action": "append", "metavar": metavar, "help": f"{text} (repeatable)"}


def _switch(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


FLAGS: dict[str, dict[str, Any]] = {
    "op": _repeatable("GLOB", "only these operators"),
    "device": _repeatable("DEVICE", "only this type of device"),
    "dtype": _repeatable("DTYPE", "only this dtype"),
    "layout": _repeatable("LAYOUT", "only this layout: strided, coo, csr, csc, bsr or bsc"),
    "sample": _repeatable("LABEL", "only the samples with this label"),
    "quick": _switch("a fixed subset that touches every operator and check"),
    "seed": {"type": int, "metavar": "N", "help": "the seed of the random samples (default: 0)"},
    "expectations": _repeatable("FILE", "known failures, in addition to those that ship"),
    "no-expectations": _switch("use no expectations, so that known bugs fail"),
    "strict-expectations": _switch("fail if an expectation is stale"),
    "import": _repeatable("MODULE", "import this first, such as a backend that adds a device"),
}
