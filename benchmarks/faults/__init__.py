"""Faults of the kinds that kernels really have. Each is wrong only in a narrow case.

Each module's `FAULTS` maps a kind to its faults, one to a line. In a condition or a change, `c` is
the call, `c.x` its first argument and `r` the right result.
"""

import importlib
import pkgutil

FAULTS = {
    kind: faults
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for kind, faults in importlib.import_module(module.name).FAULTS.items()
}
