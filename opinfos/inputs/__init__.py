"""Generators of inputs that several domains or checks share."""
