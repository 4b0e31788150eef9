"""Kernels stay inside their arrays, and treat layouts, overlap and errors as NumPy does."""

import multiprocessing
import os
import threading

import numpy as np
import pytest
import scipy.signal

import symtrace as st
from symtrace.backends.native import dispatch
from tests.backends.native.support import (
    assert_identical,
    assert_replays,
    check,
    fenced,
    launches,
    native,
    whole_numbers,
)


def elementwise(x, out):
    out[...] = x * x + x[::-1]
    out[::2] += x[::2]
    return (x + out).max(initial=0), (x * 2).sum()


def rows(x, out):
    out[...] = x - x.sum(-1, keepdims=True, dtype=x.dtype)
    out[:, -1] = x[:, 0] * 2
    return (x + 1).sum(0), (x[:, ::-1] + 1).argmax(1)


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", "f8"])
@pytest.mark.parametrize("function", [elementwise, rows])
def test_no_access_leaves_its_buffer(function, dtype, small_is_large):
    lengths = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 1023, 1025]
    shapes = (
        [(n,) for n in lengths]
        if function is elementwise
        else [s for n in lengths for s in ((n, 3), (5, n + 4))]
    )
    replay = native(function, *[whole_numbers(*shapes[9], dtype=dtype) for _ in range(2)])
    assert launches(replay)
    for shape in shapes:
        for at_end in (False, True):
            x = whole_numbers(*shape, dtype=dtype)
            assert_replays(replay, function, fenced(x, at_end), fenced(x + 1, at_end))


def test_a_store_leaves_its_neighbours_alone(small_is_large):
    def function(x):
        x[1:-1, 1:-1] = x[1:-1, 1:-1] * 2 + 1

    replay = native(function, np.ones((5, 5), "f4"))
    for width in range(40):
        assert_replays(replay, function, whole_numbers(50, width, dtype="f4"))


def test_unaligned_and_oddly_strided_arrays():
    records = np.zeros(100, [("tag", "u1"), ("value", "f8")])
    records["value"] = whole_numbers(100)
    shifted = np.frombuffer(bytearray(801), "f8", offset=1)

    def function(x, out):
        out[:] = x * x + 1

    replay = native(function, np.ones(3), np.ones(3))
    replay(records["value"], shifted)
    replay(shifted, records["value"])
    assert_identical(records["value"], (whole_numbers(100) ** 2 + 1) ** 2 + 1)
    assert not records["tag"].any()


def test_an_output_that_overlaps_itself_is_left_to_numpy():
    def function(x, out):
        out += x * 2

    def run(function):
        cell = np.zeros(1)
        function(np.arange(50.0), np.lib.stride_tricks.as_strided(cell, (50,), (0,)))
        return cell

    assert_identical(run(native(function, np.ones(3), np.ones(3))), run(function))


def test_an_error_keeps_the_writes_before_it_and_no_others():
    def function(x, y, k):
        x += 1
        x *= 2
        y += x * (1 / k)

    replay = native(function, np.ones(3), np.ones(3), 2.0)
    assert len(launches(replay)) == 1
    jitted = st.jit(function, backend="native")
    for k in (2.0, 0.0):
        assert_replays(jitted, function, whole_numbers(9), whole_numbers(9), k)


def test_floating_point_errors_are_raised_when_asked_for():
    def asks(x):
        with np.errstate(divide="raise"):
            return 1 / x + 1

    replay = native(lambda x: 1 / x + 1, np.ones(3))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        replay(np.zeros(3))
    with pytest.raises(FloatingPointError):
        native(asks, np.ones(3))(np.zeros(3))


def test_gathers_wrap_negative_indices_and_check_the_rest():
    def function(table, rows, columns, log):
        log += 1
        picked = table[rows] * 2 + 1, table[rows, columns] + 1, table[:, columns].sum(0)
        log += 1
        return picked

    table, indices = whole_numbers(6, 9), np.resize([0, -1, 5, -6], 41)
    replay = check(function, table, indices, indices.astype("i1"), np.zeros(2))
    assert "table[" not in replay.source
    for bad in (6, -7, 2**62):
        assert_replays(replay, function, table, np.append(indices, bad), np.zeros(42, "i1"), np.zeros(2))
    assert_replays(replay, function, table, indices[:0], np.zeros(0, "i1"), np.zeros(2))


@pytest.mark.parametrize("order", "CF")
def test_a_layout_that_can_be_seen_is_numpys(order):
    def written(x):
        y = x * 2 + 1
        y.reshape(-1)[0] = -1
        return y

    def read(x):
        return (x.T * 2 + 1).ravel(order="K")

    for function in (written, read):
        assert_replays(native(function, np.ones((2, 3))), function, whole_numbers(4, 5).copy(order))


@pytest.mark.parametrize(
    "use",
    [
        lambda y: np.random.default_rng(0).random(out=y),
        lambda y: np.random.default_rng(0).permuted(y) + 1,
        lambda y: (np.median(y, overwrite_input=True), y),
        lambda y: np.dot(y + 1, y + 2, out=y),
        lambda y: np.asarray(y, order="F", copy=False) + 1,
        lambda y: np.asarray(y + y.T.copy().T, order="F", copy=np.False_) + 1,
    ],
)
def test_a_call_that_goes_by_layout_gets_numpys(use):
    def function(x):
        y = np.empty_like(x)
        y[...] = x
        return use(y)

    check(function, whole_numbers(4, 4).T)


@pytest.mark.parametrize("product", [lambda y: np.dot(y, 2), lambda y: y[..., None] @ np.ones(1, int)])
def test_only_a_product_of_two_matrices_is_always_in_c_order(product):
    def function(x, y):
        return product(x.T * 2 + y).ravel("K")

    check(function, whole_numbers(3, 5, dtype="i8"), whole_numbers(5, 3, dtype="i8"))


def test_a_mask_that_overlaps_its_target_is_read_as_numpy_reads_it():
    def function(x):
        flags = x > -5
        flags[flags[::-1]] = False
        return flags

    check(function, whole_numbers(40))


def test_an_array_that_a_library_locks_is_not_reused():
    def function(x):
        window = x * x + 1
        power = scipy.signal.welch(x, window=window)[1].cumsum()
        return power, window * 2 + 1

    assert native(function, np.ones(8))(np.ones(8))[1].flags.writeable


@pytest.mark.parametrize(
    "view",
    [
        lambda x, n: x[n[1, ...] :],
        lambda x, n: x.transpose(n),
        lambda x, n: np.flip(x, np.zeros(1, int)),
        lambda x, n: np.broadcast_to(x, x.shape, subok=n[0] > 0),
    ],
)
def test_a_view_reads_its_bounds_and_axes_when_it_is_taken(view):
    def function(x, n):
        taken = view(x, n)
        n[...] = n[::-1]
        return taken

    check(function, whole_numbers(3, 5), np.arange(2))


def test_equal_results_do_not_share_memory():
    first, second = native(lambda x: (x * 2 + 1, x * 2 + 1), np.ones(3))(np.ones(3))
    assert not np.shares_memory(first, second)


def test_many_threads_may_call_one_graph():
    def function(x):
        shifted = np.floor(x / 2) - x.max(-1, keepdims=True)
        return shifted + shifted.sum(-1, keepdims=True)

    replay, results = native(function, np.ones((2, 2))), {}

    def run(seed):
        results[seed] = [replay(whole_numbers(300, 500, seed=seed)) for _ in range(5)]

    threads = [threading.Thread(target=run, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for seed in range(4):
        assert_identical(results[seed], [function(whole_numbers(300, 500, seed=seed))] * 5)


def test_an_index_that_is_never_used_is_never_followed():
    def function(table, indices, count):
        repeated = np.broadcast_to(indices[:, None], (len(indices), count))
        return (table[repeated] * 2).sum(1)

    replay = check(function, whole_numbers(5), np.array([1, 2]), 2)
    assert "table[" not in replay.source
    assert_replays(replay, function, whole_numbers(5), np.array([1, 2**40]), 0)


def test_a_single_index_is_checked_beside_an_empty_array():
    def function(table, row, columns):
        return table[row, columns] * 2 + 1

    replay = check(function, whole_numbers(5, 4), np.int64(1), np.array([1, 2]))
    assert_replays(replay, function, whole_numbers(5, 4), np.int64(9), np.array([], int))


@pytest.mark.parametrize("start", [-(10**30), -(2**63) - 9, -(2**61), 2**61, 10**30])
@pytest.mark.parametrize("step", [1, -1])
def test_a_slice_may_start_far_outside_its_array(start, step):
    def function(x, stop):
        spaced = x[::8]
        return x[start:stop:step] * 2 + 1, *(np.sort(spaced[start + n :: step] * 2 + 1) for n in (0, 1))

    check(function, whole_numbers(20), 3)


def test_a_scalar_can_be_taken_from():
    check(lambda x, indices: np.take(x.max(), indices, axis=-1) * 2, whole_numbers(5), np.array([0, -1]))


def test_zeros_stay_in_c_order():
    def function(x):
        total = np.zeros(x.shape)
        total += x * 2
        return total

    x = whole_numbers(4, 5).copy("F")
    assert native(function, x)(x).flags.c_contiguous


@pytest.mark.parametrize("order", "CF")
def test_a_custom_op_gets_the_layout_that_numpy_gives(order):
    @st.custom_op("tests.native.in_memory_order", infer=lambda x: x)
    def in_memory_order(x):
        return x.ravel("K").reshape(x.shape).copy()

    def function(x):
        return in_memory_order(x * 2 + x.T), in_memory_order(x.T * 2 + 1)

    check(function, whole_numbers(4, 4).copy(order))


def test_an_array_that_a_custom_op_keeps_is_not_reused():
    kept = []

    @st.custom_op("tests.native.remember", infer=lambda x: None)
    def remember(x):
        kept.append(x)

    def function(x):
        square = x @ x
        remember(square)
        return square * 2 + 1

    x = whole_numbers(4, 4)
    native(function, x)(x)
    assert_identical(kept[-1], x @ x)


def test_a_read_is_not_moved_past_a_custom_op_that_refills_its_result():
    output = np.zeros(9)

    @st.custom_op("tests.native.negate_into_buffer", infer=lambda x: x)
    def negate(x):
        return np.negative(x, out=output)

    def function(x, y):
        first = negate(x)
        before = first * 2
        return negate(y) + before + first * 2

    def listed(rows):
        return np.array([negate(row) for row in rows])

    def written_through_the_result(x):
        result = negate(x)
        before = output * 2
        result += 1
        return before + 1, output * 2 + 1

    def written_through_the_buffer(x):
        result = negate(x)
        before = result * 2
        output[:] = result[::-1] * 2 + 1
        return before + 1, result * 2 + 1

    check(function, whole_numbers(9), whole_numbers(9, seed=1))
    check(written_through_the_buffer, whole_numbers(9))
    check(listed, whole_numbers(4, 9))
    check(written_through_the_result, whole_numbers(9))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_forked_during_a_compilation_can_run_the_kernel(small_is_large, monkeypatch):
    started, forking, render = threading.Event(), threading.Event(), dispatch.render

    def render_slowly(*arguments):
        started.set()
        forking.wait()
        return render(*arguments)

    monkeypatch.setattr(dispatch, "render", render_slowly)
    x = whole_numbers(5000)
    replay = native(lambda x: x * 2 + 1, x)
    thread = threading.Thread(target=replay, args=(x,))
    thread.start()
    started.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_identical(replay(x), x * 2 + 1))
    forking.set()
    child.start()
    thread.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_an_operator_takes_over_a_temporary_as_in_numpy():
    replay = check(lambda a, v: a @ v + 1, np.ones((9, 4)), np.ones(4))
    assert launches(replay) and "v3 = v2 if " in replay.source
