"""What a file may ask of the process that loads it."""

import json
import re
from typing import Any

import numpy as np

from symtrace.errors import FormatError
from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import Expr, Operation, type_of

MAX_TEXT_BYTES = 128 << 20
MAX_ARRAY_BYTES = 1 << 40
MAX_NODES = 250_000
MAX_ENTRIES = 1_000_000  # of each table
MAX_NESTING = 300  # of JSON's brackets
MAX_REGION_DEPTH = 50
MAX_LOOP_DEPTH = 15  # Python compiles at most 20 nested blocks
MAX_CHAIN = 256  # steps of a path, and calls inside calls
MAX_OPERANDS = 128  # of a sum or a product
MAX_BITS = 1 << 16  # of an integer, written out or worked out
MAX_RANGE = 1 << 22  # items of a constant range, which output rules make an array of
MAX_SHARED = 16  # further references to containers; each can double the length of a repr

_STRINGS = re.compile(rb'"[^"]*"')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_COUNTING = (op.MATH["factorial", 1], op.MATH["comb", 2], op.MATH["perm", 2])
GROWING = (op.IntPow, op.LeftShift, op.IntRound, op.PowerIsComplex, op.FloatPow, op.ComplexPow, *_COUNTING)


def expect(condition: Any, problem: str) -> None:
    if not condition:
        raise FormatError(f"{problem}.")


def at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise FormatError(f"it has {count:,} {what}, and the limit is {limit:,}.")


def parsed(text: bytes) -> Any:
    at_most(len(text), MAX_TEXT_BYTES, "bytes of structure")
    bare = _STRINGS.sub(b"", text.replace(b"\\\\", b"").replace(b'\\"', b""))
    brackets = np.frombuffer(bare.translate(None, _NOT_BRACKETS), np.int8)
    at_most(len(brackets) // 2, 16 * MAX_ENTRIES, "lists")
    depths = np.cumsum((brackets & 2) - 1, dtype=np.int32)  # that bit is set in `[` and `{` alone
    at_most(int(depths.max(initial=0)), MAX_NESTING, "levels of nesting")
    return json.loads(text.decode(), parse_float=_no_float, parse_constant=_no_float)


def _no_float(text: str) -> None:
    raise FormatError(f"it has the bare number {text[:30]}, where floats are written by their bits.")


def bits_of(expr: Expr, known: dict[Expr, int]) -> int:
    """Roughly how long an integer it gives, with 64 bits for a symbol. Refuses one that is too long."""
    if expr in known:
        return known[expr]
    sizes = [bits_of(operand, known) for operand in expr.args]
    last = abs(expr.args[-1].p) if expr.args and expr.args[-1].is_Integer else 1
    are_integers = all(type_of(operand) is int for operand in expr.args)
    if not expr.args:
        bits = expr.p.bit_length() if expr.is_Integer else 64
    elif isinstance(expr, _COUNTING):
        bits = sizes[0] * last
    elif isinstance(expr, (op.LeftShift, op.IntRound)):
        bits = sizes[0] + last * (4 if isinstance(expr, op.IntRound) else 1)
    elif expr.is_Pow or (isinstance(expr, GROWING) and are_integers):
        bits = sizes[0] * last
    elif expr.is_Mul or isinstance(expr, (op.IntMul, op.FloatMul, op.MATH["lcm", 2])):
        bits = sum(sizes) if are_integers else 64
    elif isinstance(expr, (op.Mod, op.BitAnd)):
        bits = sizes[1] if isinstance(expr, op.Mod) else min(sizes)
    else:
        bits = max(sizes) if are_integers or not isinstance(expr, Operation) or type_of(expr) is int else 64
    at_most(bits, MAX_BITS, "bits in one integer")
    known[expr] = bits
    return int(bits)
