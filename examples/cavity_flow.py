"""Flow in a square box whose lid slides sideways, by Chorin's projection method.

The solver is plain NumPy. Its two loops become loops in the graph, so one trace serves any grid and
any number of steps. Arrays are indexed [y, x], and the lid is the last row.
"""

import time

import numpy as np

import symtrace as st


def d_dx(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)


def d_dy(f, h):
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def neighbours(f):
    return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]


def momentum_change(f, u, v, h, viscosity):
    """The rate at which diffusion and advection change the velocity component `f`, away from the walls."""
    diffusion = viscosity * (neighbours(f) - 4 * f[1:-1, 1:-1]) / (h * h)
    return diffusion - u[1:-1, 1:-1] * d_dx(f, h) - v[1:-1, 1:-1] * d_dy(f, h)


def relax_pressure(p, source, h, sweeps):
    """Jacobi sweeps on laplacian(p) = source, with no gradient across the walls and p = 0 at the lid."""
    for _ in range(sweeps):
        p[1:-1, 1:-1] = 0.25 * (neighbours(p) - h * h * source)
        p[:, 0] = p[:, 1]
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[-1, :] = 0.0


def cavity_flow(n, steps, dt, viscosity, sweeps):
    """The velocities and the pressure on an n x n grid, `steps` time steps after the lid starts to move."""
    h = 1.0 / (n - 1)
    u, v, p = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    u[-1, :] = 1.0
    for _ in range(steps):
        du = momentum_change(u, u, v, h, viscosity)
        dv = momentum_change(v, u, v, h, viscosity)
        u[1:-1, 1:-1] += dt * du
        v[1:-1, 1:-1] += dt * dv
        # The pressure's gradient takes out the divergence that this step has made.
        relax_pressure(p, (d_dx(u, h) + d_dy(v, h)) / dt, h, sweeps)
        u[1:-1, 1:-1] -= dt * d_dx(p, h)
        v[1:-1, 1:-1] -= dt * d_dy(p, h)
    return u, v, p


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return result, time.perf_counter() - start


def main():
    fast = st.jit(cavity_flow, fallback=False)
    dt, viscosity, sweeps = 0.001, 0.1, 50
    _, first = timed(fast, 41, 700, dt, viscosity, sweeps)
    print(f"the first call, which traces and compiles, took {first:.2f} s")
    for n, steps in ((41, 700), (21, 100), (33, 250)):
        expected, eager = timed(cavity_flow, n, steps, dt, viscosity, sweeps)
        got, replayed = timed(fast, n, steps, dt, viscosity, sweeps)
        np.testing.assert_array_equal(got, expected)
        print(
            f"{n} x {n}, {steps} steps: strongest backflow {got[0].min():.4f}, as in NumPy; "
            f"NumPy {eager * 1e3:.0f} ms, symtrace {replayed * 1e3:.0f} ms"
        )
    print(f"{len(fast.graphs)} graph")


if __name__ == "__main__":
    main()
