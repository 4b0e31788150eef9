"""Rules and decompositions for SciPy's commonest functions, found by name because importing SciPy is slow."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.operands import NoRule, is_array
from symtrace.core.shaped import Operand, shaped_rule, unless_empty
from symtrace.core.shapes import Shape
from symtrace.core.table import positional_names
from symtrace.ir.op import Prediction
from symtrace.numpy_ops.reductions import axes_of, check_not_empty, reduced


def _like_first(x: Operand, /, *_args: Any, **_kwargs: Any) -> Shape:
    return tuple(x.shape)


def _logsumexp(a: Operand, /, axis: Any = None, *, keepdims: Any = False) -> Shape:
    unless_empty(*a.shape)
    return reduced(a.shape, axis, keepdims)


def _less_peak(b: Builder, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The array less what keeps `exp` from overflowing, and that."""
    peak = check_not_empty(b, x, axes).max(axes, keepdims=True)
    peak = b.where(b.map(np.isfinite, peak), peak, 0)
    return (x - peak).astype(b.dtype), peak


@decomposes("scipy.special.softmax")
def _softmax(b: Builder, x: Array, axis: Any = None) -> Array:
    axes = axes_of(x, axis)  # SciPy subtracts in the array's own dtype, where integers may wrap.
    weights = b.map(np.exp, (x - check_not_empty(b, x, axes).max(axes, keepdims=True)).astype(b.dtype))
    return weights / weights.sum(axes, keepdims=True)


@decomposes("scipy.special.log_softmax")
def _log_softmax(b: Builder, x: Array, axis: Any = None) -> Array:
    shifted, _ = _less_peak(b, x, axes := axes_of(x, axis))
    return shifted - b.map(np.log, b.map(np.exp, shifted).sum(axes, keepdims=True))


@decomposes("scipy.special.logsumexp")
def _logsumexp_of(b: Builder, a: Array, axis: Any = None, *, keepdims: Any = False) -> Array:
    shifted, peak = _less_peak(b, a.astype(b.dtype), axes := axes_of(a, axis))
    if peak.dtype.kind == "c":  # so that the angle is the logarithm's own, within half a turn
        shifted = a - (peak := peak.real)
    return (b.map(np.log, b.map(np.exp, shifted).sum(axes, keepdims=True)) + peak).reshape(*b.shape)


def _cdist(a: Operand, b: Operand, /, metric: Any = "euclidean") -> Shape:
    if a.ndim != 2 or b.ndim != 2:
        raise NoRule
    return a.shape[0], b.shape[0]


_FILTERS = (
    "convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d uniform_filter "
    "uniform_filter1d median_filter minimum_filter maximum_filter laplace sobel prewitt"
)
_RULES: dict[str, Callable[..., Shape]] = {
    "scipy.special.softmax": _like_first,
    "scipy.special.log_softmax": _like_first,
    "scipy.special.logsumexp": _logsumexp,
    "scipy.spatial.distance.cdist": _cdist,
    **{f"scipy.ndimage.{name}": _like_first for name in _FILTERS.split()},
}


def scipy_rule(name: str, function: Callable[..., Any]) -> Callable[..., Prediction] | None:
    if name not in _RULES:
        return None
    rule, names = shaped_rule(function, _RULES[name]), positional_names(function)

    def infer(*args: Any, **kwargs: Any) -> Prediction:
        if not (args and is_array(args[0]) and args[0].ndim) or "output" in (*names[: len(args)], *kwargs):
            raise NoRule
        return rule(*args, **kwargs)

    return infer
