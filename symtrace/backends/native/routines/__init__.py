"""Quicker ways to make whole calls, where that rests on the data or on NumPy's own code.

A routine takes the call's arguments. It returns None to leave the case to NumPy, errors included.
"""

from collections.abc import Callable
from typing import Any

from symtrace.backends.native.routines import rows, searches, signals
from symtrace.ir.program import Node
from symtrace.transforms.decomposition import accepts

_EXACT: dict[str, Callable[..., Any]] = {
    "searchsorted": searches.searchsorted,
    "digitize": searches.digitize,
    "histogram": searches.histogram,
}
_CLOSE: dict[str, Callable[..., Any]] = {
    "interp": searches.interp,
    "convolve": signals.convolve,
    "correlate": signals.correlate,
}


def routine_for(node: Node, needs_numpys_bits: bool) -> Callable[..., Any] | None:
    """What to call in place of the op's reference."""
    if node.guard is not None or node.op.custom or node.writes or node.errstate:
        return None
    routine = (_EXACT if needs_numpys_bits else _EXACT | _CLOSE).get(node.op.name) or rows.by_rows(node)
    if routine is None or not accepts(routine, node, leading=0):
        return None
    reference = node.op.reference

    def call(*args: Any, **kwargs: Any) -> Any:
        result = routine(*args, **kwargs)
        return reference(*args, **kwargs) if result is None else result

    return call
