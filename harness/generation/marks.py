"""How the plugin recognises opgrid's tests without importing torch."""

GRID_ATTRIBUTE = "_opgrid_grid"  # on a decorated function
CASE_ATTRIBUTE = "_opgrid_case"  # on a generated method
RUN_ATTRIBUTE = "_opgrid_run"  # on its instance while it runs: the SampleRunner and the fixtures


class Deferred:
    """Stands in a module for classes that are made at collection, when the session is known."""
