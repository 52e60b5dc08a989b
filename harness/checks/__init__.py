"""The checks. Each is a function of an op and a sample, and a record in its module's `CHECKS`."""
