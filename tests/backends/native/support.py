"""Runs a function on the native backend and in NumPy, and compares everything a caller could see."""

import copy
import ctypes
import mmap
import re
import sys
import warnings

import numpy as np

import symtrace as st

INTEGERS = [np.dtype(code) for code in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")]
FLOATS = [np.dtype("f4"), np.dtype("f8")]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]


def native(function, *arguments):
    return st.trace(function, *arguments).compile("native")


def launches(replay):
    """The kernel that each call in the generated function goes to."""
    return re.findall(r"^ +(kernel_\d+)\(", replay.source, re.MULTILINE)


def listings(replay):
    return "\n".join(line for line in replay.source.splitlines() if line.startswith("#"))


def allocations(replay):
    return len(re.findall(r"= empty_\d+\(", replay.source))


def python_of(replay):
    """The generated function, without its guards and the listings."""
    return replay.source.rpartition("return MISS")[2].partition("\n#")[0]


def function_of(line):
    """Of those among a, b, c, i and m that the statements use. The last gives its result."""
    *statements, result = line.split("; ")
    names = [name for name in "abcim" if re.search(rf"\b{name}\b", re.sub("'.*?'", "", line))]
    source = "\n    ".join([f"def f({', '.join(names)}):", *statements, f"return {result}"])
    exec(source, namespace := {"np": np, "windows": np.lib.stride_tricks.sliding_window_view})
    return namespace["f"], names


LAYOUTS = (
    np.ascontiguousarray,
    np.asfortranarray,
    lambda x: np.repeat(x, 2, -1)[..., ::-2],
)


def check_line(line, make, sizes, *, without=(), zero_signs=True):
    """Compares values and memory order at each size and layout. No name in `without` may be left to NumPy.

    `make(name, size)` gives an argument.
    """
    function, names = function_of(line)
    replay = native(function, *(make(name, sizes[0]) for name in names))
    assert not [name for name in without if name in python_of(replay)]
    for size, layout in [
        *((size, LAYOUTS[0]) for size in sizes),
        *((sizes[0], other) for other in LAYOUTS[1:]),
    ]:
        got, want = (outcome(f, [layout(make(name, size)) for name in names]) for f in (replay, function))
        assert_identical(got, want, zero_signs=zero_signs, context=f"{line} at {size}")
        if isinstance(want[0], np.ndarray) and want[0].size:
            assert _order(got[0]) == _order(want[0]), (line, size)
    return replay


def _order(array):
    return np.argsort(
        [stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1]
    ).tolist()


def whole_numbers(*shape, dtype="f8", seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-9, 10, shape).astype(dtype)


def assert_identical(got, want, *, zero_signs=True, context=""):
    assert type(got) is type(want), context
    if isinstance(want, tuple | list):
        assert len(got) == len(want), context
        for position, (one, other) in enumerate(zip(got, want, strict=True)):
            assert_identical(one, other, zero_signs=zero_signs, context=f"item {position} of {context}")
    elif isinstance(want, np.ndarray | np.generic):
        np.testing.assert_array_equal(got, want, strict=True, err_msg=context)
        if zero_signs and want.dtype.kind == "f":
            np.testing.assert_array_equal(
                np.signbit(got) & (got == 0), np.signbit(want) & (want == 0), context
            )
    else:
        assert got is want or got == want, context


def outcome(function, arguments):
    """The result or the type of the error, and the arguments afterwards."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*arguments), list(arguments)
        except (ArithmeticError, LookupError, ValueError, TypeError) as error:
            return type(error), list(arguments)


def assert_replays(replay, function, *arguments, zero_signs=True):
    want = outcome(function, copy.deepcopy(arguments))
    assert_identical(outcome(replay, arguments), want, zero_signs=zero_signs)


def check(function, *arguments, zero_signs=True):
    """Trace, replay on the same arguments, compare with NumPy, and return the replay."""
    replay = native(function, *arguments)
    assert_replays(replay, function, *arguments, zero_signs=zero_signs)
    return replay


def fenced(values, at_end):
    """A copy of `values` that touches a page which can be neither read nor written."""
    page = mmap.PAGESIZE
    room = -(-max(values.nbytes, 1) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        if sys.platform == "win32":  # 1 is PAGE_NOACCESS.
            assert ctypes.windll.kernel32.VirtualProtect(address, page, 1, ctypes.byref(ctypes.c_ulong()))
        else:
            assert ctypes.CDLL(None).mprotect(address, page, 0) == 0
    start = page + (room - values.nbytes) * at_end
    array = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array
