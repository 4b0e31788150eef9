"""Runs a whole loop: compiles it for the layouts of its arrays, starts it, and answers its messages."""

from __future__ import annotations

import contextvars
import logging
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from symtrace.backends.native.codegen.alarms import SOUNDED
from symtrace.backends.native.codegen.task import ALARM
from symtrace.backends.native.dispatch import CompiledKernel, compiled
from symtrace.backends.native.llvm.engine import compile_module, make_builtin
from symtrace.backends.native.loops import frame
from symtrace.backends.native.loops.emitter import render
from symtrace.backends.native.loops.messages import AT_START, Exit
from symtrace.backends.native.loops.reading import SLOT_BYTES, Description, NDArray, Reader, kept
from symtrace.backends.native.loops.resuming import printer, resumer
from symtrace.backends.python.steps import holds_no_byte_twice
from symtrace.ir.program import Node
from symtrace.loops.fusion.checking import errors_to_watch
from symtrace.loops.ir.kernel import Kernel
from symtrace.loops.ir.layouts import Layout, layout_of
from symtrace.loops.ir.statements import Print, WholeLoop
from symtrace.runtime.forks import stop_if_abandoned
from symtrace.symbolic.expressions import type_of

_log = logging.getLogger("symtrace")

MAX_VARIANTS = 6
"""Later layouts share one more, which assumes nothing."""

_MAX_BORROWED = 64


class CompiledLoop:
    """Call it with the loop's values and symbols. It returns the loop's results."""

    def __init__(self, loop: WholeLoop) -> None:
        self._loop = loop
        self._constants = tuple(loop.constants.values())
        self._stored = [loop.values.index(value) for value in loop.stored]
        self.variants: dict[tuple[Layout, ...], _Variant] = {}
        self._resumers: dict[Exit, Callable[..., Sequence[Any]]] = {}

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        count = len(self._loop.values)
        arrays = arguments[:count] + self._constants
        for place in self._stored:
            if not (arrays[place].flags.carray or can_store(arrays[place])):
                return self._resume(AT_START, arguments)
        layouts = tuple(map(layout_of, arrays))
        variant = self.variants.get(layouts) or self._variant_for(layouts)
        exit, operands = variant.run(arrays, arguments[count:])
        return operands if exit is None else self._resume(exit, [*arguments, *operands])

    def _resume(self, exit: Exit, arguments: Sequence[Any]) -> Sequence[Any]:
        if exit not in self._resumers:
            _log.debug("Python takes over the loop at %s", self._loop.control.node.line)
            self._resumers[exit] = resumer(self._loop, exit)
        return self._resumers[exit](*arguments)

    def _variant_for(self, layouts: tuple[Layout, ...]) -> _Variant:
        if len(self.variants) >= MAX_VARIANTS:
            layouts = ((),) * len(layouts)
        if layouts not in self.variants:
            _log.debug("compiling the loop at %s, with packed axes %s", self._loop.control.node.line, layouts)
            self.variants[layouts] = _Variant(self._loop, layouts)
        return self.variants[layouts]


class _Variant:
    def __init__(self, loop: WholeLoop, layouts: tuple[Layout, ...]) -> None:
        text, self._messages, slots, outbox_slots = render(loop, layouts)
        self._function = make_builtin(compile_module(text), frame.ENTRY)
        self._start = outbox_slots * SLOT_BYTES
        self._size = self._start + slots * SLOT_BYTES
        self._readers = [Reader(message.forms, self._start) for message in self._messages]
        numbers = "".join("d" if type_of(symbol) is float else "q" for symbol in loop.symbols)
        self._inputs = struct.Struct(f"={1 + len(layouts)}Q{numbers}")
        self._kernels: dict[int, CompiledKernel] = {}
        self._printers: dict[Print, Callable[..., None]] = {}
        self._watched = loop.watched or frozenset()

    def run(self, arrays: Sequence[Any], numbers: Sequence[Any]) -> tuple[Any, list[Any]]:
        """The exit that the loop took, or None if it ended; and the operands of that."""
        memory = bytearray(self._size)
        borrowed: dict[Any, NDArray] = {}
        callback = partial(self._answer, memory, arrays, borrowed)
        try:
            place = self._start + frame.CALLBACK * SLOT_BYTES
            self._inputs.pack_into(memory, place, id(callback), *map(id, arrays), *numbers)
        except struct.error:  # An int needs more than 64 bits.
            return AT_START, []
        try:
            return self._function(memory)  # type: ignore[no-any-return]
        finally:
            borrowed.clear()  # A traceback would keep them beyond their memory.

    def _answer(
        self, memory: bytearray, arrays: Sequence[Any], borrowed: dict[Any, NDArray], number: int
    ) -> tuple[Any, list[Any]] | None:
        if number == frame.POLL:
            stop_if_abandoned()
            return None
        subject, reader = self._messages[number].subject, self._readers[number]
        operands = reader.read(memory)
        if subject is None or isinstance(subject, Exit):
            return subject, kept(operands, arrays, memory, self._start) if reader.has_arrays else operands
        if isinstance(subject, Print):
            if subject not in self._printers:
                self._printers[subject] = printer(subject)
            self._printers[subject](*operands)
            return None
        if len(borrowed) > _MAX_BORROWED:
            borrowed.clear()
        try:
            for place, operand in enumerate(operands):
                if type(operand) is Description:
                    if (array := borrowed.get(operand[1:])) is None:
                        array = borrowed[operand[1:]] = operand.borrowed()
                    operands[place] = array
            self._compute(number, subject, operands)
        except FloatingPointError:
            struct.pack_into("q", memory, self._start + ALARM * SLOT_BYTES, SOUNDED)
        finally:
            operands.clear()
            array = None
        return None

    def _compute(self, number: int, work: Kernel | Node, operands: list[Any]) -> None:
        if isinstance(work, Node):
            # In a context of its own, where Ctrl-C cannot leave NumPy's error modes changed.
            contextvars.copy_context().run(_multiply, work, operands, self._watched)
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
