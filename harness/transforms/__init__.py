"""What an operator is passed through, and must give the same results under."""
