"""Turns the operands of a message into Python objects."""

import ctypes
import struct
from collections.abc import Container, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symtrace.backends.native.loops.arrays import VIEW
from symtrace.backends.native.loops.messages import ArrayForm, Form
from symtrace.loops.ir.expressions import DType
from symtrace.runtime.addresses import array_at

NDArray: TypeAlias = np.ndarray[Any, Any]

SLOT_BYTES = 8
_FORMATS: dict[type, str] = {bool: "?", int: "q", float: "d"}
_BUFFER = ctypes.c_int64 * 2


class Description(NamedTuple):
    """A `Strided`, as it was at run time."""

    owner: int
    data: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType

    def borrowed(self, keeper: NDArray | None = None) -> NDArray:
        """An array over that very memory. Without a `keeper`, it must not outlive the message."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        read_only = keeper is not None and not keeper.flags.writeable
        array = array_at(self.data, self.shape, self.strides, self.dtype, read_only=read_only, owner=keeper)
        return array.view(self.dtype)


class Reader:
    """Reads operands of these forms from the outbox."""

    def __init__(self, forms: Sequence[Form]) -> None:
        self._forms, self._format = forms, struct.Struct("=" + "".join(map(_format_of, forms)))
        self._memory = ctypes.c_char * self._format.size

    def read(self, address: int) -> list[Any]:
        """`address` is the frame's. Arrays and other objects come as `Description`s."""
        fields, at = self._format.unpack(self._memory.from_address(address - self._format.size)), 0
        operands: list[Any] = []
        for form in self._forms:
            if isinstance(form, ArrayForm):
                middle, end = at + 2 + form.rank, at + 2 + 2 * form.rank
                shape, strides = fields[at + 2 : middle], fields[middle:end]
                operands.append(Description(fields[at], fields[at + 1], shape, strides, form.dtype))
                at = end
            else:
                operands.append(fields[at] if isinstance(form, type) else np.frombuffer(fields[at], form)[0])
                at += 1
        return operands


def _format_of(form: Form) -> str:
    if isinstance(form, ArrayForm):
        return f"{2 + 2 * form.rank}q"
    code = _FORMATS[form] if isinstance(form, type) else f"{form.itemsize}s"
    return f"{code}{SLOT_BYTES - struct.calcsize(code)}x"


def kept(operands: list[Any], start: int, object_slots: Container[int]) -> list[Any]:
    """The operands as objects that outlive the loop's buffers, and share memory as they did in it."""
    owners: dict[int, tuple[NDArray, int]] = {}
    made: dict[Description, NDArray] = {}
    # An array that fills its buffer comes first, so that it can own the copy.
    for array in sorted((x for x in operands if isinstance(x, Description)), key=lambda x: x.owner & VIEW):
        is_view, slot = divmod(array.owner, VIEW)
        if array in made:
            continue
        if slot in object_slots:
            given: Any = ctypes.py_object.from_address(start + slot * SLOT_BYTES).value
            made[array] = _view_of(given, array) if is_view else given
        elif not is_view:
            made[array] = array.borrowed().copy()
            owners[slot] = made[array], array.data
        else:
            if slot not in owners:
                address, size = _BUFFER.from_address(start + slot * SLOT_BYTES)
                owners[slot] = np.empty(size // array.dtype.itemsize, array.dtype), address
                ctypes.memmove(_address(owners[slot][0]), address, owners[slot][0].nbytes)
            copy, address = owners[slot]
            made[array] = _view_of(copy, array._replace(data=array.data - address + _address(copy)))
    return [made[x] if isinstance(x, Description) else x for x in operands]


def _address(array: NDArray) -> int:
    return int(array.__array_interface__["data"][0])


def _view_of(owner: NDArray, array: Description) -> NDArray:
    if owner.flags.forc and owner.size:
        offset = 0 if 0 in array.shape else array.data - _address(owner)
        return np.ndarray(array.shape, array.dtype, owner, offset, array.strides)
    view = array.borrowed(owner)
    if not owner.flags.writeable:
        view.flags.writeable = False
    return view
