"""A program with the code that has been compiled for it, for each backend, library and device."""

import contextvars
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from symtrace import libraries
from symtrace.backends import pipeline, places
from symtrace.backends.array_boundary import Border
from symtrace.backends.failures import GuardChecker
from symtrace.backends.python.replay import Replay, write_dry_run
from symtrace.backends.selection import compile_program, serves, suited_to
from symtrace.backends.tensors import host_border, is_in_host_memory
from symtrace.core import effects
from symtrace.errors import SymtraceError
from symtrace.ir.program import Program
from symtrace.ir.slicing import backward_slice
from symtrace.libraries import HOST, Place
from symtrace.runtime.stopwatch import one_off
from symtrace.symbolic.guards import GuardFailure


class Executable:
    """`values` are one for each parameter. `compile` takes a backend and a place.

    "auto" means the `preferred` backend, wherever that serves.
    """

    def __init__(
        self, program: Program, compile: Callable[[str, Place], Replay] | None = None, preferred: str = "auto"
    ) -> None:
        self.program, self.failures = program, GuardChecker(program).failures
        self._compile: Callable[..., Replay] = compile or partial(compile_program, program)
        self._replays: dict[tuple[str, Place], Replay] = {}
        self._dry_runs: dict[Place, Replay] = {}
        self._preferred, self._latest_place = preferred, HOST

    def _backend_at(self, place: Place) -> str:
        is_stated = self._preferred != "auto" and serves(self._preferred, place)
        return self._preferred if is_stated else suited_to(place)

    @one_off
    def replay(self, backend: str, place: Place = HOST) -> Replay:
        key = self._backend_at(place) if backend == "auto" else backend, place
        if key not in self._replays:
            # In a context of its own, where Ctrl-C cannot leave NumPy's error modes changed.
            self._replays.setdefault(key, contextvars.copy_context().run(self._compile, *key))
        if backend in ("auto", self._preferred):
            self._latest_place = place
        return self._replays[key]

    def usual(self) -> tuple[str, Replay] | None:
        """The backend and the code that run a call of the traced sizes, on the latest library and device."""
        backend = self._backend_at(self._latest_place)
        try:
            replay = self.replay(backend, self._latest_place)
        except SymtraceError:  # as for `cuda` with no GPU
            return None
        return backend, (replay.successor and replay.successor()) or replay

    def arrays(self, values: Sequence[Any]) -> dict[Any, Any]:
        return places.arrays_of_call(self.program, values)

    def place(self, values: Sequence[Any], backend: str) -> Place:
        return places.place_of_call(self.program, self.arrays(values), backend)

    def raise_objections(self, values: Sequence[Any], replay: Replay) -> None:
        """After a miss: say so if it is the arrays' library that is in the way."""
        if found := places.objections(self.program, self.arrays(values), replay.border):
            raise SymtraceError("\n".join([*found, f"  at {self.program.line.quoted()}"]))

    def failures_inside(self, values: Sequence[Any]) -> list[GuardFailure]:
        """The guard in mid-graph that fails, found by a dry run that leaves nothing behind."""
        if not any(node.may_reject() for node in self.program.nodes):
            return []
        try:
            place = self.place(values, "cuda")  # the backend that takes the most mixtures
            if place not in self._dry_runs:
                self._dry_runs[place] = _dry_run(self.program, place)
            miss = self._dry_runs[place].function(*values)
        except Exception:
            return []  # the program's own error comes before any later guard
        return [miss.failure] if miss is not None and miss.failure is not None else []


class _OnCopies(Border):
    """Runs any library's arrays in NumPy, without touching them."""

    def admit(self, array: Any) -> Any:
        return libraries.to_host(array).copy()

    def release(self, array: Any) -> Any:
        return array


def _dry_run(program: Program, place: Place) -> Replay:
    """From a device it fetches and computes only what the guards need."""
    if is_in_host_memory(place):
        border = host_border(program, place)
        return write_dry_run(pipeline.for_numpy(program, border), border)
    handles_errors = any(node.op is effects.NO_ERROR for node in program.nodes)
    nodes, needed = backward_slice(
        program.nodes, [n for n in program.nodes if handles_errors or n.may_reject()]
    )
    inputs = {value: path for value, path in program.inputs.items() if value in needed}
    return write_dry_run(
        dataclasses.replace(program, inputs=inputs, guards=[], nodes=nodes, result=None), _OnCopies()
    )
