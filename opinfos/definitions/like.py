"""The `*_like` factories."""

from functools import partial

import numpy as np

from opgrid.opinfos.dtypes import ALL_TYPES
from opgrid.opinfos.families.like import like
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.sparse import SPARSE

_like = partial(OpInfo, family=like, dtypes=ALL_TYPES, supports_out=False)

OPS = (
    _like("ones_like", reference=np.ones_like),
    _like("zeros_like", reference=np.zeros_like, layouts=SPARSE),
)
