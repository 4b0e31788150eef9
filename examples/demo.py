"""A first look: trace a function, read its guards, replay it on other shapes, and time it."""

import timeit

import numpy as np

import symtrace as st


def recent_weights(scores, bias, temperature):
    """A softmax over each row, for at most the last 4096 rows."""
    if len(scores) > 4096:
        scores = scores[-4096:]
    scaled = (scores + bias) / temperature
    e = np.exp(scaled - scaled.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def arguments(rows, columns, temperature):
    rng = np.random.default_rng(rows)
    return (
        rng.standard_normal((rows, columns), np.float32),
        rng.standard_normal(columns, np.float32),
        temperature,
    )


def best_time(function, args):
    return min(timeit.repeat(lambda: function(*args), number=1, repeat=15))


def main():
    print("1. Trace once, on a small example.\n")
    graph = st.trace(recent_weights, *arguments(8, 16, 0.7))
    print(graph)

    print("\n2. Replay on other shapes and temperatures. The Python function does not run.\n")
    for args in (arguments(1, 5, 2.0), arguments(300, 77, 0.1), arguments(0, 9, 1.0)):
        np.testing.assert_allclose(graph(*args), recent_weights(*args), rtol=1e-5, atol=1e-7)
        print(f"  scores of shape {args[0].shape}, temperature {args[2]}: matches NumPy")

    print("\n3. An input that takes the other branch fails a guard.\n")
    try:
        graph(*arguments(5000, 4, 1.0))
    except st.GuardError as error:
        print(f"GuardError: {error}")

    print("\n4. Time it on 4096 x 1024 float32 scores.\n")
    args = arguments(4096, 1024, 0.7)
    eager, replayed = best_time(recent_weights, args), best_time(graph, args)
    print(f"  NumPy {eager * 1e3:.1f} ms, symtrace {replayed * 1e3:.1f} ms: {eager / replayed:.1f}x")


if __name__ == "__main__":
    main()
