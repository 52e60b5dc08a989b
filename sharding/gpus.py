"""Which GPUs there are, how many workers they have room for, and which one each worker uses."""

import os
from collections.abc import Mapping
from typing import Any, TypedDict

_BYTES_PER_WORKER = 2 * 2**30  # a context takes 0.85 GB of that

# In each, a variable outranks those after it.
_VARIABLES = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "hip": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "xpu": ("ZE_AFFINITY_MASK",),
}


class Gpus(TypedDict):
    runtime: str  # a key of `_VARIABLES`
    free_bytes: list[int | None]  # of each, where it is known


def no_gpus() -> Gpus:
    return {"runtime": "cuda", "free_bytes": []}


def look_for_gpus(torch: Any) -> Gpus:
    """This may leave the process unfit to fork, and so is for one that ends afterwards."""
    for module, runtime in (torch.cuda, "hip" if torch.version.hip else "cuda"), (torch.xpu, "xpu"):
        if count := module.device_count():
            return {"runtime": runtime, "free_bytes": [_free(module, i) for i in range(count)]}
    return no_gpus()


def _free(module: Any, index: int) -> int | None:
    try:
        return int(module.mem_get_info(index)[0])
    except Exception:  # the tests will say what is wrong with it
        return None


def most_workers(gpus: Gpus) -> int | None:
    """They take the GPUs in turn, so the fullest one decides."""
    known = [size for size in gpus["free_bytes"] if size is not None]
    return max(1, min(known) // _BYTES_PER_WORKER * len(gpus["free_bytes"])) if known else None


def environment_for(slot: int | None, gpus: Gpus, environment: Mapping[str, str]) -> dict[str, str]:
    """A worker sees every GPU, with its own as number 0. Without a slot, their order stays.

    Level Zero does not promise to follow the order, so there a worker sees only its own.
    """
    variables = _VARIABLES[gpus["runtime"]]
    variable = next((each for each in variables if each in environment), variables[0])
    listed = environment.get(variable, ",".join(map(str, range(len(gpus["free_bytes"])))))
    names = [name.strip() for name in listed.split(",") if name.strip()]
    # The runtime stops at the first name that it does not know, so that one must not come first.
    if environment.get(variable) == os.environ.get(variable):  # with which they were counted
        names = names[: len(gpus["free_bytes"]) or None]
    if len(names) < 2:
        return {}
    if slot is not None:
        first = slot % len(names)
        names = [names[first]] if gpus["runtime"] == "xpu" else [*names[first:], *names[:first]]
    return {variable: ",".join(names)}
