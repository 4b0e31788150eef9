"""`logging` and `warnings.warn`. Each replay reports for itself, from the line of the user's call."""

import functools
import itertools
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from symtrace.capture.models.table import models
from symtrace.capture.semantics import formatting
from symtrace.capture.state.loading import State
from symtrace.capture.state.opaque import Opaque
from symtrace.core.effects import PRINT, Channel
from symtrace.core.table import apply
from symtrace.cpython import warning_filters
from symtrace.ir.trees import leaves, map_leaves
from symtrace.recorder import OWN_FOLDER, refuse
from symtrace.symbolic.scalars import plain

_NOT_CALLERS = (OWN_FOLDER, logging.__file__)
_GENERATED = ("<replay of ", "<rest of a loop>")


@dataclass(frozen=True)
class Caller:
    filename: str
    lineno: int
    function: str
    namespace: dict[str, Any] = field(repr=False, compare=False)

    @classmethod
    def of(cls, frame: FrameType) -> "Caller":
        return cls(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, frame.f_globals)


def _callers(outermost: FrameType | None = None) -> Iterator[Caller]:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not outermost:
        code = frame.f_code
        if not (code.co_filename.startswith(_NOT_CALLERS) or code.co_name.startswith(_GENERATED)):
            yield Caller.of(frame)
        frame = frame.f_back


class Report(Channel):
    def __init__(self, state: State, stacklevel: Any) -> None:
        level = max(plain(stacklevel), 1)
        inside = list(itertools.islice(_callers(state.tracer.outermost_frame), level))
        self.beyond = level - len(inside)  # how far above the traced function the line to name is
        self.inside = None if self.beyond else inside[-1]
        self.beyond += state.tracer.has_local_arguments  # A part and its host are one frame to the user.

    def caller(self) -> Caller:
        return self.inside or list(itertools.islice(_callers(), self.beyond))[-1]

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()}>"


class Log(Report):
    def prepare(self, *values: Any) -> Callable[[], None]:
        logger, level, *contents = values
        if level is None:  # no record, but what the module's functions do ahead of one
            return logging.basicConfig
        message, args, extra = map_leaves(lambda v: v.copy() if isinstance(v, np.ndarray) else v, contents)
        at = self.caller()
        record = logger.makeRecord(
            logger.name, level, at.filename, at.lineno, message, args, None, at.function, extra
        )
        return functools.partial(logger.handle, record)


class Warnings(Report):
    def prepare(self, *values: Any) -> Callable[[], None]:
        (message, category), at = values, self.caller()
        category = type(message) if isinstance(message, Warning) else category or UserWarning
        module = at.namespace.get("__name__", "<string>")

        def warn() -> None:
            registry = at.namespace.setdefault("__warningregistry__", {})
            warnings.warn_explicit(message, category, at.filename, at.lineno, module, registry)

        if _action(str(message), category, module, at.lineno) == "error":
            warn()  # it raises, so it cannot wait for later guards
        return warn


def _action(text: str, category: type, module: str, lineno: int) -> str | None:
    def matches(pattern: Any, subject: str) -> bool:
        return pattern is None or bool(
            pattern == subject if isinstance(pattern, str) else pattern.match(subject)
        )

    for action, message, kind, source, line in warning_filters():
        if (
            matches(message, text)
            and issubclass(category, kind)
            and matches(source, module)
            and line in (0, lineno)
        ):
            return str(action)
    return None


def _send(state: State, report: Report, receivers: tuple[Any, ...], contents: tuple[Any, ...]) -> None:
    for leaf in leaves(contents):
        formatting.check_printable(state, leaf)
    apply(PRINT, *state.tracer.export((*receivers, *contents)), file=report)


@models(warnings.warn)
def _warn(state: State, message: Any, category: Any = None, stacklevel: Any = 1, **others: Any) -> None:
    if others:
        refuse(f"warnings.warn is given {', '.join(others)}", "Leave that out.")
    if not isinstance(message, Warning) and not issubclass(category or UserWarning, Warning):
        raise TypeError(f"category must be a Warning subclass, not {category.__name__!r}")
    _send(state, Warnings(state, stacklevel), (), (message, category))


@models(logging.getLogger)
def _get_logger(state: State, name: str | None = None) -> Any:
    """The call is real: a logger is made once in a process, whoever asks for it."""
    return state.adopt(logging.getLogger(name))


def _on_the_root_logger(function: Callable[..., None]) -> None:
    """`logging.info` and the like first give the root logger a handler, if it has none."""

    @models(function)
    def model(state: State, /, *args: Any, **kwargs: Any) -> None:
        tracer, root = state.tracer, state.adopt(logging.root)
        if not logging.root.handlers or not tracer.call(getattr, root, "handlers"):
            _send(state, Log(state, 1), (root, None), ())
            # The replay may add a handler, so the trace cannot say what the list holds.
            state.stored[id(root), "handlers"] = Opaque(root.handlers, state.root(root.handlers, "handlers"))
        tracer.call(tracer.call(getattr, root, function.__name__), *args, **kwargs)


for _function in (logging.debug, logging.info, logging.warning, logging.error, logging.critical, logging.log):
    _on_the_root_logger(_function)


@functools.cache
def _enabled_for(level: int) -> Callable[[logging.Logger], bool]:
    return lambda logger: logging.Logger.isEnabledFor(logger, level)


@models(logging.Logger.isEnabledFor)
def _is_enabled_for(state: State, logger: Any, level: Any) -> Any:
    outside, level = state.outside.get(id(logger)), plain(level)
    if outside is None or any(
        owner == id(logger) and type(value) is not Opaque for (owner, _), value in state.stored.items()
    ):
        refuse("a logger is made or changed while tracing", "Set it up outside the traced function.")
    is_enabled = _enabled_for(level)
    path = outside.path.call(is_enabled, f"{outside.path}.isEnabledFor({level})")
    return state.load(is_enabled(logger), path)


@models(logging.Logger._log)
def _log(
    state: State,
    logger: Any,
    level: Any,
    msg: Any,
    args: Any,
    extra: Any = None,
    stacklevel: Any = 1,
    **others: Any,
) -> None:
    if any(others.values()):
        refuse("a log record asks for a traceback or the stack", "Log it outside the traced function.")
    msg = formatting.shown(state, msg)
    if args and type(msg) is str:
        msg, args = formatting.with_objects_as_text(state, msg, args)
    _send(state, Log(state, stacklevel), (logger, level), (msg, args, extra))


@models(warnings.catch_warnings, warnings.simplefilter, warnings.filterwarnings)
def _change_filters(state: State, /, *args: Any, **kwargs: Any) -> None:
    refuse(
        "the warning filters are changed, which a graph cannot do",
        "Do that around the call of the traced function. np.errstate silences floating-point warnings.",
    )
