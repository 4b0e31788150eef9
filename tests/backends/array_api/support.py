"""Runs NumPy code eagerly and on another library's arrays, and compares."""

import importlib
import warnings

import numpy as np
import pytest

import symtrace as st
from symtrace.ir.trees import leaves, map_leaves
from symtrace.libraries import dtype_of, library_of, to_host
from tests.numpy_ops import harness

LIBRARIES = ("array_api_strict", "torch", "jax", "dask")


def converter(library):
    """From a NumPy array to a copy in the library. Skips the test if that is not installed."""
    pytest.importorskip("array_api_compat")
    module = pytest.importorskip("dask.array" if library == "dask" else library)

    def convert(array):
        if not isinstance(array, np.ndarray):
            return array
        array = np.array(array, order="C")
        if library == "dask":
            return module.from_array(array, chunks=[max(2 * n // 3, 1) for n in array.shape])
        if library == "jax":
            with module.enable_x64(True):
                return module.numpy.asarray(array)
        return module.asarray(array)

    return lambda tree: map_leaves(convert, tree)


def host(array):
    if library_of(array) != "dask":
        return to_host(array)
    with importlib.import_module("dask").config.set(scheduler="synchronous"):
        computed = to_host(array)
    assert computed.dtype == array.dtype
    assert all(
        claimed != claimed or claimed == n for claimed, n in zip(array.shape, computed.shape, strict=True)
    )
    return computed


def assert_like(got, expected, library, units=64):
    """Arrays of `library` with NumPy's dtypes and shapes, and its values within `units` of rounding."""
    for mine, theirs in zip(leaves(got), leaves(expected), strict=True):
        if not isinstance(theirs, (np.ndarray, np.generic)):
            assert type(mine) is type(theirs) and (
                mine == theirs or mine == pytest.approx(theirs, nan_ok=True)
            )
            continue
        assert library_of(mine) == library or isinstance(mine, np.generic)
        values = host(mine)
        assert (values.shape, dtype_of(mine)) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind in "fc":
            error = units * np.finfo(theirs.dtype).eps
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(values, theirs, rtol=error, atol=error * scale)
        else:
            np.testing.assert_array_equal(values, theirs)


def check(function, args, library, graph=None, units=64):
    """Results, writes and errors are NumPy's."""
    convert = converter(library)
    graph = graph or st.trace(function, *args)
    mine, theirs = convert(args), map_leaves(lambda a: a.copy() if isinstance(a, np.ndarray) else a, args)
    expected = harness.outcome(function, *theirs)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if isinstance(expected, Exception):
            with pytest.raises(type(expected)):
                [host(leaf) for leaf in leaves((graph.compile("array_api")(*mine), mine))]
        else:
            got = graph.compile("array_api")(*mine)
            assert_like((got, mine), (expected, theirs), library, units)
            return got


def check_line(line, library, dtype="float64", sizes=harness.TRACED_AT):
    """A line in the notation of the op table's samples. False if its trace raises."""
    _, names = harness.function_of(line)
    if not set(names) & set(harness.SHAPES):
        line, names = f"z + 0; {line}", ["z", *names]
    if library == "jax":  # its arrays cannot be written
        line = "; ".join([*(f"{name} = {name}.copy()" for name in names if name in harness.SHAPES), line])
    function, names = harness.function_of(line)
    args = [harness.make_input(name, sizes, dtype, "C") for name in names]
    graph = harness.outcome(st.trace, function, *args)
    if isinstance(graph, Exception):
        return False
    check(function, args, library, graph)
    return True
