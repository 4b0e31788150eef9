"""Writes a replay that runs every node by CuPy.

Each array Value is a `cupy.ndarray` of exactly its dtype and shape. A scalar Value is a NumPy scalar, or a
0-d `cupy.ndarray` that shares its memory with nothing. Work is queued on CuPy's current device and stream.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import cupy
import numpy as np

from symtrace.backends import error_modes
from symtrace.backends.borders import Crossing
from symtrace.backends.cuda import calls
from symtrace.backends.cuda.borders import CupyBorder, HostBorder
from symtrace.backends.cuda.calls.shortcuts import shortcut
from symtrace.backends.cuda.calls.table import claims
from symtrace.backends.cuda.transfers import Constant, download_scalar, upload
from symtrace.backends.cuda.visits import Visit
from symtrace.backends.forks import Forks
from symtrace.backends.replay import ReplayWriter
from symtrace.backends.statements import StatementWriter
from symtrace.errors import SymtraceError
from symtrace.ir.program import OBJECT, Node, Program, Value, walk
from symtrace.ir.trees import leaves
from symtrace.passes.decomposition import expansions
from symtrace.primitives import effects
from symtrace.recorder import Line

_log = logging.getLogger("symtrace")


class _DeviceForks(Forks):
    """CuPy keeps the device, the stream and the allocator for each thread."""

    def start(self, function: Callable[[], Any]) -> Any:
        cuda = cupy.cuda
        device, stream, allocator = cuda.runtime.getDevice(), cuda.get_current_stream(), cuda.get_allocator()

        def run() -> Any:
            cuda.runtime.setDevice(device)  # which also gives the thread its CUDA context
            with stream, cuda.using_allocator(allocator):
                return function()

        return super().start(run)


class CupyWriter(ReplayWriter):
    border: CupyBorder
    forks_type = _DeviceForks

    def __init__(self, program: Program, border: CupyBorder) -> None:
        super().__init__(program, border)
        self._downloading = False  # whether `operand` writes Values as NumPy's
        self._visit: str | None = None
        self._constants: dict[int, Constant] = {}
        self._arrays = [value for value in program.inputs if not value.scalar]
        for node in walk(program.nodes):
            calls.check_dtypes(node)
        self._pieces = expansions(self.program, claims)

    # Around the nodes.

    @contextlib.contextmanager
    def around_body(self) -> Iterator[None]:
        paths = self.program.inputs
        made = [value for value in self._arrays if paths[value].step == "call"]  # of the caller's lists
        given = [value for value in self._arrays if value not in made]
        written = [value for value in given if not self.written.isdisjoint(value.buffers)]
        self._write_error_modes()
        with contextlib.ExitStack() as blocks:
            for surrounding in self.border.surroundings():
                blocks.enter_context(self.block(f"with {self.refer(surrounding, 'surrounding')}():"))
            for value in made:
                self.line(f"{value.name} = {self.refer(upload)}({value.name})")
            if self.border.copies_in:
                self._write_visit(given, written)
            yield

    def _write_error_modes(self) -> None:
        """A GPU reports no floating-point errors, so it cannot raise on one, log it or call back."""
        program = self.program
        strict = [
            node.line
            for node in walk(program.nodes)
            if set((node.errstate or {}).values()) - {"ignore", "warn", None}
        ]
        if strict and not isinstance(self.border, HostBorder):
            raise _cannot_watch_errors(strict[0])
        condition = error_modes.must_report(self)
        if not isinstance(self.border, HostBorder):  # Its own library gives no warnings either.
            condition += f" and {self.refer(error_modes.reporting)}().beyond_warnings"
        with self.block("if True:" if strict else f"if {condition}:"):
            if isinstance(self.border, HostBorder):
                self.line(f"return {self.refer(_on_numpy(program), 'numpy_backend')}()({self.arguments})")
            else:
                self.line(f"raise {self.refer(_cannot_watch_errors)}({self.refer(program.line)})")

    def _write_visit(self, given: list[Value], written: list[Value]) -> None:
        names = f"[{', '.join(value.name for value in given)}]"
        places = [place for place, value in enumerate(given) if value in written]
        stores = any(node.op in (*effects.STORES, effects.MAKE_OBJECT) for node in walk(self.program.nodes))
        self._visit = visit = self.assign("visit", f"{self.refer(Visit)}({names}, {places}, {stores})")
        self.line(f"{names} = {visit}.arrays")
        if self._crossing:
            way_out = visit if isinstance(self.border, HostBorder) else self.refer(self.border, "border")
            pairs = (f"({value.name}, {self.load(self.program.inputs[value])})" for value in given)
            self.line(f"{self._crossing} = {self.refer(Crossing)}({', '.join([way_out, *pairs])})")

    def _write_body(self) -> None:
        """Writes are copied back only from here on: `write_start` may hand the call to another replay."""
        with self.block(f"with {self._visit}:") if self._visit else contextlib.nullcontext():
            super()._write_body()

    # The nodes.

    def constant(self, node: Node) -> str:
        if node.results.scalar:
            return super().constant(node)
        constant = self._constants.setdefault(id(node.args[0]), Constant(node.args[0]))
        copy = "" if node.results.buffers[0] in self.private else ".copy('K')"
        return f"{self.refer(constant, 'constant')}(){copy}"

    def reference(self, node: Node) -> Callable[..., Any] | None:
        return calls.lower(node)

    def _write_call(self, node: Node) -> None:
        if node in self._pieces:
            return StatementWriter.write_nodes(self, self._pieces[node], leaves(node.results))
        if (code := shortcut(node, self.operand, self.refer)) is not None:
            return self._unpack(node, code)
        self._downloading = calls.reads_on_host(node)
        super()._write_call(node)
        self._downloading = False
        if not node.details.verify:
            self._verify_results(node)

    def operand(self, tree: Any) -> str:
        if type(tree) is not Value or tree.dtype == OBJECT:
            return super().operand(tree)
        leaves_for_host = self._releasing and isinstance(self.border, HostBorder)
        if tree.scalar and (self._downloading or leaves_for_host):
            return f"{self.refer(download_scalar)}({tree.name})"
        if self._downloading:
            return f"{tree.name}.get(order='A')"
        if leaves_for_host and tree.read_only and tree not in self.program.inputs:
            return f"{self.refer(_read_only)}({super().operand(tree)})"
        return super().operand(tree)


def _read_only(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    array.flags.writeable = False
    return array


def _on_numpy(program: Program) -> Callable[[], Callable[..., Any]]:
    @cache
    def compiled() -> Callable[..., Any]:
        _log.warning("%s runs on the numpy backend while np.errstate asks for what a GPU lacks", program.name)
        return ReplayWriter(program).finish().function

    return compiled


def _cannot_watch_errors(line: Line) -> SymtraceError:
    return SymtraceError(
        "np.errstate asks to raise, log or call back on a floating-point error, and a GPU reports none.\n"
        f"  at {line.quoted()}\n"
        'Use the modes "ignore" or "warn" and test the results with np.isfinite, or pass NumPy arrays.'
    )
