"""Reductions over any axes, and the statistics that NumPy builds from them."""

from __future__ import annotations

import math
from typing import Any

from symtrace.passes.fusion.block import Block, Element, Index, View, is_fusable, plain
from symtrace.passes.fusion.rules.table import lowers, only_if
from symtrace.passes.loops.expressions import (
    BOOL,
    DOUBLE,
    ONE,
    POSITION_OF,
    ZERO,
    Const,
    Expr,
    Reduce,
    Var,
    converted,
    product,
)

_UFUNCS = {
    "sum": "add",
    "prod": "multiply",
    "max": "maximum",
    "min": "minimum",
    "any": "logical_or",
    "all": "logical_and",
}


class _Axes:
    """The node's reduced axes, of an operand with the shape of `view`."""

    def __init__(self, block: Block, view: View) -> None:
        only_if("axes" in block.node.details and not block.node.writes)
        if view.array.label.fresh and view.array.label.value is not None:
            block.expect_to_fit(view.array.label.value)
        self.axes: tuple[int, ...] = block.node.details["axes"]
        self.keepdims: bool = block.node.details["keepdims"]
        self.shape = view.shape
        self.count = converted(product(view.shape[axis] for axis in self.axes), DOUBLE)

    def reduced(self, op: str, element: Element) -> Element:
        # Variables with names of their own cannot be captured, wherever the reduction is inlined.
        vars = {axis: Var(object(), self.shape[axis]) for axis in self.axes if self.shape[axis] is not ONE}

        def reduction(at: Index) -> Expr:
            index = list(at)
            for axis in self.axes:
                index[axis : axis + self.keepdims] = [vars.get(axis, ZERO)]
            only_if(vars and (len(vars) == 1 or op not in POSITION_OF))
            return Reduce(op, vars.values(), element(index))

        return reduction

    def kept(self, index: Index) -> Index:
        """The element of the result that `index` of the operand goes into."""
        if self.keepdims:
            return [ZERO if axis in self.axes else own for axis, own in enumerate(index)]
        return [own for axis, own in enumerate(index) if axis not in self.axes]


def _divided(block: Block, total: Expr, count: Expr) -> Expr:
    """NumPy divides by a 64-bit integer, so in double precision."""
    return converted(block.apply("divide", converted(total, DOUBLE), count), total.dtype)


@lowers("sum", "prod")
def _lower_total(block: Block, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> None:
    view, op, dtype = block.view(a), _UFUNCS[block.node.op.name], block.result.dtype
    # In another order, a product of floats could overflow where NumPy's does not.
    only_if(op == "add" or dtype.kind != "f")
    block.give(_Axes(block, view).reduced(op, block.reader(a, view.shape, dtype)))


@lowers("any", "all")
def _lower_logical(block: Block, a: Any, axis: Any = None, *, keepdims: Any = False) -> None:
    view = block.view(a)
    block.give(_Axes(block, view).reduced(_UFUNCS[block.node.op.name], block.reader(a, view.shape, BOOL)))


@lowers("max", "min", "argmax", "argmin")
def _lower_extreme(block: Block, a: Any, axis: Any = None, *, keepdims: Any = False) -> None:
    view, name = block.view(a), block.node.op.name
    block.give(_Axes(block, view).reduced(_UFUNCS.get(name, name), view.at))


def _mean(block: Block, a: Any, ddof: Any = 0) -> tuple[_Axes, Element, Element]:
    view, dtype = block.view(a), block.result.dtype
    only_if(dtype.kind == "f" and is_fusable(dtype))
    axes, read = _Axes(block, view), block.reader(a, view.shape, dtype)
    if block.context.checks_errors:  # NumPy warns of too few terms, even if it has nothing to compute.
        only_if(type(ddof) is int)
        block.require(math.prod(a.shape[axis] for axis in axes.axes), low=max(ddof, 0) + 1)
    total = axes.reduced("add", read)
    return axes, read, lambda at: _divided(block, total(at), axes.count)


@lowers("mean")
def _lower_mean(block: Block, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> None:
    block.give(_mean(block, a)[2])


@lowers("var", "std")
def _lower_spread(block: Block, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> None:
    axes, read, mean = _mean(block, a, plain(ddof))
    means = block.temporary(block.allocate().shape, mean)

    def square(at: Index) -> Expr:
        return block.apply("square", block.apply("subtract", read(at), means.at(axes.kept(at))))

    total, count = axes.reduced("add", square), axes.count
    if plain(ddof) != 0:
        count = block.apply("subtract", count, block.number(ddof, DOUBLE))
        count = block.apply("maximum", count, Const(0, DOUBLE))

    def element(at: Index) -> Expr:
        variance = _divided(block, total(at), count)
        return block.apply("sqrt", variance) if block.node.op.name == "std" else variance

    block.give(element)
