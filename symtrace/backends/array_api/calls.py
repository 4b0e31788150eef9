"""Finds, for each node, the function that computes it on one library; or says why there is none."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import chain, repeat
from typing import Any, NoReturn

import numpy as np

from symtrace.backends.array_api.adapters.standard import Adapter, Unable
from symtrace.backends.array_api.lowerings import ufuncs, updates
from symtrace.backends.array_api.lowerings.table import LOWERINGS, Call, Lowering
from symtrace.core.table import core_axes_of
from symtrace.errors import TraceError
from symtrace.ir.op import Aliasing, Op, writer_of
from symtrace.ir.program import OBJECT, Node, Value
from symtrace.ir.trees import leaves, map_leaves
from symtrace.libraries import is_foreign
from symtrace.recorder import Line

_OTHERWISE = "Write it with other operations, or do that step on NumPy arrays, outside the graph."
_FORM_BY_VALUE = ("power", "linalg.matrix_power")  # where they have no rule
_OPTIONS = ("axis", "keepdims", "edge_order", "overwrite_input", "p")  # static, in JAX


def refusal(adapter: Adapter, what: str, line: Line, unable: Unable) -> TraceError:
    why = f": {unable.why}" if unable.why else ""
    return TraceError(
        f"{adapter.place.library} cannot {what}{why}.\n  at {line.quoted()}\n{unable.remedy or _OTHERWISE}"
    )


@contextlib.contextmanager
def blaming(adapter: Adapter, node: Node) -> Iterator[None]:
    """torch, for one, finds out only when it is called that it lacks an op for a dtype."""
    try:
        yield
    except (Unable, NotImplementedError) as error:
        unable = error if isinstance(error, Unable) else Unable(str(error).partition("\n")[0].rstrip("."))
        op = (node.origin or node).op
        raise refusal(adapter, f"run {(writer_of(op) or op).name}", node.line, unable) from None


def on_the_host(
    adapter: Adapter, node: Node, instead: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """NumPy's own call, for what needs no array of the library, and for random draws and text."""
    fetch = adapter.read if node.op.draws else adapter.shown
    is_scalar = [type(leaf) is Value and leaf.scalar for leaf in leaves((node.args, node.kwargs))]
    reference = instead or node.op.reference
    if fetch == adapter.read and adapter.place.device != "cpu" and any(value.ndim for value in node.reads()):
        unable = Unable(
            "NumPy draws on the CPU, and this array is elsewhere", "Draw first, then scale or index."
        )
        raise refusal(adapter, f"run {node.op.name}", node.line, unable)

    def call(*args: Any, **kwargs: Any) -> Any:
        flags = iter(is_scalar)

        def fetched(leaf: Any) -> Any:
            as_scalar = next(flags, False)
            return (fetch(leaf)[()] if as_scalar else fetch(leaf)) if is_foreign(leaf) else leaf

        with blaming(adapter, node):
            args, kwargs = map_leaves(fetched, (args, kwargs))
            return map_leaves(adapter.settle, reference(*args, **kwargs))

    return call


def _from_own_namespace(c: Call, *args: Any, **kwargs: Any) -> Any:
    def converted(name: str | None, given: Any) -> Any:
        if name in _OPTIONS:
            option = np.array(map_leaves(lambda x: c.adapter.read(x) if is_foreign(x) else x, given))
            return tuple(option.tolist()) if option.ndim else option.item()
        if not is_foreign(given) and not isinstance(given, (np.ndarray, list, tuple, range)):
            return given
        widens = c.dtype is not None and c.dtype.kind in "fc" and np.can_cast(c.adapter.dtype(given), c.dtype)
        return c.array(given, c.dtype if widens else None)

    function = reduce(getattr, c.op.name.split("."), c.adapter.own)
    names = chain([None], c.op.parameters[1:], repeat(None))  # The first is an array, whatever its name.
    return function(*map(converted, names, args), **{name: converted(name, x) for name, x in kwargs.items()})


def _lowering(adapter: Adapter, op: Op) -> Lowering:
    owner = op.ufunc or op.reference
    if op.custom:
        raise Unable("it is a custom op, written for NumPy arrays")
    if op.sees_layout:
        raise Unable("it looks at how an array lies in memory")
    if op.name in LOWERINGS:
        return LOWERINGS[op.name]
    if op.name in adapter.own_functions:
        return Lowering(_from_own_namespace, real=True)
    if isinstance(owner, np.ufunc) and owner.signature is None and ufuncs.has_ufunc(adapter, owner):
        return ufuncs.lowering_of(owner)
    raise Unable()


def claims(adapter: Adapter, node: Node) -> bool:
    """Whether the library runs this call whole."""
    op = writer_of(node.op) or node.op
    try:
        _lowering(adapter, op).check(
            adapter, op.name, node, {k: v for k, v in node.kwargs.items() if k != "out"}
        )
    except Unable:
        return False
    return True


def on_the_library(adapter: Adapter, node: Node) -> Callable[..., Any]:
    """Takes the node's arguments, and returns its results in NumPy's dtypes."""
    op = writer_of(node.op) or node.op
    results = leaves(node.results)
    dtypes = [leaf.dtype if type(leaf) is Value and leaf.dtype != OBJECT else None for leaf in results]
    # NumPy computes first, and only then looks at where the results go.
    stored = {"out", *["where"] * bool(op.ufunc)} if "out" in node.kwargs else set()
    with blaming(adapter, node):
        lowering = _lowering(adapter, op)
        lowering.check(adapter, op.name, node, {k: v for k, v in node.kwargs.items() if k not in stored})
        if (node.guard is not None and op.name in _FORM_BY_VALUE) or (stored and op is node.op):
            raise Unable("not with these arguments")
        if {"raise", "call"} & set((node.errstate or {}).values()):
            raise Unable("it does not detect floating-point errors", "Remove the np.errstate around it.")
        for dtype in [value.dtype for value in node.reads()] + dtypes:
            if dtype is not None and dtype != OBJECT:
                adapter.native(dtype)
    c, function = Call(adapter, op, dtypes[0] if dtypes else None, node), lowering.function
    is_nested, core = isinstance(node.results, (tuple, list)), core_axes_of(node)

    def call(*args: Any, **kwargs: Any) -> Any:
        out, where = (kwargs.pop(k) if k in stored and k in kwargs else True for k in ("out", "where"))
        with blaming(adapter, node):
            try:
                made = function(c, *args, **kwargs)
            except (RuntimeError, TypeError) as error:
                _raise_in_numpys_terms(adapter, op, error, args, kwargs)
            parts = list(made) if is_nested else [made[0] if stored and type(made) is tuple else made]
            if stored:
                if tuple(parts[0].shape)[::-1][:core] != tuple(leaves(out)[0].shape)[::-1][:core]:
                    misfit = RuntimeError("`out=` has another shape than the result")
                    _raise_in_numpys_terms(adapter, op, misfit, args, kwargs | {"out": out})
                parts = [updates.stored(c, *pair, where) for pair in zip(leaves(out), parts, strict=True)]
            parts = [_as_numpy_would(c, *triple) for triple in zip(parts, dtypes, results, strict=True)]
        if node.aliasing is Aliasing.FRESH:  # Libraries hand back the operand when there is nothing to do.
            operands = set(map(id, filter(is_foreign, leaves((args, kwargs)))))
            parts = [adapter.copy(part) if id(part) in operands else part for part in parts]
        in_order = iter(parts)
        return map_leaves(lambda _: next(in_order), node.results)

    return call


def _raise_in_numpys_terms(adapter: Adapter, op: Op, error: Exception, args: Any, kwargs: Any) -> NoReturn:
    """Libraries use these types both for bad operands and for what they lack. NumPy tells which it was."""
    if type(error) not in (RuntimeError, TypeError) or adapter.is_lazy:
        raise error

    def blank(leaf: Any) -> Any:
        return np.ones(leaf.shape, adapter.dtype(leaf)) if is_foreign(leaf) else copy.copy(leaf)

    try:
        with np.errstate(all="ignore"):
            op.reference(*map_leaves(blank, args), **map_leaves(blank, kwargs))
    except (np.linalg.LinAlgError, IndexError):
        raise error from None  # these may be due to the blanks' values
    except Exception as own:
        raise own from None
    raise Unable(str(error).partition("\n")[0].rstrip(".")) from error


def _as_numpy_would(c: Call, made: Any, dtype: Any, expected: Any) -> Any:
    if dtype is not None:
        return c.array(made, dtype)
    return c.adapter.read(made).item() if is_foreign(made) and type(expected) is not Value else made
