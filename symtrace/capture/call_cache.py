"""A call that is like an earlier one, which only appended plain nodes, gets copies of those nodes.

A call is remembered only if all that it could reach is on an allow-list, so that its nodes follow from
its key alone:

- its code, and that of its callees, only reads, computes and calls (`Instrumented.only_reads`);
- its arguments are numbers, strings and arrays of unknown contents, or tuples, lists and dicts of those;
- all that it loaded is immutable, or a function known to be pure, and nothing has been stored over;
- it read attributes of arrays and modules alone, and used in-place operators on numbers alone;
- it added no constant, and guarded only formulas and what it loaded: those guards still stand;
- each of its nodes follows a precedent;
- it returned new arrays.
"""

import math
import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from symtrace import recorder
from symtrace.capture.models import MODELS
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.dispatch import is_numpy_callable
from symtrace.capture.recording.rule_cache import Precedent, question
from symtrace.capture.state.loading import State
from symtrace.ir.program import Node, UserCall, Value
from symtrace.ir.trees import map_leaves
from symtrace.symbolic.scalars import SymFloat, SymInt

_MAX_PARTS = 256  # of the arguments; describing more could cost more than the call
_ATOMS = frozenset((int, bool, str, type(None), type(Ellipsis)))
_NUMBERS = frozenset((float, complex, SymInt, SymFloat))
_PURE_BUILTINS = (abs, bool, divmod, enumerate, float, int, len, max, min, pow, range, round, sum, tuple, zip)
_MATH = [value for value in vars(math).values() if type(value) is types.BuiltinFunctionType]
_PURE = frozenset(map(id, (*_PURE_BUILTINS, *_MATH)))


@dataclass
class _Call:
    arrays: list[Value]  # among its arguments
    steps: list[tuple[Node, Precedent]]
    result: Value | tuple[Value, ...]
    sizes_returned: dict[Value, tuple[Any, ...]]
    made_in: UserCall | None

    @cached_property
    def nesting(self) -> set[Node]:
        """The few nodes that have an array elsewhere than directly among their positional operands."""
        return {n for n, _ in self.steps if len(n.reads()) > [*map(type, n.args)].count(Value)}


class Repeats:
    def __init__(self, state: State) -> None:
        self._state, self._tracer = state, state.tracer
        self._calls: dict[tuple[Any, ...], _Call] = {}
        self._readers: set[int] = set()  # the ids of the functions met whose code only reads

    def call(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]
    ) -> Any:
        """`run()`, which traces this call of a function whose code only reads."""
        state, tracer = self._state, self._tracer
        self._readers.add(id(function))
        if state.stored or tracer.env.region_depth or (described := self._describe(args, kwargs)) is None:
            return run()
        parts, arrays = described
        key = function, recorder.blamed_line(), tuple(tracer.errstate.items()), *parts
        if (earlier := self._calls.get(key)) is not None:
            return self._repeat(earlier, arrays)
        before, loads, start = self._irregularities(), len(state.history), len(tracer.plain_steps)
        guards = tracer.env.guard_count
        result = run()
        if (
            before == self._irregularities()
            and all(map(self._is_steady, state.history[loads:]))
            and all(g.expr is not None or g.kind == "state" for g in tracer.env.guards_since(guards))
        ):
            self._remember(key, arrays, tracer.plain_steps[start:], result)
        return result

    def _irregularities(self) -> tuple[int, ...]:
        return self._state.unrepeatable_steps, *self._tracer.irregularities()

    def _describe(self, *given: Any) -> tuple[list[Any], list[Value]] | None:
        """All that a call can see of its arguments, and the distinct arrays among them."""
        tracer, pending = self._tracer, list(given)
        parts: list[Any] = []
        arrays: dict[Value, int] = {}
        for item in pending:
            kind = type(item)
            if kind is SymArray:
                value = item._value
                if item._recorder is not tracer or tracer.constants.holds(value) or hasattr(item, "_as_int"):
                    return None
                place, is_callers = arrays.setdefault(value, len(arrays)), hasattr(item, "_converted")
                parts.append((place, is_callers, question(value)))
            elif kind in _ATOMS:
                parts.append((kind, item))
            elif kind is float and item == item:
                parts.append((kind, item.hex()))
            elif kind in (SymInt, SymFloat) and item.env is tracer.env:
                parts.append((kind, item.expr, item.boxed))
            elif kind in (tuple, list, dict) and len(pending) + len(item) <= _MAX_PARTS:
                parts.append((kind, len(item)))
                pending += (*item, *item.values()) if kind is dict else item
            else:
                return None
        return parts, list(arrays)

    def _is_steady(self, loaded: Any) -> bool:
        kind = type(loaded)
        if id(loaded) in self._readers or id(loaded) in _PURE or kind is types.ModuleType:
            return True
        if kind is tuple:
            return all(map(self._is_steady, loaded))
        if kind in _ATOMS or kind in _NUMBERS or issubclass(kind, np.dtype):
            return True
        return id(loaded) in self._state.unique and id(loaded) not in MODELS and is_numpy_callable(loaded)

    def _remember(
        self, key: tuple[Any, ...], arrays: list[Value], steps: list[tuple[Node, Precedent]], result: Any
    ) -> None:
        returned = result if type(result) is tuple else (result,)
        if not returned or any(
            type(array) is not SymArray or hasattr(array, "_as_int") for array in returned
        ):
            return
        sizes = {array._value: array.shape for array in returned}
        if {node.results for node, _ in steps}.issuperset(sizes):
            returns = map_leaves(lambda array: array._value, result)
            self._calls[key] = _Call(arrays, steps, returns, sizes, self._tracer.user_call)

    def _repeat(self, earlier: _Call, arrays: list[Value]) -> Any:
        values = dict(zip(earlier.arrays, arrays, strict=True))
        calls = {earlier.made_in: self._tracer.user_call}

        def own_call(old: Any) -> UserCall | None:
            if old not in calls:
                parameters = {values[v]: name for v, name in old.parameters.items() if v in values}
                calls[old] = UserCall(old.name, old.line, own_call(old.enclosing), parameters)
            return calls[old]

        def renamed(leaf: Any) -> Any:
            return values[leaf] if type(leaf) is Value else leaf

        record_like, nesting = self._tracer.record_like, earlier.nesting
        for old, precedent in earlier.steps:
            if old in nesting:
                args, kwargs = map_leaves(renamed, (old.args, old.kwargs))
            else:
                args, kwargs = tuple([values[a] if type(a) is Value else a for a in old.args]), {**old.kwargs}
            record_like(precedent, node := Node(old.op, args, kwargs, None, old.line, errstate=old.errstate))
            values[old.results], node.call = node.results, calls.get(old.call) or own_call(old.call)
            node.results.is_temporary = old.results.is_temporary and old.results not in earlier.sizes_returned
        self._tracer.evaluator.let_go(list(values.values())[len(arrays) :])
        returned = earlier.sizes_returned.items()
        proxies = {old: self._tracer.new_proxy(values[old], sizes) for old, sizes in returned}
        return map_leaves(proxies.__getitem__, earlier.result)
