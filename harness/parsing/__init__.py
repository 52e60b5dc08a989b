"""Names and TOML files as people type them. Nothing here imports torch."""
