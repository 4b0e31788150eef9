"""Times a recurrence as it was traced, in pure form, and put back in place. Run it with no arguments."""

import timeit

import numpy as np

import symtrace as st
from symtrace.backends.selection import compile_program
from symtrace.transforms.functionalize import functionalize
from symtrace.transforms.reinplace import reinplace


def recurrence(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i]
    return y


def main():
    x = np.random.default_rng(0).random(40_000)
    traced = st.trace(recurrence, x)._program
    forms = {
        "traced": traced,
        "pure": functionalize(traced).program,
        "back in place": reinplace(functionalize(traced)),
    }
    seconds = {}
    for name, program in forms.items():
        replay = compile_program(program, "native").function
        np.testing.assert_array_equal(replay(x), recurrence(x))
        seconds[name] = min(
            timeit.repeat(lambda f=replay: f(x), number=1, repeat=3 if name == "pure" else 200)
        )
        print(f"{name:14} {1000 * seconds[name]:8.3f} ms {seconds[name] / seconds['traced']:8.2f}x")


if __name__ == "__main__":
    main()
