"""From a file's document to a program, with every entry checked for its type as it is read."""

import collections
import dataclasses
import inspect
import logging
import sys
import types
import typing
from typing import Any

import numpy as np

from symtrace.core import effects
from symtrace.formats import names, records
from symtrace.formats.decoding import Decoder
from symtrace.formats.encoding import Encoded
from symtrace.formats.frozen import Frozen
from symtrace.formats.saving import limits, vocabulary
from symtrace.formats.saving.access import Access
from symtrace.formats.saving.archive import dtype_named
from symtrace.formats.saving.derivation import derive
from symtrace.formats.saving.limits import at_most, expect
from symtrace.ir.op import Op
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Node, Program, Region, UserCall, Value, symbols_in
from symtrace.ir.trees import Instance, build_instance, leaves
from symtrace.ir.verifier import InvalidProgram, verify
from symtrace.recorder import Line
from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import NUMBER_TYPES, Expr, is_expr, type_of
from symtrace.symbolic.guards import Guard, GuardKind
from symtrace.transforms.freezing.layouts import Array
from symtrace.transforms.freezing.rewriting import Knowledge
from symtrace.transforms.freezing.snapshot import GLOBAL_GENERATOR

_TABLES = ("lines", "calls", "expressions", "paths", "values", "guards", "ops", "arrays", "containers")
_LINKS = ("value", "path", "expression")
_FROM_FLOATS = (op.ToInt, op.Round, *(op.MATH[name, 1] for name in ("floor", "ceil", "trunc")))
_ERRORS, _MODES = {"all", "divide", "over", "under", "invalid"}, ("ignore", "warn", "raise", "print", None)


def read_graph(document: Any, blocks: list[Array]) -> Frozen:
    """The graph takes the blocks as its own."""
    for name in (*_TABLES, "inputs", "symbols", "parameters"):
        at_most(len(_typed(document[name], list)), limits.MAX_ENTRIES, name)
    pending, count = [document["nodes"]], 0
    for nodes in pending:
        at_most(count := count + len(nodes), limits.MAX_NODES, "nodes or more")
        pending += [region["nodes"] for node in nodes for region in node.get("regions", ())]
    implied = {"buffers": [], "guard_order": range(len(document["guards"]))}
    frozen = _Reader(Encoded(document | implied, blocks, [])).decode()
    inspect.Signature(frozen.parameters)  # which checks their names and order
    program, shown = frozen.program, leaves(frozen.arguments)
    expect(
        all(item in program.inputs for item in shown if type(item) is Value)
        and all(symbol in program.symbols for symbol in symbols_in(shown)),
        "a parameter is described by something that is no input",
    )
    return frozen


def _typed(item: Any, *kinds: type) -> Any:
    expect(type(item) in kinds, f"it has a {type(item).__name__} where a {kinds[0].__name__} belongs")
    return item


def _entry(entry: Any, *kinds: type) -> Any:
    for item, kind in zip(_typed(entry, list), kinds, strict=True):
        _typed(item, kind)
    return entry


def _short_range(*bounds: int) -> range:
    at_most(len(made := range(*bounds)), limits.MAX_RANGE, "items in a constant range")
    return made


def _caller(is_log: bool, filename: str, *rest: Any) -> tuple[Any, ...]:
    """Python opens the file that a warning names, to show its line, unless the name is in brackets."""
    is_safe = is_log or (filename.startswith("<") and filename.endswith(">"))
    return filename if is_safe else f"<{filename}>", *rest


def _named_tuple(cls: type, *items: Any) -> Any:
    expect(len(items) == len(records.fields_of(cls) or ()), "a named tuple has the wrong length")
    return tuple.__new__(cls, items)


class _Reader(Decoder):
    def __init__(self, encoded: Encoded) -> None:
        super().__init__(encoded)
        self._in_state = False  # whether the items being read are held between replays
        self._changing: set[int] = set()
        self._roots: dict[int, Path] = {}
        self._bits: dict[Expr, int] = {}
        self._open: list[Op] = []  # the ops whose regions are being read
        self._shared: collections.Counter[int] = collections.Counter()
        report = self._makers["report"]
        self._makers |= {
            "dtype": dtype_named,
            "name": vocabulary.object_named,
            "range": _short_range,
            "instance": self._instance,
            "named tuple": _named_tuple,
            "ufunc": lambda name: _typed(vocabulary.ufunc_named(name), np.ufunc),
            "logger": lambda name: logging.getLogger(_typed(name, str)),
            "report": lambda is_log, beyond, caller: report(
                _typed(is_log, bool),
                max(_typed(beyond, int), caller is None),
                caller if caller is None else _caller(is_log, *_entry(list(caller), str, int, str, str)),
            ),
        }

    def _complete(self, program: Program, knowledge: Knowledge) -> None:
        expect(_typed(program.name, str).isprintable(), "its name is not printable")
        at_most(self._shared.total() - len(self._shared), limits.MAX_SHARED, "shared containers")
        try:
            verify(program)
        except InvalidProgram as error:
            expect(False, f"its graph is invalid: {error}")
        derive(program, Access(program), [e for e in self._bits if isinstance(e, limits.GROWING)])

    # Items.

    def _item(self, item: Any) -> Any:
        if type(item) is not list:
            made = _typed(item, str, int, bool, types.NoneType)
        else:
            tag = item[0]
            expect(tag not in _LINKS if self._in_state else tag != "container", f"a {tag} is out of place")
            expect(
                tag in (*_LINKS, "array", "container") or tag in self._makers, f"{tag!r} is not a known tag"
            )
            if tag == "array":
                block = self._document["arrays"][item[1]]["block"]
                expect(self._in_state == (block in self._changing), "a constant shares memory with state")
            made = super()._item(item)
            if tag == "name":
                is_plain = vocabulary.is_data(made) or made is GLOBAL_GENERATOR or not self._in_state
                expect(is_plain and made is not vars(sys), f"{item[1]} is out of place")
        if type(made) is int:
            at_most(made.bit_length(), limits.MAX_BITS, "bits in one integer")
        return made

    def _state(self, item: Any) -> Any:
        self._in_state = True
        made = self._item(item)
        self._in_state = False
        return made

    def _instance(self, cls: type, attributes: dict[str, Any]) -> Any:
        fields = records.fields_of(cls)
        expect(
            cls is types.SimpleNamespace or (fields is not None and not issubclass(cls, tuple)),
            f"it makes an instance of {cls.__name__}",
        )
        for name in _typed(attributes, dict):
            is_free = not name.startswith("__") and not hasattr(cls, name)
            expect(is_free or name in (fields or ()), f"it sets {cls.__name__}.{name}, which is not a field")
        return build_instance(cls, attributes) if self._in_state else Instance(cls, attributes)

    # Tables.

    def _own_blocks(self, changing: set[int]) -> list[Array]:
        self._changing = changing
        return self._blocks

    def _array(self, entry: dict[str, Any]) -> Array:
        expect(_typed(entry["block"], int) >= 0, "an array has no block")
        block: Array = self._blocks[entry["block"]]
        if entry["view"]:
            offset, (dtype, shape, strides) = entry["view"][0], self._item(entry["view"][1])
            reach = [(size - 1) * step for size, step in zip(shape, strides, strict=True)]
            low, high = sum(min(n, 0) for n in reach), sum(max(n, 0) for n in reach) + dtype.itemsize
            is_inside = min(shape, default=1) > 0 and offset + low >= 0 and offset + high <= block.nbytes
            expect(is_inside and dtype != OBJECT, "an array lies outside its block")
            block = np.ndarray(shape, dtype, block, offset, strides)
        if not entry["writable"]:
            block = block.view()
            block.flags.writeable = False
        return block

    def _container(self, entry: list[Any]) -> Any:
        expect(self._item(entry[0]) in vocabulary.CONTAINERS, "its state holds an unknown kind of container")
        return super()._container(entry)

    def _fill(self, made: Any, keys: list[Any], items: list[Any], named: dict[str, Any]) -> None:
        pending = [*items, *named.values()]
        for item in pending:
            if type(item) is list:
                self._shared.update(item[1:2] if item[0] == "container" else ())
                pending += item[1:]
        expect(not any(name.startswith("__") for name in named), "its state has a special attribute")
        if "default_factory" in named:
            expect(self._item(named["default_factory"]) in vocabulary.FACTORIES, "its state holds a callable")
        super()._fill(made, keys, items, named)

    def _line(self, entry: list[Any]) -> Line:
        expect(0 <= _entry(entry, str, int, str)[1] < 2**31, "a line has no such number")
        return super()._line(entry)

    def _call(self, entry: list[Any]) -> UserCall:
        _typed(entry[0], str)
        at_most(len((call := super()._call(entry)).lineage()), limits.MAX_CHAIN, "calls inside calls")
        return call

    def _expression(self, entry: list[Any]) -> Expr:
        head, *rest = entry
        at_most(len(rest), limits.MAX_OPERANDS, "operands in one expression")
        if head == "symbol":
            kind = names.OBJECTS[_entry(rest, str, str, bool)[1]]
            expect(kind is int or not rest[2], "a symbol that is no int is marked as not negative")
        elif head == "constant":
            _typed(self._item(rest[0]), *NUMBER_TYPES)
        else:
            places = rest[1:] if head in ("operation", "relation") else rest
            operands = [self._tables["expression"][place] for place in places]
            expect(_are_operands(head, rest[0], operands), f"an expression ({head}) has wrong operands")
            if head == "product":
                at_most(sum(self._bits[part] for part in operands), limits.MAX_BITS, "bits in one integer")
        limits.bits_of(made := super()._expression(entry), self._bits)
        return made

    def _path(self, entry: list[Any]) -> Path:
        _typed(entry[3], str)
        if entry[:3] == [None, "object", ["name", "sys"]]:  # for its streams, and never as a value
            return Path.object(vars(sys), entry[3])
        steps = ("argument", "object") if entry[0] is None else ("attribute", "item", "call")
        expect(entry[1] in steps, f"it reads {entry[3]} in a way that a file cannot hold")
        at_most(len((path := super()._path(entry)).lineage()), limits.MAX_CHAIN, "steps in a path")
        if path.step == "object" and type(path.key) in (np.ndarray, *vocabulary.CONTAINERS):
            return self._roots.setdefault(id(path.key), path)  # so that a guard on one holds for all
        return path

    def _value(self, entry: list[Any]) -> Value:
        value = super()._value([*_entry(entry, list, list, bool), [], False])
        are_sizes = all(
            type_of(size) is int if is_expr(size) else type(size) is int and 0 <= size < 2**63
            for size in value.shape
        )
        is_typed = isinstance(value.dtype, np.dtype) and (value.scalar or value.dtype != OBJECT)
        expect(are_sizes and is_typed and value.ndim <= (0 if value.scalar else 64), f"{value} is no array")
        return value

    def _guard(self, entry: list[Any]) -> Guard:
        guard = super()._guard(_entry(entry, str, list, int, str))
        expect(guard.kind in typing.get_args(GuardKind), "a guard is of an unknown kind")
        is_condition = type_of(guard.expr) is bool if guard.expr is not None else entry[1][0] == "check"
        expect(is_condition and type(str(guard)) is str, "a guard has no condition")
        return guard

    def _op(self, entry: Any) -> Op:
        kind, name = _entry(entry, str, str)
        return {"op": vocabulary.op_named, "custom": vocabulary.custom_op_named}[kind](name)

    # The program.

    def _node(self, entry: dict[str, Any]) -> Node:
        self._open.append(self._tables["op"][entry["op"]])
        at_most(len(self._open) - 1, limits.MAX_REGION_DEPTH, "regions inside each other")
        loops = sum(outer in (effects.WHILE_LOOP, effects.FORI_LOOP) for outer in self._open)
        at_most(loops, limits.MAX_LOOP_DEPTH, "loops inside each other")
        node = super()._node(entry | {"aliasing": "FRESH", "raises": "NEVER", "writes": [], "details": {}})
        self._open.pop()
        modes = _typed(node.errstate or {}, dict)
        expect(
            modes.keys() <= _ERRORS and all(m in _MODES for m in modes.values()), f"it uses errstate {modes}"
        )
        args = (node.guard.expr,) if node.op is effects.GUARD and node.guard is not None else node.args
        # A result that is also an operand is what `out=` gives back. Deriving checks that it is written.
        operands = {leaf for leaf in leaves((args, node.kwargs)) if type(leaf) is Value}
        writes = tuple(leaf for leaf in leaves(node.results) if type(leaf) is Value and leaf in operands)
        return dataclasses.replace(node, args=args, writes=writes, errstate=modes or None)

    def _region(self, entry: dict[str, Any]) -> Region:
        for name in ("parameters", "nodes", "results", "sizes"):
            _typed(entry[name], list)
        return super()._region(entry)


def _are_operands(head: str, name: Any, operands: list[Expr]) -> bool:
    """The prover and the kernels take an integer operation's operands for integers."""
    kinds = set(map(type_of, operands))
    if head == "power":
        return kinds == {int} and len(operands) == 2 and operands[1].is_Integer and 1 < operands[1].p <= 16
    if head != "operation":
        return kinds == {int} and (len(operands) == 2 if head == "relation" else head in ("sum", "product"))
    operation = op.OPERATIONS[name]
    if len(operands) != operation.template.count("{}"):
        return False
    if operation in (op.Not, op.And, op.Or, op.Xor):
        return kinds == {bool}
    if operation is op.Select:
        return list(map(type_of, operands)) == [int, bool, int]
    return operation.returns is not int or operation in _FROM_FLOATS or kinds == {int}
