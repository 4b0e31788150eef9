"""What passes into and out of a region: flattening it, comparing it, and making variables for it."""

import functools
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.export import attributes_now
from symtrace.capture.instrument import is_instrumented
from symtrace.capture.mirrors import contents_of
from symtrace.capture.state import State
from symtrace.frontend.proxies import apparent_type
from symtrace.frontend.sequences import LazyList
from symtrace.ir.checks import name_of, same_constant
from symtrace.ir.program import Buffer
from symtrace.ir.spec import Spec
from symtrace.ir.trees import Instance, build_instance, is_named_tuple, map_leaves
from symtrace.primitives.operands import RunTimeSize, StandIn
from symtrace.recorder import refuse
from symtrace.symbolic.scalars import is_number

_SLOT = object()


@dataclass
class Flat:
    """`items` are the arrays and numbers. `frame` is the structure, with everything else left in it."""

    frame: Any
    items: list[Any]

    def rebuilt(self, state: State, items: Sequence[Any]) -> Any:
        remaining = iter(items)
        return _with_instances(
            state, map_leaves(lambda leaf: next(remaining) if leaf is _SLOT else leaf, self.frame)
        )

    def described(self) -> str:
        remaining = iter(self.items)
        return repr(
            map_leaves(lambda leaf: _Text(describe(next(remaining))) if leaf is _SLOT else leaf, self.frame)
        )


class _Text(str):
    __repr__ = str.__str__


def flatten(state: State, tree: Any) -> Flat:
    items = []

    def take(leaf: Any) -> Any:
        if isinstance(leaf, LazyList):
            return map_leaves(take, leaf.as_python())
        if isinstance(leaf, np.generic):
            leaf = state.tracer.new_constant(leaf)
        if isinstance(leaf, StandIn) or is_number(leaf):
            items.append(leaf)
            return _SLOT
        if hasattr(type(leaf), "__dataclass_fields__"):
            fields = {
                name: state.tracer.call(getattr, leaf, name) for name in type(leaf).__dataclass_fields__
            }
            return map_leaves(take, Instance(type(leaf), fields))
        if not (kinds.is_constant(leaf) or id(leaf) in state.unique or id(leaf) in state.outside):
            remedy = "Carry arrays and numbers, in tuples, lists, dicts, named tuples or dataclasses."
            refuse(
                f"a {apparent_type(leaf).__qualname__} passes into or out of a branch or loop body", remedy
            )
        return leaf

    return Flat(map_leaves(take, tree), items)


def _with_instances(state: State, tree: Any) -> Any:
    if isinstance(tree, Instance):
        return state.made_instance(build_instance(tree.cls, _with_instances(state, tree.attributes)))
    if type(tree) is dict:
        return {key: _with_instances(state, item) for key, item in tree.items()}
    if type(tree) in (tuple, list) or is_named_tuple(tree):
        items = [_with_instances(state, item) for item in tree]
        return items if type(tree) is list else tuple.__new__(type(tree), items)
    return tree


def describe(item: Any) -> str:
    if not isinstance(item, StandIn):
        return f"Python {apparent_type(item).__name__}"
    return f"{item.dtype} scalar" if item._value.scalar else f"{item.dtype} array of rank {item.ndim}"


def same_frame(a: Any, b: Any) -> bool:
    if isinstance(a, Instance) and isinstance(b, Instance):
        return a.cls is b.cls and same_frame(a.attributes, b.attributes)
    if type(a) is type(b) and isinstance(a, dict):
        return list(a) == list(b) and all(map(same_frame, a.values(), b.values()))
    if type(a) is type(b) and isinstance(a, (tuple, list)):
        return len(a) == len(b) and all(map(same_frame, a, b))
    return a is b or (kinds.is_constant(a) and same_constant(a, b))


def agree(a: Flat, b: Flat) -> bool:
    return same_frame(a.frame, b.frame) and list(map(describe, a.items)) == list(map(describe, b.items))


def require_agreement(problem: str, labels: tuple[str, str], a: Flat, b: Flat) -> None:
    if not agree(a, b):
        width = max(map(len, labels))
        rows = "".join(
            f"\n  {label:{width}}  {flat.described()}" for label, flat in zip(labels, (a, b), strict=True)
        )
        refuse(
            f"{problem} in structure, dtype or rank:{rows}",
            "Make them alike, with .astype or np.asarray for example.",
        )


def operand_of(state: State, item: Any) -> Any:
    tracer = state.tracer
    return tracer.array_operand(item) if isinstance(item, StandIn) else tracer.scalar_operand(item)


def buffers_of(*items: Any) -> tuple[Buffer, ...]:
    return tuple(dict.fromkeys(b for item in items if isinstance(item, StandIn) for b in item._value.buffers))


class Variables:
    """New stand-ins that a region's node, or the region itself, binds."""

    def __init__(self, state: State, name: str) -> None:
        self._tracer, self._name = state.tracer, name
        self._sizes: dict[Any, Any] = {}
        self.held: list[Any] = []
        self.operands: list[Any] = []

    def add(self, like: Any, varying: Sequence[bool], buffers: tuple[Buffer, ...]) -> None:
        """One like `like`, except that the `varying` sizes are known only at run time."""
        if isinstance(like, StandIn):
            shape = [
                RunTimeSize() if varies else size for size, varies in zip(like.shape, varying, strict=True)
            ]
            spec = Spec.of(shape, like.dtype, like._value.scalar)
            made = self._tracer.new_result(spec, (Buffer(),) if spec.scalar else buffers, self._sizes)
            operand = made._value
        else:
            made, operand = self._tracer.new_number(f"{self._name}[{len(self.held)}]", _number_type(like))
            made.boxed = getattr(like, "boxed", False)
        self.held.append(made)
        self.operands.append(operand)

    @property
    def sizes(self) -> dict[Any, Any]:
        return {symbol.expr: (value, axis) for symbol, value, axis in self._sizes.values()}


def _number_type(number: Any) -> type:
    kind: type = getattr(number, "python_type", type(number))
    return kind


def watching_for_changes(
    state: State, function: Callable[..., Any], args: Sequence[Any]
) -> Callable[[], None]:
    """A body is traced once, so a change to a Python object would happen once. The result checks for one."""
    watched: dict[int, tuple[Any, list[Any]]] = {}
    pending = [function, *args]
    while pending:
        value = pending.pop()
        if id(value) not in watched:
            if hasattr(type(value), "__next__") and not kinds.is_own(type(value)):
                refuse(
                    "a branch or loop body can reach an iterator", "Turn it into a list or an array first."
                )
            watched[id(value)] = value, _parts(state, value)
            pending += watched[id(value)][1]

    def check() -> None:
        for value, before in watched.values():
            after = _parts(state, value)
            if len(after) != len(before) or any(a is not b for a, b in zip(after, before, strict=True)):
                what = (
                    "a variable of the enclosing function"
                    if type(value) is types.CellType
                    else f"a {name_of(apparent_type(value))}"
                )
                refuse(f"a branch or loop body changes {what}", "Return the new value from the body instead.")

    return check


def _parts(state: State, value: Any) -> list[Any]:
    """What an object made by the trace holds. Changes to the others are stores, which a region refuses."""
    if id(value) in state.outside:
        return []
    if isinstance(value, LazyList):
        return [*value.appended]
    if isinstance(value, (tuple, *kinds.CONTAINERS)):
        return [part for parts in contents_of(value) for part in parts]
    if type(value) is types.FunctionType and is_instrumented(value.__code__):
        return [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
    if type(value) is types.CellType:
        return _contents(value)
    if type(value) is functools.partial:
        return [value.func, value.args, value.keywords]
    if type(value) in (types.MethodType, types.BuiltinMethodType):
        return [value.__self__, getattr(value, "__func__", None)]
    return list(attributes_now(value).values()) if id(value) in state.made else []


def _contents(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []
