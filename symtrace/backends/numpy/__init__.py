"""The `numpy` backend: the calls that the function made, made again. Its results are NumPy's bit for bit."""

from collections.abc import Callable
from functools import partial
from typing import Any

from symtrace.backends import error_modes
from symtrace.backends.replay import Replay, ReplayWriter
from symtrace.backends.tensors import host_border
from symtrace.ir.program import Node, Program
from symtrace.libraries import HOST, Place


class NumpyWriter(ReplayWriter):
    def write_start(self) -> None:
        if self.program.nodes:
            reporting = partial(ReportingWriter, self.program, self.border)
            self.hand_over_if(error_modes.must_report(self), reporting, "reporting")


class ReportingWriter(ReplayWriter):
    """For calls whose warnings count. Each comes from the user's own line, at the cost of a Python call."""

    def reference(self, node: Node) -> Callable[..., Any] | None:
        return super().reference(node) or error_modes.at_its_line(node)


def compile_program(program: Program, place: Place = HOST) -> Replay:
    return NumpyWriter(program, host_border(program, place)).finish()
