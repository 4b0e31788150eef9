"""Each op as a call to CuPy. `table.py` finds the function, and `call.py` holds it to NumPy's results."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.cuda.calls import creation, fourier, indexing, linalg, reductions, sorting, views  # noqa: F401
from symtrace.backends.cuda.calls.call import Call
from symtrace.backends.cuda.calls.elementwise import ufunc_lowering
from symtrace.backends.cuda.calls.table import lacks, lowering_for
from symtrace.backends.cuda.transfers import download, download_scalar, is_on_device, upload
from symtrace.backends.python.writer import SEE_THE_CALLERS_ARRAYS
from symtrace.core import effects
from symtrace.ir.program import OBJECT, Node, Value
from symtrace.ir.trees import leaves, map_leaves
from symtrace.numpy_ops import conversions

_HOLD_OBJECTS = (*SEE_THE_CALLERS_ARRAYS, effects.TEXT_EQUALS)
_READ_ON_HOST = (effects.PRINT, effects.NEW_GENERATOR, *effects.TEXT.values(), conversions.TO_LIST)
_FORMAT = ("array2string", "array_repr", "array_str", "format_float_positional", "format_float_scientific")
_READ_AS_THEY_WRITE = ("fill_diagonal", "place", "ptp", "set_flat", "stack")


def reads_on_host(node: Node) -> bool:
    """Whether the node turns its arrays into text or Python objects."""
    return node.op in _READ_ON_HOST or node.op.name in _FORMAT


def lower(node: Node) -> Callable[..., Any] | None:
    """What to call with the node's arguments, or None for the op's own reference."""
    op = node.op
    if op in _HOLD_OBJECTS or reads_on_host(node):
        return None
    if op.custom:
        return partial(_custom, node)
    if op.draws:
        return partial(_draw, node)
    return Call(node, ufunc_lowering(op) if op.ufunc is not None else lowering_for(op))


def check_dtypes(node: Node) -> None:
    for value in (*node.reads(), *node.defines()):
        if type(value) is Value and (value.dtype.char in "gG" or not value.dtype.isnative):
            raise lacks(node, f"the dtype {value.dtype}", "Convert the array first: to float64, for example.")


def check_overlap(node: Node) -> None:
    """These calls of NumPy's read what they have just written, where their pieces read the source first."""
    if not node.writes:
        return
    arrays = [value for value in leaves((node.args, node.kwargs)) if type(value) is Value and value.ndim]
    if node.op.name == "setitem":
        target, key, source = node.args
        keys = [(item.dtype.kind, item.ndim) for item in leaves(key) if type(item) is Value]
        is_by_mask = keys == [("b", target.ndim)]
        arrays = [target, source] if is_by_mask and type(source) is Value and source.ndim else []
    elif node.op.name not in _READ_AS_THEY_WRITE:
        return
    if sum(not set(node.writes[0].buffers).isdisjoint(array.buffers) for array in arrays) > 1:
        raise lacks(node, "a version whose source may overlap its target", "Pass a copy of the source.")


def _custom(node: Node, /, *args: Any, **kwargs: Any) -> Any:
    expected = iter(leaves(node.results))

    def held(result: Any) -> Any:
        value = next(expected, None)
        if type(value) is not Value or value.dtype == OBJECT:
            return result
        if value.scalar:
            return result.copy() if is_on_device(result) else result
        return upload(result) if isinstance(result, np.ndarray) else result

    return map_leaves(held, node.op.reference(*args, **kwargs))


def _draw(node: Node, /, *args: Any, **kwargs: Any) -> Any:
    """The numbers are NumPy's own stream, so they are drawn on the host."""
    operands, arrays = leaves((node.args, node.kwargs)), leaves((args, kwargs))
    copies = [
        download_scalar(array) if type(operand) is Value and operand.scalar else download(array)
        for operand, array in zip(operands, arrays, strict=True)
    ]
    remaining = iter(copies)
    args, kwargs = map_leaves(lambda _: next(remaining), (args, kwargs))
    result = node.op.reference(*args, **kwargs)
    for operand, array, copy in zip(operands, arrays, copies, strict=True):
        if type(operand) is Value and operand in node.writes:
            array[...] = upload(copy)
    return map_leaves(lambda leaf: upload(leaf) if isinstance(leaf, np.ndarray) else leaf, result)
