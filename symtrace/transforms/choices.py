"""Removes the choices between a region's new result and an older object, where identity has no meaning."""

import dataclasses
from collections.abc import Callable
from typing import Any

from symtrace.ir.program import Node, Program, Value
from symtrace.ir.trees import OneOf, map_leaves
from symtrace.numpy_ops.conversions import CONSTRUCT


def without_choices(program: Program, keeps: Callable[[Any], bool] = lambda _: False) -> Program:
    """The same program, but it gives the new object in place of each older one that it no longer `keeps`."""
    if not any(map(_is_choice, program.nodes)):
        return program
    replaced: dict[Value, Any] = {}

    def rewritten(tree: Any) -> Any:
        return map_leaves(lambda leaf: replaced.get(leaf, leaf) if type(leaf) is Value else leaf, tree)

    nodes = []
    for node in program.nodes:
        args = rewritten(node.args)
        if _is_choice(node):
            args = *args[:3], {token: option for token, option in args[3].items() if keeps(option)}
            if not args[3]:
                replaced[node.results] = args[2]
                continue
        nodes.append(dataclasses.replace(node, args=args, kwargs=rewritten(node.kwargs)))
    return dataclasses.replace(program, nodes=nodes, result=rewritten(program.result))


def _is_choice(node: Node) -> bool:
    return node.op is CONSTRUCT and node.args[0] is OneOf
