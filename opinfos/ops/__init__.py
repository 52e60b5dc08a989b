"""The entries, a folder for each domain, with their samples, references and sparse rules."""
