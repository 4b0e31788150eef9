"""Shortcuts for what a short vector of booleans selects: elements, rows or positions."""

from contextlib import ExitStack

from symtrace.backends.native.codegen.entry import DATA
from symtrace.backends.native.llvm.builder import I64, PTR, Value
from symtrace.backends.native.loops.arrays import Strided, load, store
from symtrace.backends.native.loops.state import State
from symtrace.ir import program
from symtrace.ir.program import Node
from symtrace.ir.trees import leaves
from symtrace.loops.ir.expressions import BOOL
from symtrace.loops.ir.storage import is_fusable
from symtrace.numpy_ops.indexing import GETITEM

_LONGEST = 4096  # Beyond it NumPy is as quick, and gives up the GIL.


def shortcut(state: State, node: Node) -> Value | None:
    *sources, mask = node.args or [None]
    is_mask = type(mask) is program.Value and mask.dtype == BOOL and mask.ndim == 1
    if not is_mask or node.kwargs or not (node.op is GETITEM or node.op.name in ("nonzero", "flatnonzero")):
        return None
    b, chosen, (result,) = state.builder, state.array(mask), leaves(node.results)
    source = state.array(sources[0]) if sources else None
    if source is not None and not (is_fusable(result.dtype) and source.layout in ((), (0,), (1, 0))):
        return None
    if source is not None and len(source.shape) > max(len(source.layout), 1):
        return None
    row = source.shape[1:] if source is not None else ()

    def is_set(position: Value) -> Value:
        return load(b, BOOL, chosen.address([position]))

    def select() -> Value:
        zero = b.constant(I64, 0)
        (count,) = b.for_range(0, chosen.shape[0], 1, lambda at, n: [n + is_set(at).convert(I64)], [zero])
        made = state.objects.array(result.dtype, [count, *row])
        out = Strided.packed(zero, b.load(PTR, made.offset(DATA)), [count, *row], result.dtype.itemsize)

        def take(position: Value, taken: Value) -> list[Value]:
            # Another thread may have changed the mask since it was counted.
            with b.when(wanted := is_set(position) & (taken < count)), ExitStack() as loops:
                inner = [loops.enter_context(b.loop(0, size)) for size in row]
                item = (
                    position if source is None else load(b, result.dtype, source.address([position, *inner]))
                )
                store(item, out.address([taken, *inner]))
            return [taken + wanted.convert(I64)]

        b.for_range(0, chosen.shape[0], 1, take, [zero])
        return made

    fits = chosen.shape[0] <= _LONGEST
    return state.if_so(fits if source is None else fits & chosen.shape[0].eq(source.shape[0]), select)
