"""Reading and writing at an index."""
