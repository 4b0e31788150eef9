"""Tells whether an error raised at this moment would reach a handler in the user's code."""

import bisect
import dis
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from symtrace.capture.bytecode.interrupts import Name, classes_named, clauses_by_line, handlers_from
from symtrace.recorder import Line
from symtrace.threads.tables import Notes

# For each instrumented code object with a `try`: where its protected stretches start and end.
_protected: Notes[list[int]] = Notes()
_clauses: Notes[dict[int, set[Name]]] = Notes()


def note_handlers(code: CodeType, original: CodeType) -> bool:
    """Find what `try` statements cover. `with` blocks are counted as they are entered instead."""
    if not code.co_exceptiontable:
        return False
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    # `dis` takes the repr of each constant, which can run code that the trace is watching.
    instructions = list(dis.get_instructions(code.replace(co_consts=(None,) * len(code.co_consts))))
    places = {instruction.offset: place for place, instruction in enumerate(instructions)}

    def is_a_try(target: int) -> bool:
        names = [instruction.opname for instruction in instructions[places[target] : places[target] + 2]]
        return names[0] == "PUSH_EXC_INFO" and names[1] != "WITH_EXCEPT_START"

    covering = (entry for entry in entries if any(map(is_a_try, handlers_from(entry.target, entries))))
    bounds = [bound for entry in covering for bound in (entry.start, entry.end)]
    if bounds:
        _clauses.setdefault(code, clauses_by_line(original))
        _protected.setdefault(code, bounds)
    return bool(bounds)


def enclosing_try(outermost: FrameType | None) -> Line | None:
    """The line that is running inside a `try`, in a frame called from `outermost`."""
    return next((Line(f.f_code.co_filename, f.f_lineno) for f in _frames_in_a_try(outermost)), None)


def classes_caught(outermost: FrameType | None) -> list[Any]:
    """What the `except` clauses that cover this moment name. A bare one names BaseException."""
    return [
        cls
        for frame in _frames_in_a_try(outermost)
        for cls in classes_named(frame, _clauses[frame.f_code].get(frame.f_lineno, set()))
    ]


def _frames_in_a_try(outermost: FrameType | None) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not outermost:
        code = frame.f_code
        if code in _protected and bisect.bisect(_protected[code], frame.f_lasti) % 2:
            yield frame
        frame = frame.f_back
