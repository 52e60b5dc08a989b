"""The operators themselves, a file per family."""
