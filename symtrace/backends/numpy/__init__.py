"""The `numpy` backend: the calls that the function made, made again. Its results are NumPy's bit for bit."""

from symtrace.backends import pipeline
from symtrace.backends.array_boundary import Border
from symtrace.backends.python.replay import Replay, write_replay
from symtrace.backends.python.target import Target
from symtrace.backends.sites import Reason
from symtrace.backends.tensors import host_border
from symtrace.ir.program import Program
from symtrace.libraries import HOST, Place

_AS_ASKED = Reason("The graph runs on the `numpy` backend, which makes each call as it is.")


def numpy_replay(program: Program, border: Border | None = None, reason: Reason = _AS_ASKED) -> Replay:
    return write_replay(pipeline.for_numpy(program, border), border, Target.because(reason))


def compile_program(program: Program, place: Place = HOST) -> Replay:
    return numpy_replay(program, host_border(program, place))
