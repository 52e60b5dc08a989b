"""From a failing sample to a short script that needs only torch."""
