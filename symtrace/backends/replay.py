"""Writes the function that checks a program's guards and then runs it."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrace.backends import runtime
from symtrace.backends.borders import Border, Crossing
from symtrace.backends.forks import Forks
from symtrace.backends.journal import Journal
from symtrace.backends.source_map import home_of, show_users_frames
from symtrace.backends.statements import StatementWriter
from symtrace.ir.checks import Check
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Node, Program, Value, before_effects, symbols_in, walk
from symtrace.ir.trees import leaves
from symtrace.libraries import HOST
from symtrace.passes.undo_log import tentative_nodes, with_saves
from symtrace.primitives import effects
from symtrace.primitives.conversions import CONSTRUCT
from symtrace.primitives.creation import CONSTANT
from symtrace.primitives.headers import changed_buffers
from symtrace.symbolic.expressions import Expr
from symtrace.symbolic.guards import Guard

_SEE_THE_CALLERS_ARRAYS = (*effects.STORES, effects.MAKE_OBJECT, CONSTRUCT, effects.IS)


def _title(program: Program) -> str:
    return f"<replay of {program.name}>"


@dataclass(frozen=True)
class Replay:
    """`function` takes one argument for each of the program's parameters.

    It returns the result, or a `runtime.Miss` if a guard failed, and then nothing has happened.
    """

    function: Callable[..., Any]
    source: str
    border: Border | None = None


class ReplayWriter(StatementWriter):
    """Runs every node by its reference. A kernel backend overrides `write_start` and `write_nodes`.

    With a border, an input's local holds the admitted array, and `load(path)` the caller's own.
    """

    forks_type: type[Forks] = Forks

    def __init__(self, program: Program, border: Border | None = None) -> None:
        super().__init__(border)
        self._has_forks = False
        self._admitted: dict[Path, str] = {}
        self._crossing: str | None = None  # the Crossing's name, if an array could leave twice
        self._releasing = False
        self._refreshes = False  # a stored array may be written after a copy of it was released
        self._saves_elements = border is None or border.admits_to_numpy
        self.program = program = with_saves(program) if self._saves_elements else program
        self.home = home_of(walk(program.nodes), program.line)
        self.written = program.written_buffers()
        kept = {buffer for value in program.escaping_values() for buffer in value.buffers}
        constants = (node.results for node in walk(program.nodes) if node.op is CONSTANT)
        self.private = {buffer for value in constants for buffer in value.buffers} - self.written - kept
        self.before_effects = before_effects(program.nodes)
        for path in program.parameters:
            is_input = path in program.value_at and border is None
            self.paths[path] = program.value_at[path].name if is_input else self.fresh(path.label)
        self.arguments = ", ".join(self.paths[path] for path in program.parameters)

    def write_start(self) -> None:
        """Runs after the entry guards, before anything has happened. It may still `return` from here.

        The inputs are in their locals, and `scalar()` can write any expression over the inputs.
        """

    def hand_over_if(self, condition: str, writer: "Callable[[], ReplayWriter]", name: str) -> None:
        """In `write_start`: leave such calls to another replay, which is written when the first one comes."""
        other = self.refer(functools.cache(lambda: writer().finish().function), name)
        with self.block(f"if {condition}:"):
            self.line(f"return {other}()({self.arguments})")

    def around_body(self) -> contextlib.AbstractContextManager[None]:
        """Is entered around the writing of everything after the entry guards, `write_start` included."""
        return contextlib.nullcontext()

    def finish(self) -> Replay:
        with self.block(f"def replay({self.arguments}):"):
            self.write_entry()
            with self.around_body():
                self.write_start()
                self._write_body()
        return self.compiled()

    def _write_body(self) -> None:
        program = self.program
        with self.block("try:"), self.joining_forks():
            tentative = self.tentative_nodes()
            rest = program.nodes[len(tentative) :]
            results = {value for value in leaves(program.result) if type(value) is Value}
            if tentative:
                self.write_tentative(tentative, results.union(*(node.reads() for node in rest)))
            elif written := self._own_written():
                self.line(f"{self.at_border('note_writes')}({written})")
            self.write_nodes(rest, results)
            self._write_refresh()
            with self.releasing():
                self.line(f"return {self.operand(program.result)}")
        if any(node.details.verify for node in self.before_effects):
            with self.block(f"except {self.refer(runtime.Rejected)} as rejected:"):
                self.line("return rejected.miss")
        with self.block("except Exception as error:"):
            self._write_refresh()
            function = f"{self.refer(program.name)}, {self.refer(program.line)}"
            self.line(f"{self.refer(show_users_frames)}(error, {function})")
            self.line("raise")

    def _own_written(self) -> str:
        """Code for the caller's arrays that the border should hear of."""
        inputs = self.program.inputs.items() if self.border else ()
        return ", ".join(self.load(path) for v, path in inputs if not self.written.isdisjoint(v.buffers))

    def _write_refresh(self) -> None:
        if self._refreshes:
            self.line(f"{self._crossing}.refresh()")

    def compiled(self) -> Replay:
        return Replay(self.function("replay", _title(self.program)), self.text(), self.border)

    def load_symbol(self, symbol: Expr) -> str:
        return self.load(self.program.symbols[symbol])

    def condition(self, guard: Guard) -> str:
        if guard.expr is not None:
            return self.scalar(guard.expr)
        return f"({self._at_the_border(guard.condition) or guard.condition.code(self.load, self.refer)})"

    def _at_the_border(self, check: Check) -> str | None:
        """Code for a check that is about admitted arrays."""
        if self.border is None:
            return None
        if check.kind == "array_is":
            path, kind, dtype, rank = check.operands
            form = f"{self.at_border('has_form')}({self.admitted(path)}, {self.refer(dtype)}, {rank})"
            return form if kind is np.ndarray else f"type({self.load(path)}) is {self.refer(kind)} and {form}"
        if check.kind == "is_writable":
            return f"{self.at_border('is_writable')}({self.admitted(check.operands[0])})"
        if check.kind == "share_no_memory":
            groups = ("".join(f"{self.admitted(path)}, " for path in paths) for paths in check.operands[1:])
            return f"{self.at_border('no_overlap')}({', '.join(f'({group})' for group in groups)})"
        return check.code(self.admitted, self.refer) if check.kind == "shape_is" else None

    def admitted(self, path: Path) -> str:
        """The local for the array at `path` as the replay computes on it, admitted here if need be."""
        value = self.program.value_at.get(path)
        if self.border is None or (value is not None and value.scalar):
            return self.load(path)
        if path not in self._admitted:
            self._admitted[path] = name = self.fresh("admitted") if value is None else value.name
            way_in = self.at_border("adopt" if path.step == "call" else "admit")
            self.line(f"{name} = {way_in}({self.load(path)})")
        return self._admitted[path]

    def load(self, path: Path) -> str:
        if path.base in self._admitted and path.key == "shape" and path not in self.paths:
            self.paths[path] = self.assign(path.label, f"{self._admitted[path.base]}.shape")
        return super().load(path)

    @contextlib.contextmanager
    def releasing(self) -> Iterator[None]:
        """In this block, `operand` writes arrays as the caller is to get them."""
        self._releasing = self.border is not None
        yield
        self._releasing = False

    def operand(self, tree: Any) -> str:
        if not self._releasing or type(tree) is not Value or tree.dtype == OBJECT:
            return super().operand(tree)
        if tree in self.program.inputs and self.program.inputs[tree].step != "call":
            return self.load(self.program.inputs[tree])
        release = f"{self._crossing}.release" if self._crossing else self.at_border("release")
        return f"{release}({tree.name})"

    def write_node(self, node: Node) -> None:
        with self.releasing() if node.op in _SEE_THE_CALLERS_ARRAYS else contextlib.nullcontext():
            super().write_node(node)
        if self._refreshes and node.op in _SEE_THE_CALLERS_ARRAYS and node.op is not effects.IS:
            holder = node.args[0] if node.op in effects.STORES else node.results
            self.line(f"{self._crossing}.note_holder({self.operand(holder)})")

    def _write_crossing(self, border: Border) -> None:
        """A Value that may view an input may be that very input, and two Values may be one array."""
        program = self.program
        handed = [
            v for node in walk(program.nodes) if node.op in _SEE_THE_CALLERS_ARRAYS for v in node.reads()
        ]
        leaving = [v for v in (*handed, *leaves(program.result)) if type(v) is Value and v.dtype != OBJECT]
        buffers = [buffer for value in leaving if value not in program.inputs for buffer in value.buffers]
        pairs = [
            f"({value.name}, {self.load(path)})"
            for value, path in program.inputs.items()
            if path.step != "call" and not set(value.buffers).isdisjoint(buffers)
        ]
        if handed or pairs or len(set(buffers)) < len(buffers) or len(set(leaving)) < len(leaving):
            arguments = ", ".join([self.refer(self.border, "border"), *pairs])
            self._crossing = self.assign("crossing", f"{self.refer(Crossing)}({arguments})")
        computed = (value for value in handed if value not in program.inputs)
        self._refreshes = not border.shares_memory and any(
            self.written.intersection(v.buffers) for v in computed
        )

    def write_entry(self) -> None:
        """Check the guards that come first, and read all that the program needs from outside."""
        program, miss = self.program, self.refer(runtime.MISS, "MISS")
        with self.block("try:"):
            for guard in program.entry_guards():
                self.line(f"if not {self.condition(guard)}: return {miss}")
            for value, path in program.inputs.items():
                if self.admitted(path) != value.name:
                    self.line(f"{value.name} = {self.admitted(path)}")
            if self.border is not None and self.border.place != HOST:
                own = ", ".join(self.load(path) for path in self._admitted if path.step != "call")
                self.line(f"if not {self.at_border('is_called_for')}({own}): return {miss}")
            # A store may change where a path leads, so everything is read now. Most sizes can wait.
            operands = [operand for node in program.nodes for operand in node.operands()]
            for operand in (*operands, *leaves(program.result)):
                if isinstance(operand, Path):
                    self.load(operand)
            shapes_change = bool(changed_buffers(program.nodes))
            for symbol, path in program.symbols.items():
                if shapes_change or path.base is None or path.base.key != "shape":
                    self.scalar(symbol)
            for symbol in symbols_in(operands):
                if symbol in program.symbols:
                    self.scalar(symbol)
        with self.block("except Exception:"):
            self.line(f"return {miss}")
        if self.border is not None:
            self._write_crossing(self.border)

    @contextlib.contextmanager
    def block(self, header: str, scoped: bool = False) -> Iterator[None]:
        paths = len(self.paths)
        with super().block(header, scoped):
            yield
        while scoped and len(self.paths) > paths:
            self.paths.popitem()

    def joining_forks(self) -> contextlib.AbstractContextManager[None]:
        if not any(node.op is effects.FORK for node in walk(self.program.nodes)):
            return contextlib.nullcontext()
        first = self.forks if self._has_forks else f"{self.refer(self.forks_type)}() as {self.forks}"
        self._has_forks = True
        return self.block(f"with {first}, {self.forks}:")

    def tentative_nodes(self) -> list[Node]:
        return tentative_nodes(self.program)

    def write_tentative(self, nodes: Sequence[Node], needed_later: set[Value], keep: bool = True) -> None:
        journal = self.assign("journal", f"{self.refer(Journal)}()")
        if not self._saves_elements:
            written = {buffer for node in walk(nodes) for value in node.writes for buffer in value.buffers}
            for value in self.program.inputs:
                if not written.isdisjoint(value.buffers):
                    self.line(f"{journal}.undos.append({self.at_border('save')}({value.name}))")
        if own := self._own_written():
            note = f"{self.refer(functools.partial)}({self.at_border('note_writes')}, {own})"
            self.line(f"{journal}.deferred.append({note})")
        self.journal = journal
        with self.block("try:"), self.joining_forks():
            self.write_nodes(nodes, needed_later)
        self.journal = None
        with self.block(f"except {self.refer(runtime.Rejected)} as rejected:"):
            self._write_undo(journal)
            self.line("return rejected.miss")
        handled = [node.guard for node in walk(nodes) if node.op is effects.NO_ERROR]
        if handled:
            with self.block("except Exception as error:"):
                self._write_undo(journal)
                rejected, guard = self.refer(runtime.Rejected), self.refer(handled[0])
                self.line(f"return {rejected}({guard}, {{'error': error.with_traceback(None)}}).miss")
        end = self._write_commit if keep else self._write_undo
        with self.block("except BaseException:"):
            # No replay can run the function's handlers for Ctrl-C, so it is as if that came before the call.
            (self._write_undo if handled else end)(journal)
            self.line("raise")
        end(journal)

    def _write_commit(self, journal: str) -> None:
        self.line(f"{journal}.commit()")

    def _write_undo(self, journal: str) -> None:
        """Twice, so that Ctrl-C cannot leave it half done."""
        self.line(f"try: {journal}.undo()")
        self.line(f"finally: {journal}.undo()")
