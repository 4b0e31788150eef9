"""Whole programs, written the way people write NumPy."""

import math

import numpy as np
from scipy import special
from scipy.spatial import distance

import symtrace as st
from tests.scenarios import r, scenario


@scenario(graphs=1)
def test_log_mel_features():
    def f(signal, filters, frame, hop):
        signal = np.append(signal[0], signal[1:] - 0.97 * signal[:-1])
        count = 1 + math.ceil((len(signal) - frame) / hop)
        signal = np.pad(signal, (0, (count - 1) * hop + frame - len(signal)))
        frames = signal[np.arange(count)[:, None] * hop + np.arange(frame)] * np.hamming(frame)
        power = np.abs(np.fft.rfft(frames)) ** 2 / frame
        return np.log(np.maximum(power @ np.abs(filters), np.finfo(float).eps))

    return f, [
        (r(4000), r(201, 26), 400, 160),
        (r(977), r(129, 10), 256, 100),
        (r(16000), r(201, 26), 400, 160),
    ]


@scenario(graphs=1)
def test_kalman_step():
    def f(mean, cov, seen, move, observe, noise):
        mean, cov = move @ mean, move @ cov @ move.T + noise * np.eye(len(mean))
        gain = np.linalg.solve(observe @ cov @ observe.T + np.eye(len(seen)), observe @ cov).T
        return mean + gain @ (seen - observe @ mean), cov - gain @ observe @ cov

    return f, [(r(n), np.eye(n), r(m), r(n, n), r(m, n), 0.1 * m) for n, m in [(4, 2), (6, 3), (2, 1)]]


@scenario(graphs=1)
def test_box_overlap():
    def f(a, b):
        a, b = np.asarray(a, dtype=np.float32), np.asarray(b, dtype=np.float32)
        low, high = np.maximum(a[:, None, :2], b[:, :2]), np.minimum(a[:, None, 2:4], b[:, 2:4])
        shared = np.prod(np.clip(high - low, 0, None), axis=2)
        area = [np.abs((x[:, 2] - x[:, 0]) * (x[:, 3] - x[:, 1])) for x in (a, b)]
        return shared / (area[0][:, None] + area[1] + 1)

    return f, [(r(n, 4), r(m, 4)) for n, m in [(5, 7), (1, 3), (0, 2), (40, 40)]]


@scenario(graphs=1)
def test_softmax_regression_step():
    def f(w, x, labels, lr):
        n = x.shape[0]
        logits = np.einsum("nd,dk->nk", x, w)
        p = np.exp(logits - logits.max(axis=1, keepdims=True))
        p /= p.sum(axis=1, keepdims=True)
        loss = -np.log(p[np.arange(n), labels]).mean()
        p[range(n), labels] -= 1
        w -= lr * x.T.dot(p) / n
        return loss

    return f, [(r(6, 3), r(n, 6), np.arange(n) % 3, 0.5 / n) for n in (8, 32, 1)]


@scenario(graphs=3)
def test_decoding_with_a_cache():
    class Attention:
        def __init__(self):
            self.w, self.keys, self.used = r(8, 8), np.zeros((64, 8)), 0

        def step(self, x):
            end = self.used + len(x)
            self.keys[self.used : end] = x @ self.w
            self.used = end
            scores = x @ self.keys[:end].T / math.sqrt(x.shape[-1])
            if len(x) > 1:
                scores = scores + np.triu(np.full((len(x), end), -1e9), k=end - len(x) + 1)
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            return weights / weights.sum(-1, keepdims=True) @ self.keys[:end]

    layer = Attention()
    return layer.step, [(r(5, 8),), *[(r(1, 8) * k,) for k in range(1, 30)], lambda: (layer.used, layer.keys)]


@scenario(graphs=1)
def test_convolution_by_windows():
    def f(image, kernel):
        k = kernel.shape[0]
        padded = np.pad(image, k // 2, mode="edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, (k, k))
        return np.tensordot(windows, kernel, axes=2)[::2, ::2]

    return f, [(r(9, 12), r(3, 3)), (r(20, 7), r(5, 5))]


@scenario(graphs=1)
def test_portfolio_statistics():
    def f(prices):
        returns = np.diff(np.log(np.abs(prices) + 1), axis=0)
        wealth = np.cumprod(1 + returns, axis=0)
        drawdown = np.min(wealth - np.maximum.accumulate(wealth, axis=0), axis=0)
        sharpe = np.nanmean(returns, axis=0) / returns.std(axis=0, ddof=1) * np.sqrt(252)
        return {"drawdown": drawdown, "sharpe": sharpe, "tail": np.percentile(returns, 5, axis=0)}

    return f, [(r(30, 4),), (r(200, 2),)]


@scenario(graphs=2)
def test_a_loop_over_a_dimension():
    def f(lower, b):
        x = np.zeros_like(b)
        for i in range(len(b)):
            x[i] = (b[i] - lower[i, :i] @ x[:i]) / (10 + lower[i, i])
        return x

    return f, [(r(6, 6), r(6)), (r(60, 60), r(60)), (r(6, 6) * 2, r(6))]


@scenario(graphs=1)
def test_bilinear_resize():
    def f(image, height, width):
        rows, columns = image.shape
        y, x = np.linspace(0, rows - 1, height), np.linspace(0, columns - 1, width)
        top, left = np.floor(y).astype(int), np.floor(x).astype(int)
        bottom, right = np.minimum(top + 1, rows - 1), np.clip(left + 1, 0, columns - 1)
        down, across = (y - top)[:, None], x - left
        upper = image[np.ix_(top, left)] * (1 - across) + image[top][:, right] * across
        lower = image[np.ix_(bottom, left)] * (1 - across) + image[bottom][:, right] * across
        return upper * (1 - down) + lower * down

    return f, [(r(6, 5), 4, 12), (r(1, 4), 3, 1), (r(9, 9), 0, 2)]


@scenario(graphs=1)
def test_nucleus_sampling():
    rng = np.random.default_rng(0)

    def f(logits, mass):
        p = special.softmax(logits)
        order = p.argsort()[::-1]
        kept = order[: np.searchsorted(p[order].cumsum(), mass) + 1]
        return rng.choice(kept, p=p[kept] / p[kept].sum())

    return f, [(r(20), 0.9), (r(1), 0.5), (r(300), 0.3), rng.random]


@scenario(graphs=1)
def test_k_means_step():
    def f(points, centres):
        labels = distance.cdist(points, centres).argmin(axis=1)
        sums = np.zeros_like(centres)
        np.add.at(sums, labels, points)
        return sums / np.maximum(np.bincount(labels, minlength=len(centres)), 1)[:, None], labels

    return f, [(r(n, d), r(k, d)) for n, d, k in [(20, 3, 4), (1, 2, 3), (0, 2, 2), (7, 1, 1)]]


@scenario(graphs=1)
def test_breadth_first_search():
    def f(edges, source):
        def spread(carry):
            seen, frontier, depth = carry
            reached = edges[frontier].any(axis=0) & ~seen
            return seen | reached, reached, depth + 1

        start = np.arange(len(edges)) == source
        return st.while_loop(lambda carry: carry[1].any(), spread, (start, start.copy(), 0))

    return f, [(r(n, n) > 0.8, n // 2) for n in (6, 15, 1, 0)]
