"""Each pass leaves a valid program."""

import collections
import contextlib

import pytest

import symtrace as st
from symtrace.backends import pipeline
from symtrace.ir.verifier import verify
from symtrace.transforms.decomposition import decompose
from symtrace.transforms.reinplace import reinplace
from tests.fuzz.checking import _traced
from tests.fuzz.trials import Trial
from tests.fuzz.writing import random_case


def after_each_pass(program):
    yield program
    yield pipeline.for_numpy(program)
    yield decompose(program, lambda node: False)
    with contextlib.suppress(st.TraceError):  # A write may have no pure form.
        pure, core = pipeline.for_array_api(program, lambda _: lambda node: False)
        yield from (pure.program, core)
        pure, core = pipeline.for_onnx(program, lambda node: False)
        yield from (pure.program, core, reinplace(pure))


@pytest.mark.filterwarnings("ignore")
def test_random_programs_are_valid_after_each_pass():
    verified = 0
    for seed in range(150):
        if graph := _traced(Trial(random_case(seed), collections.Counter())):
            for program in after_each_pass(graph._program):
                verify(program)
                verified += 1
    assert verified > 800
