"""Works out all that kernels trust of a loaded program: facts, aliasing, writes and the rules' details.

A shape in a file is only a claim. It is proved here, or else checked at each replay.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symtrace import recorder
from symtrace.capture.state.finishing import check_forks
from symtrace.core import effects, lists
from symtrace.core.proofs import index_facts
from symtrace.formats.saving import inputs
from symtrace.formats.saving.access import Access
from symtrace.formats.saving.invariants import counter_facts
from symtrace.formats.saving.limits import expect
from symtrace.formats.saving.rules import BoundedProofs, Rules, number_kind, variable_kind
from symtrace.ir.op import Aliasing, Raises
from symtrace.ir.program import (
    OBJECT,
    Buffer,
    Node,
    Program,
    Region,
    Value,
    buffers_at,
    buffers_of,
    replace_buffers,
    walk,
)
from symtrace.ir.trees import leaves
from symtrace.ir.verifier import verify
from symtrace.numpy_ops.conversions import CONSTRUCT
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.symbolic.env import SIZE_RANGE, Role
from symtrace.symbolic.expressions import FALSE, TRUE, Expr, as_expr, is_constant, is_expr, relation, type_of
from symtrace.symbolic.guards import Guard
from symtrace.symbolic.intervals import Interval
from symtrace.symbolic.learning import learn
from symtrace.symbolic.operations import Or, negate
from symtrace.transforms.freezing.rewriting import substitute

Sizes = dict[Expr, tuple[Value, int]]
_REGION_COUNTS = {
    effects.COND: 2,
    effects.TRY: 2,
    effects.WHILE_LOOP: 2,
    effects.FORI_LOOP: 1,
    effects.FORK: 1,
}
_MARKERS = (effects.SCALAR, effects.GUARD, effects.NO_ERROR)


def derive(program: Program, access: Access, growing: list[Expr]) -> None:
    """Completes the program in place."""
    env = BoundedProofs(growing)
    rules: Any = Rules(program, env)
    env.recorder, token = rules, recorder.current.set(rules)
    try:
        with recorder.at(program.line):
            _Derivation(program, rules).run(access)
    finally:
        recorder.current.reset(token)
    verify(program)


class _Derivation:
    def __init__(self, program: Program, rules: Rules) -> None:
        self._program, self._rules, self._env = program, rules, rules.env
        self._values = dict.fromkeys(program.inputs)

    def run(self, access: Access) -> None:
        program, env = self._program, self._env
        for symbol, path in program.symbols.items():
            inputs.check_symbol(symbol, path, access)
            self._declare(symbol, Role.SIZE if symbol.is_nonnegative else Role.SCALAR, SIZE_RANGE)
        for guard in program.entry_guards():
            if guard.expr is not None:
                expect((news := env.simplify(guard.expr)) is not FALSE, f"the guard {guard} can never hold")
                env.conditional += [guard.expr] * isinstance(guard.expr, Or)
                if not is_constant(news):
                    learn(news, env.input_facts, env.seniority)
                    env.check_growth()
        inputs.check_inputs(program, access, env)
        self._nodes(program.nodes)
        read = {buffer for value in lists.arrays_read(program.nodes) for buffer in value.buffers}
        expect(read.isdisjoint(program.written_buffers()), "it writes to an item of a list")
        inputs.settle_memory(program, access, list(self._values))
        replace_buffers(self._values, lists.buffers_of_items(program.nodes, program.inputs))
        check_forks(program.nodes)
        program.facts = env.input_facts

    def _declare(self, symbol: Expr, role: Role, bounds: Interval) -> None:
        made = self._env.new_symbol(
            symbol.name, type_of(symbol), role, None, bounds if symbol.is_nonnegative else None
        )
        expect(made.expr == symbol, f"the symbol {symbol} is defined twice")

    def _define(self, variables: Sequence[Any], sizes: Sizes) -> None:
        for symbol, (value, axis) in sizes.items():
            is_own = any(value is variable for variable in variables) and type(axis) is int and axis >= 0
            expect(is_own and value.shape[axis] == symbol and symbol.is_nonnegative, f"{symbol} is no size")
            self._declare(symbol, Role.RUN_TIME, SIZE_RANGE)
        for variable in variables:
            if type(variable) is Value:
                expect(variable not in self._values, f"{variable} is defined twice")
                self._values[variable] = None
            elif variable not in sizes:
                self._declare(variable, Role.RUN_TIME, Interval(0, 1))

    def _assume(self, *conditions: Expr) -> None:
        for condition in conditions:
            self._env.assume(condition)
            self._env.check_growth()

    def _nodes(self, nodes: list[Node]) -> None:
        forks: dict[Value, Node] = {}
        for node in list(nodes):
            op, rules = node.op, self._rules
            is_structure = op in _REGION_COUNTS or op in _MARKERS or op is effects.WAIT or op is CONSTANT
            has_condition = node.guard is not None and node.guard.expr is not None
            expect(
                len(node.regions) == _REGION_COUNTS.get(op, 0)
                and has_condition == (op is effects.GUARD)
                and not (is_structure and node.kwargs)
                and not (is_structure and node.guard and op not in (effects.GUARD, effects.NO_ERROR))
                and not (op in effects.STORES and node.guard),
                f"{op.name} at {node.line} has parts that it cannot have",
            )
            if op in _MARKERS:
                self._marker(node)
            elif op is effects.WAIT:
                self._wait(node, forks[node.args[0]])
            elif node.regions:
                self._control(node, nodes)
                forks.update({node.results: node} if op is effects.FORK else {})
            else:
                self._define(node.defines(), node.sizes)
                self._constant(node) if op is CONSTANT else rules.derive_call(node)
            if op in (*effects.STORES, effects.MAKE_OBJECT, CONSTRUCT):
                for buffer in buffers_of(*node.reads()):
                    buffer.outside = True
            if node.writes:
                rules.written.update(buffers_of(*node.writes))
                rules.numbers = {key: symbol for key, symbol in rules.numbers.items() if key[1].scalar}

    def _marker(self, node: Node) -> None:
        if node.op is effects.NO_ERROR:
            is_whole = node.guard is not None and not node.args and not self._env.region_depth
        else:
            is_whole = len(node.args) == 1 and is_expr(node.args[0])
        expect(is_whole and node.results is None and not node.sizes, f"{node.op.name} is malformed")
        if node.op is effects.GUARD:
            self._assume(node.args[0])
        elif node.op is effects.SCALAR:
            node.raises = Raises.BY_SCALARS

    def _constant(self, node: Node) -> None:
        (array,), value = node.args, node.results
        form = (array.ndim, array.dtype, isinstance(array, np.generic))
        expect(
            (value.ndim, value.dtype, value.scalar) == form
            and all(map(self._env.are_equal, value.shape, array.shape)),
            f"{value} is not like its constant",
        )
        value.buffers = (Buffer(),)
        self._rules.constants[value] = array

    # Regions.

    @contextlib.contextmanager
    def _inside(
        self, region: Region, places: Sequence[Any] = (), facts: Sequence[Expr] = ()
    ) -> Iterator[None]:
        """Derives a region's nodes. What they establish holds for the block."""
        rules, env = self._rules, self._env
        outer, rules.numbers = rules.numbers, {k: s for k, s in rules.numbers.items() if k[1].scalar}
        with env.region():
            self._define(region.parameters, region.sizes)
            _place(region.parameters[len(region.parameters) - len(places) :], [(p,) for p in places])
            env.assume_entered(facts)
            self._nodes(region.nodes)
            vars(region).pop("captured", None)
            yield
        rules.numbers = outer

    def _pass_on(self, given: Sequence[Any], variables: Sequence[Any], sizes: Sizes) -> list[Expr]:
        """Checks the types of what is assigned to variables. Returns the equations that it cannot prove."""
        expect(len(given) == len(variables), "a region is given or gives the wrong number of values")
        actual = dict(zip(variables, given, strict=True))
        for variable, item in actual.items():
            if type(variable) is Value:
                form = (variable.dtype, variable.ndim, variable.scalar)
                fits = type(item) is Value and (item.dtype, item.ndim, item.scalar) == form
            else:
                fits = variable.is_Symbol and number_kind(item) is variable_kind(variable)
            expect(fits, f"{variable} is given a value of another type")
        bound = {symbol: as_expr(actual[value].shape[axis]) for symbol, (value, axis) in sizes.items()}
        bound |= {s: as_expr(item) for s, item in actual.items() if is_expr(s) and variable_kind(s) is int}
        pairs = [
            (substitute(as_expr(claim), bound), as_expr(size))
            for value, item in actual.items()
            if type(value) is Value
            for claim, size in zip(value.shape, item.shape, strict=True)
        ]
        return [relation(a, "==", b) for a, b in pairs if not self._env.are_equal(a, b)]

    def _require(self, equations: list[Expr], node: Node, nodes: list[Node]) -> None:
        """Guards before `node`, or at the end if it is not among these nodes."""
        for equation in dict.fromkeys(equations):
            guard = Guard("data", equation, node.line, "a variable keeps its size")
            place = nodes.index(node) if node in nodes else len(nodes)
            nodes.insert(place, Node(effects.GUARD, (equation,), {}, None, node.line, guard=guard))
            self._program.guards.append(guard)
            self._assume(equation)

    def _control(self, node: Node, siblings: list[Node]) -> None:
        if node.op is effects.FORK:
            expect(not node.args and not node.regions[0].parameters, "a fork has operands")
            expect(node.results.dtype == OBJECT, "a fork gives no future")
            with self._inside(node.regions[0]):
                kept = (effects.FORK, effects.WAIT)
                inner = walk(node.regions[0].nodes)
                expect(all(n.op in kept or not n.op.effect for n in inner), "a fork has an effect")
            self._define([node.results], node.sizes)
            node.results.buffers = (Buffer(),)
        else:
            expect(type(node.results) is list and not node.writes, f"{node.op.name} has malformed results")
            self._loop(node, siblings) if node.op.repeats else self._branch(node)
        node.replace_operands(node.args, node.kwargs)
        node.writes, node.aliasing = node.written_by_regions(), Aliasing.UNKNOWN
        inside = walk(inner for region in node.regions for inner in region.nodes)
        node.raises = Raises.NEVER if all(n.raises is Raises.NEVER for n in inside) else Raises.BY_DATA

    def _branch(self, node: Node) -> None:
        (operand,) = node.args
        if node.op is effects.TRY:
            are_errors = type(operand) is tuple and all(issubclass(cls, Exception) for cls in operand)
            expect(are_errors, "a try catches something else than errors")
            facts = [TRUE, TRUE]
        else:
            expect(number_kind(operand) is bool, "a cond has no condition")
            facts = [as_expr(operand), negate(as_expr(operand))]
        for region, holds in zip(node.regions, facts, strict=True):
            expect(not region.parameters, "a branch has parameters")
            with self._inside(region, facts=[holds]):
                self._require(self._pass_on(region.results, node.results, node.sizes), node, region.nodes)
        self._define(node.results, node.sizes)
        _place(node.results, list(map(buffers_of, *(region.results for region in node.regions))))

    def _loop(self, node: Node, siblings: list[Node]) -> None:
        body, is_counted, first_value = node.regions[-1], node.op is effects.FORI_LOOP, len(self._values)
        first, places = node.args[3 * is_counted :], [Buffer() for _ in node.results]
        takers = [(region.parameters[is_counted:], region.sizes) for region in node.regions]
        takers.append((node.results, node.sizes))
        self._require([e for taker in takers for e in self._pass_on(first, *taker)], node, siblings)
        if is_counted:
            index, bounds = body.parameters[0], node.args[:3]
            are_ints = variable_kind(index) is int and list(map(number_kind, bounds)) == [int] * 3
            expect(are_ints, "a loop does not count in integers")
            facts = index_facts(self._env, index, *map(as_expr, bounds))
        else:
            with self._inside(node.regions[0], places):
                expect(list(map(number_kind, node.regions[0].results)) == [bool], "a loop has no test")
            expect(len(body.results) == len(first), "a loop gives the wrong number of values")
            facts = counter_facts(self._env, node)
        with self._inside(body, places, facts):
            self._require(
                [e for taker in takers for e in self._pass_on(body.results, *taker)], node, body.nodes
            )
        self._define(node.results, node.sizes)
        _place(node.results, [(place,) for place in places])
        sources = dict(zip(places, map(buffers_of, first, body.results), strict=True))
        settled = {place: buffers_at(place, sources) for place in places}
        replace_buffers(list(self._values)[first_value:], settled)

    def _wait(self, node: Node, fork: Node) -> None:
        given = fork.regions[0].results
        expect(type(node.results) is list and leaves(node.results) == node.results, "a wait is malformed")
        self._define(node.results, node.sizes)
        expect(not self._pass_on(given, node.results, node.sizes), "a wait is not like its fork")
        _place(node.results, list(map(buffers_of, given)))
        node.replace_operands((fork.results, *fork.reads()), {})
        node.aliasing, node.raises, node.writes = Aliasing.UNKNOWN, Raises.BY_DATA, fork.writes


def _place(variables: Sequence[Any], buffers: Sequence[tuple[Buffer, ...]]) -> None:
    for variable, shared in zip(variables, buffers, strict=True):
        if type(variable) is Value:
            variable.buffers = (Buffer(),) if variable.scalar else shared
