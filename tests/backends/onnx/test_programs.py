"""Whole programs pass the checker, and one model of each matches NumPy at three shapes."""

import random

import numpy as np
import pytest

import symtrace as st
from benchmarks import loop_programs
from benchmarks.workloads import WORKLOADS
from examples import cavity_flow, gpt2
from tests.backends.native import test_random_programs as programs
from tests.backends.onnx.support import Model, check, check_anew


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name):
    function, make = WORKLOADS[name]
    rng = np.random.default_rng(0)
    check(
        function,
        *(make(rng, scale) for scale in (0.005, 0.011, 0.02)),
        tolerance=None if name != "black_scholes" else 1e-13,
    )


@pytest.mark.parametrize("name", loop_programs.PROGRAMS)
def test_loop_program(name):
    make, _, small = loop_programs.PROGRAMS[name]
    function, rng = getattr(loop_programs, name, cavity_flow.cavity_flow), np.random.default_rng(0)
    calls = [make(rng, *(size + change for size in small)) for change in (0, 3, -2)]
    model = check(function, *calls, tolerance=1e-11)
    assert "Loop" in {node.op_type for node in model.proto.graph.node}


def tiny_weights():
    rng = np.random.default_rng(0)
    return gpt2.make_weights(lambda shape: rng.standard_normal(shape, np.float32) * 0.3, 2, 8, 11, 16)


def test_gpt2_with_its_weights_as_inputs():
    calls = [(tokens, tiny_weights(), 2) for tokens in ([1, 2, 3], [4], list(range(10)))]
    check(gpt2.next_token_logits, *calls, tolerance=1e-5)


def test_gpt2_with_its_weights_frozen():
    weights = tiny_weights()
    model = Model(st.trace(gpt2.next_token_logits, [1, 2, 3], weights, 2).freeze(weights=weights, heads=2))
    assert (model.inputs, model.outputs) == (["tokens"], ["result"])
    for tokens in ([1, 2, 3], [-4], [5] * 16, [1] * 17, [11]):
        model.check(lambda ids: gpt2.next_token_logits(ids, weights, 2), tokens, tolerance=1e-5)


def test_gpt2_with_its_cache():
    decoder = gpt2.Decoder(tiny_weights(), 2, [1, 2, 3])
    step = st.jit(gpt2.Decoder.step, backend="numpy", fallback=False)
    for _ in range(3):
        step(decoder)
    model = Model(step.graphs[-1])
    assert {"self.tokens:new", "self.seen:new", "self.cache[1][0]:new"} <= set(model.outputs)
    for _ in range(3):
        model.check(gpt2.Decoder.step, decoder, tolerance=1e-5)


def compare_random_program(seed):
    rng = random.Random(seed)
    dtypes = rng.choices(rng.choice([["f8"], ["f4"], ["i8"], ["f4", "i2", "f8", "i4"]]), k=4)
    source, namespace = programs.random_program(rng, dtypes, has_complex=False), dict(programs.MODULES)
    exec(source, namespace)
    calls = [lambda size=size: programs.make_arguments(*size, dtypes, "CCCC") for size in programs.SHAPES[:6]]
    try:
        check_anew(namespace["program"], calls)
    except st.TraceError as error:
        assert "cannot be made a pure update" in str(error), f"{error}\n{source}"
    except BaseException as error:
        error.add_note(f"{dtypes}\n{source}")
        raise


@pytest.mark.parametrize("seed", range(15))
def test_random_program(seed):
    compare_random_program(seed)
