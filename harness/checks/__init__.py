"""Checks: plain functions of an op and a sample that raise `WrongResult`."""
