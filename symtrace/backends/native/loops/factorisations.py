"""Shortcuts for `inv`, `solve`, `det` and `cholesky` of a small matrix, which NumPy is slow to start.

They call its inner loops, so the bits are its own. Python runs again whatever may have to raise or warn.
"""

import math
from functools import reduce

from symtrace.backends.native.codegen import numpy_loops
from symtrace.backends.native.codegen.entry import DATA
from symtrace.backends.native.llvm.builder import F64, I64, PTR, Value
from symtrace.backends.native.loops.arrays import Strided
from symtrace.backends.native.loops.objects import release
from symtrace.backends.native.loops.state import State
from symtrace.ir import program
from symtrace.ir.program import Node
from symtrace.loops.ir.expressions import DOUBLE

_MAX_SIZE = 64  # Beyond it the start costs little, and NumPy gives up the GIL.
_INNER_LOOPS = {
    ("linalg.inv", 2): "inv",
    ("linalg.det", 2): "det",
    ("linalg.cholesky", 2): "cholesky_lo",
    ("linalg.solve", 2, 1): "solve1",
    ("linalg.solve", 2, 2): "solve",
}


def shortcut(state: State, node: Node) -> Value | None:
    if node.kwargs or not all(type(v) is program.Value and v.dtype == DOUBLE for v in node.args):
        return None
    name, b = _INNER_LOOPS.get((node.op.name, *(v.ndim for v in node.args))), state.builder
    if name is None or (name == "det" and "under" in state.watched):
        return None
    operands = list(map(state.array, node.args))
    shape = operands[-1].shape  # of the result, unless that is a determinant
    n, zero = shape[0], b.constant(I64, 0)
    suits = [size.eq(n) for size in operands[0].shape]
    suits += [(size - 1).compare("ult", _MAX_SIZE) for size in shape]
    suits += [operand.is_aligned(DOUBLE.itemsize) for operand in operands]

    def first_element(out: Value, strides: tuple[Value, ...]) -> Value:
        sizes = [zero + 1, n, shape[-1]]
        steps = [*[zero] * (len(operands) + 1), *(s for x in operands for s in x.strides), *strides]
        numpy_loops.run(name, DOUBLE, [*(operand.data for operand in operands), out], sizes, steps)
        return b.load(F64, out)

    def determinant() -> Value:
        found = first_element(b.alloca(F64), ())
        is_quiet = abs(found) < math.inf
        if state.watched:  # A zero may hide an overflow, or the logarithm of a pivot that was lost.
            is_quiet &= abs(found) > 0.0
        return state.if_so(is_quiet, lambda: state.objects.checked(state.objects.number(DOUBLE, found)))

    def matrix() -> Value:
        made = state.objects.array(DOUBLE, shape)
        out = Strided.packed(zero, b.load(PTR, made.offset(DATA)), shape, DOUBLE.itemsize)
        has_failed = first_element(out.data, out.strides).is_nan()
        with b.when(has_failed):
            release(made)
        return has_failed.select(b.constant(PTR, 0), made)

    return state.if_so(reduce(Value.__and__, suits), determinant if name == "det" else matrix)
