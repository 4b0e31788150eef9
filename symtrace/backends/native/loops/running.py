"""Runs a whole loop: compiles it for the layouts of its arrays, starts it, and answers its messages."""

from __future__ import annotations

import contextvars
import ctypes
import logging
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from symtrace.backends.native.codegen.alarms import SOUNDED
from symtrace.backends.native.codegen.task import ALARM
from symtrace.backends.native.dispatch import CompiledKernel, compiled
from symtrace.backends.native.llvm.engine import compile_module, make_builtin
from symtrace.backends.native.loops import frame
from symtrace.backends.native.loops.emitter import render
from symtrace.backends.native.loops.entry import flag_for
from symtrace.backends.native.loops.messages import AT_START, Exit
from symtrace.backends.native.loops.reading import SLOT_BYTES, Description, NDArray, Reader, kept
from symtrace.backends.native.loops.resuming import resumer
from symtrace.backends.native.loops.timing import COUNTERS
from symtrace.backends.native.loops.variants import Variant, has_narrow_rows, row_axes, sizes_in_kernels
from symtrace.backends.python.steps import holds_no_byte_twice
from symtrace.backends.sites import Runner, sites_in
from symtrace.ir.program import Node
from symtrace.loops.fusion.checking import errors_to_watch
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.layouts import layout_of
from symtrace.loops.ir.statements import MachineStep, WholeLoop
from symtrace.runtime.forks import stop_if_abandoned
from symtrace.runtime.stopwatch import Counters, Stopwatch, one_off, running, uncharged

_log = logging.getLogger("symtrace")

_MAX_AMBITIOUS = 4
MAX_VARIANTS = 8
"""Later layouts share one more, which assumes nothing."""

_MAX_BORROWED = 64


class CompiledLoop:
    """`dispatch` takes the loop's inputs, and returns its results.

    `publish` is given machine code to call in its place, which passes on the calls that do not suit it.
    """

    runner = Runner.LOOP

    def __init__(
        self, loop: WholeLoop, name: str, may_give_up: Collection[Node], publish: Callable[[Any], None]
    ) -> None:
        self.loop, self.may_give_up, self._publish = loop, may_give_up, publish
        self.sites = dict(sites_in(loop.control, self.runner, name))
        self._stored = [loop.values.index(value) for value in loop.stored]
        self._sizes = sizes_in_kernels(loop)
        self.variants: dict[Variant, Callable[..., Any]] = {}
        self._timed: dict[Variant, _Compiled] = {}
        self._resumers: dict[Exit, Callable[..., Sequence[Any]]] = {}

    def withdraw(self) -> None:
        """Has the next call come to `dispatch`, which sees whether it is being profiled."""
        self._publish(self.dispatch)

    @uncharged
    def dispatch(self, *inputs: Any) -> Any:
        if (stopwatch := running.get()) is not None and stopwatch.thread == threading.get_ident():
            return self._run_timed(stopwatch, inputs)
        if (variant := self._choose(inputs, self.variants)) is None:
            return self.resume(AT_START, inputs)
        if variant not in self.variants:
            line = self.loop.control.node.line
            _log.debug("compiling the loop at %s, with packed axes %s", line, variant.layouts)
            self.variants[variant] = _Compiled(self, variant).function
        if stopwatch is None and all(
            len(layout) == value.ndim and flag_for(layout)
            for value, layout in zip(self.loop.values, variant.layouts, strict=True)
            if value.ndim
        ):
            self._publish(self.variants[variant])
        return self.variants[variant](*inputs)

    def _choose(self, inputs: Sequence[Any], known: Collection[Variant]) -> Variant | None:
        """None if machine code cannot take these inputs."""
        loop, arrays = self.loop, inputs[: len(self.loop.values)]
        if not all(arrays[place].flags.carray or can_store(arrays[place]) for place in self._stored):
            return None
        pairs = zip(loop.values, arrays, strict=True)
        layouts = tuple(() if value.scalar else layout_of(array) for value, array in pairs)
        lengths = {
            loop.values[place].shape[axis]: arrays[place].shape[axis]
            for place, axis in row_axes(loop, layouts, self._sizes).items()
            if has_narrow_rows(arrays[place].shape[axis], arrays[place].size)
        }
        best = Variant(layouts, tuple(lengths.items()), ambitious=True)
        chosen = best if best in known or len(known) < _MAX_AMBITIOUS else Variant(layouts)
        return chosen if chosen in known or len(known) < MAX_VARIANTS else Variant(((),) * len(layouts))

    def _run_timed(self, stopwatch: Stopwatch, inputs: Sequence[Any]) -> Any:
        """With a variant of its own, which reads the clock between its steps."""
        if (variant := self._choose(inputs, self._timed)) is None:
            return self.resume(AT_START, inputs)
        if variant not in self._timed:
            self._timed[variant] = _Compiled(self, variant, list(self.sites))
        return stopwatch.with_counters(self._timed[variant].counters, self._timed[variant].function, inputs)

    def resume(self, exit: Exit, arguments: Sequence[Any]) -> Any:
        if exit not in self._resumers:
            _log.debug("Python takes over the loop at %s", self.loop.control.node.line)
            self._resumers[exit] = resumer(self.loop, exit, self.may_give_up)
        return self._resumers[exit](*arguments)


class _Compiled:
    @one_off
    def __init__(self, owner: CompiledLoop, variant: Variant, timed: Sequence[MachineStep] = ()) -> None:
        self._owner, table = owner, [self._answer, owner.dispatch, self._resume]
        rendered = render(owner.loop, variant, table, owner.may_give_up, timed)
        self._messages, self._object_slots = rendered.messages, rendered.object_slots
        module = compile_module(rendered.text)
        self.function = make_builtin(module, frame.ENTRY, table)
        if timed:
            slots = (ctypes.c_int64 * (Counters.FIRST + len(timed))).from_address(module.address(COUNTERS))
            self.counters = Counters(slots, [owner.sites[step] for step in timed])
        self._readers = [Reader(message.forms) for message in self._messages]
        self._kernels: dict[int, CompiledKernel] = {}
        self._borrowed: dict[Any, NDArray] = {}  # They own nothing, and their keys say all about them.

    def _answer(self, number: int, address: int) -> Any:
        """`address` is that of the frame. For an exit, the result goes on to `_resume`."""
        if number == frame.POLL:
            return stop_if_abandoned()
        subject, operands = self._messages[number].subject, self._readers[number].read(address)
        if subject is None or isinstance(subject, Exit):
            return subject, kept(operands, address, self._object_slots)
        if len(self._borrowed) > _MAX_BORROWED:
            self._borrowed.clear()
        try:
            for place, operand in enumerate(operands):
                if type(operand) is Description:
                    if (array := self._borrowed.get(operand[1:])) is None:
                        array = self._borrowed[operand[1:]] = operand.borrowed()
                    operands[place] = array
            self._compute(number, subject, operands)
        except FloatingPointError:
            ctypes.c_int64.from_address(address + ALARM * SLOT_BYTES).value = SOUNDED
        finally:  # A traceback would keep them beyond their memory.
            operands.clear()
            array = None
        return None

    def _resume(self, outcome: tuple[Exit | None, list[Any]], inputs: tuple[Any, ...]) -> Any:
        exit, operands = outcome
        return operands if exit is None else self._owner.resume(exit, [*inputs, *operands])

    def _compute(self, number: int, work: Kernel | Node, operands: list[Any]) -> None:
        if isinstance(work, Node):
            # In a context of its own, where Ctrl-C cannot leave NumPy's error modes changed.
            contextvars.copy_context().run(_multiply, work, operands, self._owner.loop.watched or frozenset())
        else:
            if number not in self._kernels:
                self._kernels[number] = compiled(work)
            self._kernels[number].entry(operands)(*operands)


def _multiply(node: Node, operands: list[Any], watched: frozenset[str]) -> None:
    raising: dict[str, Any] = dict.fromkeys(watched.intersection(errors_to_watch(node) or ()), "raise")
    with np.errstate(all="ignore", **raising):
        (np.dot if node.op.name == "dot" else np.matmul)(*operands)


def can_store(array: NDArray) -> bool:
    return array.flags.writeable and holds_no_byte_twice(array)
