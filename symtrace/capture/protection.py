"""Tells whether an error raised at this moment would reach a handler in the user's code."""

import bisect
import dis
import sys
from types import CodeType, FrameType

from symtrace.recorder import Line
from symtrace.threads.tables import Notes

# For each instrumented code object with a `try`: where its protected stretches start and end.
_protected: Notes[list[int]] = Notes()


def note_handlers(code: CodeType) -> bool:
    """Find what `try` statements cover. `with` blocks are counted as they are entered instead."""
    if not code.co_exceptiontable:
        return False
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    # `dis` takes the repr of each constant, which can run code that the trace is watching.
    instructions = list(dis.get_instructions(code.replace(co_consts=(None,) * len(code.co_consts))))
    places = {instruction.offset: place for place, instruction in enumerate(instructions)}

    def reaches_a_try(target: int, seen: set[int]) -> bool:
        names = [instruction.opname for instruction in instructions[places[target] : places[target] + 2]]
        if names[0] == "PUSH_EXC_INFO" and names[1] != "WITH_EXCEPT_START":
            return True
        outer = [
            entry.target
            for entry in entries
            if entry.start <= target < entry.end and entry.target not in seen
        ]
        return bool(outer) and reaches_a_try(outer[0], seen | {target})

    bounds = [
        bound for entry in entries if reaches_a_try(entry.target, set()) for bound in (entry.start, entry.end)
    ]
    if bounds:
        _protected.setdefault(code, bounds)
    return bool(bounds)


def enclosing_try(outermost: FrameType | None) -> Line | None:
    """The line that is running inside a `try`, in a frame called from `outermost`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not outermost:
        code = frame.f_code
        if code in _protected and bisect.bisect(_protected[code], frame.f_lasti) % 2:
            return Line(code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None
