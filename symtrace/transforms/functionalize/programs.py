"""The pass over a whole program: what becomes of its inputs, its stores and its result."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from symtrace.core import effects
from symtrace.core.table import OPS
from symtrace.ir.program import Node, Program, Value
from symtrace.recorder import Line
from symtrace.transforms.functionalize.memory import refuse
from symtrace.transforms.functionalize.regions import RegionRewriter

_KEEPERS = (*effects.STORES, effects.MAKE_OBJECT)  # they hold on to the arrays that they are given


@dataclass(frozen=True)
class Functional:
    program: Program
    finals: dict[Value, Value]  # each written input, and what it holds at the end
    written_at: dict[Value, Line]  # and its first write
    contiguous: dict[Value, Line]  # inputs that must be C-contiguous, for the reshape there to be a view
    perhaps_written: frozenset[Value] = frozenset()  # inputs that only a flag can tell were written


def functionalize(program: Program, write_back: bool = False) -> Functional:
    """The same program with no write; each becomes its op's pure form. Raises TraceError if it cannot.

    With `write_back`, nodes `input[...] = contents` do remain, at the end. The program then computes from
    copies of those inputs, and a REACHED node follows each change of one.
    """
    if not program.written_buffers():
        return Functional(program, {}, {}, {})
    return _ProgramRewriter(program).run(write_back)


class _ProgramRewriter(RegionRewriter):
    def run(self, write_back: bool) -> Functional:
        program = self.program
        inputs = [value for value in program.inputs if self.can_change(value)]
        for value in inputs:
            self.aliases.link(value, [other for other in inputs if set(other.buffers) & set(value.buffers)])
            copy = write_back and self.emit(OPS["copy"], (value,), {}, value.shape)
            self.now.latest[value] = copy or value
        self.reported = inputs if write_back else ()
        late = self.late_stores(inputs)
        for node in program.nodes:
            if node not in late:
                self.rewrite(node)
        finals = {value: self.now.latest[value] for value in inputs if value in self.written_at}
        if write_back:  # what leaves the program is the caller's own array, or a view of it
            self.store(finals)
            self.now.latest |= {value: value for value in inputs}
            for value in inputs:
                for other in self.flagged(value):
                    self.follow(other, value, value, [])
        for node in late:
            self.rewrite(node)
        self.line = program.line
        result = self.read(program.result)
        contiguous = {
            value: line
            for view, (values, line) in self.assumed.items()
            if self.aliases.root(view) in self.written_at
            for value in values
        }
        pure = dataclasses.replace(program, nodes=self.nodes, result=result)
        written_at = {value: self.written_at[value] for value in finals}
        return Functional(
            pure, finals, written_at, contiguous, frozenset(finals.keys() - self.written_by_name)
        )

    def late_stores(self, inputs: list[Value]) -> dict[Node, None]:
        """A store of an array that changes waits for its last contents, and the stores after it too."""
        late: dict[Node, None] = {}
        objects: set[Any] = set()
        nodes = self.program.nodes
        last_write = {b: place for place, node in enumerate(nodes) for v in node.writes for b in v.buffers}
        last_write |= {b: len(nodes) for value in inputs for b in value.buffers}  # by the write back
        for place, node in enumerate(nodes):
            changes = (last_write.get(b, -1) > place for value in node.reads() for b in value.buffers)
            if node.op in _KEEPERS and (late or any(changes)):
                late[node] = None
                objects.update(node.defines())
            elif not objects.isdisjoint(node.reads()):
                what = f"{node.op.name} looks at an object that was made after a written array was stored"
                refuse(what, node.line, "Store the array once the writes to it are done.")
        return late

    def store(self, finals: dict[Value, Value]) -> None:
        for value, contents in finals.items():
            line = self.written_at[value]
            self.nodes.append(Node(OPS["setitem"], (value, ..., contents), {}, None, line, writes=(value,)))
