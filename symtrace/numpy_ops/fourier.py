"""`np.fft`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.derivatives import Adjoint, derivative
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.proofs import known_equal
from symtrace.core.shaped import Operand, Sizes, shaped
from symtrace.core.shapes import Shape, impossible, integer, integers, one_axis, replaced, smaller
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


def transformed_axes(name: str, rank: int, sizes: Sequence[Any] | None, axes: Any = ...) -> list[int]:
    """Those that `fftn`, `rfft2` and their kin work along. `...` stands for the default."""
    if axes is ...:
        axes = (-2, -1) if name.endswith("2") else None
    last = range(-(rank if sizes is None else len(sizes)), 0)
    return [one_axis(axis, rank) for axis in (last if axes is None else integers(axes))]


def _along_axes(last: Transform, name: str) -> Callable[..., Shape]:
    @takes_out  # and declines it: some return another array
    def rule(a: Operand, s: Sizes = None, axes: Any = ..., norm: Any = None) -> Shape:
        sizes = None if s is None else integers(s)
        places, shape = transformed_axes(name, a.ndim, sizes, axes), list(a.shape)
        if not places or len(set(places)) < len(places) or not all(require(n != -1) for n in sizes or ()):
            raise NoRule
        for place, n in zip(places, [None] * len(places) if sizes is None else sizes, strict=True):
            shape[place] = (last if place == places[-1] else _complex)(shape[place], n)
        return tuple(shape)

    return rule


for _name, _transform in {"fft": _complex, "ifft": _complex, "rfft": _from_real, "irfft": _to_real}.items():
    shaped(getattr(np.fft, _name), extent=2)(_along_one_axis(_transform))
    for _several in (f"{_name}2", f"{_name}n"):
        shaped(getattr(np.fft, _several), extent=2)(_along_axes(_transform, _several))
shaped(np.fft.hfft, extent=2)(takes_out(_along_one_axis(_to_real)))  # some versions ignore `out=`
shaped(np.fft.ihfft, extent=2)(_along_one_axis(_from_real))


@shaped(np.fft.fftshift, np.fft.ifftshift)
def fftshift(x: Operand, axes: Any = None) -> Shape:
    return tuple(x.shape)


@decomposes(np.fft.fftshift, sign=1)
@decomposes(np.fft.ifftshift, sign=-1)
def _fftshift(b: Builder, x: Array, axes: Any = None, *, sign: int) -> Array:
    for axis in range(x.ndim) if axes is None else integers(axes):
        x = b.along(x, axis, lambda x, axis: rolled(x, axis, sign * (x.shape[axis] // 2)))
    return x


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
    places, span = b.iota(*b.shape), b.array(d, float if is_number(d) else None) * (n := integer(n))
    if is_number(d):
        span = b.check(span, d != 0, ZeroDivisionError, "the samples span no time")
    return b.map(np.multiply, b.where(places * 2 < n, places, places - n) if wraps else places, 1 / span)


_OTHER_NORM = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}
_STEMS = ("fft", "ifft", "rfft", "irfft")


def _with_length(b: Builder, x: Array, axis: int, length: Any) -> Array:
    """Cut short, or padded with zeros."""
    if known_equal(x.shape[axis], length):
        return x
    kept = smaller(x.shape[axis], length)
    return b.concatenate(
        [x.slice(axis, 0, kept), b.full(replaced(x.shape, axis, length - kept), 0, x.dtype)], axis
    )


def _transposed(b: Builder, stem: str, g: Array, axis: int, size: Any, n: Any, norm: Any) -> Array:
    """The adjoint of one transform along an axis that had this `size`."""

    def transform(name: str, x: Array, points: Any, length: Any) -> Array:
        dtype, shape = np.result_type(x.dtype, 1j), replaced(x.shape, axis, length)
        return b.library_call(f"fft.{name}", (x, points, axis, _OTHER_NORM[norm]), shape, dtype)

    if stem != "irfft":
        points = size if n is None else integer(n)
        return _with_length(b, transform("fft" if stem == "ifft" else "ifft", g, points, points), axis, size)
    points = g.shape[axis]
    bins = b.iota(points // 2 + 1)
    counts = ((bins > 0) & (bins * 2 < points)).astype(
        g.dtype
    ) + 1  # These stand for their mirror images too.
    return _with_length(b, transform("rfft", g, points, bins.size) * counts.placed(axis, g.ndim), axis, size)


@derivative(*(f"{module}fft.{stem}" for module in ("", "scipy.") for stem in (*_STEMS, "hfft", "ihfft")))
def _of_transform(
    b: Adjoint, g: Array, y: Array, a: Any, n: Any = None, axis: Any = -1, norm: Any = None, **_: Any
) -> None:
    stem, axis = b.op.name.rpartition(".")[2], one_axis(axis, g.ndim)
    size = spec_of(a).shape[axis]
    if stem == "hfft":
        b.add(a, _transposed(b, "irfft", g, axis, size, n, _OTHER_NORM[norm]).conjugate())
    elif stem == "ihfft":
        b.add(a, _transposed(b, "rfft", g.conjugate(), axis, size, n, _OTHER_NORM[norm]))
    else:
        b.add(a, _transposed(b, stem, g, axis, size, n, norm))


@derivative(*(f"{module}fft.{stem}{end}" for module in ("", "scipy.") for stem in _STEMS for end in "2n"))
def _of_transforms(
    b: Adjoint, g: Array, y: Array, a: Any, s: Any = None, axes: Any = ..., norm: Any = None, **_: Any
) -> None:
    """A real transform is along the last of the axes, and comes first; its inverse comes last."""
    name, shape = b.op.name.rpartition(".")[2], spec_of(a).shape
    places = transformed_axes(name, g.ndim, None if s is None else integers(s), axes)
    if not places or len(set(places)) < len(places) or (b.call.guard is not None and s is not None):
        raise NoRule
    stems = [name[:-1].replace("r", "")] * (len(places) - 1) + [name[:-1]]
    steps = list(zip(stems, places, [None] * len(places) if s is None else integers(s), strict=True))
    for stem, axis, n in steps[::-1] if name.startswith("ir") else steps:
        g = _transposed(b, stem, g, axis, shape[axis], n, norm)
    b.add(a, g)
