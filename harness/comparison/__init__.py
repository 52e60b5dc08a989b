"""Whether a result is close enough."""
