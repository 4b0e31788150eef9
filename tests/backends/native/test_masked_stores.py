"""A masked store touches no other element. Those that it leaves out lie in pages that cannot be written."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

from tests.backends.native.support import DTYPES, launches, native

PAGE = mmap.PAGESIZE


def partly_locked(shape, strides, offset, dtype):
    """An array of ones, and which of its elements can be written: those on even pages."""
    span = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) + 8
    pages = -(-span // PAGE)
    memory = np.frombuffer(mmap.mmap(-1, pages * PAGE), np.uint8)
    array = np.ndarray(shape, dtype, memory, offset, strides)
    array[...] = 1
    for page in range(1, pages, 2):
        address = ctypes.c_void_p(memory.ctypes.data + page * PAGE)
        if sys.platform == "win32":
            read_only, before = 2, ctypes.c_ulong()
            assert ctypes.windll.kernel32.VirtualProtect(address, PAGE, read_only, ctypes.byref(before))
        else:
            assert ctypes.CDLL(None).mprotect(address, PAGE, mmap.PROT_READ) == 0
    return array, (offset + np.tensordot(strides, np.indices(shape), 1)) // PAGE % 2 == 0


def once(x, labels):
    x[labels > 0] = 0


def twice(x, labels):
    x[labels == 1] = 0
    x[labels == 2] = 0


def reading_itself(x, labels):
    x[(labels > 0) & (x[::-1] > 0)] = 0


def in_a_loop(x, labels):
    for k in range(1, labels.ndim + 40):
        x[labels == k] = 0


@pytest.mark.parametrize("function", [once, twice, reading_itself, in_a_loop])
@pytest.mark.parametrize("dtype", [DTYPES[0], DTYPES[2], *DTYPES[-2:]], ids=str)
def test_elements_outside_the_mask_are_not_written(function, dtype, small_is_large):
    size, replays = dtype.itemsize, {}
    layouts = [
        ((3 * PAGE // size,), (size,), 3 * size),
        ((5,), (size,), PAGE - 2 * size),
        ((37,), (PAGE,), 0),
        ((1,), (size,), PAGE),
        ((PAGE // size, 3), (3 * size, size), size),
    ]
    for shape, strides, offset in layouts:
        x, writable = partly_locked(shape, strides, offset, dtype)
        labels = writable * np.random.default_rng(0).integers(0, 3, shape)
        if x.ndim not in replays:
            replays[x.ndim] = native(function, np.array(x), labels)
        replays[x.ndim](x, labels)
        assert "kernel" in replays[x.ndim].source
        np.testing.assert_array_equal(x, labels == 0)


def test_memory_that_only_the_call_can_reach_is_blended():
    def relu(x, w):
        h = x @ w
        h[h < 0] = 0
        return h

    replay = native(relu, np.ones((2, 2)), np.ones((2, 2)))
    assert len(launches(replay)) == 1 and "masked" not in replay.source
