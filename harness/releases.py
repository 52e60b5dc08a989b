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


def may_differ(op: object) -> bool:
    """Whether `op` is an entry of the database, and this torch is not the one described."""
    if is_described():
        return False
    database = sys.modules.get("opgrid.opinfos.database")
    return bool(database and isinstance(op, OpInfo) and op in database.op_db)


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
