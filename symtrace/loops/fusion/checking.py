"""Plans a block for calls in which floating-point errors must be reported as NumPy reports them.

A run of nodes that only compute is attempted in kernels that look out for such errors. If one occurs, nothing
has been written yet, and NumPy repeats the run.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby

from symtrace.core import effects
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Value
from symtrace.loops.fusion.lowering import rule_for
from symtrace.loops.fusion.planning import Planner
from symtrace.loops.fusion.rules import RULES
from symtrace.loops.ir.statements import Attempt, Launch, Step

_ERRORS = "divide", "over", "invalid"
_READ_ALL = frozenset[str]().union(
    ("sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "any", "all"),
    ("concatenate", "stack"),
)


def errors_to_watch(node: Node) -> frozenset[str] | None:
    """None if underflow counts too, which kernels cannot see."""
    modes = node.errstate or {}
    watched = frozenset(error for error in _ERRORS if modes.get(error) != "ignore")
    return watched if modes.get("under", "ignore") == "ignore" else None


def partly_read(nodes: Sequence[Node]) -> set[Value]:
    """The arrays that no node here reads in full. Unless they are stored, some errors would go unseen."""
    read: set[Value] = set()
    for node in nodes:
        name, shape = node.op.name, getattr(node.results, "shape", None)
        picks = node.aliasing is not Aliasing.FRESH or name in ("getitem", "take") or name.endswith("_like")
        read.update(v for v in node.reads() if name in _READ_ALL or (v.shape == shape and not picks))
    made = (value for node in nodes if node.aliasing is Aliasing.FRESH for value in node.defines())
    return {value for value in made if type(value) is Value and value not in read}


class CheckingPlanner(Planner):
    checks_errors = True

    def plan(self, nodes: Sequence[Node], needed_later: Collection[Value]) -> list[Step]:
        last_read = {value: position for position, node in enumerate(nodes) for value in node.reads()}
        last_read |= dict.fromkeys(needed_later, len(nodes))
        positions = {node: position for position, node in enumerate(nodes)}

        def split(nodes: Sequence[Node], called: Collection[Node]) -> list[Step]:
            steps: list[Step] = []
            for errors, same in groupby(
                nodes, lambda node: None if node in called else errors_to_watch(node)
            ):
                run = list(same)
                steps += run if errors is None else attempt(run, errors)
            return steps

        def attempt(run: list[Node], errors: frozenset[str]) -> list[Step]:
            end = positions[run[-1]]
            results = [v for node in run for v in node.defines() if last_read.get(v, 0) > end]
            steps = Planner.plan(self, run, {*results, *partly_read(run)})
            launches = [step for step in steps if isinstance(step, Launch)]
            if not launches:
                return [*run]
            # What NumPy computes reports for itself, so it must not be repeated.
            if called := {step for step in steps if isinstance(step, Node) and not _computes_nothing(step)}:
                return split(run, called)
            for launch in launches:
                launch.kernel = replace(launch.kernel, watched=errors)
            return [Attempt(run, steps, results)]

        return split(nodes, {node for node in nodes if not _may_be_repeated(node)})


def _computes_nothing(node: Node) -> bool:
    return node.aliasing is not Aliasing.FRESH or node.op is effects.SCALAR


def _may_be_repeated(node: Node) -> bool:
    return node.op is effects.SCALAR or (not node.writes and rule_for(node, RULES) is not None)
