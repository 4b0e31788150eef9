"""What random programs and their calls have in scope."""

import bisect
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import heapq
import itertools
import math
import operator
import random
import sys
import time
import types

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import symtrace as st

Pair = collections.namedtuple("Pair", "left right")
Mode = enum.Enum("Mode", "UP DOWN")


class Box:
    def __init__(self, w, n):
        self.w, self.n, self.log = w, n, [1]

    @property
    def doubled(self):
        return self.w * 2

    def step(self, x):
        self.n += 1
        return x + self.n

    def record(self, score):
        if score > self.n:
            self.n = 7

    def tell(self, x):
        self.n += 1
        tell(self.n)
        return x * 2 + self.n


@dataclasses.dataclass
class Point:
    x: object
    y: object

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)


class Layer:
    scale = 2

    def __init__(self, w):
        self.w = w

    @classmethod
    def of(cls, size):
        return cls(np.ones(size))

    @functools.cached_property
    def peak(self):
        return abs(self.w).max()

    def forward(self, x):
        return self.w * self.scale + x

    __call__ = forward

    def __matmul__(self, other):
        return type(self)(self.w - other)

    def __rmul__(self, other):
        return type(self)(self.w * other)

    def __len__(self):
        return len(self.w)

    def __getitem__(self, key):
        return self.w[key]

    def __setitem__(self, key, value):
        self.w[key] = value

    def __array__(self, dtype=None, copy=None):
        return self.w


class Rod:
    def __init__(self, length):
        self.length = length

    @property
    def length(self):
        return vars(self)["length"]

    @length.setter
    def length(self, length):
        vars(self)["length"] = length * 2


class Shifted(Layer):
    def __init__(self, w, by=1):
        super().__init__(w)
        self.by = by

    def forward(self, x):
        return super().forward(x) - self.by


@contextlib.contextmanager
def restoring(x):
    saved = x.copy()
    try:
        yield
    finally:
        x[...] = saved


def evens(x):
    for i in range(0, len(x), 2):
        yield x[i]


def bump(x, by):
    x += by


def bumped(x, by):
    x += by
    return x


def positives(x):
    for item in x.flat:
        if item > 0:
            yield item


def guarded(x, box):
    try:
        yield from x
    finally:
        box.n += 1


def running_total():
    total = 0
    while True:
        total = total + (yield total)


def above(x, bound):
    for item in x.flat:
        if item > bound:
            return item
    return None


def depth_of(n):
    return 1 + depth_of(n - 1) if n > 0 else 0


def scaled(x, by=2):
    return x * by


@functools.wraps(scaled)
def wrapped(x, by=3, **options):
    return scaled(x, by, **options)


def offset(x, by=2):
    return x + by


def head(x, count=2):
    return x[:count] if len(x) > count else x


def first_fit(x, bound):
    for i in range(len(x)):
        if (x[i] > bound).all():
            return i
    return -1


def shifter(by):
    return lambda x: x + by


def ticker(count):
    def tick():
        nonlocal count
        count += 1
        return count

    return tick


def adder():
    total = 0

    def add(number):
        nonlocal total
        total = total + number

    return add


def safely(x, place):
    try:
        item = x[place + 1] * 2
    except IndexError:
        return x[0]
    return item


class Stop(Exception):
    def __init__(self, value, why):
        super().__init__(why)
        self.value = value


def clipped(x, limit):
    if abs(x).max() > limit:
        return x // 2
    return x + 0


def checked(x):
    if (x > 4).any():
        raise OverflowError("large")
    return x


def sign_word(number):
    return "up" if number > 0 else "down"


def _tell(*values):
    time.perf_counter()
    numbers = (value for value in values if isinstance(value, np.ndarray | np.generic | float))
    print("told", len(values), *(np.greater(value, 0).tolist() for value in numbers))


# As if from a library. What it prints shows how often it ran, in what order, and what it saw.
tell = types.FunctionType(_tell.__code__.replace(co_filename="site-packages/telling.py"), globals())


def told(value):
    tell(value)
    return value


def telling(x):
    for row in x:
        tell()
        yield row * 2 - row


def clocked(value):
    return value if time.perf_counter() else None


def meddle(x, box):
    tell(x)
    x[...] = 1
    box.n, box.kept = box.n + 1, x


def fails_if(condition):
    tell()
    if condition:
        raise KeyError


def half_in_python(x, by):
    y = x * 2 + by
    tell(y)
    y += y * x
    return y - x - by


class Told:
    def __init__(self, *handled):
        self.handled = handled

    def __enter__(self):
        return told(2)

    def __exit__(self, kind, *_):
        tell(*[kind] * (kind is not None))
        return kind in self.handled


@st.custom_op("fuzz.doubled", infer=lambda x: x)
def doubled_by_op(x):
    return np.array(x + x, x.dtype)


@st.custom_op("fuzz.add_one", mutates=("x",))
def add_one_by_op(x):
    x += 1


@functools.lru_cache(256)
def _numbers(shape, dtype, values, seed):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    numbers = rng.integers(0 if dtype.kind in "ub" else -4, 2 if dtype.kind == "b" else 6, shape)
    if dtype.kind in "fc":
        numbers = numbers + {"whole": 0, "any": rng.random(shape)}.get(
            values, rng.integers(4, size=shape) / 4
        )
    if dtype.kind == "c":
        numbers = numbers + 1j * rng.integers(-2, 3, shape)
    numbers = np.asarray(numbers).astype(dtype)
    if values == "extreme" and dtype.kind in "fiu":
        if dtype.kind == "f":
            extremes = [
                np.nan,
                np.inf,
                -np.inf,
                -0.0,
                np.finfo(dtype).max,
                np.finfo(dtype).smallest_subnormal,
            ]
        else:
            extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        np.copyto(numbers, rng.choice(np.array(extremes, dtype), shape), where=rng.random(shape) < 0.2)
    return numbers


def array(shape, dtype="f8", seed=0, values="quarters", layout="C"):
    """A new array of small numbers."""
    numbers = _numbers(shape, dtype, values, seed)
    if layout in ("C", "F") or not shape:
        return numbers.copy("F" if layout == "F" else "C")
    if layout in ("read-only", "repeated"):
        return np.broadcast_to(numbers[:1].copy() if layout == "repeated" else numbers.copy(), shape)
    if layout == "reversed":
        return numbers[::-1].copy()[::-1]
    if layout == "unaligned":
        view = np.zeros(numbers.nbytes + 1, "u1")[1:].view(dtype).reshape(shape)
    else:
        wide = np.ones((*shape[:-1], 2 * shape[-1] + 1), dtype)
        view = wide[..., 1::2] if layout == "spaced" else wide[..., 1 : 1 + shape[-1]]
    view[...] = numbers
    return view


def indices(count, low, high, seed=0, dtype="i8"):
    return np.random.default_rng(seed).integers(low, max(high, low + 1), count).astype(dtype)


def moved(x, seed, step):
    """`x`, off the grid and then `step` along a direction. An array is changed, to keep its layout."""
    start, direction = (np.random.default_rng(seed).random((2, *np.shape(x), 2)) - 0.5) @ (
        [1, 1j] if np.iscomplexobj(x) else [1, 0]
    )
    if not isinstance(x, np.ndarray):
        return type(x)(x + start / 8 + step * direction)
    x += start / 8 + step * direction
    return x


def batch_of(x):
    """Three items like `x`."""
    x = np.asarray(x)
    if x.ndim:
        return np.stack([x, np.roll(x, 1), np.flip(x)])
    return np.array([x, ~x, x] if x.dtype == bool else [x, x - 1, x + 1], x.dtype)


SCOPE = {
    **{name: value for name, value in globals().items() if not name.startswith("_")},
    **{module.__name__: module for module in (bisect, copy, heapq, itertools, math, operator, random, sys)},
    "sliding_window_view": sliding_window_view,
}
