"""Counts what one pass of a trace spends, so that a loop that runs away ends in a LimitError."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from symtrace import limits
from symtrace.errors import LimitError
from symtrace.recorder import Spot, refuse, spots


class Turn(NamedTuple):
    """A loop in one call of its function, by the place of its jump back."""

    depth: int
    call: object
    code: object
    place: int

    def has_ended_by(self, other: "Turn") -> bool:
        return self.depth > other.depth or (self[:3] == other[:3] and self.place < other.place)


class Budget:
    """Each count is of what is left."""

    __slots__ = ("_is_tight", "_turns", "error", "guards", "inputs", "nodes", "scalar_operations", "steps")

    def __init__(self, is_tight: bool = False) -> None:
        """A tight one is far below the limits."""
        self.nodes, self.steps = limits.MAX_NODES, limits.MAX_STEPS
        self.scalar_operations, self.guards = limits.MAX_SCALAR_OPERATIONS, limits.MAX_GUARDS
        self.inputs = limits.MAX_INPUTS
        for name, count in limits.BUDGET.items() if is_tight else ():
            setattr(self, name, min(count, getattr(self, name)))
        self.error: LimitError | None = None  # final: a pass with fewer regions would spend no less
        self._is_tight = is_tight
        self._turns: dict[Turn, tuple[int, int]] = {}  # how many have added to the graph, and what was left

    def spend_turn(self, turn: Turn, spot: Callable[[], Spot]) -> None:
        """For a loop that unrolls."""
        if not self._is_tight:
            return
        for inner in [other for other in self._turns if other.has_ended_by(turn)]:
            del self._turns[inner]
        left = self.nodes + self.guards + self.scalar_operations + self.inputs
        count, before = self._turns.get(turn, (0, 0))
        self._turns[turn] = count + (left != before), left
        if count >= limits.MAX_UNROLLED_TURNS:
            here = spot()
            outer = [other for other in spots() if other.function != here.function]
            self._give_up(
                f"this loop would unroll for more than {limits.MAX_UNROLLED_TURNS} turns",
                "Loop over a range or an array, and write into an array in place of a list or an attribute.",
                [*outer, here._replace(is_turn=True)],
            )

    def spend_node(self) -> None:
        self.steps += limits.STEPS_PER_NODE
        self.scalar_operations += limits.SCALAR_OPERATIONS_PER_NODE
        self.nodes -= 1
        if self.nodes < 0:
            self.overspent()

    def overspent(self) -> NoReturn:
        """Call it once a count is negative."""
        remedy = "Keep a long loop in the graph with st.fori_loop or st.while_loop, or trace its body alone."
        if self._is_tight:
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
