"""Scans and scatters give NumPy's bits, since they keep its order."""

import numpy as np
import pytest

from tests.backends.native.support import check, check_line, launches

SIZES = [(5, 37), (1, 1), (40, 3), (3, 0), (70, 150)]


def argument(name, size):
    rng = np.random.default_rng([ord(name), *size])
    return rng.integers(-size[0], size[0], size[1]) if name == "i" else rng.normal(size=size)


@pytest.mark.parametrize(
    "line",
    [
        "np.cumsum(a * 2, 1) + 1",
        "np.cumsum(a, axis=0, dtype='f4')",
        "a[0].cumsum() - a[0]",
        "np.cumsum(-abs(a) * 0, -1)",
        "np.cumprod(1 + a, axis=1) / np.maximum.accumulate(np.cumprod(1 + a, axis=1), axis=1)",
        "np.minimum.accumulate(np.where(a > 2, np.nan, a)).max(0)",
        "np.cumsum(a > 0, 1) * np.logical_or.accumulate(a > 1, 1)",
        "np.add.accumulate((a * 90).astype('i1'), 1)[:, ::-1] + 1",
        "np.nancumsum(np.where(a > 1, np.nan, a), 1)",
        "np.cumsum(np.broadcast_to(a[0], a.shape), 1) + np.cumsum(a + 1j, 0)",
        "np.cumsum(a[:, None] - a, 1)",
    ],
)
@pytest.mark.usefixtures("small_is_large")
def test_a_scan(line):
    check_line(line, argument, SIZES, without=["cumsum", "cumprod", "accumulate"])


@pytest.mark.parametrize(
    "line",
    [
        "np.add.at(a[:, 0], i + 0, i / 7); a",
        "x = np.zeros(len(a)); np.add.at(x, i % len(a), np.sqrt(abs(i)) + 0.1); x",
        "np.add.at(a, i // 2, a[0].copy() * i[:, None]); a",
        "np.maximum.at(a[:, 0], -i // 2, i * 0.1); np.subtract.at(a.T, (slice(None), i // 2), i + 1); a",
        "a[i // 2, 0 * i] = i * 1.5; a",
        "a[i // 2] = i[:, None] * 2; a",
        "a[i] += 1; a",
        "a[i * 3] = i[:, None] + 1; a",
        "x = a[:, 0] * 1j; np.add.at(x, i // 2, i * 0.3); x",
        "x = a[:, 0]; np.add.at(x, i // 2, x[i] * 2); a",
        "j = i.copy(); j[abs(j) % len(j)] = j + 1; j",
    ],
)
@pytest.mark.usefixtures("small_is_large")
def test_a_scatter(line):
    check_line(line, argument, [size for size in SIZES if all(size)], without=["at_"])


def test_scans_and_what_reads_them_are_one_kernel():
    def drawdown(returns):
        wealth = np.cumprod(1 + returns, axis=1)
        return np.min(wealth / np.maximum.accumulate(wealth, axis=1) - 1, axis=1)

    assert len(launches(check(drawdown, argument("a", (40, 50)) / 100))) == 1


def test_both_run_inside_a_compiled_loop():
    def spread(x, places, count):
        for step in range(count):
            np.add.at(x, (places + step) % len(x), np.cumsum(x)[places] / 9)
        return x

    assert "call " not in check(spread, np.arange(9.0), np.array([1, 1, 8, -2]), 5).source
