"""The words on boxes and links."""

import re
import string
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from symtrace.backends.sites import Runner
from symtrace.display.drawing.diagram import Box
from symtrace.display.drawing.folding import Fold, count
from symtrace.display.wording import brief_reason, counted, place_text, signed, type_text
from symtrace.ir.checks import name_of
from symtrace.ir.program import OBJECT, Node, Program, UserCall, Value, walk
from symtrace.ir.spec import size_text
from symtrace.ir.spelling import makers_in, variable_of
from symtrace.numpy_ops.indexing import GETITEM, SETITEM
from symtrace.recorder import Line
from symtrace.symbolic.expressions import is_expr
from symtrace.symbolic.guards import Guard
from symtrace.symbolic.printing import operand_text, python_text

_MAX_LISTED = 12
_LONGEST_FORMULA = 24  # characters, so that none is cut through a bracket
_STEP = re.compile(r"(?<=[\w\]])\[|(?<=\])\.")
_COMPARISON = re.compile(r" ([=!<>]=|[<>]) ")


def elided(text: str, width: int = 40) -> str:
    """One line of printable characters, without its middle if it is too long."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return text if len(text) <= width else f"{text[: width * 2 // 3]}…{text[1 - width // 3 :]}"


def quoted(line: Line) -> str:
    return f"{place_text(line)}   {line.source().strip()}".rstrip()


def function_name(call: UserCall) -> str:
    return elided(call.name.removesuffix(".__call__"))


def _shortened_path(text: str, width: int) -> str:
    """The last steps of a path tell it from its like, so the first are left out."""
    starts = (step.start() for step in _STEP.finditer(text) if len(text) - step.start() < width)
    start = 0 if len(text) <= width else next(starts, 0)
    return elided("…" * bool(start) + text[start:], width)


def _condition(guard: Guard) -> str:
    """A long comparison takes two lines."""
    text = str(guard)
    sides = _COMPARISON.split(text, maxsplit=1)
    if len(text) <= 32 or len(sides) < 3:
        return elided(text, 44)
    return f"{_shortened_path(sides[0], 38)}\n{sides[1]} {_shortened_path(sides[2], 36)}"


def _listed(rows: Sequence[str]) -> str:
    more = [f"and {len(rows) - _MAX_LISTED:,} more"] * (len(rows) > _MAX_LISTED)
    return "\n".join([*(elided(row, 200) for row in rows[:_MAX_LISTED]), *more])


class Wording:
    """A long size goes by a letter, which is the same in all the drawings of one program."""

    def __init__(self, program: Program, longest_size: int) -> None:
        self._program, self._longest_size = program, longest_size
        self._short_names: dict[str, str] = {}
        self._used: dict[str, str] = {}
        taken = {symbol.name for symbol in program.symbols} | {path.label for path in program.parameters}
        self._letters = [letter for letter in string.ascii_uppercase if letter not in taken]

    @cached_property
    def _makers(self) -> dict[Any, Node]:
        return makers_in(walk(self._program.nodes))

    def _name(self, item: Any, parameters: Mapping[Value, str]) -> str:
        """The user's own name for it, or else where it comes from."""
        if item in parameters:
            return parameters[item]
        if item in self._program.inputs:
            return self._program.inputs[item].label
        if type(item) is not Value or (node := self._makers.get(item)) is None:
            return str(item.name)
        return variable_of(item, self._makers) or f"{node.op.name}, line {node.line.number}"

    def take_key(self) -> dict[str, str]:
        """The sizes behind the letters used since the last time."""
        key, self._used = self._used, {}
        return dict(sorted(key.items()))

    def type_text(self, item: Value) -> str:
        if item.scalar or item.dtype == OBJECT:
            return type_text(item)
        return elided(f"{item.dtype}[{', '.join(map(self._size, item.shape))}]", 56)

    def _size(self, size: Any, longest: int = 0) -> str:
        text = size_text(size)
        if len(text) <= (longest or self._longest_size):
            return text
        number = len(self._short_names)
        unused = self._letters[number] if number < len(self._letters) else f"#{number}"
        letter = self._short_names.setdefault(text, unused)
        self._used[letter] = text
        return letter

    def _argument(self, tree: Any) -> str:
        """Arrays come by links, so each is only a blank."""
        if type(tree) is Value:
            return "_"
        if isinstance(tree, (tuple, list)):
            items = ", ".join(map(self._argument, tree[:_MAX_LISTED])) + ", …" * (len(tree) > _MAX_LISTED)
            return f"[{items}]" if isinstance(tree, list) else f"({items})"
        if isinstance(tree, slice):
            bounds = ("" if at is None else self._argument(at) for at in (tree.start, tree.stop, tree.step))
            return ":".join(bounds).removesuffix(":")
        if isinstance(tree, (np.ndarray, np.generic, np.dtype)):
            return " ".join(str(tree).split()) if getattr(tree, "size", 1) <= 4 else ""
        if is_expr(tree):
            return self._size(tree, 0 if getattr(tree, "is_integer", False) else _LONGEST_FORMULA)
        if type(tree) is float:
            return repr(tree) if len(repr(tree)) <= 10 else f"{tree:.4g}"
        return "..." if tree is Ellipsis else name_of(tree)

    def _operand(self, item: Any, node: Node) -> str:
        """Of an operator, so a formula needs brackets."""
        text = self._argument(item)
        return operand_text(item) if is_expr(item) and text == python_text(item) else signed(text, node)

    def _arguments(self, node: Node) -> str:
        args, keywords = node.args, [f"{name}={self._argument(item)}" for name, item in node.kwargs.items()]
        if node.op in (GETITEM, SETITEM):
            key = ", ".join(map(self._argument, args[1] if type(args[1]) is tuple else args[1:2]))
            return f"[{key}]" + "".join(f" = {self._argument(item)}" for item in args[2:])
        texts = list(map(self._argument, args))
        while texts[-1:] == ["None"] and not node.op.template:
            texts.pop()
        if not keywords and all(set(text) <= set("_,…()[] ") for text in texts):
            return ""
        if node.op.template and not keywords:
            return node.op.template.format(*(self._operand(item, node) for item in args))
        return ", ".join(texts[texts[:1] == ["_"] :] + keywords)

    def node_box(self, node: Node) -> Box:
        if node.guard is not None:
            return self.guard_box([node.guard])
        note = "" if node.regions else self._arguments(node)
        made = [f"{value.name}: {type_text(value)}" for value in node.defines() if type(value) is Value]
        tooltip = _listed([f"{node.op.name} {note}".strip(), quoted(node.line), *made])
        return Box("op", elided(node.op.name), [elided(note, 32)] * bool(note), tooltip, [node.line])

    def guard_box(self, guards: Sequence[Guard]) -> Box:
        first, more = guards[0], f", and {len(guards) - 1:,} more" * (len(guards) > 1)
        note = f"{elided(brief_reason(first), 20)}, {elided(place_text(first.line), 24)}{more}"
        tooltip = _listed([*map(str, guards[: _MAX_LISTED - 1]), quoted(first.line)])
        return Box("guard", _condition(first), [note], tooltip, [guard.line for guard in guards])

    def input_box(self, items: Sequence[Any], parameters: Mapping[Value, str]) -> Box:
        names = [self._name(item, parameters) for item in items]
        rows = [
            f"{name}: {type_text(item)}" if type(item) is Value else name
            for name, item in zip(names, items, strict=True)
        ]
        if len(items) == 1:
            return Box("input", _shortened_path(names[0], 28), [], _listed(rows))
        common = sum(1 for _ in takewhile(lambda chars: len(set(chars)) == 1, zip(*names, strict=False)))
        end = max((step.start() for step in re.finditer(r"\[|\.(?![^[]*\])", names[0][:common])), default=0)
        keys = ", ".join(name[end:].strip(".[]'") for name in names)
        note = elided(keys) if end and len(keys) <= 24 else counted(len(items), "input")
        return Box("input", _shortened_path(names[0][:end], 28) or elided(keys, 28), [note], _listed(rows))

    def fold_box(self, fold: Fold, guards: int, runners: Mapping[Runner, int]) -> Box:
        first, last = fold.lines[0], fold.lines[-1]
        amounts: dict[str, int] = {"node": count(fold.nodes), **runners, "guard": guards}  # type: ignore[dict-item]
        notes = [", ".join(counted(number, noun) for noun, number in amounts.items() if number)]
        if fold.is_call:
            times = f" \N{MULTIPLICATION SIGN} {len(fold.calls):,}" * (len(fold.calls) > 1)
            name = function_name(fold.calls[0].call) + times
        elif len(fold.lines) > 1:
            name = elided(f"{place_text(first)} to {place_text(last, first.filename)}", 48)
        elif source := first.source().strip():
            name, notes = elided(source, 48), [f"{elided(place_text(first))}, {notes[0]}"]
        else:
            name = elided(place_text(first))
        lines = [*fold.lines, *(node.line for node in walk(fold.nodes))]
        return Box("fold", name, notes, _listed([name, *map(quoted, fold.lines)]), lines)
