"""Operations beyond NumPy. Each runs at once on real values, and is recorded on symbolic ones.

The unary ops come as `f(x)`, `f(x, out=y)` and, in place, `f_(x)`. Those that write return their target.
"""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from symtrace import recorder
from symtrace.capture.proxies.proxies import apparent_type
from symtrace.core.shapes import one_axis
from symtrace.core.table import OPS, apply
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import as_index, plain
from symtrace.threads.uninterruptible import imported


class _Unary(Protocol):
    def __call__(self, x: Any, out: Any = None) -> Any: ...


def _numpy(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    tracer = recorder.current.get()
    return function(*map(plain, args), **kwargs) if tracer is None else tracer.call(function, *args, **kwargs)


def _special(name: str) -> _Unary:
    def function(x: Any, out: Any = None) -> Any:
        return _numpy(getattr(imported("scipy.special"), name), x, out=out)

    return function


def _target(x: Any, name: str) -> Any:
    if not issubclass(apparent_type(x), np.ndarray):
        raise TypeError(
            f"{name} writes into its argument, which must be an array, not {apparent_type(x).__name__}"
        )
    return x


def _named(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(name: str, compute: Callable[..., Any]) -> tuple[_Unary, Callable[[Any], Any]]:
    def function(x: Any, out: Any = None) -> Any:
        return _numpy(compute, x, out=out)

    def in_place(x: Any) -> Any:
        return function(x, out=_target(x, f"{name}_"))

    return (
        _named(function, name, f"`{name}` of each element, written to `out` if that is given."),
        _named(in_place, f"{name}_", f"`{name}` of each element, in place."),
    )


def _rsqrt(x: Any, out: Any = None) -> Any:
    return _numpy(np.divide, 1, _numpy(np.sqrt, x), out=out)


abs, abs_ = _unary("abs", np.absolute)
acos, acos_ = _unary("acos", np.arccos)
asin, asin_ = _unary("asin", np.arcsin)
atan, atan_ = _unary("atan", np.arctan)
ceil, ceil_ = _unary("ceil", np.ceil)
cos, cos_ = _unary("cos", np.cos)
cosh, cosh_ = _unary("cosh", np.cosh)
erf, erf_ = _unary("erf", _special("erf"))
erfc, erfc_ = _unary("erfc", _special("erfc"))
exp, exp_ = _unary("exp", np.exp)
expm1, expm1_ = _unary("expm1", np.expm1)
floor, floor_ = _unary("floor", np.floor)
log, log_ = _unary("log", np.log)
log10, log10_ = _unary("log10", np.log10)
log1p, log1p_ = _unary("log1p", np.log1p)
log2, log2_ = _unary("log2", np.log2)
round, round_ = _unary("round", np.round)
rsqrt, rsqrt_ = _unary("rsqrt", _rsqrt)
sigmoid, sigmoid_ = _unary("sigmoid", _special("expit"))
sin, sin_ = _unary("sin", np.sin)
sinh, sinh_ = _unary("sinh", np.sinh)
sqrt, sqrt_ = _unary("sqrt", np.sqrt)
tan, tan_ = _unary("tan", np.tan)
tanh, tanh_ = _unary("tanh", np.tanh)
trunc, trunc_ = _unary("trunc", np.trunc)
lgamma = _unary("lgamma", _special("gammaln"))[0]


def clamp(x: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    """Each element, limited to [min, max]. With no bound, the values are unchanged."""
    if min is not None or max is not None:
        return _numpy(np.clip, x, min, max, out=out)
    if out is None:
        return _numpy(np.copy, x)
    _numpy(np.copyto, out, x)
    return out


def clamp_(x: Any, min: Any = None, max: Any = None) -> Any:
    """`clamp`, in place."""
    return clamp(x, min, max, out=_target(x, "clamp_"))


def clamp_min(x: Any, min: Any, out: Any = None) -> Any:
    """Each element, or `min` where that is larger."""
    return clamp(x, min, None, out)


def clamp_min_(x: Any, min: Any) -> Any:
    """`clamp_min`, in place."""
    return clamp_(x, min, None)


def clamp_max(x: Any, max: Any, out: Any = None) -> Any:
    """Each element, or `max` where that is smaller."""
    return clamp(x, None, max, out)


def clamp_max_(x: Any, max: Any) -> Any:
    """`clamp_max`, in place."""
    return clamp_(x, None, max)


def fill_(x: Any, value: Any) -> Any:
    """Set every element to a scalar, or to the value of a 0-d array."""
    if (rank := _numpy(np.ndim, value)) != 0:
        raise ValueError(f"fill_ takes a scalar or a 0-d array as its value, not an array of rank {rank}")
    _target(x, "fill_")[...] = value if recorder.current.get() else plain(value)
    return x


def mvlgamma(x: Any, p: Any) -> Any:
    """The multivariate log-gamma of dimension `p`. Every element must be above `(p - 1) / 2`."""
    return apply(OPS["mvlgamma"], _numpy(np.asarray, x), p)


def mvlgamma_(x: Any, p: Any) -> Any:
    """`mvlgamma`, in place. Nothing is written if it raises."""
    x[...] = mvlgamma(_target(x, "mvlgamma_"), p)
    return x


def leaky_relu(x: Any, slope: Any = 0.01) -> Any:
    """`x` where it is positive, and `slope * x` elsewhere."""
    return _numpy(np.where, _numpy(np.greater, x, 0), x, _numpy(np.multiply, x, slope))


def chunk(x: Any, chunks: Any, axis: Any = 0) -> tuple[Any, ...]:
    """Views of `ceil(n / chunks)` rows each. The last may be shorter, and there may be fewer."""
    x, chunks = _numpy(np.asarray, x), as_index(chunks)
    if not require(chunks > 0, "chunk"):
        raise ValueError("chunk needs chunks > 0")
    axis = one_axis(axis, x.ndim)
    length = x.shape[axis]
    rows = (length + chunks - 1) // chunks
    # An empty axis gives `chunks` empty views, so the commonest count has one guard that covers it too.
    is_full = require((length == 0) | (length > (chunks - 1) * rows), "number of chunks")
    count = plain(chunks if is_full else (length + rows - 1) // rows)
    return tuple(x[(*[slice(None)] * axis, slice(k * rows, (k + 1) * rows))] for k in range(count))


def check_non_finite(arrays: Iterable[Any], scale: Any = 1.0) -> tuple[Any, ...]:
    """`(*copies, flag)`: each array times `scale`, and an int32 array of shape (1,).

    The flag is 1 if any input holds NaN or an infinity. The inputs are left as they are.
    """
    if issubclass(apparent_type(arrays), np.ndarray):
        raise TypeError("check_non_finite takes a list of arrays; for one array, pass [array]")
    copies, all_finite = [], np.True_
    for array in arrays:
        copies.append(_numpy(np.asarray, _numpy(np.multiply, array, scale)))
        all_finite = _numpy(np.logical_and, all_finite, _numpy(np.all, _numpy(np.isfinite, array)))
    return (*copies, _numpy(np.full, 1, _numpy(np.logical_not, all_finite), np.int32))


def any_defined(*xs: Any) -> bool:
    """Whether any argument is present, that is, not None."""
    return any(x is not None for x in xs)


def add_optional(a: Any, b: Any) -> Any:
    """The sum of those that are not None; None if both are."""
    return b if a is None else a if b is None else a + b


__all__ = [
    name
    for name, value in list(globals().items())
    if getattr(value, "__module__", "") == __name__ and name[0] != "_"
]
