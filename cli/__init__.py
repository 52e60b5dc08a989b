"""The `run_tests` and `opgrid` commands."""
