"""References that are too long to stand in their entries. None of them calls torch's operators."""
