"""NumPy arrays on the GPU for the length of one call. What shares memory on one side does on the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import byte_bounds

from symtrace.backends.cuda.transfers import aligned, upload
from symtrace.runtime.addresses import array_at

_ALIGNMENT = 16  # of the widest dtype


@dataclass
class _Mirror:
    """The host memory that stands for a block of device memory."""

    block: Any
    address: int  # of the byte that stands for the block's first
    owners: list[np.ndarray[Any, Any]]
    is_the_callers: bool


def _host_view(address: int, like: Any, owners: Sequence[np.ndarray[Any, Any]]) -> np.ndarray[Any, Any]:
    read_only = not any(owner.flags.writeable for owner in owners)
    return array_at(address, like.shape, like.strides, like.dtype, read_only=read_only, owner=owners)


def _overlapping(arrays: Sequence[np.ndarray[Any, Any]]) -> list[tuple[int, int, list[np.ndarray[Any, Any]]]]:
    """Disjoint ranges of addresses, each with the arrays that lie in it."""
    ranges: list[tuple[int, int, list[np.ndarray[Any, Any]]]] = []
    for array in sorted(arrays, key=byte_bounds):
        low, high = byte_bounds(array)
        if ranges and low < ranges[-1][1]:
            first, last, members = ranges.pop()
            ranges.append((first, max(last, high), [*members, array]))
        else:
            ranges.append((low, high, [array]))
    return ranges


class Visit:
    """`arrays` are the inputs on the device. Leaving the `with` block copies the writes back."""

    def __init__(self, inputs: Sequence[Any], written: Sequence[int], stores: bool) -> None:
        """`written` are places among `inputs`. With `stores`, an array may change after its release."""
        self._mirrors: dict[int, _Mirror] = {}  # by the address of the block
        self._stores = stores
        visitors = [array for array in inputs if isinstance(array, np.ndarray)]
        copies: dict[int, Any] = {}
        for low, high, members in _overlapping([array for array in visitors if array.size]):
            copies.update(zip(map(id, members), self._upload_range(low, high, members), strict=True))
        copies.update({id(array): upload(array) for array in visitors if id(array) not in copies})
        self.arrays = [copies.get(id(array), array) for array in inputs]
        self._owed = [
            (self.arrays[place], inputs[place])
            for place in written
            if id(inputs[place]) in copies and inputs[place].flags.writeable
        ]

    def _upload_range(self, low: int, high: int, members: list[np.ndarray[Any, Any]]) -> list[Any]:
        margin = (low - max(members, key=lambda array: array.itemsize).ctypes.data) % _ALIGNMENT
        block = cupy.empty(margin + high - low, np.uint8)
        block[margin:].set(_host_view(low, block[margin:], members))
        self._mirrors[block.data.mem.ptr] = _Mirror(block, low - margin, members, is_the_callers=True)
        starts = (block.data + (a.ctypes.data - low + margin) for a in members)
        return [
            aligned(cupy.ndarray(a.shape, a.dtype, start, a.strides))
            for a, start in zip(members, starts, strict=True)
        ]

    def release(self, array: Any) -> np.ndarray[Any, Any]:
        if not array.size:
            return np.empty(array.shape, array.dtype)
        memory = array.data.mem
        if memory.ptr not in self._mirrors:
            room = np.empty(memory.size, np.uint8)
            self._mirrors[memory.ptr] = _Mirror(array, room.ctypes.data, [room], is_the_callers=False)
        mirror = self._mirrors[memory.ptr]
        view = _host_view(mirror.address + array.data.ptr - memory.ptr, array, mirror.owners)
        if not mirror.is_the_callers:
            view[...] = array.get()
            if self._stores:
                self._owed.append((array, view.view()))
        return view

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        for array, host in self._owed:
            host[...] = array.get()
