"""One program for each feature of the file format. `write_missing_fixtures` made the files in version_1.

A fixture is never made again: it stands for the files that users saved with the release that wrote it.
"""

import collections
import contextlib
import dataclasses
import enum
import io
import json
import logging
import pathlib
import types
import warnings

import numpy as np

import symtrace as st

FOLDER = pathlib.Path(__file__).parent / "version_1"
Pair = collections.namedtuple("Pair", "low high")
BITS = np.array([0x7FF8000000000123, 0x8000000000000000, 1], np.uint64).view(np.float64)
TABLE = np.asfortranarray(np.arange(12, dtype=np.float32).reshape(3, 4))
EVERY_OTHER = np.arange(12, dtype=np.int16)[::-2]


@dataclasses.dataclass
class Summary:
    total: object
    count: int


class Mode(enum.Enum):
    DOUBLE = 2


class Drift(RuntimeWarning):
    pass


def v(*shape):
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)


@st.custom_op("fixture.doubled", infer=lambda x: x)
def doubled(x):
    return x * 2


def shapes(q, k, scale=0.5):
    s = q @ k.T * scale
    return s[-4:].reshape(-1) if len(q) > 4 else s.sum(axis=1)


def scalars(x, n, rate, z):
    return x[n // 2 :] * rate, (n**2 + 2**70) % 1000, max(rate, 0.0) / 4, z * 1j, np.float32(2) * x[0]


def constants(x):
    return BITS, TABLE.T @ x, EVERY_OTHER + 1, -0.0, "text", b"\0", None, {"range": range(3)}


def data_sizes(x):
    kept = x[x > 2]
    return (kept * 2, np.trim_zeros(x)) if kept.sum() > 0 else None


def regions(x, n):
    y = st.cond(x.sum() > 8, lambda: x + 1, lambda: x[1:])
    y = st.fori_loop(0, n, lambda i, c: c + i, y)
    y = st.while_loop(lambda c: c.sum() < 100, lambda c: c * 2, y)
    return st.wait(st.fork(np.negative, y))


def python_loops(x):
    total = 0.0
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    for i in range(len(x)):
        if x[i] > 9:
            break
        total += x[i]
    return total


def effects(x, out, log):
    with np.errstate(divide="ignore"):
        np.divide(x, 0, out=out)
    log.append(len(x))
    print(f"{len(x)} items", "{}!".format(x[0]))  # noqa: UP032
    logging.getLogger("fixture").warning("%d items", len(x))
    warnings.warn("careful", UserWarning, stacklevel=1)
    return out, log


def draws(x, rng, seed):
    return x + rng.integers(0, 9, len(x)) + np.random.default_rng(seed).integers(0, 9)


def records(pair, options, mode, index):
    x = pair.low[index] * options["gain"] * mode.value
    return Pair(x.min(), pair.high), Summary(x.sum(), len(x))


def classes(x, mode=Mode.DOUBLE, act=np.negative):
    warnings.warn("it drifts", Drift, stacklevel=1)
    return act(x) * mode.value, Mode.DOUBLE, range(len(x)), collections.OrderedDict(x=x)


def custom(x):
    return doubled(x) + 1


def state():
    cache = types.SimpleNamespace(rows=np.zeros(16), position=0, sizes=[])

    def remember(x):
        cache.rows[cache.position : cache.position + len(x)] = x
        cache.position += len(x)
        cache.sizes.append(len(x))
        return cache.rows[: cache.position].copy(), len(cache.sizes)

    return remember


def programs():
    """By name, a function and the arguments of some calls. It is traced on the first."""
    rng = np.random.default_rng
    calls = {
        shapes: [(v(6, 2), v(3, 2)), (v(9, 3), v(1, 3))],
        scalars: [(v(4), 3, 0.5, 1j), (v(7), 8, -2.0, 2 + 0j)],
        constants: [(v(3, 2),), (v(3, 5),)],
        data_sizes: [(v(4),), (v(7),)],
        regions: [(v(3), 2), (v(5), 0)],
        python_loops: [(v(5),), (v(3),), (v(8),)],
        effects: [(v(2), v(2), []), (v(3), v(3), [7])],
        draws: [(v(2), rng(0), 1), (v(4), rng(1), 2)],
        records: [(Pair(v(n), n), {"gain": n / 2}, Mode.DOUBLE, [0] * n) for n in (2, 3)],
        classes: [(v(2),), (v(3),)],
        custom: [(v(2),), (v(5),)],
    }
    return {f.__name__: (f, given) for f, given in calls.items()} | {
        "state": (state(), [(v(2),), (v(3),), (v(1),)])
    }


def described(item):
    if isinstance(item, (np.ndarray, np.generic)):
        return [type(item).__name__, item.dtype.str, list(item.shape), item.tobytes().hex()]
    if dataclasses.is_dataclass(item):
        return [type(item).__name__, described(vars(item))]
    if isinstance(item, (tuple, list, dict)):
        return [type(item).__name__, *map(described, item.items() if isinstance(item, dict) else item)]
    return repr(item)


def outcome(function, calls):
    """All that the calls give, print and warn of, bit for bit."""
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [described(function(*args)) for args in calls]
    return [results, printed.getvalue(), [str(warning.message) for warning in caught]]


def write_missing_fixtures():
    FOLDER.mkdir(exist_ok=True)
    for name, (function, calls) in programs().items():
        if not (path := FOLDER / f"{name}.symtrace").exists():
            st.trace(function, *calls[0]).save(path)
            path.with_suffix(".json").write_text(json.dumps(outcome(function, calls)) + "\n")
