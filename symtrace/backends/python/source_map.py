"""Makes generated code pass for the user's lines, in warnings and in tracebacks.

The code gets the user's file name and a line table of the user's lines, which costs a call nothing. Its
name is never one of the user's, since profilers tell by that whether the Python function itself ran.
"""

import dis
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType, TracebackType
from typing import Any

from symtrace.backends.sites import OVERHEAD, Site
from symtrace.core import effects
from symtrace.errors import SymtraceError
from symtrace.ir.program import Node
from symtrace.recorder import OWN_FOLDER, Line

_MAP = "__source_map__"  # among the globals of all code that is made here
_REGISTRY = "__warningregistry__"
_NO_COLUMNS = 0b1_1101_000  # starts an entry of a line table, for up to eight instructions
_NO_LINE = 0b1_1111_000
_CANNOT_WARN = {code for name, code in dis.opmap.items() if name.startswith(("LOAD_", "PUSH_NULL", "NOP"))}

CAUGHT: ContextVar[dict[frozenset[Line], tuple[BaseException, Line]]] = ContextVar("symtrace_caught")
"""While a replay runs, for the lines of each `except` clause: the last error to lead there, and its line."""


def _shown(line: Line) -> Line:
    """Tracebacks and warnings open the file that they name. A loaded graph's lines must not lead to one."""
    if type(line) is Line:
        return line
    return Line(f"<{line.filename}>", line.lineno if 0 < line.lineno < 1 << 30 else 1)


def home_of(nodes: Iterable[Node], definition: Line) -> Line:
    """A code object has one file. This is `definition`, or a line in the file that has more of the nodes."""
    lines = [definition, *(node.line for node in nodes)]
    ((filename, _),) = Counter(line.filename for line in lines).most_common(1)
    return next(line for line in lines if line.filename == filename)


class SourceMap:
    """`nodes` says which one each generated line stands for. Other lines pass for `home`.

    `sites` has one for each generated line.
    """

    def __init__(self, nodes: Mapping[int, Node], sites: Sequence[Site], home: Line, name: str) -> None:
        self._nodes, self._sites, self._home, self._name = nodes, [OVERHEAD, *sites], _shown(home), name
        self.block: Sequence[Node] = ()  # the program's nodes, if this is all of a replay
        self.before_timing: Sequence[Callable[[], None]] = ()
        self.synchronize: Callable[[], None] | None = None  # waits for the work that a device has queued
        self._originals: dict[int, tuple[CodeType, CodeType]] = {}  # by the id of the second
        self._found: dict[tuple[int, int], Node | None] = {}
        self._frames: dict[Node, list[tuple[FunctionType, int]]] = {}

    def run(self, code: CodeType, namespace: dict[str, Any]) -> None:
        """Execute the definitions in `code`."""
        namespace.update(_names_for(self._home.filename, self))
        exec(self._moved(code), namespace)

    def _moved(self, code: CodeType) -> CodeType:
        moved = code.replace(
            co_consts=tuple(self._moved(c) if type(c) is CodeType else c for c in code.co_consts),
            co_filename=self._home.filename,
            co_firstlineno=self._home.lineno,
            co_linetable=_line_table(self._runs(code), self._home.lineno),
            co_name=self._name,
            co_qualname=self._name,
        )
        self._originals[id(moved)] = code, moved
        return moved

    def _runs(self, code: CodeType) -> Iterator[tuple[int, int | None]]:
        """A site starts with an instruction that has no line, so a profiler hears of it in mid-line too."""
        instructions, latest = code.co_code, OVERHEAD
        for start, end, generated in code.co_lines():
            site, first = self._sites[generated or 0], start
            while instructions[first] == dis.EXTENDED_ARG:
                first += 2
            if site is not latest and instructions[first] in _CANNOT_WARN:
                yield (first + 2 - start) // 2, None
                start, latest = first + 2, site
            yield (end - start) // 2, self._lineno(generated)

    def sites_in(self, code: CodeType) -> list[Site]:
        """One for each byte of a function that was made here."""
        runs = self._originals[id(code)][0].co_lines()
        return [self._sites[generated or 0] for start, end, generated in runs for _ in range(start, end)]

    def _lineno(self, generated: int | None) -> int:
        node = self._nodes.get(generated or 0)
        if node is None:
            return self._home.lineno
        if (own := _shown(node.line)).filename == self._home.filename:
            return own.lineno
        calling = (line for _, line in reversed(_stack(node, "")) if line.filename == self._home.filename)
        return next(calling, self._home).lineno

    def node_at(self, entry: TracebackType) -> Node | None:
        place = id(entry.tb_frame.f_code), entry.tb_lasti
        if place not in self._found:
            original, _ = self._originals.get(place[0], (None, None))
            runs = original.co_lines() if original else ()
            generated = next((line for start, end, line in runs if start <= entry.tb_lasti < end), None)
            self._found[place] = self._nodes.get(generated or 0)
        return self._found[place]

    def frames_at(self, node: Node, function: str, definition: Line) -> list[tuple[FunctionType, int]]:
        """For each frame that the eager call has there, innermost first: what makes one, and its line."""
        if node not in self._frames:
            self._frames[node] = [
                (_frame_maker(name, line, definition), line.lineno) for name, line in _stack(node, function)
            ][::-1]
        return self._frames[node]


def _line_table(runs: Iterable[tuple[int, int | None]], lineno: int) -> bytes:
    """Each run is a count of two-byte instructions, and their line."""
    table = bytearray()
    for count, line in runs:
        for done in range(0, count, 8):
            table.append((_NO_LINE if line is None else _NO_COLUMNS) | min(count - done, 8) - 1)
            if line is None:
                continue
            change = abs(line - lineno) << 1 | (line < lineno)
            while change >= 64:
                table.append(64 | change & 63)
                change >>= 6
            table.append(change)
            lineno = line
    return bytes(table)


def _on_one_line(code: CodeType, line: Line, name: str) -> CodeType:
    table = _line_table([(len(code.co_code) // 2, line.lineno)], line.lineno)
    return code.replace(
        co_filename=line.filename, co_firstlineno=line.lineno, co_linetable=table, co_name=name
    )


def is_generated(names: Mapping[str, Any]) -> bool:
    """For the globals of a function that may pass for the user's."""
    return _MAP in names


def source_map_of(names: Mapping[str, Any]) -> SourceMap | None:
    found: SourceMap | None = names.get(_MAP)
    return found


def is_ours(function: Any) -> bool:
    return type(function) is FunctionType and function.__code__.co_filename.startswith(OWN_FOLDER)


def at_its_line(node: Node) -> Callable[..., Any]:
    """The node's op, called as if from the user's line. One of ours moves there, and others get a caller."""
    reference, line = node.op.reference, _shown(node.line)
    function: Any = reference if is_ours(reference) else lambda *args, **kwargs: reference(*args, **kwargs)
    code = _on_one_line(function.__code__, line, f"<{node.op.name}>")
    names = function.__globals__ | _names_for(line.filename, None)
    moved = FunctionType(code, names, None, function.__defaults__, function.__closure__)
    moved.__kwdefaults__ = function.__kwdefaults__
    return moved


def _names_for(filename: str, source_map: SourceMap | None) -> dict[str, Any]:
    """The globals that warning filters look at. Adding one to the module could upset a loop over them."""
    module, registry = _module_in(filename)
    names = vars(module)
    return {"__name__": names["__name__"], _REGISTRY: names.get(_REGISTRY, registry), _MAP: source_map}


@lru_cache(64)
def _module_in(filename: str) -> tuple[ModuleType, dict[Any, Any]]:
    """With a spare registry. Code that is in no module's file, such as a notebook's cell, is `__main__`'s."""
    modules = (module for module in list(sys.modules.values()) if type(module) is ModuleType)
    return next((m for m in modules if vars(m).get("__file__") == filename), sys.modules["__main__"]), {}


def _stack(node: Node, function: str) -> list[tuple[str, Line]]:
    """The name and line of each frame that the eager call has at `node`, outermost first."""
    if node.call is None:
        return [(function, _shown(node.line))]
    calls = node.call.lineage()
    lines = [*(call.line for call in calls[1:]), node.line]
    return [(call.name, _shown(line)) for call, line in zip(calls, lines, strict=True)]


def note_caught(error: BaseException, handler: frozenset[Line], line: Line) -> None:
    """A handler's nodes run after its `try` has ended, maybe in machine code, so the error waits here."""
    error.__traceback__ = error.__context__ = None  # They would keep frames, and so arrays.
    CAUGHT.get({})[handler] = error, line


def _with_frames(entry: TracebackType | None, frames: list[tuple[FunctionType, int]]) -> TracebackType | None:
    for maker, lineno in frames:
        steps = maker()
        frame = steps.gi_frame  # A generator's has no caller, so it keeps no other frame alive.
        steps.close()
        entry = TracebackType(entry, frame, 0, lineno)
    return entry


def show_users_frames(error: BaseException, function: str, definition: Line) -> None:
    """Give an error that is leaving a replay the frames and the context that the eager call's has."""
    below: list[TracebackType] = []
    node, entry = None, error.__traceback__
    while entry is not None:
        names, filename = entry.tb_frame.f_globals, entry.tb_frame.f_code.co_filename
        if names.get(_MAP) and (found := names[_MAP].node_at(entry)):
            node, source_map, below = found, names[_MAP], []
        elif _MAP not in names and not filename.startswith(OWN_FOLDER):
            below.append(entry)
        entry = entry.tb_next
    if node is None or isinstance(error, SymtraceError):
        return
    for kept in reversed(below):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    error.__traceback__ = _with_frames(entry, source_map.frames_at(node, function, definition))
    noted = CAUGHT.get({})
    for name, line in _stack(node, function):
        for handler in [lines for lines in list(noted) if line in lines]:
            caught, at = noted.pop(handler)
            if caught is not error:
                caught.__traceback__ = _with_frames(None, [(_frame_maker(name, at, definition), at.lineno)])
                caught.__context__, error.__context__ = error.__context__, caught
    if node.op is not effects.RAISE:
        error.add_note(f"while replaying {node.line.quoted()}")


def _frame_maker(name: str, line: Line, definition: Line) -> FunctionType:
    shown = f"<replay of {name}>" if line == _shown(definition) else name.rpartition(".")[2]
    return FunctionType(_on_one_line(_no_steps.__code__, line, shown), vars(_module_in(line.filename)[0]))


def _no_steps() -> Generator[None, None, None]:
    yield from ()
