"""The tests that ship, and in `expectations/` the known bugs of torch."""
