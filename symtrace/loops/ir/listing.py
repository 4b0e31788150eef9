"""The Loop IR as text, for people to read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from symtrace.ir.paths import Path
from symtrace.ir.program import Value
from symtrace.loops.ir.expressions import (
    Affine,
    Apply,
    Array,
    Const,
    Expr,
    Load,
    Reduce,
    Scan,
    Var,
    linear_form,
    walk,
)
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.statements import (
    Assign,
    Bind,
    Body,
    CallOut,
    Control,
    For,
    If,
    Launch,
    Multiply,
    WholeLoop,
)
from symtrace.symbolic.expressions import TRUE, as_expr
from symtrace.symbolic.printing import python_text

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
    if isinstance(expr, Scan):
        return f"{expr.op}({texts[expr.body]} up to {texts[expr.var]})"
    prefix = "a" if isinstance(expr, Array) else "i" if isinstance(expr, Var) else "s"
    return f"{prefix}{expr.label}" if isinstance(expr.label, int) else str(expr.label)


def loop_listing(loop: WholeLoop, name: str) -> str:
    kernels: dict[Kernel, str] = {}

    def text(operand: object) -> str:
        return str(operand) if type(operand) in (Value, Path) else python_text(as_expr(operand))

    def control_lines(control: Control) -> Iterator[str]:
        headers = ["while:", "do:"]
        if isinstance(control, For):
            headers = [f"for {text(control.index)} in range({', '.join(map(text, control.bounds))}):"]
        elif isinstance(control, If):
            headers = [f"if {text(control.condition)}:", "else:"]
        for header, body in zip(headers, control.bodies, strict=True):
            yield header
            yield from ("  " + line for line in body_lines(body))

    def body_lines(body: Body) -> Iterator[str]:
        for segment in body.segments:
            yield from (
                f"check {text(condition)}" for condition in segment.conditions if condition is not TRUE
            )
            for step in segment.steps:
                launch = step.launch if isinstance(step, Multiply) else step
                if isinstance(launch, Launch):
                    kernel = kernels.setdefault(launch.kernel, f"{name}_kernel_{len(kernels)}")
                    yield f"{kernel}({', '.join(str(a.label.value or 'scratch') for a in launch.arrays)})"
                elif isinstance(step, Assign | Bind):
                    yield f"{step.node.op.name}({', '.join(value.name for value in step.node.reads())})"
                elif isinstance(step, CallOut):
                    yield f"call {step.node.op.name}({', '.join(map(text, step.operands))})"
                elif isinstance(step, Control):
                    yield from control_lines(step)

    lines = [name, *("  " + line for line in control_lines(loop.control))]
    return "\n".join([*lines, *(listing(kernel, own) for kernel, own in kernels.items())])
