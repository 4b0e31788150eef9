"""Turns a block of nodes into kernels, and the calls between them. Start at `planning.py`."""
