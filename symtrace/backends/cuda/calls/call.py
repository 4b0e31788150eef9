"""Runs one node by its lowering, and gives the results NumPy's dtypes, ownership and errors."""

from functools import partial
from typing import Any

import cupy
import numpy as np
from numpy.lib.stride_tricks import as_strided

from symtrace.backends.cuda.calls.arguments import Arguments, with_host_scalars
from symtrace.backends.cuda.calls.stores import assign
from symtrace.backends.cuda.calls.table import Lowering, is_distrusted, lacks
from symtrace.backends.cuda.transfers import download, download_scalar, is_on_device, upload
from symtrace.core.operands import untraced
from symtrace.ir.op import Aliasing
from symtrace.ir.program import OBJECT, Node, Value
from symtrace.ir.trees import leaves, map_leaves
from symtrace.symbolic.expressions import is_expr

# What CuPy raises for arguments that it does not take. CUDA's own failures are other kinds.
_REFUSALS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
    cupy.cuda.compiler.CompileException,
)
_DECLINED = "a version that is known to agree with NumPy for these arguments and dtypes"
_CAST_INTO_OUT_FREELY = ("sum", "prod", "max", "min", "any", "all")


def _in_numpys_order(operands: list[Any], order: Any, result: Any) -> Any:
    """CuPy's elementwise results are in C order, and NumPy's follow their operands."""
    if not is_on_device(result) or result.ndim < 2 or not result.size:
        return result
    if order == "K" and all(x.flags.c_contiguous for x in operands):
        return result
    # The iterator lays out its output by these strides, and reads nothing.
    likes = [as_strided(np.empty(1, x.dtype), [min(n, 2) for n in x.shape], x.strides) for x in operands]
    shape, dtypes = [min(n, 2) for n in result.shape], [*(x.dtype for x in operands), result.dtype]
    strides = np.nditer([*likes, None], op_dtypes=dtypes, order=order, itershape=shape).operands[-1].strides
    axes = np.argsort(np.negative(strides), stable=True)
    return cupy.ascontiguousarray(result.transpose(axes.tolist())).transpose(np.argsort(axes).tolist())


class Call:
    """NumPy computes only what involves no element on the device: host scalars, and empty arrays."""

    def __init__(self, node: Node, lowering: Lowering | None) -> None:
        self._node, self._lowering = node, lowering
        self._results = leaves(node.results)
        values = [result for result in self._results if type(result) is Value]
        self._makes_arrays = bool(node.writes) or not all(value.scalar for value in values)
        self._is_pure = node.aliasing is Aliasing.FRESH and not node.writes and not node.op.sees_layout
        self._is_elementwise = node.op.name == "where" or (node.op.ufunc and not node.op.ufunc.signature)
        self._reads_only_scalars = all(value.scalar for value in node.reads())
        self._lacked: str | None = None
        if lowering is not None:
            self._arguments = Arguments(node, lowering)
        elif not self._reads_only_scalars:
            self._lacked = _DECLINED if is_distrusted(node.op) else "it"
            # Rules and decompositions leave some empty operands to NumPy, and only a replay has the sizes.
            if self._lacked != _DECLINED or node.guard is None or node.writes:
                raise lacks(node, self._lacked)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        held = [leaf for leaf in leaves((args, kwargs)) if type(leaf) is cupy.ndarray]
        if not held and not self._makes_arrays:
            return self._node.op.reference(*args, **kwargs)
        if self._lacked and all(array.size for array in held):
            raise lacks(self._node, self._lacked)
        if self._lowering is None or (held and self._is_pure and not any(array.size for array in held)):
            return self._conformed(self._on_host(args, kwargs), held)
        try:
            result = self._on_device(self._lowering, args, kwargs)
        except _REFUSALS as error:
            refusal = error
        else:
            return self._conformed(result, held)
        return self._conformed(self._after(refusal, args, kwargs), held)

    def _on_device(self, lowering: Lowering, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_elementwise:  # A list has its say in the result's order, as the array that it becomes.
            args = tuple(upload(x) if isinstance(x, (list, tuple)) else x for x in args)
        positional, keywords = self._arguments(args, kwargs)
        result = lowering.function(*positional, **keywords)
        if self._is_elementwise and "out" not in kwargs:
            operands = [x for x in leaves((args, kwargs)) if is_on_device(x)]
            return map_leaves(partial(_in_numpys_order, operands, kwargs.get("order") or "K"), result)
        if lowering.raw or "out" not in kwargs:
            return result
        out, result = kwargs["out"], upload(result)
        name = self._node.op.name
        casting: Any = "unsafe" if name in _CAST_INTO_OUT_FREELY else "same_kind"
        if out.shape != result.shape or not np.can_cast(result.dtype, out.dtype, casting):
            raise ValueError(f"{result.dtype} of shape {result.shape} does not fit out=")
        assign(out, result)
        return out

    def _on_host(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        node = self._node
        args = with_host_scalars(node.args, args)
        kwargs = {name: with_host_scalars(node.kwargs[name], value) for name, value in kwargs.items()}
        return node.op.reference(*download(args), **download(kwargs))

    def _after(self, refusal: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Raises NumPy's error for these arguments. If it has none, the fault is CuPy's."""
        with untraced():
            result = self._on_host(args, kwargs)
        pairs = zip(leaves((self._node.args, self._node.kwargs)), leaves((args, kwargs)), strict=True)
        written = [array for value, array in pairs if type(value) is Value and value in self._node.writes]
        if any(np.size(made) for made in (*leaves(result), *written) if made is not None):
            cause = str(refusal).partition("\n")[0]
            raise lacks(
                self._node, f"it for these arguments ({type(refusal).__name__}: {cause})"
            ) from refusal
        return result

    def _conformed(self, result: Any, operands: list[Any]) -> Any:
        node = self._node
        if node.results is None:
            return None
        found = leaves(result)
        if len(found) != len(self._results):
            raise lacks(node, f"its form with {len(self._results)} results")
        made: list[Any] = []
        for expected, leaf in zip(self._results, found, strict=True):
            made.append(self._as_expected(expected, leaf, [*operands, *made]))
        remaining = iter(made)
        return map_leaves(lambda _: next(remaining), node.results)

    def _as_expected(self, expected: Any, result: Any, others: list[Any]) -> Any:
        node = self._node
        if is_expr(expected):
            number = download_scalar(result)
            return number.item() if isinstance(number, np.generic) else number
        if type(expected) is not Value or expected.dtype == OBJECT or expected in node.writes:
            return result
        if expected.scalar and not is_on_device(result):
            return expected.dtype.type(result)
        result = upload(result)
        if not expected.ndim and result.shape == (1,):
            result = result.reshape(())
        if result.dtype != expected.dtype:
            # With no output rule, whether a result is complex may depend on the data. A guard checks it.
            is_guarded = node.guard is not None and (result.dtype.kind == "c") != (expected.dtype.kind == "c")
            return result if is_guarded else result.astype(expected.dtype)
        if result.dtype.type is not expected.dtype.type:  # CuPy's int64 may be C's `long long`.
            result = result.view(expected.dtype)
        # NumPy has no view of a scalar: `x[...]` is a new array.
        is_own = expected.scalar or node.aliasing is Aliasing.FRESH or self._reads_only_scalars
        if is_own and any(is_on_device(other) and cupy.may_share_memory(result, other) for other in others):
            return result.copy()
        return result
