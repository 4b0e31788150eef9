"""What a backend may do in its own way. The defaults run every node as the NumPy call that it is."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from symtrace.backends.sites import NO_REASON, Reason, Site, site_of
from symtrace.ir.program import Node, Value
from symtrace.runtime import outcomes
from symtrace.runtime.forks import Forks
from symtrace.runtime.stray_writes import may_write_by_accident, watched
from symtrace.symbolic.expressions import Expr

if TYPE_CHECKING:
    from symtrace.backends.python.entry import Entry
    from symtrace.backends.python.replay import Replay
    from symtrace.backends.python.writer import Writer


class Target:
    forks_type: type[Forks] = Forks
    reason = NO_REASON  # why its nodes are not machine code
    synchronize: Callable[[], None] | None = None  # waits for the work that has been queued on a device
    successor: Callable[[], Replay | None] | None = (
        None  # gives the one that takes a call of the traced sizes
    )

    @classmethod
    def because(cls, reason: Reason) -> Target:
        target = cls()
        target.reason = reason
        return target

    def site_of(self, node: Node) -> Site:
        return site_of(node, self.reason)

    @contextlib.contextmanager
    def around_body(self, w: Writer, entry: Entry) -> Iterator[None]:
        """Writes what comes after the entry guards and around the nodes. Ahead of them it may still return.

        The inputs are in their locals, and `w.scalar` can write any expression over them.
        """
        yield

    def write_block(self, w: Writer, nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        """What the nodes define may be dropped unless it is `needed_later`."""
        w.write_in_order(nodes, needed_later)

    def write_node(self, w: Writer, node: Node) -> None:
        w.write_statement(node)

    def function_for(self, node: Node) -> Callable[..., Any] | None:
        """What to call in place of the op's reference, if anything."""
        if node.guard is not None and may_write_by_accident(node):
            return watched(
                node.op, partial(outcomes.Rejected, node.guard, {"result": "a write to an argument"})
            )
        return None

    def verifies(self, node: Node) -> bool:
        """Whether to check the shapes and dtypes of a call's results."""
        return node.details.verify

    def constant(self, w: Writer, node: Node) -> str:
        """Code for a constant node's array."""
        copy = "" if node.results.scalar or node.results.buffers[0] in w.private else ".copy('K')"
        return f"{w.refer(node.args[0], 'constant')}{copy}"

    def value(self, w: Writer, value: Value, code: str) -> str:
        """Code for an operand or a result, given the usual `code`."""
        return code

    def before_sizes(self, w: Writer, sizes: Mapping[Expr, Any], made: Sequence[Any]) -> None:
        """These run-time sizes are about to be read from the arrays that were just `made`."""

    def listings(self) -> list[str]:
        """Texts that `.source` shows after the function."""
        return []
