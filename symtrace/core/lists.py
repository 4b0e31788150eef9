"""Ops that read a Python list whose length and items only a replay knows.

Each is told what its result is like, in the terms of `checks.is_like`. An array's size there is a number, or
None for one that is known only at run time.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from symtrace.core import effects
from symtrace.core.operands import RunTimeSize
from symtrace.core.table import define, verified
from symtrace.ir.checks import is_like
from symtrace.ir.op import Aliasing, Op, Prediction, Raises
from symtrace.ir.program import Buffer, Node, Value, walk
from symtrace.ir.spec import Spec


def _indices(items: list[Any]) -> Any:
    """Integers as an index array. If some are too large for one, NumPy says so."""
    array = np.array(items)
    return array.astype(np.intp, copy=False) if array.dtype.kind in "iu" or not items else array[items]


_JOINERS = ("array", "stack", "concatenate", "vstack", "hstack", "column_stack")
WHOLE: dict[str, Callable[..., Any]] = {name: getattr(np, name) for name in _JOINERS}
WHOLE |= {"min": min, "max": max, "sum": sum, "indices": _indices}


def _result(like: Any, aliasing: Aliasing) -> Prediction:
    if type(like) is tuple:
        _, dtype, shape = like
        return verified(Spec.of([RunTimeSize() if n is None else n for n in shape], dtype), aliasing)
    if issubclass(like, np.generic):
        return verified(Spec.of((), np.dtype(like), scalar=True))
    return Prediction(effects.AN_OBJECT) if like is list else verified(like)


def _item(items: list[Any], keys: tuple[Any, ...], like: Any) -> Any:
    return functools.reduce(operator.getitem, keys, items)


def _item_is(items: list[Any], key: int, like: Any) -> bool:
    return is_like(items[key], like)


def _whole(items: list[Any], name: str, like: Any, *args: Any) -> Any:
    return WHOLE[name](items, *args)


def _makes(items: list[Any], dtype: Any, rank: int) -> bool:
    """Whether an array of them has this dtype and rank. Items that make none are left to raise later."""
    try:
        array = np.array(items)
    except ValueError:
        return True
    return bool(array.ndim == rank and (dtype is None or dtype == array.dtype))


def _reader(name: str, reference: Callable[..., Any], rule: Callable[..., Any], **traits: Any) -> Op:
    return define(f"list.{name}", reference, rule, effect=True, observes=True, parameters=(), **traits)


LENGTH = _reader("length", list.__len__, lambda items: int, raises=Raises.NEVER)
ITEM = _reader("item", _item, lambda items, keys, like: _result(like, Aliasing.UNKNOWN))
ITEM_IS = _reader("item_is", _item_is, lambda *_: bool)
OF_WHOLE = _reader("whole", _whole, lambda items, name, like, *_: _result(like, Aliasing.FRESH))
MAKES = _reader("makes", _makes, lambda *_: bool)
REPEAT = _reader("repeat", list.__mul__, lambda *_: effects.AN_OBJECT)


def arrays_read(nodes: Iterable[Node]) -> list[Value]:
    found = (node.results for node in walk(nodes) if node.op is ITEM)
    return [value for value in found if type(value) is Value and not value.scalar]


def buffers_of_items(nodes: Sequence[Node], inputs: Iterable[Value]) -> dict[Buffer, list[Buffer]]:
    """For the buffer of each array that is read from a list, all those that it may really be."""
    if not (read := arrays_read(nodes)):
        return {}
    keepers = (node for node in walk(nodes) if node.op in (*effects.STORES, effects.MAKE_OBJECT, REPEAT))
    held = [*inputs, *(value for node in keepers for value in node.reads())]
    buffers = list(dict.fromkeys(buffer for value in held if not value.scalar for buffer in value.buffers))
    return {value.buffers[0]: [value.buffers[0], *buffers] for value in read}
