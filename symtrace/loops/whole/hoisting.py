"""Moves the bounds checks of a loop's body, its inner loops' too, to the start of an iteration.

A comparison that is linear in an inner loop's index holds throughout if it does at both ends. One under a
branch is hoisted as well, so a failure need not be an error: the iteration must then run with its own checks.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import sympy

from symtrace.ir.program import walk
from symtrace.loops.ir.statements import Bind, Control, For, Hoisted, segments_in
from symtrace.symbolic.expressions import FALSE, Expr, is_constant, relation, symbols_of, type_of
from symtrace.symbolic.operations import IntAdd, IntMul, Select

_POLYNOMIALS = {sympy.Add: sympy.Add, sympy.Mul: sympy.Mul, IntAdd: sympy.Add, IntMul: sympy.Mul}


def degree(polynomial: Expr, symbol: Expr) -> float:
    if symbol not in symbols_of(polynomial):
        return 0
    if polynomial.is_Add or polynomial.is_Mul:
        degrees = [degree(term, symbol) for term in polynomial.args]
        return max(degrees) if polynomial.is_Add else sum(degrees)
    return 1 if polynomial.is_Symbol else math.inf


class Hoister:
    def __init__(self, loop: For) -> None:
        self.hoisted, self._index = Hoisted(), loop.index
        self._inner = {symbol for node in walk(loop.bodies[0].region.nodes) for symbol in node.defines()}
        self._inner.update(loop.bodies[0].region.parameters[1:])
        for segment in segments_in(loop):
            self._inner.update(step.symbol for step in segment.steps if isinstance(step, Bind))
            for control in (step for step in segment.steps if isinstance(step, Control)):
                self._inner.update(one for region in control.node.regions for one in region.parameters)
        self._ends: dict[Expr, tuple[Expr, Expr]] = {}  # of the indices around this point, outermost first

    def is_known(self, expr: Expr) -> bool:
        """Whether it can be computed at the start of an iteration."""
        return self._inner.isdisjoint(symbols_of(expr))

    @contextmanager
    def inside(self, control: Control) -> Iterator[None]:
        outer = self._ends
        if isinstance(control, For):
            start, stop, step = map(self.plain, control.bounds)
            self._ends = {**outer, control.index: (start, stop - sympy.sign(step))}
        yield
        self._ends = outer

    def plain(self, expr: Expr, given: Mapping[Expr, Expr] = {}) -> Expr:
        """An integer as a polynomial, as far as it is one. A moving index is checked not to be negative."""
        if expr in given or is_constant(expr):
            return given.get(expr, expr)
        is_fixed = self.is_known(expr) and self._index not in symbols_of(expr)
        if is_fixed and type_of(expr) is int:
            self.hoisted.terms[expr] = None
        if type(expr) in _POLYNOMIALS and all(type_of(operand) is int for operand in expr.args):
            return _POLYNOMIALS[type(expr)](*(self.plain(operand, given) for operand in expr.args))
        if not is_fixed and _counts_from_the_end(expr) and self.hoist(expr.args[1]):
            return self.plain(expr.args[0], given)
        return expr

    def hoist(self, condition: Expr) -> bool:
        """Returns whether the hoisted checks now imply it."""
        if not condition.is_Relational or condition.rel_op == "!=":
            return False
        if any(type_of(side) is not int for side in condition.args):
            return False
        corners = [list(map(self.plain, condition.args))]
        for index, ends in reversed(self._ends.items()):
            if any(degree(side, index) > 1 for sides in corners for side in sides):
                return False
            if any(degree(side, index) for sides in corners for side in sides):
                corners = [[self.plain(s, {index: end}) for s in sides] for sides in corners for end in ends]
        checks = [relation(left, condition.rel_op, right) for left, right in corners]
        if any(check is FALSE or not self.is_known(check) for check in checks):
            return False
        self.hoisted.checks |= dict.fromkeys(checks)
        self.hoisted.implied.add(condition)
        return True


def _counts_from_the_end(expr: Expr) -> bool:
    return isinstance(expr, Select) and expr.args[1] == relation(expr.args[0], ">=", sympy.Integer(0))
