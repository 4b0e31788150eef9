"""Measures what the workloads do not: call overhead, long graphs, whole programs and tracing. Prints JSON."""

import copy
import gc
import importlib.util
import json
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
from measure import check, seconds, steady_seconds
from systems import Jax, NumPy
from warm_up import unrelated

import symtrace as st

GPT2 = Path(__file__).parent.parent / "examples" / "gpt2.py"
gpt2 = NumPy().load(GPT2)
rng = np.random.default_rng(0)


def axpy(x, a, y):
    return x * a + y


def matrix_chain(x, weights):
    for w in weights:
        x = x @ w
    return x


def small_slices(x, turns):
    """Five operations a turn: two slices, a product, a sum and a store. A loop over a list unrolls."""
    for turn in list(range(turns)):
        at = turn % 50
        x[at : at + 8] = x[at + 1 : at + 9] * 0.5 + x[at + 3 : at + 11]
    return x


def smooth(u):
    u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def unrolled_stencil(u, steps):
    for _ in list(range(steps)):
        smooth(u)
    return u


def stencil(u, steps):
    for _ in range(steps):
        smooth(u)
    return u


def random_weights(layers, width, vocabulary):
    return gpt2.make_weights(
        lambda shape: rng.standard_normal(shape, np.float32) * 0.02, layers, width, vocabulary, 1024
    )


def against_numpy(function, *args):
    """The speed-up over NumPy, from timings that take turns, and the first call's seconds."""
    fast = st.jit(function, fallback=False)
    first, result = seconds(fast, *copy.deepcopy(args))
    check([result], [function(*copy.deepcopy(args))])
    times = [[steady_seconds(f, *args, budget=0.4) for f in (function, fast)] for _ in range(3)]
    eager, replayed = np.median(times, axis=0)
    return {"speed_up": eager / replayed, "first": first}


def tracing():
    """A 12-layer GPT-2 with a symbolic length and fixed weight shapes; the best of seven."""
    specs = gpt2.make_weights(lambda shape: st.Spec(shape, "float32"), 12, 768, 50257, 1024)
    tokens = st.Spec(("n",), "int64")
    found = {
        "symtrace": min(
            seconds(st.trace, gpt2.next_token_logits, tokens, specs, st.static(12))[0] for _ in range(7)
        )
    }
    if importlib.util.find_spec("jax"):
        system = Jax()
        jax, model = system.jax, system.load(GPT2)
        model.len = lambda array: array.shape[0]  # JAX cannot take len() of a symbolic size
        shapes = gpt2.make_weights(lambda shape: jax.ShapeDtypeStruct(shape, "float32"), 12, 768, 50257, 1024)
        tokens = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n", constraints=["n <= 1024"]), "int64")
        # JAX remembers the trace of a function, so each try gets a new one.
        traces = (
            jax.make_jaxpr(lambda ids, weights: model.next_token_logits(ids, weights, 12)) for _ in range(7)
        )
        found["jax"] = min(seconds(trace, tokens, shapes)[0] for trace in traces)
    return found


def growth():
    """Trace and compile cost at 100,000 nodes over that at 10,000."""

    def build(nodes):
        graph = st.trace(small_slices, np.zeros(64), st.static(nodes // 5))
        if len(graph._program.nodes) < nodes:
            raise AssertionError("the loop was not unrolled")
        return graph.compile()

    def cost(nodes):
        gc.collect()
        took = seconds(build, nodes)[0]
        tracemalloc.start()
        build(nodes)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([took, peak])

    return dict(zip(("time", "memory"), cost(100_000) / cost(10_000), strict=True))


def main():
    st.jit(unrelated)(np.ones((700, 900)))
    programs = {
        "x * a + y on 48 elements": lambda: (axpy, rng.random(48), 2.0, rng.random(48)),
        "20,000 small slice operations, unrolled": lambda: (small_slices, np.zeros(64), 4000),
        "200 stencil steps on 500 x 500, unrolled": lambda: (unrolled_stencil, rng.random((500, 500)), 200),
        "200 stencil steps on 500 x 500, as a loop": lambda: (stencil, rng.random((500, 500)), 200),
        "8 matrix products of 256 x 256": lambda: (
            matrix_chain,
            np.eye(256),
            [rng.random((256, 256)) for _ in range(8)],
        ),
        "GPT-2 (6 layers) on 256 tokens": lambda: (
            gpt2.next_token_logits,
            list(range(256)),
            random_weights(6, 768, 50257),
            12,
        ),
    }
    report = {"programs": {}}
    for name, make in programs.items():
        report["programs"][name] = against_numpy(*make())
        print(name, file=sys.stderr)
        time.sleep(0.3)  # let BLAS threads stop spinning
    print(json.dumps(report | {"growth": growth(), "tracing": tracing()}))


if __name__ == "__main__":
    main()
