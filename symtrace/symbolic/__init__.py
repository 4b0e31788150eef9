"""Symbolic scalars: expressions, the prover and guards. Knows no arrays."""
