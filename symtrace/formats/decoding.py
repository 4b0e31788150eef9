"""The reverse of `encoding`. Names of values and the code of checks are made anew, never taken as given."""

import copy
import dataclasses
import inspect
import struct
import sys
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from symtrace.capture.models import reports
from symtrace.capture.recording.unruled import unruled_variant
from symtrace.core.custom import custom_op_for
from symtrace.errors import FormatError
from symtrace.formats import names, records
from symtrace.formats.details import from_plain
from symtrace.formats.encoding import VERSION, Encoded
from symtrace.formats.frozen import Frozen
from symtrace.ir.checks import Check
from symtrace.ir.op import Aliasing, Op, Raises
from symtrace.ir.paths import Path
from symtrace.ir.program import Buffer, Node, Program, Region, UserCall, Value
from symtrace.ir.spelling import spell_guards
from symtrace.ir.trees import Instance
from symtrace.ir.verifier import verify
from symtrace.numpy_ops.general import library_op
from symtrace.recorder import Line
from symtrace.symbolic.expressions import Expr, constant, relation, symbol
from symtrace.symbolic.guards import Guard
from symtrace.symbolic.operations import OPERATIONS
from symtrace.symbolic.polynomials import add, product
from symtrace.transforms.freezing.layouts import Array
from symtrace.transforms.freezing.objects import Parts, assemble, blank
from symtrace.transforms.freezing.rewriting import Knowledge, make_check


class QuotedLine(Line):
    """A line that brings its text along, since its file may be absent here, or another."""

    text = ""

    def source(self) -> str:
        return self.text


def decode(encoded: Encoded) -> Frozen:
    """The graph shares the blocks of its constants and the objects, and copies the blocks of its state."""
    if (version := encoded.document["version"]) != VERSION:
        raise FormatError(
            f"this graph is in format {version}, and this version of symtrace reads format {VERSION}. "
            "Install the version that wrote it."
        )
    return Decoder(encoded).decode()


def _report(is_log: bool, beyond: int, caller: Any) -> Any:
    report = object.__new__(reports.Log if is_log else reports.Warnings)
    report.beyond, report.inside = beyond, None
    if caller is not None:
        *place, module = caller
        namespace = vars(sys.modules[module]) if module in sys.modules else {"__name__": module}
        report.inside = reports.Caller(*place, namespace)  # type: ignore[call-arg]
    return report


class Decoder:
    def __init__(self, encoded: Encoded) -> None:
        self._document, self._blocks = encoded.document, encoded.blocks
        self._tables: dict[str, list[Any]] = {"object": encoded.objects}
        self._makers: dict[str, Callable[..., Any]] = {
            **{
                kind.__name__: lambda *items, kind=kind: kind(items) for kind in (tuple, list, set, frozenset)
            },
            "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
            "slice": slice,
            "range": range,
            "instance": Instance,
            "named tuple": lambda cls, *items: tuple.__new__(cls, items),
            "record": records.class_for,
            "member": lambda cls, name: cls._member_map_[name],
            "report": _report,
            "name": names.OBJECTS.__getitem__,
            "int": lambda digits: int(digits, 16),
            # One object for each value, since a guard may ask whether a default is a certain NaN.
            "float": cache(lambda digits: struct.unpack(">d", bytes.fromhex(digits))[0]),
            "complex": complex,
            "bytes": bytes.fromhex,
            "dtype": np.dtype,
            "scalar": lambda dtype, digits: np.frombuffer(bytes.fromhex(digits), dtype)[0],
            "check": lambda kind, text, *given: make_check(kind, given, text) if kind else Check(text),
        }

    def decode(self) -> Frozen:
        document = self._document
        self._read_tables()
        values, paths = self._tables["value"], self._tables["path"]
        symbols = {self._tables["expression"][s]: paths[path] for s, path in document["symbols"]}
        nodes = list(map(self._node, document["nodes"]))
        knowledge = Knowledge(symbols, nodes)
        program = Program(
            document["name"],
            self._tables["line"][document["line"]],
            [paths[entry["path"]] for entry in document["parameters"]],
            {values[value]: paths[path] for value, path in document["inputs"]},
            symbols,
            [self._tables["guard"][place] for place in document["guard_order"]],
            nodes,
            self._item(document["result"]),
            knowledge.facts,
        )
        self._complete(program, knowledge)
        spell_guards(program)
        parameters, arguments = [], {}
        for path, entry in zip(program.parameters, document["parameters"], strict=True):
            default = {"default": self._state(entry["default"][0])} if entry["default"] else {}
            parameters.append(inspect.Parameter(path.key, inspect._ParameterKind[entry["kind"]], **default))
            arguments[path.key] = self._item(entry["structure"])
        return Frozen(program, parameters, arguments)

    def _complete(self, program: Program, knowledge: Knowledge) -> None:
        verify(program)
        for guard in program.entry_guards():
            if guard.expr is not None:
                knowledge.add(guard.expr)

    def _item(self, item: Any) -> Any:
        if type(item) is not list:
            return item
        if item[0] in self._tables:
            return self._tables[item[0]][item[1]]
        return self._makers[item[0]](*map(self._item, item[1:]))

    def _state(self, item: Any) -> Any:
        return self._item(item)

    def _items(self, items: list[Any]) -> list[Any]:
        return list(map(self._item, items))

    # Tables. Each refers only to those before it, and to its own earlier entries.

    def _read_tables(self) -> None:
        document = self._document
        self._blocks = self._own_blocks({entry["block"] for entry in document["arrays"] if entry["state"]})
        readers: dict[str, Callable[[Any], Any]] = {
            "line": self._line,
            "call": self._call,
            "array": self._array,
            "container": self._container,
            "expression": self._expression,
            "path": self._path,
            "buffer": Buffer,
            "value": self._value,
            "guard": self._guard,
            "op": self._op,
        }
        for name, read in readers.items():
            table = self._tables[name] = []
            for entry in document[f"{name}s"]:
                table.append(read(entry))
        for made, entry in zip(self._tables["container"], document["containers"], strict=True):
            self._fill(made, *entry[1:])

    def _own_blocks(self, changing: set[int]) -> list[Array]:
        return [
            copy.copy(block) if place in changing or not block.flags.aligned else block.view()
            for place, block in enumerate(self._blocks)
        ]

    def _container(self, entry: list[Any]) -> Any:
        return blank(self._item(entry[0]))

    def _fill(self, made: Any, keys: list[Any], items: list[Any], named: dict[str, Any]) -> None:
        attributes = {name: self._state(item) for name, item in named.items()}
        assemble(made, Parts(self._items(keys), list(map(self._state, items)), attributes))

    def _line(self, entry: list[Any]) -> Line:
        line = QuotedLine(*entry[:2])
        line.text = entry[2]
        return line

    def _call(self, entry: list[Any]) -> UserCall:
        name, line, place = entry
        enclosing = None if place is None else self._tables["call"][place]
        return UserCall(name, self._tables["line"][line], enclosing)

    def _array(self, entry: dict[str, Any]) -> Array:
        array: Array = self._blocks[entry["block"]]
        if entry["view"]:
            dtype, shape, strides = self._item(entry["view"][1])
            array = np.ndarray(shape, dtype, array, entry["view"][0], strides)
        if not entry["writable"]:
            array.flags.writeable = False
        return array

    def _expression(self, entry: list[Any]) -> Expr:
        (head, *rest), earlier = entry, self._tables["expression"]
        if head == "symbol":
            return symbol(rest[0], names.OBJECTS[rest[1]], rest[2])
        if head == "constant":
            return constant(self._item(rest[0]))
        if head == "operation":
            return OPERATIONS[rest[0]].node(*(earlier[place] for place in rest[1:]))
        if head == "relation":
            return relation(earlier[rest[1]], rest[0], earlier[rest[2]])
        operands = [earlier[place] for place in rest]
        if head == "sum":
            return reduce(add, operands)
        return product(operands if head == "product" else [operands[0]] * operands[1].p)

    def _path(self, entry: list[Any]) -> Path:
        base, step, key, label = entry
        if base is None:
            return Path(None, step, self._state(key), label)
        path: Path = self._tables["path"][base].then(step, self._item(key), label)
        return path

    def _value(self, entry: list[Any]) -> Value:
        shape, dtype, scalar, places, read_only = entry
        name, buffers = f"v{len(self._tables['value'])}", tuple(self._tables["buffer"][n] for n in places)
        return Value(name, tuple(self._items(shape)), self._item(dtype), scalar, buffers, read_only)

    def _guard(self, entry: list[Any]) -> Guard:
        kind, condition, line, reason = entry
        return Guard(kind, self._item(condition), self._tables["line"][line], reason)

    def _op(self, entry: dict[str, Any]) -> Op:
        if "custom" in entry:
            function, *rules = self._items(entry["custom"])
            if rules:
                op = Op(entry["name"], function, rules[0], Aliasing.UNKNOWN, writes=rules[1], custom=True)
            elif (registered := custom_op_for(function)) is not None:
                op = registered
            else:
                raise FormatError(f"this graph uses the custom op {entry['name']!r}. Register it first.")
            return dataclasses.replace(op, sees_layout=True) if entry["sees_layout"] else op
        op = (
            library_op(self._item(entry["function"]))
            if "function" in entry
            else names.op_named(entry["name"])
        )
        return unruled_variant(op, entry["unruled"]) if "unruled" in entry else op

    # The program.

    def _sizes(self, entries: list[list[int]]) -> dict[Expr, tuple[Value, int]]:
        return {self._tables["expression"][s]: (self._tables["value"][v], axis) for s, v, axis in entries}

    def _node(self, entry: dict[str, Any]) -> Node:
        tables = self._tables
        return Node(
            tables["op"][entry["op"]],
            tuple(self._items(entry["args"])),
            {name: self._item(item) for name, item in entry.get("kwargs", {}).items()},
            self._item(entry["results"]),
            tables["line"][entry["line"]],
            Aliasing[entry["aliasing"]],
            Raises[entry["raises"]],
            tuple(tables["value"][place] for place in entry.get("writes", ())),
            self._sizes(entry.get("sizes", [])),
            tuple(map(self._region, entry.get("regions", ()))),
            next((tables["guard"][place] for place in entry.get("guard", ())), None),
            entry.get("errstate"),
            from_plain({name: self._item(item) for name, item in entry.get("details", {}).items()}),
            next((tables["call"][place] for place in entry.get("call", ())), None),
        )

    def _region(self, entry: dict[str, Any]) -> Region:
        nodes = list(map(self._node, entry["nodes"]))
        return Region(
            self._items(entry["parameters"]),
            nodes,
            self._items(entry["results"]),
            self._sizes(entry["sizes"]),
        )
