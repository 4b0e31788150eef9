"""The model's outputs: the result's parts, and then whatever the program writes or stores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace.backends.onnx.builder import NoForm
from symtrace.core import effects
from symtrace.ir.checks import name_of, name_of_key
from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Value
from symtrace.ir.trees import Instance, is_named_tuple, map_leaves
from symtrace.numpy_ops.conversions import TO_LIST
from symtrace.symbolic.expressions import is_expr


@dataclass(frozen=True)
class Extended:
    """A list from outside, with what has been appended to it."""

    path: Path
    items: list[Any]


def is_numeric(leaf: Any) -> bool:
    return type(leaf) in (Value, bool, int, float, complex) or is_expr(leaf) or isinstance(leaf, np.generic)


class Stores:
    """What the program's stores leave behind, as trees of operands."""

    def __init__(self) -> None:
        self.objects: dict[Value, Any] = {}  # the lists, dicts and instances that it makes
        self.places: dict[Path, Any] = {}
        self.contents: dict[Path, Any] = {}  # of the containers that were at these paths at the call

    def add(self, node: Node) -> None:
        if node.op in (effects.MAKE_OBJECT, TO_LIST):  # a list of numbers leaves as the array that it was
            self.objects[node.results] = map_leaves(lambda leaf: leaf, node.args[0])
            return
        owner, *rest = node.args
        if node.op in (effects.SET_ATTRIBUTE, effects.SET_ITEM) and (len(rest) < 2 or is_expr(rest[0])):
            raise NoForm("an output cannot be deleted, or named at run time")
        if type(owner) is not Path:
            self._add_to_own(node, owner, rest)
        elif node.op is effects.SET_CONTENTS:
            self.places = {path: tree for path, tree in self.places.items() if path.base is not owner}
            self._hold(owner, dict(zip(*rest, strict=True)) if rest[0] else list(rest[1]))
        elif node.op is effects.APPEND:
            self._hold(owner, held := self.contents.get(owner, Extended(owner, [])))
            (held.items if isinstance(held, Extended) else held).append(rest[0])
        elif node.op is effects.SET_ATTRIBUTE:
            self.places[owner.attribute(rest[0])] = rest[1]
        elif type(held := self.contents.get(owner)) in (list, dict):
            node.op.reference(held, *rest)
        else:
            is_global = owner.base is None and owner.label.startswith("vars(") and isinstance(rest[0], str)
            self.places[owner.item(rest[0], rest[0] if is_global else None)] = rest[1]

    def _hold(self, owner: Path, contents: Any) -> None:
        if self.places.get(owner, self) is self.contents.get(owner, self):  # no other object took its place
            self.places[owner] = contents
        self.contents[owner] = contents

    def _add_to_own(self, node: Node, owner: Any, rest: list[Any]) -> None:
        held = self.objects.get(owner)
        if node.op is effects.SET_ATTRIBUTE and isinstance(held, Instance):
            held.attributes[rest[0]] = rest[1]
        elif type(held) not in (list, dict):
            raise NoForm("it changes an object that no output can describe")
        elif node.op is effects.SET_CONTENTS:
            effects.fill(held, *rest)
        else:
            node.op.reference(held, *rest)

    def parts(self, label: str, tree: Any, within: tuple[Value, ...] = ()) -> Iterator[tuple[str, Any]]:
        """Each leaf, with the path to it."""
        if type(tree) is Value and tree in self.objects:
            if tree in within:
                raise NoForm(f"{label} holds itself")
            yield from self.parts(label, self.objects[tree], (*within, tree))
            return
        if isinstance(tree, Instance) or is_named_tuple(tree):
            named = tree.attributes if isinstance(tree, Instance) else tree._asdict()
            steps = [(f".{name}", item) for name, item in named.items()]
        elif type(tree) in (tuple, list, dict):
            pairs = tree.items() if type(tree) is dict else enumerate(tree)
            steps = [(f"[{name_of_key(key)}]", item) for key, item in pairs]
        else:
            yield label, tree
            return
        for step, item in steps:
            yield from self.parts(label + step, item, within)


def text_of(leaf: Any) -> str:
    """For a part of the result that is no tensor."""
    if isinstance(leaf, (Path, np.dtype)):
        return str(leaf)
    return repr(leaf) if isinstance(leaf, (str, bytes)) else name_of(leaf)
