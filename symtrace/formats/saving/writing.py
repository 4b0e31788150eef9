"""The document for a file: the plain-data encoding, without objects and without what loading derives."""

import dataclasses
import enum
import logging
import types
from functools import cached_property
from typing import Any

import numpy as np

from symtrace.core import effects
from symtrace.errors import FormatError
from symtrace.formats import names, records
from symtrace.formats.encoding import Encoder
from symtrace.formats.frozen import Frozen
from symtrace.formats.saving import archive, limits, vocabulary
from symtrace.ir.checks import Check, name_of
from symtrace.ir.details import NO_DETAILS
from symtrace.ir.op import Op
from symtrace.ir.paths import Path
from symtrace.ir.program import Node, walk
from symtrace.ir.trees import is_named_tuple, map_leaves
from symtrace.numpy_ops import views
from symtrace.recorder import Line
from symtrace.symbolic.guards import Guard
from symtrace.transforms.freezing.layouts import Array
from symtrace.transforms.freezing.objects import parts_of
from symtrace.transforms.freezing.program import code_mark
from symtrace.transforms.freezing.rewriting import arguments_of, make_check

_DERIVED = ("aliasing", "raises", "writes", "details")


def document_of(frozen: Frozen) -> tuple[dict[str, Any], list[Array]]:
    limits.at_most(sum(1 for _ in walk(frozen.program.nodes)), limits.MAX_NODES, "nodes")
    arguments = {name: map_leaves(_as_shown, tree) for name, tree in frozen.arguments.items()}
    encoded = _Writer(frozen.program.line).encode(dataclasses.replace(frozen, arguments=arguments))
    left_out = ("version", "buffers", "guard_order")
    document = {name: part for name, part in encoded.document.items() if name not in left_out}
    document["values"] = [[shape, dtype, scalar] for shape, dtype, scalar, *_ in document["values"]]
    return document | {"blocks": list(map(archive.block_entry, encoded.blocks))}, encoded.blocks


def _as_shown(leaf: Any) -> Any:
    """`Graph.inputs` only describes, so what has no name in a file is an `object` there."""
    is_nameless = isinstance(leaf, (type, enum.Enum)) and id(leaf) not in names.NAMES
    return object if is_nameless else leaf


class _Writer(Encoder):
    def __init__(self, line: Line) -> None:
        super().__init__(state_is_opaque=False)
        self._at, self._label = line, ""  # for a refusal

    def _refusal(self, what: str, remedy: str) -> FormatError:
        subject = f"{self._label} is" if self._label else "it uses"
        return FormatError(f"{subject} {what}, which a file cannot hold.\n  at {self._at.quoted()}\n{remedy}")

    def _data(self, item: Any) -> Any:
        if isinstance(item, np.dtype) and item.kind in "biufcO" and item.metadata is None:
            return ["dtype", archive.dtype_text(item)]
        return super()._data(item)

    def _object(self, item: Any) -> Any:
        if isinstance(item, type) and (described := records.description(item)):
            return ["record", *described]
        if isinstance(item, enum.Enum) and records.description(type(item)):
            return ["member", self._item(type(item)), item._name_]
        if isinstance(item, np.ufunc):
            for name in (item.__name__, f"scipy.special.{item.__name__}"):
                if vocabulary.ufunc_named(name) is item:
                    return ["ufunc", name]
        if isinstance(item, logging.Logger) and logging.getLogger(item.name) is item:
            return ["logger", item.name]
        if isinstance(item, effects.GENERATORS):
            remedy = "Pass the generator as an argument, or make it inside from a seed."
            raise self._refusal(f"a random generator of its own ({type(item).__name__})", remedy)
        if callable(item):
            what = f"the {'class' if isinstance(item, type) else 'Python callable'} {name_of(item)}"
            remedy = "Fix an argument or a default with freeze. Return a named tuple or a dataclass."
            raise self._refusal(what, remedy)
        remedy = "Use NumPy arrays, numbers and strings, in plain containers. Fix a default with freeze."
        raise self._refusal(f"an object of type {name_of(type(item))}", remedy)

    def _state(self, item: Any) -> Any:
        kind = type(item)
        if kind is np.ndarray or kind is tuple or is_named_tuple(item):
            is_numeric = kind is not np.ndarray or item.dtype.kind in "biufc"
            return super()._state(item) if is_numeric else self._object(item)
        settings = getattr(kind, "__dataclass_params__", None)
        if settings is not None and (settings.frozen or records.is_substitute(kind)):
            own = dict.fromkeys((*(records.fields_of(kind) or ()), *getattr(item, "__dict__", ())))
            kept = (name for name in own if not isinstance(getattr(kind, name, None), cached_property))
            fields = [(name, self._state(getattr(item, name))) for name in kept]
            return ["instance", self._item(kind), ["dict", *(part for pair in fields for part in pair)]]
        is_container = id(kind) in names.NAMES and id(item) not in names.NAMES and parts_of(item) is not None
        return super()._state(item) if is_container else self._item(item)

    def _path(self, path: Path) -> int:
        outer, self._label = self._label, path.label
        if path.key is code_mark and path.base is not None:
            self._label = path.base.label
            raise self._refusal(
                "a Python callable", "Fix that argument with freeze, and save the frozen graph."
            )
        place = super()._path(path)
        self._label = outer
        return place

    def _guard(self, guard: Guard) -> int:
        if guard not in self._places["guards"]:
            self._at, check = guard.line, guard.condition
            if guard.expr is None and (marked := _by_mark(check)) is not None:
                self._places["guards"][guard] = super()._guard(dataclasses.replace(guard, condition=marked))
                if check.kind == "sequence_is":  # a mark counts a named tuple's fields, and not its items
                    limits.expect(
                        check.operands[2] == len(check.operands[1]._fields), f"{check} is not usual"
                    )
        return super()._guard(guard)

    def _op(self, op: Op) -> int:
        places: dict[Any, int] = self._places["ops"]
        key = ("custom", op.name) if op.custom else ("op", names.key_of(op))
        if key not in places and not op.custom and not vocabulary.is_allowed(key[1]):
            name = "as_strided" if op is views.STAYS_INSIDE else op.name
            raise self._refusal(f"the function {name}", "Wrap the call in an st.custom_op.")
        return places[key] if key in places else self._add("ops", key, list(key))

    def _node(self, node: Node) -> dict[str, Any]:
        self._at = node.line
        is_implied = node.op is effects.GUARD
        args = () if is_implied else node.args[:1] if node.op is effects.WAIT else node.args
        entry = super()._node(dataclasses.replace(node, args=args, details=NO_DETAILS))
        return {name: part for name, part in entry.items() if name not in _DERIVED}


def _by_mark(check: Check) -> Check | None:
    """A check for a user's class or enum member, in a form that holds where that is defined anew."""
    if check.kind not in ("type_is", "sequence_is", "is_object"):
        return None
    path, wanted = arguments_of(check)[:2]
    if check.kind == "is_object":
        mark = records.class_mark(wanted) if isinstance(wanted, enum.Enum) else None
    else:
        mark = None if id(wanted) in names.NAMES or wanted is types.CellType else records.mark_of(wanted)
    subject = mark and path.call(records.class_mark, f"type({path})")
    return make_check("equals", [subject, mark], check.text) if mark else None
