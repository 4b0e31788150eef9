"""A frozen graph as plain data: dicts, lists, strings and ints, with its arrays and nameless objects aside.

Whatever is shared or can nest deeply goes into a table, parts first, and is referred to by its place.
Any other item is None, a bool, a str, a small int, or a list that starts with a tag.
"""

import enum
import io
import struct
import types
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace import libraries
from symtrace.capture import kinds
from symtrace.capture.models import reports
from symtrace.core.custom import custom_op_for
from symtrace.core.effects import GENERATORS
from symtrace.core.table import OPS
from symtrace.errors import FormatError
from symtrace.formats import names, records
from symtrace.formats.details import as_plain
from symtrace.formats.frozen import Frozen
from symtrace.ir.checks import overlapping_pairs
from symtrace.ir.op import Op
from symtrace.ir.paths import Path
from symtrace.ir.program import Buffer, Node, Program, Region, UserCall, Value
from symtrace.ir.trees import Instance, is_named_tuple
from symtrace.recorder import Line
from symtrace.symbolic.expressions import Expr, Operation, is_constant, is_expr, postorder, type_of, value_of
from symtrace.symbolic.guards import Guard
from symtrace.transforms.freezing.layouts import Array, overlapping_among, pack
from symtrace.transforms.freezing.objects import UNCOPIED, Copier, parts_of
from symtrace.transforms.freezing.rewriting import arguments_of

VERSION = 1
_TABLES = (
    "lines",
    "calls",
    "expressions",
    "paths",
    "buffers",
    "values",
    "guards",
    "ops",
    "arrays",
    "containers",
)
# These refer to no other part of a graph's state.
_SELF_CONTAINED = (*UNCOPIED, *GENERATORS, np.ufunc, types.BuiltinFunctionType, io.IOBase)


@dataclass(frozen=True)
class Encoded:
    document: dict[str, Any]
    blocks: list[Array]
    objects: list[Any]  # Python objects that have no name. A format that runs no code must refuse these


class _OpaqueState(Exception):
    """State holds an object that cannot be looked into, and that may refer to any other part of it."""


def encode(frozen: Frozen) -> Encoded:
    """The result shares the graph's arrays and objects."""
    try:
        return Encoder(state_is_opaque=False).encode(frozen)
    except _OpaqueState:
        return Encoder(state_is_opaque=True).encode(frozen)


def _hold_views_of_written(objects: list[Any], program: Program) -> bool:
    written = program.written_buffers()
    own = {id(p.key) for value, p in program.inputs.items() if not written.isdisjoint(value.buffers)}
    (copier := Copier()).copied(objects if own else [])  # which finds the arrays in them
    return not own.isdisjoint(map(id, overlapping_among(copier.arrays(), ())))


class Encoder:
    def __init__(self, state_is_opaque: bool) -> None:
        self._state_is_opaque = state_is_opaque
        self._tables: dict[str, list[Any]] = {name: [] for name in _TABLES}
        self._places: dict[str, dict[Any, int]] = {name: {} for name in _TABLES}
        self._arrays: list[Array] = []
        self._changing: set[int] = set()  # the places of the arrays that are state
        self._objects: dict[int, tuple[int, Any]] = {}

    def encode(self, frozen: Frozen) -> Encoded:
        program = frozen.program
        document = {
            "version": VERSION,
            "name": program.name,
            "line": self._line(program.line),
            "parameters": [
                {
                    "path": self._path(path),
                    "kind": parameter.kind.name,
                    "default": []
                    if parameter.default is parameter.empty
                    else [self._state(parameter.default)],
                    "structure": self._item(frozen.arguments[parameter.name]),
                }
                for parameter, path in zip(frozen.parameters, program.parameters, strict=True)
            ],
            "inputs": [[self._value(value), self._path(path)] for value, path in program.inputs.items()],
            "symbols": [[self._expression(s), self._path(path)] for s, path in program.symbols.items()],
            "guard_order": list(map(self._guard, program.guards)),
            "nodes": list(map(self._node, program.nodes)),
            "result": self._item(program.result),
        }
        objects = [value for _, value in self._objects.values()]
        if overlapping_pairs([value for value in objects if isinstance(value, np.ndarray)]) or (
            self._state_is_opaque and _hold_views_of_written(objects, program)
        ):
            raise FormatError(
                f"the state of {program.name}() holds both objects and arrays that overlap, which pickle "
                "would pull apart. Keep that state in lists, dicts or attributes of their own."
            )
        blocks, layouts = pack(self._arrays, copy=False)
        self._tables["arrays"] = [
            {
                "block": block,
                "view": offset is not None and [offset, self._item((a.dtype, a.shape, a.strides))],
                "writable": a.flags.writeable,
                "state": place in self._changing,
            }
            for place, (a, (block, offset)) in enumerate(zip(self._arrays, layouts, strict=True))
        ]
        return Encoded(document | self._tables, blocks, objects)

    def _add(self, table: str, key: Any, entry: Any) -> int:
        self._places[table][key] = len(self._tables[table])
        self._tables[table].append(entry)
        return self._places[table][key]

    # Items.

    def _item(self, item: Any) -> Any:
        kind = type(item)
        if item is None or kind in (bool, str) or (kind is int and abs(item) < 2**53):
            return item
        if kind is Value:
            return ["value", self._value(item)]
        if kind is Path:
            return ["path", self._path(item)]
        if is_expr(item):
            return ["expression", self._expression(item)]
        if id(item) in names.NAMES:
            return ["name", names.NAMES[id(item)]]
        if kind in (tuple, list, set, frozenset):
            return [kind.__name__, *map(self._item, item)]
        if kind is dict:
            return ["dict", *(self._item(part) for pair in item.items() for part in pair)]
        if kind in (slice, range):
            return [kind.__name__, *map(self._item, (item.start, item.stop, item.step))]
        if kind is Instance:
            return ["instance", self._item(item.cls), self._item(item.attributes)]
        if records.is_substitute(item):
            return ["record", *records.description(item)]
        if isinstance(item, enum.Enum) and records.is_substitute(kind):
            return ["member", self._item(kind), item._name_]
        if is_named_tuple(item):
            return ["named tuple", self._item(kind), *map(self._item, tuple.__iter__(item))]
        if isinstance(item, reports.Report):
            at = item.inside
            caller = at and (at.filename, at.lineno, at.function, at.namespace.get("__name__"))
            return ["report", kind is reports.Log, item.beyond, self._item(caller)]
        return self._data(item)

    def _data(self, item: Any) -> Any:
        kind = type(item)
        if kind is int:
            return ["int", hex(item)]
        if kind is float:
            return ["float", struct.pack(">d", item).hex()]
        if kind is complex:
            return ["complex", self._item(item.real), self._item(item.imag)]
        if kind is bytes:
            return ["bytes", item.hex()]
        if isinstance(item, np.dtype) and item.kind in "biufcO" and item.metadata is None:
            return ["dtype", item.char if item.isnative else item.str]
        if isinstance(item, np.generic) and item.dtype.kind in "biufc" and kind is item.dtype.type:
            return ["scalar", self._item(item.dtype), item.tobytes().hex()]
        if kind is np.ndarray and item.dtype.kind in "biufc":
            if id(item) not in self._places["arrays"]:
                self._add("arrays", id(item), None)
                self._arrays.append(item)
            return ["array", self._places["arrays"][id(item)]]
        return self._object(item)

    def _object(self, item: Any) -> Any:
        return ["object", self._objects.setdefault(id(item), (len(self._objects), item))[0]]

    def _state(self, item: Any) -> Any:
        """Something that the graph holds between replays, and whose identity therefore counts."""
        kind = type(item)
        if id(item) in names.NAMES or kinds.is_constant(item) or isinstance(item, np.generic):
            return self._item(item)
        is_apart = kind is object or issubclass(kind, _SELF_CONTAINED) or libraries.is_foreign(item)
        if self._state_is_opaque or is_apart:
            return self._object(item)
        if kind is np.ndarray and item.dtype.kind in "biufc":
            self._changing.add((encoded := self._data(item))[1])
            return encoded
        if kind is tuple:
            return ["tuple", *map(self._state, item)]
        if is_named_tuple(item):
            return ["named tuple", self._item(kind), *map(self._state, tuple.__iter__(item))]
        if id(item) not in self._places["containers"]:
            if (parts := parts_of(item)) is None:
                raise _OpaqueState
            self._add("containers", id(item), entry := [self._item(kind)])  # first, since it may hold itself
            entry += list(map(self._item, parts.keys)), list(map(self._state, parts.items))
            entry.append({name: self._state(part) for name, part in parts.attributes.items()})
        return ["container", self._places["containers"][id(item)]]

    # Tables.

    def _line(self, line: Line) -> int:
        if line not in self._places["lines"]:
            text = line.source().strip()
            self._add("lines", line, [*line, text])
        return self._places["lines"][line]

    def _call(self, innermost: UserCall) -> int:
        places = self._places["calls"]
        for call in () if innermost in places else innermost.lineage():
            if call not in places:
                self._add("calls", call, [call.name, self._line(call.line), places.get(call.enclosing)])
        return places[innermost]

    def _expression(self, root: Expr) -> int:
        places = self._places["expressions"]
        for part in postorder(root, places):
            operands = [places[operand] for operand in part.args]
            if part.is_Symbol:
                entry = ["symbol", part.name, type_of(part).__name__, bool(part.is_nonnegative)]
            elif is_constant(part):
                entry = ["constant", self._item(value_of(part))]
            elif isinstance(part, Operation):
                entry = ["operation", type(part).__name__, *operands]
            elif part.is_Relational:
                entry = ["relation", part.rel_op, *operands]
            else:
                entry = ["sum" if part.is_Add else "product" if part.is_Mul else "power", *operands]
            self._add("expressions", part, entry)
        return places[root]

    def _path(self, path: Path) -> int:
        places = self._places["paths"]
        if path not in places:
            base = None if path.base is None else self._path(path.base)
            key = self._state(path.key) if path.step == "object" else self._item(path.key)
            self._add("paths", path, [base, path.step, key, path.label])
        return places[path]

    def _buffer(self, buffer: Buffer) -> int:
        places = self._places["buffers"]
        return places[buffer] if buffer in places else self._add("buffers", buffer, buffer.outside)

    def _value(self, value: Value) -> int:
        if value not in self._places["values"]:
            shape, buffers = list(map(self._item, value.shape)), list(map(self._buffer, value.buffers))
            self._add(
                "values", value, [shape, self._item(value.dtype), value.scalar, buffers, value.read_only]
            )
        return self._places["values"][value]

    def _guard(self, guard: Guard) -> int:
        if guard not in self._places["guards"]:
            check = guard.condition
            if guard.expr is not None:
                condition = self._item(guard.expr)
            else:
                arguments = arguments_of(check) if check.kind else []
                condition = ["check", check.kind, check.text, *map(self._item, arguments)]
            self._add("guards", guard, [guard.kind, condition, self._line(guard.line), guard.reason])
        return self._places["guards"][guard]

    def _op(self, op: Op) -> int:
        if op not in self._places["ops"]:
            entry: dict[str, Any] = {"name": op.name if op.custom else names.key_of(op)}
            if op.custom:
                named = names.found_by_name(op.reference)
                is_importable = named is not None and custom_op_for(named) is op and named is not op.reference
                parts = [named] if is_importable and named.__module__ != "__main__" else []
                entry["custom"] = list(map(self._item, parts or (op.reference, op.infer, op.writes)))
                entry["sees_layout"] = op.sees_layout
            else:
                listed = OPS[entry["name"]]
                if listed is not op:
                    entry["unruled"] = op.sees_layout
                if not names.has_lasting_name(listed):
                    entry |= {"name": op.name, "function": self._object(op.reference)}
            self._add("ops", op, entry)
        return self._places["ops"][op]

    # The program.

    def _sizes(self, sizes: dict[Expr, tuple[Value, int]]) -> list[list[int]]:
        return [[self._expression(s), self._value(value), axis] for s, (value, axis) in sizes.items()]

    def _node(self, node: Node) -> dict[str, Any]:
        entry = {
            "op": self._op(node.op),
            "args": list(map(self._item, node.args)),
            "results": self._item(node.results),
            "line": self._line(node.line),
            "aliasing": node.aliasing.name,
            "raises": node.raises.name,
        }
        optional = {
            "kwargs": {name: self._item(item) for name, item in node.kwargs.items()},
            "writes": list(map(self._value, node.writes)),
            "sizes": self._sizes(node.sizes),
            "regions": list(map(self._region, node.regions)),
            "guard": [] if node.guard is None else [self._guard(node.guard)],
            "errstate": dict(node.errstate or {}),
            "details": {name: self._item(item) for name, item in as_plain(node.details).items()},
            "call": [] if node.call is None else [self._call(node.call)],
        }
        return entry | {name: item for name, item in optional.items() if item}

    def _region(self, region: Region) -> dict[str, Any]:
        return {
            "parameters": list(map(self._item, region.parameters)),
            "sizes": self._sizes(region.sizes),
            "nodes": list(map(self._node, region.nodes)),
            "results": list(map(self._item, region.results)),
        }
