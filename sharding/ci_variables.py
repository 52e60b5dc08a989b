"""Which shard a job is, by the variables that its scheduler sets."""

from collections.abc import Mapping

from opgrid.errors import BadInput

# The variables of the index and of the count, and the first index.
_PAIRS = (
    ("CI_NODE_INDEX", "CI_NODE_TOTAL", 1),  # GitLab
    ("BUILDKITE_PARALLEL_JOB", "BUILDKITE_PARALLEL_JOB_COUNT", 0),
)
_SLURM = "SLURM_ARRAY_TASK_"


def shard_from(environment: Mapping[str, str]) -> tuple[int, int]:
    def number(name: str, default: str = "") -> int:
        if not (text := environment.get(name, default).strip()).isdecimal():
            raise BadInput(f"--shard-auto: {name} must be a whole number, not {text!r}")
        return int(text)

    if environment.get(f"{_SLURM}ID"):
        task, low, high, count = (number(_SLURM + each) for each in ("ID", "MIN", "MAX", "COUNT"))
        step = number(f"{_SLURM}STEP", "1") or 1
        if (high - low) // step + 1 != count or (task - low) % step:
            raise BadInput("--shard-auto needs an array without gaps, such as --array=1-8")
        return (task - low) // step + 1, count
    for index, total, first in _PAIRS:
        if environment.get(index):
            return number(index) - first + 1, number(total)
    if environment.get("CI_NODE_TOTAL") == "1":  # GitLab without `parallel`
        return 1, 1
    names = ", ".join([f"{_SLURM}ID", *(index for index, _, _ in _PAIRS)])
    raise BadInput(f"--shard-auto finds none of {names}; give --shard I N")
