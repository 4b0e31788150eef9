"""One part of a function: it is traced when it is first reached, and compiled once that would have paid."""

import math
import sys
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, Protocol

from symtrace import cpython, limits, recorder
from symtrace.backends.executable import Executable
from symtrace.capture.bytecode.tracebacks import is_the_programs
from symtrace.capture.recording.plan import Goal
from symtrace.capture.signature import Signature, function_of
from symtrace.display.events import Mismatch
from symtrace.errors import GuardError, TraceError
from symtrace.jitting.cache import Entry, GraphCache
from symtrace.jitting.finalizers import has_finalizer, refusal_for
from symtrace.jitting.lessons import Lessons, Options, as_refusal
from symtrace.jitting.parts import payoff
from symtrace.jitting.parts.cutting import Cutting
from symtrace.jitting.parts.payoff import Payoff
from symtrace.jitting.parts.unread import PartCapture
from symtrace.libraries import HOST
from symtrace.runtime.outcomes import Miss
from symtrace.runtime.stopwatch import one_off

_MOST_LIKE_GRAPHS = 3
_PATIENCE = 127
_EFFORT_OF_COMPILING = 5  # for each node


class Owner(Protocol):
    """The host of a part."""

    options: Options
    lessons: Lessons
    lock: Any
    namespace: dict[str, Any]
    static: frozenset[str]

    def new_cache(self) -> GraphCache: ...

    def reject(self, part: "Part", error: TraceError, culprit: str | int | None) -> None:
        """Have Python run what is to blame: the error's spots, an input by name or a store by place."""

    def cut_out_libraries(self, part: "Part", variables: Mapping[str, Any]) -> bool:
        """Have Python make its calls into the libraries that have been refused. Says whether it has any."""

    def retire(self, part: "Part") -> None:
        """Have Python run all of it, since no graph of it could pay."""

    def doze(self, part: "Part") -> None:
        """Have Python run it for the next few calls of the jitted function, since its arrays are small."""


@dataclass
class _Variant:
    """The part as a function of those of its inputs that have a value."""

    signature: Signature
    code: types.CodeType
    cache: GraphCache
    saved: float = 0  # what the graphs that are not compiled would have, so far


class Part:
    """`land` turns what its function returns into what the host takes."""

    def __init__(self, owner: Owner, cutting: Cutting, land: Callable[[Any], Any]) -> None:
        self.cutting, self._owner, self._land = cutting, owner, land
        self._inputs, self._has_cells = cutting.inputs, cutting.has_cells
        # A replay releases their objects late. Once there is one, only those that it may not release count.
        self._watched = cutting.stored
        self._may_stay = [name for name in cutting.unread if name not in cutting.certain]
        self._variants: dict[tuple[str, ...], _Variant] = {}
        self._has_replays = False
        self._wait = self._waited = 0  # how many more times Python runs it before the next look, and in all
        self._put_off = 0  # how often it was reached when the call could afford no trace
        self.successor: Callable[[], Part | None] = lambda: None  # once it is rejected

    @property
    def caches(self) -> list[GraphCache]:
        return [variant.cache for variant in list(self._variants.values())]

    @property
    def is_compiled(self) -> bool:
        return self._has_replays

    def enter(self, cells: tuple[types.CellType, ...]) -> Any:
        """Runs it on the variables of the frame that calls its gate. None means that nothing has happened."""
        if self._wait > 0 and not self._has_replays:
            self._wait -= 1
            return None
        return self._run(sys._getframe(2), cells)

    def _run(self, frame: types.FrameType, cells: tuple[types.CellType, ...]) -> Any:
        variables = frame.f_locals
        names = tuple([name for name in self._inputs if name in variables])
        values = [variables[name] for name in names]
        holders = self._watched and [
            name for name in self._watched if has_finalizer(variables.get(name), name not in self._may_stay)
        ]
        if cpython.LOCALS_ARE_A_COPY and sys.getrefcount(variables) <= 3:  # Only the frame has it besides.
            variables.clear()  # It would keep them alive.
        variables = {}  # or a successor would count this as a holder
        if holders:
            with self._owner.lock:
                self._owner.reject(self, refusal_for(holders[0]), self.cutting.stored.index(holders[0]))
            return self._hand_over(frame, cells)
        variant = self._variants.get(names) or self._new_variant(names)
        if self._has_cells:
            values.insert(0, types.FunctionType(variant.code, frame.f_globals, None, None, cells))
        for replay in variant.cache.replays:
            if type(result := replay.function(*values)) is not Miss:
                replay.hits += 1
                return self._land(result)
        if self._wait > 0 or recorder.current.get() is not None:
            self._wait -= 1
            return None
        while True:
            with self._owner.lock:
                entry = self._entry_to_run(variant, tuple(values))
            if entry is None:
                return self._hand_over(frame, cells)
            if type(result := entry.replays[HOST](*values)) is not Miss:
                return self._land(result)
            if result.failure is None:  # Another thread has changed what the guards read.
                return None
            with self._owner.lock:
                if self._owner.lessons.drops_rule(result.failure):
                    variant.cache.withdraw(entry)
                    continue
                mismatch = Mismatch(entry.number, result.failure, {}, inside=True)
                self._owner.reject(self, *entry.refusal_for(mismatch))
            return None

    def _hand_over(self, frame: types.FrameType, cells: tuple[types.CellType, ...]) -> Any:
        successor = self.successor()
        return successor._run(frame, cells) if successor else None

    @one_off
    def _new_variant(self, names: tuple[str, ...]) -> _Variant:
        code, owner = self.cutting.code(names), self._owner
        if self._has_cells:
            signature = Signature(_taking_a_closure(code))
            signature.definition = recorder.Line(code.co_filename, code.co_firstlineno)
        else:
            signature = Signature(types.FunctionType(code, owner.namespace))
        return self._variants.setdefault(names, _Variant(signature, code, owner.new_cache()))

    def _entry_to_run(self, variant: _Variant, values: tuple[Any, ...]) -> Entry | None:
        entries = ((entry, entry.payoff.of_call(values)) for entry in variant.cache.entries)
        entry, saving = next(
            ((entry, saving) for entry, saving in entries if saving is not None), (None, 0.0)
        )
        if entry is None and (entry := self._trace(variant, values)):
            saving = entry.payoff.of_call(values) or 0.0
        if entry is None:
            return None
        if HOST not in entry.replays:
            variant.saved += max(saving, 0) * (1 + self._waited)
            effort, size = self._owner.lessons.effort, entry.payoff.size
            price = payoff.COMPILATION + effort.is_used_up * size * payoff.COMPILATION_OF_A_NODE
            if (lack := price - variant.saved) > 0:
                needed = math.ceil(lack / saving) - 1 if saving > 0 else math.inf
                if saving <= 0 and self._waited >= _PATIENCE and not self._has_replays:
                    self._owner.doze(self)
                    return None
                self._wait = self._waited = limits.longer_wait(self._waited, needed)
                return None
            variant.cache.compile(entry, self._owner.options.backend, HOST)
            entry.saving = saving
            effort.spent += size * _EFFORT_OF_COMPILING
            self._has_replays, self._waited, variant.saved = True, 0, 0
            self._watched = self._may_stay
        return entry

    @one_off
    def _trace(self, variant: _Variant, values: tuple[Any, ...]) -> Entry | None:
        owner, cache = self._owner, variant.cache
        if self._put_off < owner.lessons.effort.visits_to_wait:
            self._put_off += 1
            return None
        self._put_off = 0
        variables = dict(zip(variant.code.co_varnames, values[self._has_cells :], strict=False))
        if not cache.entries and owner.cut_out_libraries(self, variables):
            return None
        mismatches = [found for entry in cache.entries if (found := owner.lessons.mismatch(entry, values))]
        cache.make_room(owner.options.max_graphs)
        restless = cache.restless(mismatches, _MOST_LIKE_GRAPHS)
        if restless or len(cache.entries) >= owner.options.max_graphs:
            if blamed := restless or next(iter(mismatches[-1:]), None):
                entry = next(e for e in cache.entries if e.number == blamed.graph)
                owner.reject(self, *entry.refusal_for(blamed))
            return None
        capture = owner.lessons.new_capture(variant.signature, Goal.GOES_FORWARD, PartCapture)
        capture.unread = self.cutting.unread
        try:
            program = capture.run(values, owner.static, verify=False)
        except BaseException as error:
            if error is capture.env.veto or not is_the_programs(error):
                raise
            if isinstance(error, GuardError) and any(map(owner.lessons.drops_rule, error.failures)):
                return self._trace(variant, values)
            is_unplaced = self.cutting.outputs is None and type(capture.culprit) is int  # in what it returns
            owner.reject(self, as_refusal(error), None if is_unplaced else capture.culprit)
            return None
        finally:
            capture.release()
        if not (estimate := Payoff(program)).is_possible or (estimate.margin(values) or 0) < 0:
            owner.retire(self)
            return None
        entry = cache.add(Executable(program, preferred=owner.options.backend), capture, mismatches)
        entry.payoff = estimate
        return entry


def _taking_a_closure(code: types.CodeType) -> Callable[..., Any]:
    """Each call of the host has cells of its own, so the part's function is made anew and is an argument."""

    def call(function: Callable[..., Any], *values: Any) -> Any:
        return recorder.active().call(function, *values)

    # A comprehension's `.0` gets the name that `inspect` gives it.
    names = [name.replace(".", "implicit") for name in code.co_varnames[: code.co_argcount]]
    first = "_" * max(map(len, names), default=0) + "part"
    parameters = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in (first, *names)]
    function: Callable[..., Any] = function_of(code.co_name, parameters, call)
    return function
