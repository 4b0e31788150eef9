"""What a graph could not reproduce is refused by name, at the user's line, and then runs eagerly."""

import collections
import dataclasses
import datetime
import functools
import io
import itertools
import os
import random
import subprocess
import sys
import threading
import time
import uuid

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import scenario, v

COUNTER, BUFFER, LOCK, RAW = itertools.count(), io.StringIO(), threading.Lock(), bytearray(b"a")


@functools.cache
def cached(n):
    return n


def swallows_the_refusal(x):
    try:
        return x + time.time()
    except Exception:
        return x


def defines_a_class(x):
    class Local:
        pass


def takes_a_lock(x):
    with LOCK:
        return x


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x + time.perf_counter(), "time.perf_counter"),
        (lambda x: datetime.datetime.now(), "now"),
        (lambda x: x + random.random(), "random.Random"),
        (lambda x: uuid.uuid4(), "urandom"),
        (lambda x: os.getpid(), "getpid"),
        (lambda x: open(__file__), "open"),  # noqa: SIM115
        (lambda x: np.load("x.npy"), "file"),
        (lambda x: np.seterr(all="raise"), "setting"),
        (lambda x: x + next(COUNTER), "COUNTER"),
        (lambda x: list(zip(x, COUNTER, strict=False)), "COUNTER"),
        (lambda x: BUFFER.write("a"), "BUFFER"),
        (lambda x: 1 if RAW else 2, "RAW"),
        (lambda x: x * cached(2), "cached"),
        (lambda x: id(x), "id"),
        (lambda x: eval("1"), "eval"),
        (lambda x: globals()["v"], "globals"),
        (lambda x: x.tobytes(), "tobytes"),
        (lambda x: x.base, "base"),
        (lambda x: x.astype(str), "string"),
        (lambda x: np.ma.array(x), "ma"),
        (lambda x: lambda: x, "function"),
        (lambda x: iter([x]), "iterator"),
        (swallows_the_refusal, "time.time"),
        (defines_a_class, "class"),
        (takes_a_lock, "LOCK"),
    ],
)
def test_the_cause_and_the_line_are_named(function, cause):
    with pytest.raises(st.TraceError, match=cause) as error:
        st.trace(function, v(2))
    assert "\n  at " in str(error.value)


@pytest.mark.parametrize(
    ("array", "name"),
    [
        (np.array(["a"]), "string"),
        (np.array([None]), "object"),
        (np.zeros(2, "i4,f4"), "structured"),
        (np.zeros(2, "M8[s]"), "datetime"),
        (np.ma.array([1.0]), "MaskedArray"),
    ],
)
def test_unsupported_arrays_are_refused_by_name(array, name):
    with pytest.raises(st.TraceError, match=name):
        st.trace(lambda x: x, array)


def test_a_compiled_function_comes_with_a_line_to_paste():
    import zlib

    with pytest.raises(st.TraceError, match=r'st\.custom_op\("crc32"\)\(zlib\.crc32\)'):
        st.trace(lambda x: zlib.crc32(x), v(2))


def test_a_refusal_inside_the_standard_library_names_the_users_line():
    with pytest.raises(st.TraceError, match=r"at test_refusals\.py:\d+ .*uuid4"):
        st.trace(lambda x: (x, uuid.uuid4()), v(2))  # uuid4 reads the system's entropy


@scenario(falls_back="Noisy")
def test_printing_a_deque_would_run_its_items_code():
    class Noisy:
        shown = 0

        def __repr__(self):
            self.shown += 1
            return "noisy"

    items = collections.deque([Noisy()])
    return lambda x: print(items) or x * items[0].shown, [(v(2),), (v(2),), (v(2),)]


def test_generator_functions_are_refused():
    def rows(x):
        yield x

    with pytest.raises(st.TraceError, match="generator"):
        st.trace(rows, v(2))


def test_deep_nesting_is_a_limit():
    nested = [v(1)]
    for _ in range(500):
        nested = [nested]
    with pytest.raises(st.LimitError, match="nested"):
        st.trace(lambda x: x, nested)


@scenario(falls_back="Key.__eq__")
def test_python_entering_user_code_unasked():
    entered = []

    @dataclasses.dataclass
    class Key:
        value: int

        def __eq__(self, other):
            entered.append(1)
            return self.value == other.value

    a, b = Key(1), Key(1)
    return lambda x: x * ([a] == [b]), [
        (v(2),),
        lambda: setattr(a, "value", 2),
        (v(2),),
        lambda: len(entered),
    ]


def test_the_watch_is_removed_afterwards():
    @dataclasses.dataclass
    class Step:
        dt: float

    hooks = sys.gettrace(), sys.getprofile()
    st.trace(lambda step: step.dt * 2, Step(0.1))
    assert (sys.gettrace(), sys.getprofile()) == hooks


def test_a_stand_in_that_escapes_raises():
    def f(x):
        raise KeyError(x, len(x))

    with pytest.raises(KeyError) as error:
        st.trace(f, v(2))
    for use in (
        lambda x, n: x + 1,
        lambda x, n: n + 1,
        lambda x, n: np.asarray(x),
        lambda x, n: st.trace(abs, x),
    ):
        with pytest.raises(st.TraceError, match="outside the trace"):
            use(*error.value.args)


def test_tracing_needs_no_source_file():
    program = (
        "import numpy as np, symtrace as st\n"
        "f = st.jit(lambda x: [x[k:].sum() for k in (0, 1)], backend='numpy', fallback=False)\n"
        "print(*f(np.ones(3)), *f(np.ones(5)), len(f.graphs))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["3.0", "2.0", "5.0", "4.0", "1"]


@pytest.mark.parametrize(
    ("function", "name"),
    [(lambda x: np.vectorize(abs)(x), "vectorize"), (lambda x: np.polynomial.Polynomial(x), "Polynomial")],
)
def test_a_library_class_is_not_offered_as_a_custom_op(function, name):
    with pytest.raises(st.TraceError, match=f"{name} is library code") as caught:
        st.trace(function, v(3))
    assert "make and use the object" in str(caught.value)


def test_ufunc_at_on_a_read_only_argument_is_refused():
    """NumPy writes to it regardless, and a guard that failed later could not take that back."""

    def count(totals, picks):
        np.add.at(totals, picks, 1)

    with pytest.raises(st.TraceError, match=r"add\.at writes to a read-only array"):
        st.trace(count, np.broadcast_to(np.zeros(3), 3), np.array([0]))


@scenario(falls_back="setitem fails on a read-only array")
def test_a_write_that_is_wrong_in_two_ways_raises_numpys_error():
    def f(x):
        try:
            x[4] = 1
        except IndexError:
            return 0

    return f, [(np.broadcast_to(1.0, 2),)]
