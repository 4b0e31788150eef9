"""Which elements of its target a write touches, as an index that costs in proportion to them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from symtrace.ir.program import Node

Key = tuple[Any, ...]
Array = np.ndarray[Any, Any]


class Span(NamedTuple):
    """In a key, the integer `scale * i + offset` for each `i` in `range(start, stop, step)`."""

    scale: int
    offset: Any
    start: Any
    stop: Any
    step: Any

    def slices(self, size: int) -> Iterator[slice]:
        """Those of the positions that an axis has: the negative ones, then the others."""
        scale, offset, start, stop, step = map(int, self)
        positions = range(scale * start + offset, scale * stop + offset, scale * step)
        positions = positions if positions.step > 0 else positions[::-1]
        for shift in (size, 0):
            first, end = positions.start + shift, min(positions.stop + shift, size)
            first = first if first >= 0 else first % positions.step
            if first < end:
                yield slice(first, end, positions.step)


def views_at(array: Array, keys: Sequence[Key], spanned: int = 0) -> list[Array]:
    """`array[keys[0]][keys[1]]...` as views. Each Span's axis joins the `spanned` ones in front."""
    for number, key in enumerate(keys):
        rest = next((place for place, item in enumerate(key) if item is Ellipsis), len(key))
        for place, item in enumerate(key):
            if type(item) is Span:
                axis = spanned + _axes_in(key[:place]) if place < rest else -_axes_in(key[place:])
                moved = np.moveaxis(array, axis, 0)
                others = [key[:place] + key[place + 1 :], *keys[number + 1 :]]
                parts = item.slices(len(moved))
                return [view for part in parts for view in views_at(moved[part], others, spanned + 1)]
        array = array[(slice(None),) * spanned + (key if rest < len(key) else (*key, ...))]
    return [array]


def _axes_in(key: Key) -> int:
    return sum(item is not None for item in key)


def by_key(_array: Array, key: Any) -> Any:
    return key


def _where(array: Array, mask: Any) -> Any:
    mask = np.asarray(mask, bool)
    # `copyto` ignores leading axes of length one.
    return np.broadcast_to(mask, np.broadcast_shapes(mask.shape, array.shape)).reshape(array.shape)


def _flat_mask(array: Array, mask: Any) -> Any:
    return np.asarray(mask, bool).reshape(array.shape)


def _flat_positions(array: Array, positions: Any, mode: Any = None) -> Any:
    positions = np.asarray(positions, np.intp).ravel()
    if not (array.ndim and array.size):
        return ...
    if mode in ("clip", 0):
        positions = positions.clip(0, array.size - 1)
    elif mode not in ("wrap", 1):  # `put` writes those ahead of one that is out of range
        fits = (-array.size <= positions) & (positions < array.size)
        positions = positions[np.logical_and.accumulate(fits)]
    return np.unravel_index(positions % array.size, array.shape)


def _flat_key(array: Array, key: Any) -> Any:
    key = key[0] if type(key) is tuple and len(key) == 1 else key
    if key is Ellipsis or type(key) is tuple or isinstance(key, (bool, np.bool_)):
        return ...
    if type(key) is slice:
        key = np.arange(*key.indices(array.size))
    return _flat_positions(array, np.flatnonzero(key) if np.asarray(key).dtype == bool else key)


def _along_axis(array: Array, positions: Any, axis: Any) -> Any:
    if axis is None:
        return _flat_positions(array, positions)
    axis = range(array.ndim)[axis]
    key = list(np.indices([1 if own == axis else n for own, n in enumerate(array.shape)], sparse=True))
    key[axis] = positions
    return tuple(key)


def _diagonal(array: Array, wrap: Any) -> Any:
    if wrap and array.ndim == 2:
        return _flat_key(array, slice(None, None, array.shape[1] + 1))
    return (np.arange(min(array.shape)),) * array.ndim


_PICKS: dict[str, tuple[Callable[..., Any], dict[int, str]]] = {  # with the place and name of each operand
    "setitem": (by_key, {1: "key"}),
    "set_flat": (_flat_key, {1: "key"}),
    "put": (_flat_positions, {1: "ind", 3: "mode"}),
    "ndarray.put": (_flat_positions, {1: "indices", 3: "mode"}),
    "put_along_axis": (_along_axis, {1: "indices", 3: "axis"}),
    "putmask": (_flat_mask, {1: "mask"}),
    "place": (_flat_mask, {1: "mask"}),
    "fill_diagonal": (_diagonal, {2: "wrap"}),
}


def footprint_of(node: Node) -> tuple[Callable[..., Any] | None, tuple[Any, ...]]:
    """A function and operands: `function(target, *operands)` indexes what `node` writes. None for all."""
    name, args, kwargs = node.op.name, node.args, node.kwargs
    if node.op.custom:
        return None, ()
    if name in _PICKS:
        pick, places = _PICKS[name]
        return pick, tuple(args[i] if i < len(args) else kwargs.get(word) for i, word in places.items())
    if name.endswith(".at") and len(args) > 1:
        return by_key, (args[1],)
    if name == "copyto" and len(args) > 3:
        return _where, (args[3],)
    is_elementwise = node.op.ufunc is not None or name in ("copyto", "clip", "ndarray.clip")
    if "where" in kwargs and (is_elementwise or name.endswith(".outer")):
        return _where, (kwargs["where"],)
    return None, ()
