"""Finds every guard that fails for some arguments, with the values it saw. It changes nothing."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symtrace import libraries
from symtrace.backends.numpy import numpy_replay
from symtrace.backends.places import PathValues
from symtrace.backends.python.replay import Replay
from symtrace.errors import UndecidableError
from symtrace.ir.checks import OF_CLASSES, Check, spans_are_apart
from symtrace.ir.paths import Path
from symtrace.ir.program import Program
from symtrace.symbolic.expressions import evaluate, symbols_of
from symtrace.symbolic.guards import Guard, GuardFailure
from symtrace.symbolic.operations import TEMPLATE_NAMES

_ABOUT_MEMORY = ("array_is", "is_writable", "share_no_memory")


class GuardChecker:
    """Checks the entry guards one at a time. Arguments may hold Syms, Specs and any library's arrays."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._compiled: dict[Guard, Any] = {}
        self._objects: dict[int, Any] = {}

    def failures(
        self,
        values: Sequence[Any],
        type_of: Callable[[Any], type] = type,
        needs_data: bool = True,
    ) -> list[GuardFailure]:
        read = PathValues(self._program, values, type_of).__getitem__
        failures: list[GuardFailure] = []
        broken: set[Path] = set()  # what lies beyond these means nothing any more

        for guard in self._program.entry_guards():
            paths = self._paths_in(guard)
            if any(step in broken for path in paths.values() for step in path.lineage()):
                continue
            if not needs_data and (guard.kind == "alias" or guard.reason == "written"):
                continue
            try:
                if self._holds(guard, read, type_of, bounded=bool(failures)):
                    continue
            except UndecidableError:
                continue
            except Exception:
                pass  # a path that leads nowhere, or a formula that raises
            failures.append(GuardFailure(guard, self._values(guard, paths, read)))
            if guard.expr is None and guard.condition.kind in OF_CLASSES:
                break
            if guard.expr is None and guard.kind != "alias":
                broken.update(list(paths.values())[:1])
        return failures

    def _paths_in(self, guard: Guard) -> dict[str, Path]:
        if guard.expr is not None:
            return {
                symbol.name: self._program.symbols[symbol]
                for symbol in sorted(symbols_of(guard.expr), key=str)
            }
        return {path.label: path for path in guard.condition.paths()}

    def _holds(
        self, guard: Guard, read: Callable[[Path], Any], type_of: Callable[[Any], type], bounded: bool
    ) -> bool:
        """It is `bounded` after a guard has failed, since that one may have kept a power small."""
        if guard.expr is not None:
            values = {s: read(self._program.symbols[s]) for s in symbols_of(guard.expr)}
            return bool(evaluate(guard.expr, values, bounded))
        check = guard.condition
        if check.kind in _ABOUT_MEMORY and any(libraries.is_foreign(read(path)) for path in check.paths()):
            return _holds_for_any_library(check, read)
        if guard not in self._compiled:
            code = guard.condition.code(lambda path: f"read({self._refer(path)})", self._refer)
            self._compiled[guard] = compile(code, "<guard>", "eval")
        return bool(
            eval(
                self._compiled[guard],
                {**TEMPLATE_NAMES, "read": read, "type": type_of, "objects": self._objects},
            )
        )

    def _refer(self, value: Any) -> str:
        self._objects[id(value)] = value
        return f"objects[{id(value)}]"

    def _values(self, guard: Guard, paths: Mapping[str, Path], read: Callable[[Path], Any]) -> dict[str, Any]:
        if guard.expr is None:
            paths = {path.label: path for path in guard.condition.shows(*guard.condition.paths())}
        values = {}
        for name, path in paths.items():
            with contextlib.suppress(Exception):
                value = read(path)
                values[name] = getattr(value, "hint", value) if hasattr(type(value), "guard_int") else value
        return values


def _holds_for_any_library(check: Check, read: Callable[[Path], Any]) -> bool:
    if check.kind == "share_no_memory":
        written, others = (list(map(read, paths)) for paths in check.operands[1:])
        return spans_are_apart(written, others)
    array = read(check.operands[0])
    if check.kind == "is_writable":
        return libraries.is_writable(array)
    _, kind, dtype, rank = check.operands
    is_plain = kind is np.ndarray and libraries.flaw_of(array) is None
    return is_plain and libraries.dtype_of(array) == dtype and array.ndim == rank


def compile_code_check(program: Program) -> Replay:
    """Takes no arguments. Returns a Miss once a function that the program reached without them is edited."""
    guards = [
        guard
        for guard in program.entry_guards()
        if guard.expr is None and guard.condition.kind == "function_is"
        if guard.condition.paths()[0].root.step == "object"
    ]
    bare = dataclasses.replace(program, parameters=[], inputs={}, symbols={}, nodes=[], result=None)
    return numpy_replay(dataclasses.replace(bare, guards=guards))
