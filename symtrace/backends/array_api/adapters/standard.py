"""The adapter for a library that offers the standard and nothing else. The others refine it."""

import contextlib
import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symtrace.backends.array_boundary import Border
from symtrace.ir import checks
from symtrace.ir.program import Node
from symtrace.ir.trees import leaves
from symtrace.libraries import Place, dtype_of, is_foreign, place_of, to_host
from symtrace.runtime.addresses import array_at

Check = Callable[[Any], None]  # raises NumPy's error if a NumPy array has a value that is out of range
Interval = tuple[float, float]  # without its ends
POSITIVE, NOT_NEGATIVE = (0, math.inf), (-1, math.inf)  # of integers


class Unable(Exception):
    """The library cannot do this. The writer adds the op, the library and the user's line."""

    def __init__(self, why: str = "", remedy: str = "") -> None:
        self.why, self.remedy = why, remedy


class Adapter(Border):
    """Admits arrays as they are. NumPy's, among them, become the library's where they are used."""

    own: Any = None  # the library's NumPy-like namespace, if it has one
    own_functions: frozenset[str] = frozenset()  # those in it that mean what NumPy's do
    special: Mapping[str, Any] = {}  # its own forms of the functions that the standard lacks, by op
    is_lazy = False

    def __init__(self, place: Place) -> None:
        self.place = place
        self.xp, self.device = self.namespace_and_device()
        self._dtypes: dict[np.dtype[Any], Any] = {}

    def namespace_and_device(self) -> tuple[Any, Any]:
        from array_api_compat import array_namespace

        xp = array_namespace(importlib.import_module(self.place.library).empty(0))
        devices = xp.__array_namespace_info__().devices()
        here = (d for d in devices if place_of(xp.empty(0, dtype=xp.bool, device=d)) == self.place)
        return xp, next(here)

    def native(self, dtype: np.dtype[Any]) -> Any:
        if dtype not in self._dtypes:
            found = getattr(self.xp, dtype.name, None) if dtype.char not in "gG" else None
            if found is None:
                raise Unable(f"it has no dtype {dtype}", "Use another dtype.")
            self._dtypes[dtype] = found
        return self._dtypes[dtype]

    def function(self, name: str) -> Any:
        """A function of the namespace by its dotted name, or None."""
        found = self.xp
        for part in name.split("."):
            found = getattr(found, part, None)
        return found

    # The border.

    def admit(self, array: Any) -> Any:
        found = place_of(array)
        if found is None or found.device != self.place.device:
            raise TypeError("not an array of this device")
        if (
            found.library not in (self.place.library, "numpy")
            or found.requires_grad > self.place.requires_grad
        ):
            raise TypeError("not an array of this library")
        return array

    def release(self, array: Any) -> Any:
        return self.upload(array) if isinstance(array, np.ndarray) else array

    def memory_of(self, array: Any) -> Any:
        """A NumPy array with the same address and strides, not to be read. None if there is no such thing."""
        if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
            return described(interface["data"][0], array.shape, interface["strides"], dtype_of(array))
        return to_host(array) if self.place.device == "cpu" else None

    def _memory(self, array: Any) -> Any:
        return array if isinstance(array, np.ndarray) else self.memory_of(array)

    def is_writable(self, admitted: Any) -> bool:
        """A library that cannot write at all is no reason to trace again; `check_writable` reports it."""
        return bool(admitted.flags.writeable) if isinstance(admitted, np.ndarray) else True

    def no_overlap(self, written: Sequence[Any], others: Sequence[Any]) -> bool:
        if any(sum(array is other for other in (*written, *others)) > 1 for array in written):
            return False
        groups = ([m for m in map(self._memory, group) if m is not None] for group in (written, others))
        return checks.no_overlap(*map(tuple, groups))

    def is_contiguous(self, array: Any) -> bool:
        memory = self._memory(array)
        return memory is None or bool(memory.flags.c_contiguous)

    def check_writable(self, array: Any) -> None:
        """Raises Unable if the caller's own array of this library cannot be written."""

    def write(self, array: Any, contents: Any) -> None:
        """Give the caller's own array of this library new contents."""
        array[...] = contents

    def scope(self, inputs: Sequence[Any], wide: Node | None) -> contextlib.AbstractContextManager[Any]:
        """Surrounds a replay. `wide` is the first node that computes in double precision."""
        return contextlib.nullcontext()

    # Between NumPy and the library.

    def upload(self, array: np.ndarray[Any, Any], copy: bool = True) -> Any:
        """Without `copy`, the result may share the array's memory."""
        array = np.array(array, copy=copy or None)
        return self.xp.asarray(array, dtype=self.native(array.dtype), device=self.device)

    def settle(self, made: Any, copy: bool = False) -> Any:
        """Uploads a NumPy array. One of integers waits, since as an index it is best checked where it is."""
        return (
            self.upload(made, copy) if isinstance(made, np.ndarray) and made.dtype.kind not in "iu" else made
        )

    def snapshot(self, admitted: Any) -> Any:
        """The library may read a NumPy input after the call, lazily or for a gradient, so it gets a copy."""
        return self.settle(admitted.copy()) if isinstance(admitted, np.ndarray) else admitted

    def read(self, array: Any) -> np.ndarray[Any, Any]:
        """The values, for Python or NumPy to go on with."""
        return to_host(array)

    def check_has_values(self, array: Any) -> None:
        """Raises Unable if no size can depend on the array's values."""

    def shown(self, array: Any) -> Any:
        """What to print for an array."""
        return to_host(array)

    def require(self, array: Any, check: Check, safe: Interval) -> Any:
        """The array, once `check` has seen its least and greatest values. `safe` ones it need not see.

        A library that computes later checks only if the result is used.
        """
        if 0 not in array.shape:
            check(self.read(self.xp.stack([self.xp.min(array), self.xp.max(array)])))
        return array

    def array(self, value: Any, dtype: Any = None) -> Any:
        """`np.asarray(value, dtype)`, as an array of the library."""
        dtype = None if dtype is None else np.dtype(dtype)
        if is_foreign(value):
            return value if dtype is None else self.cast(value, dtype)
        if isinstance(value, (list, tuple)) and any(map(is_foreign, leaves(value))):
            if dtype is None:
                dtype = np.result_type(*(self.dtype(leaf) for leaf in leaves(value)))
            return self.xp.stack([self.array(item, dtype) for item in value])
        return self.upload(np.array(value, dtype), copy=False)

    def dtype(self, value: Any) -> np.dtype[Any]:
        if is_foreign(value):
            return dtype_of(value)
        return dtype_of(self.array(value)) if isinstance(value, (list, tuple)) else np.asarray(value).dtype

    def cast(self, array: Any, dtype: np.dtype[Any]) -> Any:
        own = dtype_of(array)
        if own == dtype:
            return array
        if own.kind == "c" and dtype.kind != "c":
            array = array != 0 if dtype.kind == "b" else self.xp.real(array)
        return self.xp.astype(array, self.native(dtype))

    # What the standard leaves out.

    def copy(self, array: Any) -> Any:
        return self.xp.asarray(array, copy=True)

    def assigned(self, array: Any, key: tuple[Any, ...], value: Any) -> Any:
        """A copy with `[key] = value`. The key is integers and ascending slices, all in range."""
        array = self.copy(array)
        array[key] = value
        return array

    def scattered(self, ufunc: np.ufunc, rows: Any, index: Any, values: Any) -> Any:
        """A copy of `rows` after `ufunc.at(rows, index, values)`, or None if the library has no such call."""
        return None

    def each_block(self, ufunc: np.ufunc, operands: list[Any], dtypes: tuple[np.dtype[Any], ...]) -> Any:
        """For a lazy library: the ufunc on operands that have its loop's dtypes."""
        raise Unable()

    def extreme_place(self, name: str, array: Any, axis: int) -> Any:
        return getattr(self.xp, name)(array, axis=axis)

    def sized(self, array: Any) -> Any:
        """The array, with every size known."""
        return array


def described(address: int, shape: Any, strides: Any, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    if 0 in shape:
        return np.empty(tuple(shape), dtype)
    return array_at(address, shape, strides, dtype, read_only=True)
