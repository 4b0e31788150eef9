"""Loops that compile whole behave as Python's do: in results, errors, memory, signals and threads."""

import math
import re
import signal
import sys
import threading
import time

import numpy as np
import pytest

import symtrace as st
from symtrace.backends.native.loops import running, work
from tests.backends.native import loop_fuzzer
from tests.backends.native.support import (
    assert_identical,
    assert_replays,
    check,
    fenced,
    launches,
    native,
    whole_numbers,
)
from tests.scenarios import module


def whole(function, *arguments):
    replay = check(function, *arguments)
    # Ahead of a guard, a few turns over a large array run in Python, which saves only what they write.
    source = re.sub(r"(( +)if copying_pays.*\n(?:\2 .*\n)+)\2else:\n(?:\2 .*\n)+", r"\1", replay.source)
    code = [line for line in source.splitlines() if not line.startswith("#")]
    assert any("loop_0(" in line for line in code)
    assert not any(" in range(" in line or "while True" in line for line in code)
    return replay


@pytest.fixture
def stays_native(monkeypatch):
    monkeypatch.setattr(running, "resumer", lambda *_: pytest.fail("the loop left machine code"))


@pytest.mark.parametrize("seed", range(12))
def test_random_loops_agree_with_the_numpy_backend(seed):
    assert loop_fuzzer.check_seed(seed) is not None


def recurrence(x, alpha):
    def body(i, _):
        x[i] = alpha * x[i] + (1 - alpha) * x[i - 1]

    st.fori_loop(0, len(x), body, None)


def test_a_recurrence_is_exact_in_any_layout(stays_native):
    rng = np.random.default_rng(0)
    replay = whole(recurrence, rng.random(9), 0.3)
    for x in (rng.random(5000), rng.random(50)[::-3], rng.random(1), rng.random(0)):
        assert_replays(replay, recurrence, x, 0.7)


def cholesky(a):
    def row(i, _):
        def entry(j, _):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]

        st.fori_loop(0, i, entry, None)
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])

    st.fori_loop(0, len(a), row, None)
    return np.tril(a)


def test_a_triangular_nest_with_dot_products(stays_native):
    replay = whole(cholesky, np.eye(4))
    factor = np.random.default_rng(0).random((70, 70))
    matrix = factor @ factor.T + np.eye(70)
    np.testing.assert_allclose(replay(matrix.copy()), np.linalg.cholesky(matrix), atol=1e-11)


def test_an_error_names_its_line_and_keeps_the_writes_before_it():
    def function(x, y, count):
        def body(i, _):
            y[:] = y + 1
            x[i] += 1
            y[0] = -5

        st.fori_loop(0, count, body, None)

    replay, x, y = whole(function, np.zeros(5), np.zeros(2), 3), np.zeros(3), np.zeros(2)
    with pytest.raises(IndexError, match="index 3 is out of bounds") as caught:
        replay(x, y, 7)
    assert (x.tolist(), y.tolist()) == ([1, 1, 1], [-4, 4])
    (note,) = caught.value.__notes__
    assert "x[i] += 1" in note


def test_an_int_outgrows_64_bits_midway():
    def function(out, k):
        def body(i, k):
            doubled = out * 2 % 7
            k = k * 1000003 + int(out[i])
            out[:] = doubled + k % 5
            return k

        return st.fori_loop(0, len(out), body, k)

    replay = whole(function, np.arange(2), 1)
    for k in (1, -1, 2**63 - 1, -(2**63), 10**30):
        assert_replays(replay, function, np.arange(12), k)


INTS = [0, 1, -1, 3, -7, 64, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.1, -2.5, 3.0, 710.0, 1e308, 5e-324, 2.0**63, math.inf, -math.inf, math.nan]
SCALAR_OPERATIONS = {
    (int, int): "a + b; a - b; a * b; a // b; a % b; a / b; a >> b; a << b % 70; abs(a); -a; a ** (b % 5)",
    (float, float): "a / b; a // b; a % b; a**3; math.pow(a, b); max(a, b); math.atan2(a, b)",
    (
        float,
        int,
    ): "a + b; a < b; a == b; int(a); round(a); math.exp(a); math.log(a); math.log(b); math.sqrt(a)",
}


@pytest.mark.parametrize(
    ("kinds", "formula"), [(kinds, f) for kinds, text in SCALAR_OPERATIONS.items() for f in text.split("; ")]
)
def test_python_scalars_are_bit_for_bit(kinds, formula):
    operation = eval(f"lambda a, b: {formula}")
    start = operation(kinds[0](2), kinds[1](3))

    def function(a, b, count):
        return st.fori_loop(0, count, lambda _, c: (c[0], c[1], operation(c[0], c[1])), (a, b, start))[2]

    def outcome(function, *arguments):
        try:
            return repr(function(*arguments))
        except (ArithmeticError, ValueError) as error:
            return type(error)

    replay = whole(function, kinds[0](2), kinds[1](3), 1)
    lefts, rights = (INTS if kind is int else FLOATS for kind in kinds)
    for a in lefts:
        for b in rights:
            assert outcome(replay, a, b, 1) == outcome(operation, a, b), (a, b)


def test_a_guard_in_a_body_rejects_and_its_writes_are_undone():
    def function(x):
        def body(i, _):
            x[i : i + 2] = x[i + 1 : i + 3] + 1

        st.fori_loop(0, 4, body, None)

    replay, x = whole(function, np.zeros(9)), np.zeros(4)
    with pytest.raises(st.GuardError):
        replay(x)
    assert not x.any()


def test_results_share_memory_as_in_numpy(stays_native):
    def function(x, y, count):
        def body(_, carry):
            fresh = carry[2] + 1
            return carry[1], carry[0], fresh, fresh[::-1], x[::-1]

        return st.fori_loop(0, count, body, (x, y, x, x, x))

    x, y = np.arange(4.0), np.arange(4.0)
    first, second, fresh, mirrored, view = whole(function, x, y, 2)(x, y, 3)
    assert first is y and second is x
    assert fresh.flags.owndata and mirrored.base is fresh and view.base is x


def test_a_carry_may_grow(stays_native):
    def function(x):
        return st.while_loop(lambda x: len(x) < 500, lambda x: np.concatenate([x[::-1], x[:3] + 1]), x)

    whole(function, whole_numbers(5))


def test_a_row_copied_over_a_column_is_copied_in_numpys_order():
    def crosswise(a, i):
        a[:, i] = a[1]
        a[:, i] += 1

    def function(a):
        st.fori_loop(0, len(a), lambda i, _: crosswise(a, i), None)

    def square(a):
        crosswise(a, 3)

    whole(function, whole_numbers(6, 6))
    check(square, whole_numbers(6, 6))


def test_large_work_goes_to_the_threads_and_to_blas(monkeypatch, stays_native):
    def function(a, x):
        return st.fori_loop(0, 3, lambda _, x: np.clip(a @ x + a[0], 1, 5), x)

    passed, compute = [], running._Compiled._compute
    monkeypatch.setattr(running._Compiled, "_compute", lambda *args: passed.append(compute(*args)))
    replay = whole(function, whole_numbers(4, 4), whole_numbers(4, 4))
    assert not passed
    size = math.isqrt(work.HEAVY_KERNEL // 8)
    assert_replays(replay, function, whole_numbers(size, size), whole_numbers(size, size))
    assert len(passed) == 6


@pytest.mark.parametrize("dtype", ["i2", "f8"])
def test_no_access_leaves_its_buffer(dtype):
    def function(x, a, low, high):
        def body(i, total):
            total = total + x[i:].sum() + a[0, :i] @ a[-1, :i] + x[: i - 2 : -1].sum()
            a[:, i] = a[::-1, -i] % 3
            x[i] = x[i - 1]
            return total

        return st.fori_loop(low, high, body, (x[:0] * 1.0).sum())

    replay = whole(function, np.ones(9, dtype), np.ones((3, 9), dtype), 0, 2)
    for n in (2, 3, 4, 7, 16, 17, 33, 65):
        for at_end in (False, True):
            for low, high in ((0, n), (0, n + 2), (1 - n, 1), (-n - 1, 0), (n, 2**63 - 1)):
                x, a = whole_numbers(n, dtype=dtype), whole_numbers(3, n, dtype=dtype)
                assert_replays(replay, function, fenced(x, at_end), fenced(a, at_end), low, high)


def until_flagged(flag, x):
    return st.while_loop(lambda _: flag[0] == 0, lambda x: x * 0.5 + 1, x)


def test_other_threads_run_meanwhile():
    replay, flag = whole(until_flagged, np.ones(1), np.ones(3)), np.zeros(1)
    threading.Timer(0.02, flag.fill, [1]).start()
    assert_identical(replay(flag, np.full(3, 2.0)), np.full(3, 2.0))


def test_ctrl_c_interrupts():
    def function(count):
        def outer(_, t):
            return st.fori_loop(0, count, lambda _, t: t + 1.0, t)

        return st.fori_loop(0, count, outer, 0.0)

    replay = whole(function, 2)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
        replay(10**15)
        time.sleep(1)
    assert replay(3) == 9.0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_exit_leaks():
    def function(x, count):
        def body(i, y):
            return y[::-1] + y[len(y) - 2 + i]

        return st.fori_loop(0, count, body, x)

    def megabytes():
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[0]) * 4096 / 2**20

    x = np.ones(2**16)
    replay = whole(function, x, 2)
    assert_replays(replay, function, x, 3)
    before, references = megabytes(), sys.getrefcount(x)
    for _ in range(100):
        replay(x, 2)
        with pytest.raises(IndexError):
            replay(x, 3)
    assert megabytes() - before < 20
    assert sys.getrefcount(x) == references


def test_running_out_of_memory_raises():
    def function(size):
        return st.fori_loop(0, size, lambda _, x: np.zeros(size) + x[0], np.zeros(1))

    with pytest.raises(MemoryError):
        whole(function, 2)(2**47)


def test_a_python_loop_keeps_its_temporaries_and_compiles_the_loop_inside(monkeypatch):
    monkeypatch.setattr("symtrace.loops.whole.planning._MAX_NODES", 12)  # too few for the outer loop

    def function(x, fixed, count):
        def body(_, y):
            y = np.sort(y * 2 % 7) + np.sort(fixed[::-1])
            recurrence(y, 2.0)
            return y % 5 * 2

        return st.fori_loop(0, count, body, x)

    replay = check(function, whole_numbers(9), whole_numbers(9), 3)
    assert launches(replay) and replay.source.count(" is None:") == 2
    for count in (0, 1, 4):
        assert_replays(replay, function, whole_numbers(20), whole_numbers(20, seed=1), count)


def test_every_layout_is_served_by_few_variants(stays_native, monkeypatch):
    monkeypatch.setattr(running, "MAX_VARIANTS", 1)

    def function(a):
        return st.fori_loop(0, len(a), lambda i, total: total + a[i] * 2, a[0] * 0)

    a = whole_numbers(12, 12)
    replay = native(function, a)
    for layout in (a, a.T, a[:, ::2], a[::-1, 1:]):
        assert_replays(replay, function, layout)


def _drift(x, w, count):
    for _ in range(count):
        x = (x + (x @ w)[:, None] + x[:, 1:].sum(1, keepdims=True)) % 7
        w = (x.T @ x[:, 0]) % 5
    return x, w


def test_narrow_rows_get_a_variant_for_each_of_a_few_lengths(stays_native, monkeypatch):
    made, render = [], running.render
    monkeypatch.setattr(running, "render", lambda *args: made.append(args[1]) or render(*args))
    replay = native(_drift, whole_numbers(6, 5), whole_numbers(5), 40)
    for shape in [
        (6, 5),
        (7, 3),
        (40, 3),
        (90, 3),
        (2, 3),
        (40, 20),
        (40, 2),
        (40, 9),
        (40, 3),
        (40, 4),
        (40, 5),
    ]:
        assert_replays(replay, _drift, whole_numbers(*shape), whole_numbers(shape[1]), 3)
    assert [[length for _, length in variant.lengths] for variant in made] == [[], [3], [2], [9], []]


@pytest.mark.parametrize("length", [2, 3, 16])
def test_narrow_rows_of_any_layout(stays_native, length):
    replay, x = native(_drift, whole_numbers(6, 5), whole_numbers(5), 40), whole_numbers(80, length)
    for layout in (x, x[::2], np.asfortranarray(x), x[:, ::-1], whole_numbers(80, 20)[:, :length]):
        assert_replays(replay, _drift, layout, whole_numbers(length), 3)


@pytest.mark.parametrize(
    "statement",
    ["x[:, 0] = x[:, 3]", "x[:, 1] = x[:, -4]", "x[:, 0] = x[:, 4:].sum(1)"],
)
def test_code_that_does_not_run_may_reach_beyond_narrow_rows(statement):
    function = module(
        f"def f(x, count):\n for _ in range(count):\n  x *= 2\n  if x[0, 0] > 99:\n   {statement}\n return x"
    )["f"]
    fast = st.jit(function)
    for shape in (40, 6), (40, 2), (40, 3):
        assert_identical(fast(np.ones(shape), 3), function(np.ones(shape), 3))


def test_a_loop_may_write_what_numpy_made():
    def function(x):
        x = np.sort(x)
        recurrence(x, 2.0)
        return x

    whole(function, whole_numbers(9))


def test_a_chaotic_map_of_sines_follows_numpy(stays_native):
    def function(x, count):
        return st.fori_loop(0, count, lambda i, x: 9 * np.sin(x + i) + np.cos(x[0]), x)

    x = np.linspace(0, 50, 300)
    if np.sin(x).tolist() != list(map(math.sin, x)):
        pytest.skip("this NumPy has a sine of its own")
    whole(function, x, 200)
    check(lambda x, count: st.fori_loop(0, count, lambda i, x: np.sort(9 * np.sin(x + i)), x), x, 200)


def test_a_print_may_use_one_number_twice(capsys, stays_native):
    def f(x):
        for i in range(len(x)):
            x[i] += 1
            print(i, i / 2, "%d: %.1f" % (i, x[i]))  # noqa: UP031

    st.jit(f, backend="native", fallback=False)(np.zeros(9))
    assert capsys.readouterr().out == "".join(f"{i} {i / 2} {i}: 1.0\n" for i in range(9))


@pytest.mark.parametrize("prints", [True, False])
def test_a_text_fails_where_it_is_made(prints):
    def f(x):
        for i in range(len(x)):
            text = "%d" % x[i]  # noqa: UP031
            x[i] = 0
            if prints:
                print(text)

    x = np.array([1, 1, 1, 1, 1, np.nan, 1, 1, 1])
    with pytest.raises(ValueError, match="NaN"):
        st.jit(f, backend="native", fallback=False)(x)
    np.testing.assert_array_equal(x, [0, 0, 0, 0, 0, np.nan, 1, 1, 1])
