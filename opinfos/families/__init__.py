"""What the operators of a family share: samples, error inputs and accuracy."""
