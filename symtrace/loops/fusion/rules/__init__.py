"""How each op that fuses computes one element of its result."""

from symtrace.loops.fusion.block import RULES
from symtrace.loops.fusion.rules import creation, elementwise, indexing, reductions

__all__ = ["RULES", "creation", "elementwise", "indexing", "reductions"]
