"""A whole loop as text, for people to read."""

from __future__ import annotations

from collections.abc import Iterator

from symtrace.ir.program import Value
from symtrace.passes.fusion.sharing import Launch
from symtrace.passes.fusion.statements import Assign
from symtrace.passes.loops.kernel import Kernel
from symtrace.passes.loops.listing import listing
from symtrace.passes.whole_loops.block import Bind
from symtrace.passes.whole_loops.steps import Body, Control, Multiply, Print, WholeLoop
from symtrace.primitives import effects
from symtrace.symbolic.expressions import TRUE, as_expr
from symtrace.symbolic.printing import python_text


def loop_listing(loop: WholeLoop, name: str) -> str:
    kernels: dict[Kernel, str] = {}

    def text(operand: object) -> str:
        return operand.name if type(operand) is Value else python_text(as_expr(operand))

    def control_lines(control: Control) -> Iterator[str]:
        node = control.node
        if node.op is effects.FORI_LOOP:
            bounds = ", ".join(map(text, node.args[:3]))
            headers = [f"for {text(node.regions[0].parameters[0])} in range({bounds}):"]
        else:
            headers = [f"if {text(node.args[0])}:", "else:"] if node.op is effects.COND else ["while:", "do:"]
        for header, body in zip(headers, control.bodies, strict=True):
            yield header
            yield from ("  " + line for line in body_lines(body))

    def body_lines(body: Body) -> Iterator[str]:
        for stretch in body.stretches:
            yield from (
                f"check {text(condition)}" for condition in stretch.conditions if condition is not TRUE
            )
            for step in stretch.steps:
                launch = step.launch if isinstance(step, Multiply) else step
                if isinstance(launch, Launch):
                    kernel = kernels.setdefault(launch.kernel, f"{name}_kernel_{len(kernels)}")
                    yield f"{kernel}({', '.join(str(a.label.value or 'scratch') for a in launch.arrays)})"
                elif isinstance(step, Assign | Bind):
                    yield f"{step.node.op.name}({', '.join(value.name for value in step.node.reads())})"
                elif isinstance(step, Print):
                    yield f"print({', '.join(map(text, step.operands))})"
                elif isinstance(step, Control):
                    yield from control_lines(step)

    lines = [name, *("  " + line for line in control_lines(loop.control))]
    return "\n".join([*lines, *(listing(kernel, own) for kernel, own in kernels.items())])
