"""Matrix products."""

from functools import partial

from opgrid.opinfos.dtypes import ALL_TYPES, BOOL
from opgrid.opinfos.families.matrix import (
    added_product,
    broadcast_products,
    product,
    products,
)
from opgrid.opinfos.opinfo import OpInfo

_product = partial(OpInfo, dtypes=ALL_TYPES - BOOL, reference=product)
_added = partial(_product, reference=added_product)

OPS = (
    _product("mm", family=products()),
    _product("mv", family=products(vector=True)),
    _product("bmm", family=products(batch=(2,))),
    _product("matmul", family=products(), samples=broadcast_products, aliases=("linalg.matmul",)),
    _added("addmm", family=products(added=True)),
    _added("addmv", family=products(vector=True, added=True)),
    _added("baddbmm", family=products(batch=(2,), added=True)),
)
