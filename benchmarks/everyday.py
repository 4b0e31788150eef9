"""Fourteen NumPy programs, one for each kind of everyday work that is not a chain of ufuncs.

The form is that of `workloads.py`.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def max_drawdown(returns):  # scans
    wealth = np.cumprod(1 + returns, axis=1)
    return np.min(wealth / np.maximum.accumulate(wealth, axis=1) - 1, axis=1)


def deposit_charge(position, weight, cells):  # scatters
    left = np.floor(position * cells).astype(np.int64)
    fraction = position * cells - left
    density = np.zeros(cells)
    np.add.at(density, left % cells, weight * (1 - fraction))
    np.add.at(density, (left + 1) % cells, weight * fraction)
    return density


def srgb_to_linear(c):  # masked reads and writes
    out = c / 12.92
    high = c > 0.04045
    out[high] = ((c[high] + 0.055) / 1.055) ** 2.4
    return out


def periodic_wave(u, previous, c2):  # roll
    laplacian = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u
    return 2 * u - previous + c2 * laplacian


def nonlinear_phase(psi, potential, dt):  # complex numbers
    return psi * np.exp(-1j * dt * (potential + np.abs(psi) ** 2))


def transform_covariances(rotation, covariance):  # batches of tiny matrices
    return rotation @ covariance @ rotation.transpose(0, 2, 1)


def convolution_layer(image, filters, bias):  # pad, windows and einsum
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2))
    return np.maximum(np.einsum("nhwcij,cijf->nhwf", windows, filters) + bias, 0)


def max_pool(x):  # reshape between loops
    n, h, w, c = x.shape
    return np.tanh(x).reshape(n, h // 2, 2, w // 2, 2, c).max(axis=(2, 4))


def table_lookup(x, knots, values):  # searches
    return np.interp(np.log1p(x), knots, values) * x


def small_mlp(x, w1, b1, w2, b2, w3, b3):  # narrow matrix products, with work before and after them
    return np.tanh(np.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3


def standardize_with_gaps(x):  # the nan reductions
    return (x - np.nanmean(x, axis=0)) / np.nanstd(x, axis=0)


def nearest_neighbours(distances):  # order within rows
    return np.sort(distances, axis=1)[:, :5].mean(axis=1)


def escape_counts(re, im, limit):  # a loop whose turns are independent
    counts = np.zeros((len(im), len(re)), np.int64)
    for i in range(len(im)):
        for j in range(len(re)):
            x = y = 0.0
            n = 0
            while n < limit and x * x + y * y <= 4:
                x, y = x * x - y * y + re[j], 2 * x * y + im[i]
                n += 1
            counts[i, j] = n
    return counts


def quantized_matvec(weights, scales, x):  # casts that feed a product
    return (weights.astype(np.float32) * scales[:, None]) @ x


def _f32(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def _n(size, scale):
    return max(6, int(size * scale))


def _with_gaps(rng, *shape):
    return np.where(rng.random(shape) < 0.05, np.nan, rng.standard_normal(shape))


def _complex(rng, *shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


WORKLOADS = {
    "max_drawdown": (max_drawdown, lambda r, s: (r.normal(0, 0.01, (_n(2000, s), _n(1000, s))),)),
    "deposit_charge": (deposit_charge, lambda r, s: (r.random(_n(1e6, s)), r.random(_n(1e6, s)), _n(512, s))),
    "srgb_to_linear": (
        srgb_to_linear,
        lambda r, s: (r.random((_n(720, s), _n(1280, s), 3), dtype=np.float32) ** 3,),
    ),
    "periodic_wave": (periodic_wave, lambda r, s: (*r.random((2, _n(1200, s), _n(1200, s))), 0.2)),
    "nonlinear_phase": (
        nonlinear_phase,
        lambda r, s: (_complex(r, _n(800, s), 800), r.random((_n(800, s), 800)), 0.01),
    ),
    "transform_covariances": (
        transform_covariances,
        lambda r, s: tuple(r.standard_normal((2, _n(200_000, s), 3, 3))),
    ),
    "convolution_layer": (
        convolution_layer,
        lambda r, s: (_f32(r, _n(8, s), _n(32, s), 32, 16), _f32(r, 16, 3, 3, 32), _f32(r, 32)),
    ),
    "max_pool": (max_pool, lambda r, s: (_f32(r, _n(32, s), 2 * _n(32, s), 64, 32),)),
    "table_lookup": (
        table_lookup,
        lambda r, s: (r.exponential(3, _n(1e6, s)), np.linspace(0, 4, 200), r.random(200)),
    ),
    "small_mlp": (
        small_mlp,
        lambda r, s: (
            _f32(r, _n(100_000, s), 8),
            *(_f32(r, *n) / 4 for n in [(8, 32), (32,), (32, 32), (32,), (32, 4), (4,)]),
        ),
    ),
    "standardize_with_gaps": (
        standardize_with_gaps,
        lambda r, s: (_with_gaps(r, _n(20_000, s), _n(100, s)),),
    ),
    "nearest_neighbours": (
        nearest_neighbours,
        lambda r, s: (r.random((_n(4000, s), _n(1000, s)), dtype=np.float32),),
    ),
    "escape_counts": (
        escape_counts,
        lambda r, s: (np.linspace(-2, 0.5, _n(160, s)), np.linspace(-1, 1, _n(120, s)), 100),
    ),
    "quantized_matvec": (
        quantized_matvec,
        lambda r, s: (
            r.integers(-127, 128, (_n(4096, s), 2048), dtype=np.int8),
            _f32(r, _n(4096, s)),
            _f32(r, 2048),
        ),
    ),
}
