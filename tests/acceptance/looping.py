"""Functions with Python loops, which both the scenarios here and the tests of portability run."""

import numpy as np


def heat(u, steps, dt):
    t = 0.0
    for _ in range(steps):
        old = u.copy()
        u[1:-1] += dt * (old[2:] - 2 * old[1:-1] + old[:-2])
        t += dt
    return t


def newton(a):
    x, turns = a.copy(), 0
    while np.abs(x * x - a).max() > 1e-6:
        x = (x + a / x) / 2
        turns += 1
    return x, turns


def peeled_sum(x):
    total = 0
    for i in range(len(x)):
        total = total + x[i]
    return total
