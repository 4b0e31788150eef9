"""Functions to differentiate in their first argument. Each takes a vector, a square matrix and a count."""

import cmath
import math

import numpy as np

import symtrace as st

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def arguments(size, count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(0.2, 0.9, size), rng.uniform(-0.5, 0.5, (size, size)), count


@program
def writes_through_views(x, a, n):
    y = x * 2
    tail = y[1:]
    tail *= y[:-1].copy()
    table = np.zeros_like(a)
    table.T[0] = y
    table[::2, 1:] += np.sin(tail)
    table.reshape(-1)[1] = x[0] ** 3
    return (table * a).sum() + y @ y


@program
def writes_to_its_argument(x, a, n):
    x *= x
    a[0] = x
    x += a[1]
    return (a @ x).sum()


@program
def python_floats(x, a, n):
    h, w = float(x[0]), x[1].item()
    t = math.exp(-h) * w**2 / math.hypot(h, w, 1.0) + max(h, w) - abs(h - 2) + math.log(h, 2 + w) + h % 0.3
    z = cmath.exp(1j * h) * complex(w, h)
    return t * math.atan2(h, w) + (a * h).sum() + z.imag + abs(z) + math.fsum([h, w, t]) + int(h * 3)


@program
def carries_a_python_float(x, a, n):
    h, total = float(x[0]), 0.0
    for i in range(n):
        h = 0.5 * math.sin(h) + float(x[i % len(x)])
        total += h * h
    return total


@program
def branches(x, a, n):
    if x.sum() > 0.55 * len(x):
        y = np.exp(x)
        y[0] = y[1] * x[2]
    elif x[0] > x[1]:
        y = a @ x
    else:
        return 0.0
    return (y * y).sum()


@program
def recurrence(x, a, n):
    y = np.empty(n + 2)
    y[:2] = x[:2]
    for t in range(2, n + 2):
        y[t] = np.tanh(x[2] * y[t - 1] - y[t - 2] * x[0])
    return y.sum()


@program
def swapped_buffers(x, a, n):
    u, v = x.copy(), np.zeros_like(x)
    for _ in range(n):
        v[1:-1] = u[1:-1] + 0.2 * x[1:-1] * (u[2:] - 2 * u[1:-1] + u[:-2])
        u, v = v, u
    return (u * u).sum()


@program
def table_of_rows(x, a, n):
    table = a.copy()
    for i in range(1, len(x)):
        row = table[i]
        for j in range(1, len(x)):
            row[j] = min(table[i - 1][j] * x[i], row[j - 1] + x[j]) + table[i - 1][j - 1] * 0.5
    return table[-1][-1] + table.mean()


@program
def triangular(x, a, n):
    matrix, lower = a @ a.T + np.diag(x + 1), np.zeros_like(a)
    for i in range(len(x)):
        for j in range(i + 1):
            rest = matrix[i, j] - lower[i, :j] @ lower[j, :j]
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
    return lower.sum()


@program
def sweeps_that_read_everything(x, a, n):
    y = np.zeros_like(x)
    for _ in range(n):
        for i in range(len(x)):
            y[i] = np.tanh(x[i] - (a[i] * x) @ y)
    return y @ x


@program
def newton_in_each_step(x, a, n):
    y = x[0]
    for i in range(n):
        root, target = 1.0 + x[1], 2 + y
        while abs(root * root - target) > 1e-14:
            root = (root + target / root) / 2
        y = root * x[i % len(x)]
    return y


@program
def until_it_settles(x, a, n):
    y, steps = np.zeros_like(x), 0
    while True:
        new = np.tanh(0.3 * a @ y + x)
        steps += 1
        if np.abs(new - y).max() < 1e-15 or steps > 200:
            break
        y = new
    return new.sum()


@program
def leaves_early(x, a, n):
    total = x[0]
    for i in range(n, 0, -2):
        if i % 3 == 0:
            continue
        total = total * x[i % len(x)] + 1
        if total > 2:
            return total * x[1]
    return total


@program
def keeps_a_history(x, a, n):
    states, energies = [x], []
    for _ in range(n):
        states.append(states[-1] + 0.1 * np.sin(a @ states[-1]))
        energies.append(float(states[-1] @ x))
    return (np.array(states) ** 2).mean() + np.stack(states, 1)[0].sum() + sum(energies)


@program
def comprehensions(x, a, n):
    rows = np.array([np.cos(x * k) for k in range(n + 1)])
    return rows.sum() + sum(x[i] * x[i - 1] for i in range(len(x))) + max(v * v for v in x)


@program
def history_of_pairs(x, a, n):
    path, p, q = [], x[0], x[1]
    while len(path) <= n:
        p, q = p + 0.1 * q, q - 0.1 * np.sin(p) * x[2]
        path.append((p, q))
    return (np.array(path)[:, 0] * path[-1][1]).sum()


@program
def fills_a_list(x, a, n):
    values = [0.0] * (n + 1)
    for i in range(1, n + 1):
        values[i] = math.sin(values[i - 1]) + float(x[i % len(x)])
    return values[n] + values[n // 2]


@program
def grows_an_array(x, a, n):
    y = x[:2]
    for _ in range(n):
        y = np.append(y * 0.9, np.sin(y.sum()))
    return y @ y


@program
def masks_in_a_loop(x, a, n):
    y = x.copy()
    for i in range(n):
        chosen = a[i % len(x)] > 0
        y[chosen] = np.sin(y[chosen] * 2) + 0.1 * y[chosen].sum()
    return y.sum()


@program
def draws(x, a, n):
    rng = np.random.default_rng(3)
    y, order = x + rng.normal(size=len(x)), np.arange(len(x))
    for _ in range(n):
        noise = rng.normal(size=len(x))
        noise *= x
        if rng.random() < 0.5:
            rng.shuffle(order)
        y = 0.5 * np.sin(y[order]) + noise
    return y @ y


class Particle:
    def __init__(self, x):
        self.position, self.speed = x.copy(), np.zeros_like(x)

    def step(self, stiffness):
        self.speed -= 0.1 * stiffness * self.position
        self.position = self.position + 0.1 * self.speed


@program
def objects(x, a, n):
    particle = Particle(x)
    for _ in range(n):
        particle.step(x[0])
    return particle.position @ particle.speed


@program
def explicit_control(x, a, n):
    y = st.fori_loop(0, n, lambda i, y: st.cond(y[0] > 0.5, lambda: y * x, lambda: np.cos(y)), x)
    return st.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * y.mean()), (0, x[0]))[1]


@program
def recurrent_network(x, a, n):
    h, weights = np.zeros((2, len(x))), a * x
    for i in range(n):
        h = np.tanh(h @ weights + x[i % len(x)])
    return h.sum()


@program
def inner_gradient(x, a, n):
    force = st.grad(lambda y: np.sum(np.cos(a @ y) * x))
    y = x
    for _ in range(n):
        y = y - 0.1 * force(y)
    return y @ y


@program
def slices_a_history(x, a, n):
    states = [x]
    for _ in range(n + 1):
        states.append(np.tanh(a @ states[-1]))
    return np.sum((np.stack(states[1:]) - np.array(states[-2::-1])) ** 2)


@program
def inner_batch(x, a, n):
    return st.vmap(lambda row: np.sum(np.tanh(row * x)) if row[0] > 0 else row @ x)(a).sum()
