"""Devices, profiles and releases of torch."""
