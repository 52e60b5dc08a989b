"""How the plugin recognises opgrid's tests without importing torch."""

from typing import Any

GRID_ATTRIBUTE = "_opgrid_grid"  # on a decorated function
CASE_ATTRIBUTE = "_opgrid_case"  # on a generated method
RUN_ATTRIBUTE = "_opgrid_run"  # on its instance while it runs: the SampleRunner and the fixtures


def case_of_method(item: Any) -> Any:
    """Of a generated method, or None. Asking pytest for its function would make an instance."""
    method = getattr(getattr(item, "cls", None), getattr(item, "originalname", ""), None)
    return getattr(method, CASE_ATTRIBUTE, None)


class Deferred:
    """Stands in a module for classes that are made at collection, when the session is known."""
