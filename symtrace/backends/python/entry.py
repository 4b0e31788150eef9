"""Writes how a replay meets its caller: the entry guards, the reads of its inputs, and what it hands back."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.backends.array_boundary import Border, Crossing
from symtrace.backends.python.writer import SEE_THE_CALLERS_ARRAYS, Outside, Writer
from symtrace.core import effects
from symtrace.ir.checks import Check
from symtrace.ir.paths import Path
from symtrace.ir.program import OBJECT, Node, Program, Value, symbols_in, walk
from symtrace.ir.trees import leaves
from symtrace.libraries import HOST
from symtrace.numpy_ops.headers import changed_buffers
from symtrace.runtime import outcomes
from symtrace.runtime.stopwatch import one_off
from symtrace.symbolic.expressions import Expr
from symtrace.symbolic.guards import Guard


class Entry(Outside):
    """With a border, an input's local holds the admitted array, and `w.load(path)` the caller's own."""

    def __init__(self, program: Program, border: Border | None) -> None:
        self.program, self.border, self.written = program, border, program.written_buffers()
        self.arguments = ""
        self.crossing: str | None = None  # the Crossing's name, if an array could leave twice
        self._admitted: dict[Path, str] = {}
        self._refreshes = False  # a stored array may be written after a copy of it was released

    def name_parameters(self, w: Writer) -> str:
        program = self.program
        for path in program.parameters:
            is_input = path in program.value_at and self.border is None
            w.paths[path] = program.value_at[path].name if is_input else w.fresh(path.label)
        self.arguments = ", ".join(w.paths[path] for path in program.parameters)
        return self.arguments

    def hand_over_if(self, w: Writer, condition: str, make: Callable[[], Any], name: str) -> None:
        """Leave such calls to another Replay, which is made when the first one comes."""
        other = w.refer(functools.cache(one_off(lambda: make().function)), name)
        with w.block(f"if {condition}:"):
            w.line(f"return {other}()({self.arguments})")

    # On the way in.

    def load(self, w: Writer, path: Path) -> str:
        if path.base in self._admitted and path.key == "shape" and path not in w.paths:
            w.paths[path] = w.assign(path.label, f"{self._admitted[path.base]}.shape")
        return w.read(path)

    def load_symbol(self, w: Writer, symbol: Expr) -> str:
        return w.load(self.program.symbols[symbol])

    def write_guards(self, w: Writer) -> None:
        """Check the guards that come first, and read all that the program needs from outside."""
        program, miss = self.program, w.refer(outcomes.MISS, "MISS")
        with w.block("try:"):
            for guard in program.entry_guards():
                w.line(f"if not {self._condition(w, guard)}: return {miss}")
            for value, path in program.inputs.items():
                if self._admit(w, path) != value.name:
                    w.line(f"{value.name} = {self._admit(w, path)}")
            if self.border is not None and self.border.place != HOST:
                own = ", ".join(w.load(path) for path in self._admitted if path.step != "call")
                w.line(f"if not {w.at_border('is_called_for')}({own}): return {miss}")
            # A store may change where a path leads, so everything is read now. Most sizes can wait.
            operands = [operand for node in program.nodes for operand in node.operands()]
            for operand in (*operands, *leaves(program.result)):
                if isinstance(operand, Path):
                    w.load(operand)
            shapes_change = bool(changed_buffers(program.nodes))
            for symbol, path in program.symbols.items():
                if shapes_change or path.base is None or path.base.key != "shape":
                    w.scalar(symbol)
            for symbol in symbols_in(operands):
                if symbol in program.symbols:
                    w.scalar(symbol)
        with w.block("except Exception:"):
            w.line(f"return {miss}")
        if self.border is not None:
            self._write_crossing(w, self.border)

    def _condition(self, w: Writer, guard: Guard) -> str:
        if guard.expr is not None:
            return w.scalar(guard.expr)
        return f"({self._at_the_border(w, guard.condition) or guard.condition.code(w.load, w.refer)})"

    def _at_the_border(self, w: Writer, check: Check) -> str | None:
        """Code for a check that is about admitted arrays."""
        if self.border is None:
            return None
        admit = functools.partial(self._admit, w)
        if check.kind == "array_is":
            path, kind, dtype, rank = check.operands
            form = f"{w.at_border('has_form')}({admit(path)}, {w.refer(dtype)}, {rank})"
            return form if kind is np.ndarray else f"type({w.load(path)}) is {w.refer(kind)} and {form}"
        if check.kind == "is_writable":
            return f"{w.at_border('is_writable')}({admit(check.operands[0])})"
        if check.kind == "share_no_memory":
            groups = ("".join(f"{admit(path)}, " for path in paths) for paths in check.operands[1:])
            return f"{w.at_border('no_overlap')}({', '.join(f'({group})' for group in groups)})"
        return check.code(admit, w.refer) if check.kind == "shape_is" else None

    def _admit(self, w: Writer, path: Path) -> str:
        """The local for the array at `path` as the replay computes on it, admitted here if need be."""
        value = self.program.value_at.get(path)
        if self.border is None or (value is not None and value.scalar):
            return w.load(path)
        if path not in self._admitted:
            self._admitted[path] = name = w.fresh("admitted") if value is None else value.name
            w.line(f"{name} = {w.at_border('adopt' if path.step == 'call' else 'admit')}({w.load(path)})")
        return self._admitted[path]

    # On the way out.

    def _write_crossing(self, w: Writer, border: Border) -> None:
        """A Value that may view an input may be that very input, and two Values may be one array."""
        program = self.program
        handed = [
            v for node in walk(program.nodes) if node.op in SEE_THE_CALLERS_ARRAYS for v in node.reads()
        ]
        leaving = [v for v in (*handed, *leaves(program.result)) if type(v) is Value and v.dtype != OBJECT]
        buffers = [buffer for value in leaving if value not in program.inputs for buffer in value.buffers]
        pairs = [
            f"({value.name}, {w.load(path)})"
            for value, path in program.inputs.items()
            if path.step != "call" and not set(value.buffers).isdisjoint(buffers)
        ]
        if handed or pairs or len(set(buffers)) < len(buffers) or len(set(leaving)) < len(leaving):
            arguments = ", ".join([w.refer(border, "border"), *pairs])
            self.crossing = w.assign("crossing", f"{w.refer(Crossing)}({arguments})")
        computed = (value for value in handed if value not in program.inputs)
        self._refreshes = not border.shares_memory and any(
            self.written.intersection(v.buffers) for v in computed
        )

    def released(self, w: Writer, value: Value) -> str:
        if value in self.program.inputs and self.program.inputs[value].step != "call":
            return w.load(self.program.inputs[value])
        return f"{f'{self.crossing}.release' if self.crossing else w.at_border('release')}({value.name})"

    def after_release(self, w: Writer, node: Node) -> None:
        if self._refreshes and node.op is not effects.IS:
            holder = node.args[0] if node.op in effects.STORES else node.results
            w.line(f"{self.crossing}.note_holder({w.operand(holder)})")

    def write_refresh(self, w: Writer) -> None:
        if self._refreshes:
            w.line(f"{self.crossing}.refresh()")

    def written_inputs(self, w: Writer) -> str:
        """Code for the caller's arrays that the border should hear of."""
        inputs = self.program.inputs.items() if self.border else ()
        return ", ".join(w.load(path) for v, path in inputs if not self.written.isdisjoint(v.buffers))
