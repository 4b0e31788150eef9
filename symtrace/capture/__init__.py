"""Runs the user's Python, noting what it reads, calls and changes."""
