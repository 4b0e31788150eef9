"""The words on boxes and links."""

import linecache
import os
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from symtrace.display.drawing.diagram import Box
from symtrace.display.drawing.folding import Fold, count
from symtrace.display.listing import type_text
from symtrace.ir.checks import name_of
from symtrace.ir.program import OBJECT, Node, Program, Value, walk
from symtrace.ir.spec import size_text
from symtrace.symbolic.expressions import is_expr
from symtrace.symbolic.guards import Guard
from symtrace.symbolic.printing import python_text

_LONGEST_SIZE = 16
_MOST_LISTED = 12


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def clipped(text: str, width: int = 40) -> str:
    """One line of printable characters, without its middle if it is too long."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return text if len(text) <= width else f"{text[: width * 2 // 3]}…{text[1 - width // 3 :]}"


def _listed(rows: Sequence[str]) -> str:
    more = [f"and {len(rows) - _MOST_LISTED:,} more"] * (len(rows) > _MOST_LISTED)
    return "\n".join([*(clipped(row, 200) for row in rows[:_MOST_LISTED]), *more])


class Wording:
    """`short_names` holds the letters that stand for long sizes, in all the drawings of one program."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.short_names: dict[str, str] = {}
        taken = {symbol.name for symbol in program.symbols} | {path.label for path in program.parameters}
        self._letters = [letter for letter in string.ascii_uppercase if letter not in taken]

    def name(self, item: Any) -> str:
        return self._program.inputs[item].label if item in self._program.inputs else str(item.name)

    def type(self, item: Any) -> str:
        if type(item) is not Value:
            return "int" if item.is_integer else "float"
        if item.scalar or item.dtype == OBJECT:
            return type_text(item)
        return clipped(f"{item.dtype}[{', '.join(map(self._size, item.shape))}]", 56)

    def _size(self, size: Any) -> str:
        text = size_text(size)
        if len(text) > _LONGEST_SIZE and text not in self.short_names:
            number = len(self.short_names)
            self.short_names[text] = self._letters[number] if number < len(self._letters) else f"#{number}"
        return self.short_names.get(text, text)

    def _argument(self, tree: Any) -> str:
        """Arrays come by links, so each is only a dot."""
        if type(tree) is Value:
            return "·"
        if isinstance(tree, (tuple, list)):
            items = ", ".join(map(self._argument, tree[:_MOST_LISTED])) + ", …" * (len(tree) > _MOST_LISTED)
            return f"[{items}]" if isinstance(tree, list) else f"({items})"
        if isinstance(tree, slice):
            bounds = ("" if at is None else self._argument(at) for at in (tree.start, tree.stop, tree.step))
            return ":".join(bounds).removesuffix(":")
        if isinstance(tree, (np.ndarray, np.generic, np.dtype)):
            return " ".join(str(tree).split()) if getattr(tree, "size", 1) <= 4 else ""
        if is_expr(tree):
            return self._size(tree) if getattr(tree, "is_integer", False) else python_text(tree)
        return f"{tree:.6g}" if type(tree) is float else "..." if tree is Ellipsis else name_of(tree)

    def _arguments(self, node: Node) -> str:
        args, keywords = node.args, [f"{name}={self._argument(item)}" for name, item in node.kwargs.items()]
        if node.op.name in ("getitem", "setitem"):
            key = ", ".join(map(self._argument, args[1] if type(args[1]) is tuple else args[1:2]))
            return f"[{key}]" + "".join(f" = {self._argument(item)}" for item in args[2:])
        texts = list(map(self._argument, args))
        if not keywords and all(set(text) <= set("·,…()[] ") for text in texts):
            return ""
        if node.op.template and not keywords:
            return node.op.template.format(*texts)
        return ", ".join(texts[texts[:1] == ["·"] :] + keywords)

    def node_box(self, node: Node) -> Box:
        if node.guard is not None:
            return self.guard_box([node.guard])
        note = "" if node.regions else self._arguments(node)
        made = [f"{value.name}: {type_text(value)}" for value in node.defines() if type(value) is Value]
        tooltip = _listed([f"{node.op.name} {note}".strip(), node.line.quoted(), *made])
        return Box("op", clipped(node.op.name), [clipped(note, 32)] * bool(note), tooltip, [node.line])

    def guard_box(self, guards: Sequence[Guard]) -> Box:
        first, more = guards[0], f", and {len(guards) - 1:,} more" * (len(guards) > 1)
        note = f"{clipped(first.reason, 20)}, {clipped(str(first.line), 24)}{more}"
        tooltip = _listed([*map(str, guards[: _MOST_LISTED - 1]), first.line.quoted()])
        return Box("guard", clipped(str(first), 44), [note], tooltip, [guard.line for guard in guards])

    def input_box(self, items: Sequence[Any]) -> Box:
        names = list(map(self.name, items))
        rows = [
            f"{name}: {type_text(item)}" if type(item) is Value else name
            for name, item in zip(names, items, strict=True)
        ]
        if len(items) == 1:
            return Box("input", clipped(names[0]), [], _listed(rows))
        shared = os.path.commonprefix(names)
        shared = shared[: max(shared.rfind("["), shared.rfind("."), 0)]
        name = f"{shared}…" if shared else ", ".join(names)
        return Box("input", clipped(name, 32), [counted(len(items), "input")], _listed(rows))

    def fold_box(self, fold: Fold, guards: int, kernels: int) -> Box:
        first, last = fold.lines[0], fold.lines[-1]
        amounts = {"node": count(fold.nodes), "kernel": kernels, "guard": guards}
        notes = [", ".join(counted(number, noun) for noun, number in amounts.items() if number)]
        if fold.is_call:
            name = clipped(fold.calls[0].call.name) + f" \N{MULTIPLICATION SIGN} {len(fold.calls):,}" * (
                len(fold.calls) > 1
            )
        elif len(fold.lines) > 1:
            name = clipped(f"{first} to {last.lineno if last.filename == first.filename else last}", 48)
        elif source := linecache.getline(*first).strip():
            name, notes = clipped(source, 48), [f"{clipped(str(first))}, {notes[0]}"]
        else:
            name = clipped(str(first))
        lines = [*fold.lines, *(node.line for node in walk(fold.nodes))]
        return Box("fold", name, notes, _listed([name, *(line.quoted() for line in fold.lines)]), lines)
