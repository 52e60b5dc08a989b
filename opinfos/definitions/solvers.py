"""Solvers of linear systems."""

from opgrid.opinfos.dtypes import COMPLEX, FLOATS, HALVES
from opgrid.opinfos.families.solvers import substitution, triangular
from opgrid.opinfos.opinfo import OpInfo

OPS = (
    OpInfo(
        "triangular_solve",
        family=triangular,
        dtypes=(FLOATS | COMPLEX) - HALVES,
        reference=substitution,
        result=lambda dtype: (dtype, dtype),
    ),
)
