"""`sum`, `min`, `any`, `list` and their like, over more items than should be taken one by one.

The items come from a loop, which may become a region. What has been folded so far is a closure variable.
"""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from symtrace.capture.bytecode.blocks import UNBOUND, cell_contents
from symtrace.capture.bytecode.eager import eager, yields_once
from symtrace.capture.bytecode.instrument import instrumented, original_of
from symtrace.capture.proxies.iterators import Numbered, counted, short_count
from symtrace.capture.semantics import coercions
from symtrace.capture.state.forms import Choice, decided
from symtrace.capture.state.loading import State
from symtrace.capture.state.outside import ABSENT
from symtrace.recorder import Line, refuse, user_line

_EACH: types.CodeType = (item for item in ()).gi_code  # type: ignore[attr-defined,var-annotated]


@functools.lru_cache(maxsize=256)
def _each_at(line: Line) -> types.CodeType:
    return _EACH.replace(co_filename=line.filename, co_firstlineno=line.lineno)


def _is_long(values: Any) -> bool:
    items = counted(values)
    return items is not None and short_count(items) is None


def is_loop(state: State, values: Any) -> bool:
    """Whether these are the items of a long generator expression, array, range or run-time list."""
    generator, function, iterator = state.last_generator
    is_fresh = values is generator and inspect.getgeneratorstate(values) == inspect.GEN_CREATED
    # After an error that is handled, the rest of the generator may be used.
    if is_fresh and (state.tracer.handler() is not None or not yields_once(function.__code__)):
        return False
    return state.tracer.may_change_objects and _is_long(iterator if is_fresh else values)


def for_each(state: State, values: Any, take: Callable[[Any], Any], may_stop: bool = False) -> None:
    """Calls `take` with each item. With `may_stop`, a true result ends that."""
    if not is_loop(state, values):
        for item in coercions.iterable(state, values):
            take(item)
        return
    generator, function, iterator = state.last_generator
    if values is generator:
        state.last_generator = ABSENT, None, None
        if not may_stop:
            generator.close()
        code, namespace, cells = original_of(function.__code__), function.__globals__, function.__closure__
    else:
        code, namespace, cells, iterator = _each_at(user_line()), {}, None, counted(values)
        if type(values) in (zip, enumerate, Numbered):  # A loop that unrolls must use up the very one.
            iterator = values
    assert code is not None
    items = counted(iterator)
    copy = instrumented(eager(code, may_stop), state.tracer.hooks).code
    try:
        state.tracer.call(types.FunctionType(copy, namespace, closure=cells), iterator, take)
    except StopIteration as error:
        raise RuntimeError("generator raised StopIteration") from error
    if may_stop and items is not None:
        items.spend(
            functools.partial(refuse, "what `any` or `all` has left of an iterator is used", "Use a list.")
        )


def fold(state: State, builtin: Any, values: Any, first: Any, step: Callable[[Any, Any], Any]) -> Any:
    """What `step(so_far, item)` comes to. For `any` and `all`, the first change ends it."""
    plan, may_stop = state.tracer.plan, builtin in (any, all)
    takes_choice = plan.takes_choice is builtin

    def take(cell: types.CellType, item: Any) -> Any:
        cell.cell_contents = result = step(decided(cell_contents(cell)), item)
        return may_stop and result != first

    cell = types.CellType() if first is UNBOUND else types.CellType(first)
    for_each(state, values, functools.partial(take, cell), may_stop)
    result = cell_contents(cell)
    if type(result) is Choice and builtin is sum and not takes_choice and not state.env.region_depth:
        plan.walk_running_functions()
    return result if takes_choice and builtin is sum else decided(result)
