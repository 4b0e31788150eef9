"""A new shape compiles nothing. A new layout, or a large problem with a short last axis, may."""

import itertools
import weakref

import numpy as np
import pytest

from symtrace.backends.native import dispatch
from tests.backends.native.support import assert_replays, check, function_of, launches, native, whole_numbers


@pytest.fixture
def compilations(monkeypatch):
    texts, compile_module = [], dispatch.compile_module
    monkeypatch.setattr(dispatch, "_compiled", weakref.WeakValueDictionary())
    monkeypatch.setattr(dispatch, "compile_module", lambda text: texts.append(text) or compile_module(text))
    return texts


def centred(x, bias):
    return x * 2 - x.sum(-1, keepdims=True) + bias


def run(replay, x):
    assert_replays(replay, centred, x, whole_numbers(x.shape[-1]))


@pytest.mark.parametrize("first", [(0, 0), (1, 1), (7, 3), (200, 300)], ids=str)
def test_new_shapes_compile_nothing(first, compilations):
    replay = native(centred, np.ones((2, 5)), np.ones(5))
    for shape in [first, *itertools.product([0, 1, 2, 3, 50], repeat=2), (3, 9000), (9000, 17)]:
        run(replay, whole_numbers(*shape))
    assert len(compilations) == 1


def test_a_short_last_axis_adds_one_variant(compilations):
    replay = native(centred, np.ones((2, 5)), np.ones(5))
    for shape in [(9, 9), (9000, 3), (20_001, 3), (5, 3), (9000, 19)]:
        run(replay, whole_numbers(*shape))
    assert len(compilations) == 2


def test_a_large_packed_array_does_not_settle_for_the_strided_variant(compilations):
    replay = native(centred, np.ones((2, 5)), np.ones(5))
    x = whole_numbers(200, 300)
    for array, count in [(x[:, ::2], 1), (x[:3, :40].copy(), 1), (x, 2), (x[::-1, ::3], 2)]:
        run(replay, array)
        assert len(compilations) == count


def test_the_number_of_variants_is_bounded(compilations, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_VARIANTS", 3)
    replay = native(centred, np.ones((2, 2, 5)), np.ones(5))
    for axes in itertools.permutations(range(3)):
        run(replay, whole_numbers(30, 31, 32).transpose(axes))
    assert len(compilations) == 3


def test_graphs_share_equal_kernels(compilations):
    replays = [native(centred, np.ones((2, 5)), np.ones(5)) for _ in range(2)]
    for replay in replays:
        run(replay, whole_numbers(4, 6))
    assert len(compilations) == 1


def test_narrow_rows_share_one_variant(compilations):
    replay = native(centred, np.ones((2, 5)), np.ones(5))
    for shape in [(9001, 5), (9000, 16), (9003, 11), (3, 40), (0, 0), (1, 1)]:
        run(replay, whole_numbers(*shape))
    assert len(compilations) == 1


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize(
    "finish", [lambda d: d, lambda d: d.argmin(-1), lambda d: d - d.min(-1, keepdims=True)], ids=range(3)
)
def test_pairs_of_rows(finish, dtype, compilations):
    def function(a, b):
        return finish(abs(a[:, None] - b).sum(-1))

    replay = native(function, np.ones((2, 3), dtype), np.ones((4, 3), dtype))
    for n, m, k in [(100, 20, 33), (37, 50, 70), (3, 2, 1), (0, 2, 3), (2, 1, 0)]:
        assert_replays(replay, function, whole_numbers(n, k, dtype=dtype), whole_numbers(m, k, dtype=dtype))
    assert len(compilations) == 1
    assert_replays(replay, function, whole_numbers(2, 33, dtype=dtype), whole_numbers(900, 33, dtype=dtype))
    assert len(compilations) == 2


def test_many_short_axes_do_not_multiply_the_code(compilations):
    def function(x):
        y = x.reshape((4,) * 8) * 2
        for _ in list(range(7)):
            y = abs(y.sum(-1)) - 1
        return y

    assert_replays(native(function, np.ones(4**8)), function, whole_numbers(4**8))
    assert max(text.count("\n") for text in compilations) < 5000


@pytest.mark.parametrize(
    "line",
    [
        "np.clip((a.astype('f4') / 255 - b) / (b + 0.5), -2, 2)",
        "np.where(a > b, np.sqrt(abs(a)), np.minimum(a / b, 0))",
        "a[:, ::-1] * b - a",
        "a * a[:, :1] + np.exp2(b)",
        "(a * b).astype('u1') + (a > 0)",
    ],
)
@pytest.mark.parametrize("width", [2, 3, 4])
@pytest.mark.usefixtures("small_is_large")
def test_a_formula_on_short_rows_keeps_each_to_its_column(line, width):
    function, _ = function_of(line)
    check(function, abs(whole_numbers(333, width, dtype="i2")), np.arange(width, dtype="f4"))


@pytest.mark.parametrize(("side", "kernels"), [(50, 2), (1500, 1)])
def test_a_stencil_of_a_stencil_is_one_kernel_beyond_the_cache(side, kernels):
    def laplacian(u):
        return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]

    def biharmonic(u):
        return laplacian(laplacian(u))

    replay = check(biharmonic, np.random.default_rng(0).random((side, side)))
    assert len(launches(replay)) == kernels
    assert_replays(replay, biharmonic, whole_numbers(9, 31))
