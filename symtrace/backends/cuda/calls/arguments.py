"""Prepares NumPy's arguments for CuPy, which takes no lists or host scalars as arrays, and fewer keywords.

A parameter's name in NumPy says what it is for.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.cuda.calls.table import Lowering, lacks
from symtrace.backends.cuda.transfers import download, download_scalar, upload
from symtrace.ir.program import Node, Value

Converter = Callable[[Any], Any]

_ARRAYS = """
    a b x y z m v A x1 x2 a1 a2 ar ar1 ar2 arr array ary val vals values condition mask weights indices ind xp
    fp element test_elements sorter keys prepend append prototype receiver input in1 in2 XA XB args xi arys
"""
_SEQUENCES_OF_ARRAYS = "arrays tup condlist choicelist choices multi_index"
_SIZES = "shape new_shape reps pad_width shift kth axes window_shape dimensions dims"
_MEAN_NOTHING_ON_A_GPU = ("device", "like", "subok")


def _as_array(value: Any) -> Any:
    return value if value is None or isinstance(value, (str, type, np.dtype)) else upload(value)


def _as_arrays(values: Any) -> Any:
    return [upload(value) for value in values] if isinstance(values, (list, tuple)) else values


_BY_NAME: dict[str, Converter] = {
    **dict.fromkeys(_ARRAYS.split(), _as_array),
    **dict.fromkeys(_SEQUENCES_OF_ARRAYS.split(), _as_arrays),
    **dict.fromkeys(_SIZES.split(), download),
}
# Names that mean a number or an option in these functions.
_NOT_ARRAYS = {"linalg.tensorinv": ("ind",)}


def with_host_scalars(operand: Any, value: Any) -> Any:
    """`value` with NumPy scalars wherever the node's `operand` has scalar Values."""
    if type(operand) is Value:
        return download_scalar(value) if operand.scalar else value
    if type(operand) is slice:
        bounds = (value.start, value.stop, value.step)
        return slice(*map(download_scalar, bounds))
    if type(operand) in (tuple, list):
        return type(operand)(map(with_host_scalars, operand, value))
    return value


def _as_it_is(value: Any) -> Any:
    return value


class Arguments:
    """Raises at once if the node passes an argument that the lowering does not take."""

    def __init__(self, node: Node, lowering: Lowering) -> None:
        own = None if lowering.raw else _signature(node.op.reference)
        theirs = _signature(lowering.function)
        names = _positional(own if own is not None else theirs, len(node.args))

        def converter(name: str, operand: Any) -> Converter:
            if lowering.raw and name != "key" and not _is_checked_as_stored(node, operand):
                return _as_it_is
            if name in _BY_NAME and name not in _NOT_ARRAYS.get(node.op.name, ()):
                return _BY_NAME[name]
            return partial(with_host_scalars, operand)

        if own is not None and "receiver" in own.parameters:  # a method's reference names nothing else
            names = _positional(theirs, len(node.args))
        self._positional = [converter(name, arg) for name, arg in zip(names, node.args, strict=True)]
        self._keywords = {
            name: (_their_name(name, own, theirs), converter(name, operand))
            for name, operand in node.kwargs.items()
            if name not in _MEAN_NOTHING_ON_A_GPU and (lowering.raw or name != "out")
            if not (_is_default(own, name, operand) and theirs and name not in theirs.parameters)
        }
        if theirs is not None:
            _check(node, theirs, names, {name: theirs for name, (theirs, _) in self._keywords.items()})

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        positional = [convert(arg) for convert, arg in zip(self._positional, args, strict=True)]
        keywords = {theirs: convert(kwargs[name]) for name, (theirs, convert) in self._keywords.items()}
        return positional, keywords


def _is_checked_as_stored(node: Node, operand: Any) -> bool:
    """NumPy refuses a scalar that does not fit an integer array, where a cast would wrap it."""
    if node.op.name not in ("setitem", "fill") or type(operand) is not Value or not operand.scalar:
        return False
    dtype = node.args[0].dtype
    return dtype.kind in "iu" and not np.can_cast(operand.dtype, dtype)


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _positional(signature: inspect.Signature | None, count: int) -> list[str]:
    """The parameter that each of `count` positional arguments goes to, or "" if that is not known."""
    parameters = list(signature.parameters.values()) if signature else []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "")
    return [*names, *[rest] * count][:count]


def _is_default(signature: inspect.Signature | None, name: str, operand: Any) -> bool:
    parameter = signature.parameters.get(name) if signature else None
    return parameter is not None and parameter.default is operand


def _their_name(name: str, own: inspect.Signature | None, theirs: inspect.Signature | None) -> str:
    """CuPy has its own names for some parameters, in the same places."""
    if own is None or theirs is None or name in theirs.parameters:
        return name
    other = dict(zip(own.parameters, theirs.parameters.values(), strict=False)).get(name)
    is_renamed = other is not None and other.default is other.empty and other.name not in own.parameters
    return other.name if other and is_renamed and other.kind is other.POSITIONAL_OR_KEYWORD else name


def _check(node: Node, signature: inspect.Signature, positional: list[str], keywords: dict[str, str]) -> None:
    for count, name in enumerate(positional, 1):
        if not _accepts(signature, *positional[:count]):
            raise lacks(node, f"its argument {name or count}")
    for name, theirs in keywords.items():
        if not _accepts(signature, **{theirs: None}):
            raise lacks(node, f"its argument {name}")


def _accepts(signature: inspect.Signature, /, *args: Any, **kwargs: Any) -> bool:
    try:
        signature.bind_partial(*args, **kwargs)
    except TypeError:
        return False
    return True
