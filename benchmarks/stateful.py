"""Times programs that keep their state in Python objects, against NumPy. Run it with no arguments."""

import copy
import math
import statistics

import numpy as np
from measure import seconds, steady_seconds

import symtrace as st


class Logistic:
    def fit(self, x, y, steps):
        self.w, self.losses = np.zeros(x.shape[1]), []
        for _ in range(steps):
            error = 1 / (1 + np.exp(-x @ self.w)) - y
            self.w -= 0.1 * (error @ x) / len(x)
            self.losses.append(float(error @ error))
        return np.array(self.losses)


class Tracker:
    def __init__(self):
        self.move, self.look = np.eye(4) + np.eye(4, k=2) / 10, np.eye(2, 4)
        self.mean, self.spread = np.zeros(4), np.eye(4)

    def update(self, seen):
        mean, spread = self.move @ self.mean, self.move @ self.spread @ self.move.T + np.eye(4) / 100
        gain = spread @ self.look.T @ np.linalg.inv(self.look @ spread @ self.look.T + np.eye(2))
        self.mean, self.spread = mean + gain @ (seen - self.look @ mean), spread - gain @ self.look @ spread
        return self.mean

    def follow(self, path):
        return np.array([self.update(seen) for seen in path])


def upward_crossings(signal):
    return [i for i in range(1, len(signal)) if signal[i - 1] < 0 <= signal[i]]


def thin_out(points, distance):
    kept, rest = [], np.arange(len(points))
    while rest.size:
        kept.append(rest[0])
        rest = rest[((points[rest] - points[rest[0]]) ** 2).sum(1) > distance**2]
    return kept


def random_walk(rng, steps):
    x, chain = 0.0, []
    for _ in range(steps):
        proposal = x + rng.normal(0, 0.5)
        if rng.random() < math.exp(min(0.0, abs(x) - abs(proposal))):
            x = proposal
        chain.append(x)
    return np.array(chain)


def programs(rng):
    x = rng.normal(size=(200, 5))
    return {
        "a fit that keeps its losses": (Logistic.fit, Logistic(), x, (x[:, 0] > 0) * 1.0, 300),
        "a filter in a comprehension": (Tracker.follow, Tracker(), rng.normal(size=(500, 2))),
        "one step of that filter": (Tracker.update, Tracker(), rng.normal(size=2)),
        "indices picked by a branch": (upward_crossings, rng.normal(size=20_000)),
        "a shrinking set of candidates": (thin_out, rng.random((400, 2)), 0.05),
        "a Metropolis chain": (random_walk, rng, 5000),
    }


def main():
    print("| program | NumPy | speed-up | first call |\n| --- | --- | --- | --- |")
    st.jit(lambda x: np.exp(x) + 1)(np.ones(9))  # loads the tracer and the compiler
    gains = []
    for name, (function, *args) in programs(np.random.default_rng(0)).items():
        fast, own = st.jit(function), copy.deepcopy(args)
        first, result = seconds(fast, *own)
        np.testing.assert_allclose(result, function(*args), rtol=1e-9, atol=1e-12)
        plain = steady_seconds(function, *args)
        gains.append(plain / steady_seconds(fast, *own))
        print(f"| {name} | {plain * 1e3:.3g} ms | {gains[-1]:.1f}x | {first:.2f} s |")
    print(f"| geometric mean | | **{statistics.geometric_mean(gains):.1f}x** | |")


if __name__ == "__main__":
    main()
