"""Changes to an array object itself, and not to its elements: `a.shape = ...` and `a.setflags(...)`.

Each op returns its operand, as a new Value. The old Value then describes the array wrongly, so nothing may
read it later, and no backend may put off an earlier use of its memory.
"""

from collections.abc import Callable, Sequence
from typing import Any

from symtrace.core.shapes import integers
from symtrace.core.table import define
from symtrace.core.writes import unless_read_only
from symtrace.ir.op import Aliasing, Op, Prediction
from symtrace.ir.program import Buffer, Node, walk
from symtrace.ir.spec import Spec
from symtrace.numpy_ops.views import reshaped


def _set_shape(a: Any, shape: Any) -> Any:
    a.shape = shape
    return a


def _set_writeable(a: Any, write: bool) -> Any:
    a.setflags(write=write)
    return a


def _with_shape(a: Any, shape: Any) -> Prediction:
    return Prediction(Spec.of(reshaped(a.shape, integers(shape)), a.dtype), read_only=a._value.read_only)


def _with_flag(a: Any, write: bool) -> Prediction:
    return Prediction(Spec.of(a.shape, a.dtype), read_only=not write)


def _setter(reference: Callable[..., Any], rule: Callable[..., Any], read: Callable[[Any], Any]) -> Op:
    def save(a: Any, _: Any) -> Callable[[], None]:
        before = read(a)
        return lambda: None if read(a) == before else reference(a, before)

    # As a write, it keeps the array from being shared with an equal one, and the trace works on a copy.
    return define(
        reference.__name__.lstrip("_"),
        reference,
        rule,
        aliasing=Aliasing.UNKNOWN,
        writes=lambda a, _: unless_read_only(a),
        sees_layout=True,
        effect=True,
        undo=save,
    )


SET_SHAPE = _setter(_set_shape, _with_shape, lambda a: a.shape)
SET_WRITEABLE = _setter(_set_writeable, _with_flag, lambda a: a.flags.writeable)
SETTERS = (SET_SHAPE, SET_WRITEABLE)


def changed_buffers(nodes: Sequence[Node]) -> set[Buffer]:
    """Those of the arrays whose shape or flags are set."""
    return {buffer for node in nodes if node.op in SETTERS for buffer in node.args[0].buffers}


def earlier_uses(nodes: Sequence[Node]) -> set[Node]:
    """The nodes that read an array's memory before its shape or flags are set."""
    changed: set[Buffer] = set()
    found = set()
    for node in reversed(nodes):
        changed |= changed_buffers([node])
        if changed:
            found |= {n for n in walk([node]) if any(not changed.isdisjoint(v.buffers) for v in n.reads())}
    return found
