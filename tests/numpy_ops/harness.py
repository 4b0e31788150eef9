"""Runs a line of NumPy eagerly and from a graph, and compares all that a caller could see.

A line names its inputs by the letters of `SHAPES` and `NUMBERS`.
"""

import ast
import itertools
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import sympy

import symtrace as st
from symtrace.ir.program import walk
from symtrace.ir.trees import leaves

SHAPES = {
    "a": "nm",
    "b": "nm",
    "c": "mn",
    "t": "nmp",
    "v": "n",
    "w": "n",
    "u": "m",
    "s": "nn",  # symmetric and positive definite
    "z": "",
    "mask": "nm",
    "keep": "n",
    "i": "p",  # indices below n
    "ij": "nm",  # indices below m
}
NUMBERS = ("k", "f", "g")  # an int, a float and a NumPy scalar
LAYOUTS = ("C", "F", "strided", "reversed")


class Sizes(NamedTuple):
    n: int
    m: int
    p: int
    k: int


TRACED_AT = Sizes(4, 6, 3, 2)
REPLAYED_AT = [
    TRACED_AT,
    Sizes(7, 5, 3, 3),
    Sizes(6, 2, 5, 1),
    Sizes(1, 1, 1, 1),
    Sizes(3, 1, 2, 0),
    Sizes(0, 3, 0, 2),
    Sizes(2, 0, 1, -1),
]


@cache
def function_of(line, **modules):
    """The last of the statements in `line` is the result."""
    *steps, last = line.split("; ")
    used = {node.id for node in ast.walk(ast.parse(line)) if isinstance(node, ast.Name)}
    names = [name for name in (*SHAPES, *NUMBERS) if name in used]
    scope = {"np": np, "__name__": "sample", **modules}
    exec(f"def sample({', '.join(names)}): {'; '.join([*steps, f'return {last}'])}", scope)
    return scope["sample"], names


def _in_layout(array, layout):
    if layout in ("C", "F") or not array.ndim:
        return array.copy("F" if layout == "F" else "C")
    step = 2 if layout == "strided" else -1
    view = np.zeros([abs(step) * n for n in array.shape], array.dtype)[
        (slice(None, None, step),) * array.ndim
    ]
    view[...] = array
    return view


def make_input(name, sizes, dtype, layout):
    rng, dtype = np.random.default_rng([*name.encode(), *sizes[:3]]), np.dtype(dtype)
    if name in NUMBERS:
        return {"k": sizes.k, "f": 0.25 + sizes.n / 16, "g": dtype.type(sizes.m)}[name]
    shape = [getattr(sizes, letter) for letter in SHAPES[name]]
    if name in ("i", "ij"):
        array = rng.integers(0, max(sizes.n if name == "i" else sizes.m, 1), shape)
    elif name in ("mask", "keep") or dtype.kind == "b":
        array = rng.random(shape) < 0.5
    else:
        array = rng.integers(0 if dtype.kind == "u" else -4, 5, shape) / (1 if dtype.kind in "iu" else 2)
        array = (array + 1j * rng.integers(-2, 3, shape) if dtype.kind == "c" else array).astype(dtype)
        if name == "s":
            array = array + array.conj().T + (50 * np.eye(sizes.n)).astype(dtype)
    return _in_layout(np.asarray(array), layout)


def outcome(function, *args):
    """The result, or the exception."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return function(*args)
        except st.SymtraceError:
            raise
        except Exception as error:
            return error


def assert_same(got, expected, exact=True):
    assert type(got) is type(expected), f"{got!r} is not like {expected!r}"
    if isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()), exact)
    elif isinstance(expected, (tuple, list)):
        assert len(got) == len(expected)
        for mine, theirs in zip(got, expected, strict=True):
            assert_same(mine, theirs, exact)
    elif isinstance(expected, (np.ndarray, np.generic, float, complex)):
        got, expected = np.asarray(got), np.asarray(expected)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        if exact or expected.dtype.kind not in "fc":
            np.testing.assert_array_equal(got, expected)
        else:  # a kernel has its own transcendentals and order of summation
            error = 16 * np.finfo(expected.dtype).eps
            np.testing.assert_allclose(got, expected, rtol=error, atol=error)
    elif not isinstance(expected, Exception):
        assert got == expected


def _arrays(*trees):
    return [leaf for leaf in leaves(trees) if isinstance(leaf, np.ndarray)]


def _memory(result, args):
    arrays = _arrays(result, args)
    shared = [np.shares_memory(x, y) for x, y in itertools.combinations(arrays, 2)]
    return shared, [array.flags.num & 0x400 for array in arrays]  # reading `.writeable` may warn


def _layouts(result):
    return [
        [step for step, n in zip(a.strides, a.shape, strict=True) if n > 1] for a in _arrays(result) if a.size
    ]


def nodes_of(graph):
    return list(walk(graph._program.nodes))


def assert_graph_tells_the_truth(graph, names, args, before, result):
    """Its outputs' shapes and dtypes, and what it says is written, fresh or read-only."""
    program, values = graph._program, dict(zip(names, args, strict=True))
    known = {
        symbol: eval(name, dict(values))
        for name, symbol in graph.symbols.items()
        if symbol in program.symbols
    }
    for spec, real in zip(leaves(graph.outputs), leaves(result), strict=True):
        if isinstance(spec, st.Spec):
            assert (spec.dtype, spec.ndim) == (real.dtype, real.ndim)
            for size, wanted in zip(map(sympy.sympify, spec.shape), real.shape, strict=True):
                if size.free_symbols <= known.keys() and all(s.is_integer for s in size.free_symbols):
                    assert size.subs(known) == wanted
    inputs = {value: values[path.key] for value, path in program.inputs.items() if path.key in values}
    for value, real in inputs.items():
        unchanged = np.array_equal(real, before[names.index(program.inputs[value].key)], equal_nan=True)
        assert unchanged or value.buffers[0] in program.written_buffers(), "an undeclared write"
    pairs = zip(leaves(program.result), leaves(result), strict=True)
    made = [(value, real) for value, real in pairs if isinstance(real, np.ndarray)]
    for (first, x), (second, y) in itertools.combinations([*made, *inputs.items()], 2):
        assert not np.shares_memory(x, y) or set(first.buffers) & set(second.buffers), "an undeclared view"
    assert not any(value.read_only and real.flags.writeable for value, real in made)


def check(line, dtype="float64", sizes=REPLAYED_AT, backends=("numpy", "native"), **modules):
    """Trace `line` at the first sizes, and again wherever the guards fail. Returns the graphs it took."""
    function, names = function_of(line, **modules)
    graphs = []
    for size, layout in zip(sizes, itertools.cycle(LAYOUTS), strict=False):

        def inputs(size=size, layout=layout):
            return [make_input(name, size, dtype, layout) for name in names]

        try:
            expected = outcome(function, *(args := inputs()))
            graph = next((g for g in graphs if outcome(g.failures, *inputs()) == []), None)
            if graph is None:
                graph = outcome(st.trace, function, *inputs())
                if isinstance(graph, Exception):
                    # An index array is checked only at replay, so a trace can get past it to another error.
                    if type(graph) is not type(expected) and "is out of bounds for" not in str(expected):
                        raise AssertionError(f"tracing raised, where NumPy gives {expected!r}") from graph
                    continue
                graphs += [graph] * (not isinstance(expected, Exception))
            for backend in backends:
                got = outcome(graph.compile(backend), *(own := inputs()))
                assert_same(got, expected, exact=backend == "numpy")
                assert_same(own, args, exact=backend == "numpy")
                assert _memory(got, own) == _memory(expected, args)
                assert backend != "numpy" or _layouts(got) == _layouts(expected)
            if not isinstance(expected, Exception):
                assert_graph_tells_the_truth(graph, names, args, inputs(), expected)
        except Exception as error:
            error.add_note(f"{line} on {dtype}, {layout}, {size}")
            raise
    return graphs


def trace_without_data(line, dtype="float64", **modules):
    """With hints for sizes, but no contents."""
    function, names = function_of(line, **modules)
    args = [make_input(name, TRACED_AT, dtype, "C") for name in names]
    specs = [
        st.Spec(tuple(SHAPES[name]), arg.dtype, {n: getattr(TRACED_AT, n) for n in SHAPES[name]})
        if name in SHAPES
        else arg
        for name, arg in zip(names, args, strict=True)
    ]
    return st.trace(function, *specs)
