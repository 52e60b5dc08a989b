"""Global settings of torch, changed for a while and then restored."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import torch

from opgrid.opinfos.core.opinfo import OpInfo


@contextlib.contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextlib.contextmanager
def thread_count(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def with_threads(op: OpInfo, count: int) -> OpInfo:
    """The count holds for the call alone: on busy cores each parallel step waits for its turn."""

    def function(*args: object, **kwargs: object) -> object:
        with thread_count(count):
            return op(*args, **kwargs)

    return replace(op, function=function)
