"""Runs a function's blocks one at a time, and makes regions of the loops and branches that it meets."""

import contextlib
import functools
import types
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.bytecode.flow import Cause, Flow, Loop, NoRegion
from symtrace.capture.bytecode.opcodes import positions_of
from symtrace.capture.bytecode.splitting import END, Block, Ending
from symtrace.capture.bytecode.tracebacks import is_the_programs, line_of
from symtrace.capture.control.branches import RAISED, Raised, trace_sides
from symtrace.capture.control.catching import trace_protected
from symtrace.capture.control.changes import Heap
from symtrace.capture.control.iterations import EXIT, GOES_ON, FirstIterationDiffers, LoopRegion
from symtrace.capture.control.loops import MAX_PEELED
from symtrace.capture.control.polling import Polling, Polls, may_poll
from symtrace.capture.control.side_effects import record_error
from symtrace.capture.control.statements import BELOW, SPENT, Statements, Undecided
from symtrace.capture.proxies.iterators import Counted, Endless, counted, short_count, unrolled
from symtrace.capture.recording.plan import SEVERAL, SHORT, Goal
from symtrace.capture.state.forms import Choice, Dead, Frame
from symtrace.capture.state.loading import State
from symtrace.errors import TraceError
from symtrace.ir.program import walk
from symtrace.recorder import Line, Spot, at
from symtrace.symbolic.checking import known, negated, require
from symtrace.symbolic.scalars import Sym

_UNMERGED = "the sides of this branch on data cannot be merged: "
RESULT, _OUTCOME = ".result", ".outcome"
_STEPS_OF_A_BLOCK = 20  # about what it costs to walk one

Position = tuple[Block, Frame]
Way = Callable[[], Position]


def site_of(state: State, place: Any) -> Hashable:
    return place, *state.tracer.callers()


def items_of(state: State, loop: Loop, iterable: Any) -> Counted | None:
    """None for a `for` loop that unrolls as a matter of course."""
    plan, items = state.tracer.plan, counted(iterable)
    if items is None:
        return None
    # An endless loop unrolls like a short one, so that it meets a limit if nothing ends it.
    count = SEVERAL if type(items) is Endless else short_count(items)
    if count is None or (count and (loop in plan.short.kept or may_poll(state, loop))):
        return items
    if plan.short.note(loop, count, state.env.guard_count):
        plan.keep_short_loops()
    return None


class Walker:
    """One call's walk. It changes no frame that it is given, so that it can start from one again."""

    def __init__(
        self, state: State, flow: Flow, namespace: dict[str, Any], cells: Sequence[types.CellType]
    ) -> None:
        self._state, self._flow, self._plan = state, flow, state.tracer.plan
        self.statements = Statements(state, flow, namespace, cells)
        self._scope: Loop | None = None  # the loop whose iteration is being walked
        self._heap: Heap | None = None  # of the innermost region that this walk has opened
        self._first_birth = len(state.births)
        self._polls = Polls(state)
        self.offered: Loop | None = None  # the function unrolls this one itself, if it must

    def site(self, place: Any) -> Hashable:
        return site_of(self._state, place)

    def run(self, block: Block, frame: Frame, until: Collection[Block] = ()) -> Position:
        """Walks to one of `until`, or to END."""
        while block is not END and block not in until:
            block, frame = self._step(block, frame)
        return block, frame

    def _step(self, block: Block, frame: Frame) -> Position:
        self._state.tracer.spend_steps(_STEPS_OF_A_BLOCK)
        if block.obstacle:
            raise NoRegion(block.obstacle, block.line)
        if (name := self.statements.choice_for(block, frame)) is not None:
            return self._choose(block, frame, name)
        if (loop := self._flow.loops.get(block)) is not None and loop is not self._scope:
            may_fill = loop.filled is None or self._state.tracer.may_change_objects
            items = items_of(self._state, loop, frame[loop.base]) if loop.is_for and may_fill else None
            if items is not None or not loop.is_for:
                if (after := self._attempt_loop(loop, frame, items)) is not None:
                    return self._leave(loop, after, 0)
                cause = self._plan.causes[self.site(loop)]
                if loop is self.offered:
                    raise NoRegion(*cause)
                if loop.is_for:
                    frame = frame | {loop.base: unrolled(frame[loop.base], cause.as_reason())}
                elif cause.problem != SHORT:  # a `cond` at each test would nest without end
                    tests = (b for b in loop.blocks if not loop.blocks.issuperset(b.successors))
                    self._plan.causes.update({self.site((test, self._scope)): cause for test in tests})
        return self._catch(block, frame) if block.ending is Ending.CATCH else self._execute(block, frame, {})

    def _catch(self, block: Block, frame: Frame) -> Position:
        """Runs one statement of a `try`, and goes on to the next or to the handler."""
        protected, handler = block.successors
        if not self._state.tracer.may_change_objects:
            raise NoRegion("it has a `try`", block.line)

        def run() -> Frame:
            after, outcome = self.statements.execute(protected, frame, None)
            if any(
                after.get(name) is not frame.get(name) for name in set(self._flow.cells) - protected.stores
            ):
                raise NoRegion("a statement in a `try` changes a variable of another function", block.line)
            return after | {_OUTCOME: outcome}

        classes = self.statements.execute(block.classes, frame, None)[0][0]
        with self._watching(frame, protected.reads, block.line, self.site(self._scope)) as heap:
            after = trace_protected(self._state, classes, handler, run, frame, heap)
        raised, outcome = after.pop(RAISED), after.pop(_OUTCOME)
        below = {
            name: value for name, value in frame.items() if type(name) is not int or name < handler.depth - 2
        }
        ways: list[Way] = [
            lambda: self._go(handler, below | dict.fromkeys(range(handler.depth - 2, handler.depth))),
            lambda: self._follow(protected, heap.put(after), outcome),
        ]
        return self._branch(block, raised, [handler, protected], ways, self._join(block), frame | after)

    def _execute(self, block: Block, frame: Frame, answers: dict[Hashable, bool]) -> Position:
        try:
            after, outcome = self.statements.execute(block, frame, answers if self._may_ask(block) else None)
        except Undecided as question:
            ways = [
                functools.partial(self._execute, block, frame, answers | {question.key: a})
                for a in (True, False)
            ]
            split = functools.partial(
                self._split,
                question.condition,
                [block],
                ways,
                self._join(block),
                frame,
                block.line,
                self.site(block),
            )
            if self._state.env.region_depth:
                return split(False)
            # If it cannot be a region, the next pass asks no such question.
            merged: Position | None = self.attempt(block, lambda: split(True))
            return merged or self._plan.restart()
        except Exception as error:
            is_of_a_call = not (self.offered or self._state.env.region_depth)  # A region gives up anyway.
            if (
                is_of_a_call
                and block.handler
                and not isinstance(error, TraceError)
                and is_the_programs(error)
            ):
                raise NoRegion("it raises inside a `with` block", block.line) from None
            raise
        return self._follow(block, after, outcome)

    def _follow(self, block: Block, after: Frame, outcome: Any) -> Position:
        if self._heap is not None:
            self._heap.snapshot.replaced(block.line)
        if block.ending is Ending.RETURN:
            assert self._scope is None, "a loop is left by one of its exits"
            return END, after | {RESULT: outcome}
        self._count_iteration(block)
        self._polls.note(self._scope, block, outcome)
        if not isinstance(outcome, Sym):
            return self._go(block.successors[not outcome], after)
        ways = [functools.partial(self._go, successor, after) for successor in block.successors]
        return self._branch(block, outcome, block.successors, ways, self._join(block), after)

    def _may_ask(self, block: Block) -> bool:
        """Whether a condition in the middle of this block may split it."""
        if self._state.env.region_depth:
            return True
        return self._plan.goal is not Goal.GUARDS and self.site(block) not in self._plan.causes

    def _count_iteration(self, block: Block) -> None:
        head = block.target
        if head is not None and head.place <= block.place and not (self._scope and head is self._scope.head):
            spot = Spot(block.line, positions_of(block.instructions[-1]))
            self._state.tracer.spend_iteration(self._flow, block.place, lambda: spot)

    def _join(self, block: Block, beyond: Collection[Block] = ()) -> Block:
        return self._flow.join(block, self._scope, beyond)

    def _go(self, block: Block, frame: Frame) -> Position:
        """Follows an edge, which may end the iteration."""
        scope = self._scope
        if scope is None or (block is not scope.head and block not in scope.exits):
            return block, frame
        ends = {GOES_ON: block is scope.head, EXIT: 0 if block is scope.head else scope.exits.index(block)}
        return END, self._live_at(block, frame, scope.base) | ends

    def _live_at(self, block: Block, frame: Frame, depth: int) -> Frame:
        live = self._flow.live[block]
        return {
            name: value if type(name) is not str or name in live or type(value) is Dead else Dead(value)
            for name, value in frame.items()
            if (name < depth if type(name) is int else name not in (GOES_ON, EXIT))
        }

    # Branches.

    def _branch(
        self,
        place: Any,
        condition: Any,
        targets: Sequence[Block],
        ways: Sequence[Way],
        join: Block,
        frame: Frame,
    ) -> Position:
        """A `cond` if that can be, and otherwise a guard."""
        line = targets[0].line if type(place) is not Block else place.line
        for way, holds in enumerate((condition, negated(condition))):
            if known(holds):
                return ways[way]()
        env, place = self._state.env, (place, self._scope)
        is_on_data = self._plan.goal is not Goal.GUARDS and env.is_run_time(condition.expr)
        raising = [target not in self._flow.returning for target in targets]
        if is_on_data or ((env.region_depth or self.offered) and not any(raising)):
            site = self.site(place)
            merged = self.attempt(
                place, lambda: self._split(condition, targets, ways, join, frame, line, site, is_on_data)
            )
            if merged is not None:
                return merged  # type: ignore[no-any-return]
        if any(raising):
            with at(line):
                stays = require(condition if raising[1] else negated(condition))
            return ways[stays != raising[1]]()
        if (cause := self._plan.causes.get(self.site(place))) is not None:
            if env.region_depth and env.computed_hint(condition.expr) is None:
                raise NoRegion(*cause)
            with at(line):
                if is_on_data:
                    env.refuse_if_forward(_UNMERGED + cause.problem.removeprefix(_UNMERGED))
        with at(line):
            way = not condition
        return ways[way]()

    def _split(
        self,
        condition: Any,
        starts: Sequence[Block],
        ways: Sequence[Way],
        join: Block,
        frame: Frame,
        line: Line,
        site: Hashable,
        may_raise: bool,
    ) -> Position:
        state, plan = self._state, self._plan

        def side(way: Way) -> Frame:
            if not plan.note_side({line, *state.tracer.callers()}, state.env.region_depth):
                raise NoRegion("it has too many ways through it", line)
            plan.branch_depth += may_raise
            try:
                block, after = self.run(*way(), until=[join])
            except Exception as error:
                if not (may_raise and record_error(state, error)):
                    raise
                return Raised(frame)
            finally:
                plan.branch_depth -= may_raise
            if block is not join:
                raise NoRegion("the sides of a branch do not meet", line)
            if join is not END:
                return self._live_at(join, after, join.depth)
            return dict(after) if self._scope else self._live_at(END, after, 0) | {RESULT: after[RESULT]}

        with self._watching(frame, self._flow.read_between(starts, join, self._scope), line, site) as heap:
            return join, trace_sides(state, condition, [functools.partial(side, way) for way in ways], heap)

    def _choose(self, block: Block, frame: Frame, name: Any) -> Position:
        """Runs the block once for each form that one of its variables can have."""
        (holds, first), *others = frame[name].options
        values = first, others[0][1] if len(others) == 1 else Choice(others)
        ways = [functools.partial(self._step, block, frame | {name: value}) for value in values]
        if first is UNBOUND or values[1] is UNBOUND:
            with at(block.line):
                is_bound = require(negated(holds) if first is UNBOUND else holds)
            return ways[is_bound == (first is UNBOUND)]()
        loop = self._flow.loops.get(block)
        join = self._join(block, loop.blocks if loop and loop is not self._scope else ())
        return self._branch((block, name), holds, [block, block], ways, join, frame)

    # Loops.

    def _attempt_loop(self, loop: Loop, frame: Frame, items: Counted | None) -> Any:
        make = functools.partial(self._loop, loop, frame, items)
        if self.offered or self._state.env.region_depth:
            return self.attempt(loop, make)
        if (after := self.attempt(loop, lambda: self.outermost(loop, make))) is None:
            self._plan.restart_if_early()
            self.note_unrolled(loop)
        return after

    def outermost(self, loop: Loop, make: Callable[[], Any]) -> Any:
        """`make()`, with the checks on all that is traced from a loop at which regions begin."""
        state, tracer = self._state, self._state.tracer
        state.env.hold_back_guards()
        first, protected = len(tracer.open_nodes), tracer.last_protected
        try:
            made = make()
        finally:  # the example may fail one of these guards before the walk has ended
            bodies = (body for outer in tracer.open_nodes[first:] for body in outer.regions)
            inner = list(walk(node for body in bodies for node in body.nodes))
            self._plan.made.setdefault(self.site(loop), []).extend(node.guard for node in inner if node.guard)
        if tracer.last_protected is not None and tracer.last_protected is not protected:
            raise NoRegion("an error in it may be handled", tracer.last_protected[1])
        for node in inner:
            if any(not tracer.read_only_inputs.isdisjoint(value.buffers) for value in node.writes):
                raise NoRegion("it may write to a read-only array", node.line)
        return made

    def note_unrolled(self, loop: Loop) -> None:
        cause, env = self._plan.causes[self.site(loop)], self._state.env
        if cause.problem != SHORT:
            env.culprits[cause.as_reason()] = cause.line
            self._plan.unrolled |= {block.line: cause for block in (loop.head, *loop.blocks)}
        if not loop.is_for and cause.problem != SHORT:
            env.unrolled_lines[loop.start.line] = cause.as_reason()
        elif not loop.is_for and self._plan.short.note(loop, SEVERAL, env.guard_count):
            self._plan.keep_short_loops()

    def _loop(self, loop: Loop, frame: Frame, items: Counted | None) -> Frame:
        """The variables after the loop, with the number of the exit that it takes."""
        frame = self._live_at(loop.head, frame, loop.base)
        with self._watching_loop(loop, frame):
            runs = True if items is None else items.has(items.start)
            after = self._iterations(loop, frame | {GOES_ON: runs, EXIT: 0}, items, 0)
        if loop.is_left_in_mid_statement:
            raise NoRegion("it is left in the middle of a statement", loop.head.line)
        if items is not None:
            cause = Cause("its iterator is used again", loop.head.line)
            items.spend(functools.partial(self._plan.give_up, self.site(loop), cause))
        return after

    def _iterations(self, loop: Loop, frame: Frame, items: Counted | None, peeled: int) -> Frame:
        if known(negated(frame[GOES_ON])):
            return frame
        with self._watching_loop(loop, frame) as heap:
            region = LoopRegion(self._state, self._flow, loop, dict(frame), items, heap)
            key = self.site(loop), region.signature(), peeled
            if key not in self._plan.peeled or peeled >= MAX_PEELED:
                self._plan.nesting += 1
                try:
                    iteration = functools.partial(self._iteration, loop)
                    expected = self._plan.expected.setdefault(key, {})
                    after = region.trace(iteration, MAX_PEELED - peeled, self._plan.nesting, expected)
                    self._polls.check(loop)
                    return after
                except NoRegion as refused:
                    if refused.cause == (SHORT, loop.head.line):
                        self._polls.check(loop)
                    raise
                except FirstIterationDiffers as differs:
                    self._plan.peeled[key] = differs.names
                finally:
                    self._plan.nesting -= 1
        return self._peel(loop, frame, items, peeled, self._plan.peeled[key])

    def _peel(self, loop: Loop, frame: Frame, items: Counted | None, peeled: int, names: list[Any]) -> Frame:
        line, runs = loop.head.line, frame[GOES_ON]
        live = {name for block in loop.exits for name in self._flow.live[block]}

        def kept(after: Frame) -> Frame:
            return {n: v for n, v in after.items() if type(n) is int or n in live or n == EXIT}

        def iterations() -> Frame:
            with at(line):
                item = items and items.item(items.start)
            after, rest = self._iteration(loop, frame, item), items and items.rest()
            if rest is not None:
                after[GOES_ON] = after[GOES_ON] & rest.has(rest.start)
            return kept(self._iterations(loop, after, rest, peeled + 1))

        # If the type of a result hangs on whether there is an iteration, the inputs had best settle that.
        is_of_inputs = (
            isinstance(runs, Sym) and runs.has_hint() and not self._state.env.is_run_time(runs.expr)
        )
        matters = live.intersection(names) or tuple in map(type, names) or self._plan.grown
        if known(runs) or (is_of_inputs and matters):
            with at(line):
                entered = known(runs) or runs.pin(
                    "loop count: a type depends on whether there is an iteration"
                )
            return iterations() if entered else frame
        with self._watching_loop(loop, frame) as heap:
            return trace_sides(self._state, runs, [iterations, lambda: kept(frame)], heap)

    def _iteration(self, loop: Loop, frame: Frame, item: Any) -> Frame:
        outer, self._scope = self._scope, loop
        self._polls.begin_iteration(loop)
        try:
            if loop.is_for:
                frame = frame | dict.fromkeys(range(loop.base, loop.head.depth)) | {loop.head.depth: item}
                return self.run(*self._go(loop.head.successors[0], frame))[1]
            return self.run(loop.head, frame)[1]
        finally:
            self._scope = outer

    def _leave(self, loop: Loop, frame: Frame, number: int) -> Position:
        """Takes whichever exit the loop has chosen, of those from `number` on."""
        target, *others = loop.exits[number:]
        popped = dict.fromkeys(range(loop.base, target.depth), SPENT)
        take = functools.partial(self._go, target, frame | popped)
        if not others:
            return take()
        ways = [take, functools.partial(self._leave, loop, frame, number + 1)]
        join = self._join(loop.head, loop.blocks)
        return self._branch((loop, number), frame[EXIT] == number, [target, *others], ways, join, frame)

    # Attempts.

    def _watching_loop(self, loop: Loop, frame: Frame) -> contextlib.AbstractContextManager[Heap]:
        names = {name for block in loop.blocks for name in block.reads}
        return self._watching(frame, names, loop.head.line, self.site(loop))

    @contextlib.contextmanager
    def _watching(self, frame: Frame, names: Collection[str], line: Line, site: Hashable) -> Iterator[Heap]:
        """Around a region that reads these variables. It gives up on `site` if its stores do not merge."""
        state, plan = self._state, self._plan

        def give_up() -> NoReturn:
            if site in plan.causes:
                raise NoRegion(*plan.causes[site])
            plan.give_up(site, Cause("what it stores is read later", line))
            plan.restart()

        used = [value for name, value in frame.items() if type(name) is int or name in names]
        snapshot = self.statements.snapshot(used, frame)
        if snapshot.hidden:
            raise NoRegion(f"it can reach a {snapshot.hidden}, which may change", line)
        heap = Heap(state, snapshot, line, give_up)
        heap.surroundings = self.statements.surroundings(frame)
        if any(value is BELOW for value in frame.values()):
            heap.oldest = self._first_birth
        outer, self._heap = self._heap, heap
        state.snapshots.append(snapshot)
        try:
            yield heap
        except BaseException:
            snapshot.restore()
            raise
        finally:
            self._heap = outer
            state.snapshots.pop()

    def attempt(self, place: Any, make: Callable[[], Any]) -> Any:
        """`make()`, or None if this place is not to be a region."""
        tracer, site = self._state.tracer, self.site(place)
        if site in self._plan.causes:
            return None
        if not (self.offered or tracer.env.region_depth):
            self._plan.begin_nest()
        before = tracer.refusal, tracer.env.unanswered, tracer.errstate, list(tracer.with_blocks)
        try:
            with np.errstate():
                made = make()
            for error, earlier in zip((tracer.refusal, tracer.env.unanswered), before, strict=False):
                if error is not None and error is not earlier:
                    raise error
            return made
        except NoRegion as refused:
            cause = refused.cause
        except BaseException as error:
            if not is_the_programs(error) or type(error) is Polling:
                raise
            cause = Cause(_problem(error), line_of(error))
        if self._plan.has_found_lists:  # which may be all that went wrong
            self._plan.restart()
        tracer.refusal, tracer.env.unanswered, tracer.errstate, tracer.with_blocks = before
        self._plan.give_up(site, cause)
        return None


def _problem(error: BaseException) -> str:
    if not isinstance(error, TraceError):
        return f"it may raise {type(error).__name__}"
    return str(error).partition("\n")[0].rstrip(".:").replace("a branch or loop body", "it")
