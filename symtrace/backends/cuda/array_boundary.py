"""How CuPy arrays and NumPy arrays enter a replay on the GPU, and how results leave."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from symtrace.backends.array_boundary import Border
from symtrace.backends.cuda.transfers import aligned, upload
from symtrace.ir import checks
from symtrace.libraries import HOST, Place, library_of

Surrounding = Callable[[], contextlib.AbstractContextManager[Any]]


class CupyBorder(Border):
    """With `copies_in`, NumPy arrays are admitted as they are, and uploaded once the guards have passed."""

    shares_memory = True
    whole_blocks: Any = cupy.cuda.memory.PooledMemory  # the kind of memory whose bounds can be trusted

    def __init__(self, place: Place) -> None:
        self.place, self.copies_in = place, place.with_host or place == HOST
        self.device = int(place.device.partition(":")[2] or 0)

    def admit(self, array: Any) -> Any:
        if type(array) is cupy.ndarray and array.data.device_id == self.device:
            return aligned(array)
        return self._admit_from_host(array)

    def _admit_from_host(self, array: Any) -> Any:
        if self.copies_in and library_of(array) == "numpy":
            return array
        raise TypeError("the array lives elsewhere")

    def release(self, array: Any) -> Any:
        return array if type(array) is cupy.ndarray else upload(array)

    def surroundings(self) -> list[Surrounding]:
        """What makes each of the contexts that a replay runs in."""
        return [functools.partial(cupy.cuda.Device, self.device)] if _has_several_devices() else []

    def empty(self, shape: Any, dtype: np.dtype[Any]) -> Any:
        return cupy.ndarray(shape, dtype)

    def strided(self, shape: Any, dtype: np.dtype[Any], strides: tuple[int, ...]) -> Any:
        slowest_first = np.argsort(strides)[::-1].tolist()
        packed = self.empty([shape[axis] for axis in slowest_first], dtype)
        return packed.transpose(np.argsort(slowest_first).tolist())

    def has_form(self, admitted: Any, dtype: np.dtype[Any], rank: int) -> bool:
        return admitted.ndim == rank and admitted.dtype == dtype  # type: ignore[no-any-return]

    def is_writable(self, admitted: Any) -> bool:
        """CuPy has no read-only arrays. A broadcast one counts as such, as it is in NumPy."""
        if isinstance(admitted, np.ndarray):
            return bool(admitted.flags.writeable)
        steps = zip(admitted.strides, admitted.shape, strict=True)
        return admitted.flags.c_contiguous or all(step or size < 2 for step, size in steps)

    def no_overlap(self, written: Sequence[Any], others: Sequence[Any]) -> bool:
        arrays = (*written, *others)
        blocks = [array.data.mem for array in arrays if type(array) is cupy.ndarray]
        spans = [(block.ptr, block.size) for block in blocks if type(block) is self.whole_blocks]
        return (len(spans) == len(arrays) and _are_apart(spans)) or checks.spans_are_apart(written, others)

    def fits(self, result: Any, shape: tuple[int, ...], dtype: np.dtype[Any], scalar: bool) -> bool:
        is_held = type(result) is cupy.ndarray or (scalar and isinstance(result, np.generic))
        return bool(is_held and result.shape == shape and result.dtype == dtype)


def _are_apart(spans: list[tuple[int, int]]) -> bool:
    end = 0
    for start, size in sorted(spans):
        if start < end:
            return False
        end = start + size
    return True


@functools.cache
def _has_several_devices() -> bool:
    try:
        return bool(cupy.cuda.runtime.getDeviceCount() > 1)
    except RuntimeError:
        return False  # source can be written without a GPU


class HostBorder(CupyBorder):
    """NumPy arrays, which visit whichever device is current."""

    def admit(self, array: Any) -> Any:
        return self._admit_from_host(array)

    def release(self, array: Any) -> Any:
        return array.get(order="A")

    def surroundings(self) -> list[Surrounding]:
        return []
