"""The outside as a frozen program sees it: what it only reads, and a copy of what it changes.

A path is *fixed* if it starts at captured state or at a frozen argument. A fixed path is *live* if it
passes through a place that the program stores into, so that each replay has to read it again. An object
that is stored into is not copied whole: a proxy holds only those places, which keeps `self` and its
class out of the frozen program.
"""

import functools
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from symtrace import libraries
from symtrace.core import effects
from symtrace.errors import SymtraceError
from symtrace.ir.checks import Check, defines
from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Program, Value, walk
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.conversions import CONSTRUCT
from symtrace.numpy_ops.headers import changed_buffers
from symtrace.transforms.freezing.layouts import copies_of, overlapping_among
from symtrace.transforms.freezing.objects import Copier

GLOBAL_GENERATOR = np.random.rand.__self__  # type: ignore[attr-defined]
_KEEP_THEIR_OPERANDS = (*effects.STORES, effects.MAKE_OBJECT, CONSTRUCT)


def is_console(path: Path) -> bool:
    """`sys.stdout` and `sys.stderr` are those of the process that replays."""
    return path.base is not None and path.base.key is vars(sys) and path.key in ("stdout", "stderr")


def _has_own_dict(owner: Any) -> bool:
    return not isinstance(owner, type) and defines(owner, "__dict__")


def _keys_by_path(store: Node) -> list[Path]:
    """The objects from outside that a store may use as keys of a dict."""
    has_keys = store.op in (effects.SET_ITEM, effects.SET_CONTENTS)
    return [leaf for leaf in leaves(store.args[1]) if type(leaf) is Path] if has_keys else []


def _host_copy(array: Any) -> Any:
    host = libraries.to_host(array)
    return host if libraries.library_of(array) == "cupy" else np.array(host, order="K")


class Snapshot:
    def __init__(self, program: Program, given: Mapping[Path, Any], defaults: list[Any]) -> None:
        self._found = dict(given)
        self._free = set(program.parameters) - set(given)
        self._live: dict[Path, bool] = {}
        self._moved: dict[Path, Path] = {}
        self._stored: dict[int, dict[Any, None]] = {}  # by the id of an object or dict, its written keys
        self._whole: dict[int, Any] = {}  # containers that may change anywhere
        self._owners: dict[int, Any] = {}
        nodes = list(walk(program.nodes))
        stores = [n for n in nodes if n.op in effects.STORES and type(n.args[0]) is Path]
        stores = [node for node in stores if self.is_fixed(node.args[0])]
        for node in stores:
            self._note_store(node)
        for guard in program.guards:  # a table has one guard for all its items
            if guard.expr is None and guard.condition.kind == "equals":
                path = guard.condition.paths()[0]
                if self.is_fixed(path) and id(table := self.read(path)) in self._stored:
                    self._whole[id(table)] = table
        self._fixed = {value: path for value, path in program.inputs.items() if self.is_fixed(path)}
        changed = changed_buffers(program.nodes)
        for path in (path for value, path in self._fixed.items() if value.buffers[0] in changed):
            raise SymtraceError(
                f"{program.name}() may set the shape or flags of {path}, so it cannot be frozen.\n"
                "Work on a copy of that array, or leave it as an argument."
            )
        inputs = {id(a): a for a in map(self.read, self._fixed.values()) if isinstance(a, np.ndarray)}
        block_of = self._copy_arrays(inputs)
        self._copy_objects(program, nodes, stores, defaults)
        # Only copying the objects finds the arrays in them, and those that overlap must be copied together.
        if views := overlapping_among(self._memo.arrays(), inputs.values()):
            block_of = self._copy_arrays(inputs | {id(view): view for view in views})
            self._copy_objects(program, nodes, stores, defaults)
        changing = program.written_buffers()
        if stores:  # an array that it stores may be written through that place by the next replay
            kept = (v for node in nodes if node.op in _KEEP_THEIR_OPERANDS for v in node.reads())
            changing |= {buffer for value in kept for buffer in value.buffers}
        own = {id(self.read(p)) for v, p in self._fixed.items() if not changing.isdisjoint(v.buffers)}
        own |= self._memo.reached
        own_blocks = {block_of[key] for key in own if key in block_of}
        self.constants: dict[Value, Any] = {}
        on_host: dict[int, Any] = {}
        for value, path in self._fixed.items():
            array = self.read(path)
            is_own = not value.scalar and (id(array) in own or block_of.get(id(array)) in own_blocks)
            # An array made of a list is new at each replay, as a constant that is written is.
            if self.is_live(path) or (is_own and path.step != "call"):
                self.copied(array)  # state stays in its library, and on its device
            elif libraries.is_foreign(array):
                if id(array) not in on_host:
                    on_host[id(array)] = _host_copy(array)
                self.constants[value] = on_host[id(array)]
            else:
                self.constants[value] = self.copied(array)

    def is_fixed(self, path: Path) -> bool:
        return path.root not in self._free

    def read(self, path: Path) -> Any:
        """What a fixed path leads to now."""
        if path not in self._found:
            self._found[path] = path.follow(None if path.base is None else self.read(path.base))
        return self._found[path]

    # What changes.

    def _note_store(self, node: Node) -> None:
        path: Path = node.args[0]
        owner = self.read(path)
        self._owners[id(owner)] = owner
        if path.key is vars and path.base is not None:
            self._owners[id(self.read(path.base))] = self.read(path.base)
        if node.op is effects.SET_ATTRIBUTE:
            self._stored.setdefault(id(self._storage(owner, node.args[1])), {})[node.args[1]] = None
        elif node.op is effects.SET_ITEM and type(owner) is dict and not _keys_by_path(node):
            self._stored.setdefault(id(owner), {})[node.args[1]] = None
        else:
            self._whole[id(owner)] = owner

    def _storage(self, owner: Any, name: str) -> Any:
        member = type(getattr(type(owner), name, None))
        is_slot = hasattr(member, "__set__") and hasattr(member, "__get__")
        return vars(owner) if _has_own_dict(owner) and not is_slot else owner

    def _is_stored(self, storage: Any, key: Any) -> bool:
        return id(storage) in self._whole or key in self._stored.get(id(storage), ())

    def _holder(self, owner: Any, name: str) -> Any:
        """The object or class whose attribute `owner.name` would be, if the program stores that one."""
        for holder in owner.__mro__ if isinstance(owner, type) else (owner, *type(owner).__mro__):
            storage = self._storage(holder, name)
            is_open = storage is not holder and id(storage) in self._whole
            if is_open or name in self._stored.get(id(storage), ()):
                return holder
            if defines(holder, "__dict__") and name in vars(holder):
                break
        return None

    def _place(self, path: Path) -> tuple[Any, str, Any] | None:
        """The holder, step and key, if the last step of this path is into a place that changes."""
        if path.base is None or not (self._stored or self._whole):
            return None
        base, step, key = self.read(path.base), path.step, path.key
        if isinstance(base, type) and isinstance(key, functools.partial):  # a look-up in the class
            step, key = "attribute", key.args[0]
        if step == "attribute":
            holder = self._holder(base, key)
            return None if holder is None else (holder, step, key)
        return (base, step, key) if self._is_stored(base, key) and key is not vars else None

    def is_live(self, path: Path) -> bool:
        if path not in self._live:
            self._live[path] = path.base is not None and (self.is_live(path.base) or bool(self._place(path)))
        return self._live[path]

    def varies(self, path: Path) -> bool:
        return not self.is_fixed(path) or self.is_live(path)

    def changing_subject(self, check: Check) -> Path | None:
        """For a check on which keys or attributes a fixed object has: its copy, if stores change those."""
        if not (paths := check.paths()):
            return None
        path, subject = paths[0], self.read(paths[0])
        if check.kind in ("sequence_is", "keys_are", "equals", "numbers_are", "items_are"):
            changes = id(subject) in self._whole or id(subject) in self._stored
        elif check.kind in ("has_key", "lacks_key"):
            changes = self._is_stored(subject, check.operands[0])
        elif check.kind in ("has_attribute", "lacks_own_attribute"):
            holder = self._holder(subject, next(name for name in check.operands if type(name) is str))
            changes = holder is subject or (holder is not None and check.kind == "has_attribute")
            subject = holder
        else:
            changes = False
        return Path.object(self._own(subject), path.label) if changes else None

    # Copies.

    def _copy_arrays(self, arrays: dict[int, Any]) -> dict[int, int]:
        """Starts the copy anew. Returns, by the id of each array, a number that overlapping ones share."""
        self._proxies: dict[int, Any] = {}
        self._memo = Copier()
        self.copied = self._memo.copied
        copies, blocks = copies_of(list(arrays.values()))
        self._memo.update(zip(arrays, copies, strict=True))
        return dict(zip(arrays, blocks, strict=True))

    def _copy_objects(
        self, program: Program, nodes: list[Node], stores: list[Node], defaults: Iterable[Any]
    ) -> None:
        """Whatever is handed on, or sits in a place that changes, is copied whole."""
        owned = set(stores)
        operands = [leaf for n in nodes for leaf in leaves((n.args[n in owned :], n.kwargs))]
        operands += leaves([program.result, [region.results for n in nodes for region in n.regions]])
        files = {node.kwargs.get("file") for node in nodes if node.op is effects.PRINT}
        for path in (path for node in stores for path in _keys_by_path(node)):
            if not self.varies(path):
                self._memo[id(self.read(path))] = self.read(path)  # a copy would be another key
        for path in dict.fromkeys(leaf for leaf in operands if type(leaf) is Path):
            if self.is_fixed(path) and not self.is_live(path):
                if path in files or self.read(path) is GLOBAL_GENERATOR:
                    self._memo[id(self.read(path))] = self.read(path)
                self.copied(self.read(path))
        for default in defaults:
            self.copied(default)
        contents = {key: self._contents(owner) for key, owner in self._owners.items()}
        for key, owner in sorted(self._owners.items(), key=lambda item: type(item[1]) is dict):
            self._proxies.setdefault(key, self._proxy(owner, contents[key]))

    def _contents(self, owner: Any) -> dict[Any, Any]:
        """Copies of what its written places hold."""
        if id(owner) in self._whole:
            self.copied(owner)
        own = owner if type(owner) is dict else vars(owner) if _has_own_dict(owner) else {}
        keys = own if id(own) in self._whole else self._stored.get(id(own), ())
        contents = {key: self.copied(own[key]) for key in keys if key in own}
        if own is not owner:
            for name in self._stored.get(id(owner), ()):
                if name in vars(owner) if isinstance(owner, type) else defines(owner, name):
                    contents[name] = self.copied(getattr(owner, name))
        # Guards list a dict's keys, so the others are there too. Nothing lists a module's.
        is_listed = id(own) in self._owners and "__builtins__" not in own
        return dict.fromkeys(own if is_listed else ()) | contents

    def _proxy(self, owner: Any, contents: dict[Any, Any]) -> Any:
        made = self._memo.get(id(owner), owner)
        if made is owner:
            made = contents if type(owner) is dict else types.SimpleNamespace()
            if made is not contents:
                vars(made).update(contents)
        if _has_own_dict(owner):
            self._proxies[id(vars(owner))] = vars(made)
        return made

    def _own(self, value: Any) -> Any:
        return self._proxies.get(id(value), self._memo.get(id(value), value))

    def is_copied_whole(self, path: Path) -> bool:
        return id(self.read(path)) in self._memo

    def moved(self, path: Path) -> Path:
        """Where the frozen program finds what the original finds at `path`."""
        if path not in self._moved:
            self._moved[path] = self._move(path)
        return self._moved[path]

    def _move(self, path: Path) -> Path:
        if path in self._free:
            return Path.argument(path.key)
        if path.base is not None and (self.varies(path.base) or is_console(path)):
            return self.moved(path.base).then(path.step, path.key, path.label)
        if (place := self._place(path)) is not None and path.base is not None:
            holder, step, key = place
            own = self._own(holder)
            if step == "attribute" and not defines(own, key):  # as yet, it comes from the class
                vars(own)[key] = self.copied(self.read(path))
            is_base = holder is self.read(path.base)
            base = self.moved(path.base) if is_base else Path.object(own, path.base.label)
            return base.then(step, key, path.label)
        if path.key is vars and path.base is not None and id(self.read(path.base)) in self._proxies:
            return self.moved(path.base).then(path.step, path.key, path.label)
        return Path.object(self._own(self.read(path)), path.label)
