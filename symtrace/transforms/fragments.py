"""What a transformation does before and after its own work on a part of a trace: pure form, and back."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from symtrace.core import effects
from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.proofs import Proofs
from symtrace.ir.buffers import assign_buffers
from symtrace.ir.liveness import pruned, uses
from symtrace.ir.op import Aliasing, Raises, writer_of
from symtrace.ir.paths import Path
from symtrace.ir.program import QUIET, Node, Program, Region, Value, walk
from symtrace.ir.rewriting import rewrite
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves
from symtrace.recorder import Line
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import is_expr
from symtrace.symbolic.facts import Patience
from symtrace.symbolic.operations import Or
from symtrace.symbolic.scalars import is_number
from symtrace.transforms.functionalize import Functional, functionalize
from symtrace.transforms.reinplace import reinplace
from symtrace.transforms.ssa import ASSIGN, LET

B = TypeVar("B", bound=Builder)
_HARD_PROOFS = 2000  # rows; all that a proof can do here is make a formula shorter


def new_builder(kind: type[B], env: ShapeEnv, line: Line, is_pure: bool = False, facts: Any = None) -> B:
    """One that knows what the trace does, or only these `facts`. Its `call` is the node that it emits for."""
    proofs = Proofs.given(env.facts if facts is None else facts, env.seniority)
    proofs.conditional = [
        g.expr for g in env.guards if isinstance(g.expr, Or) and not env.is_run_time(g.expr)
    ]
    proofs.facts.patience = Patience(_HARD_PROOFS)
    proofs.region_depth = 1  # so that a rule leaves an index unchecked, where it cannot prove it in range
    names = (f"#{number}" for number in itertools.count())
    return kind(Node(LET, (), {}, None, line), LET, proofs, names, {}, False, True, is_pure)


@contextlib.contextmanager
def emitting(b: Builder, nodes: list[Node]) -> Iterator[list[Node]]:
    """Has the builder add to another list for a while."""
    outer, b.nodes = b.nodes, nodes
    try:
        yield nodes
    finally:
        b.nodes = outer


def let(b: Builder, names: Sequence[Any], values: Sequence[Any], sizes: Any = None) -> None:
    b.append(LET, tuple(values), list(names), sizes=dict(sizes or {}))


def variable(b: Builder, like: Any, varies: Sequence[bool], first: Array | None) -> Array:
    """One for an array, whose size along each axis that `varies` is that of what it was last assigned."""
    shape = [b.symbol(int, is_size=True) if new else n for new, n in zip(varies, like.shape, strict=True)]
    made = b.new(Spec.of(shape, like.dtype), scalar=not shape)
    sizes = {shape[axis].expr: (made._value, axis) for axis, new in enumerate(varies) if new}
    let(b, [made], [] if first is None else [first], sizes)
    return made


def assign(b: Builder, names: Sequence[Any], values: Sequence[Any]) -> None:
    if names:
        b.append(ASSIGN, (list(names), list(values)), None)


def branch(b: Builder, condition: Any, if_true: list[Node], if_false: list[Node]) -> None:
    regions = Region([], if_true, []), Region([], if_false, [])
    b.append(
        effects.COND, (condition,), [], aliasing=Aliasing.UNKNOWN, raises=Raises.BY_DATA, regions=regions
    )


def may_raise(node: Node) -> bool:
    """Whether the user could tell that a node had not run, though nothing needs its result."""
    is_checked = (
        node.raises is not Raises.NEVER or node.guard is not None or node.errstate not in (None, QUIET)
    )
    return is_checked and not node.is_optional


def as_program(nodes: list[Node], results: Sequence[Any], b: Builder) -> Program:
    """Its inputs are the arrays that the nodes take from the trace around them."""
    taken = (item for item in Region([], nodes, leaves(results)).captured if type(item) is Value)
    inputs = {value: Path.argument("an argument") for value in taken}
    return Program("", b.call.line, [], inputs, {}, [], nodes, list(results), b.env.input_facts)


def in_pure_form(nodes: list[Node], results: Sequence[Any], b: Builder) -> Functional:
    pure = functionalize(as_program(nodes, results, b))
    simpler = dataclasses.replace(pure.program, nodes=rewrite(pure.program.nodes, _without_out))
    return dataclasses.replace(pure, program=simpler)


def _without_out(node: Node) -> list[Node] | None:
    """The pure form of `x += y` is `x + y`, if that has the dtype of `x`."""
    op, out = writer_of(node.op), node.kwargs.get("out")
    if (
        op is None
        or op.ufunc is None
        or op.variant
        or node.kwargs.keys() != {"out"}
        or type(out) is not Value
    ):
        return None
    is_plain = all(
        x.dtype == out.dtype if type(x) is Value else is_expr(x) or is_number(x) for x in node.args
    )
    if not (is_plain and out.ndim and out.dtype.kind in "fc" and out in node.args):
        return None
    keeps_dtype = f"{out.dtype.char * op.ufunc.nin}->{out.dtype.char}" in op.ufunc.types
    return [dataclasses.replace(node, op=op, kwargs={})] if keeps_dtype else None


def in_place(nodes: list[Node], results: Sequence[Any], b: Builder) -> tuple[list[Node], list[Any]]:
    """For nodes in single-assignment form: those that are needed, with writes for pure updates."""
    assign_buffers(nodes)
    needed = pruned(nodes, uses(leaves(results)), may_raise)
    program = reinplace(Functional(as_program(needed, results, b), {}, {}, {}))
    for node in walk(program.nodes):
        node.origin = None
    return program.nodes, program.result
