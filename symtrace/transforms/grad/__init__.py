"""Reverse-mode derivatives of a part of a trace.

The part is copied without its effects, put in pure form, swept in reverse, and put back in place.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from symtrace.core.derivatives import Adjoint, Cotangent
from symtrace.core.operands import spec_of
from symtrace.core.shapes import product
from symtrace.ir.liveness import pruned, uses
from symtrace.ir.op import Aliasing
from symtrace.ir.program import QUIET, Node, Value, walk
from symtrace.ir.rewriting import rewrite
from symtrace.recorder import Line
from symtrace.symbolic.env import ShapeEnv
from symtrace.transforms.decomposition import Decomposer
from symtrace.transforms.fragments import emitting, in_place, in_pure_form, may_raise, new_builder
from symtrace.transforms.grad.activity import varied_and_active
from symtrace.transforms.grad.escapes import refuse_escapes
from symtrace.transforms.grad.replica import RECALLED, Replica, may_escape
from symtrace.transforms.grad.rewrites import simplified
from symtrace.transforms.grad.scalars import pass_to_symbols
from symtrace.transforms.grad.sweep import Sweep
from symtrace.transforms.ssa import LET, Renamer


class Derivative(NamedTuple):
    own: list[Node]  # to run in place of the function's nodes
    nodes: list[Node]  # and after those
    slopes: list[list[Any]]  # for each output, one for each input
    values: list[Any] | None  # the outputs and the others, if the function's own nodes need not run
    contiguous: dict[Value, Line]  # the arrays that must be C-contiguous, for a reshape there to be a view


def _stays(node: Node) -> bool:
    return may_raise(node) or node.op is RECALLED


def differentiate(
    nodes: list[Node],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    others: Sequence[Any],
    env: ShapeEnv,
    line: Line,
    is_protected: bool,
) -> Derivative:
    """The Jacobian of real `outputs` in the `inputs`, which are Values and symbols from before the nodes.

    `is_protected` says that the function handles errors. Raises TraceError where there is no derivative.
    """
    b = new_builder(Adjoint, env, line)
    home, early = b.call, new_builder(Adjoint, env, line, facts=env.input_facts)
    early.names = b.names  # What it records comes ahead of the function's guards, and cannot rest on them.
    replica = Replica(early, env, nodes, [*outputs, *others], is_protected)
    pure = in_pure_form(replica.nodes, replica.results, b)
    decomposer, renamer = Decomposer(pure.program, is_pure=True, within=b), Renamer(env, keeps_names=True)
    nodes = renamer.block(simplified(pure.program.nodes, decomposer))
    results = renamer.read(pure.program.result)
    nodes = pruned(nodes, uses(results), lambda node: _stays(node) or may_escape(node))
    varied, b.active = varied_and_active(nodes, inputs, results[: len(outputs)])
    refuse_escapes(nodes, varied)
    nodes = pruned(nodes, uses(results), _stays)
    sweep = Sweep(b, decomposer)
    forward: list[Node] = []

    def pull_back(cotangents: Sequence[Any]) -> list[Any]:
        b.cotangents = {}
        for result, g in zip(results, cotangents, strict=False):
            b.incoming = Cotangent(g, is_masked=len(cotangents) > 1 or g.ndim > 0)
            b.add(b.held(result), g)
        forward.extend(sweep.forward_of(nodes))
        b.call = home
        pass_to_symbols(b)
        return [b.total(b.held(name)) for name in inputs]

    with emitting(b, []) as backward:
        likes = [spec_of(b.held(result)) for result in results[: len(outputs)]]
        if len(likes) == 1 and not likes[0].ndim:
            slopes = [pull_back([b.scalar(1, likes[0].dtype)])]
        else:
            slopes = _row_by_row(b, likes, [spec_of(b.held(name)) for name in inputs], pull_back)
    renamer = Renamer(env)
    for value, snapshot in replica.snapshots.items():
        renamer.bind(value, snapshot)
    forward = renamer.block(rewrite(forward, _recalled))
    values = renamer.read(results) if replica.is_whole else []
    backward = renamer.block(rewrite(backward, _recalled))
    for node in walk(backward if replica.is_whole else forward + backward):
        is_silent = node.regions or node.aliasing is Aliasing.VIEW or node.op.custom
        node.is_optional, node.errstate = True, None if is_silent else QUIET
    for node in walk(backward):
        node.may_drift = True
    made, (slopes, values) = in_place(forward + backward, [renamer.read(b.operands(slopes)), values], b)
    return Derivative(replica.own, made, slopes, values if replica.is_whole else None, pure.contiguous)


def _row_by_row(b: Adjoint, outputs: list[Any], inputs: list[Any], pull_back: Any) -> list[list[Any]]:
    """One reverse sweep for each element of the outputs."""
    starts = [sum(product(like.shape) for like in outputs[:place]) for place in range(len(outputs) + 1)]
    tables = [b.empty((starts[-1], *like.shape), like.dtype) for like in inputs]
    with b.repeating(starts[-1]) as row:
        units = [
            (b.iota(product(like.shape)) == row - start).astype(like.dtype).reshape(*like.shape)
            for like, start in zip(outputs, starts, strict=False)
        ]
        for table, g in zip(tables, pull_back(units), strict=True):
            b.store(table, row, g)
    return [
        [t.slice(0, start, product(like.shape)).reshape(*like.shape, *t.shape[1:]) for t in tables]
        for like, start in zip(outputs, starts, strict=False)
    ]


def _recalled(node: Node) -> list[Node] | None:
    if node.op is not RECALLED:
        return None
    return [Node(LET, tuple(node.args[0]), {}, node.results[: len(node.args[0])], node.line)]
