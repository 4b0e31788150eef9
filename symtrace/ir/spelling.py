"""Spells what a graph computes as the user might have: `x.sum() > 0` for `item(v2)`."""

import ast
from collections.abc import Iterable, Mapping
from typing import Any

from symtrace.ir.checks import name_of
from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Program, Value, walk
from symtrace.symbolic.expressions import Expr, is_expr, symbols_of, type_of
from symtrace.symbolic.printing import operand_text, python_text

_METHODS = frozenset(
    ("sum", "prod", "mean", "std", "var", "min", "max", "argmin", "argmax", "any", "all", "astype", "ravel")
)
_MAX_DEPTH, _MAX_LENGTH, _MAX_GUARDS = 6, 100, 100


def makers_in(nodes: Iterable[Node]) -> dict[Any, Node]:
    return {made: node for node in nodes for made in node.defines()}


def variable_of(value: Any, makers: Mapping[Any, Node]) -> str | None:
    """The name that the line which made it gives it, if that is plain from the source."""
    node = makers.get(value)
    try:
        (statement,) = ast.parse(node.line.source().strip() if node else "").body
    except (SyntaxError, ValueError, RecursionError):
        return None
    assert node is not None
    on_its_line = [other for other in makers.values() if other.line == node.line and other.call is node.call]
    match statement:
        case ast.Assign([ast.Name(name)], outermost) if on_its_line[-1].results is value:
            called = ast.unparse(outermost.func).rpartition(".")[2] if isinstance(outermost, ast.Call) else ""
            is_operator = isinstance(outermost, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Subscript)
            return name if is_operator or called == node.op.name.rpartition(".")[2] else None
    return None


def spellings(condition: Expr, makers: Mapping[Any, Node], inputs: Mapping[Value, Path]) -> dict[str, str]:
    """By name, for the symbols in it that nodes bind."""
    found = {}
    for symbol in symbols_of(condition) & makers.keys():
        node = makers[symbol]
        speller = _Speller(node, makers, inputs)
        if symbol in node.sizes:
            value, axis = node.sizes[symbol]
            text = f"{speller.operand(value, 0)}.shape[{axis}]"
        elif node.op.name == "item" and len(node.args) == 1:
            kind = bool if node.args[0].dtype == bool else type_of(symbol)
            text = f"{kind.__name__}({speller.argument(node.args[0], 0)})"
        else:
            text = "" if node.regions else speller.call(node, 0)[0]
        if 0 < len(text) <= _MAX_LENGTH:
            found[symbol.name] = text
    return found


def spell_guards(program: Program) -> None:
    """For one that was not traced here."""
    on_data = [guard for guard in program.guards if guard.kind == "data" and guard.expr is not None]
    makers = makers_in(walk(program.nodes) if on_data else ())
    for guard in on_data[:_MAX_GUARDS]:
        guard.spellings.update(spellings(guard.condition, makers, program.inputs))


class _Speller:
    """Names are those of the function in which the node `at` was made."""

    def __init__(self, at: Node, makers: Mapping[Any, Node], inputs: Mapping[Value, Path]) -> None:
        self._at, self._makers, self._inputs = at, makers, inputs

    def _value(self, value: Value, depth: int) -> tuple[str, bool]:
        """With whether it needs brackets as an operand."""
        call, node = self._at.call, self._makers.get(value)
        if call is not None and value in call.parameters:
            return call.parameters[value], False
        if value in self._inputs:
            return self._inputs[value].label, False
        is_earlier = node is not None and node.call is call and node.line != self._at.line
        if is_earlier and (name := variable_of(value, self._makers)):
            return name, False
        if node is None or node.regions or node.results is not value or depth > _MAX_DEPTH:
            return "...", False
        return self.call(node, depth + 1)

    def argument(self, item: Any, depth: int) -> str:
        if type(item) is Value:
            return self._value(item, depth)[0]
        if type(item) is slice:
            bounds = (
                "" if at is None else self.argument(at, depth) for at in (item.start, item.stop, item.step)
            )
            return ":".join(bounds).removesuffix(":")
        if type(item) in (tuple, list):
            return f"({', '.join(self.argument(one, depth) for one in item[:_MAX_DEPTH])})"
        return python_text(item) if is_expr(item) else "..." if item is Ellipsis else name_of(item)

    def operand(self, item: Any, depth: int) -> str:
        if type(item) is not Value:
            return operand_text(item) if is_expr(item) else self.argument(item, depth)
        text, is_open = self._value(item, depth)
        return f"({text})" if is_open else text

    def call(self, node: Node, depth: int) -> tuple[str, bool]:
        name, args, template = node.op.name, list(node.args), node.op.template
        if name == "getitem":
            key = self.argument(args[1], depth)
            return f"{self.operand(args[0], depth)}[{key[1:-1] if type(args[1]) is tuple else key}]", False
        if template and not node.kwargs and template.count("{}") == len(args):
            return template.format(*(self.operand(item, depth) for item in args)), not template.endswith(")")
        receiver = f"{self.operand(args.pop(0), depth)}." if name in _METHODS and args else ""
        texts = [self.argument(item, depth) for item in args]
        texts += [f"{key}={self.argument(item, depth)}" for key, item in node.kwargs.items()]
        return f"{receiver}{name}({', '.join(texts)})", False
