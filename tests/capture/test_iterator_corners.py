"""Builtins that take an iterator, and generators that are left unfinished: all happens in Python's order."""

import gc
import math
import sys
import time
import types

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import agrees, assert_same

pytestmark = pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")

CALLS = [(np.array(x),) for x in ([1.0, 1, 3], [2.0, 2], [-1.0, 2, 4, 5])]


def doubled(u):
    u *= 2
    return u


def doublings(u):
    for _ in range(3):
        yield doubled(u)


@pytest.mark.parametrize(
    "function",
    [
        lambda u: sum(doublings(u)),
        lambda u: sum(doubled(u) for _ in range(3)),
        lambda u: sum(map(doubled, [u, u]), 0.5),
        lambda u: sum(item if place > 1 else 0.1 for place, item in enumerate(doublings(u))),
        lambda u: max((doubled(u).sum() for _ in range(3)), key=lambda _: u[0]),
        lambda u: min(iter(()), default=u),
        lambda u: math.fsum(doublings(u[0, ...])),
    ],
)
def test_an_item_is_used_before_the_next_is_made(function):
    assert agrees(function, *CALLS).graphs


def test_fromiter_reads_an_array_before_it_changes():
    agrees(lambda u: np.fromiter(doublings(u[0, ...]), float), *CALLS)


def test_a_fold_that_fails_leaves_the_rest_of_its_generator():
    def f(x):
        items = (k for k in range(len(x) + 2))
        try:
            return max(items, key=lambda k: 1 // (k - 1))
        except ZeroDivisionError:
            return list(items)

    agrees(f, *CALLS)


def test_a_fold_uses_up_its_iterator():
    def f(x):
        numbered, pairs = enumerate(x), zip(x, x * 2, strict=False)
        return max(numbered), len(list(numbered)), len(sum(pairs, ())), len(sum(pairs, ()))

    agrees(f, *CALLS)


def clear(x):
    x[:] = 0


def rows(x):
    try:
        yield x[0]
        yield x[1]
    finally:
        clear(x)


def started_in_a_side(x):
    first = 0.0
    if x[0] > 0:
        items = rows(x)
        first = next(items)
    return first + x.sum()


def dropped_in_a_side(x):
    items = rows(x)
    next(items)
    if x[0] > 1:
        items = None
    return x.sum()


def head(x):
    items = rows(x)
    first = next(items)
    return next(items) if x[0] > 1 else first


def dropped_by_a_helper(x):
    if x[1] > 0:
        head(x)
    return x.sum()


def dropped_by_a_refusal(x):
    for _ in rows(x):
        time.perf_counter()


def slow_to_close(x):
    try:
        yield x[0]
    finally:
        time.perf_counter()


def refused_as_it_closes(x):
    return next(slow_to_close(x))


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    "function",
    [started_in_a_side, dropped_in_a_side, dropped_by_a_helper, dropped_by_a_refusal, refused_as_it_closes],
)
def test_a_generator_is_closed_on_time_and_quietly(function, monkeypatch, no_collector):
    monkeypatch.setattr(sys, "unraisablehook", (printed := []).append)
    agrees(function, *CALLS)
    assert not printed


def test_a_call_from_a_generator_that_is_closing():
    fast, results = st.jit(lambda x: (time.perf_counter(), x * 2)[1]), []

    def closing():
        try:
            yield
        finally:
            results.append(fast(np.ones(2)))

    next(generator := closing())
    generator.close()
    assert_same(results, [np.full(2, 2.0)])


def test_a_file_that_is_left_open_is_written_when_the_call_ends(tmp_path, no_collector):
    def save(x, path):
        file, kept = open(path, "w"), []  # noqa: SIM115
        if x[0] > 0:
            kept.append(x)
        file.write("done")

    with pytest.warns(ResourceWarning):
        st.jit(save)(np.ones(1000), str(tmp_path / "out"))
    assert (tmp_path / "out").read_text() == "done"


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_dropped_generator_cleans_up_after_a_branch_on_data():
    box = types.SimpleNamespace(count=1)

    def counting(x):
        try:
            yield from x
        finally:
            box.count += 1

    def f(x):
        box.count = 1
        if x[0] > 0:
            box.count = 0.5
        first = next(counting(x))
        return first, box.count

    agrees(f, *CALLS)


def test_a_trace_starts_again_while_its_caller_is_being_closed():
    fast, results = st.jit(lambda x: x * 2 if x[0] > 0 else x - 1), []

    def closing():
        try:
            yield
        finally:
            results.append(fast(np.ones(2)).tolist())

    next(generator := closing())
    generator.close()
    assert results == [[2, 2]] and len(fast.graphs) == 1
