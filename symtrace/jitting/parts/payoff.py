"""Estimates, from counts and sizes alone, how many microseconds a graph saves over Python."""

import dataclasses
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symtrace.backends.numpy import numpy_replay
from symtrace.core import effects
from symtrace.core.decompositions import has_exact_pieces
from symtrace.ir.op import Aliasing
from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Program, Value, symbols_in, walk
from symtrace.loops.fusion.rules import RULES
from symtrace.loops.ir.expressions import TRANSCENDENTALS
from symtrace.numpy_ops.indexing import GETITEM, SETITEM
from symtrace.runtime.outcomes import Miss
from symtrace.runtime.stopwatch import one_off
from symtrace.symbolic.expressions import NO_VALUE, evaluate, is_expr
from symtrace.symbolic.guards import Guard

COMPILATION = 10_000
"""What a graph must have been able to save before its kernels are compiled."""

COMPILATION_OF_A_NODE = 500
"""And for each node, if the call has used up its effort. That is about what compiling takes."""

_CALL, _SCALAR = 0.4, 0.05  # what NumPy takes for an operation on small arrays, and Python for one on numbers
_ELEMENT, _TRANSCENDENTAL = 0.0005, 0.006
_ENTRY, _GUARD, _KERNEL, _LOOP = 2.0, 0.05, 1.2, 8.0
_NUMBER, _ROW = 0.04, 1.0  # what a guard on a list takes for one item
_NEGLIGIBLE, _MARGIN = 10, 4
_ITERATIONS = 30  # of a loop whose count depends on data


class _Work(NamedTuple):
    fixed: float
    each: float  # for one element
    shape: tuple[Any, ...]
    loops: tuple[Node, ...]  # those around it


class _Estimate(NamedTuple):
    saved: float
    scans: dict[Guard, float]  # what each takes for the items of its list that no loop visits


class Payoff:
    def __init__(self, program: Program) -> None:
        self.size = sum(1 for _ in walk(program.nodes))
        self._work = _work_in(program.nodes, ())
        loops = sum(node.op.repeats for node in program.nodes)
        self._overhead = _ENTRY + _GUARD * len(program.guards) + _LOOP * loops
        self._symbols = list(program.symbols)
        self._program = program
        self._read: Any = None
        self._scanned = _checked_in_vain(program)

    @property
    def is_possible(self) -> bool:
        """Whether large enough arguments would make it pay: it has a loop, or something to fuse."""
        return len(self._work) > 1 or any(work.loops or work.each > _ELEMENT for work in self._work)

    @property
    def is_open_ended(self) -> bool:
        """Whether it has a loop whose count no estimate can know."""
        return any(loop.op is not effects.FORI_LOOP for work in self._work for loop in work.loops)

    def of_call(self, values: Sequence[Any]) -> float | None:
        """None if the graph does not serve these arguments."""
        found = self._estimate(values)
        return None if found is None else found.saved - 2 * self._overhead

    @cached_property
    def _bearable(self) -> int:
        """What guards may take, whatever the graph saves."""
        operands = sum(len(node.operands()) for node in walk(self._program.nodes))
        return _NEGLIGIBLE + _MARGIN * self.size + operands

    def margin(self, values: Sequence[Any]) -> float | None:
        """Negative if its guards take far longer than Python would, as for one item of a long list."""
        may_be_negative = self._scanned or self._overhead > self._bearable
        if not may_be_negative or (found := self._estimate(values)) is None:
            return None
        return self._bearable + _MARGIN * max(found.saved, 0) - self._overhead - sum(found.scans.values())

    def dearest_guard(self, values: Sequence[Any]) -> Guard:
        """That on the longest list. With a guard for each item instead, the middle one is among those."""
        found, guards = self._estimate(values), self._program.guards
        costs = {guards[len(guards) // 2]: self._overhead} | (found.scans if found else {})
        return max(costs, key=costs.__getitem__)

    def _estimate(self, values: Sequence[Any]) -> _Estimate | None:
        if self._read is None:
            guards, symbols = self._program.entry_guards(), (*self._symbols, *self._scanned.values())
            bare = dataclasses.replace(self._program, guards=guards, inputs={}, nodes=[], result=symbols)
            self._read = one_off(numpy_replay)(bare).function
        if type(found := self._read(*values)) is Miss:
            return None
        known, lists = dict(zip(self._symbols, found, strict=False)), found[len(self._symbols) :]
        largest = max((n for symbol, n in known.items() if symbol.is_nonnegative), default=1)

        def number(size: Any, default: int) -> float:
            try:
                return min(float(evaluate(size, known) if is_expr(size) else size), 1e12)
            except NO_VALUE:
                return default

        def iterations(loop: Node) -> float:
            if loop.op is not effects.FORI_LOOP:
                return _ITERATIONS
            start, stop, step = map(number, loop.args[:3], (0, max(largest, _ITERATIONS), 1))
            return max((stop - start) / (step or 1), 0)

        def saved(work: _Work) -> float:
            elements = math.prod(number(size, largest) for size in work.shape)
            return (work.fixed + work.each * elements) * math.prod(map(iterations, work.loops))

        visits = max((math.prod(map(iterations, work.loops)) for work in self._work), default=0)
        scans = {
            guard: (len(items) - visits) * (_NUMBER if np.isscalar(items[0]) else _ROW)
            for guard, items in zip(self._scanned, lists, strict=True)
            if len(items) > visits
        }
        return _Estimate(sum(map(saved, self._work)), scans)


def _checked_in_vain(program: Program) -> dict[Guard, Path]:
    """The lists of which a guard checks every item, though nothing is made of them all."""
    checks = {guard: guard.condition for guard in program.entry_guards() if guard.expr is None}
    lists = {
        g: check.operands[0] for g, check in checks.items() if check.kind in ("numbers_are", "items_are")
    }
    used: set[Any] = set()
    for node in walk(program.nodes) if lists else ():
        arrays = node.defines() if node.op is GETITEM else (*node.defines(), *node.reads())
        sizes = symbols_in(size for array in arrays if type(array) is Value for size in array.shape)
        if any(size not in program.symbols for size in sizes):
            return {}  # It may be the length of a slice of one.
        used.update(sizes, symbols_in(node.args) if node.op.repeats else ())
    whole = {path.base for symbol, path in program.symbols.items() if symbol in used}
    return {guard: path for guard, path in lists.items() if path not in whole}


def _work_in(nodes: Sequence[Node], loops: tuple[Node, ...], is_whole: bool = False) -> list[_Work]:
    """What kernels may do in NumPy's place. In a loop that `is_whole` that includes work on numbers."""
    found: list[_Work] = []
    stored = {value for node in nodes if not _may_fuse(node) for value in node.reads()}
    fused = {value for node in nodes if _may_fuse(node) for value in node.reads()} - stored
    for node in nodes:
        is_loop = node.op.repeats
        compiles = is_whole or (is_loop and not any(one.op is effects.FORK for one in walk([node])))
        for region in node.regions:
            found += _work_in(region.nodes, (*loops, node) if is_loop else loops, compiles)
        if is_loop and compiles:
            found.append(_Work(_SCALAR, 0, (), (*loops, node)))
        if _may_fuse(node):
            arrays = [v for v in (*node.defines(), *node.reads()) if type(v) is Value]
            picks = node.op in (GETITEM, SETITEM)
            shape = node.details.stored_shape
            if shape is None:
                shape = arrays[0].shape if picks else max((v.shape for v in arrays), key=len)
            is_slow = node.op.name.rpartition(".")[2] in TRANSCENDENTALS and _is_not_square(node)
            if shape:
                fixed = _CALL if is_whole or not fused.isdisjoint(node.defines()) else _CALL - _KERNEL
                found.append(_Work(fixed, _TRANSCENDENTAL if is_slow else _ELEMENT, tuple(shape), loops))
            elif is_whole:
                found.append(_Work(_SCALAR, 0, (), loops))
    return found


def _may_fuse(node: Node) -> bool:
    is_elementwise = node.op.ufunc is not None and node.op.ufunc.signature is None
    first = next((v for v in (*node.defines(), *node.reads()) if type(v) is Value), None)
    is_known = (
        is_elementwise or node.op.name in RULES or has_exact_pieces(node.op)
    ) and node.aliasing is Aliasing.FRESH
    return is_known and first is not None and first.dtype.kind in "biuf"


def _is_not_square(node: Node) -> bool:
    return not (node.op.name == "power" and type(node.args[1]) is int and node.args[1] == 2)
