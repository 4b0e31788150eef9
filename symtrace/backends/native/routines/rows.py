"""Shares the rows of a sort, a median or a transform among threads. NumPy's own code does each share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.native.llvm.pool import thread_count
from symtrace.backends.native.routines.kernels import NDArray, is_large
from symtrace.ir.program import Node, Value
from symtrace.ir.trees import leaves
from symtrace.runtime.sharing import share
from symtrace.transforms.partial_sorts import sort_end_in_place

_IN_PLACE: dict[str, Callable[..., None]] = {
    "sort": np.ndarray.sort,
    "partition": np.ndarray.partition,
    "sort_end": sort_end_in_place,
}
_TRANSFORMS = "fft.fft", "fft.ifft", "fft.rfft", "fft.irfft"
_ALONG_THE_LAST = (*_IN_PLACE, *_TRANSFORMS, "argsort", "argpartition")
_ALONG_ANY = "median", "percentile", "quantile"
_OPTIONS = frozenset("axis kth kind stable start length n norm q method keepdims".split())  # noqa: SIM905

_BYTES = 1 << 19  # for each thread, to repay starting it
_PIECES_PER_THREAD = 16
_GROUP = 16  # An FFT runs rows side by side, and may round otherwise for those that are left over.


def by_rows(node: Node) -> Callable[..., NDArray | None] | None:
    name, result = node.op.name, node.results
    if name not in (*_ALONG_THE_LAST, *_ALONG_ANY) or not node.args or type(result) is not Value:
        return None
    array, names = node.args[0], node.op.parameters[1 : len(node.args)]
    options = dict(zip(names, node.args[1:], strict=False)) | node.kwargs
    axis = options.get("axis", -1 if name in _ALONG_THE_LAST else None)
    if node.reads() != [array] or type(axis) is not int or array.ndim < 2 or array.dtype.kind not in "iufc":
        return None
    is_plain = len(names) == len(node.args) - 1 and _OPTIONS.issuperset(options)
    if not is_plain or leaves(options.get("q", 0)) != [options.get("q", 0)] or thread_count() == 1:
        return None
    along = axis % array.ndim
    if name in (*_TRANSFORMS, *_ALONG_ANY) and array.ndim > 2:
        return None
    return partial(_shared, name, node.op.reference, along, result.dtype)


def _shared(
    name: str, reference: Callable[..., Any], along: int, dtype: Any, a: Any, /, *args: Any, **kwargs: Any
) -> NDArray | None:
    threads = min(thread_count(), a.nbytes // _BYTES) if is_large(a) else 1
    if threads < 2 or (rows := a.shape[0 if along else -1]) < 2 * _GROUP:
        return None
    before = () if along else (...,)  # the index that leads to the axis which is shared

    def work(first: int, last: int) -> None:
        part = (*before, slice(first * _GROUP, last * _GROUP))
        if name in _IN_PLACE:
            out[part] = a[part]
            _IN_PLACE[name](out[part], *args, **kwargs)
        elif name in _TRANSFORMS:
            reference(a[part], *args, **kwargs, out=out[part])
        else:
            out[part] = reference(a[part], *args, **kwargs)

    try:
        shape = list(reference(a[(*before, slice(1))], *args, **kwargs).shape)
        shape[0 if along else -1], groups = rows, -(-rows // _GROUP)
        out = np.empty(shape, dtype)
        share(work, 0, groups, -(-groups // (threads * _PIECES_PER_THREAD)), threads)
    except Exception:
        return None
    return out


def on_both_axes(transform: Callable[..., Any], a: Any) -> NDArray | None:
    """The rows of a matrix and then its columns, as NumPy takes them."""
    if not is_large(a) or a.ndim != 2 or a.dtype.kind not in "fc":
        return None
    for axis in (1, 0):
        shared = _shared("fft.fft", transform, axis, np.result_type(a, np.complex64), a, axis=axis)
        a = transform(a, axis=axis) if shared is None else shared
    return np.asarray(a)
