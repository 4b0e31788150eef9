"""Reductions over any axes, and scans along one."""

from typing import Any, cast

from symtrace.loops.fusion.block import Block, Element, lowers
from symtrace.loops.fusion.speculation import Unfusable, only_if
from symtrace.loops.ir.expressions import BOOL, ONE, POSITION_OF, ZERO, Expr, Reduce, Scan, Var
from symtrace.loops.ir.storage import Index, View, is_fusable, loops_over, plain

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
        details = block.node.details
        if details.reduced_axes is None or block.node.writes:
            raise Unfusable
        if view.array.label.fresh and view.array.label.value is not None:
            block.expect_to_fit(view.array.label.value)
        self.axes, self.keepdims, self.shape = details.reduced_axes, details.keepdims, view.shape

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


@lowers("sum", "prod")
def _lower_total(block: Block, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> None:
    view, op, dtype = block.view(a), _UFUNCS[block.node.op.name], block.result.dtype
    # In another order, a product of floats could overflow where NumPy's does not.
    only_if(op == "add" or dtype.kind not in "fc")
    block.give(_Axes(block, view).reduced(op, block.reader(a, view.shape, dtype)))


@lowers("any", "all")
def _lower_logical(block: Block, a: Any, axis: Any = None, *, keepdims: Any = False) -> None:
    view = block.view(a)
    block.give(_Axes(block, view).reduced(_UFUNCS[block.node.op.name], block.reader(a, view.shape, BOOL)))


@lowers("max", "min", "argmax", "argmin")
def _lower_extreme(block: Block, a: Any, axis: Any = None, *, keepdims: Any = False) -> None:
    view, name = block.view(a), block.node.op.name
    block.give(_Axes(block, view).reduced(_UFUNCS.get(name, name), view.at))


@lowers("cumsum", "cumprod")
def _lower_running_total(block: Block, a: Any, axis: Any = None, dtype: Any = None) -> None:
    op = _UFUNCS[block.node.op.name.removeprefix("cum")]
    _lower_scan(block, op, a, 0 if axis is None and len(block.view(a).shape) == 1 else axis)


@lowers(*(f"{op}.accumulate" for op in _UFUNCS.values()))
def _lower_accumulate(block: Block, array: Any, axis: Any = 0) -> None:
    _lower_scan(block, block.node.op.name.removesuffix(".accumulate"), array, axis)


def _lower_scan(block: Block, op: str, a: Any, axis: Any) -> None:
    shape, dtype, axis = block.view(a).shape, block.result.dtype, plain(axis)
    only_if(type(axis) is int and -a.ndim <= axis < a.ndim and shape[axis] is not ONE)
    only_if(is_fusable(dtype, "fdFD" if op == "add" else "fd") and block.context.supports("scan", dtype))
    only_if(dtype.kind != "f" or op in ("maximum", "minimum") or not block.context.checks_errors)
    vars, index = loops_over(shape)
    along, term = cast(Var, index[axis]), block.reader(a, shape, dtype)(index)
    vars = (*(var for var in vars if var is not along), along)
    block.assign(vars, block.allocate().at(index), Scan(op, along, term), defines=True)
