"""Turns a generator expression into a plain function, whose loops can then become regions."""

import dis
import inspect
from types import CodeType
from typing import Any

from bytecode import Bytecode, Instr, Label
from bytecode.instr import TryBegin, TryEnd

from symtrace.capture.bytecode.opcodes import JUMP_IF_FALSE, TO_BOOL, call_in_source
from symtrace.cpython import GENERATORS_CALL_ITER, ITERATOR_SLOTS
from symtrace.threads.tables import Notes

_made: Notes[dict[bool, CodeType]] = Notes()


def yields_once(code: CodeType) -> bool:
    """In one place. The compiler drops it behind a filter that is always false."""
    return code.co_code[::2].count(dis.opmap["YIELD_VALUE"]) == 1


def eager(code: CodeType, may_stop: bool) -> CodeType:
    """It takes the iterator, and a function to give each item. With `may_stop`, a true result ends it."""
    variants = _made.setdefault(code, {})
    return variants.get(may_stop) or variants.setdefault(may_stop, _eager(code, may_stop))


def _eager(code: CodeType, may_stop: bool) -> CodeType:
    program = Bytecode.from_code(code)
    items = _without_outermost_handler(list(program))
    names = [getattr(item, "name", None) for item in items]
    start, place = names.index("RETURN_GENERATOR"), names.index("YIELD_VALUE")
    depth = sum(
        item.name == "FOR_ITER" and items.index(item.arg) > place
        for item in items[:place]
        if type(item) is Instr
    )
    # The NOP ends a block, so that what takes the item can be traced again for each of its branches.
    steps: list[Any] = [("NOP",), ("LOAD_FAST", ".take"), *call_in_source()]
    if may_stop:
        steps += [*TO_BOOL, (JUMP_IF_FALSE, goes_on := Label()), *[("POP_TOP",)] * (depth * ITERATOR_SLOTS)]
        steps += [("LOAD_CONST", None), ("RETURN_VALUE",), goes_on]
    else:
        steps += [("POP_TOP",)]
    location = items[place].location
    items[place : names.index("POP_TOP", place) + 1] = [
        step if type(step) is Label else Instr(*step, location=location) for step in steps
    ]
    if GENERATORS_CALL_ITER:  # It resumes twice, and takes its iterator in between.
        del items[start + 2]
        items[names.index("RESUME")] = Instr("RESUME", 0, location=location)
    del items[start : start + 2]
    program[:] = items
    program.argnames, program.argcount = [*program.argnames, ".take"], 2
    program.flags &= ~inspect.CO_GENERATOR
    return program.to_code()


def _without_outermost_handler(items: list[Any]) -> list[Any]:
    """From Python 3.12, one turns a StopIteration into a RuntimeError. Others only restore variables."""
    kept = [item for item in items if not isinstance(item, (TryBegin, TryEnd))]
    last = max(n for n, item in enumerate(kept) if getattr(item, "name", "").startswith("RETURN_"))
    return kept[: last + 1] if any(isinstance(item, TryBegin) for item in items) else kept
