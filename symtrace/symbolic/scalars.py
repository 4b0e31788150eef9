"""SymInt, SymFloat, SymBool and SymComplex: numbers that remember how they were computed."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.symbolic import arithmetic
from symtrace.symbolic import operations as op
from symtrace.symbolic.sym import (
    SYM_TYPES,
    Sym,
    check_types,
    compute,
    equal,
    expr_of,
    is_number,
    number_type,
    plain,
    wrap,
)

# The other layers take all that they need of scalars from here.
__all__ = [
    "SYM_TYPES", "Sym", "SymBool", "SymComplex", "SymFloat", "SymInt", "as_index", "compute", "equal",
    "expr_of", "extremum", "is_number", "math_call", "number_type", "plain", "select", "to_complex",
    "to_float", "to_int", "wrap",
]  # fmt: skip


class _Real(Sym):
    __slots__ = ()

    def __int__(self) -> int:
        return int(to_int(self).pin("int()"))

    def __float__(self) -> float:
        return float(self.pin("float()"))

    def __round__(self, digits: Any = None) -> Any:
        return compute(round, arithmetic.rounded, *([self] if digits is None else [self, as_index(digits)]))

    def __floor__(self) -> Any:
        return math_call("floor", self)

    def __ceil__(self) -> Any:
        return math_call("ceil", self)

    def __trunc__(self) -> Any:
        return math_call("trunc", self)

    def min(self, other: Any) -> Any:
        return extremum(min, self, other)

    def max(self, other: Any) -> Any:
        return extremum(max, self, other)

    def sqrt(self) -> Any:
        return math_call("sqrt", self)

    def as_integer_ratio(self) -> Any:
        return self.pin("as_integer_ratio").as_integer_ratio()


class _Integral(_Real):
    __slots__ = ()

    def __index__(self) -> int:
        return int(self.pin("used as an index"))

    def __invert__(self) -> Any:
        return compute(lambda a: ~int(a), arithmetic.invert, self)

    @property
    def numerator(self) -> Any:
        return +self

    @property
    def denominator(self) -> int:
        return 1

    def to_bytes(self, *args: Any, **kwargs: Any) -> bytes:
        return int(self.pin("to_bytes")).to_bytes(*args, **kwargs)

    def bit_length(self) -> Any:
        return compute(int.bit_length, lambda _, a: op.BitLength.node(a), +self)

    def bit_count(self) -> Any:
        return compute(int.bit_count, lambda _, a: op.BitCount.node(a), +self)


class SymInt(_Integral):
    """An int, plain or symbolic. Unbounded, like Python's."""

    __slots__ = ()
    python_type, _accepts = int, (int, np.integer)

    def guard_int(self) -> int:
        """The hint, with a guard at the caller's line that keeps it."""
        return int(self.pin("guard_int"))

    def expect_int(self) -> int:
        """The plain value. Raises TraceError if symbolic."""
        return int(self._expect())


class SymBool(_Integral):
    """A condition, plain or symbolic. `bool()` of it is `guard_bool()`."""

    __slots__ = ()
    python_type, _accepts = bool, (bool, np.bool_)

    def guard_bool(self) -> bool:
        """The hint, with a guard at the caller's line that keeps it."""
        return bool(self.pin("guard_bool"))

    def expect_bool(self) -> bool:
        """The plain value. Raises TraceError if symbolic."""
        return bool(self._expect())


class SymFloat(_Real):
    """A float, plain or symbolic. Its operations are never rearranged, so its bits are Python's."""

    __slots__ = ()
    python_type, _accepts = float, (int, float, np.integer, np.floating)

    def guard_float(self) -> float:
        """The hint, with a guard at the caller's line that keeps its bits."""
        return float(self.pin("guard_float"))

    def expect_float(self) -> float:
        """The plain value. Raises TraceError if symbolic."""
        return float(self._expect())

    def hex(self) -> str:
        return float(self.pin("hex")).hex()

    def is_integer(self) -> Any:
        return compute(float.is_integer, lambda _, a: op.IsInteger.node(a), self)


class SymComplex(Sym):
    """A complex number, plain or symbolic."""

    __slots__ = ()
    python_type, _accepts = complex, (int, float, complex, np.number)

    def guard_complex(self) -> complex:
        """The hint, with a guard at the caller's line that keeps its bits."""
        return complex(self.pin("guard_complex"))

    def expect_complex(self) -> complex:
        """The plain value. Raises TraceError if symbolic."""
        return complex(self._expect())

    @property
    def real(self) -> Any:
        return compute(op.Real.function, lambda _, a: op.Real.node(a), self)

    @property
    def imag(self) -> Any:
        return compute(op.Imag.function, lambda _, a: op.Imag.node(a), self)

    def conjugate(self) -> Any:
        return compute(complex.conjugate, lambda _, a: op.Conjugate.node(a), self)


def math_call(name: str, *operands: Any) -> Any:
    """`math.<name>(*operands)`. What has no symbolic form is computed on pinned values."""
    function = getattr(math, name)
    if name in ("gcd", "lcm") and len(operands) not in (0, 2):
        return functools.reduce(functools.partial(math_call, name), operands, function())
    if (name, len(operands)) not in op.MATH or _has_late_type_error(function, operands):
        return function(*map(plain, operands))
    return compute(function, lambda env, *exprs: arithmetic.math_call(env, name, *exprs), *operands)


def _has_late_type_error(function: Callable[..., Any], operands: tuple[Any, ...]) -> bool:
    """Whether a wrong type may go unnoticed, as in `math.log(-1, 1j)`, whose value fails first."""
    if len(operands) < 2 or not all(operand.has_hint() for operand in operands if isinstance(operand, Sym)):
        return False
    try:
        check_types(function, *map(number_type, operands))
    except TypeError:
        return True
    return False


def extremum(pick: Callable[..., Any], a: Any, b: Any) -> Any:
    """`min(a, b)` or `max(a, b)`, without a guard on which it is."""
    a, b = (value.item() if isinstance(value, np.generic) else value for value in (a, b))
    if not (is_number(a) and is_number(b)):
        raise TypeError(f"{pick.__name__} takes two numbers, not {type(a).__name__} and {type(b).__name__}")
    return compute(pick, lambda env, *exprs: arithmetic.extremum(env, pick, *exprs), a, b)


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false` for ints, without a guard."""
    return compute(op.Select.function, arithmetic.select, if_true, condition, if_false)


def to_int(value: Any) -> Any:
    return compute(int, arithmetic.to_int, value)


def to_float(value: Any) -> Any:
    return compute(float, arithmetic.to_float, value)


def to_complex(*parts: Any) -> Any:
    return compute(complex, arithmetic.to_complex, *parts)


def as_index(value: Any) -> Any:
    """`operator.index`, keeping a symbolic integer symbolic."""
    if isinstance(value, _Integral):
        return value if isinstance(value, SymInt) else +value
    symbolic_index = getattr(type(value), "symbolic_index", None)
    return operator.index(value) if symbolic_index is None else symbolic_index(value)
