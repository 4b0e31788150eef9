"""Passes from a program to a program. `backends/pipeline.py` lists them in order."""

import symtrace.numpy_ops  # noqa: F401  (they look ops up by name)
