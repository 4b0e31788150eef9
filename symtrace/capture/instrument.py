"""Makes an instrumented copy of a code object. It needs no source, and keeps every line number."""

import inspect
import weakref
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from bytecode import Bytecode, Instr

from symtrace.capture.opcodes import HOOK_STACK, Rewriter
from symtrace.capture.protection import note_handlers
from symtrace.recorder import is_users_file

_MARK = object()  # the last constant of instrumented code
SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_READING_HOOKS = {
    *("load_global", "load_attribute", "load_item", "call", "call_with_names", "call_unpacked"),
    *("binary", "unary", "truth", "iterable", "mapping"),
}


class Instrumented(NamedTuple):
    code: CodeType
    has_try: bool  # in it, or in the functions that it defines
    only_reads: bool  # it is the user's, and has no store, `is`, `in`, handler, closure or inner function


_copies: dict[int, tuple[weakref.ref[CodeType], Instrumented]] = {}


def is_instrumented(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is _MARK


def instrumented(code: CodeType, hooks: ModuleType) -> Instrumented:
    key = id(code)  # code objects from different files can be equal
    if key not in _copies:
        forget = _copies.pop
        _copies[key] = weakref.ref(code, lambda _: forget(key, None)), _rewrite(code, hooks)
    return _copies[key][1]


def _rewrite(code: CodeType, hooks: ModuleType) -> Instrumented:
    program = Bytecode.from_code(code)
    items: list[Any] = list(program)
    rewriter, has_try = Rewriter(hooks), False
    program.clear()
    for item in items:
        steps: Any = None
        if isinstance(item, Instr) and isinstance(item.arg, CodeType):
            inner, inner_has_try, _ = _rewrite(item.arg, hooks)
            steps, has_try = [(item.name, inner)], has_try or inner_has_try
        elif isinstance(item, Instr):
            steps = rewriter.rewrite(item)
        program.extend([item] if steps is None else [Instr(*step, location=item.location) for step in steps])
    if code.co_exceptiontable:
        copy = program.to_code()
    else:  # exact depths take a quarter of the time, and only handlers need them
        copy = program.to_code(stacksize=code.co_stacksize + HOOK_STACK, compute_exception_stack_depths=False)
    copy = copy.replace(co_consts=(*copy.co_consts, _MARK))
    only_reads = (
        rewriter.hooks_used <= _READING_HOOKS
        and not (code.co_exceptiontable or code.co_freevars or code.co_flags & SUSPENDS)
        and CodeType not in map(type, code.co_consts)
        and is_users_file(code.co_filename)
    )
    return Instrumented(copy, note_handlers(copy) or has_try, only_reads)
