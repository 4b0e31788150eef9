"""What passes into and out of a region: flattening it, comparing it, and making variables for it."""

import dataclasses
import enum
import functools
import operator
import types
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.export import attributes_now
from symtrace.capture.instrument import is_instrumented
from symtrace.capture.state import State
from symtrace.capture.variables import cell_contents
from symtrace.frontend.iterators import Counted
from symtrace.frontend.proxies import apparent_type
from symtrace.frontend.sequences import LazyList
from symtrace.frontend.text import SymText
from symtrace.ir.checks import name_of, same_constant
from symtrace.ir.program import Buffer
from symtrace.ir.spec import Spec
from symtrace.ir.trees import Instance, build_instance, is_named_tuple, map_leaves
from symtrace.primitives.effects import contents_of
from symtrace.primitives.operands import RunTimeSize, StandIn
from symtrace.recorder import refuse
from symtrace.symbolic.scalars import is_number, number_type

_SLOT = object()


class Fate(enum.Enum):
    """What becomes of a list, dict or dataclass that comes out of a region."""

    NEW = "a new one stands for it"
    PERHAPS_OLD = "likewise, though some inputs would give one from before, so it must not change"
    KEPT = "it is the one from before, as it was"
    CHANGED = "it is the one from before, with other contents"


def fate_of_either(first: Any, second: Any, earlier: Collection[int]) -> Fate:
    """For a result that is one or the other, depending on the input. `earlier` are ids of older objects."""
    if first is second:
        return Fate.KEPT
    return Fate.PERHAPS_OLD if id(first) in earlier or id(second) in earlier else Fate.NEW


def _places(frame: Any) -> dict[Any, Any]:
    if isinstance(frame, Instance):
        return frame.attributes
    return frame if isinstance(frame, dict) else dict(enumerate(frame))


@dataclasses.dataclass
class Flat:
    """`items` are the arrays and numbers. `frame` is the structure, with everything else left in it.

    `holders` are its lists, dicts and dataclasses, each after those inside it.
    """

    frame: Any
    items: list[Any]
    holders: list[Any]

    def rebuilt(self, state: State, items: Sequence[Any], fates: Sequence[Fate] | None = None) -> Any:
        """The structure around other items. Without `fates`, every holder is new."""
        remaining, holders = iter(items), iter(zip(self.holders, fates or (), strict=False))

        def build(frame: Any) -> Any:
            if frame is _SLOT:
                return next(remaining)
            if type(frame) is tuple or is_named_tuple(frame):
                return tuple.__new__(type(frame), [build(part) for part in frame])
            if type(frame) not in (list, dict, Instance):
                return frame
            parts = {key: build(part) for key, part in _places(frame).items()}
            holder, fate = next(holders, (None, Fate.NEW))
            if fate is Fate.CHANGED:
                for key, part in parts.items():
                    state.tracer.call(
                        object.__setattr__ if type(frame) is Instance else operator.setitem, holder, key, part
                    )
            if fate in (Fate.KEPT, Fate.CHANGED):
                return holder
            made: Any = list(parts.values()) if type(frame) is list else parts
            if type(frame) is Instance:
                made = state.made_instance(build_instance(frame.cls, parts))
            contents = getattr(made, "__dict__", None) if type(frame) is Instance else made
            if fate is Fate.PERHAPS_OLD and contents is not None:
                problem = "the result of a branch or loop is changed, and it may be an object from before"
                state.freeze(contents, problem, "Change a copy of it.")
            return made

        return build(self.frame)

    def described(self) -> str:
        remaining = iter(self.items)
        return repr(
            map_leaves(lambda leaf: _Text(describe(next(remaining))) if leaf is _SLOT else leaf, self.frame)
        )


class _Text(str):
    __repr__ = str.__str__


def flatten(state: State, tree: Any) -> Flat:
    items, holders = [], []

    def take(part: Any) -> Any:
        if isinstance(part, SymText):
            return part.as_python()
        if isinstance(part, np.generic):
            part = state.tracer.new_constant(part)
        if isinstance(part, StandIn) or is_number(part):
            items.append(part)
            return _SLOT
        if type(part) is tuple or is_named_tuple(part):
            return tuple.__new__(type(part), [take(item) for item in tuple.__iter__(part)])
        frame: Any
        if type(part) is dict:
            frame = {key: take(item) for key, item in part.items()}
        elif apparent_type(part) is list:
            frame = [take(item) for item in part]
        elif hasattr(type(part), "__dataclass_fields__"):
            frame = Instance(
                type(part), {name: take(item) for name, item in _attributes(state, part).items()}
            )
        elif kinds.is_constant(part) or id(part) in state.unique or id(part) in state.outside:
            return part
        else:
            remedy = "Carry arrays and numbers, in tuples, lists, dicts, named tuples or dataclasses."
            refuse(
                f"a {apparent_type(part).__qualname__} passes into or out of a branch or loop body", remedy
            )
        holders.append(part)
        return frame

    return Flat(take(tree), items, holders)


def _attributes(state: State, record: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(record)]
    names += state.tracer.call(getattr, record, "__dict__", ())
    return {name: state.tracer.call(getattr, record, name) for name in names}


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
            made, operand = self._tracer.new_number(f"{self._name}[{len(self.held)}]", number_type(like))
            made.boxed = getattr(like, "boxed", False)
        self.held.append(made)
        self.operands.append(operand)

    @property
    def sizes(self) -> dict[Any, Any]:
        return {symbol.expr: (value, axis) for symbol, value, axis in self._sizes.values()}


def reachable(state: State, roots: Sequence[Any]) -> dict[int, Any]:
    """By id, what these hold at any depth, short of the attributes of objects from outside."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if id(value) not in found:
            found[id(value)] = value
            pending += _parts(state, value)
    return found


def watching_for_changes(
    state: State, function: Callable[..., Any], args: Sequence[Any]
) -> Callable[[], None]:
    """A body is traced once, so a change to a Python object would happen once. The result checks for one."""
    found = reachable(state, [function, *args])
    types_found = set(map(type, found.values()))
    if any(kind is Counted or (hasattr(kind, "__next__") and not kinds.is_own(kind)) for kind in types_found):
        refuse("a branch or loop body can reach an iterator", "Turn it into a list or an array first.")
    watched = [(value, _parts(state, value)) for value in found.values() if id(value) not in state.outside]

    def check() -> None:
        for value, before in watched:
            after = _parts(state, value)
            if len(after) != len(before) or any(a is not b for a, b in zip(after, before, strict=True)):
                what = (
                    "a variable of the enclosing function"
                    if type(value) is types.CellType
                    else f"a {name_of(apparent_type(value))}"
                )
                refuse(f"a branch or loop body changes {what}", "Return the new value from the body instead.")

    return check


def snapshot(state: State, holder: Any) -> list[int]:
    """Tells whether a holder that the trace made has changed, for as long as what it held is alive."""
    return list(map(id, _parts(state, holder)))


def _parts(state: State, value: Any) -> list[Any]:
    if isinstance(value, LazyList):
        return [*value.appended, *[value.items][: id(value) in state.outside and value.items is not None]]
    if id(value) in state.outside and id(value) not in state.mirrors:
        return []
    if isinstance(value, (tuple, *kinds.CONTAINERS)):
        attributes = {} if type(value) in (tuple, list, dict) else attributes_now(value)
        return [part for parts in (*contents_of(value), attributes.values()) for part in parts]
    if type(value) is types.FunctionType and is_instrumented(value.__code__):
        return [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
    if type(value) is types.CellType:
        return [cell_contents(value)]
    if type(value) is functools.partial:
        return [value.func, value.args, value.keywords, *vars(value).values()]
    if type(value) in (types.MethodType, types.BuiltinMethodType):
        return [value.__self__, getattr(value, "__func__", None)]
    return list(attributes_now(value).values()) if id(value) in state.made else []
