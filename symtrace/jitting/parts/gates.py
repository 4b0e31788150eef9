"""Writes a host: a function's own code, with gates. A closed gate costs it three instructions."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

from bytecode import Instr, Label

from symtrace.capture.bytecode import opcodes
from symtrace.capture.bytecode.handover import tuple_of_cells
from symtrace.capture.bytecode.splitting import END, Block
from symtrace.jitting.parts.outline import Call, Expression, Outline, Statement

Place = Statement | Expression | Call


class Gate:
    """While it `is_open`, the host calls `enter`.

    For a call, that takes the callee and gives what to call instead. Otherwise it takes the function's cells,
    and gives None for the host to run the code itself. For an expression it may give a tuple of the value.
    For a statement, it may give a tuple as its `Landing` lays it out.

    It holds what is `behind` it weakly. The collector sees no cycle that leads through a code object.
    """

    __slots__ = ("_is_of_a_call", "behind", "is_open")

    def __init__(self, place: Place) -> None:
        self.is_open, self._is_of_a_call = False, isinstance(place, Call)
        self.behind: Callable[[], Callable[[Any], Any] | None] = lambda: None

    def enter(self, given: Any) -> Any:
        if (behind := self.behind()) is not None:
            return behind(given)
        return given if self._is_of_a_call else None


class Unchanged:
    """In the place of a variable that a part has not assigned."""


class Landing:
    """Takes a part's results, for all the statements that have one stack and one handler.

    They come as a value for each of `variables`, the number of one of `ends`, and what the function returns.
    """

    def __init__(self, outline: Outline, statements: Sequence[Statement]) -> None:
        stored = {name for statement in statements for block in statement.blocks for name in block.stores}
        self.variables = sorted(stored - set(outline.flow.cells))
        self.ends = list(dict.fromkeys(statement.end for statement in statements))
        self.place = max(statement.start.place for statement in statements)  # so that gates jump forwards


def landings(outline: Outline) -> dict[Statement, Landing]:
    groups: dict[Any, list[Statement]] = defaultdict(list)
    for statement in outline.statements.values():
        groups[statement.start.depth, statement.start.handler].append(statement)
    made = {key: Landing(outline, group) for key, group in groups.items()}
    return {statement: made[key] for key, group in groups.items() for statement in group}


class HostWriter:
    """Use one for a single `write`."""

    def __init__(self, outline: Outline, landing_of: Mapping[Statement, Landing]) -> None:
        self._outline, self._landing_of = outline, landing_of
        # Ahead of a place's gates, or of a landing.
        self._labels: dict[int | Landing, Label] = defaultdict(Label)

    def write(self, gates: Mapping[Place, Gate]) -> CodeType:
        outline = self._outline
        ahead: dict[int, list[Any]] = defaultdict(list)
        unbound: dict[int, list[Instr]] = {}
        for where, gate in gates.items():  # Statements come first, and then expressions from the outside in.
            if isinstance(where, Statement):
                jump = "JUMP_FORWARD", self._labels[self._landing_of[where]]
                ahead[where.start.place] += self._part(gate, [jump])
            elif isinstance(where, Expression):
                jump = "JUMP_FORWARD", self._labels[where.stop]
                ahead[where.start] += self._part(gate, [("UNPACK_SEQUENCE", 1), jump])
            else:
                ahead[where.place] += self._callee(gate, where.depth)
                unbound[where.loader] = opcodes.with_bound_method(outline.items[where.loader])
        for landing in dict.fromkeys(self._landing_of[s] for s in gates if isinstance(s, Statement)):
            past = Label()
            ahead[landing.place] += [
                ("JUMP_FORWARD", past),
                self._labels[landing],
                *self._land(landing),
                past,
            ]
        program = copy.copy(outline.program)
        program.clear()
        for place, item in enumerate(outline.items):
            program.extend([self._labels[place]] if place in self._labels else ())
            for step in ahead.get(place, ()):
                program.append(step if type(step) is Label else Instr(*step, location=item.location))
            program.extend(unbound.get(place, [item]))
        return program.to_code()

    def _if_open(self, gate: Gate, steps: list[Any]) -> list[Any]:
        closed = Label()
        test = [("LOAD_CONST", gate), opcodes.load_attribute("is_open"), (opcodes.JUMP_IF_FALSE, closed)]
        return [*test, *steps, closed]

    def _enter(self, gate: Gate) -> list[Any]:
        """Replaces the top of the stack with what the gate gives for it."""
        return [("LOAD_CONST", gate), opcodes.load_attribute("enter"), *opcodes.call_on(1)]

    def _part(self, gate: Gate, take: list[Any]) -> list[Any]:
        declined = Label()
        call = [*tuple_of_cells(self._outline.flow), *self._enter(gate)]
        return self._if_open(
            gate, [*call, ("COPY", 1), (opcodes.JUMP_IF_NONE, declined), *take, declined, ("POP_TOP",)]
        )

    def _callee(self, gate: Gate, depth: int) -> list[Any]:
        swap = [("SWAP", depth)] * (depth > 1)
        return self._if_open(gate, [*swap, *self._enter(gate), *swap])

    def _land(self, landing: Landing) -> Iterator[Any]:
        yield "UNPACK_SEQUENCE", len(landing.variables) + 2
        for name in landing.variables:
            kept, done = Label(), Label()
            yield from [("COPY", 1), ("LOAD_CONST", Unchanged), ("IS_OP", 1), (opcodes.JUMP_IF_FALSE, kept)]
            yield from [("STORE_FAST", name), ("JUMP_FORWARD", done), kept, ("POP_TOP",), done]
        yield from self._dispatch(landing, range(len(landing.ends)))

    def _dispatch(self, landing: Landing, numbers: range) -> Iterator[Any]:
        if len(numbers) > 1:
            middle, upper = len(numbers) // 2, Label()
            yield from [("COPY", 1), ("LOAD_CONST", frozenset(numbers[:middle])), ("CONTAINS_OP", 0)]
            yield opcodes.JUMP_IF_FALSE, upper
            yield from self._dispatch(landing, numbers[:middle])
            yield upper
            yield from self._dispatch(landing, numbers[middle:])
            return
        end: Block = landing.ends[numbers[0]]
        yield ("POP_TOP",)
        if end is END:
            yield ("RETURN_VALUE",)
        else:
            yield ("POP_TOP",)
            yield "JUMP_FORWARD" if end.place > landing.place else "JUMP_BACKWARD", self._labels[end.place]
