"""Loops that compile whole: their machine code, and the Python that starts it and takes over from it."""
