"""Runs a program up to its last guard and takes everything back, to see whether the guards inside it pass."""

import dataclasses
from typing import Any

from symtrace import libraries
from symtrace.backends import pipeline
from symtrace.backends.borders import Border
from symtrace.backends.python.replay import Replay, write_dry_run
from symtrace.backends.tensors import host_border, is_in_host_memory
from symtrace.ir.program import Program
from symtrace.ir.slicing import backward_slice
from symtrace.primitives import effects


class _OnCopies(Border):
    """Rehearses any library's arrays in NumPy, without touching them."""

    def admit(self, array: Any) -> Any:
        return libraries.to_host(array).copy()

    def release(self, array: Any) -> Any:
        return array


def _for_inner_guards(program: Program) -> Program:
    """Only what the guards inside it need, so that no other array is fetched or computed."""
    handles_errors = any(node.op is effects.NO_ERROR for node in program.nodes)
    wanted = [node for node in program.nodes if handles_errors or node.may_reject()]
    nodes, needed = backward_slice(program.nodes, wanted)
    inputs = {value: path for value, path in program.inputs.items() if value in needed}
    return dataclasses.replace(program, inputs=inputs, guards=[], nodes=nodes, result=None)


def compile_rehearsal(program: Program, place: libraries.Place = libraries.HOST) -> Replay:
    """Its function returns a Miss or None."""
    if is_in_host_memory(place):
        border = host_border(program, place)
        return write_dry_run(pipeline.for_numpy(program, border), border)
    return write_dry_run(_for_inner_guards(program), _OnCopies())
