"""What a loaded graph may touch: only data whose type a guard has checked by the time that it is read."""

import collections
import enum
import logging
import string
import sys
import types
from typing import Any

import numpy as np

from symtrace import libraries
from symtrace.capture.models import reports
from symtrace.core import effects, lists
from symtrace.errors import FormatError
from symtrace.formats import names, records
from symtrace.formats.saving.limits import expect
from symtrace.formats.saving.vocabulary import CONSTRUCTED, CONTAINERS, FACTORIES, FLAGS, is_data
from symtrace.ir.checks import Check
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Node, Program, Value, is_object, walk
from symtrace.ir.trees import Instance, leaves
from symtrace.numpy_ops import conversions
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.symbolic.expressions import is_expr, symbols_of
from symtrace.symbolic.scalars import SYM_TYPES
from symtrace.transforms.freezing.rewriting import arguments_of
from symtrace.transforms.freezing.snapshot import GLOBAL_GENERATOR, is_console


class _Users:
    """As the type of a path: an instance of one of the caller's own classes."""


_ARRAYS = (np.ndarray, np.memmap)
_OWNERS = (types.SimpleNamespace, _Users)
_SIZED = (tuple, *(kind for kind in CONTAINERS if kind is not types.SimpleNamespace))
_ATTRIBUTES: dict[Any, tuple[str, ...]] = {
    **dict.fromkeys(_ARRAYS, ("shape",)),
    slice: ("start", "stop", "step"),
    collections.deque: ("maxlen",),
    collections.defaultdict: ("default_factory",),
}
_CALLS: dict[Any, tuple[type, ...]] = {
    len: _SIZED,
    vars: _OWNERS,
    np.array: (list,),
    libraries.device_of: _ARRAYS,
    names.OBJECTS["plain_value"]: tuple(SYM_TYPES.values()),
}
_COUNTS = {
    **dict.fromkeys(("getitem", "append"), (2,)),
    **dict.fromkeys(("setitem", "set_contents"), (3,)),
    **dict.fromkeys(("set_attribute", "set_item"), (2, 3)),
}
_HOLD_OBJECTS = (
    *effects.STORES,
    *effects.TEXT.values(),
    *(effects.PRINT, effects.MAKE_OBJECT, effects.IS, effects.TEXT_EQUALS, conversions.CONSTRUCT),
)


class Access:
    """Checks a program, and keeps what its entry guards say of each path."""

    def __init__(self, program: Program) -> None:
        self.kinds: dict[Path, Any] = {}
        self.checks: dict[tuple[str, Path], list[Any]] = {}  # by kind and subject, the other arguments
        self.apart: list[list[set[Path]]] = []  # written arrays, and others that they do not overlap
        self._parameters, self._seen = set(program.parameters), set[Path]()
        self._makers: dict[Value, Node] = {}
        for path in program.parameters:
            expect(path.step == "argument" and type(path.key) is str, "a parameter has no name")
        for guard in program.entry_guards():
            if guard.expr is None:
                self._check(guard.condition)
            for symbol in () if guard.expr is None else symbols_of(guard.expr):
                self._read(program.symbols[symbol])
        for path in (*program.inputs.values(), *program.symbols.values()):
            self._read(path)
        for node in walk(program.nodes):
            try:
                self._node(node)
            except FormatError as error:
                raise FormatError(f"{error}\n  at {node.line.quoted()}") from None
        self._operands(program.result, "the result", objects=True)

    def _read(self, path: Path) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        if path.base is None:
            is_known = path in self._parameters or (path.step == "object" and path.key is not vars(sys))
            expect(is_known, f"it reads {path}, which is neither an argument nor its own")
            if path.step == "object":
                self.kinds[path] = type(path.key)
            return
        self._read(path.base)
        kind, key = self.kinds.get(path.base), path.key
        if path.step == "attribute":
            allowed = self._is_open(path.base, key) or key in _ATTRIBUTES.get(kind, ())
        elif path.step == "item":
            allowed = kind in _SIZED and all(map(is_data, leaves(key)))
        else:
            allowed = key is records.class_mark or kind in _CALLS.get(key, ())
        expect(allowed, f"it reads {path} in a way that a file cannot hold")
        if path.step == "call" and key is vars:
            self.kinds[path] = dict
        elif kind in _ARRAYS and key == "shape":
            self.kinds[path] = tuple

    def _is_open(self, owner: Any, name: str) -> bool:
        """Whether this attribute may be used. A class that the file chose shows only its fields."""
        if (kind := self._kind_of(owner)) not in _OWNERS or name.startswith("__"):
            return False
        if type(owner) is Value:
            cls = self._makers[owner].args[0].cls
            return name in (records.fields_of(cls) or ()) or not hasattr(cls, name)
        if kind is not _Users or owner.root.step == "argument":
            return True
        mark = self.checks["equals", owner.call(records.class_mark)][0]
        return name in mark[:-1].partition("{")[2].split(", ")

    def _check(self, check: Check) -> None:
        expect(check.kind, "a guard has no condition")
        subject, *rest = arguments = arguments_of(check)
        for path in check.paths():
            self._read(path)
        if check.kind in ("share_no_memory", "all_distinct"):
            expect(all(type(path) is Path for paths in arguments for path in paths), "a guard names no path")
            if check.kind == "share_no_memory":
                expect(all(self.kinds.get(p) in _ARRAYS for p in check.paths()), f"{check} is not of arrays")
                self.apart.append(list(map(set, arguments)))
            return
        compares_paths = check.kind in ("is_object", "is_not_object") and type(rest[0]) is Path
        are_constants = all(is_data(leaf) or isinstance(leaf, type) for leaf in leaves(rest))
        expect(type(subject) is Path and (compares_paths or are_constants), f"it cannot check {check}")
        if check.kind in ("is_object", "is_not_object"):
            expect(type(rest[0]) not in (int, float, str), f"it cannot check {check}")
        if check.kind in ("shape_is", "is_writable"):
            expect(self.kinds.get(subject) in _ARRAYS, f"{check} is not of an array")
        self.checks[check.kind, subject] = rest
        if subject.base is None and subject.step == "object":
            return  # whose type is known
        if check.kind in ("type_is", "array_is", "sequence_is", "keys_are"):
            self.kinds[subject] = rest[0]
        elif check.kind in ("numbers_are", "items_are"):
            self.kinds[subject] = list
        elif check.kind == "is_object" and compares_paths and rest[0] in self.kinds:
            self.kinds[subject] = self.kinds[rest[0]]
        elif check.kind == "equals" and subject.key is records.class_mark and subject.base is not None:
            expect(type(rest[0]) is str, f"it cannot check {check}")
            self.kinds[subject.base] = (
                {")": tuple, "}": _Users}.get(rest[0][-1:]) if "=" not in rest[0] else None
            )
        elif check.kind == "equals":
            self.kinds[subject] = type(rest[0])

    def _operands(self, tree: Any, where: str, objects: bool) -> None:
        for leaf in leaves(tree):
            if is_object(leaf):
                expect(objects, f"{where} is given a Python object")
                if type(leaf) is Path:
                    self._read(leaf)
            elif not (objects and isinstance(leaf, enum.Enum)):
                expect(
                    type(leaf) is Value or is_expr(leaf) or is_data(leaf), f"{where} is given {leaf!r:.60}"
                )

    def _kind_of(self, operand: Any) -> Any:
        """The class of an object that a node is given, if that is certain."""
        if type(operand) is Path:
            self._read(operand)
            return self.kinds.get(operand)
        maker = self._makers.get(operand) if type(operand) is Value else None
        if maker is None:
            return None
        if maker.op is effects.NEW_GENERATOR:
            return effects.GENERATORS[maker.args[0] is True]
        if maker.op is effects.MAKE_OBJECT:
            return _Users if type(maker.args[0]) is Instance else type(maker.args[0])
        return {conversions.CONSTRUCT: maker.args[0], conversions.TO_LIST: list}.get(
            maker.op, list if maker.op.observes and maker.results.dtype == OBJECT else None
        )

    def _node(self, node: Node) -> None:
        op, args, kwargs = node.op, node.args, dict(node.kwargs)
        allowed = not any(name.startswith("__") for name in kwargs) and _takes(node)
        if type(node.results) is Value and args:
            self._makers[node.results] = node
        if op.custom:
            pass
        elif op is effects.SET_ATTRIBUTE:
            allowed &= self._is_open(*args[:2])
        elif op.observes:
            allowed &= self._kind_of(args[0]) is list
        elif op in effects.STORES:
            allowed &= self._kind_of(args[0]) in CONTAINERS
        elif op is effects.PRINT:
            file = kwargs.pop("file", None)
            is_own = type(file) is Path and is_console(file) and file.step == "item"
            allowed &= file is None or is_own or isinstance(file, effects.Channel)
            if isinstance(file, reports.Log):
                allowed &= args[0].step == "object" and isinstance(args[0].key, logging.Logger)
            elif isinstance(file, effects.Channel):
                allowed &= args[1] is None or issubclass(args[1], Warning)
        elif op.draws and op is not effects.NEW_GENERATOR:
            is_global = type(args[0]) is Path and args[0].key is GLOBAL_GENERATOR
            allowed &= self._kind_of(args[0]) in effects.GENERATORS or is_global
            args = args[1:]
        elif op is CONSTANT:
            allowed &= len(args) == 1 and (type(args[0]) is np.ndarray or isinstance(args[0], np.generic))
            args = ()
        elif op is conversions.CONSTRUCT:
            args = args[1:]  # after the class, which `_takes` has checked
        elif op is effects.WAIT:
            args = ()
        expect(allowed, f"it uses {op.name} in a way that a file cannot hold")
        results = [region.results for region in node.regions]
        self._operands(
            (args, kwargs, results),
            op.name,
            op.custom or op.observes or op in _HOLD_OBJECTS or bool(node.regions),
        )


def _takes(node: Node) -> bool:
    """Whether the constants are harmless, for the ops that call a class or look a name up."""
    args, name = node.args, "" if node.op.custom else node.op.name
    if name in _COUNTS and (node.kwargs or len(args) not in _COUNTS[name]):
        return False
    if node.op.template is not None and (node.kwargs or len(args) != node.op.template.count("{}")):
        return False
    if node.op.template is not None:  # on Python's own constants, loading would work out `9**9**9`
        return any(type(operand) is Value or isinstance(operand, np.generic) for operand in args)
    if name in ("getitem", "setitem"):
        return type(args[0]) is Value
    if name == "construct":
        is_error = isinstance(args[0], type) and issubclass(args[0], BaseException)
        return (is_error or args[0] in CONSTRUCTED) and (
            args[0] is not collections.defaultdict or args[1] in FACTORIES
        )
    if name == "text.str_format":
        return type(args[0]) is str and _has_plain_fields(args[0])
    tests = {
        "make_object": lambda made: type(made) in (list, dict, Instance),
        "scalar_of": lambda _, kind: issubclass(kind, (np.number, np.bool_)),
        "list.whole": lambda _, name, *rest: name in lists.WHOLE,
        "flag": lambda _, flag: flag in FLAGS,
        "text.str": lambda *given: len(given) == 1,  # a second would name a codec to import
        "builtins.pow": lambda *given: len(given) == 3,
        "random.new": lambda legacy, *_: type(legacy) is bool,
    }
    if name in tests:
        return not node.kwargs and bool(tests[name](*args))  # type: ignore[operator]
    # `np.r_["a, b"]` would look those names up in its caller.
    return name not in ("r_", "c_") or (len(args) > 0 and (len(args) > 1 or type(args[0]) is not str))


def _has_plain_fields(template: str) -> bool:
    """`{0.a}` and `{0[a]}` would walk from an operand to any object."""
    return all(
        field is None or (not {".", "["} & set(field) and _has_plain_fields(spec or ""))
        for _, field, spec, _ in string.Formatter().parse(template)
    )
