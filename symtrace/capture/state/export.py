"""Turns what traced code holds into operands of nodes: results, stored values and things printed."""

import collections
import enum
import functools
import types
from typing import Any

import numpy as np

from symtrace import limits
from symtrace.capture import kinds
from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.bytecode.instrument import is_instrumented
from symtrace.capture.proxies.devices import Device
from symtrace.capture.proxies.proxies import Proxy
from symtrace.capture.proxies.sequences import ArrayList
from symtrace.capture.proxies.text import SymText
from symtrace.capture.recording.tracer import refuse_change
from symtrace.capture.state.forms import Choice, settled
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import slots_in
from symtrace.capture.state.messages import note_reading
from symtrace.capture.state.mirrors import refuse_if_reordered
from symtrace.capture.state.run_time_lists import learn
from symtrace.core.effects import MAKE_OBJECT, SELECT_OBJECT, contents_of
from symtrace.core.operands import ArrayProxy
from symtrace.core.table import apply
from symtrace.ir.trees import Instance, OneOf, is_named_tuple, leaves
from symtrace.numpy_ops.conversions import CONSTRUCT
from symtrace.recorder import refuse
from symtrace.symbolic.scalars import Sym, plain

_ONLY_ARGS = "an error leaves the trace, which would keep only its `args`", "Keep its message."


def export(state: State, value: Any, keep: bool, is_result: bool = False) -> Any:
    """With `keep`, or if it occurs twice, a new list, dict or instance gets an identity in the graph."""
    mirrors, exported = len(state.mirrors), len(state.exported)
    is_seen = (keep or is_result) and not state.env.region_depth  # by the caller, identity included
    operand = _Exporter(state, keep, _repeated(state, value, is_seen), is_seen).export(value)
    # What a body makes has no name outside it. What it keeps has one until its `Heap` is taken.
    if state.env.region_depth and not (keep and state.tracer.may_change_objects):
        while len(state.mirrors) > mirrors:
            state.mirrors.popitem()
        while len(state.exported) > exported:
            state.exported.popitem()
    return operand


def parts_of(state: State, value: Any) -> list[Any]:
    if id(value) in state.outside or id(value) in state.mirrors or id(value) in state.exported:
        return []
    if isinstance(value, ArrayList):
        return [] if value.items is None else [value.items]
    if isinstance(value, (tuple, *kinds.CONTAINERS)):
        return list(tuple.__iter__(value)) if isinstance(value, tuple) else contents_of(value)[1]
    return list(attributes_now(value).values()) if id(value) in state.made else []


def _repeated(state: State, root: Any, with_options: bool) -> set[int]:
    """Also checks the limits. It meets the parts in the order of the export, which spells out each tuple."""
    seen: set[int] = set()
    repeated: set[int] = set()
    options: collections.Counter[int] = collections.Counter()  # what the results of regions may be
    pending = [(root, 1)]
    for _ in range(limits.MAX_PARTS + 1):
        if not pending:
            return repeated | {key for key, count in options.items() if count + (key in seen) > 1}
        value, depth = pending.pop()
        if depth > limits.MAX_NESTING:
            problem = f"a value that leaves the trace is nested more than {limits.MAX_NESTING} deep"
            limits.exceeded(problem, "Use a flatter structure, such as one list.")
        if id(value) in seen and not isinstance(value, tuple):
            repeated.add(id(value))
        else:
            seen.add(id(value))
            options.update(map(id, state.origins.options(value)) if with_options else ())
            pending += [(part, depth + 1) for part in reversed(parts_of(state, value))]
    problem = f"a value that leaves the trace has more than {limits.MAX_PARTS:,} parts"
    limits.exceeded(problem, "Put many numbers in an array, and share a list instead of a tuple.")


def callback_in(function: Any) -> Any:
    """The user's function, if this is what compiled code was given in its place."""
    is_wrapper = type(function) is functools.partial and kinds.is_own(
        getattr(function.func, "__func__", None)
    )
    return function.args[0] if is_wrapper and function.func.__name__ == "call" else function


def attributes_now(instance: Any) -> dict[str, Any]:
    found = {}
    for cls in type(instance).__mro__:
        for name, member in vars(cls).items():
            is_slot = type(member) is types.MemberDescriptorType and name != "__dict__"
            if is_slot and not kinds.is_compiled_class(cls):
                try:
                    found[name] = member.__get__(instance)
                except AttributeError:
                    continue
    try:
        return found | dict(object.__getattribute__(instance, "__dict__"))
    except AttributeError:
        return found


class _Exporter:
    def __init__(self, state: State, keep: bool, repeated: set[int], is_seen: bool) -> None:
        self._state, self._keep, self._repeated, self._is_seen = state, keep, repeated, is_seen
        self._open: set[int] = set()

    def export(self, value: Any) -> Any:
        state, kind = self._state, type(value)
        if isinstance(value, ArrayProxy):
            operand = state.tracer.array_operand(value)
            for buffer in operand.buffers if self._keep else ():
                buffer.outside = True
            return operand
        if kind is Choice:
            return self._export_choice(settled(value))
        if isinstance(value, Sym):
            number = state.tracer.scalar_operand(value)
            return self._construct(kind, number) if value.boxed else number
        if (path := state.sentinels.path_of(value)) is not None:
            return path
        if self._is_seen and state.tracer.has_local_arguments and id(value) in state.rebuilt:
            return state.rebuilt[id(value)].path  # The next line of Python may ask whether it is that one.
        is_constant = kind not in (tuple, frozenset) and kinds.is_constant(value)
        if is_constant or isinstance(value, (np.generic, type, enum.Enum, types.ModuleType)):
            return value
        if kinds.is_constant(value) and not any(map(state.sentinels.path_of, leaves([*value]))):
            return value
        if id(value) in state.mirrors and state.mirrors[id(value)].operand is not None:
            state.synchronize(value)
            return state.mirrors[id(value)].operand
        if isinstance(value, ArrayList):
            return self._export_list(value)
        if isinstance(value, Proxy):
            return value.as_operand()
        if id(value) in state.outside:
            return state.outside[id(value)].path
        if id(value) in state.exported:
            return state.exported[id(value)]
        if kind is tuple or is_named_tuple(value):
            return tuple.__new__(kind, [self.export(item) for item in tuple.__iter__(value)])
        if kind is slice:
            return slice(*map(self.export, (value.start, value.stop, value.step)))
        if kind is types.MethodType:
            return self._construct(kind, self.export(value.__func__), self.export(value.__self__))
        if id(value) in state.unique:
            return value
        if id(value) in self._open:
            refuse(f"a {kind.__name__} that contains itself leaves the trace", "Break the cycle.")
        if self._keep and any(id(value) in snapshot.contents for snapshot in state.snapshots):
            if learn(state, value):
                state.tracer.plan.restart()
            if state.env.region_depth:
                refuse(f"a branch or loop body stores a {kind.__name__} from before it", "Store a copy.")
        self._open.add(id(value))
        made = self._export_new(value)
        operand = self._or_older(value, made) if self._is_seen else made
        self._open.remove(id(value))
        return operand

    def _leaves_too(self, option: Any) -> bool:
        """Whether the caller can get hold of it in another way."""
        state = self._state
        tables = state.outside, state.mirrors, state.exported, self._repeated
        return state.tracer.plan.keeps_all_options or any(id(option) in table for table in tables)

    def _or_older(self, value: Any, made: Any) -> Any:
        """For a result of a region, which some inputs make an older object."""
        state, origins = self._state, self._state.origins
        if id(value) in origins.passed_over:
            state.tracer.plan.keep_all_options()
        if (origin := origins.of(value)) is None:
            return made
        if origin.twins is not None and origins.twins_gone.setdefault(origin.twins, value) is not value:
            refuse("two results of a branch, loop or fork may be one new object", "Copy one of them there.")
        options = list(origins.options(value))
        older = {origins.token(option): option for option in options if self._leaves_too(option)}
        origins.passed_over.update(id(option) for option in options if not self._leaves_too(option))
        if not older:
            return made
        token = state.tracer.scalar_operand(origins.behind(value, self._leaves_too))
        self._repeated.update(map(id, older.values()))
        chosen = self._construct(
            OneOf, token, made, {key: self.export(option) for key, option in older.items()}
        )
        if id(value) in state.mirrors:
            state.mirrors[id(value)].operand = chosen
        if id(value) in state.exported:
            state.exported[id(value)] = chosen
        return chosen

    def _export_choice(self, value: Any) -> Any:
        if value is UNBOUND:
            raise UnboundLocalError("cannot access a local variable that is not associated with a value")
        if type(value) is not Choice:
            return self.export(value)
        *others, (_, last) = value.options
        operand = self.export(last)
        for holds, option in reversed(others):
            operand = apply(SELECT_OBJECT, holds, self.export(option), operand)._value
        self._state.tracer.plan.has_merged = True
        return operand

    def _export_list(self, value: ArrayList) -> Any:
        if value.items is not None or value.has_listed_nans():
            if id(value) in self._repeated:
                self._repeated.add(id(value.as_python()))
            return self.export(value.as_python())
        if self._keep and self._state.env.region_depth and value.operand is None:
            refuse_change()
        operand = value.as_operand()
        if value.operand is not None:
            value.on_spelled_out = lambda items: self._state.mirror(items, operand)
        return operand

    def _export_new(self, value: Any) -> Any:
        state, kind = self._state, type(value)
        if kind in (*kinds.CONTAINERS, frozenset, collections.Counter) and not attributes_now(value):
            keys, items = contents_of(value)
            refuse_if_reordered(value)
            items = [
                self.export(plain(item) if isinstance(value, (set, frozenset)) else item) for item in items
            ]
            made = dict(zip(map(self._key, keys), items, strict=True)) if isinstance(value, dict) else items
            if kind is collections.defaultdict:
                made = self._construct(kind, self.export(callback_in(value.default_factory)), made)
            elif kind not in (list, dict):
                made = self._construct(kind, made, *[value.maxlen] if kind is collections.deque else [])
            elif self._keep or id(value) in self._repeated:
                made = apply(MAKE_OBJECT, made)._value
            if not isinstance(made, (list, dict)) and kind is not frozenset:
                state.mirror(value, made)
            return made
        if id(value) in state.made and kinds.compiled_base(kind) is object and not kinds.is_own(kind):
            instance = Instance(
                kind, {name: self.export(part) for name, part in attributes_now(value).items()}
            )
            if not self._keep and id(value) not in self._repeated:
                return instance
            state.exported[id(value)] = apply(MAKE_OBJECT, instance)._value
            state.freeze_dict_of(value)
            return state.exported[id(value)]
        if isinstance(value, BaseException) and not state.is_users(kind) and not vars(value):
            args = value.__reduce__()[1]  # An OSError's `args` lack its filename.
            is_whole = {*map(id, leaves(slots_in(value)))} <= {id(None), *map(id, leaves(args))}
            if self._is_seen:
                state.env.refuse_if_forward(*_ONLY_ARGS)  # Python keeps its traceback too.
                if not is_whole or value.__cause__ is not None:
                    refuse(*_ONLY_ARGS)
            note_reading(state, value)
            return self._construct(kind, *self.export(args))
        closure = kind is functools.partial or (
            kind is types.FunctionType and is_instrumented(value.__code__)
        )
        refuse(
            f"a {'function' if closure else kind.__qualname__} made while tracing is returned or stored",
            "A graph can make arrays, numbers, strings, and containers and plain objects of those. "
            "Make this one outside the traced function.",
        )

    def _key(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return tuple.__new__(type(key), [self._key(part) for part in key])
        if isinstance(key, ArrayProxy):
            return key.dtype.type(plain(key.item()))  # type: ignore[attr-defined]
        key = plain(key.as_python() if isinstance(key, (SymText, Device)) else key)
        if self.export(key) is not key:
            refuse(
                f"a dict with a {type(key).__qualname__} as a key leaves the trace",
                "Use strings or numbers as keys.",
            )
        return key

    def _construct(self, kind: type, *parts: Any) -> Any:
        return apply(CONSTRUCT, kind, *parts)._value
