"""Refuses to read what a custom op or a signal handler assigns: a replay reads all Python state first."""

import signal
from functools import partial
from typing import Any

from symtrace.capture.bytecode.assignments import UNKNOWN, Assignment, assignments
from symtrace.capture.kinds import CONTAINERS, SINGLETON_TYPES
from symtrace.capture.state.lists import OutsideList
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import plain_lookup
from symtrace.capture.state.stored import Stale
from symtrace.core.effects import contents_of
from symtrace.ir.op import Op
from symtrace.recorder import refuse

_REMEDY = "Return the new value from the op, or keep it in an array."
_LIST_READS = ("first_length", "first_items", "first_item", "first_array")
_SIGNALS = signal.valid_signals()


def _changed_by(op: Op | None, what: str) -> Stale:
    who = f"the custom op {op.name!r}" if op else "a signal handler"
    problem = f"{who} changes {what}, which the function also reads"
    return Stale(lambda: refuse(problem, _REMEDY if op else "Read it between calls."))


def hide_from_signals(state: State) -> None:
    """A loop that polls a handler's flag would never see it set."""
    for handler in filter(callable, map(signal.getsignal, _SIGNALS)):
        for change in assignments(handler, (UNKNOWN, UNKNOWN), {}):
            make_stale(state, None, change)


def assigned_by(state: State, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Assignment]:
    """What this call may assign. Refuses a change to an argument of which the op gets only a copy."""

    def real(held: Any) -> Any:
        if id(held) in state.outside:
            return state.outside[id(held)].original
        return held if id(held) in state.made or type(held) in CONTAINERS else UNKNOWN

    args, kwargs = tuple(map(real, args)), {name: real(held) for name, held in kwargs.items()}
    handed = set(map(id, (*args, *kwargs.values())))
    changes = assignments(op.reference, args, kwargs)
    for owner, _, is_item in changes:
        if id(owner) in handed and (is_item or not state.has_loaded(owner)):
            refuse(f"the custom op {op.name!r} changes a {type(owner).__name__} that it is given", _REMEDY)
    return changes


def make_stale(state: State, op: Op | None, change: Assignment) -> None:
    owner, key, is_item = change
    if is_item:
        stale = _changed_by(op, f"a {type(owner).__name__}")
        return state.when_loaded(owner, partial(_hide_items, state, key, stale))
    stale = _changed_by(op, "a closure variable" if key == "cell_contents" else repr(key))
    if state.env.region_depth:  # what was read above the call is read after it on the next iteration
        holders = state.tracer.evaluator.examples
        if any(path.key == key and holders.get(path.base) is owner for path in state.loaded):
            stale.as_python()
    (state.stored if op else state.stored.unsteady)[id(owner), key] = stale
    namespace = owner if type(owner) is dict else plain_lookup(owner, "__dict__")
    if type(namespace) is dict:
        state.when_loaded(namespace, partial(_hide_items, state, key, stale))


def _hide_items(state: State, key: Any, stale: Stale, held: Any) -> None:
    """Reads of a mirror have no hook, so only a value that is there under a known key can be hidden."""
    if type(held) is OutsideList and held.items is None:
        if state.env.region_depth and not vars(held).keys().isdisjoint(("_length", "_array")):
            stale.as_python()
        vars(held).update(dict.fromkeys(_LIST_READS, stale.as_python))
        return
    if state.env.region_depth or type(held) is not dict or type(held.get(key)) in SINGLETON_TYPES:
        stale.as_python()
    state.synchronize(held)
    held[key] = stale
    mirror = state.mirrors[id(held)]
    mirror.keys, mirror.items = contents_of(held)
