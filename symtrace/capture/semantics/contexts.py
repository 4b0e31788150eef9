"""`with` statements, and `np.errstate`, whose modes each node takes with it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.capture.bytecode.interrupts import expects_an_interrupt, refuse_handler
from symtrace.capture.bytecode.tracebacks import keep_from_handler
from symtrace.capture.proxies.proxies import Proxy
from symtrace.capture.semantics.attributes import get_attribute, special_method
from symtrace.capture.state.loading import State
from symtrace.recorder import refuse, user_line

ERRORS = ("divide", "over", "under", "invalid")


class Errstate(Proxy):
    python_type = np.errstate

    def __init__(self, state: State, **modes: Any) -> None:
        if "call" in modes or {"call", "log"} & set(modes.values()):
            refuse("np.errstate calls back into Python", "Use 'raise', 'warn' or 'ignore'.")
        self._tracer, self._real = state.tracer, np.errstate(**modes)
        self._depth = state.env.region_depth
        chosen = {error: modes.get(error) or modes.get("all") for error in ERRORS}
        self._modes = {error: mode for error, mode in chosen.items() if mode}

    def as_python(self) -> Any:
        refuse("an np.errstate is used other than by `with`", "Write `with np.errstate(...):`.")

    as_operand = as_python

    def attribute(self, name: str) -> Any:
        return getattr(self, name) if name in ("__enter__", "__exit__") else self.as_python()

    def __enter__(self) -> None:
        if self._depth != self._tracer.env.region_depth:  # NumPy lets each be entered once
            refuse(
                "an np.errstate is made outside a body and entered in it", "Write `with np.errstate(...):`."
            )
        self._real.__enter__()  # for the arithmetic on pinned NumPy scalars that happens now
        self._outer, self._tracer.errstate = self._tracer.errstate, self._tracer.errstate | self._modes

    def __exit__(self, *error: Any) -> None:
        self._tracer.errstate = self._outer
        self._real.__exit__(*error)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def decorated(*args: Any, **kwargs: Any) -> Any:
            self._real, self._depth = np.errstate(**self._modes), self._tracer.env.region_depth
            with self:
                return self._tracer.call(function, *args, **kwargs)

        return decorated


def context_method(state: State, manager: Any, name: str) -> Callable[..., Any]:
    """`__enter__` or `__exit__`, bound. Between the two, an error would be the manager's to see."""
    if not isinstance(manager, Proxy) and not hasattr(type(manager), name):
        raise TypeError(f"{type(manager).__name__!r} object does not support the context manager protocol")
    tracer = state.tracer
    method = special_method(state, manager, name) or get_attribute(state, manager, name)
    if isinstance(manager, Errstate):
        return lambda *args: method(*args)

    def enter() -> Any:
        if expects_an_interrupt(manager):
            refuse_handler()
        line, entered = user_line(), tracer.call(method)
        tracer.with_blocks.append(line)
        return entered

    def leave(*error: Any) -> Any:
        if error[1] is not None:
            keep_from_handler(error[1])
        del tracer.with_blocks[-1:]
        return tracer.call(method, *error)

    return enter if name == "__enter__" else leave
