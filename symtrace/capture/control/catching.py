"""Traces one statement of a `try` into a region, which says at replay whether it has raised."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from symtrace.capture.bytecode.flow import NoRegion, reached
from symtrace.capture.bytecode.splitting import Block
from symtrace.capture.bytecode.tracebacks import is_the_programs
from symtrace.capture.control.branches import RAISED, Raised, merge
from symtrace.capture.control.changes import Heap
from symtrace.capture.recording.folding import is_small
from symtrace.capture.state.forms import Frame
from symtrace.capture.state.loading import State
from symtrace.core import effects
from symtrace.errors import TraceError
from symtrace.ir.details import Details
from symtrace.ir.op import Raises
from symtrace.ir.program import Node, Value, walk
from symtrace.numpy_ops.indexing import GETITEM
from symtrace.recorder import Line, at
from symtrace.symbolic.expressions import TRUE

_OF_ANY_OP = MemoryError, FloatingPointError, RuntimeWarning  # the last two if the caller has asked for it


def trace_protected(
    state: State, classes: Any, handler: Block, run: Callable[[], Frame], frame: Frame, heap: Heap
) -> Frame:
    """The variables and places after `run`, which count unless it has RAISED one of the `classes`."""
    classes = classes if type(classes) is tuple else (classes,)
    if not all(isinstance(cls, type) and issubclass(cls, Exception) for cls in classes):
        raise NoRegion("it has a `try` that catches more than errors", heap.line)
    tracer, first_symbol = state.tracer, len(state.env.roles)
    try:
        with tracer.region(TRUE) as nodes:
            after = run()
    except Exception as error:
        if isinstance(error, TraceError) or not is_the_programs(error):
            raise
        raise NoRegion("a statement in a `try` always raises", heap.line) from None
    sees_all = any(issubclass(error, classes) for error in _OF_ANY_OP)

    def may_raise(node: Node) -> bool:
        if node.raises is not Raises.NEVER or (sees_all and not node.op.effect):
            return True
        return issubclass(ValueError, classes) and _may_be_too_big(node)

    if not any(map(may_raise, walk(nodes))):
        tracer.open_nodes.extend(nodes)
        return after | {RAISED: False}
    changes = heap.take()
    if changes:
        # The handler is traced as if nothing had been stored.
        first = next((n for n, node in enumerate(nodes) if any(map(_stores, walk([node])))), 0)
        if any(map(may_raise, walk(nodes[first:]))) or not all(map(heap.is_recorded, changes)):
            raise NoRegion("a statement in a `try` may raise after it has changed an object", heap.line)
    tracer.plan.has_merged = True
    with at(heap.line):
        merged = merge(
            state, effects.TRY, classes, [nodes, []], [after | changes, Raised(frame)], heap, first_symbol
        )
    clause = reached([handler], lambda block: (b for b in block.successors if b.depth > handler.depth - 2))
    numbers = {i.lineno for block in clause if block.handler for i in block.instructions}
    lines = frozenset(Line(handler.line.filename, n) for n in numbers if isinstance(n, int))
    tracer.open_nodes[-1].details = Details(handler=lines)
    return merged


def _may_be_too_big(node: Node) -> bool:
    """NumPy refuses a shape of too many bytes. A small one is safe, as is a part of an operand's."""
    given = [Counter(value.shape) for value in node.reads()]
    shapes = (v.shape for v in node.defines() if type(v) is Value and not is_small(v.shape))
    made = (Counter(size for size in shape if size != 1) for shape in shapes)
    return node.op is not GETITEM and not all(any(sizes <= own for own in given) for sizes in made)


def _stores(node: Node) -> bool:
    return node.op in effects.STORES and node.op is not effects.APPEND
