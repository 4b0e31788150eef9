"""The derivatives of ufuncs, and of the other ops that work element by element."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import BOOL, Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.derivatives import Adjoint, derivative, flat, is_flat
from symtrace.core.elementwise import elementwise
from symtrace.core.operands import NoRule, is_array, spec_of
from symtrace.core.table import core
from symtrace.ir.op import Prediction
from symtrace.numpy_ops.general import library_op
from symtrace.numpy_ops.views import rearranged
from symtrace.symbolic.scalars import Sym, is_number
from symtrace.threads.uninterruptible import imported

_LN2, _LN10, _ERF = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
_LOG_DENSITY = -math.log(math.tau) / 2


class _Functions:
    """`f.exp(x)` is NumPy's or SciPy's ufunc of that name, as a core op."""

    def __init__(self, b: Adjoint) -> None:
        self._b, self.where = b, b.where

    def __getattr__(self, name: str) -> Callable[..., Array]:
        is_numpys = isinstance(getattr(np, name, None), np.ufunc)
        ufunc = getattr(np if is_numpys else imported("scipy.special"), name)
        return lambda *operands: self._b.map(ufunc, *operands)

    def times(self, a: Any, slope: Any) -> Array:
        return self._b.unless_zero(factor := self._b.array(a), factor * slope)

    def zeta(self, order: Any, x: Array) -> Array:
        if x.dtype.kind == "c":
            raise NoRule
        name = library_op(imported("scipy.special").zeta).name
        return self._b.library_call(name, (order, x.astype(float)), x.shape, float)


def _above_zero(f: _Functions, y: Array) -> Array:
    return f.maximum(y, float(np.finfo(y.dtype).tiny))


def _sign(f: _Functions, x: Array, y: Array) -> Array:
    """With 0 at 0. Neither form tests for equality, which would take NumPy's bits of all that feeds it."""
    if x.dtype.kind == "c":
        return x.conjugate() * (1 / _above_zero(f, y))
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _over(f: _Functions, y: Array, x: Array, at_zero: float) -> Array:
    return f.where(abs(x) < float(np.finfo(y.dtype).tiny), at_zero, y / x)


def _share(wins: Array, loses: Array, y: Array) -> Array:
    """1, 0, or a half for a tie."""
    return (wins.astype(y.dtype) - loses.astype(y.dtype) + 1) * 0.5


def _by_base(f: _Functions, x: Any, p: Any) -> Any:
    if is_number(p):
        return p if p in (0, 1) else p * f.power(x, p - 1)
    return p * f.power(x, f.where((p == 0) & f.equal(x, 0), 1, p - 1))


def _extremum(order: str, skips_nan: bool) -> tuple[Callable[..., Array], ...]:
    def by_first(f: _Functions, y: Array, a: Any, b: Any) -> Array:
        wins, loses = getattr(f, order)(a, b), getattr(f, order)(b, a)
        return _share(wins | f.isnan(b), loses | f.isnan(a), y) if skips_nan else _share(wins, loses, y)

    return by_first, lambda f, y, a, b: by_first(f, y, b, a)


def _by_squared_length(f: _Functions, side: Array | float, a: Any, b: Any) -> Array:
    length = f.hypot(a, b)  # Its square may overflow or underflow.
    return side / length / length


def _of_erfcx(f: _Functions, y: Array, x: Array) -> Array:
    """Far out, `2xy` cancels the constant. The tail of erfcx's continued fraction is what is left."""
    far = f.where(is_far := x.real > 8, x, 8)
    tail = reduce(lambda rest, k: (k / 2) / (far + rest), range(12, 1, -1), 6.5 / far)
    return f.where(is_far, -y / (far + tail), 2 * x * y - _ERF)


def _of_sinc(f: _Functions, y: Array, x: Array) -> Array:
    """Near 0 the formula cancels, so its series stands in."""
    angle = math.pi * x
    near = f.where(is_near := abs(angle) < 0.25, angle, 0)
    terms = [(-1) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(6, 0, -1)]
    series = math.pi * near * reduce(lambda rest, term: rest * near * near + term, terms)
    return f.where(is_near, series, (f.cos(angle) - y) / f.where(is_near, 1, x))


_EXTREMA = {
    "maximum": _extremum("greater", False),
    "minimum": _extremum("less", False),
    "fmax": _extremum("greater", True),
    "fmin": _extremum("less", True),
}
SLOPES: dict[str, Any] = {
    "positive": (1,),
    "negative": (-1,),
    "add": (1, 1),
    "subtract": (1, -1),
    "multiply": (lambda f, y, a, b: b, lambda f, y, a, b: a),
    "divide": (lambda f, y, a, b: f.divide(1, b), lambda f, y, a, b: -y / b),
    "reciprocal": (lambda f, y, x: -y * y,),
    "square": (lambda f, y, x: 2 * x,),
    "sqrt": (lambda f, y, x: 0.5 / y,),
    "cbrt": (lambda f, y, x: 1 / (3 * y * y),),
    "power float_power": (
        lambda f, y, x, p: _by_base(f, x, p),
        lambda f, y, x, p: f.times(y, f.log(f.where(f.equal(x, 0), 1, x))),
    ),
    "exp": (lambda f, y, x: y,),
    "exp2": (lambda f, y, x: y * _LN2,),
    "expm1 scipy.special.expm1": (lambda f, y, x: f.exp(x),),
    "log": (lambda f, y, x: 1 / x,),
    "log2": (lambda f, y, x: (1 / _LN2) / x,),
    "log10": (lambda f, y, x: (1 / _LN10) / x,),
    "log1p scipy.special.log1p": (lambda f, y, x: 1 / (1 + x),),
    "logaddexp": (lambda f, y, a, b: 1 / (1 + f.exp(b - a)), lambda f, y, a, b: 1 / (1 + f.exp(a - b))),
    "logaddexp2": (lambda f, y, a, b: 1 / (1 + f.exp2(b - a)), lambda f, y, a, b: 1 / (1 + f.exp2(a - b))),
    "sin": (lambda f, y, x: f.cos(x),),
    "cos": (lambda f, y, x: -f.sin(x),),
    "tan": (lambda f, y, x: 1 + y * y,),
    "sinh": (lambda f, y, x: f.cosh(x),),
    "cosh": (lambda f, y, x: f.sinh(x),),
    "tanh": (lambda f, y, x: (1 - y) * (1 + y),),
    "arcsin": (lambda f, y, x: 1 / f.sqrt((1 - x) * (1 + x)),),
    "arccos": (lambda f, y, x: -1 / f.sqrt((1 - x) * (1 + x)),),
    "arctan": (lambda f, y, x: 1 / (1 + x * x),),
    "arcsinh": (lambda f, y, x: 1 / f.cosh(y),),
    "arccosh": (lambda f, y, x: 1 / (f.sqrt(x - 1) * f.sqrt(x + 1)),),
    "arctanh": (lambda f, y, x: 1 / ((1 - x) * (1 + x)),),
    "arctan2": (
        lambda f, y, a, b: _by_squared_length(f, b, a, b),
        lambda f, y, a, b: _by_squared_length(f, -a, a, b),
    ),
    "sinc": (_of_sinc,),
    "hypot": (lambda f, y, a, b: a / _above_zero(f, y), lambda f, y, a, b: b / _above_zero(f, y)),
    "deg2rad radians": (math.pi / 180,),
    "rad2deg degrees": (180 / math.pi,),
    "absolute fabs": (lambda f, y, x: _sign(f, x, y),),
    "copysign": (lambda f, y, a, b: _sign(f, a, y) * f.copysign(1, b), 0),
    "remainder": (1, lambda f, y, a, b: -f.floor_divide(a, b)),
    "fmod": (1, lambda f, y, a, b: -f.rint((a - y) / b)),
    "nextafter": (1, 0),
    "ldexp": (lambda f, y, x, n: f.ldexp(1.0, n), 0),
    "heaviside": (0, lambda f, y, a, b: f.equal(a, 0)),
    **_EXTREMA,
}
"""For each operand, a number or a function of the result and the operands. Several names may share them."""

_OF_SCIPY: dict[str, Any] = {
    "erf": (lambda f, y, x: _ERF * f.exp(-x * x),),
    "erfc": (lambda f, y, x: -_ERF * f.exp(-x * x),),
    "erfcx": (_of_erfcx,),
    "erfinv": (lambda f, y, x: f.exp(y * y) / _ERF,),
    "expit": (lambda f, y, x: y * (1 - y),),
    "log_expit": (lambda f, y, x: f.expit(-x),),
    "logit": (lambda f, y, x: 1 / (x * (1 - x)),),
    "ndtr": (lambda f, y, x: f.exp(_LOG_DENSITY - x * x / 2),),
    "log_ndtr": (lambda f, y, x: math.sqrt(2 / math.pi) / f.erfcx(-x / math.sqrt(2)),),
    "ndtri": (lambda f, y, x: f.exp(y * y / 2 - _LOG_DENSITY),),
    "gamma": (lambda f, y, x: y * f.psi(x),),
    "gammaln": (lambda f, y, x: f.psi(x),),
    "betaln": (lambda f, y, a, b: f.psi(a) - f.psi(a + b), lambda f, y, a, b: f.psi(b) - f.psi(a + b)),
    "xlogy": (lambda f, y, a, b: f.log(b), lambda f, y, a, b: f.times(a, 1 / b)),
    "xlog1py": (lambda f, y, a, b: f.log1p(b), lambda f, y, a, b: f.times(a, 1 / (1 + b))),
    "entr": (lambda f, y, x: -1 - f.log(x),),
    "i0": (lambda f, y, x: f.i1(x),),
    "i1": (lambda f, y, x: f.i0(x) - _over(f, y, x, 0.5),),
    "j1": (lambda f, y, x: f.j0(x) - _over(f, y, x, 0.5),),
    "psi": (lambda f, y, x: f.zeta(2, x),),
    "j0": (lambda f, y, x: -f.j1(x),),
}
SLOPES = {name: slopes for names, slopes in SLOPES.items() for name in names.split()}
SLOPES |= {
    f"cmath.{name}": SLOPES[name]
    for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
}
SLOPES |= {f"scipy.special.{name}": slopes for name, slopes in _OF_SCIPY.items()}
_STEPS = "floor ceil trunc rint floor_divide spacing greater greater_equal less less_equal equal not_equal"
flat(f"{_STEPS} round around fix stop_gradient")


def is_square(name: str, operands: Any) -> bool:
    first, last = operands[0], operands[-1]
    by_two = name == "power" and type(last) in (int, float) and last == 2
    return name == "square" or (name == "multiply" and first is last) or by_two


def _is_level_at_zeros(name: str, varies: list[bool]) -> bool:
    """Whether the result stays put around a zero of its slope, which then stops any cotangent."""
    if name in ("power", "float_power"):
        return not varies[0]
    return name in (*_EXTREMA, "absolute", "fabs") or (name in ("multiply", "divide") and not all(varies))


def pass_on(b: Adjoint, name: str, g: Array, y: Array, operands: Any, stretched: Any = ()) -> None:
    """For the ufunc of this name. `stretched` says which axes of each operand broadcast, if known."""
    flags = stretched if len(stretched) == len(operands) else [None] * len(operands)
    if name == "conjugate":
        return b.add_spread(operands[0], g.conjugate(), flags[0])
    if name == "sign":
        if (z := b.array(operands[0])).dtype.kind == "c":
            b.add_spread(operands[0], b.times(g - y * (g * y.conjugate()).real, 1 / abs(z)), flags[0])
        return
    if name == "absolute":  # Its `out=` may be complex.
        g, y = g.real, y.real

    def held(x: Any, own: Any) -> Any:
        if is_number(x) and not isinstance(x, Sym):
            return x
        keeps_dtype = name == "absolute" or (name == "ldexp" and spec_of(x).dtype.kind in "iu")
        dtype = spec_of(x).dtype if keeps_dtype else y.dtype
        x = b.scalar(x, dtype) if is_number(x) else b.array(x, dtype)
        sizes = zip(own or (), y.shape[y.ndim - x.ndim :], strict=False)
        return x.known_as([1 if is_stretched else n for is_stretched, n in sizes]) if own else x

    values = list(map(held, operands, flags))
    if is_square(name, b.operands(operands)):
        # The root of a sum of squares has an infinite slope at 0. With this it has none there, as `abs` has.
        return b.add_spread(operands[0], b.unless_zero(values[0], b.times(g * 2, values[0])), flags[0])
    varies = list(map(b.wants, operands))
    for place, (x, rule, own) in enumerate(zip(operands, SLOPES[name], flags, strict=True)):
        if varies[place] and rule != 0:
            slope = rule(_Functions(b), y, *values) if callable(rule) else rule
            product = b.times(g, slope)
            if _is_level_at_zeros(name, varies) and not (isinstance(slope, int | float) and slope):
                product = b.unless_zero(b.array(slope), product)
            b.add_spread(x, product, own)


@derivative(*SLOPES, *_STEPS.split(), "conjugate", "sign")
def _ufunc(b: Adjoint, g: Array, y: Array, *operands: Any, where: Any = True, **_: Any) -> None:
    if b.op.name in SLOPES and len(operands) != len(SLOPES[b.op.name]):
        raise NoRule
    if where is not True:
        mask = b.array(where, BOOL)
        b.add(b.held(b.call.kwargs.get("out")), b.where(mask, 0, g), is_masked=True)
        g = b.where(mask, g, 0).known_as(y.shape)
    if not is_flat(b.op):
        pass_on(b, b.op.name, g, b.array(y), operands, b.call.details.stretched)


@derivative("scipy.special.zeta")
def _of_zeta(b: Adjoint, g: Array, y: Array, order: Any, q: Any) -> None:
    if not is_number(order) or b.wants(order):
        raise NoRule
    b.add(q, b.times(g, _Functions(b).zeta(order + 1, b.array(q)) * -order))


@derivative(np.i0)
def _of_i0(b: Adjoint, g: Array, y: Array, x: Any) -> None:
    pass_on(b, "scipy.special.i0", g, y, (x,))


@derivative("divmod", "modf")
def _with_whole_part(b: Adjoint, gs: list[Any], ys: list[Array], *operands: Any) -> None:
    if (g := gs[place := int(b.op.name == "divmod")]) is not None:
        pass_on(b, ["positive", "remainder"][place], g, ys[place], operands, b.call.details.stretched)


@derivative(np.where)
def _where(b: Adjoint, g: Array, y: Array, condition: Any, first: Any, second: Any) -> None:
    mask, flags = b.array(condition), b.call.details.stretched or [None] * 3
    for side, own, choices in ((first, flags[1], (g, 0)), (second, flags[2], (0, g))):
        if b.wants(side):
            b.add_spread(side, b.where(mask, *choices).known_as(y.shape), own, is_masked=True)


@derivative("real", "imag")
def _part(b: Adjoint, g: Array, y: Array, val: Array) -> None:
    if b.op.name == "real" or val.dtype.kind == "c":
        b.add(val, g if b.op.name == "real" else g * 1j)


def _strong_zero(g: Any, product: Any) -> Any:
    return np.where(g == 0, 0, product)[()]


@core(_strong_zero, name="strong_zero")
def strong_zero(g: Any, product: Any) -> Prediction:
    """A product with `g`, made zero where `g` is. It is an op of its own so as to keep its slope there."""
    return elementwise(_strong_zero, (g, product), {})


@decomposes("strong_zero", exact=True)
def _zero_where_zero(b: Builder, g: Array, product: Array) -> Array:
    flags, sizes = b.call.details.stretched[0] or (), b.shape[len(b.shape) - g.ndim :]
    g = g.known_as(tuple(1 if is_stretched else n for is_stretched, n in zip(flags, sizes, strict=True)))
    return b.where(g == 0, 0, product.known_as(b.shape))


@derivative("strong_zero")
def _of_the_product(b: Adjoint, g: Array, y: Array, factor: Array, product: Array) -> None:
    b.add_spread(product, g, b.call.details.stretched[1])


def _stop_gradient(x: Any) -> Any:
    return x


@core(_stop_gradient, name="stop_gradient")
def stop_gradient(x: Any) -> Prediction:
    if not is_array(x):
        raise NoRule
    return rearranged(x, range(x.ndim))


@decomposes("stop_gradient")
def _as_it_is(b: Builder, x: Array) -> Array:
    return x
