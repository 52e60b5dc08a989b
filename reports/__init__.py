"""What happened: the journal, and the reports that are views of it."""
