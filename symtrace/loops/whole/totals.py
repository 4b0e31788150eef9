"""Follows what a loop carries through its body, to see that an iteration only adds to it or replaces it.

Each lane can then start from zero, and the lanes' terms be added in their order afterwards.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from symtrace.ir.program import Value
from symtrace.loops.fusion.speculation import Unfusable, only_if
from symtrace.loops.ir.expressions import Apply, Argument, Array, Load, find, only_marks
from symtrace.loops.ir.expressions import Expr as Element
from symtrace.loops.ir.storage import key_of
from symtrace.symbolic.expressions import is_expr, symbols_of, type_of
from symtrace.symbolic.operations import FloatAdd, FloatSub, IntAdd, Select


class _Total(NamedTuple):
    place: int  # among the carries
    roundings: int


class Totals:
    """Raises Unfusable at any other use of a carry."""

    def __init__(self, carries: Sequence[Any]) -> None:
        self._totals: dict[Hashable, _Total] = {one: _Total(place, 0) for place, one in enumerate(carries)}

    def avoid(self, operands: Sequence[Any]) -> None:
        only_if(not any(map(self._mentions, operands)))

    def define(self, variable: Hashable, *choices: Any) -> None:
        """It is one of these."""
        if total := self._either(choices):
            self._totals[variable] = total

    def are_added_to(self, results: Sequence[Any]) -> list[bool]:
        """The other carries are replaced."""
        totals = list(map(self.follow, results))
        only_if(all(not one or (one.place == k and one.roundings <= 1) for k, one in enumerate(totals)))
        return list(map(bool, totals))

    def _mentions(self, operand: Any) -> bool:
        if isinstance(operand, Element):
            labels = [argument.label for argument in find(Argument, [operand])]
            return any(map(self._mentions, [*labels, *map(key_of, find(Array, [operand]))]))
        if is_expr(operand):
            return not self._totals.keys().isdisjoint(symbols_of(operand))
        return type(operand) is Value and operand in self._totals

    def _either(self, choices: Sequence[Any]) -> _Total | None:
        totals = list(map(self.follow, choices))
        only_if(len({total and total.place for total in totals}) == 1)
        return max(filter(None, totals), default=None)

    def follow(self, operand: Any) -> _Total | None:
        """The running total that it is, if any."""
        if not self._mentions(operand):
            return None
        if isinstance(operand, Load):
            only_if(not operand.index)
            return self.follow(key_of(operand.array))
        if isinstance(operand, Apply) and only_marks(operand):
            return self.follow(operand.operands[0])
        if isinstance(operand, Apply) and operand.op in ("add", "subtract") and operand.dtype.kind != "b":
            return self._sum(operand.operands, operand.op == "subtract", operand.dtype.kind == "f")
        if isinstance(operand, Select):
            self.avoid(operand.args[1:2])
            return self._either(operand.args[::2])
        if is_expr(operand) and (operand.is_Add or isinstance(operand, IntAdd | FloatAdd | FloatSub)):
            only_if(all(type_of(x) is type_of(operand) for x in operand.args if self._mentions(x)))
            return self._sum(operand.args, isinstance(operand, FloatSub), type_of(operand) is float)
        if operand not in self._totals:
            raise Unfusable
        return self._totals[operand]

    def _sum(self, terms: Sequence[Any], subtracts: bool, rounds: bool) -> _Total:
        self.avoid(terms[1:] if subtracts else ())
        total, *others = filter(None, map(self.follow, terms))
        only_if(not others)
        return total._replace(roundings=total.roundings + rounds)
