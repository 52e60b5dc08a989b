"""The pytest plugin: its options, what a session selects, and its hooks."""
