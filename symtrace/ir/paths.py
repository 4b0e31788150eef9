"""Access paths: how a replay finds a value that the function read from outside.

Every path is read before the graph runs, so it gives the value as it was at the call. Paths are
unique: asking twice for one step gives one object.
"""

import builtins
import keyword
from collections.abc import Callable
from typing import Any

Refer = Callable[[Any], str]  # gives an object a name in generated code


def is_plain_name(name: str) -> bool:
    """Whether the name can stand in generated code as it is."""
    return name.isidentifier() and name.isascii() and not keyword.iskeyword(name)


class Path:
    """`step` is "argument", "object", "global", "attribute", "item" or "call"; `key` completes it."""

    __slots__ = ("_children", "base", "depth", "key", "label", "step")

    def __init__(self, base: "Path | None", step: str, key: Any, label: str) -> None:
        self.base, self.step, self.key, self.label = base, step, key, label
        self.depth: int = 1 if base is None else base.depth + 1
        self._children: dict[tuple[Any, ...], Path] = {}

    @classmethod
    def argument(cls, name: str) -> "Path":
        return cls(None, "argument", name, name)

    @classmethod
    def object(cls, value: Any, label: str) -> "Path":
        """An object that the graph itself holds, such as a class or a module's globals."""
        return cls(None, "object", value, label)

    def attribute(self, name: str, label: str | None = None) -> "Path":
        return self.then("attribute", name, label or f"{self.label}.{name}")

    def item(self, key: Any, label: str | None = None) -> "Path":
        return self.then("item", key, label or f"{self.label}[{key!r}]")

    def builtin(self, name: str) -> "Path":
        """A builtin, unless this module's globals have come to hide it."""
        return self.then("global", name, name)

    def call(self, function: Callable[[Any], Any], label: str | None = None) -> "Path":
        """`function(value)`, for a function of ours that only reads."""
        return self.then("call", function, label or f"{function.__name__}({self.label})")

    def then(self, step: str, key: Any, label: str) -> "Path":
        """Any step, given by its name."""
        identity = step, type(key), key
        child = self._children.get(identity)
        if child is None:
            child = self._children[identity] = Path(self, step, key, label)
        return child

    def lineage(self) -> list["Path"]:
        """This path, its base, and so on to its root."""
        paths = [self]
        while paths[-1].base is not None:
            paths.append(paths[-1].base)
        return paths

    @property
    def root(self) -> "Path":
        return self.lineage()[-1]

    def follow(self, base: Any) -> Any:
        """Take this step from the value of `self.base`."""
        if self.step == "attribute":
            return getattr(base, self.key)
        if self.step == "global":
            return base[self.key] if self.key in base else vars(builtins)[self.key]
        return base[self.key] if self.step == "item" else self.key(base) if self.step == "call" else self.key

    def code(self, base: str, refer: Refer) -> str:
        """Python for this step, given the code for `self.base`."""
        if self.step == "attribute":
            return f"{base}.{self.key}" if is_plain_name(self.key) else f"getattr({base}, {refer(self.key)})"
        if self.step == "item":
            return f"{base}[{refer(self.key)}]"
        if self.step == "call":
            return f"{refer(self.key)}({base})"
        if self.step == "global":
            name = refer(self.key)
            return f"({base}[{name}] if {name} in {base} else builtins[{name}])"
        return refer(self.key)

    def __str__(self) -> str:
        return self.label

    __repr__ = __str__
