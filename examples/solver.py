"""Conjugate gradients, iterated to convergence: one graph for any size and any number of iterations."""

import numpy as np

import symtrace as st


def laplacian(u):
    """The five-point stencil, with zeros beyond the edges."""
    out = 4 * u
    out[1:] -= u[:-1]
    out[:-1] -= u[1:]
    out[:, 1:] -= u[:, :-1]
    out[:, :-1] -= u[:, 1:]
    return out


def solve_poisson(source, tolerance):
    """The `u` with `laplacian(u) == source`, and the number of iterations it took."""
    u, residual, direction = np.zeros_like(source), source.copy(), source.copy()

    def iterate(carry):
        error, count = carry
        image = laplacian(direction)
        step = error / (direction * image).sum()
        u[...] += step * direction
        residual[...] -= step * image
        new_error = (residual * residual).sum()
        direction[...] = residual + new_error / error * direction
        return new_error, count + 1

    _, count = st.while_loop(lambda carry: carry[0] > tolerance**2, iterate, ((source * source).sum(), 0))
    return u, count


def main():
    solve = st.jit(solve_poisson, fallback=False)
    for shape in ((8, 8), (40, 25), (200, 200)):
        source = np.random.default_rng(0).standard_normal(shape)
        u, count = solve(source, 1e-8)
        print(f"grid {shape}: {count} iterations, largest residual {np.abs(laplacian(u) - source).max():.1e}")
    print(f"{len(solve.graphs)} graph")


if __name__ == "__main__":
    main()
