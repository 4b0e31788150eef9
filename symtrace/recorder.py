"""How the lower layers reach the trace in progress, and the user's line, without importing upward."""

import itertools
import linecache
import os
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from symtrace.cells import cell_of
from symtrace.errors import TraceError


def file_text(filename: str) -> str:
    """A file's name, or a notebook cell's as its prompt shows it."""
    return cell.name if (cell := cell_of(filename)) else os.path.basename(filename)


class Line(NamedTuple):
    """A line of the user's code."""

    filename: str
    lineno: int

    def __str__(self) -> str:
        return f"{file_text(self.filename)}:{self.number}"

    @property
    def number(self) -> int:
        """As an editor or a notebook counts."""
        return self.lineno + (cell.dropped if (cell := cell_of(self.filename)) else 0)

    def source(self) -> str:
        """Its text, or nothing if that cannot be had."""
        return linecache.getline(self.filename, self.lineno).rstrip()

    def quoted(self) -> str:
        """The place, followed by its source text where there is any."""
        return f"{self}   {self.source().strip()}".rstrip()


OWN_FOLDER = os.path.dirname(__file__) + os.sep
_NOT_THE_USERS = (OWN_FOLDER, os.path.dirname(np.__file__) + os.sep, "<frozen ")
_STANDARD_LIBRARY = os.path.dirname(linecache.__file__) + os.sep


class _OwnFiles(dict[str, bool]):
    """Whether a file is not the user's. Every node asks this of a dozen frames, so ours are remembered."""

    def __missing__(self, filename: str) -> bool:
        is_standard = filename.startswith(_STANDARD_LIBRARY) and "-packages" not in filename
        return (is_standard or filename.startswith(_NOT_THE_USERS)) and self.setdefault(filename, True)


_is_ours = _OwnFiles()
_blamed: ContextVar[Line | None] = ContextVar("symtrace_line", default=None)


class at:
    """In a `with`, places guards and refusals at a line that has already run."""

    def __init__(self, line: Line) -> None:
        self._line = line

    def __enter__(self) -> None:
        self._token = _blamed.set(self._line)

    def __exit__(self, *_: object) -> None:
        _blamed.reset(self._token)


def blamed_line() -> Line | None:
    return _blamed.get()


def is_users_file(filename: str) -> bool:
    return not _is_ours[filename]


def package_of(filename: str) -> str | None:
    """The installed package that a file belongs to."""
    _, found, rest = filename.replace("\\", "/").rpartition("-packages/")
    return rest.partition("/")[0].removesuffix(".py") if found else None


def is_users_own(filename: str, home: str) -> bool:
    """Whether the file is no library's, or is of the one that the file `home` is in."""
    return is_users_file(filename) and package_of(filename) in (None, package_of(home))


def user_line() -> Line:
    """The innermost line on the stack that is not symtrace's, NumPy's or Python's own."""
    if (line := _blamed.get()) is not None:
        return line
    frame, recorder = sys._getframe(1), current.get()
    outermost = recorder and recorder.outermost_frame
    while _is_ours[frame.f_code.co_filename] and (caller := frame.f_back) is not None:
        if frame is outermost:
            return recorder.definition  # type: ignore[union-attr]
        frame = caller
    # Finding a frame's line number takes a walk through its code's whole table.
    code, known = frame.f_code, {} if recorder is None else recorder.lines
    place = id(code), frame.f_lasti
    if place not in known:
        known[place] = Line(code.co_filename, frame.f_lineno or code.co_firstlineno), code
    return known[place][0]


class Spot(NamedTuple):
    """Where one frame was. `positions` are those of its instruction, as `co_positions` has them, if known."""

    line: Line
    positions: tuple[int | None, ...] | None = None
    function: str = ""  # with its module
    is_iteration: bool = False  # the loop that jumps back here is meant, and not this statement

    @classmethod
    def of(cls, frame: FrameType, offset: int) -> "Spot":
        code = frame.f_code
        positions = next(itertools.islice(code.co_positions(), offset // 2, None))
        line = Line(code.co_filename, positions[0] or code.co_firstlineno)
        return cls(line, positions, f"{frame.f_globals.get('__name__')}.{code.co_qualname}")


def spots() -> list[Spot]:
    """Those of the traced code that is running, from the outermost in."""
    recorder, found = current.get(), [Spot(line) for line in [_blamed.get()] if line]
    frame: FrameType | None = sys._getframe(1)
    while recorder is not None and frame is not None and frame is not recorder.outermost_frame:
        if not frame.f_code.co_filename.startswith(OWN_FOLDER):
            found.append(Spot.of(frame, frame.f_lasti))
        frame = frame.f_back
    return found[::-1]


class Recorder(Protocol):
    """The trace in progress. `capture/` implements it."""

    env: Any
    refusal: TraceError | None
    outermost_frame: FrameType | None  # the one that calls the traced function
    lines: dict[tuple[int, int], tuple[Line, CodeType]]  # by instruction; holding the code keeps its id
    definition: Line  # of that function; it is the user's line before the function starts

    def record(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Add a node and return proxies for its results."""

    def for_each(self, items: Any, take: Callable[[Any], Any]) -> None:
        """Calls `take` with each item, in a loop that may become a region."""

    def record_scalar(self, expr: Any) -> None:
        """Keep a scalar operation that can raise at its place among the effects."""

    def record_guard(self, guard: Any) -> None:
        """Check a guard at this point of the graph, instead of before it."""

    def compute_hints(self, expr: Any) -> None:
        """Run the nodes so far, as far as there is data, to give the symbols of `expr` their hints."""

    def constant_value(self, array: Any) -> Any:
        """The contents of a proxy if they depend on no input, otherwise None."""

    def example_of(self, made: Any, what: str) -> Any:
        """The real value of a proxy on the example inputs. Refuses if there is no data for it."""

    def compare_items(self, a: Any, b: Any) -> None:
        """Compiled code compares two scalars. A container would take one object as equal to itself."""

    def export(self, value: Any, keep: bool = False) -> Any:
        """A value of the user's as a node's operand. `keep` says that it outlives the node."""

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function as the user's code would."""


current: ContextVar[Recorder | None] = ContextVar("symtrace_recorder", default=None)


def active() -> Recorder:
    """The trace in progress, for code that holds a proxy."""
    recorder = current.get()
    if recorder is None:
        raise escaped()
    return recorder


def escaped() -> TraceError:
    return TraceError(
        f"a symbolic value was used outside the trace that made it.\n  at {user_line().quoted()}\n"
        "Return it from the traced function instead of keeping it elsewhere."
    )


def to_unwind_with(standing: BaseException) -> BaseException:
    """What to raise for an error that stands. Python prints any other that a dropped generator raises."""
    return GeneratorExit() if isinstance(sys.exception(), GeneratorExit) else standing


def refuse(
    what: str, remedy: str, kind: type[TraceError] = TraceError, where: Sequence[Spot] | None = None
) -> NoReturn:
    """Give up on the trace. The refusal stands even if the user's code catches it."""
    error = kind(f"{what}.\n  at {user_line().quoted()}\n{remedy}")
    error.spots = spots() if where is None else where
    recorder = current.get()
    if recorder is not None and recorder.refusal is None:
        recorder.refusal = error
    try:
        raise error if recorder is None else to_unwind_with(error)
    finally:
        del error  # or it and this frame hold each other, and the callers' arguments
