"""The steps of a whole loop that have no kernel, and small graphs as one piece of machine code."""

import gc
import math
import sys
import threading
import tracemalloc
import types
import warnings

import numpy as np
import pytest

import symtrace as st
from symtrace.backends.native import small_calls
from symtrace.backends.native.loops import callouts
from tests.scenarios import assert_same, r, v


@pytest.fixture
def python_calls(monkeypatch):
    """The names of the ops that machine code has had Python run."""
    names, caller = [], callouts.caller

    def counting(step, *rest):
        function = caller(step, *rest)
        return lambda *operands: names.append(step.node.op.name) or function(*operands)

    monkeypatch.setattr(callouts, "caller", counting)
    return names


def native(function):
    return st.jit(function, backend="native", fallback=False)


def is_whole(fast):
    return "loop_0(" in fast.graphs[-1].compile("native").source


DRAWS = {
    "Generator": "random() standard_normal() normal(1,s) uniform(-1,s) exponential(s) integers(3,9)"
    " integers(2**40) random(3) normal(size=(2,n)) uniform(0,s,n) integers(n,size=2) standard_normal(n)",
    "RandomState": "rand() randn() random() normal(1,s) uniform(-1,s) randint(7) rand(2,n) randn(n)"
    f" randint(3,{min(2**40, np.iinfo('l').max)}) normal(0,s,3) randint(n,size=2)",
}


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
def test_draws_have_numpys_stream(kind, bits, python_calls):
    draws = ", ".join(f"rng.{call}" for call in DRAWS[kind].split())
    f = eval(f"lambda rng, count, s, n: [({draws}) for _ in range(count)]")
    fast, mine, theirs = native(f), *(getattr(np.random, kind)(bits(1)) for _ in range(2))
    for count in (5, 6):
        assert_same(fast(mine, count, 0.3, 3), f(theirs, count, 0.3, 3))
        assert mine.standard_normal() == theirs.standard_normal()
    of_narrow_ints = kind == "RandomState" and np.dtype("l").itemsize == 4  # as on Windows
    assert is_whole(fast)
    assert set(python_calls) == ({"random.RandomState.randint"} if of_narrow_ints else set())


@pytest.mark.parametrize("call", ["normal(0, s)", "uniform(0, s)", "integers(int(s))"])
def test_a_draw_with_bad_parameters_raises_after_the_earlier_ones(call):
    f = eval(f"lambda rng, count: [rng.{call} for i in range(count) for s in [3.0 - 2 * i]]")
    mine, theirs = np.random.default_rng(0), np.random.default_rng(0)
    for function, rng in ((native(f), mine), (f, theirs)):
        with pytest.raises(ValueError):
            function(rng, 5)
    assert mine.random() == theirs.random()


def test_threads_that_share_a_generator_never_get_the_same_draw():
    fast, rng, found = native(lambda rng, n: [rng.random() for _ in range(n)]), np.random.default_rng(0), []
    fast(np.random.default_rng(0), 2)
    jobs = [
        lambda: found.extend(fast(rng, 100_000)),
        lambda: [found.extend(rng.random(5000)) for _ in range(20)],
    ]
    threads = [threading.Thread(target=job) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(found) == sorted(np.random.default_rng(0).random(200_000))


def factorise(ms, b, positive):
    out = []
    for m in ms:
        out.append(
            (
                np.linalg.inv(m),
                np.linalg.solve(m.T, b),
                np.linalg.solve(m, b[:, 0]),
                np.linalg.det(m * 2 + 1),
                np.linalg.cholesky(positive.T),
            )
        )
    return out


@pytest.mark.parametrize("order", [1, 2, 5, 12, 64, 65])
def test_small_factorisations_have_numpys_bits(order, python_calls):
    ms, b = r(4, order, order)[:, ::-1] + 3 * np.eye(order)[::-1], r(order, 2)
    arguments, fast = (ms, b, ms[0] @ ms[0].T + 1), native(factorise)
    for got, want in zip(fast(*arguments), factorise(*arguments), strict=True):
        for mine, theirs in zip(got, want, strict=True):
            assert type(mine) is type(theirs) and mine.strides == theirs.strides
            np.testing.assert_array_equal(mine, theirs)
    assert is_whole(fast) and bool(python_calls) == (order > 64)


def test_a_matrix_of_too_low_a_rank_fares_as_in_numpy():
    def f(ms):
        return [(np.linalg.inv(m * 2), np.linalg.cholesky(m * 2)) for m in ms]

    def outcome(run, factor):
        try:
            return run((factor @ factor.T)[None])
        except np.linalg.LinAlgError as error:
            return str(error)

    replay = native(f)
    for factor in np.tril(np.random.default_rng(0).standard_normal((200, 11, 11)))[..., :-1]:
        assert_same(outcome(replay, factor), outcome(f, factor))
    assert is_whole(replay)


@pytest.mark.parametrize("matrix", [[[0, 1], [0, np.nan]], [[1e200, 0], [0, 1e200]], [[1, 2], [2, 4]]])
def test_a_determinant_warns_where_numpys_does(matrix):
    def f(ms):
        return [np.linalg.det(m * 1) for m in ms]

    def outcome(run):
        try:
            with warnings.catch_warnings(action="error"):
                return run(np.array([np.eye(2), matrix]))
        except RuntimeWarning as warning:
            return str(warning)

    assert_same(outcome(native(f)), outcome(f))


def test_factorisations_of_strided_and_unaligned_arrays():
    fast, ms, positive = native(factorise), r(3, 8, 8), np.eye(4) + 1
    unaligned = np.zeros((3, 4, 4), "i1, f8")["f1"]
    unaligned[...] = ms[:, :4, :4]
    for matrices in (ms[:, ::-2, ::2], unaligned):
        for sides in (r(4, 2)[::-1], np.broadcast_to(r(2), (4, 2)), np.broadcast_to(r(4, 1), (4, 3))):
            assert_same(fast(matrices, sides, positive), factorise(matrices, sides, positive))
    assert is_whole(fast)


@pytest.mark.parametrize("name", ["inv", "det", "cholesky"])
@pytest.mark.parametrize(
    "matrix",
    [
        [[1, 2], [2, 4]],
        [[0, 0], [0, 0]],
        [[1, 0], [0, -1]],
        [[np.nan, 0], [0, 1]],
        [[1e200, 0], [0, 1e200]],
        [[0.1, 0.3], [0.3, 0.9]],
    ],
)
def test_numpy_judges_a_matrix_that_is_singular_or_wild(name, matrix):
    function = getattr(np.linalg, name)

    def f(ms):
        return [function(m * 1) for m in ms]

    def outcome(run):
        try:
            with np.errstate(all="ignore"):
                return run(np.array([np.eye(2), matrix]))
        except np.linalg.LinAlgError as error:
            return str(error)

    assert_same(outcome(native(f)), outcome(f))


def test_masks_and_gathers_of_run_time_size(python_calls):
    def thin(points):
        kept, rest = [], np.argsort(points[:, 0])
        while rest.size:
            is_far = points[rest, 1] > points[rest[0], 1]
            kept.append((points[rest], points[rest][is_far], np.flatnonzero(is_far), np.nonzero(is_far)[0]))
            rest = rest[is_far]
        return kept

    fast = native(thin)
    assert_same(fast(r(60, 2)), thin(r(60, 2)))
    assert is_whole(fast) and not python_calls


def test_a_step_with_no_kernel_is_a_call_out(python_calls):
    def f(x, count):
        for i in range(count):
            x = x * 0.5 + np.arange(len(x)) % 3
            if i % 10 == 0:
                x = np.fft.irfft(np.fft.rfft(np.sort(x)), len(x)) + 1
        return x

    fast = native(f)
    assert_same(fast(r(8), 20), f(r(8), 20), exact=False)
    assert python_calls == ["sort", "fft.rfft", "fft.irfft"] * 2


def test_math_that_only_python_has_is_a_call_out(python_calls):
    def f(x):
        return [math.hypot(x[i] - x[i - 1], 2 * x[i]) for i in range(len(x))]

    fast = native(f)
    assert_same(fast(r(8)), f(r(8)))
    assert is_whole(fast) and python_calls == ["math.hypot"] * 8


def test_an_error_in_a_call_out_names_its_line():
    def f(x):
        out = []
        for i in range(len(x)):
            out.append(np.partition(x * 2 + 1, 2 * i))
        return out

    with pytest.raises(ValueError, match="kth") as caught:
        native(f)(v(5))
    assert "np.partition" in str(caught.traceback[-3:]) or "np.partition" in caught.value.__notes__[0]


def test_no_object_leaks_and_none_is_freed_twice():
    box = types.SimpleNamespace()

    def f(x, rng, stop):
        rows = []
        for i in range(len(x)):
            box.row, box.first = x[i], x[i, 0]
            rows.append((x[i] * rng.random(2), np.sort(x[i])[::-1], 1 // (i - stop)))
        return rows[-1][0] + 1

    fast, x, rng = native(f), r(50, 2), np.random.default_rng(0)

    def run():
        fast(x, rng, -1)
        with pytest.raises(ZeroDivisionError):
            fast(x, rng, 40)
        vars(box).clear()
        gc.collect()

    run()
    watched = x, rng, box, x.dtype, None, np.ndarray
    tracemalloc.start()
    run()
    counts, memory = list(map(sys.getrefcount, watched)), tracemalloc.get_traced_memory()[0]
    for _ in range(5):
        run()
    growth = tracemalloc.get_traced_memory()[0] - memory
    tracemalloc.stop()
    assert growth < 4000
    assert np.abs(np.subtract(list(map(sys.getrefcount, watched)), counts)).max() < 20
    assert sys.getrefcount(x) == counts[0]


class Filter:
    def __init__(self):
        self.x, self.p, self.turns = np.zeros(3), np.eye(3), 0

    def step(self, z, noise):
        gain = self.p @ np.linalg.inv(self.p + noise * np.eye(3))
        self.x, self.p = self.x + gain @ (z - self.x), self.p - gain @ self.p + np.eye(3)
        self.turns += 1
        if z[0] > 0:
            z = np.log(z)
        return self.x, self.x[1:], z, self.p.sum(), self.turns * 2


def test_a_small_graph_becomes_one_piece_of_machine_code(monkeypatch, python_calls):
    runs, dispatch = [], small_calls.CompiledLoop.dispatch
    monkeypatch.setattr(
        small_calls.CompiledLoop, "dispatch", lambda *given: runs.append(1) or dispatch(*given)
    )
    fast, mine, theirs = native(Filter.step), Filter(), Filter()
    with warnings.catch_warnings(action="ignore"):
        for turn, z in enumerate(r(small_calls.CALLS_TO_WAIT + 9, 6)):
            z = z[::2] if turn % 20 == 19 else z[:3]
            got, want = fast(mine, z, 0.5), theirs.step(z, 0.5)
            assert_same((got, vars(mine)), (want, vars(theirs)), exact=False)
            assert got[0] is mine.x is got[1].base and (got[2] is z) == (want[2] is z)
    assert len(runs) == 2  # One for each layout. Later calls go straight to the code.
    assert not python_calls
    with warnings.catch_warnings(action="error"):
        for _ in range(small_calls.CALLS_TO_WAIT + 1):
            with pytest.raises(RuntimeWarning, match="log"):
                fast(mine, np.array([1.0, -1.0, 1.0]), 0.5)
    assert mine.turns == theirs.turns + small_calls.CALLS_TO_WAIT + 1


def test_a_small_call_keeps_identity_and_memory_order(monkeypatch):
    def views(a):
        return a.squeeze(), (np.lib.stride_tricks.sliding_window_view(a, 2, 0) + 1) * 2 - 1

    monkeypatch.setattr(small_calls, "CALLS_TO_WAIT", 1)
    itself, windowed = st.trace(views, a := np.ones((3, 3))).compile("native")(a)
    assert itself is a and windowed.strides == views(a)[1].strides


def test_a_transposed_row_has_no_order_to_keep(monkeypatch):
    def outer(v):
        row = v[None] * 2
        return row.T * row + 1

    runs, dispatch = [], small_calls.CompiledLoop.dispatch
    monkeypatch.setattr(small_calls, "CALLS_TO_WAIT", 1)
    monkeypatch.setattr(
        small_calls.CompiledLoop, "dispatch", lambda *given: runs.append(1) or dispatch(*given)
    )
    got = st.trace(outer, v := r(3)).compile("native")(v)
    assert_same(got, outer(v))
    assert runs and got.strides == outer(v).strides


@pytest.mark.parametrize("calls", [1, small_calls.CALLS_TO_WAIT + 1])
@pytest.mark.parametrize("size", [100, 100_000])
def test_a_size_of_the_side_not_taken_does_not_raise(calls, size):
    def head(x, k):
        if x[0] > 5:
            return x.sum()
        return (x[: len(x) // k] * (2 / k)).sum()

    fast = st.jit(head, fallback=False)
    for _ in range(calls):
        assert fast(np.ones(size), 2) == size // 2
    assert fast(np.full(size, 9.0), 0) == 9 * size
    with pytest.raises(ZeroDivisionError):
        fast(np.ones(size), 0)
