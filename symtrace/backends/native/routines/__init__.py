"""Quicker ways to make whole calls, where that rests on the data or on NumPy's own code.

A routine takes the call's arguments. It returns None to leave the case to NumPy, errors included.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.native.routines import counts, rows, searches, signals, triangles
from symtrace.ir.program import QUIET, Node
from symtrace.transforms.decomposition import accepts

_EXACT: dict[str, Callable[..., Any]] = {
    "searchsorted": searches.searchsorted,
    "digitize": searches.digitize,
    "histogram": searches.histogram,
    "bincount": counts.bincount,
    "fft.fft2": partial(rows.on_both_axes, np.fft.fft),
    "fft.ifft2": partial(rows.on_both_axes, np.fft.ifft),
}
_CLOSE: dict[str, Callable[..., Any]] = {
    "interp": searches.interp,
    "convolve": signals.convolve,
    "correlate": signals.correlate,
}
_FOR_DERIVATIVES: dict[str, Callable[..., Any]] = {
    "linalg.inv": triangles.inv,
    "linalg.solve": triangles.solve,
}


def routine_for(node: Node, needs_numpys_bits: bool) -> Callable[..., Any] | None:
    """What to call in place of the op's reference."""
    if node.guard is not None or node.op.custom or node.writes or node.errstate not in (None, QUIET):
        return None
    table = _EXACT if needs_numpys_bits else _EXACT | _CLOSE | (_FOR_DERIVATIVES if node.may_drift else {})
    routine = table.get(node.op.name) or rows.by_rows(node)
    if routine is None or not accepts(routine, node, leading=0):
        return None
    reference = node.op.reference

    def call(*args: Any, **kwargs: Any) -> Any:
        result = routine(*args, **kwargs)
        return reference(*args, **kwargs) if result is None else result

    return call
