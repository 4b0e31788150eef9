"""Cuts a code object's instructions into blocks."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bytecode import Bytecode, Instr, Label
from bytecode.instr import CellVar, TryBegin, TryEnd

from symtrace.capture.bytecode.opcodes import CALLS, LOAD_CHECKED, depth_on_entry, single_steps
from symtrace.recorder import Line

_ENDS_A_STATEMENT = ("STORE_", "DELETE_", "POP_TOP", "END_FOR", "POP_ITER")
_TAKE_A_RESULT = ("STORE_FAST", "UNPACK_SEQUENCE", "POP_TOP", "RETURN_VALUE")
_WRITE = ("STORE_", "DELETE_", "LOAD_FAST_AND_CLEAR")
_EMPTY_A_VARIABLE = ("DELETE_FAST", "LOAD_FAST_AND_CLEAR")
_CHOOSERS = ("min", "max", "sum", "any", "all")  # builtins whose result or its type takes a branch


class Ending(enum.Enum):
    NEXT = "goes on to its one successor"
    BRANCH = "goes to the first successor if the top of the stack is true, else to the second"
    IS_NONE = "likewise, if the top of the stack is None"
    ITERATE = "goes to the first successor with the next item, or to the second with none left"
    RETURN = "returns the top of the stack"
    RAISE = "raises"
    CATCH = "runs its first successor, and goes to the second if that raises one of its `classes`"


@dataclass(eq=False, repr=False)
class Block:
    """Instructions that run one after another, of one statement at most."""

    place: int = -1  # of its first instruction, among the items of the bytecode
    instructions: list[Instr] = field(default_factory=list)
    handler: Any = None  # the block that an error here leads to
    keeps_place: bool = False  # the handler is also given the instruction that raised
    target: Any = None  # the block that its last instruction may jump to
    following: Any = None  # the next in the code
    ending: Ending = Ending.NEXT
    successors: list["Block"] = field(default_factory=list)
    depth: int = -1  # of the stack at its start; -1 if only an error leads here
    line: Any = None
    reads: set[str] = field(default_factory=set)  # before it assigns them
    stores: set[str] = field(default_factory=set)
    compiled: Any = None
    classes: Any = None  # a block that loads them
    is_handling: bool = False  # only a CATCH leads here

    @cached_property
    def obstacle(self) -> str | None:
        """Why it must run in its own function's frame, if it must."""
        handling = [instruction.name for instruction in self.handler.instructions[:2]] if self.handler else []
        if handling[:1] == ["PUSH_EXC_INFO"] and "WITH_EXCEPT_START" not in handling:
            return "it has a `try`"
        return "it calls super()" if self.calls_super else None

    @property
    def calls_super(self) -> bool:
        names = [instruction.name for instruction in self.instructions]
        loads = [i.arg[1] for i in self.instructions if i.name == "LOAD_GLOBAL"]  # type: ignore[index]
        return loads.count("super") > names.count("LOAD_SUPER_ATTR")


END = Block()  # where a function's returns meet, and so do the ends of a loop's iteration


def variable_of(instruction: Instr) -> str | None:
    """The function's own variable that this loads, stores or deletes."""
    name, arg = instruction.name, instruction.arg
    if isinstance(arg, CellVar):
        return None if name == "MAKE_CELL" else arg.name
    return arg if ("_FAST" in name or "_DEREF" in name) and isinstance(arg, str) else None


def blocks_of(program: Bytecode) -> list[Block]:
    """In the order of the code, with their successors, variables and depths of the stack."""
    blocks, line = _split(list(program)), Line(program.filename, program.first_lineno)
    for block in blocks:
        numbers = (i.lineno for i in block.instructions if isinstance(i.lineno, int))
        block.line = line = Line(line.filename, next(numbers, line.lineno))
        _note_variables(block)
    blocks[0].depth = depth_on_entry(blocks[0].instructions)
    measure_stack(blocks[0])
    return blocks


def _split(items: Sequence[Any]) -> list[Block]:
    blocks: list[Block] = []
    labelled: dict[Any, Block] = {}
    labels: list[Label] = []
    handler = last = None
    keeps_place = False
    following = [item for item in items if isinstance(item, Instr)][:0:-1]
    choosing = {item.lineno for item in items if isinstance(item, Instr) and _loads_a_chooser(item)}
    emptied = {variable_of(i) for i in items if isinstance(i, Instr) and i.name in _EMPTY_A_VARIABLE}
    for place, item in enumerate(items):
        if isinstance(item, Label):
            labels.append(item)
        elif isinstance(item, (TryBegin, TryEnd)):
            handler = item.target if isinstance(item, TryBegin) else None
            keeps_place = isinstance(item, TryBegin) and item.push_lasti
        elif isinstance(item, Instr):
            after = following.pop().name if following else None
            if (
                last is None
                or labels
                or last.has_jump()
                or last.is_final()
                or (
                    last.name.startswith(_ENDS_A_STATEMENT)
                    and last.lineno != item.lineno
                    and not item.is_uncond_jump()
                )
                or last.name in ("RESUME", "NOP")
                or (last.name in CALLS and (_takes_a_result(item) or last.lineno in choosing))
                or (variable_of(item) in emptied and _reads_back(item, blocks[-1]))
                or "FOR_ITER" in (item.name, after if item.name == "GET_ITER" else None)
                or handler is not blocks[-1].handler
            ):
                blocks.append(Block(place, handler=handler, keeps_place=keeps_place))
                labelled |= dict.fromkeys(labels, blocks[-1])
                labels.clear()
            blocks[-1].instructions += single_steps(item)
            last = item
    for place, block in enumerate(blocks):
        block.handler = labelled.get(block.handler)
        _link(block, blocks[place + 1 : place + 2], labelled)
    return blocks


def _takes_a_result(instruction: Instr) -> bool:
    """Of a call, which may then give one of several forms."""
    return instruction.name.startswith(_TAKE_A_RESULT) or instruction.name.endswith("_NONE")


def _reads_back(instruction: Instr, block: Block) -> bool:
    """What the block may have emptied. A walk checks that variables have values only as a block starts."""
    return instruction.name in (LOAD_CHECKED, "DELETE_FAST") and any(
        earlier.name.startswith(_WRITE) and earlier.arg == instruction.arg for earlier in block.instructions
    )


def _loads_a_chooser(instruction: Instr) -> bool:
    """The block that calls one is run for each outcome, so it must not hold an earlier draw or loop."""
    name: Any = instruction.arg
    return instruction.name == "LOAD_GLOBAL" and name[1] in _CHOOSERS


def _link(block: Block, after: list[Block], labelled: dict[Any, Block]) -> None:
    last = block.instructions[-1]
    name = last.name
    block.target, block.following = labelled[last.arg] if last.has_jump() else None, next(iter(after), None)
    if last.is_uncond_jump():
        block.successors = [block.target]
    elif last.has_jump():
        ways = [block.target, *after]
        block.successors = ways if "IF_TRUE" in name or "IF_NONE" in name else ways[::-1]
        block.ending = (
            Ending.ITERATE if name == "FOR_ITER" else Ending.IS_NONE if "NONE" in name else Ending.BRANCH
        )
    elif last.is_final():
        block.ending = Ending.RETURN if name == "RETURN_VALUE" else Ending.RAISE
    else:
        block.successors = after


def _note_variables(block: Block) -> None:
    for instruction in block.instructions:
        if (name := variable_of(instruction)) is not None:
            if not instruction.name.startswith("STORE_") and name not in block.stores:
                block.reads.add(name)
            if instruction.name.startswith(_WRITE):
                block.stores.add(name)


def measure_stack(first: Block) -> list[Block]:
    """Gives their depths to the blocks that follow and have none yet. Returns those, and the first."""
    found = [first]
    for block in found:
        *straight, last = block.instructions
        depth = block.depth + sum(instruction.stack_effect() for instruction in straight)
        for successor in block.successors:
            if successor.depth < 0:
                successor.depth = depth + last.stack_effect(jump=successor is block.target)
                found.append(successor)
    return found
