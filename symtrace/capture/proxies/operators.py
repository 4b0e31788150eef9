"""Python's operators where an operand is an array or a NumPy scalar."""

import operator
from collections import deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from symtrace.capture.proxies.proxies import PROXIES, apparent_type, as_array_like, record
from symtrace.core.elementwise import OPERATORS, POWER_IN_PLACE, ufunc_op
from symtrace.core.operands import ArrayProxy, is_array, spec_of
from symtrace.core.table import OPS
from symtrace.ir.op import Op
from symtrace.recorder import refuse
from symtrace.symbolic.expressions import NUMBER_TYPES

_OPERANDS: Any = (*PROXIES, *NUMBER_TYPES, np.generic, np.ndarray, list, tuple, range)
_UNARY = ("neg", "pos", "abs", "invert")
_ORDERINGS = ("lt", "le", "gt", "ge")
_COMPARISONS = ("eq", "ne", *_ORDERINGS)


def binary(name: str, a: Any, b: Any) -> Any:
    """`a <name> b`, or NotImplemented."""
    if not (isinstance(a, _OPERANDS) and isinstance(b, _OPERANDS)):
        other = b if isinstance(a, _OPERANDS) else a
        if name in ("eq", "ne") and (other is None or isinstance(other, str)):
            return record(OPERATORS[name], a, b)
        if isinstance(other, (Fraction, Decimal)):
            refuse(f"a NumPy value meets a {type(other).__name__}", "Convert one of them to a float first.")
        if isinstance(other, np.dtype):  # its own comparison would go by the proxy's `.dtype`
            refuse("a NumPy value meets a dtype", "Compare it with `.dtype`.")
        # Python would fall back on `is`, or on a deque's own `+=`, where NumPy goes by elements.
        is_converted = isinstance(other, (deque, bytes, bytearray))
        is_compared = name in ("eq", "ne") and (is_converted or is_array(a) or is_array(b))
        if is_compared or (name == "add" and isinstance(other, deque)):
            refuse(f"a NumPy value meets a {type(other).__qualname__}", "Convert it to an array first.")
        return NotImplemented
    if not (is_array(a) or is_array(b)):
        kinds = apparent_type(a), apparent_type(b)
        if name == "matmul":
            return NotImplemented
        # An np.float64 is a float, so Python's complex takes it, for the operators that it has.
        if kinds == (complex, np.float64) and name not in _ORDERINGS:
            return getattr(operator, f"__{name}__")(a, b.item())
        if name == "mul" and {list, tuple} & set(kinds):  # an integer repeats a sequence
            sequence, count = (a, b) if kinds[0] in (list, tuple) else (b, a)
            return sequence * operator.index(count)
    return record(op_for_operator(name), as_array_like(a), as_array_like(b))


def op_for_operator(name: str) -> Op:
    return OPS["matmul:operator"] if name == "matmul" else OPERATORS[name]


def in_place(name: str, a: ArrayProxy, b: Any) -> Any:
    if not is_array(a) or not isinstance(b, _OPERANDS):
        return binary(name, a, b)
    if name == "matmul" and spec_of(as_array_like(b)).ndim < 2:
        raise ValueError("the right operand of @= must have at least two dimensions")
    op = {"pow": POWER_IN_PLACE, "matmul": OPS["matmul"]}.get(name) or ufunc_op(OPERATORS[name].ufunc)
    assert op is not None
    return record(op, a, as_array_like(b), out=a)


def attach_operators(cls: type) -> None:
    def attach(name: str, method: Callable[..., Any]) -> None:
        setattr(cls, f"__{name}__", method)

    def attach_all(name: str) -> None:
        if name in _UNARY:
            return attach(name, lambda self: record(OPERATORS[name], self))
        attach(name, lambda self, other: binary(name, self, other))
        if name not in _COMPARISONS:
            attach(f"r{name}", lambda self, other: binary(name, other, self))
            attach(f"i{name}", lambda self, other: in_place(name, self, other))

    for name in (*OPERATORS, "matmul"):
        attach_all(name)
    attach("divmod", lambda self, other: record(OPS["divmod"], self, as_array_like(other)))
    attach("rdivmod", lambda self, other: record(OPS["divmod"], as_array_like(other), self))
