"""Replaces calls of composite functions by the core ops that they are made of."""

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symtrace.core import effects
from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.decompositions import decomposition_of
from symtrace.core.operands import NoRule
from symtrace.core.proofs import Proofs
from symtrace.core.table import OPS
from symtrace.ir.details import Details
from symtrace.ir.op import Aliasing, Raises, writer_of
from symtrace.ir.program import Node, Program, Value, walk
from symtrace.ir.rewriting import rewrite
from symtrace.ir.trees import leaves, map_leaves
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.numpy_ops.indexing import GETITEM, SETITEM, is_basic
from symtrace.symbolic.expressions import Expr, is_expr

_MAX_KNOWN = 16  # elements of a constant that a decomposition may look at, such as axes or widths


class Pieces(NamedTuple):
    """They define the call's own results, or store into its `out=`."""

    nodes: list[Node]
    quiet_if: list[Any]  # conditions under which NumPy itself would not warn


def accepts(lowering: Callable[..., Any], node: Node, leading: int = 1) -> bool:
    """Whether a backend's function takes the node's arguments, `out` aside, after some of its own."""
    if (writer_of(node.op) or node.op) in (GETITEM, SETITEM):
        return is_basic(node.args[1])
    keywords = {name: None for name in node.kwargs if name != "out"}
    try:
        inspect.signature(lowering).bind(*[None] * leading, *node.args, **keywords)
    except TypeError:
        return False
    return True


def expansions(program: Program, claims: Callable[[Node], bool], **settings: Any) -> dict[Node, list[Node]]:
    """The pieces of each composite call, apart from those that a backend `claims` or that decline."""
    composites = (node for node in walk(program.nodes) if decomposition_of(writer_of(node.op) or node.op))
    chosen = {node for node in composites if not claims(node)}
    return dict(Decomposer(program, **settings).walk(program.nodes, chosen)) if chosen else {}


def decompose(program: Program, claims: Callable[[Node], bool], **settings: Any) -> Program:
    """The same program, with those pieces in the place of their calls."""
    pieces = expansions(program, claims, **settings)
    if not pieces:
        return program
    gone = {node.guard for node in pieces}  # The pieces have one form for all arguments.
    guards = [guard for guard in program.guards if guard not in gone]
    return dataclasses.replace(program, nodes=rewrite(program.nodes, pieces.get), guards=guards)


class Decomposer:
    """For one program's nodes. The settings are a Builder's; it shares the proofs of one it is `within`."""

    def __init__(
        self,
        program: Program,
        *,
        exact: bool = False,
        has_doubles: bool = True,
        is_pure: bool = False,
        within: Builder | None = None,
    ) -> None:
        self._program, self._exact, self._settings = program, exact, (exact, has_doubles, is_pure)
        self._names = within.names if within else (f"d{number}" for number in itertools.count())
        self._within = within
        self._numbers: dict[Value, Expr] = {}  # NumPy scalars that an earlier node has made Python's
        self._constants: dict[Value, Any] = {}

    @cached_property
    def _env(self) -> Proofs:
        return self._within.env if self._within else Proofs.given(self._program.facts)

    @cached_property
    def _written(self) -> set[Any]:
        return self._program.written_buffers()

    def _is_known(self, constant: Node) -> bool:
        return self._written.isdisjoint(constant.results.buffers) and constant.args[0].size <= _MAX_KNOWN

    def walk(self, nodes: Sequence[Node], chosen: set[Node]) -> Iterator[tuple[Node, list[Node]]]:
        """Each chosen node is decomposed in the light of the guards and constants before it."""
        for node in nodes:
            if node in chosen and (pieces := self.pieces(node)):
                yield node, pieces.nodes
            elif node.op is effects.GUARD:
                self._env.assume(node.args[0])
            elif node.op is OPS["item"] and is_expr(node.results) and node.args[0].scalar:
                self._numbers[node.args[0]] = node.results
            elif node.op is CONSTANT and self._is_known(node):
                self._constants[node.results] = node.args[0]
            for region in node.regions:
                outer, self._numbers = self._numbers, dict(self._numbers)
                with self._env.region():
                    yield from self.walk(region.nodes, chosen)
                self._numbers = outer

    def pieces(self, node: Node) -> Pieces | None:
        """None if the op has no decomposition, or that declines."""
        op = writer_of(node.op) or node.op
        decomposition = decomposition_of(op)
        if (
            decomposition is None
            or (node.writes and self._settings[2])
            or (self._exact and not (decomposition.exact and node.aliasing is Aliasing.FRESH))
        ):
            return None
        b = Builder(node, op, self._env, self._names, self._numbers, *self._settings)

        def held(leaf: Any) -> Any:
            return self._constants[leaf] if type(leaf) is Value and leaf in self._constants else b.held(leaf)

        kwargs = {name: value for name, value in node.kwargs.items() if name != "out"}
        try:
            made = leaves(decomposition(b, *map_leaves(held, (node.args, kwargs))))
            if "out" in node.kwargs:
                _store(b, *made)
            elif node.results is not None:
                _bind(b, made)
        except (NoRule, TypeError, ValueError, IndexError, OverflowError):
            return None  # for arguments that it does not know
        return Pieces(b.nodes, b.quiet_if)


def _bind(b: Builder, made: list[Array]) -> None:
    """Have the last pieces define the call's results."""
    call = b.call
    for x, value in zip(made, leaves(call.results), strict=True):
        if is_expr(value):
            b.append(OPS["item"], (x,), value)
            continue
        if x.ndim != value.ndim:
            raise NoRule
        x = (b.unboxed if value.scalar else b.boxed)(x.astype(value.dtype))
        if len(made) > 1 or not _may_define(b, x, value):
            b.copy(x, x.dtype)
        b.nodes[-1].results = value
        b.nodes[-1].sizes = {symbol: source for symbol, source in call.sizes.items() if source[0] is value}


def _may_define(b: Builder, x: Array, value: Value) -> bool:
    """Whether the last piece, which made `x`, can make `value` in its place."""
    if not b.nodes or (last := b.nodes[-1]).results is not x._value or b.call.sizes or last.op is CONSTANT:
        return False
    is_own = last.aliasing is Aliasing.FRESH or b.call.aliasing is not Aliasing.FRESH
    return is_own and all(map(b.env.are_equal, x._value.shape, value.shape))


def _store(b: Builder, x: Array) -> None:
    call, out = b.call, b.held(b.call.kwargs["out"])
    if call.guard is not None or not isinstance(out, Array):
        raise NoRule
    if not getattr(b.op.infer, "takes_out", False):  # No rule has looked at it.
        if x.ndim != out.ndim or not np.can_cast(x.dtype, out.dtype, "no" if b.exact else "same_kind"):
            raise NoRule  # Some functions broadcast into it.
        x = b.check_shape(x, out.shape, "out= has the wrong shape")
    b.write(OPS["copyto"], out, x.astype(out.dtype))
    b.nodes[-1].details, b.nodes[-1].raises = Details((None,)), Raises.NEVER
    b.nodes[-1].results = call.results if b.is_pure else None
