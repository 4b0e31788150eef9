"""Scalar expressions, held as sympy objects that sympy never gets to rewrite.

Integer `+ - *` and comparisons are sympy's own classes, built without evaluation. Every other
operation is an `Operation`, whose meaning is a Python function. Operations are interned, so
comparing or hashing an expression never walks further than the nearest one.
"""

import itertools
import math
import operator
import struct
from collections.abc import Callable, Container, Iterable, Iterator
from functools import lru_cache
from typing import Any, ClassVar, TypeAlias

import sympy
from sympy.logic.boolalg import Boolean

from symtrace import limits
from symtrace.threads.tables import Interned

Expr: TypeAlias = Any
Number: TypeAlias = bool | int | float | complex
NUMBER_TYPES = (bool, int, float, complex)

# Reasoning stops at operations nested deeper than this, which bounds its time and its recursion.
MAX_DEPTH = 24
_MAX_SYMBOLS_LISTED = 64  # or a running total of n symbols would take n * n memory

_interned: Interned["Operation"] = Interned()
_serials = itertools.count()


class Operation(sympy.Function):  # type: ignore[misc]
    """One application of a Python operator or function. `operations.py` defines the subclasses."""

    function: ClassVar[Callable[..., Any]]
    template: ClassVar[str]  # Python source, with a `{}` for each operand
    precedence: ClassVar[int]
    bits: ClassVar[Callable[..., int] | None] = None  # at least how long its value is, if that can be huge
    returns: ClassVar[type | None]  # None: complex if an operand is, otherwise float
    all_symbols: frozenset[Expr] | None
    is_commutative = True
    is_number = False  # keeps sympy from walking the operands, or evaluating them its own way

    def __new__(cls, *args: Any, **_: Any) -> Expr:
        """Constant operands give Python's answer, which is what makes `.subs` work."""
        operands = tuple(map(_as_operand, args))
        if all(map(is_constant, operands)):
            return constant(cls.function(*map(value_of, operands)))
        return cls.node(*operands)

    @classmethod
    def node(cls, *operands: Expr) -> Expr:
        """The unevaluated application."""
        # Hashing a sympy Float imports modules, which fails when keys are dropped at exit.
        key = (cls, *[operand._mpf_ if operand.is_Float else operand for operand in operands])
        node = _interned.get(key)
        if node is None:
            node = sympy.Expr.__new__(cls, *operands)
            node.depth = 1 + max(map(depth_of, operands), default=0)
            node.some_symbols, node.lists_all_symbols = _listed_symbols(operands)
            node.all_symbols = node.some_symbols if node.lists_all_symbols else None
            node.type = cls.returns or (complex if complex in map(type_of, operands) else float)
            node.serial = next(_serials)
            node = _interned.setdefault(key, node)
        return node

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return int(self.serial)

    def compare(self, other: Expr) -> int:
        if isinstance(other, Operation) and min(self.depth, other.depth) > MAX_DEPTH:
            return int(self.serial > other.serial) - int(self.serial < other.serial)
        return int(super().compare(other))

    def sort_key(self, order: Any = None) -> Any:
        if self.depth <= MAX_DEPTH:
            return super().sort_key(order)
        return self.class_key(), (0, (self.serial,)), ONE.sort_key(), ONE

    def _subs(self, old: Expr, new: Expr, **_: Any) -> Expr:
        """sympy's own `subs` recurses, and visits a shared part once for each use."""
        if not symbols_of(old) <= self.symbols:
            return self
        done = {old: new}
        for part in postorder(self, done):
            operands = tuple(done[operand] for operand in part.args)
            if operands == part.args:
                done[part] = part
            elif part.is_Relational and any(map(symbols_of, operands)):
                done[part] = relation(operands[0], part.rel_op, operands[1])
            else:
                done[part] = part.func(*operands)
        return done[self]

    @property
    def symbols(self) -> frozenset[Expr]:
        """A long list is made on demand. It takes over the lists of the parts that it is made from."""
        found = self.all_symbols
        if found is None:
            lists, seen, waiting = [], set(), list(self.args)
            while waiting:
                part = waiting.pop()
                if part in seen:
                    continue
                seen.add(part)
                if part.is_Symbol:
                    lists.append(frozenset((part,)))
                elif isinstance(part, Operation) and (listed := part.all_symbols) is not None:
                    lists.append(listed)
                    part.all_symbols = listed if part.lists_all_symbols else None
                else:
                    waiting += part.args
            found = self.all_symbols = frozenset().union(*lists)
        return found

    @property
    def free_symbols(self) -> set[Expr]:
        return set(self.symbols)


class Predicate(Operation, Boolean):  # type: ignore[misc]
    """An operation whose result is a bool."""


class Literal(sympy.AtomicExpr):  # type: ignore[misc]
    """A constant that sympy's numbers would lose: NaN, an infinity, a float zero or a complex."""

    is_commutative = True

    def __new__(cls, value: float | complex) -> "Literal":
        literal: Literal = sympy.AtomicExpr.__new__(cls)
        literal.value = value
        return literal

    def __getnewargs__(self) -> tuple[float | complex]:
        return (self.value,)

    def _hashable_content(self) -> tuple[Any, ...]:
        return isinstance(self.value, complex), struct.pack("dd", self.value.real, self.value.imag)

    def __float__(self) -> float:
        return float(self.value)

    def _sympystr(self, _printer: Any) -> str:
        return repr(self.value)

    def _latex(self, _printer: Any) -> str:
        return rf"\mathrm{{{self.value!r}}}"


TRUE, FALSE, ZERO, ONE = sympy.true, sympy.false, sympy.S.Zero, sympy.S.One
_CONSTANTS = (sympy.Integer, sympy.Float, Literal, type(TRUE), type(FALSE))
_ASSUMPTIONS = {int: "integer", float: "extended_real", complex: "complex"}


def symbol(name: str, kind: type, nonnegative: bool = False) -> Expr:
    """A symbol whose sympy assumptions record its Python type."""
    return sympy.Symbol(name, **{_ASSUMPTIONS[kind]: True}, **({"nonnegative": True} if nonnegative else {}))


def constant(value: Number) -> Expr:
    if isinstance(value, bool):
        return TRUE if value else FALSE
    if isinstance(value, int):
        return sympy.Integer(value)
    if isinstance(value, float) and value and math.isfinite(value):
        return _float(value)
    return Literal(value)


def as_expr(number: Any) -> Expr:
    """An expression as it is, or a Python number as a constant."""
    return number if is_expr(number) else constant(number)


@lru_cache(maxsize=1024)
def _float(value: float) -> Expr:
    return sympy.Float(value, precision=53)


def _as_operand(value: Any) -> Expr:
    """Numbers, and sympy's other forms of them (`oo`, `nan`, `1/2`, `1 + 2*I`), as constants."""
    if type(value) in NUMBER_TYPES:
        return constant(value)
    if isinstance(value, sympy.Expr) and value.is_number and not is_constant(value):
        return constant(complex(value) if value.has(sympy.I) else float(value))
    return value


def is_constant(expr: Expr) -> bool:
    return isinstance(expr, _CONSTANTS)


def value_of(expr: Expr) -> Any:
    """The Python value of a constant."""
    if isinstance(expr, sympy.Integer):
        return expr.p
    if isinstance(expr, Literal):
        return expr.value
    return float(expr) if isinstance(expr, sympy.Float) else expr is TRUE


def is_expr(value: object) -> bool:
    return isinstance(value, sympy.Basic)


def type_of(expr: Expr) -> type:
    """The Python type of the expression's value."""
    if isinstance(expr, Operation):
        kind: type = expr.type
        return kind
    if expr.is_Symbol:
        return int if expr.is_integer else float if expr.is_extended_real else complex
    if is_constant(expr):
        return type(value_of(expr))
    return bool if expr.is_Relational else int


def depth_of(expr: Expr) -> int:
    """How deeply operations nest in the expression."""
    if isinstance(expr, Operation):
        return int(expr.depth)
    return max(map(depth_of, expr.args), default=0)


def operations_in(expr: Expr) -> Iterator[Operation]:
    """Each once, operands first."""
    done: set[Expr] = set()
    for part in postorder(expr, done):
        done.add(part)
        if isinstance(part, Operation):
            yield part


def may_be_huge(expr: Expr) -> bool:
    """Whether small operands can make it take too long to work out, as those of a power can."""
    return any(type(part).bits for part in operations_in(expr))


def symbols_of(expr: Expr) -> frozenset[Expr]:
    if isinstance(expr, Operation):
        symbols: frozenset[Expr] = expr.symbols
        return symbols
    if expr.is_Symbol:
        return frozenset((expr,))
    return frozenset().union(*map(symbols_of, expr.args))


def _listed_symbols(exprs: Iterable[Expr]) -> tuple[frozenset[Expr], bool]:
    """A bounded number of their symbols, favouring the last, and whether those are all."""
    found: frozenset[Expr] = frozenset()
    is_complete = True
    for expr in exprs:
        if isinstance(expr, Operation):
            own, are_all = expr.some_symbols, expr.lists_all_symbols
        elif expr.is_Symbol:
            own, are_all = frozenset((expr,)), True
        elif expr.args:
            own, are_all = _listed_symbols(expr.args)
        else:
            continue
        found = found | own if found else own
        if len(found) > _MAX_SYMBOLS_LISTED:
            found, are_all = own, False
        is_complete &= are_all
    return found, is_complete


def postorder(root: Expr, done: Container[Expr]) -> Iterator[Expr]:
    """The parts of `root` that are not `done`, operands first. The caller adds each to `done`."""
    stack = [(root, False)]
    while stack:
        expr, operands_done = stack.pop()
        if expr in done:
            continue
        if operands_done or not expr.args:
            yield expr
        else:
            stack.append((expr, True))
            stack.extend((operand, False) for operand in reversed(expr.args))


_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_RELATIONS = {"==": sympy.Eq, "!=": sympy.Ne, "<": sympy.Lt, "<=": sympy.Le, ">": sympy.Gt, ">=": sympy.Ge}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def relation(left: Expr, sign: str, right: Expr) -> Expr:
    """A comparison of two integers. Floats have their own, since NaN breaks these laws."""
    if left.is_Integer and right.is_Integer:
        return constant(_COMPARISONS[sign](left.p, right.p))
    return sympy.Basic.__new__(_RELATIONS[sign], left, right)


def opposite(comparison: Expr) -> Expr:
    return relation(comparison.lhs, _OPPOSITES[comparison.rel_op], comparison.rhs)


# How `evaluate` fails. A TypeError needs values that break a guard, as when `2**n` is no int.
NO_VALUE = (KeyError, ArithmeticError, ValueError, TypeError)


class TooLong(OverflowError):
    """An integer would have more than MAX_INTEGER_BITS."""


def evaluate(root: Expr, values: dict[Expr, Any], bounded: bool = False) -> Any:
    """Python's value for `root`. `values` maps its symbols, and remembers the parts computed.

    If `bounded`, raises TooLong instead of working out a huge integer.
    """
    if root in values:
        return values[root]
    for missing in _listed_symbols((root,))[0]:
        if missing not in values:
            raise KeyError(missing)  # without walking down to it
    for expr in postorder(root, values):
        operands = [values[operand] for operand in expr.args]
        if bounded and _least_bits(expr, operands) > limits.MAX_INTEGER_BITS:
            raise TooLong
        if isinstance(expr, Operation):
            values[expr] = type(expr).function(*operands)
        elif expr.is_Add:
            values[expr] = sum(operands)
        elif expr.is_Mul:
            values[expr] = math.prod(operands)
        elif expr.is_Pow:
            values[expr] = operands[0] ** operands[1]
        elif expr.is_Relational:
            values[expr] = _COMPARISONS[expr.rel_op](*operands)
        elif expr.is_Symbol:
            raise KeyError(expr)
        else:
            values[expr] = value_of(expr)
    return values[root]


def product_bits(*factors: int) -> int:
    return sum(factor.bit_length() - 1 for factor in factors) if all(factors) else 0


def power_bits(base: int, exponent: int) -> int:
    return max(base.bit_length() - 1, 0) * exponent


def _least_bits(expr: Expr, operands: list[Any]) -> int:
    if isinstance(expr, Operation):
        bits = type(expr).bits
    else:
        bits = product_bits if expr.is_Mul else power_bits if expr.is_Pow else None
    return bits(*operands) if bits and all(isinstance(operand, int) for operand in operands) else 0
