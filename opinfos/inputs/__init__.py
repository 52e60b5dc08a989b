"""The values and memory layouts that families draw their samples from."""
