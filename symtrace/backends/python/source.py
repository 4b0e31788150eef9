"""Python source under construction: its lines, the objects it names, and scalar expressions.

Nothing that a user wrote is ever pasted in as code. Strings go through `repr`, other constants by a
name that is bound to the object itself.
"""

import builtins
import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

from symtrace.ir.paths import Path
from symtrace.ir.program import Value
from symtrace.ir.trees import Instance, build_instance, is_named_tuple
from symtrace.symbolic.expressions import Expr, Operation, is_constant, is_expr, postorder, value_of
from symtrace.symbolic.operations import TEMPLATE_NAMES
from symtrace.symbolic.printing import Precedence, Text, render_part


class Source:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {**TEMPLATE_NAMES, "builtins": vars(builtins)}
        self.paths: dict[Path, str] = {}  # the local that holds each path read so far
        self.scalars: dict[Expr, Text] = {}  # how to write each expression computed so far
        self._depth = 0
        self._objects: dict[int, str] = {}
        self._counts: dict[str, int] = {}

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def block(self, header: str, scoped: bool = False) -> Iterator[None]:
        """An indented block. What a `scoped` one computes is not reused after it, as it may not run."""
        self.line(header)
        start, known = len(self.lines), [(table, len(table)) for table in (self.scalars, self.paths)]
        self._depth += 1
        yield
        if len(self.lines) == start:
            self.line("pass")
        self._depth -= 1
        for table, count in known if scoped else ():
            while len(table) > count:
                table.popitem()

    def fresh(self, stem: str) -> str:
        """A new name. It ends in `_` and a number, which no Value's name or builtin does."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_0123456789")[-24:].lstrip("_0123456789") or "t"
        self._counts[stem] = self._counts.get(stem, -1) + 1
        return f"{stem}_{self._counts[stem]}"

    def assign(self, stem: str, code: str) -> str:
        name = self.fresh(stem)
        self.line(f"{name} = {code}")
        return name

    def refer(self, value: Any, stem: str | None = None) -> str:
        """Code for a constant: a literal where that is exact, otherwise a global name."""
        kind = type(value)
        if value is None or value is Ellipsis or kind is bool or (kind is str and len(value) < 80):
            return "..." if value is Ellipsis else ascii(value)
        if (kind is int and abs(value) < 2**64) or (kind is float and math.isfinite(value)):
            return f"({value!r})" if math.copysign(1, value) < 0 else repr(value)
        if id(value) not in self._objects:
            own = getattr(value, "__name__", None) if callable(value) else None
            self._objects[id(value)] = name = self.fresh(stem or (own if type(own) is str else kind.__name__))
            self.namespace[name] = value
        return self._objects[id(value)]

    def load(self, path: Path) -> str:
        return self.read(path)

    def read(self, path: Path) -> str:
        """The local that holds what `path` leads to, read here if it has not been yet."""
        if path not in self.paths:
            if path.base is None:
                self.paths[path] = self.refer(path.key, path.label)
            else:
                self.paths[path] = self.assign(path.label, path.code(self.load(path.base), self.refer))
        return self.paths[path]

    def bind(self, symbol: Expr, name: str) -> None:
        self.scalars[symbol] = name, Precedence.ATOM

    def load_symbol(self, symbol: Expr) -> str:
        """The local for a symbol that is not bound yet."""
        raise KeyError(symbol)

    def scalar(self, expr: Expr | int) -> str:
        """Code for a scalar, safe as an operand of anything. May first write lines that compute it."""
        if not is_expr(expr):
            return self.refer(expr)
        for part in postorder(expr, self.scalars):
            if part.is_Symbol:
                self.bind(part, self.load_symbol(part))
            elif is_constant(part):
                self.scalars[part] = self.refer(value_of(part)), Precedence.ATOM
            else:
                text = render_part(part, self.scalars.__getitem__)
                # Each operation gets a local, so that a shared one is computed and written once.
                if isinstance(part, Operation):
                    text = self.assign("s", text[0]), Precedence.ATOM
                self.scalars[part] = text
        code, precedence = self.scalars[expr]
        return code if precedence == Precedence.ATOM else f"({code})"

    def value(self, value: Value) -> str:
        return value.name

    def operand(self, tree: Any) -> str:
        """Code that builds an argument or a result."""
        kind = type(tree)
        if kind is Value:
            return self.value(tree)
        if kind is tuple:
            return f"({', '.join(map(self.operand, tree))}{',' * (len(tree) == 1)})"
        if kind is list:
            return f"[{', '.join(map(self.operand, tree))}]"
        if kind is dict:
            return (
                f"{{{', '.join(f'{self.refer(key)}: {self.operand(item)}' for key, item in tree.items())}}}"
            )
        if kind is slice:
            return f"slice{self.operand((tree.start, tree.stop, tree.step))}"
        if kind is Path:
            return self.load(tree)
        if kind is Instance:
            return f"{self.refer(build_instance)}({self.refer(tree.cls)}, {self.operand(tree.attributes)})"
        if is_named_tuple(tree):
            return f"tuple.__new__({self.refer(kind)}, {self.operand((*tuple.__iter__(tree),))})"
        return self.scalar(tree) if is_expr(tree) else self.refer(tree)

    def text(self) -> str:
        return "\n".join(self.lines) + "\n"

    def run(self, filename: str) -> None:
        """Execute the lines in `namespace`."""
        exec(compile(self.text(), filename, "exec"), self.namespace)
