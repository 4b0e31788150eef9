"""Fourier transforms. Each comes down to ONNX's DFT of complex rows, in double precision."""

from typing import Any

import numpy as np

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import FLOAT, INT, NoForm, Size, Tensor, check, constant, gated, op
from symtrace.backends.onnx.lowerings.table import Call, lowers
from symtrace.backends.onnx.pairs import Pair, as_pair
from symtrace.numpy_ops.fourier import transformed_axes

_OTHER_NORM = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}
_STEMS = ("fft", "ifft", "rfft", "irfft")
_OF_ONE_AXIS = [f"{module}fft.{stem}" for module in ("", "scipy.") for stem in (*_STEMS, "hfft", "ihfft")]
_OF_SEVERAL = [f"{module}fft.{stem}{end}" for module in ("", "scipy.") for stem in _STEMS for end in "2n"]
NAMES = frozenset((*_OF_ONE_AXIS, *_OF_SEVERAL))


def _in_doubles(a: Any) -> Pair:
    if isinstance(a, Tensor) and a.dtype == np.float16:
        raise NoForm("NumPy scales a transform of float16 in that precision")
    return as_pair(a, np.complex128)


def _with_length(x: Tensor, length: Size) -> Tensor:
    """The last axis cut short, or padded with zeros."""
    widths = t.vector([*[0] * (2 * x.ndim - 1), t.larger(length - x.size(x.ndim - 1), 0)])
    return t.part_of(op("Pad", x, widths), -1, 0, length)


def _forward(z: Pair) -> Pair:
    """Along the last axis."""
    stacked = t.concat([t.unsqueeze(part, [part.ndim]) for part in z.parts], -1)
    rows = t.reshape(stacked, [-1, z.size(z.real.ndim - 1), 2])
    made = t.reshape_like(op("DFT", rows), stacked)
    return Pair(*(t.gather(made, constant(k, INT), -1) for k in range(2)))


def _with_mirror_image(z: Pair, points: Size) -> Pair:
    """The whole spectrum of a real signal. As in NumPy, the bins that are their own images count as real."""
    places = t.positions(points)
    sign = t.cast(t.where(places * 2 < points, 1, -1), FLOAT)
    z = z.map(lambda x: t.gather(_with_length(x, points), t.smaller(places, points - places), -1))
    return Pair(z.real, t.where(places.equals(0) | (places * 2).equals(points), 0.0, z.imag * sign))


def _along(stem: str, z: Pair, n: Any, axis: int, norm: Any) -> Pair:
    z = z.map(lambda x: t.moveaxis(x, axis, -1))
    size, is_inverse = z.size(z.real.ndim - 1), stem.startswith("i")
    points = t.integers(n)[0] if n is not None else 2 * (size - 1) if stem == "irfft" else size
    check(t.array(points, INT) > 0, "ValueError: invalid number of FFT data points")
    z = z.map(gated)
    if stem == "irfft":
        z = _with_mirror_image(z, points)
    elif n is not None:
        z = z.map(lambda x: _with_length(x, points))
    z = _forward(z.conjugate()).conjugate() if is_inverse else _forward(z)
    if stem == "rfft":
        z = z.map(lambda x: t.part_of(x, -1, 0, t.divided(points, 2)[0] + 1))
    if norm == "ortho" or (norm == "forward") != is_inverse:
        count = t.array(points, FLOAT)
        z = z.map(lambda x: x / (op("Sqrt", count) if norm == "ortho" else count))
    return z.map(lambda x: t.moveaxis(x, -1, axis))


@lowers(" ".join(_OF_ONE_AXIS))
def transform(c: Call, a: Any, /, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    stem, z, axis = c.op.name.rpartition(".")[2], _in_doubles(a), int(axis)
    if stem == "hfft":
        z = _along("irfft", z.conjugate(), n, axis, _OTHER_NORM[norm])
    elif stem == "ihfft":
        z = _along("rfft", z, n, axis, _OTHER_NORM[norm]).conjugate()
    else:
        z = _along(stem, z, n, axis, norm)
    return z if c.dtype.kind == "c" else z.real


@lowers(" ".join(_OF_SEVERAL))
def transforms(c: Call, a: Any, /, s: Any = None, axes: Any = ..., norm: Any = None) -> Any:
    """A real transform is along the last of the axes, and comes first; its inverse comes last."""
    name, z = c.op.name.rpartition(".")[2], _in_doubles(a)
    sizes = s if s is None or isinstance(s, tuple | list) else t.integers(s)
    axes = axes if axes is None or axes is ... else list(map(int, t.integers(axes)))
    places = transformed_axes(name, z.real.ndim, sizes, axes)
    if not places or ("r" in name and len(set(places)) < len(places)):
        raise NoForm("not along these axes")
    stems = [name[:-1].replace("r", "")] * (len(places) - 1) + [name[:-1]]
    steps = [
        (stem, z.size(axis) if isinstance(n, int | np.integer) and n == -1 else n, axis)
        for stem, n, axis in zip(stems, sizes or [None] * len(places), places, strict=True)
    ]
    for stem, n, axis in steps if name.startswith("ir") else steps[::-1]:
        z = _along(stem, z, n, axis, norm)
    return z if c.dtype.kind == "c" else z.real
