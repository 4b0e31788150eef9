"""Random nests of loops, branches, `try` and `with`, in which any block may end by any way out."""

import contextlib
import random
import warnings

import numpy as np

import symtrace as st

SIMPLE = ["y = x[i]", "y = y + x[i] * 2", "t += 1", "x[i] += 1", "t += 6 // (i - 3)", "log.append(i)", "pass"]
RETURNS = ["return x[i]", "return y, t", "return", "return 6 // (i - 2)", "raise IndexError"]
TESTS = ["x[i] > 1", "y > 2", "i % 2", "t > 1", "i > 1 and x[i] > 0", "n > 3"]
HEADS = ["for i in range(n):", "for i in places:", "for i in range(n, 0, -1):", "for i in (4, 1):", "while"]
CLAUSES = ["except IndexError:", "except (IndexError, ZeroDivisionError):", "except Exception as error:"]
MANAGERS = ["with suppress(IndexError):", "with np.errstate(all='ignore'):"]
CALLS = [([7, 9, 1, 2], 6), ([0, 2, 1], 2), ([9, 9, 9], 4), ([2, 8], 3), ([], 0)]


def block(rng, depth, in_a_loop):
    """The lines under a header."""
    ways_out = [*RETURNS, *["break", "continue"] * 3 * in_a_loop]
    lines = [line for _ in range(rng.choice([0, 1, 1, 2])) for line in statement(rng, depth + 1, in_a_loop)]
    if rng.random() < (0.3 if lines else 0.7):
        lines.append(rng.choice(ways_out))
    return ["    " + line for line in lines or [rng.choice(SIMPLE)]]


def statement(rng, depth, in_a_loop):
    def clause(header, chance=1.0):
        return [header, *block(rng, depth, in_a_loop)] if rng.random() < chance else []

    roll = rng.random() if depth else 0
    if depth > 2 or roll > 0.7:
        return [rng.choice(SIMPLE)]
    if roll < 0.1:
        head = [rng.choice(HEADS)]
        if head == ["while"]:
            head = [f"k{depth} = n", f"while k{depth} > 0:", f"    k{depth} -= 1", f"    i = k{depth}"]
        return [*head, *block(rng, depth, True), *clause("else:", 0.2)]
    if roll < 0.3:
        return [*clause(f"if {rng.choice(TESTS)}:"), *clause("else:", 0.4)]
    if roll < 0.37:
        return clause(rng.choice(MANAGERS))
    return [*clause("try:"), *clause(rng.choice(CLAUSES)), *clause("else:", 0.25), *clause("finally:", 0.1)]


def program(seed):
    lines = ["i, t, y = 0, 0, x[0]", *statement(random.Random(seed), 0, False), "return y, t, i"]
    return "\n    ".join(["def f(x, places, n, log):", *lines]) + "\n"


def outcome(function, places, n):
    x, log = np.arange(3.0), []
    try:
        result = function(x, np.array(places, int), n, log)
    except (IndexError, ZeroDivisionError) as error:
        result = type(error)
    return repr((result, x, log))


def difference(seed):
    """How the program of this seed differs when it is jitted, or None."""
    source, namespace = program(seed), {"np": np, "suppress": contextlib.suppress}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(compile(source, f"<exits {seed}>", "exec"), namespace)
        jitted = st.jit(namespace["f"], backend="numpy")
        for call in CALLS:
            want = outcome(namespace["f"], *call)
            try:
                got = outcome(jitted, *call)
            except Exception as error:
                got = repr(error)
            if want != got:
                return f"seed {seed}, call {call}\n{source}expected {want}\ngot      {got}"
    return None
