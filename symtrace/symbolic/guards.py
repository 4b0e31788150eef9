"""Guards: the conditions under which a trace holds, each with the line that asked for it."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from symtrace.recorder import Line
from symtrace.symbolic.expressions import Expr, is_expr
from symtrace.symbolic.printing import spelled_text

GuardKind: TypeAlias = Literal["input", "shape", "scalar", "state", "alias", "data"]


@dataclass(eq=False, repr=False)  # A frozen one takes four times as long to make.
class Guard:
    """A condition that every replay checks. `str()` gives it as Python."""

    kind: GuardKind
    condition: Any  # a sympy expression, or a check from `ir/checks.py`
    line: Line
    reason: str
    culprit: Line | None = None  # for a loop that unrolled, the line in it that made it
    spellings: dict[str, str] = field(default_factory=dict)  # the user's terms for its run-time symbols

    @property
    def expr(self) -> Expr | None:
        return self.condition if is_expr(self.condition) else None

    @property
    def filename(self) -> str:
        return self.line.filename

    @property
    def lineno(self) -> int:
        return self.line.lineno

    def __str__(self) -> str:
        return (
            spelled_text(self.condition, self.spellings) if is_expr(self.condition) else str(self.condition)
        )

    def __repr__(self) -> str:
        return f"{self}   ({self.line}, {self.reason})"


@dataclass(frozen=True)
class GuardFailure:
    """A guard that did not hold, and the values it saw, by name."""

    guard: Guard
    values: Mapping[str, Any]

    def describe_values(self) -> str:
        spelled = self.guard.spellings.get
        return ", ".join(f"{spelled(name, name)} = {_shorten(value)}" for name, value in self.values.items())

    def __str__(self) -> str:
        got = f"\n  got     {self.describe_values()}" if self.values else ""
        return f"  needs   {self.guard}{got}\n  because {self.guard.line.quoted()}"


class Guards(tuple[Guard, ...]):
    """Guards in order. At a prompt they show one to a line."""

    def __repr__(self) -> str:
        return "\n".join(aligned(self)) or "no guards"


def aligned(guards: Sequence[Guard]) -> list[str]:
    texts = [str(guard) for guard in guards]
    width = max((len(text) for text in texts if len(text) <= 72), default=0)
    return [f"{text:{width}}   ({g.line}, {g.reason})" for text, g in zip(texts, guards, strict=True)]


def _shorten(value: object) -> str:
    if isinstance(value, type):
        return value.__qualname__
    try:
        text = " ".join(repr(value).split())
    except Exception:
        text = f"<a {type(value).__qualname__}>"
    return text if len(text) <= 80 else text[:77] + "..."


Listener: TypeAlias = Callable[[Guard], object]

# Each with its thread, since a context can be copied into another one.
_listeners: ContextVar[tuple[tuple[int, Listener], ...]] = ContextVar("symtrace_listeners", default=())


@contextlib.contextmanager
def on_guard(callback: Listener) -> Iterator[None]:
    """Call `callback(guard)` for each guard recorded in this thread. It may raise to forbid one."""
    if not callable(callback):
        raise TypeError(f"on_guard takes a function of one guard, not {type(callback).__name__}")
    token = _listeners.set((*_listeners.get(), (threading.get_ident(), callback)))
    try:
        yield
    finally:
        _listeners.reset(token)


def listeners() -> tuple[Listener, ...]:
    found = _listeners.get()
    return tuple(callback for thread, callback in found if thread == threading.get_ident()) if found else ()
