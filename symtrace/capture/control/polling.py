"""Leaves to Python a loop whose exit tests a flag that the loop does not set.

Such a test is there for another thread or a signal, and a replay reads Python's state once.
"""

from typing import Any

from symtrace.capture.bytecode.flow import Loop
from symtrace.capture.bytecode.opcodes import CALLS
from symtrace.capture.bytecode.splitting import Block, Ending
from symtrace.capture.recording.plan import Goal
from symtrace.capture.state.loading import State
from symtrace.errors import TraceError
from symtrace.recorder import at, refuse
from symtrace.symbolic.scalars import Sym

_COMPARE = ("COMPARE_OP", "IS_OP", "CONTAINS_OP")
_STAY_IN_THE_FRAME = ("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL", "PUSH_NULL", "TO_BOOL", "NOT_TAKEN", "COPY")
_OF_ARRAYS = ("shape", "size", "ndim", "dtype")


class Polling(TraceError):
    """Unrolling the loop would not help."""


def may_poll(state: State, loop: Loop) -> bool:
    return state.tracer.plan.goal is Goal.GOES_FORWARD and any(_tests_a_flag(b, loop) for b in loop.blocks)


def _tests_a_flag(block: Block, loop: Loop) -> bool:
    """Whether it leaves the loop on what others can change, as `if stopped()` or `if run.state == 2` do."""
    if block.ending not in (Ending.BRANCH, Ending.IS_NONE) or loop.blocks.issuperset(block.successors):
        return False
    compares, fetches, constants = block.ending is Ending.IS_NONE, False, 0
    for step in block.instructions[:-1]:
        name, arg = step.name, step.arg
        if name in _COMPARE:
            compares = True
        elif name in (*CALLS, "PRECALL"):
            if arg > constants:  # type: ignore[operator]
                return False
            fetches = True
        elif not name.startswith(_STAY_IN_THE_FRAME):
            is_fetch = name.startswith("LOAD_") or "SUBSCR" in f"{name} {getattr(arg, 'name', '')}"
            if not is_fetch or (arg[-1] if type(arg) is tuple else arg) in _OF_ARRAYS:
                return False
            fetches = True
        constants = constants + (name != "PRECALL") if name in ("LOAD_CONST", "PRECALL") else 0
    # A comparison that can only lead to an error checks a setting.
    return fetches and not (compares and set(loop.exits).isdisjoint(block.successors))


class Polls:
    """The tests of one walk, with whether each has been the same on every way through an iteration."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._tests: dict[Loop, dict[Block, bool]] = {}

    def begin_iteration(self, loop: Loop) -> None:
        self._tests[loop] = {}  # Only the last trace of a body knows all that it sets.

    def note(self, loop: Loop | None, block: Block, outcome: Any) -> None:
        if loop is not None and _tests_a_flag(block, loop):
            if isinstance(outcome, Sym):
                is_steady = not self._state.env.is_run_time(outcome.expr)
            else:
                is_steady = block.successors[not outcome] in loop.blocks
            self._tests[loop][block] = is_steady and self._tests[loop].get(block, True)

    def check(self, loop: Loop) -> None:
        for block, is_steady in self._tests.get(loop, {}).items():
            if is_steady and self._state.tracer.plan.goal is Goal.GOES_FORWARD:
                with at(block.line):
                    refuse("a loop waits for a flag that it does not set", "Test it between calls.", Polling)
