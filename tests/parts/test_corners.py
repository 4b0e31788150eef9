"""A function that runs in parts keeps its frame and its name, for whatever looks at them."""

import functools
import sys
import time

import pytest

import symtrace as st
from symtrace.parts import payoff
from tests.scenarios import assert_same, v


@pytest.fixture(autouse=True)
def parts_compile_at_once(monkeypatch):
    monkeypatch.setattr(payoff, "COMPILATION", 0)
    monkeypatch.setattr(payoff.Payoff, "is_possible", True)


def assert_as_eager(f, see=lambda result: result):
    jitted = st.jit(f, backend="numpy")
    for _ in range(3):
        assert_same(see(jitted(v(3))), see(f(v(3))))


def test_a_variable_that_nothing_reads_keeps_its_object_alive():
    closed = []

    class Resource:
        def __del__(self):
            closed.append(1)

    def f(x):
        closed.clear()
        resource = Resource()
        time.perf_counter()
        _kept = [resource]
        resource = x * 2 + 1
        time.perf_counter()
        return resource, len(closed)

    assert_as_eager(f)


def test_a_variable_that_nothing_reads_is_in_the_frame():
    def look_up(name):
        return sys._getframe(1).f_locals["_" + name]

    def f(x):
        time.perf_counter()
        _limit = x * 2 + 1
        time.perf_counter()
        return look_up("limit")

    assert_as_eager(f)


def test_a_generator_has_the_name_of_its_function():
    @functools.wraps(v)
    def f(x):
        yield x * 2 + 1

    assert_as_eager(f, lambda generator: (generator.__name__, generator.__qualname__, list(generator)))
