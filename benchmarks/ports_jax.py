"""The everyday programs that JAX does not run unchanged, or runs better in its own idiom."""

import jax.numpy as jnp
from jax import lax


def max_drawdown(returns):
    wealth = jnp.cumprod(1 + returns, axis=1)
    return jnp.min(wealth / lax.cummax(wealth, axis=1) - 1, axis=1)


def deposit_charge(position, weight, cells):
    left = jnp.floor(position * cells).astype(jnp.int64)
    fraction = position * cells - left
    density = jnp.zeros(cells).at[left % cells].add(weight * (1 - fraction))
    return density.at[(left + 1) % cells].add(weight * fraction)


def srgb_to_linear(c):
    return jnp.where(c > 0.04045, ((c + 0.055) / 1.055) ** 2.4, c / 12.92)


def convolution_layer(image, filters, bias):
    convolved = lax.conv_general_dilated(
        image, filters, (1, 1), "SAME", dimension_numbers=("NHWC", "IHWO", "NHWC")
    )
    return jnp.maximum(convolved + bias, 0)


def nearest_neighbours(distances):
    return -lax.top_k(-distances, 5)[0].mean(axis=1)


def escape_counts(re, im, limit):
    def step(_, state):
        x, y, n = state
        going = x * x + y * y <= 4
        return (
            jnp.where(going, x * x - y * y + re, x),
            jnp.where(going, 2 * x * y + im[:, None], y),
            n + going,
        )

    zeros = jnp.zeros((len(im), len(re)))
    return lax.fori_loop(0, limit, step, (zeros, zeros, zeros.astype(jnp.int64)))[2]


STATIC = {"deposit_charge": 2}
