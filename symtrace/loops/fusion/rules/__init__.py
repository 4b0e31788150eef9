"""How each op that fuses computes one element of its result."""

from symtrace.loops.fusion.block import RULES
from symtrace.loops.fusion.rules import creation, elementwise, index_maps, indexing, products, reductions

__all__ = ["RULES", "creation", "elementwise", "index_maps", "indexing", "products", "reductions"]
