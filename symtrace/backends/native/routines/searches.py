"""Looks up many keys among a few sorted knots.

The range of the knots is cut into equal cells, and a table has the first knot of each. A key's cell takes one
product, and leaves a step or two of bisection. Keys and knots get their cells by the same monotonic formula,
so rounding cannot misplace one.
"""

import math
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from symtrace.backends.native.routines.kernels import NDArray, is_large, is_plain, launcher, vectors
from symtrace.loops.ir.chunks import cut
from symtrace.loops.ir.expressions import (
    BOOL,
    DOUBLE,
    INDEX,
    ONE,
    ZERO,
    Apply,
    Argument,
    Array,
    Const,
    DType,
    Expr,
    Load,
    Var,
    affine,
    converted,
    update,
)
from symtrace.loops.ir.kernel import Kernel, Stage, Store

_CELL = np.dtype(np.int32)
_CELLS_PER_KNOT = 4
_KEYS_PER_KNOT = 16  # that repay making the table
_BLOCK = 65536  # NumPy's histogram adds up the weights of this many at a time
_MOST_EDGES = _BLOCK // _KEYS_PER_KNOT
_NUMBERS = _LOW, _SCALE, _LAST_CELL = tuple(Argument(name, DOUBLE) for name in ("low", "scale", "last cell"))


class _Table(NamedTuple):
    steps: int
    arrays: tuple[NDArray, NDArray]  # the first knot of each cell, and the knots with NaNs after them
    numbers: tuple[float, float, float]


def _table(knots: Any, keys: Any) -> _Table | None:
    """None unless the keys are many floats, and the knots are finite and ascend."""
    if not (is_large(keys) and is_plain(keys, "fd") and is_plain(knots := np.asarray(knots), "fdil")):
        return None
    if knots.ndim != 1 or not 2 <= len(knots) <= min(keys.size // _KEYS_PER_KNOT, 2**24):
        return None
    knots, last = knots.astype(float), _CELLS_PER_KNOT * len(knots)
    low, span = float(knots[0]), float(knots[-1]) - float(knots[0])
    if not (1e-150 < span < 1e150 and (knots[1:] >= knots[:-1]).all()):
        return None
    cells = np.minimum((knots - low) * (last / span), last).astype(_CELL)
    counts = np.bincount(cells, minlength=last + 1)
    steps = int(counts.max()).bit_length()
    padded = np.concatenate([knots, np.full(2**steps, np.nan)])
    return _Table(steps, (counts.cumsum() - counts, padded), (low, last / span, float(last)))


def _real(op: str, *operands: Expr) -> Expr:
    return Apply(op, DOUBLE, *operands)


def _where(test: str, left: Expr, right: Expr, *choices: Expr) -> Expr:
    return Apply("where", choices[0].dtype, Apply(test, BOOL, left, right), *choices)


def _position(key: Expr, starts: Array, knots: Array, steps: int, test: str = "less_equal") -> Expr:
    """How many knots pass the `test` against `key`. For NaN that is none."""
    cell = _real("multiply", _real("subtract", key, _LOW), _SCALE)
    cell = _where("greater", cell, Const(0, DOUBLE), cell, Const(0, DOUBLE))
    cell = _where("less", cell, _LAST_CELL, cell, _LAST_CELL)
    position: Expr = Load(starts, [converted(converted(cell, _CELL), INDEX)])
    for stride in (2**step for step in reversed(range(steps))):
        ahead = Load(knots, [affine([(position, 1)], stride - 1)])
        position = Apply("add", INDEX, position, _where(test, ahead, key, Const(stride), ZERO))
    return position


def _each_key(arrays: tuple[Array, ...], result: Callable[[Expr], Expr]) -> Callable[..., None]:
    """The keys are the first array, and the results the last."""
    place = Var(0, arrays[0].shape[0])
    store = Store(Load(arrays[-1], [place]), result(converted(Load(arrays[0], [place]), DOUBLE)))
    return launcher(Kernel((place,), (Stage((), (store,)),), arrays, _NUMBERS))


@cache
def _searching(dtype: DType, steps: int, test: str) -> Callable[..., None]:
    arrays = _, starts, knots, _ = vectors([dtype, INDEX, DOUBLE, INDEX], "ncmn")
    count = affine([(knots.shape[0], 1)], -(2**steps))
    return _each_key(
        arrays, lambda key: _where("equal", key, key, _position(key, starts, knots, steps, test), count)
    )


def searchsorted(a: Any, v: Any, side: Any = "left") -> NDArray | None:
    if side not in ("left", "right") or (table := _table(a, v)) is None:
        return None
    out, test = np.empty(v.shape, INDEX), "less" if side == "left" else "less_equal"
    _searching(v.dtype, table.steps, test)(v.ravel(), *table.arrays, out.ravel(), *table.numbers)
    return out


def digitize(x: Any, bins: Any, right: Any = False) -> NDArray | None:
    return searchsorted(bins, x, "left" if right else "right")


@cache
def _interpolating(dtype: DType, steps: int) -> Callable[..., None]:
    arrays = _, starts, knots, heights, slopes, _ = vectors([dtype, INDEX, *[DOUBLE] * 4], "ncmkkn")
    highest = Load(knots, [affine([(heights.shape[0], 1)], -1)])

    def height(key: Expr) -> Expr:
        key = _real("maximum", _real("minimum", key, highest), _LOW)
        below = Apply("maximum", INDEX, affine([(_position(key, starts, knots, steps), 1)], -1), ZERO)
        knot, start, slope = (Load(array, [below]) for array in (knots, heights, slopes))
        rise = _real("multiply", slope, _real("subtract", key, knot))
        return _where("equal", key, knot, start, _real("add", rise, start))

    return _each_key(arrays, height)


def interp(x: Any, xp: Any, fp: Any) -> NDArray | None:
    if (
        (table := _table(xp, x)) is None
        or not is_plain(fp := np.asarray(fp), "fdil")
        or fp.shape != np.shape(xp)
    ):
        return None
    with np.errstate(all="ignore"):
        slopes = np.append(np.diff(fp := fp.astype(float)) / np.diff(table.arrays[1][: len(fp)]), 0)
    if not np.isfinite(slopes).all():
        return None
    out = np.empty(x.shape)
    _interpolating(x.dtype, table.steps)(x.ravel(), *table.arrays, fp, slopes, out.ravel(), *table.numbers)
    return out


@cache
def _counting(dtype: DType, steps: int, is_weighted: bool) -> Callable[..., None]:
    """Each block of keys has its own row of totals, with a place at either end for keys outside."""
    total = DOUBLE if is_weighted else INDEX
    keys, starts, knots, *weights = given = vectors([dtype, INDEX, DOUBLE, DOUBLE], "ncmn")[: 3 + is_weighted]
    totals = Array(len(given), total, [Argument("blocks"), Argument("bins")])
    block, step, place = cut(Var(0, keys.shape[0]), Const(_BLOCK), "block")
    target = Load(totals, [block, _position(converted(Load(keys, [place]), DOUBLE), starts, knots, steps)])
    store = Store(target, update("add", target, Load(weights[0], [place]) if weights else ONE))
    return launcher(Kernel((block,), (Stage((step,), (store,)),), (*given, totals), _NUMBERS))


def histogram(
    a: Any, bins: Any = 10, range: Any = None, *, weights: Any = None
) -> tuple[NDArray, NDArray] | None:
    is_even = isinstance(bins, int | np.integer)
    if not (is_large(a) and is_plain(a, "fd" if range is None else "d") and (is_even or np.ndim(bins) == 1)):
        return None
    if weights is not None and not (is_even and is_large(weights) and is_plain(weights, "d")):
        return None
    edges = np.histogram_bin_edges(a, bins, range, weights)
    if not (1 < len(edges) <= _MOST_EDGES and is_plain(edges, "fd") and np.isfinite(edges).all()):
        return None
    # NumPy guesses the bin and looks at its neighbours, which finds it unless bins are a few ULPs wide.
    if is_even and edges[1] - edges[0] < 64 * np.spacing(abs(edges).max()):
        return None
    if (table := _table(np.append(edges[:-1], np.float64(math.nextafter(edges[-1], math.inf))), a)) is None:
        return None
    given = [] if weights is None else [weights.ravel()]
    totals = np.zeros((-(-a.size // _BLOCK), len(edges) + 1), DOUBLE if given else INDEX)
    _counting(a.dtype, table.steps, bool(given))(a.ravel(), *table.arrays, *given, totals, *table.numbers)
    return reduce(np.add, totals[:, 1:-1], totals.dtype.type(0)), edges
