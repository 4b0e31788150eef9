"""Runs the user's Python, noting what it reads, calls and changes."""

import symtrace.numpy_ops  # noqa: F401  (it looks ops up by name)
