"""The everyday programs as the loops that a user of Numba would write."""

import numpy as np
from numba import prange


def max_drawdown(returns):
    worst = np.zeros(len(returns))
    for i in prange(len(returns)):
        wealth, peak, lowest = 1.0, -np.inf, np.inf
        for r in returns[i]:
            wealth *= 1 + r
            peak = max(peak, wealth)
            lowest = min(lowest, wealth / peak - 1)
        worst[i] = lowest
    return worst


def deposit_charge(position, weight, cells):
    density = np.zeros(cells)
    for i in range(len(position)):
        left = int(np.floor(position[i] * cells))
        fraction = position[i] * cells - left
        density[left % cells] += weight[i] * (1 - fraction)
        density[(left + 1) % cells] += weight[i] * fraction
    return density


def srgb_to_linear(c):
    flat, single = c.ravel(), np.float32
    out = np.empty_like(flat)
    for i in prange(len(flat)):
        if flat[i] > single(0.04045):
            out[i] = ((flat[i] + single(0.055)) / single(1.055)) ** single(2.4)
        else:
            out[i] = flat[i] / single(12.92)
    return out.reshape(c.shape)


def periodic_wave(u, previous, c2):
    (n, m), out = u.shape, np.empty_like(u)
    for i in prange(n):
        above, below = u[np.int64(i) - 1], u[(np.int64(i) + 1) % n]
        for j in range(m):
            around = above[j] + below[j] + u[i, j - 1] + u[i, j + 1 if j + 1 < m else 0]
            out[i, j] = 2 * u[i, j] - previous[i, j] + c2 * (around - 4 * u[i, j])
    return out


def transform_covariances(rotation, covariance):
    (count, size, _), out = rotation.shape, np.zeros_like(rotation)
    for n in prange(count):
        for i in range(size):
            for k in range(size):
                left = 0.0
                for j in range(size):
                    left += rotation[n, i, j] * covariance[n, j, k]
                for j in range(size):
                    out[n, i, j] += left * rotation[n, j, k]
    return out


def max_pool(x):
    n, h, w, c = x.shape
    out = np.empty((n, h // 2, w // 2, c), x.dtype)
    for image in prange(n):
        t = np.tanh(x[image])
        out[image] = np.maximum(
            np.maximum(t[::2, ::2], t[::2, 1::2]), np.maximum(t[1::2, ::2], t[1::2, 1::2])
        )
    return out


def standardize_with_gaps(x):
    out = np.empty_like(x)
    for j in prange(x.shape[1]):
        column = x[:, j].copy()
        out[:, j] = (column - np.nanmean(column)) / np.nanstd(column)
    return out


def nearest_neighbours(distances):
    out = np.empty(len(distances), distances.dtype)
    for i in prange(len(distances)):
        out[i] = np.partition(distances[i], 4)[:5].mean()
    return out


def escape_counts(re, im, limit):
    counts = np.zeros((len(im), len(re)), np.int64)
    for i in prange(len(im)):
        for j in range(len(re)):
            x = y = 0.0
            n = 0
            while n < limit and x * x + y * y <= 4:
                x, y = x * x - y * y + re[j], 2 * x * y + im[i]
                n += 1
            counts[i, j] = n
    return counts


def quantized_matvec(weights, scales, x):
    out = np.empty(len(weights), np.float32)
    for i in prange(len(weights)):
        total = np.float32(0)
        for j in range(len(x)):
            total += np.float32(weights[i, j]) * scales[i] * x[j]
        out[i] = total
    return out
