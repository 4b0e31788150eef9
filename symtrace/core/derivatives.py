"""The table of derivatives, and the builder through which a rule passes a cotangent on to its operands.

The cotangent of a complex `x + iy` is `dL/dx + i dL/dy`, so a rule multiplies by the conjugate of its slope.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.operands import spec_of
from symtrace.core.proofs import known_equal
from symtrace.core.shapes import Shape, replaced
from symtrace.core.table import OPS, Rule, name_of
from symtrace.ir.details import Details
from symtrace.ir.op import Op, writer_of
from symtrace.ir.program import Value, symbols_in
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves
from symtrace.symbolic.expressions import is_expr, type_of
from symtrace.symbolic.scalars import is_number

_RULES: dict[str, Callable[..., None]] = {}
_FLAT: set[str] = set()


def derivative(*functions: Any) -> Callable[[Rule], Rule]:
    """Says how these functions, or ops by name, pass a cotangent back.

    A rule takes an `Adjoint`, the result's cotangent, the result, and NumPy's arguments apart from `out`.
    For several results it gets lists, with None where there is no cotangent. An op that writes is seen in
    its pure form. A rule may raise NoRule before it has passed anything on: the decomposition is then used.
    """

    def register(rule: Rule) -> Rule:
        _RULES.update({item if isinstance(item, str) else name_of(item): rule for item in functions})
        return rule

    return register


def flat(names: str) -> None:
    """Says that these ops' results do not move when their operands move a little."""
    _FLAT.update(names.split())


def derivative_of(op: Op) -> Callable[..., None] | None:
    return None if op.custom else _RULES.get((writer_of(op) or op).name)


def is_flat(op: Op) -> bool:
    return not op.custom and (writer_of(op) or op).name in _FLAT


def is_inexact(item: Any) -> bool:
    """Whether it is a Value or an expression of floats or complex numbers."""
    if type(item) is Value:
        return item.dtype.kind in "fc"
    return is_expr(item) and type_of(item) in (float, complex)


@dataclass(frozen=True)
class Cotangent:
    array: Array  # a NumPy scalar if it has no axes
    is_owned: bool = False  # nothing else can see its memory, so it is updated in place
    is_masked: bool = False  # it may be zero where the function has left elements out


class Adjoint(Builder):
    """`cotangents` are the sums so far, for the Values and expressions that are `active`."""

    active: set[Any]
    cotangents: dict[Any, Cotangent]
    incoming: Cotangent  # that of the call's result
    sums_changed = 0  # how often

    def wants(self, operand: Any) -> bool:
        items = [item for item in leaves(self.operands(operand)) if is_inexact(item)]
        return not self.active.isdisjoint([*items, *symbols_in(items)])

    def add(self, x: Any, g: Array, *, is_owned: bool = False, is_masked: bool = False) -> None:
        """Adds `g`, which has its shape, to the cotangent of an operand: an array, a number or a list."""
        if not self.wants(x):
            return
        if isinstance(x, (list, tuple)):
            for place, item in enumerate(x):
                self.add(item, g.at(0, place) if g.ndim > 1 else self.element(g, place))
            return
        key, like = self.operand(x), spec_of(x)
        own = (g if like.dtype.kind == "c" else g.real).astype(like.dtype).known_as(like.shape)
        is_owned &= bool(own.ndim) and (own._value is g._value or own.dtype != g.real.dtype)
        new = Cotangent(
            own if own.ndim else self.unboxed(own), is_owned, is_masked or self.incoming.is_masked
        )
        if (old := self.cotangents.get(key)) is not None:
            both = (old, new) if old.is_owned or not new.is_owned else (new, old)
            total, term = (one.array.known_as(like.shape) for one in both)
            total = self.add_in_place(total, term) if both[0].is_owned else total + term
            new = Cotangent(total, both[0].is_owned, old.is_masked and new.is_masked)
        self.cotangents[key] = new
        self.sums_changed += 1

    def add_in_place(self, total: Array, term: Array) -> Array:
        details = Details(((False,) * total.ndim, (False,) * term.ndim))
        self.append(OPS["add"], (total, term), total, {"out": total}, writes=(total._value,), details=details)
        return total

    def total(self, x: Any) -> Array:
        """The cotangent of `x` so far. If it has axes, the caller may update it in place."""
        key, like = self.operand(x), spec_of(x)
        if (found := self.cotangents.get(key)) is None:
            zeros = self.full(like.shape, 0, like.dtype) if like.ndim else self.scalar(0, like.dtype)
            found = Cotangent(zeros, bool(like.ndim), is_masked=True)
        self.cotangents[key] = found = self._owned(found)
        self.sums_changed += 1
        return found.array.known_as(like.shape)

    def _owned(self, g: Cotangent) -> Cotangent:
        if g.is_owned or not g.array.ndim:
            return g
        return replace(g, array=self.apply(OPS["copy:method"], g.array), is_owned=True)

    def taken_over(self, g: Array) -> Array:
        """The result's cotangent, as an array that the rule may write to and pass on."""
        return g if self.incoming.is_owned else self._owned(Cotangent(g)).array

    def add_spread(self, x: Any, g: Array, stretched: Sequence[bool] | None = None, **traits: bool) -> None:
        """For an operand that was broadcast to the shape of `g`, along the `stretched` axes if known."""
        if self.wants(x):
            self.add(x, self.summed_to(g, () if is_number(x) else self.array(x).shape, stretched), **traits)

    def summed_to(self, g: Array, shape: Shape, stretched: Sequence[bool] | None = None) -> Array:
        g = g.with_rank(len(shape))
        extra = g.ndim - len(shape)
        if stretched is None:
            pairs = list(zip(shape, g.shape[extra:], strict=True))
            stretched = [not known_equal(own, wide) and known_equal(own, 1) for own, wide in pairs]
            for axis, (own, wide) in enumerate(pairs, extra):
                if not known_equal(own, wide) and not known_equal(own, 1):
                    g = self._summed_if_stretched(g, axis, own)
        inner = [axis for axis, is_stretched in enumerate(stretched) if is_stretched]
        g = g.sum([*range(extra), *(extra + axis for axis in inner)])
        return g.expand(*inner).known_as(shape)

    def _summed_if_stretched(self, g: Array, axis: int, size: Any) -> Array:
        like = Spec.of(replaced(g.shape, axis, size), g.dtype)
        return self.cond(size == g.shape[axis], lambda: g, lambda: g.sum([axis], True), like=like)

    def times(self, g: Array, slope: Any) -> Array:
        """The chain rule's product, which is zero wherever `g` is, whatever the slope."""
        if is_number(slope) and not self.has_operands(slope) and np.isfinite(slope):
            return g if slope == 1 else -g if slope == -1 else g * slope.conjugate()
        slope = self.array(slope).conjugate()
        return self.unless_zero(
            g, g * slope.astype(np.result_type(g.dtype, 1j if slope.dtype.kind == "c" else 1))
        )

    def unless_zero(self, g: Array, product: Array) -> Array:
        """`product`, which is a multiple of `g`, with zero in the place of a NaN that came of 0 * inf."""
        made: Array = self.apply(OPS["strong_zero"], g, product)
        return made
