"""Ordinary layers, whose captured weights have sizes that the trace relates to those of the argument."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def w(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(float)


DENSE, HEAD, PAIRS, SQUARE, FUSED, ROWS = w(12, 5), w(5, 2), w(6, 2), w(4, 4), w(4, 12), w(3, 2)
KERNEL, FILTERS, WIDE, TABLE, JOINED = w(2, 2), w(4, 3), w(18, 2), w(9, 4), w(7, 2)
GAIN, VECTOR, SHORT = w(12), w(24), w(3)


def flat(x):
    return x.reshape(len(x), -1)


def mlp(x):
    return np.maximum(flat(x) @ DENSE + HEAD[:, 0], 0) @ HEAD


def convolution(x):
    windows = sliding_window_view(x, KERNEL.shape, axis=(1, 2))
    return flat(np.einsum("nhwij,ij->nhw", windows, KERNEL)) @ PAIRS


def by_columns(x):
    n, height, width = x.shape
    shifted = [x[:, i : height - 1 + i, j : width - 1 + j] for i in range(2) for j in range(2)]
    return (np.stack(shifted, -1).reshape(-1, 4) @ FILTERS).reshape(n, -1) @ WIDE


def pooling(x):
    n, height, width = x.shape
    return flat(x.reshape(n, height, width // 2, 2).max(-1)) @ PAIRS


def attention(x):
    q, k, v = (part.reshape(*x.shape[:2], 2, -1).swapaxes(1, 2) for part in np.split(x @ FUSED, 3, -1))
    return (q @ k.swapaxes(-1, -2) @ v).swapaxes(1, 2).reshape(x.shape) @ SQUARE


def in_a_loop(x):
    state = np.zeros(len(GAIN))
    for i in range(len(x)):
        state = state * GAIN + x[i].ravel()
    return state


def into_a_copy(x):
    out = GAIN.copy()
    out += flat(x).sum(0)
    return out


class Running:
    def __init__(self):
        self.mean, self.last, self.weight = w(12), w(12), w(12, 5)

    def __call__(self, x):
        self.mean += flat(x).sum(0)
        self.last = self.last + x[0].ravel()
        self.view = self.weight.T
        return (flat(x) - self.mean + self.last) @ self.view.T


def layers():
    """By name. Each takes a batch of shape (n, 3, 4)."""
    named = [mlp, convolution, by_columns, pooling, attention, in_a_loop, into_a_copy]
    return {function.__name__: function for function in named} | {
        "running": Running(),
        "dense": lambda x: flat(x) @ DENSE,
        "by the weight's size": lambda x: x.reshape(-1, len(DENSE)) @ DENSE,
        "ravel": lambda x: x[0].ravel() @ DENSE,
        "whole batch": lambda x: x[:2].flatten() @ VECTOR,
        "transposed": lambda x: DENSE.T @ flat(x).T,
        "scaled": lambda x: flat(x) * GAIN + GAIN,
        "reshaped weight": lambda x: x * GAIN.reshape(x.shape[1:]),
        "returned weight": lambda x: (flat(x) @ DENSE, DENSE, DENSE.shape),
        "joined": lambda x: np.concatenate([x.sum(1), x.sum(2)], 1) @ JOINED,
        "strided": lambda x: flat(x[:, :, ::2]) @ PAIRS,
        "padded": lambda x: flat(np.pad(x, ((0, 0), (0, 0), (1, 1)))) @ WIDE,
        "differences": lambda x: np.diff(x) @ SHORT,
        "repeated": lambda x: np.repeat(x, 3, 2) @ DENSE,
        "tiled": lambda x: np.tile(x, 3) * GAIN,
        "outer": lambda x: flat(x[:, :, :1] * x[:, :1]) @ DENSE,
        "embedding": lambda x: flat(TABLE[x[..., 0].astype(int)]) @ DENSE,
        "masked": lambda x: flat(x)[:, GAIN > 0],
        "selected": lambda x: x[:, :, np.arange(x.shape[2]) > 0] @ ROWS,
        "tensordot": lambda x: np.tensordot(x, DENSE.reshape(*x.shape[1:], -1), 2),
        "from a list": lambda x: flat(x) @ np.array([1.0, 2.0] * 6),
    }
