"""Proxies for an array's `.flags` and `.flat`."""

import enum
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from symtrace import recorder
from symtrace.capture.proxies.iterators import over_indices
from symtrace.capture.proxies.proxies import (
    Proxy,
    apparent_type,
    as_array_like,
    call,
    record,
    without_proxies,
)
from symtrace.ir.op import Op
from symtrace.numpy_ops import conversions
from symtrace.numpy_ops.headers import SET_WRITEABLE
from symtrace.symbolic.scalars import Sym


def as_key(key: Any) -> Any:
    """A subscript of an array or of its `.flat`, as a node takes it."""
    if isinstance(key, tuple):
        return tuple(map(as_key, key))
    return int(key) if isinstance(key, enum.IntEnum) else as_array_like(key, index=True)


def change_header(op: Op, array: Any, setting: Any) -> None:
    """Sets an array's shape or flags. A trace calls its model instead, which knows the array's aliases."""
    raise NotImplementedError


class _PartOfArray(Proxy):
    def __init__(self, array: Any) -> None:
        self._array = array

    def as_python(self, *_: Any) -> NoReturn:
        recorder.refuse(
            f"this use of an array's {self.python_type.__name__} cannot be traced", "Use the array itself."
        )

    as_operand = __bool__ = __eq__ = as_python


class Flags(_PartOfArray):
    python_type = type(np.empty(0).flags)

    def attribute(self, name: str) -> Any:
        getattr(np.empty(0).flags, name)
        if name == "owndata":  # true of a fused result where NumPy may have made a view, and the reverse
            self.as_python()
        return record(conversions.FLAG, self._array, name)

    def __getitem__(self, key: str) -> Any:
        np.empty(0).flags[key]  # type: ignore[index]
        short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "O": "owndata", "A": "aligned"}
        return self.attribute(short.get(key, key.lower()))

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in ("W", "WRITEABLE"):
            self.as_python()
        call(change_header, SET_WRITEABLE, self._array, bool(value))


class Flat(_PartOfArray):
    python_type = np.flatiter

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self._fresh_at: int | None = recorder.active().env.region_depth  # a loop body may run many times

    def as_array(self, dtype: Any = None, index: bool = False) -> Any:
        return call(np.array, call(np.ravel, self._array), dtype)

    def length(self) -> Any:
        return self._array.size

    def __iter__(self) -> Iterator[Any]:
        if self._fresh_at != recorder.active().env.region_depth:
            recorder.refuse("one `.flat` is iterated more than once", "Read `.flat` anew each time.")
        self._fresh_at = None
        return over_indices(self._array.shape, self._array.__getitem__)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, (int, Sym)) and apparent_type(key) is int:
            return call(np.ravel, self._array)[key]
        return record(conversions.GET_FLAT, self._array, as_key(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        record(conversions.SET_FLAT, self._array, as_key(key), without_proxies(value))
