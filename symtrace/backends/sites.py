"""Sites: the steps of generated code, each with what runs it, and why if that is not machine code.

Writers note them as they go, so views and profiles describe the code that runs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from symtrace.core import effects
from symtrace.ir.program import Node
from symtrace.loops.ir.statements import (
    Assign,
    Bind,
    CallOut,
    Control,
    If,
    Launch,
    MachineStep,
    Multiply,
    nodes_of,
)
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.recorder import Line
from symtrace.transforms.undo_log import SAVE


class Runner(StrEnum):
    KERNEL = "kernel"
    LOOP = "compiled loop"
    LIBRARY = "library call"
    PYTHON = "Python"
    OVERHEAD = "guards and call overhead"


class Reason(NamedTuple):
    """Backticks mark code."""

    why: str = ""
    remedy: str = ""

    @classmethod
    def of(cls, message: str) -> "Reason":
        """From a refusal, whose indented lines say where it arose."""
        why, *remedy = [line for line in message.splitlines() if not line.startswith(" ")] or [""]
        starts_with_a_word = why.partition(" ")[0] in ("a", "an", "the", "this", "tracing")  # and not a name
        return cls(why[0].upper() + why[1:] if starts_with_a_word else why, " ".join(remedy))


NO_REASON = Reason()


class Reasons(NamedTuple):
    """Why Python runs the lines of a jitted function."""

    by_line: dict[Line, Reason]
    of_the_rest: Reason | None  # None if those are in graphs


@dataclass(frozen=True, eq=False, slots=True)
class Site:
    """`name` is the op's, or the one in the generated code. The time is shown at the first node's line."""

    runner: Runner
    name: str
    nodes: tuple[Node, ...]
    reason: Reason = NO_REASON


OVERHEAD = Site(Runner.OVERHEAD, "", ())

_BOOKKEEPING = (effects.SCALAR, effects.GUARD, effects.NO_ERROR, *effects.BRANCHES, CONSTANT, SAVE)
_CUSTOM = Reason("It is a custom op, which runs as it is written.")
_ON_OBJECTS = Reason("It works on Python's own objects.")
_ON_A_THREAD = Reason("A forked function runs on another thread. This is the time spent waiting for it.")
CALLED_OUT = Reason("It has no kernel, so the compiled loop calls out for it.")


def site_of(node: Node, reason: Reason) -> Site:
    """For a node that Python runs, for this `reason` unless its op has one of its own."""
    op = node.op
    if op in _BOOKKEEPING:
        return OVERHEAD
    if op.repeats:
        return Site(Runner.PYTHON, "loop", (node,), reason)
    if op in (effects.FORK, effects.WAIT):
        return Site(Runner.PYTHON, op.name, (node,), _ON_A_THREAD)
    if op.custom:
        return Site(Runner.PYTHON, op.name, (node,), _CUSTOM)
    if op.on_text or (op.effect and not op.draws):
        return Site(Runner.PYTHON, "", (node,), _ON_OBJECTS)
    return Site(Runner.LIBRARY, op.name, (node,), reason)


def sites_in(control: Control, runner: Runner, name: str) -> Iterator[tuple[MachineStep, Site]]:
    """Those of machine code, its own first. Work on single elements has none, and is its loop's."""
    steps = list(_own_steps(control))
    assigned = nodes_of([step for step in steps if isinstance(step, Assign)])
    others = (step.node for step in steps if isinstance(step, Bind | If))
    yield control, Site(runner, name, (control.node, *assigned, *others))
    for step in steps:
        if isinstance(step, Launch | Multiply):
            launch = step if isinstance(step, Launch) else step.launch
            yield step, Site(runner, name, nodes_of(launch.statements))
        elif isinstance(step, CallOut):
            yield step, Site(runner, name, (step.node,))
        elif isinstance(step, Control) and not isinstance(step, If):
            yield from sites_in(step, runner, name)


def _own_steps(control: Control) -> Iterator[MachineStep]:
    for step in (step for body in control.bodies for segment in body.segments for step in segment.steps):
        yield step
        if isinstance(step, If):
            yield from _own_steps(step)


def as_shown(sites: Iterable[tuple[MachineStep, Site]]) -> Iterator[Site]:
    """Machine code makes draws and stores by itself, and only passes the other call-outs on."""
    for step, site in sites:
        op = site.nodes[0].op
        is_passed_on = isinstance(step, CallOut) and (not op.effect or op.custom or op is effects.PRINT)
        yield site_of(site.nodes[0], CALLED_OUT) if is_passed_on else site
