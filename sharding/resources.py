"""How a run shares out its CPUs and memory."""

import os
from collections.abc import Mapping

from opgrid.limits import allowed_cpus, allowed_memory, positive_numbers

OUR_HASH_SEED = "OPGRID_SET_HASH_SEED"

_BYTES_PER_WORKER = 1.5 * 2**30


def default_jobs(configured: Mapping[str, str]) -> int:
    by_cpus = allowed_cpus() // _threads({**configured, **os.environ})
    return max(1, min(by_cpus, int(allowed_memory() / _BYTES_PER_WORKER)))


def _threads(environment: Mapping[str, str]) -> int:
    """Of one worker. Any further numbers are for nested regions."""
    first = environment.get("OMP_NUM_THREADS", "").partition(",")[0]
    return next(iter(positive_numbers(first)), 1)


def worker_environment(jobs: int, configured: Mapping[str, str]) -> dict[str, str]:
    """The user's, with the threads shared out among the workers unless that says otherwise."""
    # Without this, merely asking whether there is a GPU makes a process unfit to fork.
    environment = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1", **configured, **os.environ}
    if not environment.get("OMP_NUM_THREADS"):
        environment["OMP_NUM_THREADS"] = str(max(1, allowed_cpus() // jobs))
    threads = _threads(environment)
    if jobs > 1 and (threads == 1 or jobs * threads > allowed_cpus()):
        # Idle threads would spin on the other workers' CPUs. A test may ask for more than one.
        environment.setdefault("OMP_WAIT_POLICY", "passive")
    if not environment.get("PYTHONHASHSEED"):
        # Parameters that come from a set must have one order in every worker, shard and rerun.
        environment |= {"PYTHONHASHSEED": "1", OUR_HASH_SEED: "1"}
    return environment
