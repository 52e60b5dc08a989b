"""The `*_like` factories that fill a tensor with a constant, or with nothing."""

from functools import partial

import numpy as np

from opgrid.opinfos.dtypes import EVERY_TYPE
from opgrid.opinfos.families.like import like
from opgrid.opinfos.opinfo import Lacks, OpInfo

_like = partial(OpInfo, family=like, dtypes=EVERY_TYPE, supports_out=False, lacks=Lacks.DERIVATIVES)

OPS = (
    _like("ones_like", reference=np.ones_like),
    _like("zeros_like", reference=np.zeros_like),
    _like("full_like", kwargs={"fill_value": 3}, reference=np.full_like),
    _like("empty_like", reference=np.zeros_like, deterministic=False),  # gives the shape alone
)
