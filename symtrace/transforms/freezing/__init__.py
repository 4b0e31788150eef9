"""Turns what a program reads from outside into constants, and what it writes there into its own state."""
