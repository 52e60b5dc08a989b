"""The names of `torch.testing._internal` that other projects use, on top of opgrid's generator.

Modules and names are spelt as PyTorch spells them. `docs/migrating.md` says what differs.
"""
