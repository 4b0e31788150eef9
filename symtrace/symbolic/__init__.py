"""Symbolic scalars: expressions, the prover and guards. Knows no arrays."""

# Unpickling looks operations up by name, so their table is filled before anything else runs.
from symtrace.symbolic import operations as operations
