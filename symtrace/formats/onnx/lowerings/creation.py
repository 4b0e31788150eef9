"""Making arrays, and converting them."""

from typing import Any

import numpy as np

from symtrace.formats.onnx import tensors as t
from symtrace.formats.onnx.builder import FLOAT, INT, NoForm, check, constant
from symtrace.formats.onnx.lowerings.table import Call, lowers
from symtrace.formats.onnx.lowerings.ufuncs import apply, promoted
from symtrace.formats.onnx.tensors import array, cast, integers


@lowers("constant")
def held(c: Call, value: Any) -> Any:
    return constant(value)


@lowers("zeros ones empty zeros_like ones_like empty_like")
def filled(c: Call, *_args: Any, **_kwargs: Any) -> Any:
    return t.full(c.shape(), c.op.name.startswith("ones"), c.dtype)


@lowers("full full_like")
def full(c: Call, shape: Any, fill_value: Any, *_args: Any, **_kwargs: Any) -> Any:
    is_int = t.dtype_of(fill_value) == INT  # only a Python int has to fit
    return t.expand(c.operand(fill_value) if is_int else cast(array(fill_value), c.dtype), c.shape())


@lowers("eye tri")
def eye(c: Call, N: Any, M: Any = None, k: Any = 0, *_args: Any, **_kwargs: Any) -> Any:
    numbers = t.diagonal_numbers(*c.shape())
    return numbers.equals(array(k, INT)) if c.op.name == "eye" else numbers <= array(k, INT)


@lowers("triu tril")
def triangle(c: Call, m: Any, k: Any = 0) -> Any:
    numbers, k = t.diagonal_numbers(*c.shape()[-2:]), array(k, INT)
    return t.where(numbers >= k if c.op.name == "triu" else numbers <= k, c.operand(m), 0)


@lowers("arange")
def arange(c: Call, *bounds: Any, dtype: Any = None, device: Any = None, **named: Any) -> Any:
    """As NumPy does it: the first two elements in the result's dtype, and the rest from their distance."""
    bounds += tuple(named[name] for name in ("start", "stop", "step") if name in named)
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    first, second = (t.computable(cast(array(n), c.dtype)) for n in (start, apply(np.add, start, step)))
    return cast(t.positions(*c.shape()), first.dtype) * (second - first) + first


@lowers("linspace")
def linspace(
    c: Call,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    exact, (num,) = np.result_type(promoted(start, stop), 1.0), integers(num)
    check(num >= 0, "ValueError: the number of samples is negative")
    start, stop = (t.computable(array(end, exact)) for end in (start, stop))
    counts = t.placed(t.positions(num), 0, 1 + max(start.ndim, stop.ndim))
    steps = num - int(bool(endpoint))
    step = (stop - start) / array(t.larger(steps, 1), start.dtype)
    points = cast(counts, start.dtype) * step + start
    points = t.where(counts.equals(t.larger(num - 1, 1)), stop, points) if endpoint else points
    points = t.moveaxis(apply(np.floor, points) if c.dtype.kind in "iu" else points, 0, int(axis))
    return (points, t.where(steps > 0, step, array(np.nan, step.dtype))) if retstep else points


@lowers("logspace")
def logspace(c: Call, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    if array(base).ndim:
        raise NoForm("not with several bases")
    return apply(np.power, base, linspace(c, start, stop, num, endpoint))


@lowers("indices")
def indices(c: Call, dimensions: Any, dtype: Any = None, sparse: Any = False) -> Any:
    sizes = integers(dimensions)
    lines = [t.placed(t.positions(size), axis, len(sizes)) for axis, size in enumerate(sizes)]
    return lines if sparse else array([t.expand(line, sizes) for line in lines])


@lowers("mgrid ogrid")
def grid(c: Call, key: Any) -> Any:
    parts = key if type(key) is tuple else (key,)
    bounds = [[0 if p.start is None else p.start, p.stop, 1 if p.step is None else p.step] for p in parts]
    if c.dtype != INT or any(t.dtype_of(line) != INT for line in bounds):
        raise NoForm("only over integers")
    lines = [t.placed(t.positions(*integers(line)), axis, len(parts)) for axis, line in enumerate(bounds)]
    if c.op.name == "ogrid" or type(key) is not tuple:
        return lines
    return array([t.expand(line, c.shape()[1:]) for line in lines])


@lowers("fft.fftfreq fft.rfftfreq")
def frequencies(c: Call, n: Any, d: Any = 1.0) -> Any:
    n, places = array(n, INT), t.positions(*c.shape())
    span = cast(n, FLOAT) * array(d, FLOAT)
    check(t.every(~span.equals(0)), "ZeroDivisionError: the samples span no time")
    places = t.where(places * 2 < n, places, places - n) if c.op.name == "fft.fftfreq" else places
    return cast(places, FLOAT) * (1 / span)


@lowers("vander")
def vander(c: Call, x: Any, N: Any = None, increasing: Any = False) -> Any:
    exponents = t.positions(c.shape()[1])
    exponents = exponents if increasing else t.flip(exponents, 0)
    return apply(np.power, t.unsqueeze(c.operand(x), [1]), cast(exponents, c.dtype))


_COSINE_WINDOWS = {"hanning": (0.5, 0.5), "hamming": (0.54, 0.46), "blackman": (0.42, 0.5, 0.08)}


@lowers("hanning hamming blackman bartlett")
def window(c: Call, M: Any) -> Any:
    (count,) = c.shape()
    places = cast(t.positions(1 - count, count, 2), FLOAT) / array(t.larger(count - 1, 1), FLOAT)
    if c.op.name == "bartlett":
        return 1 - abs(places)
    terms = (apply(np.cos, places * (k * np.pi)) * a for k, a in enumerate(_COSINE_WINDOWS[c.op.name]))
    return t.where(array(t.equal(count, 1)), 1.0, sum(terms))


@lowers("copy astype scalar_of from_dlpack")
def converted(c: Call, x: Any, *_args: Any, **_kwargs: Any) -> Any:
    return c.operand(x)


@lowers("from_list")
def from_list(c: Call, items: Any, dtype: Any) -> Any:
    t.check_fits(items, c.dtype)
    return items


@lowers("array asarray asanyarray ascontiguousarray asfortranarray")
def as_array(c: Call, object: Any, *_args: Any, **_kwargs: Any) -> Any:
    return t.with_rank(c.operand(object), c.node.results.ndim)
