"""Programs to differentiate in their first argument, and how to make their arguments at any scale."""

import itertools

import numpy as np


def logistic_regression(w, x, y):
    z = x @ w
    return np.mean(np.logaddexp(0, z) - y * z) + 1e-3 * w @ w


def classifier(params, x, labels):
    for layer in params[:-1]:
        x = np.tanh(x @ layer["w"] + layer["b"])
    logits = x @ params[-1]["w"] + params[-1]["b"]
    logits -= logits.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(x)), labels])


def pair_energy(position):
    distance = np.sqrt(((position[:, None] - position[None, :]) ** 2).sum(axis=-1))
    np.fill_diagonal(distance, np.inf)
    return np.sum(1 / (1 + distance))


def heat_misfit(conductivity, observed, steps):
    u = np.ones_like(observed)
    u[0] = 2
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += conductivity[1:-1, 1:-1] * (around - 4 * u[1:-1, 1:-1])
    return np.mean((u - observed) ** 2)


def garch_likelihood(theta, returns):
    variance, total = np.empty(len(returns)), 0.0
    variance[0] = returns.var()
    for t in range(1, len(returns)):
        shock = theta[1] if returns[t - 1] > 0 else theta[1] + theta[3]
        variance[t] = theta[0] + shock * returns[t - 1] ** 2 + float(theta[2]) * variance[t - 1]
        total += np.log(variance[t]) + returns[t] ** 2 / variance[t]
    return total / len(returns)


def gaussian_process(theta, x, y):
    k = theta[0] * np.exp(-((x[:, None] - x) ** 2) / theta[1]) + theta[2] * np.eye(len(x))
    factor = np.linalg.cholesky(k)
    z = np.linalg.solve(factor, y)
    return 0.5 * z @ z + np.log(np.diag(factor)).sum()


def spectral_fit(phase, target):
    power = np.abs(np.fft.fft2(np.exp(1j * phase))) ** 2 / phase.size
    bright = target > 0.5
    return np.mean((power[bright] - target[bright]) ** 2)


def fixed_point(a, x):
    while np.abs(np.cos(a * x) - x).max() > 1e-13:
        x = np.cos(a * x)
    return x.sum()


def _layers(rng, *widths):
    shapes = itertools.pairwise(widths)
    return [{"w": rng.normal(size=(n, m)) / n**0.5, "b": rng.normal(size=m)} for n, m in shapes]


ARGUMENTS = {
    logistic_regression: lambda r, n: (r.normal(size=20), r.normal(size=(n(1e5), 20)), r.random(n(1e5))),
    classifier: lambda r, n: (
        _layers(r, 64, 128, 128, 10),
        r.normal(size=(n(2000), 64)),
        r.integers(0, 10, n(2000)),
    ),
    pair_energy: lambda r, n: (r.normal(size=(n(1000), 3)),),
    heat_misfit: lambda r, n: (*r.random((2, n(128), n(128))) / 5, n(200)),
    garch_likelihood: lambda r, n: (np.array([0.1, 0.05, 0.8, 0.05]), r.normal(size=n(1e5))),
    gaussian_process: lambda r, n: (np.array([1.0, 0.5, 0.1]), *r.normal(size=(2, n(500)))),
    spectral_fit: lambda r, n: tuple(r.random((2, n(512), n(512)))),
    fixed_point: lambda r, n: tuple(r.random((2, n(1e4)))),
}


def arguments(function, scale):
    return ARGUMENTS[function](np.random.default_rng(0), lambda size: int(size * scale))
