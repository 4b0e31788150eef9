"""Times `st.grad` against the jitted function and `jax.jit(jax.grad(...))`. It takes programs' names."""

import multiprocessing
import statistics
import sys
import time

import numpy as np
from gradient_programs import ARGUMENTS, arguments
from measure import seconds, steady_seconds


def with_symtrace(function):
    import symtrace as st

    return st.grad(function), lambda args: args, st.jit(function)


def with_jax(function):
    import gradient_ports
    import jax

    jax.config.update("jax_enable_x64", True)
    name, has_count = function.__name__, function.__name__ in ("heat_misfit", "fixed_point")
    jitted = jax.jit(jax.grad(getattr(gradient_ports, name)), static_argnums=2 if has_count else ())

    def placed(args):
        return [
            arg if type(arg) is int else jax.device_put(arg) for arg in gradient_ports.adapted(name, args)
        ]

    return lambda *args: jax.block_until_ready(jitted(*args)), placed, None


def measure(system, functions):
    found = []
    for function in functions:
        gradient, placed, plain = system(function)
        args, others = (placed(arguments(function, scale)) for scale in (1, 0.7))
        first, result = seconds(gradient, *args)
        times = {"first": first, "new size": seconds(gradient, *others)[0]}
        for label, timed in {"gradient": gradient, "function": plain}.items():
            if timed:
                timed(*args)
                time.sleep(0.3)  # for threads that still spin
                times[label] = steady_seconds(timed, *args)
        parts = (
            [part for layer in result for _, part in sorted(layer.items())]
            if type(result) is list
            else [result]
        )
        found.append((times, np.concatenate(list(map(np.ravel, parts)))))
    return found


def main(names):
    functions = [function for function in ARGUMENTS if function.__name__ in names or not names]
    reports = []
    for system in (with_symtrace, with_jax):  # each in a process of its own
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            reports.append(pool.apply(measure, (system, functions)))
    print("| program | gradient | of the jitted function | against JAX | first call | at a new size |")
    print("| --- " * 6 + "|")
    rows = []
    for function, (ours, got), (theirs, want) in zip(functions, *reports, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-8, atol=1e-10 * abs(want).max())
        gains = [theirs[label] / ours[label] for label in ("gradient", "first", "new size")]
        rows.append([ours["gradient"] / ours["function"], *gains])
        shown = " | ".join(f"{ratio:.2f}x" for ratio in rows[-1])
        print(f"| {function.__name__} | {ours['gradient'] * 1e3:.3g} ms | {shown} |")
    means = (statistics.geometric_mean(column) for column in zip(*rows, strict=True))
    print(f"| geometric mean | | {' | '.join(f'**{mean:.2f}x**' for mean in means)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
