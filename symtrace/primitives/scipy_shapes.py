"""Output rules for SciPy's commonest functions, found by name because importing SciPy is slow."""

from collections.abc import Callable
from typing import Any

from symtrace.ir.op import Prediction
from symtrace.primitives.operands import NoRule, is_array
from symtrace.primitives.reductions import reduced
from symtrace.primitives.shaped import Operand, shaped_rule, unless_empty
from symtrace.primitives.shapes import Shape
from symtrace.primitives.table import positional_names


def _like_first(x: Operand, /, *_args: Any, **_kwargs: Any) -> Shape:
    return tuple(x.shape)


def _logsumexp(a: Operand, /, axis: Any = None, *, keepdims: Any = False) -> Shape:
    unless_empty(*a.shape)
    return reduced(a.shape, axis, keepdims)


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
