"""Compiles one block into a function's code, so that it can be run at will, and more than once."""

import inspect
from collections.abc import Sequence
from types import CellType, CodeType
from typing import Any, NamedTuple

from bytecode import Bytecode, Instr
from bytecode.instr import FreeVar

from symtrace.capture.bytecode.flow import Flow, NoRegion
from symtrace.capture.bytecode.opcodes import HOOK_STACK, MARK, in_a_block, without_final_test
from symtrace.capture.bytecode.splitting import Block, Ending, variable_of


class Compiled(NamedTuple):
    """`code` takes the stack and then `given`, and returns the stack and then `stored`. Cells are free."""

    code: CodeType
    given: list[str]
    stored: list[str]
    needs: set[str]  # the variables that must have a value


class _Unbound:
    """What a variable with no value holds during a walk."""


UNBOUND: Any = _Unbound()


def cell_contents(cell: CellType, if_empty: Any = UNBOUND) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return if_empty


def compiled(flow: Flow, block: Block) -> Compiled:
    if block.compiled is None:
        block.compiled = _compile(flow, block)
    found: Compiled = block.compiled
    return found


def _compile(flow: Flow, block: Block) -> Compiled:
    *body, last = block.instructions
    location = next((i.location for i in reversed(block.instructions) if i.lineno is not None), None)
    if block.ending is Ending.BRANCH:
        body = without_final_test(body) + [Instr("COPY", 1, location=location)] * last.name.endswith("OR_POP")
    elif not (last.has_jump() or block.ending is Ending.RETURN):
        body.append(last)
    depths = [block.depth]
    for instruction in body:
        depths.append(depths[-1] + instruction.stack_effect())
    given, stored = (sorted(names - set(flow.cells)) for names in (block.reads, block.stores))
    first_uses = {variable_of(i): i.name for i in reversed(body)}
    needs = {name for name in given if first_uses[name] != "LOAD_FAST_AND_CLEAR"}  # That only sets it aside.
    stack = [f".stack{place}" for place in range(block.depth)]
    steps = [
        step for instruction in body for step in in_a_block(with_free_cells(instruction, flow.cells), UNBOUND)
    ]

    program = new_function(flow, stack + given, flow.cells + flow.free, location)
    closing: list[Any] = [
        *(("LOAD_FAST", name) for name in stored),
        ("BUILD_TUPLE", depths[-1] + len(stored)),
    ]
    program.extend(Instr("LOAD_FAST", name, location=location) for name in stack)
    program.extend(flow.translate(steps, block.ending is Ending.BRANCH, location))
    program.extend(Instr(*step, location=location) for step in (*closing, ("RETURN_VALUE",)))
    size = max(depths) + len(stored) + HOOK_STACK
    code = program.to_code(stacksize=size, compute_exception_stack_depths=False)
    if not {*stack, *given, *stored}.issuperset(code.co_varnames):  # reading it would crash the interpreter
        raise NoRegion("it has an instruction on a variable that symtrace does not know", block.line)
    return Compiled(code.replace(co_consts=(*code.co_consts, MARK)), given, stored, needs)


def new_function(flow: Flow, parameters: Sequence[str], free: list[str], location: Any) -> Bytecode:
    """The opening of a function for code that is cut out of `flow`, under the same name."""
    program = Bytecode()
    program.filename, program.name, program.qualname, program.first_lineno = flow.names
    program.argnames, program.argcount, program.freevars = list(parameters), len(parameters), free
    program.flags = inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS  # type: ignore[assignment]
    if free:
        program.append(Instr("COPY_FREE_VARS", len(free), location=location))
    program.append(Instr("RESUME", 0, location=location))
    return program


def with_free_cells(instruction: Instr, cells: list[str]) -> Instr:
    """From 3.13, the cell of a parameter may be named as if it were a plain local."""
    name = variable_of(instruction)
    if name is None or name not in cells:
        return instruction
    return Instr(instruction.name, FreeVar(name), location=instruction.location)
