"""The length, truth and items of any object that traced code may hold."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.semantics.attributes import special_method
from symtrace.capture.state.loading import State
from symtrace.ir.op import Raises
from symtrace.recorder import refuse, user_line
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import as_index

_MAX_IN_DOUBT = 256


def length(state: State, method: Any) -> Any:
    """What `len` makes of the result of a `__len__`."""
    count = as_index(state.tracer.call(method))
    if not require(count >= 0, "len()"):
        raise ValueError("__len__() should return >= 0")
    return count


def truth(state: State, value: Any) -> bool:
    if state.is_users(type(value)):
        if method := special_method(state, value, "__bool__"):
            value = state.tracer.call(method)
            if apparent_type(value) is not bool:
                raise TypeError(f"__bool__ should return bool, returned {apparent_type(value).__name__}")
        elif not hasattr(type(value), "__bool__") and (method := special_method(state, value, "__len__")):
            value = length(state, method)
    return bool(value)


def iterable(state: State, value: Any) -> Any:
    """Something that Python may iterate itself, with the same items."""
    if not state.is_users(type(value)):
        return value
    if method := special_method(state, value, "__iter__"):
        value = state.tracer.call(method)
        if not special_method(state, value, "__next__"):
            return value
        return _calling(state, functools.partial(_next_or_end, state, value), StopIteration)
    if not hasattr(type(value), "__iter__") and (method := special_method(state, value, "__getitem__")):
        return _calling(state, functools.partial(_item_or_end, state, method), (IndexError, StopIteration))
    return value


def _next_or_end(state: State, iterator: Any, _place: int) -> Any:
    return state.tracer.call(special_method(state, iterator, "__next__"))


def _item_or_end(state: State, method: Any, place: int) -> Any:
    """An IndexError ends the iteration, so one that depends on data is handled too, and must show now."""
    tracer = state.tracer
    first = len(tracer.open_nodes)
    tracer.with_blocks.append(user_line())
    try:
        item = tracer.call(method, place)
    finally:
        tracer.with_blocks.pop()
    if not state.env.region_depth and any(n.raises is Raises.BY_DATA for n in tracer.open_nodes[first:]):
        tracer.evaluator.advance()
    return item


def _calling(state: State, step: Callable[[int], Any], end: Any) -> Any:
    """A body takes it that nothing raises, so there the error that would end the items may never come."""
    tracer, in_doubt = state.tracer, 0
    for place in itertools.count():
        first = len(tracer.open_nodes)
        try:
            item = step(place)
        except end:
            return
        if state.env.region_depth:
            in_doubt += any(n.guard or n.raises is not Raises.NEVER for n in tracer.open_nodes[first:])
            if in_doubt > _MAX_IN_DOUBT:
                refuse("a branch or loop body cannot tell where an iteration ends", "Iterate over a range.")
        yield item


def stored_as_they_come(state: State, container: Any, items: Iterator[Any]) -> Iterator[Any]:
    """For compiled code that puts `items` in a container. If making one raises, the earlier ones stay."""
    for item in items:
        yield item
        state.synchronize(container)
