"""Decides which gates of a function are open, from what traces have refused so far."""

import functools
import inspect
import types
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from bytecode import Instr

from symtrace.backends.sites import Reason
from symtrace.capture.bytecode.splitting import END, Block, variable_of
from symtrace.core.custom import custom_op_for
from symtrace.display.events import Event
from symtrace.errors import TraceError
from symtrace.jitting.cache import GraphCache
from symtrace.jitting.lessons import Lessons, Options
from symtrace.jitting.parts.cutting import Cutting, cut_expression, cut_statements
from symtrace.jitting.parts.gates import Gate, HostWriter, Place, Unchanged, landings
from symtrace.jitting.parts.outline import Expression, Outline, Statement, has_work, is_work
from symtrace.jitting.parts.part import Part
from symtrace.jitting.parts.unread import DROPPED
from symtrace.limits import longer_wait
from symtrace.recorder import Line, Spot
from symtrace.runtime.stopwatch import one_off
from symtrace.threads.locks import new_lock

_MOST_HOSTS = 500
_LONGEST_NAP = 15
_CALLS_UNTIL_SETTLED = 8  # with no change of plan, after which closed gates are left out of the code
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE
_TOO_SMALL = (
    "A graph would cost more to enter than it could save here.\nWork on whole arrays, in longer stretches."
)
_NOT_YET = Reason(
    "Its graph is compiled once the calls so far would have repaid that.", "Just call it again."
)
_LOOP_IN_PYTHON = Reason("The loop has a line that stays in Python, or goes over Python's own objects.")
_LEADS_TO_PYTHON = Reason("It calls, or handles a value for, a line that stays in Python.")
_BETWEEN = Reason("It has too little work for a graph of its own, beside the lines that stay in Python.")
_OF_A_LIBRARY = "belongs to a library that cannot be traced."
_CALL_OUTSIDE = "Call it outside the traced function and pass in its result."


def _name_in(instruction: Instr) -> str:
    return str(instruction.arg[-1] if isinstance(instruction.arg, tuple) else instruction.arg)


class Hosts:
    """Those of one jitted function and of the helpers that its Python lines call."""

    def __init__(self, options: Options, lessons: Lessons, cache: GraphCache) -> None:
        self.options, self.lessons, self.cache, self.lock = options, lessons, cache, new_lock()
        self.spots: set[Spot] = set()  # all that is to stay in Python
        self._hosts: dict[int, Host] = {}  # by the id of the code, which each holds
        self._unreadable: set[types.CodeType] = set()
        self._causes: dict[Line, str] = {}
        self._nap = self._napped = 0  # how many more calls the gates that doze stay closed, and in all

    @property
    def caches(self) -> list[GraphCache]:
        return [cache for host in list(self._hosts.values()) for part in host.parts for cache in part.caches]

    def hosted(self, function: Any) -> Any:
        """What to call for one call of the jitted function."""
        if self._nap:
            self._nap -= 1
            for host in () if self._nap else list(self._hosts.values()):
                host.wake()
        return self.redirected(function, is_root=True)

    @property
    def is_napping(self) -> bool:
        return self._nap > 0

    def begin_nap(self) -> None:
        if not self._nap:
            self._nap = self._napped = longer_wait(self._napped, _LONGEST_NAP)

    def host_of(self, function: types.FunctionType, is_root: bool = False) -> "Host | None":
        code = function.__code__
        if (host := self._hosts.get(id(code))) is None:
            if code in self._unreadable:
                return None
            is_wanted = (is_root or self.lessons.is_users(code.co_filename)) and not custom_op_for(function)
            if not is_wanted or code.co_flags & _ASYNCHRONOUS or len(self._hosts) >= _MOST_HOSTS:
                return None
            static = self.options.static if is_root else frozenset()
            with self.lock:
                try:
                    host = self._hosts.get(id(code)) or Host(self, function, static)
                except IndexError:  # The `bytecode` package cannot read some closures of Python 3.14.
                    self._unreadable.add(code)
                    return None
                self._hosts[id(code)] = host
        return host if host.namespace is function.__globals__ else None

    def redirected(self, callee: Any, is_root: bool = False) -> Any:
        """What has the effect of calling `callee`, with parts compiled. It is `callee` if there are none."""
        kind = type(callee)
        if kind is types.FunctionType:
            host = self.host_of(callee, is_root)
            return callee if host is None else host.function_for(callee)
        if kind is types.MethodType:
            inner = callee.__func__
        elif kind is functools.partial:
            inner = callee.func
        else:
            inner = next((vars(cls)["__call__"] for cls in kind.__mro__ if "__call__" in vars(cls)), None)
            if type(inner) is not types.FunctionType:
                return callee
        if (hosted := self.redirected(inner, is_root)) is inner:
            return callee
        if kind is functools.partial:
            return functools.partial(hosted, *callee.args, **callee.keywords)
        return types.MethodType(hosted, callee.__self__ if kind is types.MethodType else callee)

    def blame(self, error: TraceError) -> None:
        """From now on Python runs the error's spots."""
        own = [spot for spot in error.spots if self.lessons.is_users(spot.line.filename)]
        if own:
            self.note(own[-1].line, str(error))
        with self.lock:
            self.spots |= set(error.spots)
            for host in list(self._hosts.values()):
                if host.mark(error.spots):
                    host.plan()

    def keep_variable_in_python(self, function: types.FunctionType, name: str) -> None:
        with self.lock:
            if host := self.host_of(function, is_root=True):
                host.mark_variable(name, "LOAD_")
                host.plan()

    def note(self, line: Line, cause: str) -> None:
        if line not in self._causes:
            self._causes[line] = cause
            self.cache.note(Event(f"{line} stays in Python.", cause=cause, line=line))

    def reasons(self) -> dict[Line, Reason]:
        """Why Python runs each line that has work left for it."""
        with self.lock:
            found = {line: why for host in list(self._hosts.values()) for line, why in host.reasons()}
        own = ((line, cause) for line, cause in list(self._causes.items()) if line in found)
        return found | {line: Reason.of(cause) for line, cause in own if cause is not _TOO_SMALL}


class Host:
    """One code object. Its gates open and close while it runs, so a long first call gains too."""

    @one_off
    def __init__(self, hosts: Hosts, function: types.FunctionType, static: frozenset[str]) -> None:
        self._hosts, self.namespace, self.static = hosts, function.__globals__, static
        self.options, self.lessons, self.lock = hosts.options, hosts.lessons, hosts.lock
        self._outline = outline = Outline(function.__code__)
        self._landings = landings(outline)
        places: list[Place] = [*outline.statements.values(), *outline.expressions, *outline.calls]
        self._gates = {place: Gate(place) for place in places}
        self._behind: dict[Place, Callable[[Any], Any]] = {}  # each gate's, kept alive here
        self._python: set[int] = set()  # the places of instructions that no part may hold
        self._by_line: set[int] = set()  # those among them that are there only for the line that they are on
        self._python_loops: set[Block] = set()  # by their heads
        self._parts: dict[Any, Part] = {}  # by a first and a last statement, or an expression
        self._open: dict[Place, Part | None] = {}
        self._awake: set[Place] = set()  # those of the open places that do not doze
        self._closed: set[Any] = set()  # parts that do not pay, and calls that lead to no host
        self._failed: set[Expression] = set()
        self._full: types.CodeType | None = None
        self._code: types.CodeType | None = None
        self._calls = 0
        for name in outline.compared_by_identity:  # A number that leaves a graph may be another object.
            self.mark_variable(name, "STORE_")
        self.mark(hosts.spots)
        self.plan()

    @property
    def parts(self) -> list[Part]:
        return [part for part in self._open.values() if part is not None]

    def new_cache(self) -> GraphCache:
        return self._hosts.cache.sibling()

    def function_for(self, function: types.FunctionType) -> types.FunctionType:
        if not self._awake:
            return function
        self._calls += 1
        if (code := self._code) is None or self._calls == _CALLS_UNTIL_SETTLED:
            code = self._write_code()
        hosted = types.FunctionType(code, self.namespace, None, function.__defaults__, function.__closure__)
        hosted.__name__, hosted.__qualname__ = function.__name__, function.__qualname__
        if function.__kwdefaults__:
            hosted.__kwdefaults__ = function.__kwdefaults__
        return hosted

    @one_off
    def _write_code(self) -> types.CodeType:
        with self.lock:
            writer = HostWriter(self._outline, self._landings)
            if self._calls >= _CALLS_UNTIL_SETTLED:
                gates = {place: gate for place, gate in self._gates.items() if place in self._open}
                self._code = writer.write(gates)
            else:
                self._code = self._full = self._full or writer.write(self._gates)
            return self._code

    # What stays in Python.

    def mark(self, spots: Iterable[Spot]) -> bool:
        """Says whether any of them is new, and in this code."""
        before, outline = (len(self._python), len(self._by_line), len(self._python_loops)), self._outline
        for spot in spots:
            if spot.line.filename != outline.filename:
                continue
            for block, place in outline.located(spot):
                if spot.is_iteration and block.target is not None:
                    self._python_loops.add(block.target)
                elif spot.positions is not None:
                    self._python.add(place)
                    self._by_line.discard(place)
                elif place not in self._python:
                    self._python.add(place)
                    self._by_line.add(place)
        return before != (len(self._python), len(self._by_line), len(self._python_loops))

    def mark_variable(self, name: str, prefix: str, places: Iterable[int] | None = None) -> list[int]:
        """Marks the instructions that load, or store, this variable."""
        items = self._outline.items
        places = self._outline.instruction_places if places is None else places
        found = [p for p in places if items[p].name.startswith(prefix) and variable_of(items[p]) == name]
        self._python.update(found)
        self._by_line.difference_update(found)
        return found

    def reject(self, part: Part, error: TraceError, culprit: str | int | None) -> None:
        cutting, key = part.cutting, next(key for key, other in self._parts.items() if other is part)
        where = next((place for place, other in self._open.items() if other is part), None)
        if where is None:
            return  # Another thread was quicker.
        if isinstance(culprit, int):
            places = self.mark_variable(cutting.stored[culprit], "STORE_", cutting.places)
        else:
            places = self.mark_variable(culprit, "", cutting.places) if isinstance(culprit, str) else []
        self.lessons.name_library(error)
        if places:
            error.spots = []
            self._hosts.note(self._outline.line_at(places[0]), str(error))
        if isinstance(key, Expression):
            self._failed.add(key)
        self._hosts.blame(error)
        self.plan()
        if self._open.get(where) is part:  # Nothing in it is to blame by itself.
            self._python.add(key[0].start.place)
            self._by_line.add(key[0].start.place)
            self._hosts.note(key[0].start.line, str(error))
            self.plan()
        part.successor = lambda: self._open.get(where)

    def cut_out_libraries(self, part: Part, variables: Mapping[str, Any]) -> bool:
        """Spares a trace for each line of a plot, which would find them one at a time."""
        where = next((place for place, other in self._open.items() if other is part), None)
        found = list(self._library_calls(set(part.cutting.places), variables))
        if where is None or not found:
            return False
        for place, name in found:
            self._python.add(place)
            self._by_line.discard(place)
            line = self._outline.line_at(place)
            self._hosts.note(line, f"{name} {_OF_A_LIBRARY}\n  at {line.quoted()}\n{_CALL_OUTSIDE}")
        self.plan()
        part.successor = lambda: self._open.get(where)
        return True

    def _library_calls(self, places: set[int], variables: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
        """The loads of `name.function(...)`, for a module or an object of a refused library."""
        items = self._outline.items
        for call in self._outline.calls:
            owner, loader = items[call.loader - 1], items[call.loader]
            if call.loader in places and loader.name in ("LOAD_ATTR", "LOAD_METHOD") and type(owner) is Instr:
                is_global = owner.name == "LOAD_GLOBAL"
                name = _name_in(owner) if is_global else variable_of(owner) or ""
                if self.lessons.is_of_refused_library((self.namespace if is_global else variables).get(name)):
                    yield call.loader, f"{name}.{_name_in(loader)}"

    def retire(self, part: Part) -> None:
        self._closed.add(part)
        self._hosts.note(self._outline.line_at(part.cutting.places[0]), _TOO_SMALL)
        self.plan()

    def reasons(self) -> Iterator[tuple[Line, Reason]]:
        """For the lines that no compiled part covers. A later one for the same line says more."""
        outline, covering = self._outline, dict[int, Reason | None]()
        for part in (*(part for part in self._parts.values() if part in self._closed), *self.parts):
            is_small = part in self._closed or part not in map(self._open.get, self._awake)
            reason = None if part.is_compiled else Reason.of(_TOO_SMALL) if is_small else _NOT_YET
            covering |= dict.fromkeys(part.cutting.places, reason)
        ranked = []
        for place in outline.instruction_places:
            instruction = outline.items[place]
            if place in covering:
                ranked.append((1, place, covering[place]))
            elif instruction.name in ("FOR_ITER", "GET_ITER"):
                ranked.append((2, place, _LOOP_IN_PYTHON))
            elif place in self._python:
                ranked.append((3, place, _LEADS_TO_PYTHON))
            elif is_work(instruction):
                ranked.append((0, place, _BETWEEN))
        return ((outline.line_at(place), why) for _, place, why in sorted(ranked) if why)

    # Gates.

    def doze(self, part: Part) -> None:
        self._hosts.note(self._outline.line_at(part.cutting.places[0]), _TOO_SMALL)
        for place in [place for place, other in self._open.items() if other is part]:
            self._shut(place)
        self._hosts.begin_nap()

    def wake(self) -> None:
        with self.lock:
            for place in self._open:
                self._gates[place].is_open = True
            self._awake = set(self._open)

    def _shut(self, place: Place) -> None:
        self._gates[place].is_open = False
        self._awake.discard(place)

    @one_off
    def plan(self) -> None:
        opened: dict[Place, Part | None] = {}
        covered: set[int] = set()
        for where, part in self._wanted_parts(covered):
            covered.update(part.cutting.places)
            if part not in self._closed:
                opened[where] = part
        calls = (
            call for call in self._outline.calls if call.place not in covered and call not in self._closed
        )
        opened |= dict.fromkeys(calls)
        for place, gate in self._gates.items():
            if place in opened:
                behind = opened[place]
                enter = functools.partial(self._redirect, place) if behind is None else behind.enter
                gate.behind, self._behind[place] = weakref.ref(enter), enter
            gate.is_open = place in opened
        self._open, self._awake, self._code, self._calls = opened, set(opened), None, 0

    def _wanted_parts(self, covered: Collection[int]) -> Iterator[tuple[Place, Part]]:
        """The longest that begin at each place which the earlier ones have not `covered`."""
        outline = self._outline
        for start, first in outline.statements.items():
            if start.place in covered:
                continue
            run: list[Statement] = []
            following: Statement | None = first
            while following is not None and following not in run and self._may_trace(following):
                run.append(following)
                following = outline.statements.get(following.end)
            if has_work(i for statement in run for block in statement.blocks for i in block.instructions):
                if (key := (first, run[-1])) not in self._parts:
                    cutting = cut_statements(outline, run)
                    self._parts[key] = Part(self, cutting, self._lander(cutting, first, run[-1].end))
                yield first, self._parts[key]
        refused = self._python - self._by_line
        for expression in outline.expressions:
            places = range(*expression)
            if (
                expression not in self._failed
                and expression.start not in covered
                and refused.isdisjoint(places)
            ):
                if expression not in self._parts:
                    self._parts[expression] = Part(
                        self, cut_expression(outline, expression), lambda value: (value,)
                    )
                yield expression, self._parts[expression]

    def _may_trace(self, statement: Statement) -> bool:
        places = (place for block in statement.blocks for place in self._outline.places(block))
        iterations = (
            b.target for b in statement.blocks if b.target in statement.blocks and b.target.place <= b.place
        )
        return self._python.isdisjoint(places) and self._python_loops.isdisjoint(iterations)

    def _lander(self, cutting: Cutting, first: Statement, end: Block) -> Callable[[Any], Sequence[Any]]:
        landing = self._landings[first]
        blank: list[Any] = [DROPPED if name in cutting.certain else Unchanged for name in landing.variables]
        blank += [landing.ends.index(end), None]
        slots = [-1] if cutting.outputs is None else list(map(landing.variables.index, cutting.outputs))
        count = len(slots)
        slots += map(landing.variables.index, cutting.unread)

        def land(result: Any) -> list[Any]:
            values = blank.copy()
            for place, value in enumerate((result,) if end is END else result):
                if value is not None or place < count:
                    values[slots[place]] = value
            return values

        return land

    def _redirect(self, call: Place, callee: Any) -> Any:
        hosted = self._hosts.redirected(callee)
        if hosted is callee:
            with self.lock:
                self._shut(call)
                if not self._hosts.is_napping:  # Otherwise the callee's gates may only doze.
                    self._closed.add(call)
                    self._open = {place: part for place, part in self._open.items() if place != call}
        return hosted
