"""Runs one block on the variables of a walk."""

import contextlib
import gc
import sys
import types
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace.capture.bytecode.blocks import UNBOUND, cell_contents, compiled
from symtrace.capture.bytecode.flow import Flow, NoRegion
from symtrace.capture.bytecode.splitting import Block, Ending, variable_of
from symtrace.capture.control.changes import Snapshot
from symtrace.capture.proxies.iterators import is_plain_iterator
from symtrace.capture.recording.folding import Constants
from symtrace.capture.state.forms import Choice, Dead, Frame
from symtrace.capture.state.loading import State
from symtrace.capture.state.outside import ABSENT
from symtrace.cpython import ITERATOR_SLOTS
from symtrace.ir.program import QUIET, Node, Value
from symtrace.recorder import at
from symtrace.symbolic.expressions import Expr, is_expr
from symtrace.symbolic.operations import negate
from symtrace.symbolic.scalars import wrap

_MAX_ANSWERS = 6  # each one doubles how often the statement is traced
BELOW: Any = Dead(None)  # on a walk's stack, for what the function had there before the loop
SPENT: Any = Dead(None)  # and for what a loop's region had there, which the code after it may only discard


class Undecided(BaseException):
    """Code that is not walked, such as `max`, needs a condition that differs from iteration to iteration."""

    def __init__(self, condition: Any, key: Hashable) -> None:
        self.condition, self.key = condition, key


def _question(
    condition: Expr, nodes: Sequence[Node], constants: Constants, recipes: dict[Hashable, int]
) -> Hashable:
    """The same at each run of a statement, though what its `nodes` have made is new.

    That is named by how it is made, since runs differ in what they fold and in the symbols that they reuse.
    `recipes` numbers those ways, so that a name does not nest.
    """
    names: dict[Any, Hashable] = {}
    fixed: set[Value] = set()  # made of constants alone
    counts: Counter[Hashable] = Counter()

    def name(item: Any) -> Hashable:
        if type(item) is not Value and not is_expr(item):
            return None if isinstance(item, np.ndarray) else repr(item)
        parts = getattr(item, "args", ())
        return (type(item), *map(name, parts)) if parts else names.get(item, item)

    def is_fixed(item: Any) -> bool:
        return item in fixed or constants.holds(item) if type(item) is Value else isinstance(item, np.generic)

    for node in nodes:
        operands = [item for item in node.operands() if not is_fixed(item)]
        if not any(type(item) is Value or is_expr(item) for item in operands):
            operands = node.operands()
            fixed.update(node.defines())
        recipe = recipes.setdefault((node.op, *map(name, operands)), len(recipes))
        counts[recipe] += 1
        names |= {made: (recipe, counts[recipe], place) for place, made in enumerate(node.defines())}
    return name(condition)


@dataclass(eq=False)
class Cursor:
    """The iterator of a loop that unrolls inside a walk. Only one way may take its next item."""

    iterator: Iterator[Any]
    depth: int  # of regions, where it was made
    is_used: bool = False


def _only_moves_the_top(block: Block) -> bool:
    first, *rest = block.instructions
    if first.name == "STORE_FAST":
        return all(variable_of(instruction) != first.arg for instruction in rest)
    return first.name in ("POP_TOP", "RETURN_VALUE")


def only_packs(block: Block) -> bool:
    """Whether it returns a tuple of plain variables, which need not have one form each for that."""
    *loads, last = [instruction.name for instruction in block.instructions[:-1]] or [""]
    return last == "BUILD_TUPLE" and not block.depth and all(name.startswith("LOAD_FAST") for name in loads)


class Statements:
    def __init__(
        self, state: State, flow: Flow, namespace: dict[str, Any], cells: Sequence[types.CellType]
    ) -> None:
        self._state, self._flow, self._namespace, self._closure = state, flow, namespace, tuple(cells)
        self.packing: Block | None = None  # the one whose result leaves the trace, if it `only_packs`
        self._recipes: dict[Hashable, int] = {}
        # A frame holds the values of the function's own cells, which get them only while a block runs.
        self._cells = dict(zip(flow.cells, cells, strict=False))

    def snapshot(self, roots: Iterable[Any], frame: Frame) -> Snapshot:
        roots = [*roots, *self._closure, *(frame.get(name) for name in self._cells)]
        return Snapshot(
            self._state, [root for root in roots if type(root) is not Cursor], self._cells.values()
        )

    def surroundings(self, frame: Frame) -> list[Any]:
        """What may hold an object besides the variables: closure variables, and loops that unroll."""
        iterators = [value.iterator for value in frame.values() if type(value) is Cursor]
        return [*self._closure[len(self._cells) :], *gc.get_referents(*iterators)]

    def choice_for(self, block: Block, frame: Frame) -> Any:
        """A variable or place on the stack whose form must be known to run the block."""
        if block.ending is Ending.ITERATE or block is self.packing:
            return None
        block = block.successors[0] if block.ending is Ending.CATCH else block
        names = [*range(block.depth - _only_moves_the_top(block)), *sorted(compiled(self._flow, block).needs)]
        return next((name for name in names if type(frame.get(name)) is Choice), None)

    def fill_cells(self, frame: Frame) -> None:
        for name, cell in self._cells.items():
            cell.cell_contents = value = frame.get(name, UNBOUND)
            if value is UNBOUND or type(value) is Dead:
                del cell.cell_contents

    def execute(self, block: Block, frame: Frame, answers: dict[Hashable, bool] | None) -> tuple[Frame, Any]:
        """The variables afterwards, and what the block returns, or whether it goes to its first successor.

        `answers` are for conditions in it that cannot be decided. With None, it may ask for none.
        """
        if block.ending is Ending.ITERATE:
            return self._advance(block, frame)
        code, given, stored, needs = compiled(self._flow, block)
        for name in needs:
            if frame.get(name, UNBOUND) is UNBOUND or type(frame[name]) is Dead:
                raise NoRegion(f"`{name}` may have no value", block.line)
        args = [frame.get(name, UNBOUND) for name in (*range(block.depth), *given)]
        self.fill_cells(frame)
        results = self._call(
            types.FunctionType(code, self._namespace, closure=self._closure), args, frame, answers
        )
        stack = results[: len(results) - len(stored)]
        used = results[len(stack) - (block.ending is not Ending.NEXT) :]
        assert not any(value is SPENT for value in used), "the code after a loop uses its stack"
        after = {name: value for name, value in frame.items() if type(name) is not int}
        after.update(enumerate(stack))
        after.update(zip(stored, results[len(stack) :], strict=True))
        after |= dict.fromkeys(block.stores & self._cells.keys(), UNBOUND) | self._read_cells(frame)
        if block.ending is Ending.NEXT:
            return after, True
        top = after.pop(len(stack) - 1)
        assert type(top) is not Choice or block.ending is Ending.RETURN, (
            "a value is tested before it is chosen"
        )
        return after, top is None if block.ending is Ending.IS_NONE else top

    def _call(
        self, function: Any, args: list[Any], frame: Frame, answers: dict[Hashable, bool] | None
    ) -> Any:
        """A statement can be run again for each answer, if it has so far only computed."""
        tracer, env = self._state.tracer, self._state.env
        depth, errstate = env.region_depth, tracer.errstate
        first_node = len(tracer.open_nodes)
        before = self.snapshot(args, frame)

        def answer(condition: Expr) -> bool | None:
            nodes = tracer.open_nodes[first_node:]
            if answers is None or env.region_depth != depth or any(node.regions for node in nodes):
                return None
            if (key := _question(condition, nodes, tracer.constants, self._recipes)) in answers:
                env.assume(condition if answers[key] else negate(condition))
                for node in nodes:  # They have run, and warned, ahead of the branch.
                    node.errstate = QUIET
                return answers[key]
            if isinstance(sys.exception(), GeneratorExit):  # A dropped generator would swallow the question.
                return None
            if len(answers) >= _MAX_ANSWERS or tracer.errstate is not errstate or tracer.handler():
                return None
            if (
                before.hidden
                or before.changed()
                or any(n.writes or (n.op.effect and not n.op.observes) or n.op.custom for n in nodes)
            ):
                return None
            raise Undecided(wrap(condition, env), key)

        outer, env.answer = env.answer, answer
        try:
            return function(*args)
        finally:
            env.answer, tracer.plan.takes_choice = outer, None

    def _advance(self, block: Block, frame: Frame) -> tuple[Frame, bool]:
        env = self._state.env
        top, depth = block.depth - ITERATOR_SLOTS, env.region_depth
        if frame[top] is BELOW:
            raise NoRegion("it is left for an outer loop that unrolls", block.line)
        cursor = frame[top] if type(frame[top]) is Cursor else Cursor(frame[top], depth)
        if cursor.is_used or (cursor.depth != depth and not self._is_private(cursor, frame)):
            raise NoRegion("a branch decides how far an iterator goes", block.line)
        cursor.is_used = True
        self.fill_cells(frame)
        outer, is_plain = env.answer, is_plain_iterator(cursor.iterator)
        env.answer = outer if is_plain else None  # A generator cannot be run again for each answer.
        try:
            with at(block.line) if is_plain else contextlib.nullcontext():
                item = next(cursor.iterator, ABSENT)
        finally:
            env.answer = outer
        after = frame | self._read_cells(frame)
        if item is ABSENT:
            return after | dict.fromkeys(range(top, block.successors[1].depth)), False
        return after | {top: Cursor(cursor.iterator, cursor.depth), block.depth: item}, True

    def _is_private(self, cursor: Cursor, frame: Frame) -> bool:
        """Whether nothing but its loop could tell how far it has gone, as a variable that holds it could."""
        held = (v.value if type(v) is Dead else v for name, v in frame.items() if type(name) is str)
        return is_plain_iterator(cursor.iterator) and not self.snapshot(held, frame).hidden

    def _read_cells(self, before: Frame) -> Frame:
        """A cell is empty if its value is dead, or if some function has deleted it."""
        found = {name: cell_contents(cell) for name, cell in self._cells.items()}
        return {
            name: value
            for name, value in found.items()
            if value is not UNBOUND or type(before.get(name)) is not Dead
        }
