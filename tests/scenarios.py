"""Runs a scenario eagerly and jitted, and asserts that nobody could tell the two runs apart.

A scenario is a function that returns `(f, steps)`. A tuple among the steps is a call of `f`. A callable
runs between calls, and what it returns is compared too. Each run builds the scenario afresh.
"""

import contextlib
import copy
import dataclasses
import io
import warnings

import numpy as np
import pytest

import symtrace as st

BACKENDS = ("numpy", "native")


def v(n, dtype="f8"):
    """The vector 1..n."""
    return np.arange(1, n + 1).astype(dtype)


def r(*shape, dtype="f8"):
    """Normal samples that depend on the shape alone."""
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def module(source):
    """The globals of a module that has no source file, as at a prompt."""
    names = {"__name__": "typed_at_a_prompt"}
    exec("import numpy as np\n" + source, names)
    return names


def scenario(graphs=None, exact=False, falls_back=None):
    """Makes a test of a scenario.

    With `graphs`, it may make that many and never fall back. With `falls_back`, it must need Python, for a
    cause that holds this text. `exact` asks for the same bits from the native backend too.
    """

    def decorate(build):
        @pytest.mark.parametrize("backend", BACKENDS)
        def test(backend):
            want = observe(build, lambda f: f)
            got = observe(build, lambda f: st.jit(f, backend=backend, fallback=graphs is None))
            for what, expected in want.seen.items():
                assert_same(got.seen[what], expected, exact or backend == "numpy", what)
            if graphs is not None:
                assert 1 <= len(got.function.graphs) <= graphs, got.function.explain()
            if falls_back is not None:
                assert len(got.fallbacks) <= 1, got.fallbacks
                assert falls_back in str(got.function.explain())

        test.__doc__ = build.__doc__
        return test

    return decorate


def agrees(function, *calls):
    """Asserts that these calls fare alike eagerly and jitted, each on its own copy. Gives the jitted one."""
    fast = st.jit(function)

    def outcome(run, call):
        arguments = copy.deepcopy(call)
        try:
            return run(*arguments), arrays_in(arguments)
        except Exception as error:
            return type(error), arrays_in(arguments)

    for call in calls:
        assert_same(outcome(fast, call), outcome(function, call))
    return fast


@dataclasses.dataclass
class Run:
    function: object
    seen: dict
    fallbacks: list


def observe(build, wrap):
    function, steps = build()
    function, seen, results = wrap(function), {}, []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")  # To show NumPy's, a call would take another replay than most do.
        warnings.simplefilter("always", st.FallbackWarning)
        for number, step in enumerate(steps):
            if callable(step):
                seen[f"step {number}: state"] = copy.deepcopy(step())
                continue
            result = error = None
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                try:
                    result = function(*step)
                except st.TraceError:
                    raise
                except Exception as raised:
                    error = type(raised).__name__
            results.append(result)
            seen[f"step {number}: error"] = error
            seen[f"step {number}: result"] = copy.deepcopy(result)
            seen[f"step {number}: printed"] = printed.getvalue()
            seen[f"step {number}: arguments"] = copy.deepcopy(arrays_in(step))
            seen[f"step {number}: shared memory"] = [
                bool(np.shares_memory(a, b)) for a in arrays_in(result) for b in arrays_in((step, result))
            ]
    seen["earlier results at the end"] = results
    return Run(function, seen, [str(w.message) for w in caught if w.category is st.FallbackWarning])


def arrays_in(value):
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, (tuple, list, dict)):
        return [
            array
            for item in (value.values() if isinstance(value, dict) else value)
            for array in arrays_in(item)
        ]
    return [value] if isinstance(value, np.ndarray) else []


def assert_same(got, want, exact=True, where=""):
    """The same types, structure and values. Classes are compared by name, as each run makes its own."""
    assert type(got).__qualname__ == type(want).__qualname__, f"{where}: {got!r} instead of {want!r}"
    if dataclasses.is_dataclass(want) and not isinstance(want, type):
        got, want = ([getattr(x, field.name) for field in dataclasses.fields(x)] for x in (got, want))
    if isinstance(want, dict):
        got, want = list(got.items()), list(want.items())
    if isinstance(want, (tuple, list)):
        assert len(got) == len(want), f"{where}: {got!r} instead of {want!r}"
        for a, b in zip(got, want, strict=True):
            assert_same(a, b, exact, where)
    elif isinstance(want, (np.ndarray, np.generic, float, complex)):
        _assert_same_numbers(np.asarray(got), np.asarray(want), exact, where)
    else:
        assert got == want, f"{where}: {got!r} instead of {want!r}"


def _assert_same_numbers(got, want, exact, where):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), where
    if want.dtype.kind == "c":
        _assert_same_numbers(got.real, want.real, exact, where)
        _assert_same_numbers(got.imag, want.imag, exact, where)
    elif want.dtype.kind != "f" or exact:
        np.testing.assert_array_equal(got, want, where)
        if want.dtype.kind == "f":
            numbers = ~np.isnan(want)
            np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(want[numbers]), where)
    else:
        tolerance = {2: 4e-3, 4: 2e-5}.get(want.dtype.itemsize, 1e-11)
        scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale, err_msg=where)
