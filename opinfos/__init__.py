"""What an operator is: its record, its inputs and its reference."""
