"""The unpickled copies of one jitted function share their graphs, though each has its own captured state.

They all call one jitted function that takes the copy's Python function as a first argument. Its graphs
therefore read, write and guard whatever that function captures, as they would for any argument.
"""

import dataclasses
import inspect
import sys
from collections.abc import Callable
from typing import Any

from symtrace import recorder
from symtrace.backends.runtime import MISS, Miss
from symtrace.capture.calls import Inlined
from symtrace.capture.signature import Signature
from symtrace.formats.carrying import Carried, goes_by_value
from symtrace.formats.frozen import function_of
from symtrace.formats.names import is_named
from symtrace.formats.pickling import Recent
from symtrace.ir import checks
from symtrace.ir.checks import Check
from symtrace.ir.paths import Path
from symtrace.ir.program import Program
from symtrace.passes.freezing.program import portable
from symtrace.passes.freezing.rewriting import rerooted

Parameter = inspect.Parameter
_pools: Recent["Pool"] = Recent(count=64)


def reduce_jitted(jitted: Any) -> Any:
    if is_named(jitted) and not goes_by_value(jitted.__module__):
        return jitted.__qualname__
    function = Carried([jitted.__wrapped__], f"the jitted {jitted._signature.name}()")
    return load_jitted, (type(jitted), function, tuple(jitted._options), jitted._origin)


def load_jitted(cls: type, functions: list[Any], options: tuple[Any, ...], origin: str) -> Any:
    jitted = cls(*functions, *options)
    jitted._origin, signature = origin, jitted._signature
    key = origin, tuple((parameter.name, parameter.kind) for parameter in signature._parameters)
    jitted._pool = _pools.get(key, lambda: Pool(cls, signature, options))
    return jitted


class Pool:
    def __init__(self, cls: type, signature: Signature, options: tuple[Any, ...]) -> None:
        self._names = signature.names
        bare = [Parameter(parameter.name, parameter.kind) for parameter in signature._parameters]
        as_call = Signature(function_of(signature.name, bare, tuple)).as_call

        def call(function: Callable[..., Any], *values: Any) -> Any:
            tracer, (args, kwargs) = recorder.current.get(), as_call(values)
            return function(*args, **kwargs) if tracer is None else tracer.call(function, *args, **kwargs)

        first = "function"
        while first in self._names:
            first += "_"
        parameters = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in (first, *self._names)]
        self.jitted = cls(function_of(signature.name, parameters, call), *options)
        self.jitted._signature.definition = signature.definition
        self.jitted._retracer.revise = _for_any_copy
        self.jitted._retracer.has_parts = False  # Each copy has code of its own, and would trace them anew.

    def call(self, signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A Miss says that the copy has to trace for itself, so that others cannot use up its limit."""
        shared, values = self.jitted, (signature.function, *signature.bind(args, kwargs))
        if signature.names != self._names:
            return MISS
        if len(shared._cache.entries) < shared._options.max_graphs:
            return shared(*values)
        results = (replay(*values) for replay in shared._cache.untried(()))
        return next((result for result in results if type(result) is not Miss), MISS)

    def graphs_of(self, signature: Signature) -> list[Any]:
        """The shared graphs, as graphs of one copy."""
        graphs = []
        for graph in self.jitted.graphs:
            first, *parameters = graph._program.parameters
            program = rerooted(
                graph._program, {id(first): Path.object(signature.function, first.label)}, parameters
            )
            graphs.append(
                type(graph)(program, signature, {name: graph._arguments[name] for name in self._names})
            )
        return graphs


def _for_any_copy(program: Program) -> Program:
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
