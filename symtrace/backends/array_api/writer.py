"""Writes the replay of a program whose writes have become pure updates."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.array_api import calls
from symtrace.backends.array_api.adapters.standard import Adapter, Unable
from symtrace.backends.array_api.lowerings.creation import ON_THE_DEVICE
from symtrace.backends.forks import ForksInTurn
from symtrace.backends.replay import ReplayWriter
from symtrace.errors import TraceError
from symtrace.ir.program import OBJECT, Node, Program, Value, symbols_in, walk
from symtrace.ir.trees import leaves
from symtrace.passes.decomposition import decompose
from symtrace.passes.purity import REACHED, purify
from symtrace.primitives import effects
from symtrace.recorder import Line

_WRITTEN_BY_THE_BASE = "scalar guard no_error constant cond while_loop fori_loop fork wait make_object"
_NEED_NO_SIZES = frozenset(["sum", "prod", "mean", "any", "all", "astype", "copy", "where"])


class ArrayApiWriter(ReplayWriter):
    forks_type = ForksInTurn  # grad mode and JAX's traces belong to the caller's thread

    def __init__(self, program: Program, adapter: Adapter) -> None:
        self.pure = purify(program, write_back=True)
        program, on_host = self.pure.program, _on_host(self.pure.program)
        self.wide = next((node for node in walk(program.nodes) if _is_wide(node, on_host)), None)
        # JAX may have no doubles by the time that it derives gradients.
        program = decompose(program, lambda n: n in on_host or calls.claims(adapter, n), has_doubles=False)
        super().__init__(program, adapter)
        self.adapter, self.on_host = adapter, _on_host(program)
        self.reached = self.fresh("reached")  # by name, what each input that was written would hold by now
        self.functions = {node: self.function_for(node) for node in walk(self.program.nodes)}
        self.needed_sizes = self.find_needed_sizes() if adapter.is_lazy else set()

    def function_for(self, node: Node) -> Callable[..., Any] | None:
        name = node.op.name
        if name in _WRITTEN_BY_THE_BASE.split() or node.op in (*effects.STORES, REACHED) or node.writes:
            return None
        is_outside = node.op.effect or node.op.on_text
        if (is_outside and not node.op.custom) or (node in self.on_host and name not in ON_THE_DEVICE):
            return calls.on_the_host(self.adapter, node)
        return calls.on_the_library(self.adapter, node)

    def find_needed_sizes(self) -> set[Any]:
        """The run-time sizes that must be known. The others may stay unknown, and their arrays lazy."""
        needed = set(symbols_in(leaves(self.program.result)))
        for node in walk(self.program.nodes):
            needed.update(symbols_in(node.operands()))
            if node.op.ufunc is None and node.op.name not in _NEED_NO_SIZES:
                needed.update(symbols_in(leaves([value.shape for value in node.reads()])))
            for region in node.regions:
                needed.update(symbols_in(leaves([v.shape for v in region.results if type(v) is Value])))
        return needed

    @contextlib.contextmanager
    def around_body(self) -> Iterator[None]:
        inputs = self.operand(
            [self.program.inputs[value] for value in self.program.inputs if not value.scalar]
        )
        with (
            self.block(f"with {self.at_border('scope')}({inputs}, {self.refer(self.wide, 'node')}):"),
            self._keeping_writes_before_an_error() if self.pure.finals else contextlib.nullcontext(),
        ):
            yield

    @contextlib.contextmanager
    def _keeping_writes_before_an_error(self) -> Iterator[None]:
        self.line(f"{self.reached} = {{}}")
        with self.block("try:", scoped=True):
            yield
        with self.block(f"except {self.refer(TraceError)}:"):  # a refusal is not the program's own error
            self.line("raise")
        with self.block("except Exception:"):
            for node in self.program.nodes:
                if node.writes:
                    self._write_store(node, f"{self.reached}[{node.args[0].name!r}]", if_reached=True)
            self.line("raise")

    def _write_store(self, node: Node, contents: str, if_reached: bool) -> None:
        path, name = self.program.inputs[node.args[0]], node.args[0].name
        write = self.refer(partial(_write_back, self.adapter, node, path.label), "write_back")
        call = f"{write}({self.load(path)}, {contents})"
        self.line(f"if {name!r} in {self.reached}: {call}" if if_reached else call)

    def write_start(self) -> None:
        inputs = self.program.inputs
        written = {v: line for v, line in self.pure.written_at.items() if v not in self.pure.perhaps_written}
        for needs, check in ((written, _check_writable), (self.pure.contiguous, _check_contiguous)):
            for value, line in needs.items():
                bound = partial(check, self.adapter, inputs[value].label, line)
                self.line(f"{self.refer(bound, check.__name__)}({self.load(inputs[value])})")
        if self.adapter.place.device == "cpu":  # elsewhere no NumPy array is admitted
            for value in inputs:
                if not value.scalar:
                    self.line(f"{value.name} = {self.at_border('snapshot')}({value.name})")

    def reference(self, node: Node) -> Callable[..., Any] | None:
        return self.functions[node]

    def constant(self, node: Node) -> str:
        constant = self.refer(node.args[0], "constant")
        return constant if node.results.scalar else f"{self.at_border('settle')}({constant}, copy=True)"

    def _write_call(self, node: Node) -> None:
        if node.writes:
            target = node.args[0]
            self._write_store(node, node.args[2].name, target in self.pure.perhaps_written)
            # What follows takes views of the input, and the snapshot of a NumPy array is now out of date.
            admitted = f"{self.at_border('admit')}({self.load(self.program.inputs[target])})"
            return self.line(f"{target.name} = {self.at_border('snapshot')}({admitted})")
        if node.op is REACHED:
            return self.line(f"{self.reached}[{node.args[0].name!r}] = {node.args[1].name}")
        if self.journal and node.op.defer is not None:
            later = calls.on_the_host(self.adapter, node, node.op.defer)
            return self.line(
                f"{self.journal}.deferred.append({self.refer(later, 'later')}({self._arguments(node)}))"
            )
        return super()._write_call(node)

    def _unpack(self, node: Node, code: str) -> None:
        super()._unpack(node, code)
        needed = self.needed_sizes.intersection(node.sizes)
        for value in node.defines():  # Those that share a size with the one that binds it.
            if type(value) is Value and not needed.isdisjoint(value.shape):
                self.line(f"{value.name} = {self.at_border('sized')}({value.name})")

    def _bind_sizes(self, sizes: Any) -> None:
        for symbol, (value, _) in sizes.items():
            if symbol in self.needed_sizes:
                self.line(f"{value.name} = {self.at_border('sized')}({value.name})")
        super()._bind_sizes(sizes)

    def _verify_results(self, node: Node) -> None:
        """No kernel relies on these shapes, and a lazy array may not know its own."""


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
