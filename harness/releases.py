"""What the database cannot know of a torch other than the one that it describes.

Wrong values, crashes and missing validation fail on every torch. But releases gain operators, dtypes
and derivatives and reword their errors, and a build without MKL has fewer sparse kernels.
`docs/builds.md` has the rules as a table.
"""

import functools
import re
import sys

import torch
from packaging.version import Version

from opgrid.harness.verdicts import Misdeclared, refusal_behind
from opgrid.opinfos.opinfo import OpInfo

DESCRIBED = (2, 13)  # with MKL

_REMOVED = re.compile(r"deprecated since version \S+ and is now removed")
_NO_KERNEL = re.compile(
    r"not implemented for '\w+'|Could not run 'aten::|derivative for .* is not implemented"
    r"|Trying to use forward AD with .* that does not support it"
)
_NO_MKL = re.compile(r"with(out)? MKL")


@functools.cache
def _release() -> tuple[int, ...]:
    return Version(torch.__version__).release[:2]


def is_described() -> bool:
    return _release() == DESCRIBED and torch.backends.mkl.is_available()


def entry_in_doubt(op: object) -> OpInfo | None:
    """The database's entry that `op` is or shows, unless this torch is the one described."""
    if is_described():
        return None
    entry = getattr(op, "opgrid_entry", op)
    database = sys.modules.get("opgrid.opinfos.database")
    return entry if database and isinstance(entry, OpInfo) and entry in database.op_db else None


def absence(op: OpInfo) -> str:
    """Why the operator cannot be called at all, if that is so."""
    try:
        _ = op.callable
    except LookupError as error:
        return str(error)
    return ""


def lack(error: BaseException | None) -> str:
    """What this torch lacks, if that is all that the error says."""
    said = str(refusal_behind(error) or "").partition("\n")[0]
    # A newer release that loses a kernel without a word has a bug.
    excused = (
        _REMOVED.search(said)
        or (_release() < DESCRIBED and _NO_KERNEL.search(said))
        or (not torch.backends.mkl.is_available() and _NO_MKL.search(said))
    )
    return f"torch {torch.__version__} lacks this: {said.partition('. ')[0]}" if excused else ""


def drift(error: BaseException) -> str:
    """How this torch departs from the entry, if it does so without being wrong."""
    if not isinstance(error, Misdeclared):
        return ""
    return f"torch {torch.__version__} is not as the database describes it: {error}"
