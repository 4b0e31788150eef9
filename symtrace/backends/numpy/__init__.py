"""The `numpy` backend: the calls that the function made, made again. Its results are NumPy's bit for bit."""

from symtrace.backends.replay import Replay, ReplayWriter
from symtrace.backends.tensors import host_border
from symtrace.ir.program import Program
from symtrace.libraries import HOST, Place


class NumpyWriter(ReplayWriter):
    """Runs every node by its reference."""


def compile_program(program: Program, place: Place = HOST) -> Replay:
    return NumpyWriter(program, host_border(program, place)).finish()
