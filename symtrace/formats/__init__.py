"""Graphs without their Python function: frozen, as plain data, and pickled."""
