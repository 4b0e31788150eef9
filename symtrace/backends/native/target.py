"""The native replay, whose arrays are NumPy's and whose kernels and whole loops are machine code."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from symtrace.backends import pipeline
from symtrace.backends.array_boundary import Border
from symtrace.backends.native.codegen.operators import supports
from symtrace.backends.native.dispatch import compiled, first_call
from symtrace.backends.native.loops.arithmetic import computes
from symtrace.backends.native.loops.running import CompiledLoop, can_store
from symtrace.backends.native.loops.sharing import SharedLoop
from symtrace.backends.native.reasons import MAY_BE_UNDONE, OTHER_LAYOUT, UNFUSED, reason_for
from symtrace.backends.native.routines import routine_for
from symtrace.backends.native.small_calls import MAX_ELEMENTS, SmallBlock, shapes_if_worthwhile
from symtrace.backends.numpy import numpy_replay
from symtrace.backends.python.entry import Entry
from symtrace.backends.python.regimes import Regimes, foreseen
from symtrace.backends.python.replay import Replay, write_replay
from symtrace.backends.python.steps import Device, Steps
from symtrace.backends.python.target import Target
from symtrace.backends.python.writer import Writer
from symtrace.backends.sites import OVERHEAD, Site, as_shown, site_of
from symtrace.ir.op import Raises
from symtrace.ir.program import Node, Program, Value, walk
from symtrace.loops.fusion.rules.products import ProductSizes
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.listing import listing, loop_listing
from symtrace.loops.ir.statements import WholeLoop
from symtrace.loops.ir.transforms import SHORT
from symtrace.loops.schedule import Schedule
from symtrace.runtime import error_modes
from symtrace.runtime.journal import copying_pays

_KEPT_BYTES = 32 << 20
_MOST_BYTES, _SPARE_BYTES, _FEWEST_ROWS, _LEAST_WORK = 1 << 18, 1 << 21, 32, 1 << 19


def native_replay(
    program: Program,
    border: Border | None = None,
    checks_errors: bool = False,
    small_products: Container[ProductSizes] | None = None,
) -> Replay:
    """One that `checks_errors` is for the calls whose floating-point errors count.

    Unless it is told which are the `small_products`, it passes the calls that have any to one that is.
    """
    _keep_freed_memory()
    schedule = pipeline.for_native(program, supports, computes, checks_errors, small_products or ())
    chooses = small_products is None and not checks_errors
    compile = partial(native_replay, program, border, False)
    regimes = Regimes(program, compile, _is_small, _may_join) if chooses else None
    return write_replay(schedule.program, border, NativeTarget(program, schedule, checks_errors, regimes))


def _is_small(rows: int, all_rows: int, columns: int, size: int, most_bytes: int = _MOST_BYTES) -> bool:
    """Kernels take a product from BLAS if its right matrix stays in the cache, or its left has few rows."""
    is_thin = (size <= most_bytes and columns > 1) or rows <= SHORT
    return all_rows >= _FEWEST_ROWS and is_thin and all_rows * size >= _LEAST_WORK


def _may_join(rows: int, all_rows: int, columns: int, size: int) -> bool:
    """They then take larger ones too, since BLAS's threads would go on spinning beside theirs."""
    return _is_small(rows, all_rows, columns, size, _SPARE_BYTES)


@cache
def _keep_freed_memory() -> None:
    """glibc gives freed pages back to the system, and to fault them in again can take as long as a call.

    It keeps up to twice the largest block that has been freed, so this frees one that was never touched.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(libc.malloc(_KEPT_BYTES // 2)))


class Cpu(Device):
    def empty(self, w: Writer, shape: str, dtype: str) -> str:
        return f"{w.refer(np.empty)}({shape}, {dtype})"

    def strided(self, w: Writer, shape: str, dtype: str, strides: str) -> str:
        return f"{w.refer(np.ndarray)}({shape}, {dtype}, None, 0, {strides})"

    def write_to_scalar(self, w: Writer, value: Value) -> None:
        w.line(f"{value.name} = {value.name}[()]")

    def launcher(self, w: Writer, kernel: Kernel, name: str) -> Callable[..., None]:
        shared = w.namespace[f"{name}_variants"] = compiled(kernel)
        return first_call(shared, w.namespace, name)

    def kernel_text(self, kernel: Kernel, name: str) -> str:
        return listing(kernel, name)


class NativeTarget(Target):
    """The replays that it hands over to start from the `traced` program, which still has its dead work."""

    def __init__(
        self, traced: Program, schedule: Schedule, checks_errors: bool, regimes: Regimes | None
    ) -> None:
        self._traced, self._regimes = traced, regimes
        self.successor = regimes.at_traced_sizes if regimes else None
        self._schedule, self._checks_errors, self._steps = schedule, checks_errors, Steps(schedule, Cpu())
        self._loops: dict[str, WholeLoop] = {}

    @contextlib.contextmanager
    def around_body(self, w: Writer, entry: Entry) -> Iterator[None]:
        program = self._traced
        unfused = partial(numpy_replay, program, entry.border, UNFUSED)
        if self._checks_errors:
            entry.hand_over_if(w, f"{w.refer(error_modes.reporting)}().underflow", unfused, "unfused")
        else:
            checking = partial(native_replay, program, entry.border, checks_errors=True)
            entry.hand_over_if(w, error_modes.must_report(w.refer), checking, "checking")
        if self._regimes is not None:
            self._regimes.write_choice(w, entry.arguments)
        stored = self._steps.stored
        checks = [f"({v.name}.flags.carray or {w.refer(can_store)}({v.name}))" for v in stored]
        if any(_may_skip_scipy(node) for node in walk(program.nodes)):
            checks.append(f"{w.refer(error_modes.scipy_is_quiet)}()")
        self._steps.write_prologue(w, entry, checks, unfused)
        yield

    def write_block(self, w: Writer, nodes: Sequence[Node], needed_later: Collection[Value]) -> None:
        program = self._schedule.program
        is_last = (
            bool(nodes) and nodes[-1] is program.nodes[-1] and not w.journal and w.outside.border is None
        )
        if not is_last or (shapes := shapes_if_worthwhile(nodes, program)) is None:
            return self._steps.write_block(w, nodes, needed_later)
        block = SmallBlock(self._schedule, nodes, w.before_effects)
        sizes = (" * ".join(map(w.operand, shape)) for shape in shapes)
        is_small = foreseen(w, "is_small", lambda: f"{' + '.join(sizes) or 0} <= {MAX_ELEMENTS}")
        name, done = w.refer(block, "small"), w.assign("done", "None")
        block.publish = partial(w.namespace.__setitem__, name)
        w.before_timing.append(block.withdraw)
        names = ", ".join(map(w.local, block.results))
        with w.block(f"if {is_small}:", scoped=True):
            w.line(f"{done} = {name}({', '.join(map(w.operand, block.inputs))})")
            w.user_lines[len(w.lines)] = None
        with w.block(f"if {done} is None:", scoped=True):
            self._steps.write_block(w, nodes, needed_later)
        if names:
            w.line(f"else: [{names}] = {done}")

    def function_for(self, node: Node) -> Callable[..., Any] | None:
        routine = None if self._checks_errors else routine_for(node, node in self._schedule.exact)
        return routine or super().function_for(node)

    def site_of(self, node: Node) -> Site:
        is_whole = node in self._schedule.whole_loops
        return OVERHEAD if is_whole else site_of(node, reason_for(node, self._schedule))

    def write_node(self, w: Writer, node: Node) -> None:
        loop = self._schedule.whole_loops.get(node)
        if loop is None:
            return self._steps.write_node(w, node)
        if w.journal and any(one not in w.before_effects for one in loop.effects):
            with w.at(site_of(node, MAY_BE_UNDONE)):
                return self._steps.write_node(w, node)
        checks = [
            f"({v.name}.flags.c_contiguous or {w.refer(is_in_c_order)}({v.name}))" for v in loop.c_ordered
        ]
        if loop.may_mark_in_vain:
            checks.append(f"{w.refer(copying_pays)}{w.operand(([*loop.masks], *node.args[:3]))}")
        if not checks:
            return self._write_whole(w, node, loop)
        for variable in node.defines():
            w.local(variable)
        with w.block(f"if {' and '.join(checks)}:", scoped=True):
            self._write_whole(w, node, loop)
        with w.block("else:", scoped=True), w.seldom(), w.at(site_of(node, OTHER_LAYOUT)):
            self._steps.write_node(w, node)

    def _write_whole(self, w: Writer, node: Node, loop: WholeLoop) -> None:
        for array, mask in loop.masks.items():
            w.line(f"{mask.name} = {w.journal}.mask({array.name})")
        may_give_up = set(walk([loop.control.node])) if w.journal else w.before_effects
        self._loops[name := w.fresh("loop")] = loop
        runner = CompiledLoop(loop, name, may_give_up, partial(w.namespace.__setitem__, name))
        w.namespace[name] = runner.dispatch
        w.before_timing.append(runner.withdraw)
        ends = {} if loop.sharing is None else dict(zip(loop.control.node.args[:2], node.args, strict=False))
        inputs = ", ".join(w.operand(ends.get(one, one)) for one in loop.inputs if one is not loop.sharing)
        call = f"{w.refer(SharedLoop(loop), 'shared')}({name}, {inputs})" if ends else f"{name}({inputs})"
        with w.at(runner.sites[loop.control]):
            w.line(f"[{', '.join(map(w.local, node.results))}] = {call}" if node.results else call)
        w.sites |= dict.fromkeys(as_shown(runner.sites.items()))
        w.user_lines[len(w.lines)] = None  # The loop names the line inside it that raised.
        w.bind_sizes(node)

    def listings(self) -> list[str]:
        return [*self._steps.listings(), *(loop_listing(loop, name) for name, loop in self._loops.items())]


def _may_skip_scipy(node: Node) -> bool:
    """Whether it is a special function that may be fused, or dropped as dead or repeated."""
    return node.op.name.startswith("scipy.special.") and node.raises is not Raises.BY_DATA


def is_in_c_order(array: np.ndarray[Any, Any]) -> bool:
    """Whether each axis steps over all the later ones, with gaps or without."""
    reach = array.itemsize
    for stride, size in zip(array.strides[::-1], array.shape[::-1], strict=True):
        if size > 1 and abs(stride) < reach:
            return False
        reach += abs(stride) * (size - 1)
    return True
