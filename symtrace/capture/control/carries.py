"""What passes into and out of a region: flattening it, comparing it, and making variables for it."""

import collections
import dataclasses
import enum
import functools
import operator
import sys
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.proxies.iterators import Counted
from symtrace.capture.proxies.proxies import apparent_type, as_python
from symtrace.capture.proxies.sequences import LazyList
from symtrace.capture.proxies.text import SymText
from symtrace.capture.state.contents import differ, parts_of
from symtrace.capture.state.dicts import spelled_out
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import find_in_class, runs_python, slots_of
from symtrace.capture.state.region_copies import Origin
from symtrace.core.operands import ArrayProxy, RunTimeSize
from symtrace.ir.checks import name_of, same_constant
from symtrace.ir.program import Buffer
from symtrace.ir.spec import Spec
from symtrace.ir.trees import Instance, build_instance, is_named_tuple, map_leaves
from symtrace.recorder import OWN_FOLDER, refuse
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import is_number, number_type

_SLOT = object()


class Fate(enum.Enum):
    """What becomes of a list, dict or dataclass that comes out of a region."""

    NEW = "a new one stands for it"
    KEPT = "it is the one from before, as it was"
    CHANGED = "it is the one from before, with other contents"


@dataclasses.dataclass
class Double:
    """The fate of one that a new one stands for, though it may be one of these, or another result."""

    originals: list[Any]
    is_held: bool = True  # any change to them is refused. If not, one that could show takes a guard
    twins: object = None  # see `Origin`


def fates_of_either(
    state: State, first: "Flat", second: "Flat", earlier: Collection[int]
) -> list[Fate | Double]:
    """For a result that is one or the other, depending on the input. `earlier` are ids of older objects."""
    shared, twins = first.repeated() | second.repeated(), object()

    def fate(a: Any, b: Any) -> Fate | Double:
        if a is b and (first is not second or id(a) in earlier):
            return Fate.KEPT
        sources = _sources_of(state, [a, b])
        originals = [source for source in sources if id(source) in earlier]
        is_unsure = any(id(source) in shared or state.doubles.is_copy(source) for source in sources)
        is_twin = any(id(holder) in shared and id(holder) not in earlier for holder in (a, b))
        return Double(originals, twins=twins if is_twin else None) if originals or is_unsure else Fate.NEW

    return list(map(fate, first.holders, second.holders))


def fates_of_carry(
    state: State,
    name: str,
    firsts: list[Any],
    given: list[tuple[Any, list[Any]]],
    results: "Flat",
    earlier: Collection[int],
) -> list[Fate | Double]:
    """`given` are the holders that a body got, with their parts then. Changing one changes the first."""
    shared, twins = results.repeated(), object()
    places = {id(holder): place for place, (holder, _) in enumerate(given)}

    def fate(place: int) -> Fate | Double:
        (own, contents), returned = given[place], results.holders[place]
        changed = differ(contents, parts_of(state, own))
        if changed and (returned is not own or id(own) in shared):
            refuse(
                f"the body of st.{name} changes a carried {type(own).__name__} and returns another",
                "Return the one that it changed, in its own place alone, or leave that one as it was.",
            )
        if returned is own:
            return Fate.CHANGED if changed else Fate.KEPT
        is_new = not (id(returned) in earlier or id(returned) in shared or state.doubles.is_copy(returned))
        if is_new and id(firsts[place]) not in state.outside:
            return Double([firsts[place]], is_held=False)
        sources = {id(own): own}
        for _ in given:  # each iteration may bring it one from another place
            for other in [places[key] for key in sources if key in places]:
                sources |= {id(s): s for s in _sources_of(state, [firsts[other], results.holders[other]])}
        is_twin = id(returned) in shared and id(returned) not in earlier
        originals = [source for key, source in sources.items() if key in earlier]
        return Double(originals, twins=twins if is_twin else None)

    return list(map(fate, range(len(given))))


def doubles_among(holders: list[Any], fates: Sequence[Fate | Double]) -> list[Any]:
    return [holder for holder, fate in zip(holders, fates, strict=True) if isinstance(fate, Double)]


def tokens_of(state: State, holders: list[Any], earlier: Collection[int]) -> list[Any]:
    """For each, the number that says which of the `earlier` objects it is. See `region_copies.py`."""
    return [state.origins.resolved(holder, lambda other: id(other) in earlier) for holder in holders]


def _sources_of(state: State, holders: list[Any]) -> list[Any]:
    """With the objects that the copies among them may be."""
    found = {id(holder): holder for holder in holders}
    for holder in holders:
        found |= {id(source): source for source in state.doubles.originals_of(holder)}
    return list(found.values())


def _contents(state: State, holder: Any) -> dict[Any, Any]:
    if apparent_type(holder) is list:
        return dict(enumerate(holder))
    return dict(holder) if type(holder) is dict else _attributes(state, holder)


def note_double(state: State, copy: Any, token: Any, fate: Double) -> None:
    """Records which older objects `copy` may be, and watches for a change that would show in both."""
    state.origins.note(Origin(copy, token, fate.originals, fate.twins))
    if fate.is_held:
        state.doubles.note(copy, fate.originals)
    group = [copy, *(fate.originals if fate.is_held else state.origins.options(copy))]

    def on_change(changed: Any) -> None:
        if not fate.is_held:
            within_reach = _within_reach(state)
            if not any(id(other) in within_reach for other in group if other is not changed):
                return
            if require(token == 0, "a loop's result is changed, and is not its first carry"):
                return
        refuse(
            "the result of a branch or loop may be an object from before, and either is changed",
            "Change a copy of it.",
        )

    copied = _contents(state, copy)
    for holder in group:
        storage = as_python(holder)
        if type(storage) not in (list, dict):
            storage = state.tracer.call(getattr, holder, "__dict__", holder)
        read = functools.partial(_contents, state, holder)
        state.doubles.hold([holder, storage], read, copied, functools.partial(on_change, holder))


def _within_reach(state: State) -> set[int]:
    """The ids of the objects that the function or its caller can still get at."""
    roots = list(state.stored.values())
    frame: types.FrameType | None = sys._getframe()
    while frame is not None and frame is not state.tracer.outermost_frame:
        if not frame.f_code.co_filename.startswith(OWN_FOLDER):
            roots += frame.f_locals.values()
        frame = frame.f_back
    roots += [mirror.held for mirror in state.mirrors.values()]
    return {*reachable(state, roots), *state.outside, *state.exported}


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

    def rebuilt(
        self, state: State, items: Sequence[Any], fates: Sequence[Fate | Double] | None = None
    ) -> Any:
        """The structure around other items, after which come the tokens of the doubles.

        Without `fates`, it is the carry that a body is given.
        """
        tokens = iter(items[len(self.items) :])
        state.has_regions = True
        remaining, holders = iter(items), iter(zip(self.holders, fates or (), strict=False))

        def build(frame: Any) -> Any:
            if frame is _SLOT:
                return next(remaining)
            if type(frame) is tuple or is_named_tuple(frame):
                return tuple.__new__(type(frame), [build(part) for part in frame])
            if type(frame) not in (list, dict, Instance):
                return frame
            parts = {key: build(part) for key, part in _places(frame).items()}
            holder, fate = next(holders, (None, None))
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
            if isinstance(fate, Double):
                note_double(state, made, next(tokens), fate)
            elif fate is None:
                state.doubles.note(made)
            return made

        return build(self.frame)

    def copied(self, state: State, items: Sequence[Any]) -> Any:
        """A new structure like it, around other items."""
        return self.rebuilt(state, items, [Fate.NEW] * len(self.holders))

    @property
    def others(self) -> list[Any]:
        """What it holds besides its items."""

        def within(frame: Any) -> list[Any]:
            is_tuple = type(frame) is tuple or is_named_tuple(frame)
            if not is_tuple and type(frame) not in (list, dict, Instance):
                return [] if frame is _SLOT else [frame]
            return [one for part in (frame if is_tuple else _places(frame).values()) for one in within(part)]

        return within(self.frame)

    def repeated(self) -> set[int]:
        """The ids of the holders that it has in several places."""
        return {key for key, count in collections.Counter(map(id, self.holders)).items() if count > 1}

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
        part = spelled_out(part)
        if isinstance(part, SymText):
            return part.as_python()
        if isinstance(part, np.generic):
            part = state.tracer.new_constant(part)
        if isinstance(part, ArrayProxy) or is_number(part):
            items.append(part)
            return _SLOT
        if type(part) is tuple or is_named_tuple(part):
            return tuple.__new__(type(part), [take(item) for item in tuple.__iter__(part)])
        frame: Any
        if type(part) is dict:
            frame = {key: take(item) for key, item in part.items()}
        elif apparent_type(part) is list:
            frame = [take(item) for item in part]
        elif hasattr(type(part), "__dataclass_fields__") and not isinstance(part, enum.Enum):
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
    """What it stores. A field that a descriptor computes comes of the others."""
    cls, call = type(record), state.tracer.call
    slots = slots_of(cls)
    names = [f.name for f in dataclasses.fields(record) if not runs_python(find_in_class(f.name, None, cls))]
    names += call(getattr, record, "__dict__", ())
    names += [name for name in slots if call(hasattr, record, name)]
    for name in names:
        if name not in slots and hasattr(type(find_in_class(name, None, cls)), "__set__"):
            problem = f"a {cls.__qualname__} passes into or out of a body, and a descriptor guards .{name}"
            refuse(problem, "Carry its fields instead.")
    return {name: call(getattr, record, name) for name in names}


def describe(item: Any) -> str:
    if not isinstance(item, ArrayProxy):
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
    return tracer.array_operand(item) if isinstance(item, ArrayProxy) else tracer.scalar_operand(item)


def buffers_of(*items: Any) -> tuple[Buffer, ...]:
    return tuple(
        dict.fromkeys(b for item in items if isinstance(item, ArrayProxy) for b in item._value.buffers)
    )


def size_pairs(a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
    return zip(getattr(a, "shape", ()), getattr(b, "shape", ()), strict=True)


class Variables:
    """New proxies that a region's node, or the region itself, binds."""

    def __init__(self, state: State, name: str) -> None:
        self._tracer, self._name = state.tracer, name
        self._sizes: dict[Any, Any] = {}
        self.held: list[Any] = []
        self.operands: list[Any] = []

    def add(self, like: Any, varying: Sequence[bool], buffers: tuple[Buffer, ...]) -> None:
        """One like `like`, except that the `varying` sizes are known only at run time."""
        if isinstance(like, ArrayProxy):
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

    def add_either(self, a: Any, b: Any, varies: Callable[[Any, Any], bool]) -> None:
        """One that is `a` or `b`. `varies` is asked about their sizes along each axis."""
        self.add(a, [varies(m, n) for m, n in size_pairs(a, b)], buffers_of(a, b))

    def add_tokens(self, count: int) -> None:
        for _ in range(count):
            self.add(0, (), ())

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
            pending += parts_of(state, value) or ()
            pending += [value.items] if isinstance(value, LazyList) else ()
    return found


def watching_for_changes(
    state: State, function: Callable[..., Any], args: Sequence[Any]
) -> Callable[[], None]:
    """A body is traced once, so a change to a Python object would happen once. The result checks for one."""
    found = reachable(state, [function, *args])
    types_found = set(map(type, found.values()))
    if any(
        issubclass(kind, Counted) or (hasattr(kind, "__next__") and not kinds.is_own(kind))
        for kind in types_found
    ):
        refuse("a branch or loop body can reach an iterator", "Turn it into a list or an array first.")
    watched = [
        (value, parts_of(state, value) or []) for value in found.values() if id(value) not in state.outside
    ]

    def check() -> None:
        for value, before in watched:
            if differ(before, parts_of(state, value)):
                what = (
                    "a variable of the enclosing function"
                    if type(value) is types.CellType
                    else f"a {name_of(apparent_type(value))}"
                )
                refuse(f"a branch or loop body changes {what}", "Return the new value from the body instead.")

    return check
