"""The CUDA replay: fused kernels, and CuPy for the nodes that do not fuse.

Each array Value is a `cupy.ndarray` of exactly its dtype and shape. A scalar Value is a NumPy scalar, or a
0-d `cupy.ndarray` that shares its memory with nothing. Work is queued on CuPy's current device and stream.
"""

import contextlib
import logging
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from functools import cache, partial
from typing import Any

import cupy
import numpy as np

from symtrace.backends import pipeline
from symtrace.backends.array_boundary import Crossing
from symtrace.backends.cuda import calls
from symtrace.backends.cuda.array_boundary import CupyBorder, HostBorder
from symtrace.backends.cuda.calls.shortcuts import shortcut
from symtrace.backends.cuda.calls.table import claims
from symtrace.backends.cuda.gpu import Gpu
from symtrace.backends.cuda.host_staging import Visit
from symtrace.backends.cuda.kernels.operators import supports
from symtrace.backends.cuda.transfers import Constant, download_scalar, upload
from symtrace.backends.numpy import numpy_replay
from symtrace.backends.python.entry import Entry
from symtrace.backends.python.regimes import Regimes
from symtrace.backends.python.replay import Replay, write_replay
from symtrace.backends.python.steps import Steps, holds_no_byte_twice
from symtrace.backends.python.target import Target
from symtrace.backends.python.writer import Writer
from symtrace.backends.sites import Reason
from symtrace.core import effects
from symtrace.errors import SymtraceError
from symtrace.ir.program import Node, Program, Value, walk
from symtrace.ir.trees import leaves
from symtrace.loops.fusion.rules.products import ProductSizes
from symtrace.recorder import Line
from symtrace.runtime import error_modes
from symtrace.runtime.forks import Forks

_log = logging.getLogger("symtrace")

_TINY_BYTES = 512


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


def cuda_replay(
    program: Program, border: CupyBorder, fuses: bool = True, tiny: Container[ProductSizes] | None = None
) -> Replay:
    """Unless it is told which products are `tiny`, it passes the calls that have any to one that is."""
    for node in walk(program.nodes):
        calls.check_dtypes(node)
        calls.check_overlap(node)
    lowered, pieces, schedule = pipeline.for_cuda(program, claims, supports if fuses else None, tiny or ())
    compile = partial(cuda_replay, program, border, fuses)
    regimes = Regimes(program, compile, _is_tiny, _is_tiny) if fuses and tiny is None else None
    steps = Steps(schedule, Gpu()) if schedule else None
    return write_replay(lowered, border, CudaTarget(program, border, pieces, steps, regimes))


def _is_tiny(rows: int, all_rows: int, columns: int, size: int) -> bool:
    """cuBLAS gives a whole tile of threads to each matrix of a batch, however small."""
    return size <= _TINY_BYTES


class CudaTarget(Target):
    forks_type = _DeviceForks
    reason = Reason("It does not fuse on a GPU.")
    synchronize = staticmethod(lambda: cupy.cuda.get_current_stream().synchronize())

    def __init__(
        self,
        traced: Program,
        border: CupyBorder,
        pieces: dict[Node, list[Node]],
        steps: Steps | None,
        regimes: Regimes | None,
    ) -> None:
        self._traced, self._border, self._pieces, self._steps = traced, border, pieces, steps
        self._regimes, self.successor = regimes, regimes.at_traced_sizes if regimes else None
        self._downloading = False  # whether Values are written as NumPy's
        self._constants: dict[int, Constant] = {}
        self._inputs: Collection[Value] = ()

    # Around the nodes.

    @contextlib.contextmanager
    def around_body(self, w: Writer, entry: Entry) -> Iterator[None]:
        self._inputs = paths = entry.program.inputs
        arrays = [value for value in paths if not value.scalar]
        made = [value for value in arrays if paths[value].step == "call"]  # of the caller's lists
        given = [value for value in arrays if value not in made]
        written = [value for value in given if not entry.written.isdisjoint(value.buffers)]
        self._write_error_modes(w, entry)
        if self._regimes is not None:
            self._regimes.write_choice(w, entry.arguments)
        with contextlib.ExitStack() as blocks:
            for surrounding in self._border.surroundings():
                blocks.enter_context(w.block(f"with {w.refer(surrounding, 'surrounding')}():"))
            for value in made:
                w.line(f"{value.name} = {w.refer(upload)}({value.name})")
            visit = self._border.copies_in and self._write_visit(w, entry, given, written)
            if self._steps is not None:
                stored = self._steps.stored
                checks = [
                    f"({v.name}.flags.c_contiguous or {w.refer(holds_no_byte_twice)}({v.name}))"
                    for v in stored
                ]
                self._steps.write_prologue(
                    w, entry, checks, partial(cuda_replay, self._traced, self._border, False)
                )
            if visit:  # Writes are copied back only from here on, since the prologue may hand the call on.
                blocks.enter_context(w.block(f"with {visit}:"))
            yield

    def _write_error_modes(self, w: Writer, entry: Entry) -> None:
        """A GPU reports no floating-point errors, so it cannot raise on one, log it or call back."""
        program = self._traced
        strict = [
            node.line
            for node in walk(program.nodes)
            if set((node.errstate or {}).values()) - {"ignore", "warn", None}
        ]
        if strict and not isinstance(self._border, HostBorder):
            raise _cannot_watch_errors(strict[0])
        condition = error_modes.must_report(w.refer)
        if not isinstance(self._border, HostBorder):  # Its own library gives no warnings either.
            condition += f" and {w.refer(error_modes.reporting)}().beyond_warnings"
        with w.block("if True:" if strict else f"if {condition}:"):
            if isinstance(self._border, HostBorder):
                w.line(f"return {w.refer(_on_numpy(program), 'numpy_backend')}()({entry.arguments})")
            else:
                w.line(f"raise {w.refer(_cannot_watch_errors)}({w.refer(program.line)})")

    def _write_visit(self, w: Writer, entry: Entry, given: list[Value], written: list[Value]) -> str:
        names = f"[{', '.join(value.name for value in given)}]"
        places = [place for place, value in enumerate(given) if value in written]
        stores = any(node.op in (*effects.STORES, effects.MAKE_OBJECT) for node in walk(entry.program.nodes))
        visit = w.assign("visit", f"{w.refer(Visit)}({names}, {places}, {stores})")
        w.line(f"{names} = {visit}.arrays")
        if entry.crossing:
            way_out = visit if isinstance(self._border, HostBorder) else w.refer(self._border, "border")
            pairs = (f"({value.name}, {w.load(entry.program.inputs[value])})" for value in given)
            w.line(f"{entry.crossing} = {w.refer(Crossing)}({', '.join([way_out, *pairs])})")
        return visit

    # The nodes.

    def write_block(self, w: Writer, nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        if self._steps is None:
            return w.write_in_order(nodes, needed_later)
        self._steps.write_block(w, nodes, needed_later)

    def write_node(self, w: Writer, node: Node) -> None:
        if node in self._pieces:
            w.write_in_order(self._pieces[node], leaves(node.results))
        elif (code := shortcut(node, w.operand, w.refer)) is not None:
            w.unpack(node, code)
        else:
            self._downloading = calls.reads_on_host(node)
            self._steps.write_node(w, node) if self._steps else w.write_statement(node)
            self._downloading = False

    def function_for(self, node: Node) -> Callable[..., Any] | None:
        return calls.lower(node)

    def verifies(self, node: Node) -> bool:
        return True

    def constant(self, w: Writer, node: Node) -> str:
        if node.results.scalar:
            return super().constant(w, node)
        constant = self._constants.setdefault(id(node.args[0]), Constant(node.args[0]))
        copy = "" if node.results.buffers[0] in w.private else ".copy('K')"
        return f"{w.refer(constant, 'constant')}(){copy}"

    def value(self, w: Writer, value: Value, code: str) -> str:
        leaves_for_host = w.is_releasing and isinstance(self._border, HostBorder)
        if value.scalar and (self._downloading or leaves_for_host):
            return f"{w.refer(download_scalar)}({value.name})"
        if self._downloading:
            return f"{value.name}.get(order='A')"
        is_own = leaves_for_host and value.read_only and value not in self._inputs
        return f"{w.refer(_read_only)}({code})" if is_own else code

    def listings(self) -> list[str]:
        return [] if self._steps is None else self._steps.listings()


def _read_only(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    array.flags.writeable = False
    return array


def _on_numpy(program: Program) -> Callable[[], Callable[..., Any]]:
    @cache
    def compiled() -> Callable[..., Any]:
        _log.warning("%s runs on the numpy backend while np.errstate asks for what a GPU lacks", program.name)
        return numpy_replay(program).function

    return compiled


def _cannot_watch_errors(line: Line) -> SymtraceError:
    return SymtraceError(
        "np.errstate asks to raise, log or call back on a floating-point error, and a GPU reports none.\n"
        f"  at {line.quoted()}\n"
        'Use the modes "ignore" or "warn" and test the results with np.isfinite, or pass NumPy arrays.'
    )
