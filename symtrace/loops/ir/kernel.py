"""A kernel: loops over run-time extents that store expressions into arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

from symtrace.loops.ir.expressions import (
    BOOL,
    COMPARISONS,
    Apply,
    Argument,
    Array,
    Expr,
    Load,
    Reduce,
    Rule,
    Scan,
    Var,
    only_marks,
    rewrite,
    update_of,
    walk,
)


class Store(NamedTuple):
    target: Load
    value: Expr

    @property
    def mask(self) -> Expr | None:
        """Where this is false the target must not be touched, since another thread may be writing it."""
        masks, value = [], self.value
        while isinstance(value, Apply) and value.op == "masked":
            mask, _, value = value.operands
            masks.append(mask)
        if not masks or value is not self.target:
            return None
        return reduce(lambda one, other: Apply("logical_or", BOOL, one, other), masks)


@dataclass(frozen=True)
class Stage:
    """Stores made for each value of `vars`, in any order. Loads see memory as it was before the stage.

    One with a `Scan` or an `update` runs in order instead.
    """

    vars: tuple[Var, ...]
    stores: tuple[Store, ...]

    @classmethod
    def of(cls, vars: tuple[Var, ...], roots: Sequence[Any]) -> Stage:
        """`roots` are targets and values in turn, as the property gives them."""
        return cls(vars, tuple(map(Store, roots[::2], roots[1::2])))

    @property
    def roots(self) -> list[Expr]:
        return [expr for store in self.stores for expr in store]

    @property
    def is_ordered(self) -> bool:
        return any(isinstance(expr, Scan) or update_of(expr) for expr in walk(self.roots))


@dataclass(frozen=True)
class Kernel:
    """For each value of `outer`, in any order or all at once, run the stages one after another.

    An outer loop whose extent depends on the others runs in order, inside them.

    The caller passes `arrays`, then `arguments`. An `Argument` that is not listed is a dimension of one
    of the arrays. `locals` are private to one value of `outer`: they keep the outer variables in their
    indices, but on axes of size 1 that add nothing to the address. Equal kernels share their code.
    """

    outer: tuple[Var, ...]
    stages: tuple[Stage, ...]
    arrays: tuple[Array, ...] = ()
    arguments: tuple[Argument, ...] = ()
    locals: tuple[Array, ...] = ()
    watched: frozenset[str] = frozenset()  # the errors of `np.errstate` for which it raises, once it is done

    @property
    def roots(self) -> list[Expr]:
        """Every loop variable, target and stored value."""
        return [*self.outer, *(expr for stage in self.stages for expr in (*stage.vars, *stage.roots))]

    @property
    def written(self) -> set[Array]:
        return {store.target.array for stage in self.stages for store in stage.stores}

    @property
    def parts(self) -> list[Kernel]:
        """The kernels that do its work in turn: one for each stage, if no outer loop ties them together."""
        if self.outer or len(self.stages) == 1:
            return [self]
        return [replace(self, outer=stage.vars, stages=(Stage((), stage.stores),)) for stage in self.stages]

    def rewritten(self, rule: Rule | None = None, given: Mapping[Any, Expr] | None = None) -> Kernel:
        """See `rewrite`. Variables and arguments that become something else leave their lists."""
        old = [*self.roots, *self.arrays, *self.arguments, *self.locals]
        new: dict[Expr, Any] = dict(zip(old, rewrite(old, rule, given), strict=True))

        def kept(exprs: tuple[Expr, ...]) -> tuple[Any, ...]:
            return tuple(new[expr] for expr in exprs if type(new[expr]) is type(expr))

        stages = tuple(
            Stage.of(kept(stage.vars), [new[root] for root in stage.roots]) for stage in self.stages
        )
        arrays, arguments, locals = map(kept, (self.arrays, self.arguments, self.locals))
        return Kernel(kept(self.outer), stages, arrays, arguments, locals, self.watched)


_SIMPLE_OPS = frozenset[str]().union(
    ("add", "subtract", "multiply", "negative", "positive", "absolute", "fabs", "square", "sign", "copysign"),
    ("maximum", "minimum", "fmax", "fmin", "floor", "ceil", "trunc", "rint", "conjugate"),
    ("cast", "where", "masked", "product", "fma", "complex", "real", "imag"),
    COMPARISONS,
    ("logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf", "isfinite", "signbit"),
    ("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
)
_DIVIDER_OPS = frozenset(["divide", "reciprocal", "sqrt"])

EXPENSIVE = 24


def cost(expr: Expr) -> int:
    """Roughly how many vector instructions `expr` takes, without its operands."""
    if isinstance(expr, Apply) and not only_marks(expr):
        if expr.op in ("absolute", "divide") and expr.operands[0].dtype.kind == "c":
            return EXPENSIVE
        return 1 if expr.op in _SIMPLE_OPS else 8 if expr.op in _DIVIDER_OPS else EXPENSIVE
    return 2 * EXPENSIVE if isinstance(expr, Scan) else int(isinstance(expr, Load | Reduce))
