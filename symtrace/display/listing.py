"""A program as text: its inputs, its guards and one line for each node."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symtrace.ir.checks import name_of
from symtrace.ir.program import OBJECT, Node, Program, Value
from symtrace.ir.spec import size_text
from symtrace.ir.trees import Instance, is_named_tuple, leaves
from symtrace.symbolic.expressions import is_expr
from symtrace.symbolic.guards import Guard, Guards, aligned
from symtrace.symbolic.printing import python_text

_MAX_LINES = 2000


def is_routine(guard: Guard) -> bool:
    """A guard on a type, or on which function a name means. There are many, and they rarely fail."""
    if guard.reason in ("made an int64", "no output rule"):
        return True
    return guard.expr is None and guard.reason in (
        "argument",
        "captured",
        "distinct objects",
        "one object",
        "one variable",
    )


def guard_lines(guards: Sequence[Guard]) -> list[str]:
    shown = [guard for guard in guards if not is_routine(guard)]
    routine = len(guards) - len(shown)
    counted = f"{routine} routine guard{'s' * (routine != 1)}"
    summary = f"{'and ' * bool(shown)}{counted} on types, ranks and captured names"
    return aligned(shown) + [summary][: bool(routine)]


class GraphGuards(Guards):
    """All of a graph's guards. At a prompt, the routine ones are only counted."""

    def __repr__(self) -> str:
        return "\n".join(guard_lines(self)) or "no guards"


def type_text(value: Value) -> str:
    if value.dtype == OBJECT:
        return "object"
    return str(value.dtype) if value.scalar else f"{value.dtype}[{', '.join(map(size_text, value.shape))}]"


def listing(program: Program) -> str:
    writer = _Listing(program)
    lines = [
        f"graph of {program.name}({', '.join(path.label for path in program.parameters)})   ({program.line})"
    ]
    sections = {
        "inputs": [f"{path}: {type_text(value)}" for value, path in program.inputs.items()],
        "guards": guard_lines(program.guards),
        "body": [*writer.lines(program.nodes), f"return {writer.text(program.result)}"],
    }
    for title, rows in sections.items():
        if len(rows) > _MAX_LINES:
            rows[_MAX_LINES - 10 : -10] = [f"... {len(rows) - _MAX_LINES:,} more lines"]
        lines += [f"{title}:", *(f"  {row}" for row in rows)] if rows else []
    return "\n".join(lines)


class _Listing:
    def __init__(self, program: Program) -> None:
        self._names = {value: path.label for value, path in program.inputs.items()}

    def text(self, tree: Any) -> str:
        if isinstance(tree, Value):
            return self._names.get(tree, tree.name)
        if isinstance(tree, Instance) or is_named_tuple(tree):
            cls, fields = (
                (tree.cls, tree.attributes) if isinstance(tree, Instance) else (type(tree), tree._asdict())
            )
            return f"{cls.__name__}({self._arguments((), fields)})"
        if isinstance(tree, (tuple, list)):
            items = ", ".join(map(self.text, tree))
            return f"[{items}]" if isinstance(tree, list) else f"({items}{',' * (len(tree) == 1)})"
        if isinstance(tree, dict):
            return f"{{{', '.join(f'{key!r}: {self.text(item)}' for key, item in tree.items())}}}"
        if isinstance(tree, slice):
            bounds = [
                "" if bound is None else self.text(bound) for bound in (tree.start, tree.stop, tree.step)
            ]
            return ":".join(bounds).removesuffix(":")
        if isinstance(tree, (np.ndarray, np.dtype)):
            return (
                " ".join(np.array2string(tree, threshold=6).split())
                if isinstance(tree, np.ndarray)
                else str(tree)
            )
        return python_text(tree) if is_expr(tree) else "..." if tree is Ellipsis else name_of(tree)

    def _arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        return ", ".join(
            [*map(self.text, args), *(f"{name}={self.text(value)}" for name, value in kwargs.items())]
        )

    def _declared(self, variables: Sequence[Any]) -> str:
        return ", ".join(
            f"{v.name}: {type_text(v)}" if isinstance(v, Value) else self.text(v) for v in variables
        )

    def _statement(self, node: Node) -> str:
        name, args = node.op.name, node.args
        if name in ("guard", "no_error", "scalar"):
            return f"compute {self.text(args[0])}" if name == "scalar" else f"guard {node.guard}"
        if name in ("getitem", "setitem"):
            key = (
                ", ".join(map(self.text, args[1]))
                if type(args[1]) is tuple and args[1]
                else self.text(args[1])
            )
            call = f"{self.text(args[0])}[{key}]" + (f" = {self.text(args[2])}" if name == "setitem" else "")
        elif node.op.template and not node.kwargs:
            operands = [
                f"({self.text(a)})" if is_expr(a) and a.args and " " in self.text(a) else self.text(a)
                for a in args
            ]
            call = node.op.template.format(*operands)
        else:
            call = f"{name}({self._arguments(args, node.kwargs)})"
        made = [result for result in leaves(node.results) if any(result is v for v in node.defines())]
        return f"{self._declared(made)} = {call}" if made else call

    def lines(self, nodes: Sequence[Node]) -> Iterator[str]:
        for node in nodes:
            yield f"{self._statement(node)}   # {node.line}"
            for region in node.regions:
                yield f"  region({self._declared(region.parameters)}):"
                yield from (f"    {line}" for line in self.lines(region.nodes))
                yield f"    yield {', '.join(map(self.text, region.results))}"
