"""The unpickled copies of one jitted function share their graphs, though each has its own captured state.

They all call one jitted function that takes the copy's Python function as a first argument. Its graphs
therefore read, write and guard whatever that function captures, as they would for any argument.
"""

import dataclasses
import sys
from typing import Any

from symtrace.capture.calls import Inlined
from symtrace.formats import pickling  # noqa: F401  (a pickled function may need its aliases)
from symtrace.ir import checks
from symtrace.ir.checks import Check
from symtrace.ir.paths import Path
from symtrace.ir.program import Program
from symtrace.transforms.freezing.program import portable
from symtrace.transforms.freezing.rewriting import rerooted


def load_jitted(cls: type, functions: list[Any], options: tuple[Any, ...], origin: str) -> Any:
    jitted = cls(*functions, *options)
    jitted.__setstate__(origin)
    return jitted


def for_any_copy(program: Program) -> Program:
    """What was pickled by value is new each time that it is unpickled, so no guard may ask for this one.

    A function's code is guarded by its content, and its globals are found through the function. A jitted
    function is guarded by its origin, and its Python function is found through it.
    """
    anchors: dict[int, Path] = {}  # by the id of an object, the path by which a replay finds it

    def start_of(path: Path) -> Any:
        root = path.root
        return start_of(anchors[id(root.key)]) if id(root.key) in anchors else root.key

    def anchored(value: Any, path: Path, conditions: list[Check]) -> list[Check] | None:
        if id(value) in anchors:
            return [*conditions, checks.is_object(path, anchors[id(value)])]
        if start_of(path) is value:
            return None
        anchors[id(value)] = path
        return [*conditions, *([checks.all_distinct(list(anchors.values()))] if len(anchors) > 1 else [])]

    def loosened(check: Check) -> list[Check] | None:
        if check.kind == "function_is":
            path, _, namespace, _ = check.operands
            if namespace is not getattr(sys.modules.get(namespace.get("__name__")), "__dict__", None):
                return anchored(namespace, path.attribute("__globals__"), [portable(check, path)])
        if check.kind == "is_object" and isinstance(inner := check.operands[1], Inlined):
            path, attributes = check.operands[0], vars(inner)
            if attributes.get("_pool") is not None:
                origin = checks.equals(path.attribute("_origin"), attributes["_origin"])
                found = anchored(inner, path, [checks.type_is(path, type(inner)), origin])
                return found and anchored(attributes["__wrapped__"], path.attribute("__wrapped__"), found)
        return None

    guards = []
    for guard in program.guards:
        conditions = loosened(guard.condition) if guard.expr is None else None
        guards += [dataclasses.replace(guard, condition=c) for c in conditions] if conditions else [guard]
    return rerooted(dataclasses.replace(program, guards=guards), anchors, program.parameters)
