"""Writes the replay of a program whose writes have become pure updates."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends import pipeline
from symtrace.backends.array_api import calls
from symtrace.backends.array_api.adapters.standard import Adapter, Unable
from symtrace.backends.array_api.lowerings.creation import ON_THE_DEVICE
from symtrace.backends.python.entry import Entry
from symtrace.backends.python.replay import Replay, write_replay
from symtrace.backends.python.target import Target
from symtrace.backends.python.writer import STRUCTURAL, Writer
from symtrace.backends.sites import Reason
from symtrace.core import effects
from symtrace.errors import TraceError
from symtrace.ir.program import OBJECT, Node, Program, Value, symbols_in, walk
from symtrace.ir.trees import leaves
from symtrace.recorder import Line
from symtrace.runtime.forks import ForksInTurn
from symtrace.symbolic.expressions import Expr
from symtrace.transforms.functionalize import REACHED, Functional

_NEED_NO_SIZES = frozenset(["sum", "prod", "mean", "any", "all", "astype", "copy", "where"])
_REACHED = "reached"  # the local that has, by name, what each input that was written would hold by now


def array_api_replay(program: Program, adapter: Adapter) -> Replay:
    def claims_in(pure: Program) -> pipeline.Claims:
        on_host = _on_host(pure)
        return lambda node: node in on_host or calls.claims(adapter, node)

    pure, program = pipeline.for_array_api(program, claims_in)
    return write_replay(program, adapter, ArrayApiTarget(pure, program, adapter))


class ArrayApiTarget(Target):
    forks_type = ForksInTurn  # grad mode and JAX's traces belong to the caller's thread
    reason = Reason("The `array_api` backend leaves each call to the arrays' own library.")

    def __init__(self, pure: Functional, program: Program, adapter: Adapter) -> None:
        self._pure, self._program, self._adapter, self._on_host = pure, program, adapter, _on_host(program)
        self._functions = {node: self._function(node) for node in walk(program.nodes)}
        self._needed_sizes = self._find_needed_sizes() if adapter.is_lazy else set()

    def _function(self, node: Node) -> Callable[..., Any] | None:
        name = node.op.name
        if node.op in (*STRUCTURAL, *effects.STORES, effects.MAKE_OBJECT, REACHED) or node.writes:
            return None
        is_outside = node.op.effect or node.op.on_text
        if (is_outside and not node.op.custom) or (node in self._on_host and name not in ON_THE_DEVICE):
            return calls.on_the_host(self._adapter, node)
        return calls.on_the_library(self._adapter, node)

    def _find_needed_sizes(self) -> set[Any]:
        """The run-time sizes that must be known. The others may stay unknown, and their arrays lazy."""
        needed = set(symbols_in(leaves(self._program.result)))
        for node in walk(self._program.nodes):
            needed.update(symbols_in(node.operands()))
            if node.op.ufunc is None and node.op.name not in _NEED_NO_SIZES:
                needed.update(symbols_in(leaves([value.shape for value in node.reads()])))
            for region in node.regions:
                needed.update(symbols_in(leaves([v.shape for v in region.results if type(v) is Value])))
        return needed

    @contextlib.contextmanager
    def around_body(self, w: Writer, entry: Entry) -> Iterator[None]:
        pure, on_host = self._pure, _on_host(self._pure.program)
        wide = next((node for node in walk(pure.program.nodes) if _is_wide(node, on_host)), None)
        inputs = w.operand([path for value, path in self._program.inputs.items() if not value.scalar])
        with (
            w.block(f"with {w.at_border('scope')}({inputs}, {w.refer(wide, 'node')}):"),
            self._keeping_writes_before_an_error(w) if pure.finals else contextlib.nullcontext(),
        ):
            self._write_checks(w)
            yield

    @contextlib.contextmanager
    def _keeping_writes_before_an_error(self, w: Writer) -> Iterator[None]:
        w.line(f"{_REACHED} = {{}}")
        with w.block("try:", scoped=True):
            yield
        with w.block(f"except {w.refer(TraceError)}:"):  # a refusal is not the program's own error
            w.line("raise")
        with w.block("except Exception:"):
            for node in self._program.nodes:
                if node.writes:
                    self._write_store(w, node, f"{_REACHED}[{node.args[0].name!r}]", if_reached=True)
            w.line("raise")

    def _write_store(self, w: Writer, node: Node, contents: str, if_reached: bool) -> None:
        path, name = self._program.inputs[node.args[0]], node.args[0].name
        write = w.refer(partial(_write_back, self._adapter, node, path.label), "write_back")
        call = f"{write}({w.load(path)}, {contents})"
        w.line(f"if {name!r} in {_REACHED}: {call}" if if_reached else call)

    def _write_checks(self, w: Writer) -> None:
        pure, inputs = self._pure, self._program.inputs
        written = {v: line for v, line in pure.written_at.items() if v not in pure.perhaps_written}
        for needs, check in ((written, _check_writable), (pure.contiguous, _check_contiguous)):
            for value, line in needs.items():
                bound = partial(check, self._adapter, inputs[value].label, line)
                w.line(f"{w.refer(bound, check.__name__)}({w.load(inputs[value])})")
        if self._adapter.place.device == "cpu":  # elsewhere no NumPy array is admitted
            for value in inputs:
                if not value.scalar:
                    w.line(f"{value.name} = {w.at_border('snapshot')}({value.name})")

    def function_for(self, node: Node) -> Callable[..., Any] | None:
        return self._functions[node]

    def verifies(self, node: Node) -> bool:
        """No kernel relies on the shapes, and a lazy array may not know its own."""
        return False

    def constant(self, w: Writer, node: Node) -> str:
        constant = w.refer(node.args[0], "constant")
        return constant if node.results.scalar else f"{w.at_border('settle')}({constant}, copy=True)"

    def write_node(self, w: Writer, node: Node) -> None:
        if node.writes:
            array = node.args[0]
            self._write_store(w, node, node.args[2].name, array in self._pure.perhaps_written)
            # What follows takes views of the input, and the snapshot of a NumPy array is now out of date.
            admitted = f"{w.at_border('admit')}({w.load(self._program.inputs[array])})"
            w.line(f"{array.name} = {w.at_border('snapshot')}({admitted})")
        elif node.op is REACHED:
            w.line(f"{_REACHED}[{node.args[0].name!r}] = {node.args[1].name}")
        elif w.journal and node.op.defer is not None:
            later = calls.on_the_host(self._adapter, node, node.op.defer)
            w.line(f"{w.journal}.deferred.append({w.refer(later, 'later')}({w.arguments(node)}))")
        else:
            w.write_statement(node)

    def before_sizes(self, w: Writer, sizes: Mapping[Expr, Any], made: Sequence[Any]) -> None:
        needed = self._needed_sizes.intersection(sizes)
        for value in made:
            if type(value) is Value and not needed.isdisjoint(value.shape):
                w.line(f"{value.name} = {w.at_border('sized')}({value.name})")


def _on_host(program: Program) -> set[Node]:
    """The nodes that read nothing but Python's objects and NumPy's own scalars."""
    nodes, scalars = set(), {value for value in program.inputs if value.scalar}
    for node in walk(program.nodes):
        if all(value in scalars or value.dtype == OBJECT for value in node.reads()):
            nodes.add(node)
            if not node.regions and node.op is not effects.WAIT:
                scalars.update(value for value in node.defines() if type(value) is Value and value.scalar)
    return nodes


def _is_wide(node: Node, on_host: set[Node]) -> bool:
    """Whether the library computes it in double precision."""
    made = [value for value in node.defines() if type(value) is Value]
    return any(v.dtype in (float, complex) and not (v.scalar and node in on_host) for v in made)


def _check_writable(adapter: Adapter, label: str, line: Line, array: Any) -> None:
    try:
        if not isinstance(array, np.ndarray):
            adapter.check_writable(array)
    except Unable as unable:
        raise calls.refusal(adapter, f"write to {label}", line, unable) from None


def _check_contiguous(adapter: Adapter, label: str, line: Line, array: Any) -> None:
    if not adapter.is_contiguous(array):
        why = f"{label} is not contiguous, so whether this is a view or a copy depends on its strides"
        unable = Unable(why, f"Pass a contiguous {label}, or write to a .copy().")
        raise calls.refusal(adapter, "follow a write through a reshape", line, unable)


def _write_back(adapter: Adapter, node: Node, label: str, array: Any, contents: Any) -> None:
    _check_writable(adapter, label, node.line, array)
    with calls.blaming(adapter, node):
        if isinstance(array, np.ndarray):
            array[...] = adapter.read(contents)
        else:
            adapter.write(array, adapter.array(contents))
