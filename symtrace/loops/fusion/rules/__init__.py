"""How each op that fuses computes one element of its result."""

from symtrace.loops.fusion.rules import creation, elementwise, indexing, reductions
from symtrace.loops.fusion.rules.table import RULES

__all__ = ["RULES", "creation", "elementwise", "indexing", "reductions"]
