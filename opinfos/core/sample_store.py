"""An operator's samples are built once, and each of its checks gets copies.

No check sees the originals, so what a faulty kernel does to its input reaches no other test.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar

import torch

from opgrid.opinfos.core.plain_tensors import are_plain, plain_copy
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.seeds import run_seed

Builder = Callable[[], SampleInput]

_MOST_BYTES = 2**26  # past this, an operator's samples are built anew for each check

# Not a parameter, since checks call `op.sample_inputs(device, dtype)` as users do.
_in_use = ContextVar["SampleStore | None"]("opgrid_sample_store", default=None)


class SampleStore:
    """Holds those of one operator at a time."""

    def __init__(self) -> None:
        self._owner: object = None
        self._builders: dict[Hashable, list[Builder]] = {}
        self._bytes = 0

    @contextlib.contextmanager
    def serving(self, owner: object) -> Iterator[None]:
        """`owner` is an entry whose samples depend on their key and the seed alone."""
        if owner is not self._owner:
            self._owner, self._builders, self._bytes = owner, {}, 0
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)

    def _samples(self, key: Hashable, builders: Iterable[Builder]) -> Iterator[SampleInput]:
        known, key = self._builders, (key, run_seed(), torch.get_default_dtype())
        if key in known:
            yield from (build() for build in known[key])
            return
        kept: list[Builder] = []
        for build in builders:
            sample = build()
            if self._bytes < _MOST_BYTES and are_plain(sample.tensors):
                self._bytes += sum(tensor.nbytes for tensor in sample.tensors)
                build = functools.partial(sample.map, plain_copy)
                sample = build()
            kept.append(build)
            yield sample
        known[key] = kept


def built(owner: object, key: Hashable, builders: Iterable[Builder]) -> Iterator[SampleInput]:
    """What the `builders` give. They are not looked at if the store has `key` already."""
    store = _in_use.get()
    if store is None or store._owner is not owner:
        return (build() for build in builders)
    return store._samples(key, builders)
