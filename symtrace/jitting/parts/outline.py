"""The statements, expressions and calls of one code object: the places at which a part can begin and end."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import NamedTuple

from bytecode import Bytecode, Instr

from symtrace.capture.bytecode import opcodes
from symtrace.capture.bytecode.flow import Flow, reached
from symtrace.capture.bytecode.splitting import END, Block, Ending, variable_of
from symtrace.cells import filename_of
from symtrace.recorder import Line, Spot

# These work only in the function's own frame.
_OWN_FRAME = ("YIELD", "SEND", "RETURN_GENERATOR", "RESUME", "MAKE_CELL", "COPY_FREE_VARS", "DELETE_FAST")
_SEE_THE_FRAME = frozenset(
    ("locals", "vars", "dir", "eval", "exec", "breakpoint", "set_trace", "embed", "_getframe", "currentframe")
)
_LOOK_UP_VARIABLES = frozenset(("query", "evaluate", "from_formula", "dmatrix", "dmatrices"))
_CANNOT_FAIL = ("NOP", "NOT_TAKEN", "JUMP_")
_WORK = ("BINARY_", "COMPARE_OP", "UNARY_", "CALL", "STORE_SUBSCR", "STORE_SLICE", "FOR_ITER")
_LEAST_WORK = 2  # Python runs a single operation as well as a graph does


@dataclass(eq=False)
class Statement:
    """`blocks` are entered at `start`, and left only for `end`, with the stack as it was."""

    start: Block
    end: Block
    blocks: set[Block]
    always: set[Block]  # those that run whichever way it takes


class Expression(NamedTuple):
    """The instructions from `start` up to `stop` push one value, and do nothing else to the frame."""

    start: int
    stop: int


@dataclass(frozen=True)
class Call:
    """Ahead of the instruction at `place`, the callee is the `depth`th on the stack. `loader` begins it."""

    place: int
    depth: int
    loader: int


class _Step(NamedTuple):
    """An instruction, with the depth of the stack before and after it, and how far down it reaches."""

    instruction: Instr
    before: int
    after: int
    low: int


def is_work(instruction: Instr) -> bool:
    return instruction.name.startswith(_WORK)


def has_work(instructions: Iterable[Instr]) -> bool:
    return sum(map(is_work, instructions)) >= _LEAST_WORK


def _needs_own_frame(instruction: Instr) -> bool:
    is_super = instruction.name == "LOAD_GLOBAL" and instruction.arg[1] == "super"  # type: ignore[index]
    is_hidden = not (variable_of(instruction) or "_").isidentifier()  # as `.0` is, which no parameter can be
    return is_super or is_hidden or instruction.name.startswith(_OWN_FRAME)


class Outline:
    """Places count the `items` of the bytecode, which are instructions, labels and the bounds of handlers."""

    def __init__(self, code: CodeType) -> None:
        self.code, self.program = code, Bytecode.from_code(code)
        self.filename = self.program.filename = filename_of(code)
        self.items = opcodes.in_single_steps(list(self.program))
        self.program[:] = self.items
        self._traced = opcodes.with_located_jumps(self.items)  # as a refusal names them
        self.flow = Flow(self.program, lambda instructions, *_: instructions)
        self._steps: dict[int, _Step] = {}
        self._lowest: dict[Block, int] = {}
        self._note_steps()
        self.calls = [call for place in self._steps if (call := self._call_at(place))]
        self.statements: dict[Block, Statement] = {}
        self.expressions: list[Expression] = []  # each ahead of those inside it
        if self.flow.can_be_walked and _SEE_THE_FRAME.isdisjoint(code.co_names):
            self.statements = {s.start: s for block in self._lowest if (s := self._statement_at(block))}
            self.expressions = sorted(self._expressions(), key=lambda found: (found.start, -found.stop))

    def places(self, block: Block) -> Iterator[int]:
        place = block.place
        for _ in block.instructions:
            while type(self.items[place]) is not Instr:
                place += 1
            yield place
            place += 1

    @cached_property
    def instruction_places(self) -> list[int]:
        return [place for place, item in enumerate(self.items) if type(item) is Instr]

    def line_at(self, place: int) -> Line:
        numbers = (self.items[p].lineno for p in self.instruction_places if p >= place)
        return Line(self.filename, next(filter(None, numbers), self.code.co_firstlineno))

    def located(self, spot: Spot) -> list[tuple[Block, int]]:
        """The instructions at its positions, or on its line if it has none."""
        found = self._on_line.get(spot.line.lineno, [])
        if spot.positions is not None:
            found = [pair for pair in found if opcodes.positions_of(self._traced[pair[1]]) == spot.positions]
        return [pair for pair in found if self.items[pair[1]].has_jump() or not spot.is_iteration]

    @cached_property
    def _on_line(self) -> dict[int, list[tuple[Block, int]]]:
        found: dict[int, list[tuple[Block, int]]] = {}
        for block in self.flow.blocks:
            for place in self.places(block):
                found.setdefault(self._traced[place].lineno, []).append((block, place))
        return found

    def _note_steps(self) -> None:
        for block in self.flow.blocks:
            depth = lowest = block.depth
            for place in self.places(block) if depth >= 0 else ():
                instruction = self.items[place]
                after = depth + instruction.stack_effect(jump=False)
                low = opcodes.lowest_touched(instruction, depth, after)
                self._steps[place] = _Step(instruction, depth, after, low)
                self._lowest[block] = lowest = min(lowest, low)
                depth = after

    @cached_property
    def compared_by_identity(self) -> set[str]:
        """The variables that are operands of `is`, with no literal on the other side."""
        found: set[str | None] = set()
        for place, step in self._steps.items():
            if step.instruction.name == "IS_OP":
                earlier = [self._steps[p] for p in range(place - 1, -1, -1) if p in self._steps]
                operands = earlier[0], next(other for other in earlier if other.after < step.before)
                if all(operand.instruction.name != "LOAD_CONST" for operand in operands):
                    found |= {variable_of(operand.instruction) for operand in operands}
        return set(filter(None, found))

    def live_at(self, block: Block | None) -> set[str]:
        """With the variables that a string names, since `numexpr` and `DataFrame.query` look those up."""
        return self.flow.live[block] | self._quoted | self._read_by_super if block else set()

    @property
    def _read_by_super(self) -> set[str]:
        has_first = "super" in self.code.co_names and self.code.co_argcount > 0
        return set(self.code.co_varnames[:has_first])

    @cached_property
    def _quoted(self) -> set[str]:
        if not _LOOK_UP_VARIABLES.isdisjoint(self.code.co_names):  # The string may be made elsewhere.
            return set(self.flow.variables)
        texts = (
            i.arg for i in self.items if type(i) is Instr and i.name == "LOAD_CONST" and type(i.arg) is str
        )
        return {word for text in texts for word in re.findall(r"\w+", text)} & set(self.flow.variables)

    def _statement_at(self, start: Block) -> Statement | None:
        flow, always = self.flow, {start}
        end = flow.join(start, None)
        while end is not END and (end.depth > start.depth or end.handler is not start.handler):
            always.add(end)
            end = flow.join(end, None)

        def following(block: Block) -> list[Block]:
            ways = [*block.successors, *[block.handler] * (block.handler is not start.handler)]
            return [way for way in ways if way is not end and way is not None]

        if self._lowest[start] < start.depth or start not in flow.returning:
            return None
        blocks = reached([start], following)
        stays_above = all(self._lowest.get(block, start.depth) >= start.depth for block in blocks)
        if end is END:
            ends_well = start.depth == 0 and start.handler is None
        else:
            ends_well = end.depth == start.depth and all(
                block.ending is not Ending.RETURN for block in blocks
            )
        # A part gives back its variables only when it ends, which would be too late for a handler.
        handled = (self.live_at(start.handler) - set(flow.cells)) & set().union(*(b.stores for b in blocks))
        in_frame = any(_needs_own_frame(i) for block in blocks for i in block.instructions)
        # The gate's handler covers all of a part, though the compiler's leaves out some instructions.
        bare = (i for block in blocks if start.handler and not block.handler for i in block.instructions)
        escapes = any(not instruction.name.startswith(_CANNOT_FAIL) for instruction in bare)
        is_movable = stays_above and ends_well and not (handled or in_frame or escapes)
        return Statement(start, end, blocks, always) if is_movable else None

    def _call_at(self, place: int) -> Call | None:
        step = self._steps[place]
        if not opcodes.is_call(step.instruction):
            return None
        base, first = step.after - 1, place
        while first - 1 in self._steps and self.items[first - 1].name in opcodes.CALL_PREFIXES:
            first -= 1
        loader = next(p for p in range(first - 1, -1, -1) if p in self._steps and self._steps[p].low <= base)
        offset = opcodes.place_of_callee(self.items[loader])
        return None if offset is None else Call(first, self._steps[first].before - base - offset, loader)

    def _expressions(self) -> Iterator[Expression]:
        """Those that are no operand of plain arithmetic, which a larger expression covers as well."""
        found = [e for place in self._steps if (e := self._expression_ending_at(place))]
        for expression in found:
            outer = min(
                (e for e in found if _holds(e, expression)), key=lambda e: e.stop - e.start, default=None
            )
            beside = (
                [*self.items[outer.start : expression.start], *self.items[expression.stop : outer.stop]]
                if outer
                else []
            )
            if outer is None or any(map(opcodes.is_call, beside)):
                yield expression

    def _expression_ending_at(self, place: int) -> Expression | None:
        last = self._steps[place]
        if not last.instruction.name.startswith(_WORK) or last.low != last.after - 1:
            return None
        for start in range(place, -1, -1):
            step = self._steps.get(start)
            if (
                step is None
                or step.low < last.low
                or step.instruction.has_jump()
                or _needs_own_frame(step.instruction)
            ):
                return None
            if variable_of(step.instruction) and not step.instruction.name.startswith("LOAD_"):
                return None
            if step.before == last.low:
                return Expression(start, place + 1) if has_work(self.items[start : place + 1]) else None
        return None


def _holds(outer: Expression, inner: Expression) -> bool:
    return outer != inner and outer.start <= inner.start and inner.stop <= outer.stop
