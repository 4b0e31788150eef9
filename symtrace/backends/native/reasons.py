"""Why the native backend leaves a node to NumPy, or a loop to Python."""

from symtrace.backends.sites import Reason
from symtrace.core.decompositions import has_exact_pieces
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node
from symtrace.loops.fusion.rules import RULES
from symtrace.loops.ir.storage import is_fusable
from symtrace.loops.schedule import Schedule

UNFUSED = Reason(
    "Kernels do not suit this call, so NumPy runs each operation.",
    "Look for an array that is written and overlaps itself, or an error mode that watches for underflow.",
)
MAY_BE_UNDONE = Reason(
    "A later guard may have to undo what the loop does, so it does not compile whole.",
    "Use `st.jit`, which undoes nothing.",
)
OTHER_LAYOUT = Reason(
    "The compiled loop does not suit the arrays of this call. Its body still fuses.",
    "Pass them in C order, with `np.ascontiguousarray`.",
)

_OF_BLAS = Reason("BLAS takes a product of this size.")
_VIEW = Reason("It only makes a view.")
_NO_KERNEL = Reason("It has no kernel.")
_NO_SUCH_DTYPE = Reason("Kernels do not take arrays of this dtype.")
_EXACT = Reason(
    "Its result is rounded to an integer, tested for equality or fed back, so it needs NumPy's very bits."
)
_ALONE = Reason("It fuses with nothing beside it, and a kernel of its own would be no quicker.")
_PRODUCTS = ("matmul", "dot", "inner", "tensordot")


def reason_for(node: Node, schedule: Schedule) -> Reason:
    op = node.op
    if op.repeats:
        hindrance = schedule.hindrances.get(node) or "machine code cannot hold its arrays as NumPy would"
        return Reason(f"The loop does not compile whole, since {hindrance}. Its body still fuses.")
    if node.aliasing is Aliasing.VIEW:
        return _VIEW
    if op.name in _PRODUCTS:
        return _OF_BLAS
    if not (op.name in RULES or (op.ufunc and op.ufunc.signature is None) or has_exact_pieces(op)):
        return _NO_KERNEL
    if not all(is_fusable(value.dtype) or value.dtype.kind == "c" for value in node.reads()):
        return _NO_SUCH_DTYPE
    return _EXACT if node in schedule.exact else _ALONE
