"""The programs of `gradient_programs.py`, as a user of JAX would write them."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular


def logistic_regression(w, x, y):
    z = x @ w
    return jnp.mean(jnp.logaddexp(0, z) - y * z) + 1e-3 * w @ w


def classifier(params, x, labels):
    for layer in params[:-1]:
        x = jnp.tanh(x @ layer["w"] + layer["b"])
    logits = x @ params[-1]["w"] + params[-1]["b"]
    logits -= logits.max(axis=1, keepdims=True)
    return jnp.mean(jnp.log(jnp.exp(logits).sum(axis=1)) - logits[jnp.arange(len(x)), labels])


def pair_energy(position):
    own = jnp.eye(len(position), dtype=bool)
    squares = ((position[:, None] - position[None, :]) ** 2).sum(axis=-1)
    distance = jnp.sqrt(jnp.where(own, 1, squares))  # or the gradient is NaN
    return jnp.sum(jnp.where(own, 0, 1 / (1 + distance)))


def heat_misfit(conductivity, observed, steps):
    def step(_, u):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return u.at[1:-1, 1:-1].add(conductivity[1:-1, 1:-1] * (around - 4 * u[1:-1, 1:-1]))

    u = lax.fori_loop(0, steps, step, jnp.ones_like(observed).at[0].set(2))
    return jnp.mean((u - observed) ** 2)


def garch_likelihood(theta, returns):
    def step(variance, last):
        shock = jnp.where(last > 0, theta[1], theta[1] + theta[3])
        variance = theta[0] + shock * last**2 + theta[2] * variance
        return variance, variance

    _, variance = lax.scan(step, returns.var(), returns[:-1])
    return jnp.sum(jnp.log(variance) + returns[1:] ** 2 / variance) / len(returns)


def gaussian_process(theta, x, y):
    k = theta[0] * jnp.exp(-((x[:, None] - x) ** 2) / theta[1]) + theta[2] * jnp.eye(len(x))
    factor = jnp.linalg.cholesky(k)
    z = solve_triangular(factor, y, lower=True)
    return 0.5 * z @ z + jnp.log(jnp.diag(factor)).sum()


def spectral_fit(phase, target):
    power = jnp.abs(jnp.fft.fft2(jnp.exp(1j * phase))) ** 2 / phase.size
    return jnp.mean((power - target) ** 2, where=target > 0.5)


def fixed_point(a, x, count):
    """JAX cannot reverse a `while_loop`. It is given the count, and tests nothing."""
    return lax.fori_loop(0, count, lambda _, x: jnp.cos(a * x), x).sum()


def adapted(name, args):
    if name != "fixed_point":
        return args
    (a, x), count = args, 0
    while np.abs(np.cos(a * x) - x).max() > 1e-13:
        x, count = np.cos(a * x), count + 1
    return *args, count
