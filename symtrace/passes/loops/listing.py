"""A kernel as text, for people to read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from symtrace.passes.loops.expressions import (
    Affine,
    Apply,
    Array,
    Const,
    Expr,
    Load,
    Reduce,
    Var,
    linear_form,
    walk,
)
from symtrace.passes.loops.kernel import Kernel

_LONGEST_INLINE = 80


def listing(kernel: Kernel, name: str = "kernel") -> str:
    """An operation that is used twice, or is long, gets a name. The names are explained at the end."""
    exprs = walk([*kernel.roots, *kernel.arguments])
    uses = Counter([*kernel.roots, *(operand for expr in exprs for operand in expr.operands)])
    texts: dict[Expr, str] = {}
    named: list[str] = []
    for expr in exprs:
        texts[expr] = text = _text(expr, texts)
        if isinstance(expr, Apply | Reduce) and (uses[expr] > 1 or len(text) > _LONGEST_INLINE):
            texts[expr] = f"t{len(named)}"
            named.append(f"  {texts[expr]} is {text}")

    def loops(vars: Sequence[Var], depth: int) -> list[str]:
        return [f"{'  ' * (depth + k)}for {texts[var]} < {texts[var.extent]}:" for k, var in enumerate(vars)]

    declared = [f"{texts[array]}: {array.dtype}[{_joined(array.shape, texts)}]" for array in kernel.arrays]
    declared += [f"{texts[argument]}: {argument.dtype}" for argument in kernel.arguments]
    lines = [f"{name}({', '.join(declared)})", *loops(kernel.outer, 1)]
    for stage in kernel.stages:
        lines += loops(stage.vars, 1 + len(kernel.outer))
        indent = "  " * (1 + len(kernel.outer) + len(stage.vars))
        lines += [f"{indent}{texts[target]} = {texts[value]}" for target, value in stage.stores]
    return "\n".join([*lines, *named])


def _joined(exprs: Iterable[Expr], texts: dict[Expr, str]) -> str:
    return ", ".join(texts[expr] for expr in exprs)


def _text(expr: Expr, texts: dict[Expr, str]) -> str:
    if isinstance(expr, Const):
        return str(expr.dtype.type(expr.value))
    if isinstance(expr, Affine):
        terms, constant = linear_form(expr)
        parts = [texts[atom] if scale == 1 else f"{scale} * {texts[atom]}" for atom, scale in terms.items()]
        return " + ".join([*parts, str(constant)] if constant else parts)
    if isinstance(expr, Apply):
        return f"{expr.dtype if expr.op == 'cast' else expr.op}({_joined(expr.operands, texts)})"
    if isinstance(expr, Load):
        return f"{texts[expr.array]}[{_joined(expr.index, texts)}]"
    if isinstance(expr, Reduce):
        loops = "".join(f" for {texts[var]} < {texts[var.extent]}" for var in expr.vars)
        return f"{expr.op}({texts[expr.body]}{loops})"
    prefix = "a" if isinstance(expr, Array) else "i" if isinstance(expr, Var) else "s"
    return f"{prefix}{expr.label}" if isinstance(expr.label, int) else str(expr.label)
