"""Counts what one pass of a trace spends, so that a loop that runs away ends in a LimitError."""

import operator
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import NamedTuple, NoReturn

import numpy as np

from symtrace import limits
from symtrace.capture.bytecode.flow import Cause
from symtrace.capture.recording.loop_remedies import loop_remedy
from symtrace.errors import LimitError
from symtrace.recorder import Line, Spot, at, refuse, spots
from symtrace.symbolic.facts import Patience

_EFFORT_OF_A_PASS, _BYTES_OF_AN_EFFORT = 100, 16
_ELEMENTS_OF_A_RUN = 2000  # NumPy takes about as long for them as for one more operation


class Iteration(NamedTuple):
    """A loop in one call of its function, by the place of its jump back."""

    depth: int
    call: object
    code: object
    place: int

    def has_ended_by(self, other: "Iteration") -> bool:
        return self.depth > other.depth or (self[:3] == other[:3] and self.place < other.place)


class Overrun(BaseException):
    """Stops a loop that the evaluator is running. No handler in the graph may catch it."""


class Effort:
    """What one call of a jitted function has spent on tracing, over all its parts and their passes."""

    def __init__(self) -> None:
        self.spent = 0
        self._met: set[tuple[str, int]] = set()

    def meet(self, code: CodeType) -> None:
        """A function is instrumented once. That counts even if it is cached, so that results repeat."""
        if (key := (code.co_filename, code.co_firstlineno)) not in self._met:
            self._met.add(key)
            self.spent += len(code.co_code) // _BYTES_OF_AN_EFFORT

    def check_restart(self) -> None:
        if self.spent > limits.MAX_EFFORT_OF_PASSES:
            limits.exceeded("the trace starts again too often", "Put st.jit on smaller functions.")

    @property
    def is_used_up(self) -> bool:
        return self.spent > limits.MAX_EFFORT

    @property
    def visits_to_wait(self) -> int:
        """Before a part is traced. It doubles with each allowance overspent, so a long call still gains."""
        over = self.spent - limits.MAX_EFFORT
        return limits.VISITS_TO_WAIT << (over // limits.LEAST_ALLOWANCE) if over > 0 else 0

    @property
    def allowance(self) -> int:
        """For the next pass."""
        return max(limits.MAX_EFFORT - self.spent, limits.LEAST_ALLOWANCE)


class _Unrolled(NamedTuple):
    """A loop as of its latest jump back."""

    iterations: int  # that have added to the graph
    left: int  # of all that an iteration can add
    first_nodes: int  # how many were left after the first iteration
    effort: int


class Budget:
    """Each count is of what is left."""

    def __init__(self, allowance: int | None = None) -> None:
        """With an `allowance` of effort it is tight: far below the limits."""
        self.nodes, self.steps = limits.MAX_NODES, limits.MAX_STEPS
        self.scalar_operations, self.guards = limits.MAX_SCALAR_OPERATIONS, limits.MAX_GUARDS
        self.inputs = limits.MAX_INPUTS
        self.is_tight, self._allowance = allowance is not None, allowance or 0
        for name, count in limits.BUDGET.items() if self.is_tight else ():
            setattr(self, name, min(count, getattr(self, name)))
        self._start = self._counts()
        self.error: LimitError | None = None  # final: a pass with fewer regions would spend no less
        self.patience = Patience()
        self.extra = 0  # calls of output rules, and nodes that the evaluator ran
        self.slowness = 1  # more once the watch has hooked every call that the tracer makes
        self._run = 0  # operations that the evaluator has run in loops
        self._loops: dict[Iteration, _Unrolled] = {}

    def _counts(self) -> tuple[int, ...]:
        return self.nodes, self.guards, self.scalar_operations, self.inputs, self.steps

    @property
    def effort(self) -> int:
        """All that has been spent, with each kind of work weighted by what it takes against one node."""
        nodes, guards, operations, inputs, steps = map(operator.sub, self._start, self._counts())
        operations += nodes * limits.SCALAR_OPERATIONS_PER_NODE
        steps += nodes * limits.STEPS_PER_NODE
        counted: int = nodes + guards + inputs + operations // 3 + steps // 12 + self._run // 50
        return _EFFORT_OF_A_PASS + self.slowness * (counted + self.extra + self.patience.searched // 8)

    def spend_iteration(
        self, iteration: Iteration, spot: Callable[[], Spot], causes: Mapping[Line, Cause]
    ) -> None:
        """For a loop that unrolls. It ends an iteration early, to blame the loop and no line in it."""
        if not self.is_tight:
            return
        for inner in [other for other in self._loops if other.has_ended_by(iteration)]:
            del self._loops[inner]
        left, effort = self.nodes + self.guards + self.scalar_operations + self.inputs, self.effort
        last = self._loops.get(iteration) or _Unrolled(0, 0, self.nodes, effort)
        self._loops[iteration] = _Unrolled(
            last.iterations + (left != last.left), left, last.first_nodes, effort
        )
        are_long = last.first_nodes - self.nodes >= last.iterations * limits.LONG_ITERATION
        if last.iterations >= (
            most := limits.MAX_LONG_ITERATIONS if are_long else limits.MAX_UNROLLED_ITERATIONS
        ):
            problem = f"would unroll for more than {most} iterations"
        elif effort + (effort - last.effort) > self._allowance:
            problem = "would take longer to unroll than it is likely to save"
        else:
            return
        here = spot()
        outer = [other for other in spots() if other.function != here.function]
        where = [*outer, here._replace(is_iteration=True)]
        if (cause := causes.get(here.line)) is None:
            remedy = "Loop over a range or an array, and keep in it only arrays, numbers and lists of them."
            self._give_up(f"this loop {problem}", remedy, where)
        with at(cause.line):
            problem = f"the loop at {here.line} {problem}, because {cause.problem}"
            self._give_up(problem, loop_remedy(cause.problem), where)

    def spend_node(self) -> None:
        self.steps += limits.STEPS_PER_NODE
        self.scalar_operations += limits.SCALAR_OPERATIONS_PER_NODE
        self.nodes -= 1
        if self.nodes < 0 or (self.is_tight and self.effort > self._allowance):
            self.overspent()

    def spend_run(self, *operands: object) -> None:
        """Ahead of an operation that the evaluator runs in a loop, and that the replay will run again."""
        self._run += 1 + sum(a.size for a in operands if type(a) is np.ndarray) // _ELEMENTS_OF_A_RUN
        if self._run > limits.MAX_OPERATIONS_RUN:
            raise Overrun

    def overrun(self) -> NoReturn:
        self._give_up(
            "tracing this takes a value that a long loop computes, so that loop would run twice",
            "To trace it all the same, pass fallback=False.",
        )

    def overspent(self) -> NoReturn:
        """Call it once a count is negative."""
        remedy = "Keep a long loop in the graph with st.fori_loop or st.while_loop, or trace its body alone."
        if self.is_tight:
            problem = "would take longer than it is likely to save"
            remedy = "To trace it all the same, pass fallback=False."
        elif self.inputs < 0:
            problem = f"reads more than {limits.MAX_INPUTS:,} values and sizes from outside"
            remedy = "Stack many arrays or numbers into one array, or trace the function for one of them."
        elif self.nodes < 0:
            problem = f"has more than {limits.MAX_NODES:,} nodes"
        elif self.guards < 0:
            problem = f"has more than {limits.MAX_GUARDS:,} guards on branches and values"
        elif self.scalar_operations < 0:
            problem = f"has more than {limits.MAX_SCALAR_OPERATIONS:,} operations on symbolic numbers"
        else:
            problem = f"takes more than {limits.MAX_STEPS:,} steps of Python"
            remedy = "If a loop here never ends, fix that. Do long work on plain values before the call."
        self._give_up(f"the trace {problem}", remedy)

    def _give_up(self, problem: str, remedy: str, where: Sequence[Spot] | None = None) -> NoReturn:
        try:
            refuse(problem, remedy, LimitError, where)
        except LimitError as error:
            self.error = self.error or error
            raise
