"""Copies the parts of a program, with other paths, and with numbers or formulas for some symbols."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from symtrace.core import effects
from symtrace.ir import checks
from symtrace.ir.checks import Check
from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Program, Region, Value, walk
from symtrace.ir.trees import map_leaves
from symtrace.symbolic.env import SIZE_RANGE
from symtrace.symbolic.expressions import (
    TRUE,
    Expr,
    Operation,
    constant,
    is_constant,
    is_expr,
    postorder,
    relation,
    value_of,
)
from symtrace.symbolic.facts import Facts
from symtrace.symbolic.guards import Guard
from symtrace.symbolic.learning import learn
from symtrace.symbolic.polynomials import add, product
from symtrace.symbolic.simplifier import simplify

# By the kind of a check, the operands that are its constructor's arguments.
CHECK_ARGUMENTS: dict[str, slice] = {
    **dict.fromkeys(
        ("type_is", "shape_is", "is_object", "is_not_object", "equals", "numbers_are", "items_are"), slice(2)
    ),
    **dict.fromkeys(("sequence_is", "keys_are", "type_has"), slice(3)),
    **dict.fromkeys(("has_attribute", "share_no_memory", "all_distinct"), slice(1, None)),
    **dict.fromkeys(("lacks_own_attribute", "has_key", "lacks_key"), slice(None, None, -1)),
    "array_is": slice(4),
    "is_writable": slice(1),
}
_OF_MANY_PATHS = ("share_no_memory", "all_distinct")


def arguments_of(check: Check) -> list[Any]:
    arguments = check.operands[CHECK_ARGUMENTS[check.kind]]
    return [list(paths) for paths in arguments] if check.kind in _OF_MANY_PATHS else list(arguments)


def make_check(kind: str, arguments: Sequence[Any], text: str | None = None) -> Check:
    """The reverse of `arguments_of`. Its code comes from the constructor alone."""
    if kind not in CHECK_ARGUMENTS:
        raise KeyError(kind)
    check: Check = getattr(checks, kind)(*arguments)
    return check if text is None else dataclasses.replace(check, text=text)


def with_paths(check: Check, moved: Callable[[Path], Path]) -> Check:
    if not check.paths():
        return check
    if check.kind == "function_is":
        path = moved(check.operands[0])
        return dataclasses.replace(check, operands=(path, *check.operands[1:]))
    if check.kind in _OF_MANY_PATHS:
        return make_check(check.kind, [list(map(moved, paths)) for paths in arguments_of(check)], check.text)
    arguments = [moved(item) if isinstance(item, Path) else item for item in arguments_of(check)]
    return make_check(check.kind, arguments, check.text)


def substitute(expr: Expr, done: dict[Expr, Expr]) -> Expr:
    """`done` maps symbols to what replaces them, and remembers the parts rewritten so far."""
    for part in postorder(expr, done):
        operands = [done[operand] for operand in part.args]
        if all(new is old for new, old in zip(operands, part.args, strict=True)):
            done[part] = part
        elif isinstance(part, Operation):
            try:
                done[part] = type(part)(*operands)
            except (ArithmeticError, ValueError, TypeError):
                done[part] = part.node(*operands)  # the error belongs to the replay that reaches it
        elif part.is_Relational:
            done[part] = relation(operands[0], part.rel_op, operands[1])
        elif part.is_Add:
            done[part] = reduce(add, operands)
        else:
            done[part] = product([operands[0]] * operands[1].p if part.is_Pow else operands)
    return done[expr]


class Knowledge:
    """The facts that entry guards establish, worked out again from the guards."""

    def __init__(self, symbols: Iterable[Expr], nodes: Sequence[Node]) -> None:
        self._seniority = {symbol: place for place, symbol in enumerate(symbols)}
        bound = [made for node in walk(nodes) for made in node.defines() if is_expr(made)]
        bound += [size for node in walk(nodes) for region in node.regions for size in region.sizes]
        self.facts = Facts(ranges={s: SIZE_RANGE for s in (*self._seniority, *bound) if s.is_nonnegative})

    def add(self, condition: Expr) -> Expr:
        """Returns what was new about it: a constant, if the earlier ones decide it."""
        condition = simplify(condition, self.facts)
        if not is_constant(condition):
            learn(condition, self.facts, self._seniority)
        return condition


class Rewriter:
    """Shapes are also simplified by `facts`, so that a size that a guard now fixes reads as that number."""

    def __init__(self, moved: Callable[[Path], Path], numbers: Mapping[Expr, Any], facts: Facts) -> None:
        self.moved, self.facts = moved, facts
        self.guards: dict[Guard, Guard] = {}  # those on nodes, to their copies
        self._expressions = {symbol: constant(number) for symbol, number in numbers.items()}
        self._values: dict[Value, Value] = {}

    def expression(self, expr: Expr) -> Expr:
        return substitute(expr, self._expressions)

    def tree(self, tree: Any) -> Any:
        return map_leaves(self._leaf, tree)

    def _leaf(self, leaf: Any) -> Any:
        if type(leaf) is Value:
            return self.value(leaf)
        if is_expr(leaf):
            return _plain_if_constant(self.expression(leaf))
        return self.moved(leaf) if type(leaf) is Path else leaf

    def _size(self, size: Any) -> Any:
        return _plain_if_constant(simplify(self.expression(size), self.facts)) if is_expr(size) else size

    def value(self, value: Value) -> Value:
        if value not in self._values:
            self._values[value] = dataclasses.replace(value, shape=tuple(map(self._size, value.shape)))
        return self._values[value]

    def constant(self, value: Value, array: Any) -> Value:
        """The copy of a value that holds this array. It has the array's own sizes, and no formula for one."""
        return self._values.setdefault(value, dataclasses.replace(value, shape=array.shape))

    def nodes(self, nodes: Sequence[Node]) -> list[Node]:
        return [copy for node in nodes if (copy := self._node(node)) is not None]

    def _node(self, node: Node) -> Node | None:
        args, guard = self.tree(node.args), node.guard
        if node.op is effects.SCALAR and not is_expr(args[0]):
            return None
        if guard is not None and guard.expr is not None:
            args = (self.expression(guard.expr),)
            if args[0] is TRUE:
                return None
            guard = dataclasses.replace(guard, condition=args[0])
        if node.guard is not None and guard is not None:
            self.guards[node.guard] = guard
        return dataclasses.replace(
            node,
            args=args,
            kwargs=self.tree(node.kwargs),
            results=self.tree(node.results),
            writes=tuple(map(self.value, node.writes)),
            sizes=self.tree(node.sizes),
            regions=tuple(map(self._region, node.regions)),
            guard=guard,
            details=node.details.with_sizes(self._size),
        )

    def _region(self, region: Region) -> Region:
        parameters, results, sizes = self.tree((region.parameters, region.results, region.sizes))
        return Region(parameters, self.nodes(region.nodes), results, sizes)


def _plain_if_constant(expr: Expr) -> Any:
    return value_of(expr) if is_constant(expr) else expr


def rerooted(program: Program, roots: Mapping[int, Path], parameters: list[Path]) -> Program:
    """The same program with other starts for its paths, by the id of a parameter's Path or of an object."""

    def moved(path: Path) -> Path:
        if path.base is not None:
            return moved(path.base).then(path.step, path.key, path.label)
        start = roots.get(id(path.key if path.step == "object" else path))
        return path if start is None else moved(start)

    def guard_of(guard: Guard) -> Guard:
        if guard in rewriter.guards or guard.expr is not None:
            return rewriter.guards.get(guard, guard)
        return dataclasses.replace(guard, condition=with_paths(guard.condition, moved))

    rewriter = Rewriter(moved, {}, program.facts)
    nodes = rewriter.nodes(program.nodes)
    return dataclasses.replace(
        program,
        parameters=parameters,
        inputs={rewriter.value(value): moved(path) for value, path in program.inputs.items()},
        symbols={symbol: moved(path) for symbol, path in program.symbols.items()},
        guards=list(map(guard_of, program.guards)),
        nodes=nodes,
        result=rewriter.tree(program.result),
    )
