"""Writes expressions as CUDA C, each in the outermost loop that binds its variables."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from symtrace.backends.cuda.kernels import operators
from symtrace.backends.cuda.kernels.schedule import Schedule, batch
from symtrace.loops.ir.expressions import (
    BOOL,
    ONE,
    POSITION_OF,
    ZERO,
    Affine,
    Apply,
    Const,
    Expr,
    Load,
    Reduce,
    Var,
    linear_form,
)
from symtrace.loops.ir.kernel import Store
from symtrace.loops.ir.ordering import computable


@dataclass
class Function:
    """The lines of one `__global__` function, and the loops in it that a team shares."""

    lines: list[str] = field(default_factory=list)
    shared_loops: list[tuple[Var, ...]] = field(default_factory=list)
    depth: int = 0
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self.numbers)}"

    def define(self, kind: str, code: str, stem: str = "t") -> str:
        name = self.fresh(stem)
        self.line(f"const {kind} {name} = {code};")
        return name

    @contextlib.contextmanager
    def block(self, header: str, closing: str = "}") -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.line(closing)


@dataclass
class Scope:
    """`values` has the code for what is known so far. `in_step`: a whole team is here, with equal values."""

    function: Function
    schedule: Schedule
    values: dict[Expr, str]
    in_step: bool
    bound: frozenset[Var] = frozenset()

    def count(self, vars: Sequence[Var]) -> str:
        return " * ".join(f"Index({self.get(var.extent)})" for var in vars) or "1"

    def inside(self, vars: Sequence[Var], iteration: str, *, in_step: bool) -> Scope:
        """The scope of one `iteration` of the loops over `vars`, the last of which moves fastest."""
        values = self.values.copy()
        for var in reversed(vars[1:]):
            extent = self.count([var])
            rest = self.function.define("Index", f"{iteration} / {extent}", "rest")
            values[var] = self.function.define("int64", f"{iteration} - {rest} * {extent}", "i")
            iteration = rest
        if vars:
            values[vars[0]] = self.function.define("int64", iteration, "i")
        return replace(self, values=values, bound=self.bound.union(vars), in_step=in_step)

    def get(self, expr: Expr) -> str:
        if isinstance(expr, Const):
            return operators.literal(expr)
        if expr not in self.values:
            self.evaluate([expr])
        return self.values[expr]

    def evaluate(self, roots: Sequence[Expr]) -> None:
        """Compute all that can be computed under `roots`."""
        for step in computable(roots, self.values, self.bound):
            if isinstance(step, list):
                self._reduce(step)
            else:
                self.values[step] = self.function.define(step.dtype.name, self._code(step))

    def stores(self, stores: Sequence[Store]) -> str:
        """Code for the stores, computed but not yet made."""
        self.evaluate([store.value for store in stores])
        return f"all_of({', '.join(map(self._store, stores))})"

    def _store(self, store: Store) -> str:
        fields = self._address(store.target), self.get(store.value), self.get(store.mask or Const(True, BOOL))
        return f"Store<{operators.memory_type(store.target.dtype)}>{{{', '.join(fields)}}}"

    def _code(self, expr: Expr) -> str:
        if isinstance(expr, Load) and expr.array in self.schedule.scalars:
            return f"{self.values[expr.array]}.get({self.get(expr.index[0]) if expr.index else 0})"
        if isinstance(expr, Load):
            return f"*{self._address(expr)}"
        if isinstance(expr, Affine):
            terms, constant = linear_form(expr)
            parts = [
                f"uint64({self.get(atom)})" + f" * {self.get(Const(scale))}" * (scale != 1)
                for atom, scale in terms.items()
            ]
            return " + ".join([*parts, self.get(Const(constant))] if constant else parts)
        assert isinstance(expr, Apply), expr
        return operators.applied(expr, [self.get(operand) for operand in expr.operands])

    def _address(self, access: Load) -> str:
        array, schedule = access.array, self.schedule
        start = self.values[array] + ".address" * (array in schedule.scalars)
        offsets = [
            f"Index({self.get(index)}) * Index({self.get(schedule.stride(array, axis))})"
            for axis, index in enumerate(access.index)
            if index is not ZERO and not (array in schedule.locals and array.shape[axis] is ONE)
        ]
        return f"at({start}, {' + '.join(offsets) or 0})"

    def _reduce(self, group: list[Reduce]) -> None:
        function, bodies = self.function, [reduction.body for reduction in group]
        vars = self.schedule.ordered(group[0].vars, bodies)
        shared = self.in_step and self.schedule.shares(vars, bodies)
        if shared:
            function.shared_loops.append(vars)
        folded, iteration = function.fresh("folded"), function.fresh("iteration")
        call = f"reduce<{batch(vars, bodies)}>({'team' if shared else 'Alone()'}, {self.count(vars)}"
        with function.block(f"const auto {folded} = {call}, [&](Index {iteration})", "});"):
            inner = self.inside(vars, iteration, in_step=self.in_step and not shared)
            inner.evaluate(bodies)
            terms = [inner._term(reduction, iteration) for reduction in group]
            function.line(f"return all_of({', '.join(terms)});")
        for place, reduction in enumerate(group):
            part = folded + ".rest" * place + ".first" * (place + 1 < len(group))
            self.values[reduction] = function.define(reduction.dtype.name, f"{part}.result")

    def _term(self, reduction: Reduce, iteration: str) -> str:
        fields = self.get(reduction.body) + f", {iteration}" * (reduction.op in POSITION_OF)
        return f"fold::{reduction.op}<{reduction.body.dtype.name}>{{{fields}}}"
