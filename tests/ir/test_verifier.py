"""Traced programs keep the IR's invariants, and the verifier notices one that does not."""

import dataclasses

import numpy as np
import pytest

import symtrace as st
from symtrace.ir.verifier import InvalidProgram, verify
from tests.scenarios import v


def everything(x, steps):
    kept = x[x > 1]
    x[1:] += np.unique(kept).sum()
    future = st.fork(np.cumsum, kept)
    grown = st.fori_loop(0, steps, lambda i, c: st.cond(i % 2, lambda: np.append(c, i), lambda: c * 2), x)
    return (grown, st.wait(future), 6 // steps) if x.max() > 0 else None


@pytest.fixture(scope="module")
def program():
    return st.trace(everything, v(4), 3)._program


def test_writes_regions_and_run_time_sizes_verify(program):
    verify(program)
    assert all(
        any(map(has, program.nodes)) for has in (lambda n: n.writes, lambda n: n.regions, lambda n: n.sizes)
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda nodes: nodes[::-1], "not defined there"),
        (lambda nodes: [nodes[0], *nodes], "defines v1 again"),
    ],
)
def test_a_broken_program_does_not(program, damage, message):
    with pytest.raises(InvalidProgram, match=message):
        verify(dataclasses.replace(program, nodes=damage(program.nodes)))


def test_a_regions_values_are_not_visible_outside_it(program):
    loop = next(node for node in program.nodes if node.op.name == "fori_loop")
    with pytest.raises(InvalidProgram, match="the result uses"):
        verify(dataclasses.replace(program, result=loop.regions[0].results))
