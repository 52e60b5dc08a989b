"""Known failures: their files, what they match, and when they are stale."""
