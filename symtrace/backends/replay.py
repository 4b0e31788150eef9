"""Writes the function that checks a program's guards and then runs it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from symtrace.backends import runtime
from symtrace.backends.statements import StatementWriter
from symtrace.ir.paths import Path
from symtrace.ir.program import Node, Program, Value, symbols_in, walk
from symtrace.ir.trees import leaves
from symtrace.symbolic.expressions import Expr
from symtrace.symbolic.guards import Guard


@dataclass(frozen=True)
class Replay:
    """`function` takes one argument for each of the program's parameters.

    It returns the result, or a `runtime.Miss` if a guard failed, and then nothing has happened.
    """

    function: Callable[..., Any]
    source: str


class ReplayWriter(StatementWriter):
    """Runs every node by its reference. A kernel backend overrides `write_start` and `write_nodes`."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        self.written = program.written_buffers()
        kept = {buffer for value in program.escaping_values() for buffer in value.buffers}
        constants = (node.results for node in walk(program.nodes) if node.op.name == "constant")
        self.private = {buffer for value in constants for buffer in value.buffers} - self.written - kept
        for path in program.parameters:
            self.paths[path] = (
                program.value_at[path].name if path in program.value_at else self.fresh(path.label)
            )
        self.arguments = ", ".join(self.paths[path] for path in program.parameters)

    def write_start(self) -> None:
        """Runs after the entry guards, before anything has happened. It may still `return` from here.

        The inputs are in their locals, and `scalar()` can write any expression over the inputs.
        """

    def finish(self) -> Replay:
        program = self.program
        with self.block(f"def replay({self.arguments}):"):
            self.write_entry()
            self.write_start()
            with self.block("try:"), self.joining_forks():
                tentative = self.tentative_nodes()
                rest = program.nodes[len(tentative) :]
                results = {value for value in leaves(program.result) if type(value) is Value}
                if tentative:
                    self.write_tentative(tentative, results.union(*(node.reads() for node in rest)))
                self.write_nodes(rest, results)
                self.line(f"return {self.operand(program.result)}")
            with self.block("except Exception as error:"):
                self.line(f"{self.refer(runtime.note_line)}(error, {self.refer(self.user_lines, 'lines')})")
                self.line("raise")
        return self.compiled()

    def compiled(self) -> Replay:
        self.run(f"<replay of {self.program.name}>")
        return Replay(self.namespace.pop("replay"), self.text())

    def load_symbol(self, symbol: Expr) -> str:
        return self.load(self.program.symbols[symbol])

    def condition(self, guard: Guard) -> str:
        if guard.expr is not None:
            return self.scalar(guard.expr)
        return f"({guard.condition.code(self.load, self.refer)})"

    def write_entry(self) -> None:
        """Check the guards that come first, and read all that the program needs from outside."""
        program, miss = self.program, self.refer(runtime.MISS, "MISS")
        with self.block("try:"):
            for guard in program.entry_guards():
                self.line(f"if not {self.condition(guard)}: return {miss}")
            for value, path in program.inputs.items():
                if self.load(path) != value.name:
                    self.line(f"{value.name} = {self.load(path)}")
            # A store may change where a path leads, so everything is read now. Sizes cannot change.
            operands = [operand for node in program.nodes for operand in node.operands()]
            for operand in (*operands, *leaves(program.result)):
                if isinstance(operand, Path):
                    self.load(operand)
            for symbol, path in program.symbols.items():
                if path.base is None or path.base.key != "shape":
                    self.scalar(symbol)
            for symbol in symbols_in(operands):
                if symbol in program.symbols:
                    self.scalar(symbol)
        with self.block("except Exception:"):
            self.line(f"return {miss}")

    @contextlib.contextmanager
    def block(self, header: str, scoped: bool = False) -> Iterator[None]:
        paths = len(self.paths)
        with super().block(header, scoped):
            yield
        while scoped and len(self.paths) > paths:
            self.paths.popitem()

    def joining_forks(self) -> contextlib.AbstractContextManager[None]:
        if any(node.op.name == "fork" for node in walk(self.program.nodes)):
            return self.block(f"with {self.refer(runtime.Forks)}() as {self.forks}:")
        return contextlib.nullcontext()

    def tentative_nodes(self) -> list[Node]:
        """The nodes up to the last guard. Their effects stand only once it has passed."""
        nodes = self.program.nodes
        # A forked guard has passed only once its thread is waited for.
        futures = {node.results for node in nodes if node.op.name == "fork" and node.may_reject()}
        ends = (
            place + 1
            for place, node in enumerate(nodes)
            if node.may_reject() or (node.op.name == "wait" and node.args[0] in futures)
        )
        return nodes[: max(ends, default=0)]

    def write_tentative(self, nodes: Sequence[Node], needed_later: set[Value], keep: bool = True) -> None:
        journal = self.assign("journal", f"{self.refer(runtime.Journal)}()")
        written = {buffer for node in walk(nodes) for value in node.writes for buffer in value.buffers}
        for value in self.program.inputs:
            if not written.isdisjoint(value.buffers):
                self.line(f"{journal}.save({value.name})")
        self.journal = journal
        with self.block("try:"), self.joining_forks():
            self.write_nodes(nodes, needed_later)
        self.journal = None
        with self.block(f"except {self.refer(runtime.Rejected)} as rejected:"):
            self.line(f"{journal}.undo()")
            self.line("return rejected.miss")
        handled = [node.guard for node in walk(nodes) if node.op.name == "no_error"]
        if handled:
            with self.block("except Exception as error:"):
                self.line(f"{journal}.undo()")
                rejected, guard = self.refer(runtime.Rejected), self.refer(handled[0])
                self.line(f"return {rejected}({guard}, {{'error': error}}).miss")
        ending = f"{journal}.{'commit' if keep else 'undo'}()"
        with self.block("except BaseException:"):
            self.line(ending)
            self.line("raise")
        self.line(ending)
