"""Separates each kernel from its arguments, so that the steps of an unrolled loop share one kernel.

First every offset, size and constant becomes an argument, and kernels that are then equal are grouped.
An argument on which a whole group agrees becomes a constant again.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, cast

from symtrace.loops.fusion.merging import Nest
from symtrace.loops.ir.expressions import (
    DOUBLE,
    INDEX,
    ONE,
    ZERO,
    Argument,
    Array,
    Const,
    Expr,
    Load,
    Reduce,
    Var,
    affine,
    converted,
    linear_form,
    walk,
)
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.statements import Launch


class _Offset(NamedTuple):
    """The constant part of one index. Two that are equal by chance stay two arguments."""

    value: int
    load: Load
    axis: int


def share(kernels: Mapping[Nest, Kernel]) -> dict[Nest, Launch]:
    launches = {nest: _generalise(nest, kernel) for nest, kernel in kernels.items()}
    groups: dict[Kernel, list[Launch]] = {}
    for launch in launches.values():
        groups.setdefault(launch.kernel, []).append(launch)
    for kernel, group in groups.items():
        special = _specialise(kernel, group)
        for launch in group:
            launch.kernel = special
            launch.arguments = [launch.arguments[argument.label] for argument in special.arguments]
    return launches


def _generalise(nest: Nest, kernel: Kernel) -> Launch:
    kernel = kernel.rewritten(_separate_offsets)
    names = _reduction_names(kernel)
    private = {local.label: f"local{number}" for number, local in enumerate(kernel.locals)}
    launch = Launch(kernel, [], [], nest.statements)
    arrays: list[Array] = []
    arguments: list[Argument] = []
    originals = {array.label: array for array in walk(kernel.roots) if isinstance(array, Array)}

    def argument(source: Expr) -> Argument:
        launch.arguments.append(source)
        arguments.append(Argument(len(arguments), source.dtype))
        return arguments[-1]

    def number(expr: Expr) -> Expr:
        if isinstance(expr, Argument):
            return argument(Const(expr.label.value) if isinstance(expr.label, _Offset) else expr)
        if isinstance(expr, Const) and expr not in (ZERO, ONE) and expr.dtype.kind in "fi":
            widest = DOUBLE if expr.dtype.kind == "f" else INDEX
            return converted(argument(Const(expr.value, widest)), expr.dtype)
        if isinstance(expr, Var):
            return Var(names.get(expr.label, expr.label), expr.extent)
        if isinstance(expr, Array):
            if expr.label in private:
                return Array(private[expr.label], expr.dtype, expr.shape)
            launch.arrays.append(originals[expr.label])
            arrays.append(Array(len(arrays), expr.dtype, expr.shape))
            return arrays[-1]
        return expr

    launch.kernel = replace(kernel.rewritten(number), arrays=tuple(arrays), arguments=tuple(arguments))
    return launch


def _separate_offsets(load: Expr) -> Expr:
    if not isinstance(load, Load):
        return load
    index = list(load.index)
    for axis, size in enumerate(load.array.shape):
        terms, constant = linear_form(index[axis])
        if constant or (not terms and size is not ONE):
            index[axis] = affine([*terms.items(), (Argument(_Offset(constant, load, axis)), 1)])
    return Load(load.array, index)


def _reduction_names(kernel: Kernel) -> dict[object, str]:
    """Name variables by how deeply reductions nest inside theirs. Siblings can then share a loop."""
    heights: dict[Expr, int] = {}
    levels: dict[object, tuple[int, int]] = {}
    for expr in walk(kernel.roots):
        heights[expr] = max((heights[operand] for operand in expr.operands), default=0)
        if isinstance(expr, Reduce):
            heights[expr] += 1
            for position, var in enumerate(expr.vars):
                levels[var.label] = max(levels.get(var.label, (0, 0)), (heights[expr], position))
    return {label: f"r{height}{'_' * position}" for label, (height, position) in levels.items()}


def _specialise(kernel: Kernel, group: list[Launch]) -> Kernel:
    columns = zip(*(launch.arguments for launch in group), strict=True)
    first_with: dict[tuple[Expr, ...], Expr] = {}
    replacements: dict[Argument, Expr] = {}
    for argument, column in zip(kernel.arguments, columns, strict=True):
        agreed = isinstance(column[0], Const) and len(set(column)) == 1
        replacements[argument] = column[0] if agreed else first_with.setdefault(column, argument)
    kernel = kernel.rewritten(given=replacements)
    dimensions = {size for array in kernel.arrays for size in array.shape}
    passed = [argument for argument in first_with.values() if argument not in dimensions]
    return replace(kernel, arguments=tuple(cast("list[Argument]", passed)))
