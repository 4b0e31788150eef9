"""Makes an instrumented copy of a code object. It needs no source, and keeps every line number."""

import dis
import functools
import inspect
import weakref
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from bytecode import Bytecode, Instr

from symtrace.capture.bytecode.flow import Flow
from symtrace.capture.bytecode.handover import insertions
from symtrace.capture.bytecode.opcodes import (
    HOOK_STACK,
    MARK,
    Rewriter,
    Unread,
    single_steps,
    with_builtins_called,
    with_iterators_taken,
    with_located_jumps,
)
from symtrace.capture.bytecode.protection import note_handlers
from symtrace.cells import filename_of
from symtrace.recorder import is_users_file
from symtrace.threads.tables import Notes

SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_READING_HOOKS = {
    *("load_global", "load_attribute", "load_item", "call", "call_with_names", "call_unpacked"),
    *("binary", "unary", "truth", "iterable", "mapping", "offer_loop", "next_iteration", "to_raise"),
    *("items", "new_list", "new_dict", "add_to_list", "spelled"),
}
_JUMPS = frozenset(dis.hasjrel)
_JUMPS_BACK = frozenset(number for name, number in dis.opmap.items() if "JUMP_BACKWARD" in name)


class Instrumented(NamedTuple):
    code: CodeType
    has_try: bool  # in it, or in the functions that it defines
    only_reads: bool  # it is the user's, and has no store, `is`, `in`, handler, closure or inner function


_copies: Notes[Instrumented] = Notes()
_originals: Notes[weakref.ref[CodeType]] = Notes()
_flows: Notes[Flow | None] = Notes()


def is_instrumented(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is MARK


def unread_in(code: CodeType) -> Unread:
    return next((last for last in code.co_consts[-1:] if type(last) is Unread), Unread())


def original_of(copy: CodeType) -> CodeType | None:
    return _originals[copy]() if copy in _originals else None


def instrumented(code: CodeType, hooks: ModuleType) -> Instrumented:
    return _copies[code] if code in _copies else _copies.setdefault(code, _rewrite(code, hooks))


def flow_for_walking(code: CodeType, hooks: ModuleType) -> Flow | None:
    """For code that has branches or loops, and that a walk can run whole."""
    if code in _flows:
        return _flows[code]
    flow = None
    has_ways = "sum" in code.co_names or not _JUMPS.isdisjoint(code.co_code[::2])  # A sum may have no item.
    if has_ways and not code.co_flags & SUSPENDS:
        flow = Flow(_program_of(code), functools.partial(_translated, hooks, unread_in(code)), catches=True)
    usable = flow and flow.can_be_walked and not any(block.obstacle for block in flow.blocks)
    return _flows.setdefault(code, flow if usable else None)


def _program_of(code: CodeType) -> Bytecode:
    program = Bytecode.from_code(code)
    program.filename = filename_of(code)
    program[:] = with_iterators_taken(with_located_jumps(with_builtins_called(program)))
    return program


def _translated(
    hooks: ModuleType, unread: Unread, instructions: list[Instr], branches: bool, location: Any
) -> list[Any]:
    """The body of a block, which may end by making a branch's condition."""
    rewriter, made = Rewriter(hooks, unread, is_in_a_block=True), []
    for instruction in instructions:
        rewriter.is_last = instruction is instructions[-1] and not branches
        made += _replacement(instruction, rewriter, hooks)[0]
    return made + [Instr(*step, location=location) for step in rewriter.hook("condition", 1) if branches]


def _replacement(item: Any, rewriter: Rewriter, hooks: ModuleType) -> tuple[list[Any], bool]:
    """With whether it defines a function that has a `try`."""
    if not isinstance(item, Instr):
        return [item], False
    if isinstance(item.arg, CodeType):
        inner, has_try, _ = instrumented(item.arg, hooks)
        return [Instr(item.name, inner, location=item.location)], has_try
    if (steps := rewriter.rewrite(item)) is None:
        return single_steps(item), False  # Hooks count references, which a borrowed one would not add to.
    return [Instr(*step, location=item.location) for step in steps], False


def _starts_a_handler(items: list[Any], place: int) -> bool:
    """Of an `except` or `finally`."""
    if getattr(items[place], "name", None) != "PUSH_EXC_INFO":
        return False
    return next(item for item in items[place + 1 :] if isinstance(item, Instr)).name != "WITH_EXCEPT_START"


def _rewrite(code: CodeType, hooks: ModuleType) -> Instrumented:
    program = _program_of(code)
    items: list[Any] = list(program)
    rewriter, has_try, offers, taken_back = Rewriter(hooks, unread_in(code)), False, {}, 0
    if not code.co_flags & SUSPENDS and not _JUMPS_BACK.isdisjoint(code.co_code[::2]):
        flow = Flow(program, functools.partial(_translated, hooks, unread_in(code)), catches=True)
        offers = insertions(flow, rewriter) if flow.can_be_walked else {}
        taken_back = len(code.co_varnames) + len(code.co_cellvars) + len(code.co_freevars)
    program.clear()
    for place, item in enumerate(items):
        replacement, inner_has_try = _replacement(item, rewriter, hooks)
        program.extend(offers[place] + replacement if place in offers else replacement)
        if _starts_a_handler(items, place):
            steps: list[Any] = [("COPY", 1), *rewriter.hook("handle", 1), ("POP_TOP",)]
            program.extend(Instr(*step, location=item.location) for step in steps)
        has_try |= inner_has_try
    if code.co_exceptiontable:
        copy = program.to_code()
    else:  # exact depths take a quarter of the time, and only handlers need them
        copy = program.to_code(
            stacksize=code.co_stacksize + HOOK_STACK + taken_back, compute_exception_stack_depths=False
        )
    copy = copy.replace(co_consts=(*copy.co_consts, MARK))
    _originals.setdefault(copy, weakref.ref(code))
    only_reads = (
        rewriter.hooks_used <= _READING_HOOKS
        and not (code.co_exceptiontable or code.co_freevars or code.co_flags & SUSPENDS)
        and CodeType not in map(type, code.co_consts)
        and is_users_file(code.co_filename)
    )
    return Instrumented(copy, note_handlers(copy, code) or has_try, only_reads)
