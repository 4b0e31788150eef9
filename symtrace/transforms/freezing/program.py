"""The frozen copy of a program."""

import dataclasses
import functools
import hashlib
import types
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from symtrace.errors import GuardError
from symtrace.ir.checks import Check
from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Program, Value, walk
from symtrace.ir.trees import leaves
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.symbolic.expressions import FALSE, TRUE, symbols_of
from symtrace.symbolic.guards import Guard, GuardFailure
from symtrace.transforms.freezing.rewriting import Knowledge, Rewriter, arguments_of, make_check, with_paths
from symtrace.transforms.freezing.snapshot import GLOBAL_GENERATOR, Snapshot, is_console

_MAX_FAILURES_SHOWN = 5


def misfit(program: Program, failures: Sequence[GuardFailure]) -> GuardError:
    lines = [
        f"this graph of {program.name}() does not fit the values that it would be frozen with.",
        *map(str, failures[:_MAX_FAILURES_SHOWN]),
        "Trace it again with these arguments and today's state, and freeze or pickle that graph.",
    ]
    return GuardError("\n".join(lines), failures)


def settled_part(program: Program, given: Collection[Path]) -> Program:
    """A program of the `given` parameters that holds only the guards that need no others."""
    free = set(program.parameters) - set(given)

    def paths(guard: Guard) -> list[Path]:
        if guard.expr is None:
            return list(guard.condition.paths())
        return [program.symbols[symbol] for symbol in symbols_of(guard.expr)]

    guards = [g for g in program.entry_guards() if free.isdisjoint(path.root for path in paths(g))]
    return dataclasses.replace(
        program, parameters=list(given), inputs={}, guards=guards, nodes=[], result=None
    )


def freeze(program: Program, snapshot: Snapshot) -> tuple[Program, Rewriter]:
    """The guards of `settled_part` must have passed. The Rewriter translates other trees to the copy."""
    numbers = {s: snapshot.read(path) for s, path in program.symbols.items() if not snapshot.varies(path)}
    symbols = {s: snapshot.moved(path) for s, path in program.symbols.items() if s not in numbers}
    knowledge = Knowledge(symbols, program.nodes)
    rewriter = Rewriter(snapshot.moved, numbers, knowledge.facts)
    guards: dict[Guard, Guard] = {}
    for guard in program.entry_guards():
        if guard.expr is None:
            condition = _remaining_check(guard.condition, program, snapshot)
        else:
            condition = rewriter.expression(guard.expr)
            news = knowledge.add(condition)
            if news is FALSE:  # with the frozen values, no arguments can pass this guard
                known = sorted(symbols_of(guard.expr) & numbers.keys(), key=str)
                raise misfit(program, [GuardFailure(guard, {s.name: numbers[s] for s in known})])
            # Many guards now say the same. One with a formula stays, since the formula may raise.
            if news is TRUE and not any(side.args for side in condition.args):
                condition = None
        if condition is not None:
            guards[guard] = dataclasses.replace(guard, condition=condition)
    used = {leaf for node in program.nodes for leaf in node.reads()}
    used.update(leaf for leaf in leaves(program.result) if type(leaf) is Value)
    nodes = [
        Node(CONSTANT, (array,), {}, rewriter.constant(value, array), program.line)
        for value, array in snapshot.constants.items()
        if value in used
    ]
    nodes += rewriter.nodes(program.nodes)
    guards |= rewriter.guards
    frozen = Program(
        program.name,
        program.line,
        [snapshot.moved(path) for path in program.parameters if not snapshot.is_fixed(path)],
        {
            rewriter.value(value): snapshot.moved(path)
            for value, path in program.inputs.items()
            if value not in snapshot.constants
        },
        symbols,
        [guards[guard] for guard in program.guards if guard in guards],
        nodes,
        rewriter.tree(program.result),
        knowledge.facts,
    )
    return frozen, rewriter


def _remaining_check(check: Check, program: Program, snapshot: Snapshot) -> Check | None:
    """The check as the frozen program makes it; None if its answer can no longer change."""

    def is_own_array(path: Path) -> bool:
        return snapshot.varies(path) or program.value_at[path] not in snapshot.constants

    def may_come_again(path: Path) -> bool:
        if snapshot.varies(path) or snapshot.is_copied_whole(path):
            return True
        return type(value := snapshot.read(path)) is object or isinstance(value, (float, complex, np.inexact))

    if not any(map(snapshot.varies, check.paths())):
        subject = snapshot.changing_subject(check)
        return None if subject is None else with_paths(check, lambda _: subject)
    if check.kind == "share_no_memory":
        written, others = (
            [snapshot.moved(p) for p in paths if is_own_array(p)] for paths in arguments_of(check)
        )
        return make_check(check.kind, [written, others]) if written and len(written + others) > 1 else None
    if check.kind == "all_distinct":
        paths = [snapshot.moved(path) for path in check.paths() if may_come_again(path)]
        return make_check(check.kind, [paths]) if len(paths) > 1 else None
    if check.kind == "is_not_object" and not all(map(may_come_again, check.paths())):
        return None
    if check.kind == "function_is":
        return portable(check, snapshot.moved(check.paths()[0]))
    return with_paths(check, snapshot.moved)


def portable(function_is: Check, path: Path) -> Check:
    """The check that `path` leads to a function with the same code, which holds on to no code or module."""
    _, code, namespace, _ = function_is.operands
    mark = _mark(namespace.get("__name__"), code)
    return make_check("equals", [path.call(code_mark, f"{path}.__code__"), mark], function_is.text)


def code_mark(function: Any) -> str | None:
    """Tells a function's code and module from others, in a form that holds in another process."""
    if type(function) is not types.FunctionType:
        return None
    return _mark(function.__globals__.get("__name__"), function.__code__)


@functools.lru_cache(maxsize=256)
def _mark(module: str | None, code: types.CodeType) -> str:
    return f"{module}:{hashlib.sha256(repr(_meaning(code)).encode()).hexdigest()[:32]}"


def _meaning(item: Any) -> Any:
    if type(item) is frozenset:
        return "set", sorted(map(repr, item))
    if type(item) is not types.CodeType:
        return item
    counts = item.co_argcount, item.co_posonlyargcount, item.co_kwonlyargcount, item.co_flags
    names = item.co_names, item.co_varnames, item.co_freevars, item.co_cellvars
    return item.co_code, item.co_exceptiontable, counts, names, [_meaning(part) for part in item.co_consts]


def held_objects(program: Program) -> list[Any]:
    """Those at which a frozen program's paths start, other than the process's own. They are its state."""
    operands = [*leaves(program.result), *(leaf for node in walk(program.nodes) for leaf in node.operands())]
    checked = [path for guard in program.guards if guard.expr is None for path in guard.condition.paths()]
    paths = [*program.inputs.values(), *program.symbols.values(), *checked, *operands]
    roots = [path.root for path in paths if type(path) is Path and not is_console(path)]
    held = {id(root.key): root.key for root in roots if root.step == "object"}
    return [item for item in held.values() if item is not GLOBAL_GENERATOR]
