"""From the nodes of a completed trace to a Program, or to a reason for another pass."""

from collections.abc import Sequence
from typing import Any

from symtrace.capture.recording.examples import overlapping_groups
from symtrace.capture.recording.tracer import Tracer
from symtrace.capture.state.loading import State
from symtrace.capture.state.outside import CAPTURED_NUMBER, HANDLED_ERROR
from symtrace.core import effects
from symtrace.ir import checks
from symtrace.ir.checks import Check
from symtrace.ir.liveness import pruned, uses
from symtrace.ir.paths import Path
from symtrace.ir.program import Buffer, Node, Program, Value, buffers_of, replace_buffers, walk
from symtrace.ir.spec import is_fixed
from symtrace.ir.trees import leaves, map_leaves
from symtrace.numpy_ops.creation import CONSTANT
from symtrace.recorder import at, refuse
from symtrace.symbolic.expressions import is_constant, is_expr, value_of
from symtrace.symbolic.guards import Guard
from symtrace.symbolic.simplifier import simplify


def finish(state: State, name: str, parameters: list[Path], result: Any) -> Program:
    tracer = state.tracer
    state.guard_identities()
    _guard_memory(state)
    check_forks(tracer.nodes)
    if tracer.last_protected is not None:
        place, line = tracer.last_protected
        guard = Guard("data", Check("nothing raises"), line, HANDLED_ERROR)
        tracer.env.add_guard(guard)
        tracer.nodes.insert(place + 1, Node(effects.NO_ERROR, (), {}, None, line, guard=guard))
    _name_equal_sizes_alike(state)
    nodes = _without_unused_constants(tracer.nodes, result)
    if tracer.is_transformed:
        nodes = pruned(nodes, uses(leaves(result)), lambda node: not node.is_optional)
    # A loop body that was traced twice leaves behind the guards of its first try.
    dropped = tracer.placed_guards and tracer.placed_guards - {node.guard for node in walk(nodes)}
    guards = _without_superseded(
        [guard for guard in tracer.env.guards if guard not in dropped], tracer.placed_guards
    )
    return Program(
        name,
        tracer.definition,
        parameters,
        tracer.inputs,
        tracer.symbols,
        guards,
        nodes,
        result,
        tracer.env.input_facts,
    )


def _without_superseded(guards: list[Guard], placed: set[Guard]) -> list[Guard]:
    """A line in a loop may need `n >= 1`, then `n >= 2`, and so on. Its tightest bound implies the others."""

    def bound(guard: Guard) -> Any:
        expr = guard.condition
        if guard in placed or not getattr(expr, "is_Relational", False) or expr.rel_op in ("==", "!="):
            return guard
        return (guard.line, expr.lhs, expr.rel_op) if expr.rhs.is_Integer and expr.lhs.is_Symbol else guard

    tightest: dict[Any, Guard] = {}
    for guard in guards:
        kept = tightest.setdefault(key := bound(guard), guard)
        if kept is not guard and (guard.condition.rhs.p > kept.condition.rhs.p) == (
            ">" in guard.condition.rel_op
        ):
            tightest[key] = guard
    return list(tightest.values())


def _guard_memory(state: State) -> None:
    """A written input must be writable, and must overlap no input that it did not overlap here."""
    tracer, examples = state.tracer, state.tracer.evaluator.examples
    writers = {
        buffer: node
        for node in reversed([*walk(tracer.nodes), *tracer.failed_writes])
        for v in node.writes
        for buffer in v.buffers
    }
    inputs = tracer.inputs.items() if writers else ()
    arrays = {value: path for value, path in inputs if not value.scalar and path.step != "call"}
    written = [value for value in arrays if value.buffers[0] in writers]
    if not written:
        return
    for value in written:
        if value.buffers[0] not in tracer.read_only_inputs:
            with at(writers[value.buffers[0]].line):
                state.guard(checks.is_writable(arrays[value]), kind="input", reason="written")
    groups = [
        group
        for group in overlapping_groups({v: examples[v] for v in arrays if v in examples})
        if len(group) > 1
    ]
    grouped = {value for group in groups for value in group}
    with at(writers[written[0].buffers[0]].line):
        # Inputs that overlap here share a buffer, which is right whether or not they overlap later.
        for together in [[value for value in written if value not in grouped], *groups]:
            is_group = together and together[0] in grouped
            for part in [[value] for value in together if value in written] if is_group else [together]:
                others = [path for value, path in arrays.items() if value not in together]
                if part and len(part) + len(others) > 1:
                    check = checks.share_no_memory([arrays[value] for value in part], others)
                    state.guard(check, kind="alias", reason="written")
    replace_buffers(
        tracer.values, {value.buffers[0]: group[0].buffers for group in groups for value in group}
    )


def check_forks(nodes: Sequence[Node]) -> None:
    """Between a fork and its wait, neither side may write what the other uses."""
    running: dict[Value, tuple[Node, set[Buffer], set[Buffer]]] = {}
    for node in nodes:
        for region in node.regions:
            check_forks(region.nodes)
        if node.op is effects.WAIT:
            running.pop(node.args[0], None)
            continue
        if not running and node.op is not effects.FORK:
            continue
        reads, writes = set(buffers_of(*node.reads())), set(buffers_of(*node.writes))
        for fork, fork_reads, fork_writes in running.values():
            if writes & fork_reads or reads & fork_writes:
                with at(node.line):
                    refuse(
                        f"this line and the function forked at {fork.line} share an array that one writes",
                        "Call st.wait first, or give one of them a copy.",
                    )
        if node.op is effects.FORK:
            running[node.results] = node, reads, writes


def _name_equal_sizes_alike(state: State) -> None:
    """Values made early were described before later guards showed their sizes to be equal."""
    facts = state.env.input_facts

    def final(size: Any) -> Any:
        if type(size) is int or not is_expr(size):
            return size
        size = simplify(size, facts)
        return value_of(size) if is_constant(size) else size

    # Nodes that follow one precedent share their shapes and details.
    values, nodes = state.tracer.values, list(walk(state.tracer.nodes))
    shapes = {id(value.shape): value.shape for value in values}
    details = {id(node.details): node.details for node in nodes}
    new_shapes = {key: one if is_fixed(one) else tuple(map(final, one)) for key, one in shapes.items()}
    new_details = {key: one.with_sizes(final) for key, one in details.items()}
    for value in values:
        value.shape = new_shapes[id(value.shape)]
    for node in nodes:
        node.details = new_details[id(node.details)]


def _without_unused_constants(nodes: list[Node], result: Any) -> list[Node]:
    if not any(node.op is CONSTANT for node in nodes):
        return nodes
    used = {value for node in nodes for value in node.reads()}
    used.update(leaf for leaf in leaves(result) if type(leaf) is Value)
    return [node for node in nodes if node.op is not CONSTANT or node.results in used]


def replaced_numbers(tracer: Tracer) -> dict[str, int]:
    """Find captured numbers that the function itself replaces, such as a counter or a position in a cache.

    Gives, by its path's label, the place of the guard that pins each. Pinned, it would serve one call.
    """
    stored, examples = {}, tracer.evaluator.examples
    for node in walk(tracer.nodes):
        if node.op in effects.STORES and node.op is not effects.APPEND and type(node.args[0]) is Path:
            owner, key, *values = node.args
            key = map_leaves(lambda leaf: examples.get(leaf, leaf) if type(leaf) is Path else leaf, key)
            if node.op is effects.SET_CONTENTS:
                pairs = zip(key or range(len(values[0])), values[0], strict=False)
                stored.update({(_holder(owner), place): value for place, value in pairs})
            elif values:
                stored[_holder(owner), key] = values[0]
    found = {}
    for place, guard in enumerate(tracer.env.guards if stored else ()):
        if guard.reason == CAPTURED_NUMBER:
            path, number = guard.condition.operands[:2]
            step = path
            while step.base is not None and (_holder(step.base), step.key) not in stored:
                step = step.base  # the number may sit in a tuple that is replaced
            if step.base is not None and type(number) in (int, float, complex):  # noqa: SIM102
                if not checks.same_constant(stored[_holder(step.base), step.key], number):
                    found[path.label] = place
    return found


def _holder(path: Path) -> Path:
    return path.base if path.key is vars and path.base is not None else path
