"""Programs repeat themselves, layer after layer and step after step. A rule is asked each question once.

An earlier answer stays right, because the guards that it recorded still stand and facts only grow.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace.ir.op import Aliasing
from symtrace.ir.program import Node, Value
from symtrace.ir.spec import dtype_key
from symtrace.ir.trees import leaves


@dataclass(slots=True)
class Precedent:
    node: Node
    shape: tuple[Any, ...] | None  # of its new result, in SymInts; None if it made none


def question(tree: Any) -> Any:
    """All that a rule can see of a node's operands, as a key. It may turn out not to be hashable."""
    kind = type(tree)
    if kind is Value:
        return dtype_key(tree.dtype), tree.shape, tree.scalar, tree.read_only
    if kind is tuple or kind is list:
        return kind, *[(int, item) if type(item) is int else question(item) for item in tree]
    if isinstance(tree, np.dtype):
        return dtype_key(tree)
    if kind is slice:
        return kind, question(tree.start), question(tree.stop), question(tree.step)
    if kind is dict:
        return kind, *tree, *map(question, tree.values())
    return (kind, *map(question, leaves(tree))) if isinstance(tree, tuple) else (kind, tree)


def as_precedent(node: Node, result: Any) -> Precedent | None:
    """None unless the node can be copied by giving it other operands and one new result."""
    if node.sizes or node.op.custom or node.op.effect or node.aliasing is Aliasing.UNKNOWN:
        return None
    if node.results is None or (node.writes and node.results is node.kwargs.get("out")):
        return Precedent(node, None)
    is_plain = type(node.results) is Value and not node.writes
    from_first = node.aliasing is Aliasing.FRESH or (node.args and type(node.args[0]) is Value)
    return Precedent(node, result.shape) if is_plain and from_first else None
