"""`np.fft`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.operands import NoRule
from symtrace.core.shaped import Operand, Sizes, shaped
from symtrace.core.shapes import Shape, impossible, integer, integers, one_axis, replaced
from symtrace.core.table import takes_out
from symtrace.numpy_ops.repeating import rolled
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import is_number

Transform = Callable[[Any, Any], Any]  # from an axis's size and the `n` given, to its size in the result


def _points(n: Any) -> Any:
    if not require(n >= 1):
        raise impossible("invalid number of FFT data points", (n,))
    return n


def _complex(size: Any, n: Any) -> Any:
    return _points(size if n is None else n)


def _from_real(size: Any, n: Any) -> Any:
    return _complex(size, n) // 2 + 1


def _to_real(size: Any, n: Any) -> Any:
    return _complex(2 * (size - 1), n)


def _along_one_axis(transform: Transform) -> Callable[..., Shape]:
    def rule(a: Operand, n: Sizes = None, axis: Any = -1, norm: Any = None) -> Shape:
        axis = one_axis(axis, a.ndim)
        return replaced(a.shape, axis, transform(a.shape[axis], None if n is None else integer(n)))

    return rule


def _along_axes(last: Transform, default_axes: tuple[int, ...] | None) -> Callable[..., Shape]:
    @takes_out  # and declines it: some return another array
    def rule(a: Operand, s: Sizes = None, axes: Any = default_axes, norm: Any = None) -> Shape:
        sizes = None if s is None else integers(s)
        axes = range(-len(sizes or a.shape), 0) if axes is None else integers(axes)
        places, shape = [one_axis(axis, a.ndim) for axis in axes], list(a.shape)
        if not places or len(set(places)) < len(places) or not all(require(n != -1) for n in sizes or ()):
            raise NoRule
        for place, n in zip(places, [None] * len(places) if sizes is None else sizes, strict=True):
            shape[place] = (last if place == places[-1] else _complex)(shape[place], n)
        return tuple(shape)

    return rule


for _name, _transform in {"fft": _complex, "ifft": _complex, "rfft": _from_real, "irfft": _to_real}.items():
    shaped(getattr(np.fft, _name), extent=2)(_along_one_axis(_transform))
    shaped(getattr(np.fft, f"{_name}2"), extent=2)(_along_axes(_transform, (-2, -1)))
    shaped(getattr(np.fft, f"{_name}n"), extent=2)(_along_axes(_transform, None))
shaped(np.fft.hfft, extent=2)(takes_out(_along_one_axis(_to_real)))  # some versions ignore `out=`
shaped(np.fft.ihfft, extent=2)(_along_one_axis(_from_real))


@shaped(np.fft.fftshift, np.fft.ifftshift)
def fftshift(x: Operand, axes: Any = None) -> Shape:
    return tuple(x.shape)


@decomposes(np.fft.fftshift, sign=1)
@decomposes(np.fft.ifftshift, sign=-1)
def _fftshift(b: Builder, x: Array, axes: Any = None, *, sign: int) -> Array:
    axes = range(x.ndim) if axes is None else [one_axis(axis, x.ndim) for axis in integers(axes)]
    return rolled(b, x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


@shaped(np.fft.fftfreq)
def fftfreq(n: Sizes, d: Operand = None, device: Any = None) -> Shape:
    if (d is not None and d.ndim) or not require(integer(n) > 0):
        raise NoRule
    return (integer(n),)


@shaped(np.fft.rfftfreq)
def rfftfreq(n: Sizes, d: Operand = None, device: Any = None) -> Shape:
    return (fftfreq(n, d)[0] // 2 + 1,)


@decomposes(np.fft.fftfreq, wraps=True)
@decomposes(np.fft.rfftfreq, wraps=False)
def _fftfreq(b: Builder, n: Any, d: Any = 1.0, *, wraps: bool) -> Array:
    places, span = b.iota(*b.shape), b.array(d, float) * (n := integer(n))
    if is_number(d):
        span = b.check(span, d != 0, ZeroDivisionError, "the samples span no time")
    return b.map(np.multiply, b.where(places * 2 < n, places, places - n) if wraps else places, 1 / span)
