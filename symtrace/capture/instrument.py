"""Makes an instrumented copy of a code object. It needs no source, and keeps every line number."""

import weakref
from types import CodeType, ModuleType
from typing import Any

from bytecode import Bytecode, Instr

from symtrace.capture.opcodes import Rewriter
from symtrace.capture.protection import note_handlers

_MARK = object()  # the last constant of instrumented code
_copies: dict[int, tuple[weakref.ref[CodeType], CodeType, bool]] = {}


def is_instrumented(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is _MARK


def instrumented(code: CodeType, hooks: ModuleType) -> tuple[CodeType, bool]:
    """The copy, and whether there is a `try` in it or in the functions that it defines."""
    key = id(code)  # code objects from different files can be equal
    if key not in _copies:
        forget = _copies.pop
        _copies[key] = weakref.ref(code, lambda _: forget(key, None)), *_rewrite(code, hooks)
    return _copies[key][1:]


def _rewrite(code: CodeType, hooks: ModuleType) -> tuple[CodeType, bool]:
    program = Bytecode.from_code(code)
    items: list[Any] = list(program)
    rewriter, has_try = Rewriter(hooks), False
    program.clear()
    for item in items:
        steps: Any = None
        if isinstance(item, Instr) and isinstance(item.arg, CodeType):
            inner, inner_has_try = _rewrite(item.arg, hooks)
            steps, has_try = [(item.name, inner)], has_try or inner_has_try
        elif isinstance(item, Instr):
            steps = rewriter.rewrite(item)
        program.extend([item] if steps is None else [Instr(*step, location=item.location) for step in steps])
    copy = program.to_code()
    copy = copy.replace(co_consts=(*copy.co_consts, _MARK))
    return copy, note_handlers(copy) or has_try
