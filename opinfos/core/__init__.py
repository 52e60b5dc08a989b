"""The terms in which an operator is described."""
