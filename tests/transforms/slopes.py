"""Central differences, and the comparison of a derivative or a batch with what plain NumPy gives."""

import copy

import numpy as np

from symtrace.ir.trees import leaves, map_leaves


def total(results):
    """A real number that depends on each finite float in its own way."""
    found = np.float64(0)
    for result in results if isinstance(results, (tuple, list)) else [results]:
        if isinstance(result, (tuple, list, dict)):
            found = found + 0.7 * total(list(result.values()) if isinstance(result, dict) else result)
        elif isinstance(result, (np.ndarray, np.generic, float, complex)):
            flat = np.ravel(result)
            if flat.dtype.kind in "fc":
                weights = np.cos(np.arange(flat.size)) * (1 + 0.5j)
                found = found + (np.where(np.isfinite(flat), flat, 0) * weights).real.sum()
    return found


def random_like(tree, rng):
    def noise(leaf):
        real, imag = rng.normal(size=(2, *np.shape(leaf)))
        return real + 1j * imag if np.iscomplexobj(leaf) else real

    return map_leaves(noise, tree)


def moved(tree, direction, step):
    changes = iter(leaves(direction))

    def move(leaf):
        if not isinstance(leaf, np.ndarray):
            return type(leaf)(leaf + step * next(changes))
        made = leaf.copy("K")
        made += step * next(changes)
        return made

    return map_leaves(move, tree)


def difference(function, args, places, direction, step=1e-6):
    """Of a function whose result is a number or an array, along a direction for the arguments at `places`."""
    values = []
    for own in (step, -step):
        given = copy.deepcopy(list(args))
        for place, change in zip(places, direction, strict=True):
            given[place] = moved(args[place], change, own)
        values.append(np.asarray(function(*given)))
    return (values[0] - values[1]) / (2 * step)


def along(gradient, direction):
    return sum(np.vdot(g, d).real for g, d in zip(leaves(gradient), leaves(direction), strict=True))


def assert_gradient(function, gradient, args, places=(0,), tolerance=1e-6, step=1e-6):
    """`gradient` has one entry for each of the `places`."""
    arguments = [args[place] for place in places]
    for got, argument in zip(leaves(gradient), leaves(arguments), strict=True):
        assert type(got) is type(argument)
        assert (np.shape(got), np.result_type(got)) == (np.shape(argument), np.result_type(argument))
    direction = random_like(arguments, np.random.default_rng(0))
    want = difference(function, args, places, direction, step)
    np.testing.assert_allclose(along(gradient, direction), want, rtol=tolerance, atol=tolerance)


def stacked(function, args, in_axes):
    """What `st.vmap` must give, as a list of arrays."""
    (count,) = {np.shape(arg)[axis] for arg, axis in zip(args, in_axes, strict=True) if axis is not None}
    items = [
        [
            arg if axis is None else np.moveaxis(arg, axis, 0)[k]
            for arg, axis in zip(args, in_axes, strict=True)
        ]
        for k in range(count)
    ]
    results = [[np.array(leaf) for leaf in leaves(function(*item))] for item in items]
    return [np.stack(parts) for parts in zip(*results, strict=True)]
