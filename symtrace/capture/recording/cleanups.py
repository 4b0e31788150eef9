"""Python runs a generator's `finally` when the generator is dropped, and a trace may hold it longer."""

import contextlib
import weakref
from types import CoroutineType, GeneratorType
from typing import Any

from symtrace.capture.recording.tracer import Tracer
from symtrace.recorder import Line, at, refuse


class Cleanups:
    """The generators of one trace that have a `try` or a `with`."""

    def __init__(self) -> None:
        self._references: list[weakref.ref[Any]] = []
        self._held: set[Any] = set()
        self._coroutines: list[Any] = []

    def noted(self, result: Any) -> Any:
        if type(result) is GeneratorType and result.gi_code.co_exceptiontable:
            self._references.append(weakref.ref(result))
        elif type(result) is CoroutineType:  # Dropped with a refused trace, it would warn.
            self._coroutines.append(result)
        return result

    def _alive(self) -> list[Any]:
        alive = [generator for reference in self._references if (generator := reference()) is not None]
        self._references = [weakref.ref(generator) for generator in alive]
        return alive

    def are_pending(self) -> bool:
        return any(generator.gi_frame is not None for generator in self._alive())

    def hold(self) -> None:
        """A walk copies variables, so from here on none of them would be dropped on time."""
        self._held.update(self._alive())

    def check(self, tracer: "Tracer") -> None:
        """Refuses if one that is still unfinished has anything to do on being closed."""
        for generator in self._alive():
            if generator.gi_suspended:
                line = Line(generator.gi_code.co_filename, generator.gi_frame.f_lineno)
                before = tracer.budget.steps, tracer.errstate
                _close(generator)
                if before != (tracer.budget.steps, tracer.errstate):
                    with at(line):
                        refuse(
                            "a generator is left unfinished inside a `try` or `with`",
                            "Run it to its end, or call its close().",
                        )

    def close(self) -> None:
        """Their code can run only while the trace does."""
        for generator in (*self._alive(), *self._coroutines):
            _close(generator)
        self._held.clear()
        self._coroutines.clear()


def _close(generator: Any) -> None:
    with contextlib.suppress(Exception):  # as Python does when it drops one
        generator.close()
