"""Runs one block on the variables of a walk."""

import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from symtrace.capture.loops.blocks import UNBOUND, compiled
from symtrace.capture.loops.changes import Snapshot
from symtrace.capture.loops.flow import Block, Ending, Flow
from symtrace.capture.loops.plan import NoRegion
from symtrace.capture.loops.values import Choice, Dead, Frame
from symtrace.capture.outside import ABSENT
from symtrace.capture.state import State
from symtrace.capture.variables import cell_contents
from symtrace.frontend.iterators import is_plain_iterator
from symtrace.ir.program import walk
from symtrace.recorder import at
from symtrace.symbolic.expressions import Expr
from symtrace.symbolic.operations import negate
from symtrace.symbolic.scalars import wrap

_MAX_ANSWERS = 6  # each one doubles how often the statement is traced
BELOW: Any = Dead(None)  # on a walk's stack, for what the function had there before the loop


class Undecided(BaseException):
    """Code that is not walked, such as `max`, needs a condition that differs from turn to turn."""

    def __init__(self, condition: Any) -> None:
        self.condition = condition


@dataclass(eq=False)
class Cursor:
    """The iterator of a loop that unrolls inside a walk. Only one way may take its next item."""

    iterator: Iterator[Any]
    depth: int  # of regions, where it was made
    is_used: bool = False


class Statements:
    def __init__(
        self, state: State, flow: Flow, namespace: dict[str, Any], cells: Sequence[types.CellType]
    ) -> None:
        self._state, self._flow, self._namespace, self._closure = state, flow, namespace, tuple(cells)
        # A frame holds the values of the function's own cells, which get them only while a block runs.
        self._cells = dict(zip(flow.cells, cells, strict=False))

    def snapshot(self, roots: Iterable[Any], frame: Frame) -> Snapshot:
        roots = [*roots, *self._closure, *(frame.get(name) for name in self._cells)]
        return Snapshot(
            self._state, [root for root in roots if type(root) is not Cursor], self._cells.values()
        )

    def choice_for(self, block: Block, frame: Frame) -> Any:
        """A variable or place on the stack whose form must be known to run the block."""
        if block.ending is Ending.ITERATE:
            return None
        names = [*range(block.depth), *sorted(compiled(self._flow, block).needs)]
        return next((name for name in names if type(frame.get(name)) is Choice), None)

    def fill_cells(self, frame: Frame) -> None:
        for name, cell in self._cells.items():
            cell.cell_contents = value = frame.get(name, UNBOUND)
            if value is UNBOUND or type(value) is Dead:
                del cell.cell_contents

    def execute(self, block: Block, frame: Frame, answers: Sequence[bool]) -> tuple[Frame, Any]:
        """The variables afterwards, and what the block returns, or whether it goes to its first successor.

        `answers` are for the first conditions in it that cannot be decided.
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
        after = {name: value for name, value in frame.items() if type(name) is not int}
        after.update(enumerate(stack))
        after.update(zip(stored, results[len(stack) :], strict=True))
        after |= dict.fromkeys(block.stores & self._cells.keys(), UNBOUND) | self._read_cells()
        if block.ending is Ending.NEXT:
            return after, True
        top = after.pop(len(stack) - 1)
        return after, top is None if block.ending is Ending.IS_NONE else top

    def _call(self, function: Any, args: list[Any], frame: Frame, answers: Sequence[bool]) -> Any:
        """A statement can be run again for each answer if it has so far only computed."""
        tracer, env = self._state.tracer, self._state.env
        depth, first, errstate, remaining = (
            env.region_depth,
            len(tracer.open_nodes),
            tracer.errstate,
            [*answers],
        )
        before = self.snapshot(args, frame)

        def answer(condition: Expr) -> bool | None:
            if env.region_depth != depth:
                return None
            if remaining:
                holds = remaining.pop(0)
                env.assume(condition if holds else negate(condition))
                return holds
            if len(answers) >= _MAX_ANSWERS or tracer.errstate is not errstate or tracer.handler():
                return None
            if before.hidden or before.changed():
                return None
            if any(
                node.writes or node.op.effect or node.op.custom for node in walk(tracer.open_nodes[first:])
            ):
                return None
            raise Undecided(wrap(condition, env))

        outer, env.answer = env.answer, answer if depth else None
        try:
            return function(*args)
        finally:
            env.answer = outer

    def _advance(self, block: Block, frame: Frame) -> tuple[Frame, bool]:
        top, depth = block.depth - 1, self._state.env.region_depth
        cursor = frame[top] if type(frame[top]) is Cursor else Cursor(frame[top], depth)
        if cursor.is_used or (cursor.depth != depth and not is_plain_iterator(cursor.iterator)):
            raise NoRegion("a branch decides how far an iterator goes", block.line)
        cursor.is_used = True
        self.fill_cells(frame)
        if is_plain_iterator(cursor.iterator):
            with at(block.line):
                item = next(cursor.iterator, ABSENT)
        else:
            item = next(cursor.iterator, ABSENT)
        after = frame | self._read_cells()
        if item is ABSENT:
            return after | dict.fromkeys(range(top, block.successors[1].depth)), False
        return after | {top: Cursor(cursor.iterator, cursor.depth), top + 1: item}, True

    def _read_cells(self) -> Frame:
        return {
            name: value for name, cell in self._cells.items() if (value := cell_contents(cell)) is not ABSENT
        }
