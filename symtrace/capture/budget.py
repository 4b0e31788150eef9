"""Counts what one pass of a trace spends, so that a loop that runs away ends in a LimitError."""

from typing import NoReturn

from symtrace import limits
from symtrace.errors import LimitError


class Budget:
    """Each count is of what is left."""

    __slots__ = ("error", "guards", "inputs", "nodes", "scalar_operations", "steps")

    def __init__(self) -> None:
        self.nodes, self.steps = limits.MAX_NODES, limits.MAX_STEPS
        self.scalar_operations, self.guards = limits.MAX_SCALAR_OPERATIONS, limits.MAX_GUARDS
        self.inputs = limits.MAX_INPUTS
        self.error: LimitError | None = None  # final: a pass with fewer regions would spend no less

    def spend_node(self) -> None:
        self.steps += limits.STEPS_PER_NODE
        self.scalar_operations += limits.SCALAR_OPERATIONS_PER_NODE
        self.nodes -= 1
        if self.nodes < 0:
            self.overspent()

    def overspent(self) -> NoReturn:
        """Call it once a count is negative."""
        remedy = "Keep a long loop in the graph with st.fori_loop or st.while_loop, or trace its body alone."
        if self.inputs < 0:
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
        try:
            limits.exceeded(f"the trace {problem}", remedy)
        except LimitError as error:
            self.error = self.error or error
            raise
