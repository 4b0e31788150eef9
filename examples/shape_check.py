"""symtrace as a shape checker: a transformer of 175 billion parameters, traced with no data at all."""

import math
import time

from gpt2 import make_weights, next_token_logits

import symtrace as st

LAYERS, WIDTH, HEADS, VOCABULARY, POSITIONS = 96, 12288, 96, 50257, 2048


def main():
    shapes = []

    def spec(shape):
        shapes.append(shape)
        return st.Spec(shape, "float32")

    weights = make_weights(spec, LAYERS, WIDTH, VOCABULARY, POSITIONS)
    tokens = st.Spec(("length",), "int64")
    trace = st.trace  # the first use of a name loads its module, which is no part of tracing

    start = time.perf_counter()
    graph = trace(next_token_logits, tokens, weights, st.static(HEADS))
    seconds = time.perf_counter() - start
    print(f"{sum(map(math.prod, shapes)):,} parameters, checked in {seconds:.2f} s")
    print("result:", graph.outputs)
    print("it needs:")
    for guard in graph.guards:
        if guard.expr is not None and graph.symbols["length"] in guard.expr.free_symbols:
            print(f"  {guard!r}")

    print("\nWith one bias of the wrong size:")
    weights["blocks"][57]["mlp.c_fc"]["bias"] = st.Spec(WIDTH, "float32")
    try:
        trace(next_token_logits, tokens, weights, st.static(HEADS))
    except ValueError as error:
        print(f"ValueError: {error}")


if __name__ == "__main__":
    main()
