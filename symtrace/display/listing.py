"""A program as text: its inputs, what they may be, its guards and one line for each node."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from symtrace.display.domain import foremost, valid_inputs
from symtrace.display.widening import first_widening
from symtrace.display.wording import is_routine, routine_text, signed, type_text
from symtrace.ir.checks import name_of
from symtrace.ir.program import Node, Program, Value
from symtrace.ir.trees import Instance, is_named_tuple, leaves
from symtrace.symbolic.expressions import is_expr
from symtrace.symbolic.guards import Guard, aligned
from symtrace.symbolic.printing import operand_text, python_text

_MAX_LINES = 2000
_MAX_TERMS = 20
_MAX_NAME_WIDTH = 32


def guard_lines(guards: Sequence[Guard]) -> list[str]:
    shown = [guard for guard in guards if not is_routine(guard)]
    routine = len(guards) - len(shown)
    return aligned(shown) + [f"{'and ' * bool(shown)}{routine_text(routine)}"][: bool(routine)]


def _term_lines(program: Program) -> list[str]:
    terms, rest = foremost(valid_inputs(program), _MAX_TERMS)
    width = max((len(term.name) for term in terms if len(term.name) <= _MAX_NAME_WIDTH), default=0)
    lines = []
    for term in terms:
        lines.append(f"{term.name:>{width}}: {term.allowed}")
        if term.pin:
            lines[-1] += f"   PINNED at {(term.pin.culprit or term.pin.line).quoted()}"
            lines.append(f"{'':{width}}  {term.remedy.replace('`', '')}")
    return lines + [f"and {len(rest):,} more"] * bool(rest)


def tree_text(tree: Any) -> str:
    """A structure with the type of each array in its place."""
    return _Listing(type_text).text(tree)


def listing(program: Program) -> str:
    names = {value: path.label for value, path in program.inputs.items()}
    writer, widening = _Listing(lambda value: names.get(value, value.name)), first_widening(program)
    lines = [
        f"graph of {program.name}({', '.join(path.label for path in program.parameters)})   ({program.line})"
    ]
    sections = {
        "inputs": [f"{path}: {type_text(value)}" for value, path in program.inputs.items()],
        "valid inputs": _term_lines(program),
        "guards": guard_lines(program.guards),
        "precision": [f"{widening.text} at {widening.line.quoted()}"] if widening else [],
        "body": [*writer.lines(program.nodes), f"return {writer.text(program.result)}"],
    }
    for title, rows in sections.items():
        if len(rows) > _MAX_LINES:
            rows[_MAX_LINES - 10 : -10] = [f"... {len(rows) - _MAX_LINES:,} more lines"]
        lines += [f"{title}:", *(f"  {row}" for row in rows)] if rows else []
    return "\n".join(lines)


class _Listing:
    def __init__(self, value_text: Callable[[Value], str]) -> None:
        self._value_text = value_text

    def text(self, tree: Any) -> str:
        if isinstance(tree, Value):
            return self._value_text(tree)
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
            operands = [operand_text(a) if is_expr(a) else signed(self.text(a), node) for a in args]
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
                if region.results or not region.nodes:
                    yield f"    yield {', '.join(map(self.text, region.results))}".rstrip()
