"""Ops whose rule gives only shapes. Dtypes and structure come from running NumPy on miniatures."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from functools import partial, wraps
from typing import Annotated, Any

from symtrace.core.operands import (
    NOT_GIVEN,
    ArrayProxy,
    Miniature,
    NoRule,
    pinned,
    probe,
    spec_of,
    with_shapes,
)
from symtrace.core.shapes import is_impossible
from symtrace.core.table import Rule, call_rule, define, name_of
from symtrace.ir.op import Prediction
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves, map_leaves
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import Sym, is_number, number_type, plain


class _Role(Enum):
    OPERAND = "something that NumPy makes an array of. The rule sees a Spec, `.scalar` for a Python number"
    POSITIONS = "indices or widths, probed as zeros, which suit any miniature"
    SIZES = "an int or several, probed as small ones"
    FLAG = "a parameter whose default is a bool. Its truth is guarded, since it may decide the result's form"
    AXES = "a parameter named `axis` or `axes`, which is pinned unless only a replay knows it"
    OTHER = "anything else"


Operand = Annotated[Any, _Role.OPERAND]
Positions = Annotated[Any, _Role.POSITIONS]
Sizes = Annotated[Any, _Role.SIZES]


def shaped(
    *references: Callable[..., Any], extent: int = 1, fills: Sequence[float] = (), **traits: Any
) -> Callable[[Rule], Rule]:
    """Defines ops whose rule returns a shape, a list with one for each array, or a Prediction of either.

    The rule's parameters are NumPy's, annotated with their roles. A flag needs a bool as its default. The
    probe's arrays have `extent` elements along each axis, or one where the rule says that axes of one are
    squeezed out. `fills` are values that the function treats specially in its first operand: where one
    changes the result's type or dtype, the rule does not apply.

    Replay verifies shapes and dtypes, and NumPy raises its own errors there, so a rule may miss some.
    """

    def register(rule: Rule) -> Rule:
        for reference in references:
            settings = {"name": name_of(reference), **traits}
            define(settings.pop("name"), reference, shaped_rule(reference, rule, extent, fills), **settings)
        return rule

    return register


def shaped_rule(
    reference: Callable[..., Any], rule: Callable[..., Any], extent: int = 1, fills: Sequence[float] = ()
) -> Callable[..., Prediction]:
    @wraps(rule)
    def infer(*args: Any, **kwargs: Any) -> Prediction:
        def example(fill: float | None = None, extent: int = extent) -> Any:
            small_args, small_kwargs = _by_role(rule, partial(_for_probe, extent), args, kwargs)
            if fill is not None:
                small_args = Miniature.of(args[0], extent, fill), *small_args[1:]
            return probe(reference, *small_args, **small_kwargs)

        if any(isinstance(leaf, ArrayProxy) and not leaf.dtype.isnative for leaf in leaves((args, kwargs))):
            raise NoRule  # a shortcut for some sizes may keep the byte order, where the long way does not
        try:
            answer = call_rule(rule, *_by_role(rule, _for_rule, args, kwargs))
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            if is_impossible(error) or _raises(example, type(error)):
                raise
            raise NoRule from None  # NumPy accepts more than the rule knows of
        if _raises(example, Exception):
            raise NoRule  # the miniatures may be to blame
        prediction = answer if isinstance(answer, Prediction) else Prediction(answer)
        shapes = prediction.results if isinstance(prediction.results, list) else [prediction.results]
        probed = example()
        if any(getattr(x, "ndim", 0) > len(own) for x, own in zip(leaves(probed), shapes, strict=False)):
            probed = example(extent=1)
        results = with_shapes(probed, shapes)
        for fill in fills if fills and args and spec_of(args[0]).dtype.kind in "fc" else ():
            special = partial(example, fill)
            if not _raises(special, Exception) and _types(special()) != _types(example()):
                raise NoRule
        return replace(prediction, results=results, details=replace(prediction.details, verify=True))

    return infer


def unless_empty(*sizes: Any) -> None:
    """For the functions that answer an empty array in another dtype or shape."""
    if not all(require(size > 0) for size in sizes):
        raise NoRule


def _types(example: Any) -> list[Any]:
    return [(type(leaf), getattr(leaf, "dtype", None), getattr(leaf, "ndim", 0)) for leaf in leaves(example)]


def _raises(function: Callable[[], Any], kind: type[Exception]) -> bool:
    try:
        function()
    except Exception as error:
        return isinstance(error, kind)
    return False


def _by_role(
    rule: Callable[..., Any],
    convert: Callable[[_Role, Any], Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    spec = inspect.getfullargspec(rule)
    defaults = dict(
        zip(spec.args[::-1], (spec.defaults or ())[::-1], strict=False), **spec.kwonlydefaults or {}
    )

    def role(name: str | None) -> _Role:
        if type(defaults.get(name or "")) is bool:
            return _Role.FLAG
        if name in ("axis", "axes"):
            return _Role.AXES
        found: _Role = getattr(rule.__annotations__.get(name or ""), "__metadata__", [_Role.OTHER])[0]
        return found

    names = [*spec.args, *[spec.varargs] * len(args)]
    return (
        tuple(convert(role(name), arg) for name, arg in zip(names, args, strict=False)),
        {name: convert(role(name), arg) for name, arg in kwargs.items()},
    )


def _for_rule(role: _Role, value: Any) -> Any:
    if role is not _Role.OPERAND or value is None:
        return value
    found = spec_of(value)
    return None if value is NOT_GIVEN else Spec.of(found.shape, found.dtype, scalar=is_number(value))


def _for_probe(extent: int, role: _Role, value: Any) -> Any:
    if role is _Role.FLAG and not getattr(value, "ndim", 0):
        return pinned(bool, value)
    is_sequence = isinstance(value, (list, tuple, range, ArrayProxy))
    if role is _Role.OPERAND and is_sequence:
        return Miniature.of(value, extent)
    if role is _Role.POSITIONS and is_sequence and (isinstance(value, range) or leaves(value)):
        return Miniature.of(value, extent, fill=0)
    if role is _Role.POSITIONS:
        return 0 if number_type(value) is int else value

    def small(leaf: Any) -> Any:
        if role is _Role.AXES and isinstance(leaf, Sym) and leaf.env and not leaf.env.is_run_time(leaf.expr):
            return plain(leaf)
        if role is _Role.SIZES and isinstance(leaf, ArrayProxy):
            return Miniature.of(leaf, plain(leaf.shape[0]) if leaf.ndim else 1, fill=2)
        if role is _Role.SIZES and number_type(leaf) is int:
            return 2 if isinstance(leaf, Sym) else min(leaf, 2)
        return Miniature.of(leaf, extent) if isinstance(leaf, ArrayProxy) else leaf

    return map_leaves(small, value)
