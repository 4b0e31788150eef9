"""Example inputs as NumPy arrays that a trace may compute on."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from symtrace import libraries
from symtrace.ir.checks import overlapping_pairs
from symtrace.ir.program import Value

LIST_DEPTH = 3  # how many levels of lists and tuples inside a run-time list can be read


def overlapping_groups(arrays: Mapping[Value, Any]) -> list[list[Value]]:
    values = list(arrays)
    group_of = {value: [value] for value in values}
    for first, second in overlapping_pairs(list(arrays.values())):
        a, b = group_of[values[first]], group_of[values[second]]
        if a is not b:
            a += b
            group_of.update(dict.fromkeys(b, a))
    return list({id(group): group for group in group_of.values()}.values())


def copy_together(arrays: list[Any]) -> list[Any]:
    """Copies with the same strides, which overlap each other as the originals do."""
    if not all(array.size for array in arrays):
        return [array.copy() for array in arrays]
    low, high = min(byte_bounds(a)[0] for a in arrays), max(byte_bounds(a)[1] for a in arrays)
    memory = np.empty(high - low, np.uint8)
    ctypes.memmove(memory.ctypes.data, low, high - low)
    copies = [np.ndarray(a.shape, a.dtype, memory, a.ctypes.data - low, a.strides) for a in arrays]
    for array, duplicate in zip(arrays, copies, strict=True):
        duplicate.flags.writeable = array.flags.writeable
    return copies


def copy_lists(value: Any, memo: dict[int, Any], depth: int = LIST_DEPTH) -> Any:
    """A copy of the lists in it that a program can reach, with the same items otherwise."""
    if type(value) not in (list, tuple) or depth < 0:
        return value
    if id(value) not in memo:
        items = [copy_lists(item, memo, depth - 1) if type(item) in (list, tuple) else item for item in value]
        memo[id(value)] = type(value)(items)
    return memo[id(value)]


def fetch_together(arrays: list[Any]) -> list[Any]:
    """Writable NumPy arrays with the contents of an overlapping group, which overlap as it does."""
    if len(set(map(id, arrays))) == 1:
        host = libraries.to_host(arrays[0])
        return [host if host.flags.writeable else host.copy()] * len(arrays)
    spans = list(map(libraries.byte_span, arrays))
    low = min(start for start, _ in spans)
    memory, copies = np.empty(max(end for _, end in spans) - low, np.uint8), []
    for array in arrays:
        host, layout = libraries.to_host(array), libraries.layout_of(array)
        assert layout is not None
        copies.append(np.ndarray(host.shape, host.dtype, memory, layout[0] - low, layout[1]))
        copies[-1][...] = host
    return copies
