"""What a program costs, as formulas in its sizes. docs/cost.md states the conventions."""

from symtrace.display.cost.accounting import cost_of
from symtrace.display.cost.report import Cost, LineCost, NotCounted

__all__ = ["Cost", "LineCost", "NotCounted", "cost_of"]
