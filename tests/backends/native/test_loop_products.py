"""A matrix product in a whole loop is made by a kernel, by NumPy's inner loop, or through Python."""

import warnings

import numpy as np
import pytest

import symtrace as st
from symtrace.backends.native.loops import running, variants
from tests.backends.native.support import LAYOUTS, assert_replays, fenced, native, whole_numbers

SIZES = [
    (3, 3, 3),
    (8, 8, 8),
    (40, 10, 23),
    (200, 200, 1),
    (1, 90, 70),
    (50, 1, 50),
    (1, 600, 1),
    (30, 0, 30),
]


def products(a, b, out):
    for i in range(len(out)):
        out[i] = a @ b
        a[:1] += 1


def operands(rows, terms, columns, dtype="f8"):
    a, b = whole_numbers(rows, terms, dtype=dtype), whole_numbers(terms, columns, dtype=dtype, seed=1)
    if a.dtype.kind == "c":
        a, b = a + 1j * a[::-1], b - 1j * b[::-1]
    return a, b, np.zeros((2, rows, columns), dtype)


@pytest.fixture
def trips(monkeypatch):
    """The work that has been handed to Python."""
    passed, compute = [], running._Compiled._compute
    monkeypatch.setattr(running._Compiled, "_compute", lambda *args: passed.append(compute(*args)))
    monkeypatch.setattr(running, "resumer", lambda *_: pytest.fail("the loop left machine code"))
    return passed


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16", "i4"])
def test_each_size_is_right_with_no_trip_through_python(dtype, trips):
    replay = native(products, *operands(3, 4, 5, dtype))
    for sizes in SIZES:
        a, b, out = operands(*sizes, dtype)
        assert_replays(replay, products, fenced(a, True), fenced(b, True), out, zero_signs=False)
    assert not trips


def misaligned(x):
    copy = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def test_each_layout_is_right():
    replay = native(products, *operands(3, 4, 5))
    others = misaligned, lambda x: x[::-1], lambda x: np.hstack([x, x])[:, : x.shape[1]]
    for layout in *LAYOUTS, *others:
        for sizes in SIZES:
            a, b, out = operands(*sizes)
            assert_replays(replay, products, layout(a), layout(b), out, zero_signs=False)
    a, b, out = operands(20, 20, 20)
    assert_replays(replay, products, a, np.broadcast_to(b[0], b.shape), out, zero_signs=False)


@pytest.mark.parametrize("sizes", [(64, 64, 64), (200, 200, 1), (40, 10, 40)])
def test_a_middling_product_is_made_by_blas(sizes, trips):
    """Its bits show that. A kernel would take up to twenty times as long."""
    rng = np.random.default_rng(0)
    a, b, out = (rng.normal(size=x.shape) for x in operands(*sizes))
    want = a @ b
    native(products, a, b, out)(a, b, out)
    np.testing.assert_array_equal(out[0], want)
    assert not trips


@pytest.mark.parametrize("is_fixed", [True, False])
def test_many_narrow_rows_go_through_python_unless_their_length_is_fixed(trips, monkeypatch, is_fixed):
    monkeypatch.setattr(variants, "FEWEST_ROWS", 32 if is_fixed else 10_000)
    a, out = whole_numbers(8000, 3), np.zeros((2, 8000))
    replay = native(products, a[:50].copy(), whole_numbers(3), out[:, :50].copy())
    assert_replays(replay, products, a[:50].copy(), whole_numbers(3), out[:, :50].copy(), zero_signs=False)
    assert not trips
    assert_replays(replay, products, a, whole_numbers(3), out, zero_signs=False)
    assert len(trips) == (0 if is_fixed else 2)


def test_an_overflow_is_reported_only_where_it_counts():
    a, b, out = operands(16, 16, 16)
    fast = st.jit(products)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(RuntimeWarning, match="overflow"):
            fast(a * 1e200, b * 1e200, out)
        with np.errstate(all="ignore"):
            fast(a * 1e200, b * 1e200, out)
        assert not np.isfinite(out).all()
        assert np.add(1.0, 1.0) == 2
