"""The statements of the Loop IR. Python, LLVM and CUDA C each render those that they are given.

There are three kinds of loop: a `Launch` runs a kernel's parallel ones, `Reduce` is a reducing one inside an
expression, and `For` and `While` are ordered.

An ordered body is cut into segments wherever a Python number comes into being or control flow begins. A
segment first computes all its Python scalars and checks all its conditions, so its steps cannot fail. If one
cannot be settled, machine code takes a side exit at the start of the segment, and Python goes on from there.
Where floating-point errors count, each write is a segment of its own. So any other segment in which one
occurs can be left in the same way, for NumPy to repeat.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Region, Value, walk
from symtrace.loops.ir.expressions import Array, Expr, Load, Reduce, Scan, Var, find, update_of
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.storage import View
from symtrace.loops.ir.strides import Strides
from symtrace.symbolic import expressions as symbolic

# Elements, and the parallel loops that fusion makes of them.


@dataclass(eq=False)
class Assign:
    """`target = value` for each value of `vars`, all reads before any write. It cannot fail.

    One that `defines` its array fills all of a fresh one. `node` is the node it was lowered from.
    """

    node: Node
    vars: tuple[Var, ...]
    target: Load
    value: Expr
    defines: bool
    inlined: tuple[Assign, ...] = ()  # the definitions that `value` has taken in

    @property
    def loops(self) -> bool:
        return bool(self.vars or find(Reduce, [self.value]))

    @property
    def parallel_vars(self) -> tuple[Var, ...]:
        """The outer ones, which may run in any order."""
        return () if update_of(self.value) else self.vars[:-1] if isinstance(self.value, Scan) else self.vars


@dataclass(eq=False)
class Launch:
    """A call of `kernel`. Each of `arguments` is a `Const`, or an `Argument` labelled by sympy."""

    kernel: Kernel
    arrays: list[Array]
    arguments: list[Expr]
    statements: Sequence[Assign] = ()  # what it was made from


def nodes_of(statements: Sequence[Assign]) -> tuple[Node, ...]:
    """Those whose work they do, the last statement's first. A cheap node may be repeated in others."""
    found = list(reversed(statements))
    seen = set(found)
    for statement in found:
        found += [inner for inner in statement.inlined if inner not in seen]
        seen.update(statement.inlined)
    return tuple(dict.fromkeys(statement.node for statement in found))


# Memory.


@dataclass(eq=False)
class Allocate:
    """Make `array`, with no contents, in C order unless `strides` say otherwise.

    If `donor` is laid out alike, it takes the place of that, which the next launch reads for the last time.
    """

    array: Array
    strides: Strides | None = None
    donor: Array | None = None
    to_check: tuple[Array, ...] = ()  # C order is right for it and its donor, if these are C-contiguous


@dataclass(eq=False)
class MakeView:
    value: Value
    view: View


@dataclass(eq=False)
class ToScalar:
    """Replace the 0-d array that holds `value` by the NumPy scalar that it is."""

    value: Value


# Calls out to NumPy and Python. Among steps, a Node stands for its own call.


@dataclass(eq=False)
class Call:
    """A node that runs as it is. `arrays` must be in memory for it."""

    node: Node
    arrays: tuple[Array, ...]
    writes: frozenset[Hashable]


@dataclass(eq=False)
class Product(Call):
    """A matrix product. It fuses with nothing, so that BLAS can take it when it is large."""

    definition: Assign


@dataclass(eq=False)
class Multiply:
    """The matrix product `node`, which `launch` computes unless it is large."""

    node: Node
    launch: Launch


@dataclass(eq=False)
class CallOut:
    """Machine code calls Python for `node`, with its `operands`: Values, paths and symbols."""

    node: Node
    operands: list[Any]


# Checks.


@dataclass(eq=False)
class CheckIndices:
    """Raise IndexError unless the lowest and highest index, held by `extremes`, suit an axis of `size`."""

    node: Node
    extremes: Array
    axis: int
    size: Expr


@dataclass(eq=False)
class CheckOverlap(Call):
    """Leave if these vectors may overlap, unless their strides are equal or of opposite signs."""

    target: View
    source: View


@dataclass(eq=False)
class Bind(Call):
    """Read one element as the Python number `symbol`."""

    symbol: symbolic.Expr
    element: Load


class Barrier(Call):
    """Only ends a segment."""


@dataclass(eq=False)
class Attempt:
    """`steps` compute the `results` of `nodes` and change nothing. If they raise, NumPy runs the nodes."""

    nodes: list[Node]
    steps: list[Step]
    results: list[Value]


# Ordered loops and branches.


@dataclass(eq=False)
class Segment:
    """The body's nodes before `start` have run, or were inlined and can be computed again."""

    start: int
    conditions: dict[symbolic.Expr, None] = field(default_factory=dict)
    numbers: dict[symbolic.Expr, None] = field(default_factory=dict)
    steps: list[MachineStep] = field(default_factory=list)


@dataclass(eq=False)
class Body:
    region: Region
    nodes: list[Node]  # the region's, without the dead and the repeated
    segments: list[Segment]


@dataclass(eq=False)
class Control:
    """It has a body for each of the node's regions."""

    node: Node
    bodies: list[Body]


@dataclass(eq=False)
class Hoisted:
    """If the `checks` hold at the start of an iteration, so do the `implied` conditions of its body."""

    checks: dict[symbolic.Expr, None] = field(default_factory=dict)
    implied: set[symbolic.Expr] = field(default_factory=set)
    terms: dict[symbolic.Expr, None] = field(default_factory=dict)  # of indices, and fixed for the loop


class Ramp(NamedTuple):
    """An index that is `origin + step * i`, for the index `i` of a loop with lanes."""

    origin: symbolic.Expr
    step: int


@dataclass(eq=False)
class Lanes:
    """How a loop's iterations run side by side. They do not meet, provided that its hoisted checks hold."""

    hoisted: Hoisted
    ramps: dict[Expr, Ramp]
    in_bounds: set[Load]  # even in the lanes that are idle
    apart: list[tuple[Array, Array]]  # those that must be seen not to overlap
    repeatable: set[Array]  # written, but not read by the loop, nor seen after an error
    sums: list[bool]  # for each carry, whether an iteration adds to it, or else replaces it
    entered: set[Control]  # the inner loops that must run, so as to replace a carry
    has_masks: bool  # whether lanes may part ways
    gain: int  # roughly the instructions that an iteration saves


class For(Control):
    lanes: Lanes | None = None

    @property
    def index(self) -> symbolic.Expr:
        return self.bodies[0].region.parameters[0]

    @property
    def bounds(self) -> list[symbolic.Expr]:
        """The start, stop and step."""
        return list(map(symbolic.as_expr, self.node.args[:3]))


class While(Control):
    """Its bodies are the test and the iteration."""


class Once(Control):
    """A block that runs as it is."""


class If(Control):
    @property
    def condition(self) -> symbolic.Expr:
        return symbolic.as_expr(self.node.args[0])


@dataclass(eq=False)
class WholeLoop:
    """It takes `values`, `paths` and `symbols` from the program around it."""

    control: Control
    values: list[Value]
    paths: list[Path]
    symbols: list[symbolic.Expr]
    constants: dict[Value, np.ndarray[Any, Any]]
    stored: list[Value]  # those of `values` that must be writable, and hold no element twice
    c_ordered: list[Value]  # those that must be in C order, for the results to be laid out as in NumPy
    watched: frozenset[str] | None  # the errors at which it leaves. None where errors do not count
    masks: dict[Value, Value]  # for each array whose writes may be undone, where it marks those
    boxed: set[Value]  # the arrays that Python may be given, which are ndarrays from the start
    packed: set[Value]  # those that Python gives, and that must be in C order
    # If threads may each run a part of its range, whose ends are among the `symbols`: whether they do.
    sharing: symbolic.Expr | None = None

    @property
    def inputs(self) -> list[Any]:
        return [*self.values, *self.paths, *self.symbols]

    @property
    def repeats(self) -> bool:
        return self.control.node.op.repeats

    @property
    def effects(self) -> list[Node]:
        """Those that a journal would have to know of."""
        return [node for node in walk([self.control.node]) if node.op.defer or node.op.undo]

    @property
    def may_mark_in_vain(self) -> bool:
        """Whether its bounds may show that saving each element as it is written costs less."""
        node = self.control.node
        is_flat = not any(inner.op.repeats for inner in walk(node.regions[0].nodes))
        return bool(self.masks) and isinstance(self.control, For) and is_flat

    @property
    def may_run_in_python(self) -> bool:
        return bool(self.c_ordered) or bool(self.effects) or self.may_mark_in_vain


Statement: TypeAlias = Assign | Call | CheckIndices
"""What lowering gives."""

Step: TypeAlias = Node | Allocate | Launch | CheckIndices | ToScalar | Attempt
"""What fusion gives, for Python to run."""

MachineStep: TypeAlias = (
    Allocate | Launch | CheckIndices | Assign | MakeView | Multiply | CallOut | CheckOverlap | Bind | Control
)
"""What it gives inside a whole loop. An `Assign` here is of one element."""


def segments_in(control: Control) -> Iterator[Segment]:
    for body in control.bodies:
        for segment in body.segments:
            yield segment
            for step in segment.steps:
                if isinstance(step, Control):
                    yield from segments_in(step)


def loops_in(control: Control, depth: int = 0) -> Iterator[tuple[For, int]]:
    """The counted loops inside it, each with how many loops deep its body lies."""
    for step in (step for body in control.bodies for segment in body.segments for step in segment.steps):
        if isinstance(step, For):
            yield step, depth + 1
        if isinstance(step, Control):
            yield from loops_in(step, depth + step.node.op.repeats)
