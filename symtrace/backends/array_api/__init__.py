"""The `array_api` backend: each node as calls of the arguments' own library, through array-api-compat."""

import importlib.util

from symtrace.backends.array_api.adapters import adapter_for
from symtrace.backends.array_api.target import array_api_replay
from symtrace.backends.numpy import numpy_replay
from symtrace.backends.python.replay import Replay
from symtrace.errors import SymtraceError
from symtrace.ir.program import Program
from symtrace.libraries import HOST, Place


def compile_program(program: Program, place: Place = HOST) -> Replay:
    if importlib.util.find_spec("array_api_compat") is None:
        raise SymtraceError(
            f"the array_api backend, which runs graphs on {place.library} arrays, needs array-api-compat.\n"
            'In a clone of symtrace, run: pip install ".[array-api]"'
        )
    if place.library == "numpy":  # its own namespace has every op, and writes in place
        return numpy_replay(program)
    return array_api_replay(program, adapter_for(place))
