"""The control flow of one code object: its loops, where its ways meet, and which variables are live where."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple

from bytecode import Bytecode, Instr

from symtrace.capture.bytecode.catching import with_catches
from symtrace.capture.bytecode.opcodes import lowest_touched
from symtrace.capture.bytecode.splitting import END, Block, Ending, blocks_of, variable_of
from symtrace.cpython import ITERATOR_SLOTS
from symtrace.recorder import Line

_FILLS_A_COMPREHENSION = ("LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "MAP_ADD", "DICT_UPDATE")
_DISCARDS = ("POP_TOP", "POP_ITER", "END_FOR", "POP_EXCEPT")
_USED_AT_ONCE = ("<listcomp>", "<setcomp>", "<dictcomp>")


@dataclass(eq=False)
class Loop:
    start: Block  # a `for` takes its iterable here, and a `while` makes its first test
    head: Block  # where each iteration begins
    blocks: set[Block]
    exits: list[Block]  # for a `for`, the first is taken when no item is left
    filled: int | None = None  # where on the stack a comprehension has its list

    @property
    def is_for(self) -> bool:
        return self.head.ending is Ending.ITERATE

    @property
    def base(self) -> int:
        """The depth of the stack around the loop."""
        return self.head.depth - self.is_for * ITERATOR_SLOTS

    @cached_property
    def stores(self) -> set[str]:
        return set().union(*(block.stores for block in self.blocks))

    @cached_property
    def updated_in_place(self) -> set[str]:
        """The variables that it assigns only by `+=` and the like."""
        return self.stores - {
            variable_of(store)
            for block in self.blocks
            for before, store in zip([None, *block.instructions], block.instructions, strict=False)
            if store.name.startswith("STORE_")
            and not (before and before.name == "BINARY_OP" and "INPLACE" in getattr(before.arg, "name", ""))
        }

    @cached_property
    def is_left_in_mid_statement(self) -> bool:
        """Whether code after an exit uses what an iteration has left on the stack, such as an inner item."""
        pending = [(block, frozenset(range(self.base, block.depth))) for block in self.exits]
        for block, slots in pending:
            depth = block.depth
            for instruction in block.instructions if slots else ():
                after = depth + instruction.stack_effect()
                lowest = lowest_touched(instruction, depth, after)
                if instruction.name == "SWAP":
                    swapped = {depth - 1: lowest, lowest: depth - 1}
                    slots = frozenset(swapped.get(slot, slot) for slot in slots)
                elif instruction.name in _DISCARDS:
                    slots -= set(range(after, depth))
                elif slots and max(slots) >= lowest:
                    return True
                depth = after
            pending += [
                (later, slots) for later in block.successors if slots and (later, slots) not in pending
            ]
        return False


def reached(roots: Iterable[Block], following: Callable[[Block], Iterable[Block]]) -> set[Block]:
    found = set(pending := list(roots))
    while pending:
        new = set(following(pending.pop())) - found
        found |= new
        pending += new
    return found


class Flow:
    def __init__(
        self,
        program: Bytecode,
        translate: Callable[[list[Instr], bool, Any], list[Any]],
        catches: bool = False,
    ) -> None:
        self.translate = translate  # instruments instructions
        self.names = program.filename, program.name, program.qualname, program.first_lineno
        self.cells, self.free = list(program.cellvars), list(program.freevars)
        self.blocks = with_catches(blocks_of(program)) if catches else blocks_of(program)
        self.catches = any(block.ending is Ending.CATCH for block in self.blocks)
        self._predecessors: dict[Block, list[Block]] = {block: [] for block in self.blocks}
        for block in self.blocks:
            for successor in block.successors:
                self._predecessors[successor].append(block)
        self.variables = sorted({name for block in self.blocks for name in block.reads | block.stores})
        returns = (block for block in self.blocks if block.ending is Ending.RETURN)
        self.returning = reached(returns, self._predecessors.__getitem__)  # the others can only raise
        self._joins: dict[Loop | None, dict[Block, Block]] = {}

    @cached_property
    def can_be_walked(self) -> bool:
        """False if an inlined comprehension makes a cell of its variable."""
        return not any(
            (i.name == "LOAD_FAST_AND_CLEAR" and getattr(i.arg, "name", i.arg) in self.cells)
            for block in self.blocks
            for i in block.instructions
        )

    @cached_property
    def loops(self) -> dict[Block, Loop]:
        """The loop statements, by where a walk meets them: a `for` at its start, a `while` at its head."""
        latches: dict[Block, list[Block]] = {}
        for block in self.blocks:
            for head in block.successors:
                is_back = head.place <= block.place and block.depth >= 0 and block.ending is not Ending.CATCH
                if is_back and head in self.returning:
                    latches.setdefault(head, []).append(block)
        found = [loop for head, ends in latches.items() if (loop := self._loop(head, ends, latches))]
        return {loop.start if loop.is_for else loop.head: loop for loop in found}

    def _loop(self, head: Block, latches: list[Block], heads: Collection[Block]) -> Loop | None:
        inside = reached([head, *latches], lambda block: () if block is head else self._predecessors[block])
        blocks = {block for block in inside if block.depth >= 0}
        # A statement runs with its CATCH, though only the handler may lead to another iteration.
        blocks |= {block.successors[0] for block in blocks if block.ending is Ending.CATCH}
        if self.blocks[0] in blocks:
            return None  # a jump backwards that closes no loop
        is_for, place = head.ending is Ending.ITERATE, self.blocks.index(head)
        ordered = sorted(blocks, key=lambda block: block.place)
        leaving = [s for block in ordered for s in block.successors if s in self.returning]
        exits = [
            block for block in dict.fromkeys(head.successors[1:] * is_for + leaving) if block not in blocks
        ]
        if is_for:
            start = self.blocks[place - 1]
            filled = {found for block in blocks for found in _filled_below(block, head.depth)}
            if start.instructions[0].name != "GET_ITER" or any(name != "LIST_APPEND" for name, _ in filled):
                return None
            return Loop(start, head, blocks, exits, next((slot for _, slot in filled), None))
        if (body := _after_the_test(ordered, head)) is not None and body not in heads:
            return Loop(head, body, blocks, exits)
        # Before 3.14, the test of a `while` is compiled twice: once ahead of the loop, once at its end.
        tests = {i.location for block in blocks for i in block.instructions}
        start = head
        # The first block sets up the frame, whichever line it is said to be on.
        for block in reversed(self.blocks[1:place]):
            if any(i.location not in tests for i in block.instructions[:-1]) or block.depth < head.depth:
                break
            if block.depth == head.depth and block.instructions[0].location in tests:
                start = block
        return Loop(start, head, blocks, exits)

    @cached_property
    def live(self) -> dict[Block, set[str]]:
        """The variables that may be read, before they are assigned, from the start of each block."""
        live = {block: block.reads | self._kept_cells for block in self.blocks}
        changed = True
        while changed:
            changed = False
            for block in reversed(self.blocks):
                before = len(found := live[block])
                for successor in block.successors:
                    found |= live[successor] - block.stores
                found |= live.get(block.handler, set())
                changed |= len(found) != before
        return live | {END: set(self._kept_cells)}

    @cached_property
    def _kept_cells(self) -> set[str]:
        """Variables of inner functions, which may be called at any later time."""
        constants = (i.arg for block in self.blocks for i in block.instructions if i.name == "LOAD_CONST")
        return _kept_by(constants) & set(self.cells)

    def read_between(self, starts: Iterable[Block], end: Block, scope: Loop | None) -> set[str]:
        """The variables that are read on the ways from `starts` to `end`, in one iteration of `scope`."""

        def ahead(blocks: Iterable[Block]) -> list[Block]:
            return [
                b
                for b in blocks
                if b is not end and (scope is None or (b in scope.blocks and b is not scope.head))
            ]

        blocks = reached(starts, lambda block: () if block is end else ahead(block.successors))
        return {name for block in blocks - {end} for name in block.reads}

    def join(self, block: Block, scope: Loop | None, beyond: Collection[Block] = ()) -> Block:
        """The first block not in `beyond` that every way from `block` meets, in one iteration of `scope`."""
        if scope not in self._joins:
            self._joins[scope] = self._post_dominators(scope)
        block = self._joins[scope].get(block, END)
        return self.join(block, scope, beyond) if block in beyond else block

    def _post_dominators(self, scope: Loop | None) -> dict[Block, Block]:
        blocks = sorted(self.returning if scope is None else scope.blocks, key=lambda block: -block.place)

        def following(block: Block) -> Iterator[Block]:
            for successor in block.successors or [END]:
                if successor is END or successor in self.returning:
                    ends = scope is not None and (successor is scope.head or successor not in scope.blocks)
                    yield END if ends else successor

        # Sets of blocks, as bits.
        bits = {block: 1 << place for place, block in enumerate([END, *blocks])}
        met = dict.fromkeys(blocks, (2 << len(blocks)) - 1) | {END: 1}
        changed = True
        while changed:
            changed = False
            for block in blocks:
                common = met[block]
                for successor in following(block):
                    common &= met[successor] | bits[block]
                changed |= common != met[block]
                met[block] = common
        owners = {found: block for block, found in met.items()}
        return {block: owners.get(met[block] & ~bits[block], END) for block in blocks}


def _kept_by(constants: Iterable[Any]) -> set[str]:
    """The free variables of the functions among them. A comprehension keeps just what those in it do."""
    return {
        name
        for code in constants
        if isinstance(code, CodeType)
        for name in (_kept_by(code.co_consts) if code.co_name in _USED_AT_ONCE else code.co_freevars)
    }


def _after_the_test(blocks: list[Block], head: Block) -> Block | None:
    """The body's first block, if the `while` starts with its test. The test then ends an iteration."""
    inside = set(blocks)
    test: list[Block] = []
    on_the_line = itertools.takewhile(lambda block: block.line == head.line, blocks[blocks.index(head) :])
    for place, block in enumerate(ahead := list(on_the_line)):
        is_idle = all(i.name in ("NOT_TAKEN", "JUMP_FORWARD") for i in block.instructions)
        if not inside.issuperset(block.successors) or (is_idle and len(test) == place):
            test = ahead[: place + 1]
    entered = {successor for block in test for successor in block.successors} & (inside - set(test))
    loops_back = any(head in block.successors for block in test)
    if len(entered) != 1 or loops_back or (body := entered.pop()).depth != head.depth:
        return None
    return body


def _filled_below(block: Block, depth: int) -> Iterator[tuple[str, int]]:
    """The instructions by which it adds to a comprehension's result under `depth`, with its place there."""
    now = block.depth
    for instruction in block.instructions:
        now += instruction.stack_effect(jump=False)
        if instruction.name in _FILLS_A_COMPREHENSION and (slot := now - instruction.arg) < depth:  # type: ignore[operator]
            yield instruction.name, slot


class Cause(NamedTuple):
    """Why a loop or a branch is not a region."""

    problem: str
    line: Line

    def as_reason(self) -> str:
        return f"loop count, unrolled because of {self.line}: {self.problem}"


class NoRegion(BaseException):
    """Ends the attempt at a region. It is no Exception, so that the user's handlers leave it alone."""

    def __init__(self, problem: str, line: Line) -> None:
        self.cause = Cause(problem, line)
