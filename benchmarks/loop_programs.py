"""Programs whose time goes into Python loops. Each has arguments at a full size and at a small one."""

import numpy as np


def jacobi(u, source, sweeps):
    new = u.copy()
    for _ in range(sweeps):
        new[1:-1, 1:-1] = 0.25 * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - source[1:-1, 1:-1]
        )
        u, new = new, u
    return u


def gauss_seidel(u, source, sweeps):
    rows, columns = u.shape
    for _ in range(sweeps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                u[i, j] = 0.25 * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1] - source[i, j])
    return u


def cholesky(matrix):
    a = matrix.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return a


def moving_average(x, alpha):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] = alpha * x[i] + (1 - alpha) * y[i - 1]
    return y


def rnn(xs, w):
    h, out = np.zeros(len(w)), np.empty_like(xs)
    for t, x in enumerate(xs):
        h = np.tanh(x + w @ h / len(w))
        out[t] = h
    return out


def grids(rng, n, sweeps):
    return rng.random((n, n)), rng.random((n, n)) / n, sweeps


def positive_definite(rng, n):
    factor = rng.random((n, n))
    return (factor @ factor.T + n * np.eye(n),)


def sequence(rng, steps, width):
    return rng.standard_normal((steps, width)), rng.standard_normal((width, width))


# A function's name, to what makes its arguments, and the full and the small sizes to make them from.
# The solver is in examples/.
PROGRAMS = {
    "cavity_flow": (lambda _, n, steps: (n, steps, 0.001, 0.1, 50), (41, 700), (12, 9)),
    "jacobi": (grids, (128, 500), (17, 5)),
    "gauss_seidel": (grids, (100, 20), (17, 5)),
    "cholesky": (positive_definite, (200,), (13,)),
    "moving_average": (lambda rng, n: (rng.random(n), 0.3), (200_000,), (70,)),
    "rnn": (sequence, (2000, 32), (11, 5)),
}
