"""A program is a list of nodes in the order that Python reached them, and the guards it holds under.

Each node is one NumPy call. Writes happen in place: a Value names an array for good, and what it
holds changes when a node writes to one of its buffers. Python scalars are not nodes but sympy
expressions in the arguments, over the symbols of the inputs and those that nodes bind.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from symtrace.ir.details import NO_DETAILS, Details
from symtrace.ir.op import Aliasing, Op, Raises
from symtrace.ir.paths import Path
from symtrace.ir.trees import leaves
from symtrace.recorder import Line, Spot
from symtrace.symbolic.expressions import Expr, is_expr, symbols_of
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.guards import Guard

OBJECT = np.dtype(object)
QUIET = dict.fromkeys(("divide", "over", "under", "invalid"), "ignore")
"""The `errstate` of a node whose floating-point errors are not the user's to see."""


@dataclass(eq=False, slots=True)
class Buffer:
    """A block of memory. Values with no buffer in common never overlap, if either is written."""

    outside: bool = False  # the caller can see it, even if the replay raises


@dataclass(eq=False, slots=True)
class Value:
    """An array or a NumPy scalar; with dtype OBJECT, some other Python object made by a node."""

    name: str  # unique in the program, and a Python identifier
    shape: tuple[int | Expr, ...]
    dtype: np.dtype[Any]
    scalar: bool  # a NumPy scalar, which nothing can write or view
    buffers: tuple[Buffer, ...]  # those it may live in
    read_only: bool = False
    is_temporary: bool = False  # nothing else held it when an operator took it, so NumPy may reuse it

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False, slots=True)
class UserCall:
    """One call of one of the user's functions. Two calls from the same line are two records."""

    name: str
    line: Line  # the caller's
    enclosing: "UserCall | None" = field(repr=False)
    parameters: Mapping[Value, str] = field(default_factory=dict, repr=False)  # the arrays that it was given

    def spots(self) -> list[Spot]:
        """The lines in the traced function, and in its helpers, that led to this call."""
        return [Spot(call.line) for call in self.lineage()[1:]]

    def lineage(self) -> list["UserCall"]:
        """The calls from the outermost down to this one."""
        calls = [self]
        while (enclosing := calls[-1].enclosing) is not None:
            calls.append(enclosing)
        return calls[::-1]


@dataclass(eq=False, slots=True)
class Node:
    """`results = op.reference(*args, **kwargs)`.

    The leaves of `args` and `kwargs` are Values, sympy expressions, Paths to outside objects, and
    constants. `out` is always a keyword, and then the result is that same Value. The leaves of
    `results` are Values, symbols (Python scalars bound here) and constants.
    """

    op: Op
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: Any
    line: Line
    aliasing: Aliasing = Aliasing.FRESH
    raises: Raises = Raises.NEVER
    writes: tuple[Value, ...] = ()
    sizes: dict[Expr, tuple[Value, int]] = field(default_factory=dict)  # run-time size: result and axis
    regions: tuple["Region", ...] = ()
    guard: Guard | None = None  # the replay gives up here unless it holds
    errstate: Mapping[str, str] | None = None  # the modes that `np.errstate` blocks set around it
    details: Details = NO_DETAILS
    call: UserCall | None = None  # the innermost that it was made in; only for display
    origin: "Node | None" = field(default=None, repr=False)  # the call that a decomposition made it for
    is_optional: bool = False  # it need not run for its errors alone, since another node raises those
    may_drift: bool = False  # it is no part of the user's call, so a loop of such need not keep NumPy's bits
    _operands: tuple[Any, ...] | None = field(default=None, init=False, repr=False)

    def replace_operands(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs, self._operands = args, kwargs, None

    def operands(self) -> list[Any]:
        """Every leaf that the node reads, those that its regions take from outside included."""
        if self._operands is None:
            captured = [item for region in self.regions for item in region.captured]
            self._operands = (*leaves((self.args, self.kwargs)), *captured)
        return list(self._operands)

    def reads(self) -> list[Value]:
        return [operand for operand in self.operands() if type(operand) is Value]

    def callers(self) -> list[Line]:
        """The lines in the traced function, and in its helpers, that led to it."""
        return [call.line for call in self.call.lineage()[1:]] if self.call else []

    def written_by_regions(self) -> tuple[Value, ...]:
        """The arrays that it reads and that its regions may write."""
        written = buffers_written(node for region in self.regions for node in region.nodes)
        touched = (value for value in self.reads() if not written.isdisjoint(value.buffers))
        return tuple(dict.fromkeys(value for value in touched if not value.scalar and not value.read_only))

    def defines(self) -> list[Any]:
        """The Values and symbols that come into being here."""
        if type(self.results) is Value and not self.sizes:
            return [] if self.results in self.writes else [self.results]
        made = [r for r in leaves(self.results) if is_expr(r) or (type(r) is Value and r not in self.writes)]
        return made + list(self.sizes)

    def may_reject(self) -> bool:
        return self.guard is not None or any(n.may_reject() for r in self.regions for n in r.nodes)

    def only_computes(self) -> bool:
        """Whether it is one built-in op with no write, effect or guard."""
        return not (self.writes or self.regions or self.guard or self.op.effect or self.op.custom)

    def is_ordered(self) -> bool:
        """Whether the caller could tell if it ran before or after another such node."""
        return (
            self.op.effect
            or self.raises is not Raises.NEVER
            or self.guard is not None
            or any(buffer.outside for value in self.writes for buffer in value.buffers)
            or any(node.is_ordered() for region in self.regions for node in region.nodes)
        )


@dataclass(eq=False)
class Region:
    """A body that its node runs any number of times. It sees the Values and symbols around it."""

    parameters: list[Any]  # Values and symbols
    nodes: list[Node]
    results: list[Any]  # Values, expressions and constants
    sizes: dict[Expr, tuple[Value, int]] = field(default_factory=dict)  # bound from the parameters

    @cached_property
    def captured(self) -> list[Any]:
        """The Values, symbols and Paths that it takes from outside."""
        own = {*self.parameters, *self.sizes, *(made for node in self.nodes for made in node.defines())}
        used = [operand for node in self.nodes for operand in node.operands()] + self.results
        shapes = [v.shape for node in self.nodes for v in node.defines() if type(v) is Value]
        found = [item for item in used if type(item) is Value or isinstance(item, Path)]
        found += symbols_in(used + leaves(shapes))
        return [item for item in dict.fromkeys(found) if item not in own]


@dataclass(eq=False)
class Program:
    name: str
    line: Line
    parameters: list[Path]  # a replay takes one positional argument for each
    inputs: dict[Value, Path]  # arrays and NumPy scalars, from arguments and captured state
    symbols: dict[Expr, Path]  # where each symbol that no node binds is read
    guards: list[Guard]  # all of them, in order; those not on a node are checked first
    nodes: list[Node]
    result: Any  # a tree with leaves as in a node's arguments
    facts: Facts  # what the guards that are checked first establish

    @cached_property
    def value_at(self) -> dict[Any, Value]:
        """The inputs, by their paths."""
        return {path: value for value, path in self.inputs.items()}

    def entry_guards(self) -> list[Guard]:
        inside = {node.guard for node in walk(self.nodes)}
        return [guard for guard in self.guards if guard not in inside]

    def written_buffers(self) -> set[Buffer]:
        return buffers_written(self.nodes)

    def handed_out(self) -> list[Value]:
        """Those that an effect, a custom op or an error may keep."""
        keepers = (node for node in walk(self.nodes) if node.op.effect or node.op.custom or node.op.keeps)
        return [value for node in keepers for value in node.reads()]

    def escaping_values(self) -> list[Value]:
        """Those that outlive the replay."""
        return [value for value in leaves(self.result) if type(value) is Value] + self.handed_out()


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, each followed by those of its regions."""
    for node in nodes:
        yield node
        for region in node.regions:
            yield from walk(region.nodes)


def buffers_of(*items: Any) -> tuple[Buffer, ...]:
    """Those that the Values among the items may live in, each once."""
    return tuple(dict.fromkeys(buffer for item in items if type(item) is Value for buffer in item.buffers))


def buffers_written(nodes: Iterable[Node]) -> set[Buffer]:
    """By these nodes, and inside their regions."""
    return {buffer for node in walk(nodes) for value in node.writes for buffer in value.buffers}


def is_object(operand: Any) -> bool:
    """Whether it names a Python object: one from outside, or one that a node makes."""
    return type(operand) is Path or (type(operand) is Value and operand.dtype == OBJECT)


def before_effects(nodes: Iterable[Node]) -> set[Node]:
    """Those that have finished before anything that the caller could notice has begun."""

    private: set[Any] = set()  # the objects that these nodes have made, and the lists in those

    def is_noticed(node: Node) -> bool:
        is_own = bool(node.args) and type(node.args[0]) is Value and node.args[0] in private
        if node.op.name == "make_object" or (is_own and node.op.observes):
            private.add(node.results)
        elif node.op.custom or (node.op.effect and not node.op.observes and not (is_own and node.op.undo)):
            return True
        return any(buffer.outside for value in node.writes for buffer in value.buffers)

    def is_unnoticed(node: Node) -> bool:
        return not any(map(is_noticed, walk([node])))

    return set(walk(takewhile(is_unnoticed, nodes)))


def replace_buffers(values: Iterable[Value], replacements: Mapping[Buffer, Sequence[Buffer]]) -> None:
    for value in values if replacements else ():
        value.buffers = tuple(
            dict.fromkeys(new for old in value.buffers for new in replacements.get(old, (old,)))
        )


def buffers_at(place: Buffer, sources: Mapping[Buffer, Sequence[Buffer]]) -> list[Buffer]:
    """All that may come to be where a placeholder stands, such as in a loop's carry."""
    found = [place]
    for buffer in found:
        found += [source for source in sources.get(buffer, ()) if source not in found]
    return [buffer for buffer in found if buffer not in sources]


def carries_of(loop: Node) -> tuple[list[Any], list[Any], list[list[Any]]]:
    """What a loop's carries start as, what its body returns for them, and each list of names for them."""
    lists = loop.args, loop.regions[-1].results, loop.results, *(region.parameters for region in loop.regions)
    # Bounds and the index come before the carries.
    starts, returned, *variables = (list(items[len(items) - len(loop.results) :]) for items in lists)
    return starts, returned, variables


def symbols_in(items: Iterable[Any]) -> list[Expr]:
    return [symbol for item in items if is_expr(item) for symbol in symbols_of(item)]
