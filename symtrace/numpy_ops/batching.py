"""How the core ops, and the library calls that take stacks, run on a batch."""

import dataclasses
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.batching import Batcher, batches
from symtrace.core.builder import BOOL, INDEX, REDUCTIONS, SCATTER
from symtrace.core.operands import Miniature, NoRule, is_array, probe, spec_of
from symtrace.core.shapes import integers, one_axis, replaced
from symtrace.core.table import OPS
from symtrace.ir.details import Details, Slice
from symtrace.ir.op import Aliasing, Raises
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.fourier import transformed_axes
from symtrace.numpy_ops.indexing import GETITEM, is_basic
from symtrace.numpy_ops.reductions import reduced_axes
from symtrace.symbolic.checking import known
from symtrace.symbolic.scalars import is_number

_ORDERINGS = np.less, np.less_equal, np.greater, np.greater_equal


def _result(b: Batcher) -> Array:
    first: Array = b.held(leaves(b.call.results)[0])
    if not isinstance(first, Array):
        raise NoRule
    return first


# Element by element.


@batches("ufunc", np.where, np.clip, "strong_zero")
def _elementwise(b: Batcher, *operands: Any, **options: Any) -> Any:
    rank, flags = _result(b).ndim, b.call.details.stretched
    if "out" in options:
        options["out"] = tuple(map(b.of, outs)) if isinstance(outs := options["out"], tuple) else b.of(outs)
    if "where" in options:
        options["where"] = b.aligned(options["where"], rank)
    if "out" not in options and not b.differs(operands):
        raise NoRule
    if b.op.variant and b.op.ufunc in _ORDERINGS and not rank and b.result_type(*operands).kind == "c":
        raise NoRule  # Scalars, unlike arrays, overlook a NaN in the imaginary part.
    if b.op.ufunc is np.power and options.keys() <= {"out"} and _changes_shortcuts(b, *operands):
        return _power(b, *operands).astype(b.dtype).broadcast_to((b.count, *_result(b).shape))
    stretched = tuple(b.aligned_axes(x, own, rank) for x, own in zip(operands, flags, strict=False))
    return b.again(*(b.aligned(x, rank) for x in operands), details=Details(stretched), **options)


def _changes_shortcuts(b: Batcher, base: Any, exponent: Any) -> bool:
    """An array to the power of one number has shortcuts, which a batch may gain or lose."""
    is_one_number = is_number(exponent) or not spec_of(exponent).ndim
    return is_one_number and (b.differs(exponent) or (b.differs(base) and not is_array(base)))


def _power(b: Batcher, base: Any, exponent: Any) -> Array:
    """By the ufunc. Of its own shortcuts only the root for 0.5 shows: that is NaN at -inf, and keeps -0.0."""
    x, p = (b.aligned(operand, _result(b).ndim) for operand in (base, exponent))
    power: Callable[..., Array] = partial(b.apply, OPS["power"])
    if any(b.result_type(operand).kind != "f" for operand in (x, p)) or (is_number(p) and known(p != 0.5)):
        return power(x, p)
    trial = (
        v if is_number(own) else Miniature.of(own, 2, v) for own, v in ((base, -math.inf), (exponent, 0.5))
    )
    takes_root = np.isnan(probe(operator.pow if b.op.variant else np.power, *trial)).any()
    x, is_half = b.array(x, b.result_type(x, p)), p == 0.5
    # The batch may go either way, so it gets bases on which both agree.
    agreed = b.where(x < np.finfo(x.dtype).min, math.nan if takes_root else math.inf, x + 0.0)
    y = power(b.where(is_half, agreed, x), p)
    return b.where(b.map(np.signbit, x) & is_half, -y, y) if takes_root else y


@batches(np.round, np.around, "real", "imag", np.i0, "in_range")
def _of_the_first(b: Batcher, x: Any, *args: Any, **options: Any) -> Any:
    if b.differs((args, options)) or "out" in options:
        raise NoRule
    return b.again(b.of(x), *args, **options)


@batches(
    np.array,
    np.asarray,
    np.asanyarray,
    np.ascontiguousarray,
    np.asfortranarray,
    "astype",
    "copy",
    "scalar_of",
)
def _conversion(b: Batcher, x: Any, *_: Any, **__: Any) -> Array:
    if b.call.raises is not Raises.NEVER:
        raise NoRule  # NumPy checks that a scalar fits.
    return b.of(x, b.dtype).reshape(b.count, *b.shape)


@batches(np.zeros_like, np.ones_like, np.empty_like)
def _filled_like(b: Batcher, *_: Any, **__: Any) -> Array:
    return b.full((b.count, *b.shape), int(b.op.name == "ones_like"), b.dtype)


@batches(np.full, np.full_like, "fill")
def _full(b: Batcher, like: Any, fill_value: Any, *_: Any, **__: Any) -> Array:
    if b.call.raises is Raises.BY_DATA:
        raise NoRule
    return b.array(b.aligned(fill_value, len(b.shape)), b.dtype).broadcast_to((b.count, *b.shape))


@batches("check")
def _check(b: Batcher, x: Array, holds: Any, error: Any, message: str) -> Array:
    return b.check(b.of(x), b.of(holds) if b.differs(holds) else holds | (b.count == 0), error, message)


# Views.


@batches(np.transpose, np.swapaxes, np.matrix_transpose, np.linalg.matrix_transpose, np.moveaxis, np.rollaxis)
@batches(np.expand_dims, np.squeeze, np.broadcast_to)
def _axes(b: Batcher, a: Any, *_: Any, **__: Any) -> Array:
    x, shape = b.of(a), (b.count, *b.shape)
    if (axes := b.call.details.source_axes) is None:
        if b.op.name != "broadcast_to":
            raise NoRule
        return b.aligned(a, len(b.shape)).broadcast_to(shape)  # type: ignore[no-any-return]
    kept = [axis for axis in axes if axis is not None]
    for axis in sorted({*range(a.ndim)} - {*kept}, reverse=True):
        x = x.at(axis + 1, 0)
    x = x.transpose([0, *(np.argsort(np.argsort(kept)) + 1).tolist()])
    return x.expand(*(place + 1 for place, axis in enumerate(axes) if axis is None)).broadcast_to(shape)


@batches("stop_gradient")
def _stop_gradient(b: Batcher, x: Array) -> Any:
    return b.again(b.of(x), details=Details(source_axes=tuple(range(x.ndim + 1))))


@batches(np.reshape, np.ravel, "flatten")
def _reshape(b: Batcher, a: Any, *args: Any, **options: Any) -> Array:
    if any(isinstance(word, str) and word != "C" for word in (*args, *options.values())) or b.differs(args):
        raise NoRule
    return b.of(a).reshape(b.count, *b.shape)


@batches(np.flip)
def _flip(b: Batcher, m: Any, axis: Any = None) -> Array:
    x = b.of(m)
    for place in range(x.ndim - 1) if axis is None else integers(axis):
        x = x.flip(one_axis(place, x.ndim - 1) + 1)
    return x


# Moving elements.


def _for_all(b: Batcher, key: Any) -> tuple[tuple[Any, ...], Details]:
    """A basic key that is the same for all items, and the call's details, with the batch's axis."""
    if b.differs(key) or not is_basic(b.operands(key), scalars=True):
        raise NoRule
    details, count = b.call.details, b.operand(b.count)
    index = (
        details.index and (Slice(0, 1, count), *details.index)
        if details.index != ()
        else (Slice(0, 1, count),)
    )
    shape = None if details.stored_shape is None else (count, *details.stored_shape)
    return (slice(None), *(key if isinstance(key, tuple) else [key])), Details(
        index=index, stored_shape=shape
    )


@batches("getitem")
def _getitem(b: Batcher, a: Array, key: Any) -> Array:
    key, details = _for_all(b, key)
    result = b.new(Spec.of((b.count, *_result(b).shape), a.dtype))
    result._value.read_only = (x := b.of(a))._value.read_only
    sizes = {symbol: (result._value, axis + 1) for symbol, (_, axis) in b.call.sizes.items()}
    b.append(
        GETITEM, (x, key), result, aliasing=Aliasing.VIEW, raises=b.call.raises, details=details, sizes=sizes
    )
    return result


@batches("setitem")
def _setitem(b: Batcher, a: Array, key: Any, value: Any) -> Any:
    whole, details = _for_all(b, key)
    given = spec_of(value)
    may_not_fit = given.dtype.kind != a.dtype.kind or not (given.ndim or np.can_cast(given.dtype, a.dtype))
    if may_not_fit and a.dtype.kind in "iu" and b.differs(value):
        raise NoRule  # NumPy checks that a scalar fits.
    shape = b.call.details.stored_shape
    rank = b.apply(GETITEM, b.of(a), whole).ndim - 1 if shape is None else len(shape)
    stretched = tuple(b.aligned_axes(value, own, rank) for own in b.call.details.stretched)
    return b.again(
        b.of(a), whole, b.aligned(value, rank), details=dataclasses.replace(details, stretched=stretched)
    )


@batches(np.copyto)
def _copyto(b: Batcher, dst: Array, src: Any, casting: Any = None, where: Any = True) -> Array:
    new = b.array(b.aligned(src, dst.ndim), dst.dtype).broadcast_to((b.count, *dst.shape))
    return new if where is True else b.where(b.array(b.aligned(where, dst.ndim), BOOL), new, b.of(dst))


@batches(np.concatenate)
def _concatenate(b: Batcher, arrays: Any, *_: Any, **options: Any) -> Array:
    if (axis := b.call.details.joined_axis) is None or "out" in options:
        raise NoRule
    return b.concatenate([b.of(part, b.dtype) for part in arrays], axis + 1)


def _among_all(b: Batcher, index: Any, size: Any) -> Array:
    """Indices into each item's axis of this size, as indices into the items' axes laid end to end."""
    own = b.of(index, INDEX)
    offsets: Array = b.iota(b.count) * size
    return own + offsets.placed(0, own.ndim)


@batches(np.take)
def _take(b: Batcher, a: Any, indices: Any, axis: Any = None) -> Array:
    if axis is None or not isinstance(a, Array) or b.differs(axis):
        raise NoRule
    axis, is_checked = one_axis(axis, a.ndim), b.call.raises is not Raises.NEVER
    if not b.differs(indices):
        return b.take(b.of(a), b.array(indices, INDEX), axis + 1, is_checked)
    index = b.of(indices, INDEX)
    if not b.differs(a):
        return b.take(a, index, axis, is_checked).moveaxis(axis, 0)
    index = b.in_range(index, a.shape[axis], axis) if is_checked else index
    rows = b.of(a).moveaxis(axis + 1, 1).reshape(b.count * a.shape[axis], *replaced(a.shape, axis))
    picked = rows.take(index + (b.iota(b.count) * a.shape[axis]).placed(0, index.ndim))
    own = range(1, index.ndim)
    return picked.transpose(
        [0, *range(index.ndim, index.ndim + axis), *own, *range(index.ndim + axis, picked.ndim)]
    )


@batches("scatter")
def _scatter(b: Batcher, a: Array, indices: Any, values: Array, ufunc: Any, may_repeat: bool) -> Array:
    (index,), (length, *row) = indices, a.shape
    places, updates = _among_all(b, index, length).flat(), b.of(values).reshape(b.count * index.size, *row)
    changed = b.write(SCATTER, b.of(a).reshape(b.count * length, *row), (places,), updates, ufunc, may_repeat)
    return changed.reshape(b.count, *a.shape)


# Along axes.


@batches(np.nansum, np.nanprod)
def _on_later_axes(b: Batcher, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    """NumPy's own call, which knows where an initial value comes in and which elements a mask skips."""
    mask, rank = options.pop("where", True), spec_of(a).ndim
    if not rank or "out" in options or b.differs((axis, args, options)):
        raise NoRule
    axes = tuple(place + 1 for place in reduced_axes(rank, axis))
    options |= {} if mask is True else {"where": b.aligned(mask, rank)}
    return b.again(b.of(a), axes[0] if len(axes) == 1 else axes, *args, **options)


@batches("ufunc.reduce", "ufunc.accumulate")
def _method(b: Batcher, array: Any, axis: Any = 0, *args: Any, **options: Any) -> Any:
    return _on_later_axes(b, array, axis, *args, **options)


@batches(*REDUCTIONS.values())
def _reduction(b: Batcher, a: Any, *args: Any, **options: Any) -> Any:
    if (axes := b.call.details.reduced_axes) is None or "out" in options:
        return _on_later_axes(b, a, *args, **options)
    ufunc = next(ufunc for ufunc, name in REDUCTIONS.items() if name == b.op.name)
    return b.reduce(ufunc, b.of(a, b.dtype), [axis + 1 for axis in axes], b.call.details.keepdims)


def _along(b: Batcher, a: Any, axis: Any, dtype: Any = None) -> tuple[Array, int]:
    x = b.of(a, dtype)
    if b.differs(axis):
        raise NoRule
    if axis is None or x.ndim == 1:
        return x.reshape(b.count, spec_of(a).size), 1
    return x, one_axis(axis, x.ndim - 1) + 1


@batches(np.argmax, np.argmin)
def _arg_reduction(b: Batcher, a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    ufunc = np.maximum if b.op.name == "argmax" else np.minimum
    return b.arg_reduce(ufunc, *_along(b, a, axis)).reshape(b.count, *b.shape)


@batches(np.cumsum, np.cumprod)
def _scan(b: Batcher, a: Any, axis: Any = None, dtype: Any = None) -> Array:
    return b.scan(np.add if b.op.name == "cumsum" else np.multiply, *_along(b, a, axis, b.dtype))


@batches(np.sort, np.argsort)
def _sort(b: Batcher, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return b.again(*_along(b, a, axis), kind, stable=stable)


@batches(np.searchsorted)
def _search(b: Batcher, a: Any, v: Any, side: Any = "left") -> Array:
    if b.differs(a):
        raise NoRule
    return b.search(b.array(a), b.of(v), side)


@batches("matmul")
def _matmul(b: Batcher, x1: Any, x2: Any) -> Array:
    """With one matrix for all items, the batch is more rows of one product."""
    left, right = spec_of(x1), spec_of(x2)
    if not b.differs(x2) and right.ndim <= 2:
        return b.of(x1) @ b.array(x2)
    if not b.differs(x1) and right.ndim == 1 and left.ndim <= 2:
        return b.of(x2) @ b.array(x1).transpose(range(left.ndim)[::-1])
    rank, sides = max(left.ndim, right.ndim, 2), []
    for operand, own, axis in ((x1, left, -2), (x2, right, -1)):
        x = b.of(operand) if b.differs(operand) else b.array(operand)
        x = x.expand(axis) if own.ndim == 1 else x
        sides.append(x.expand(*range(1, rank + 2 - x.ndim)) if b.differs(operand) else x)
    return b.matmul(*sides).reshape(b.count, *b.shape)


# Library calls.


_OF_STACKS = "inv cholesky det slogdet eigh eigvalsh svd svdvals qr pinv matrix_power"
batches(*(f"linalg.{name}" for name in _OF_STACKS.split()))(_of_the_first)


@batches(np.linalg.solve)
def _solve(b: Batcher, a: Any, right: Any) -> Array:
    is_vector, rank = spec_of(right).ndim == 1, len(b.shape)
    if is_vector and not b.differs(a) and rank == 1:  # One factorisation serves all.
        columns = b.of(right).transpose((1, 0))
        return b.library_call("linalg.solve", (a, columns), columns.shape, b.dtype).transpose((1, 0))
    columns = b.of(right).expand(-1) if is_vector else b.of(right)
    columns = columns.expand(*range(1, rank + is_vector + 2 - columns.ndim))
    shape = (b.count, *b.shape, *[1] * is_vector)
    solved = b.library_call("linalg.solve", (b.aligned(a, rank + is_vector), columns), shape, b.dtype)
    return solved.at(-1, 0) if is_vector else solved


@batches(*(f"fft.{stem}" for stem in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")))
def _transform(b: Batcher, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    if b.differs(n):
        raise NoRule
    x, axis = _along(b, a, axis)
    return b.again(x, n, axis, norm)


@batches(*(f"fft.{stem}{end}" for stem in ("fft", "ifft", "rfft", "irfft") for end in "2n"))
def _transforms(b: Batcher, a: Any, s: Any = None, axes: Any = ..., norm: Any = None) -> Any:
    if b.differs((s, axes)):
        raise NoRule
    places = transformed_axes(b.op.name, spec_of(a).ndim, None if s is None else integers(s), axes)
    return b.again(b.of(a), s, tuple(place + 1 for place in places), norm)
