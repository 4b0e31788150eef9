"""Any library's array traces as a NumPy array, and gives up its data only when that is needed."""

import subprocess
import sys
import types

import numpy as np
import pytest

import symtrace as st
from symtrace import libraries
from tests.scenarios import v

MAKERS = {
    "torch": ("torch", lambda module, x: module.from_numpy(x)),
    "jax": ("jax.numpy", lambda module, x: module.asarray(x)),
    "dask": ("dask.array", lambda module, x: module.from_array(x, chunks=2)),
    "array_api_strict": ("array_api_strict", lambda module, x: module.asarray(x)),
}


def made_by(library, n=3):
    module, make = MAKERS[library]
    return make(pytest.importorskip(module), v(n, "f4"))


def branching(x):
    return x * 2 if x.sum() > 4 else -x


@pytest.mark.parametrize("library", MAKERS)
def test_an_array_is_described_in_numpys_terms(library):
    x = made_by(library)
    assert libraries.place_of(x) == libraries.Place(library, "cpu")
    assert libraries.dtype_of(x) == np.float32 and libraries.to_host(x).tolist() == [1, 2, 3]


@pytest.mark.parametrize("library", MAKERS)
def test_the_graph_is_the_one_that_numpy_gives(library):
    graph = st.trace(branching, made_by(library))
    assert str(graph) == str(st.trace(branching, v(3, "f4")))
    assert graph(v(4, "f4")).tolist() == [2, 4, 6, 8]
    assert not graph.failures(made_by(library, 5))
    assert [failure.guard.kind for failure in graph.failures(made_by(library, 2))] == ["data"]
    (failure,) = st.trace(branching, v(3)).failures(made_by(library))
    assert "float32, ndim 1 and shape (3,)" in str(failure)


def test_jit_traces_once_for_all_libraries():
    jitted = st.jit(lambda x: x * 2)
    for x in [*map(made_by, MAKERS), v(3, "f4")] * 2:
        got = jitted(x)
        assert type(got) is type(x) and libraries.to_host(got).tolist() == [2, 4, 6]
    assert len(jitted.graphs) == 1


def test_only_the_dask_arrays_that_a_branch_needs_are_computed():
    computed = []

    def spied(name):
        def note(block):
            computed.append(name)
            return block

        return made_by("dask").map_blocks(note, meta=np.empty(0, "f4"))

    def f(large, flag, step):
        y = np.exp(large)
        shifted = flag.copy()
        shifted[1:] += step[1:]
        return y if shifted.sum() > 10 else -y

    st.trace(lambda x: x - x.mean(), spied("unused"))
    graph = st.trace(f, spied("large"), spied("flag"), spied("step"))
    assert set(computed) == {"flag", "step"}
    assert not graph.failures(v(3, "f4"), v(3, "f4"), v(3, "f4"))
    assert graph.failures(spied("large"), spied("flag") * 0, spied("step"))
    assert set(computed) == {"flag", "step"}


def test_a_dask_array_of_unknown_shape_is_refused():
    x = made_by("dask")
    with pytest.raises(st.TraceError, match="compute_chunk_sizes"):
        st.trace(branching, x[x > 1])


def test_under_jax_transforms():
    jax, x = pytest.importorskip("jax"), made_by("jax")
    squares = st.jit(lambda x: (x * x).sum())
    assert jax.jit(squares)(x) == 14 and jax.vmap(squares)(x[:, None]).tolist() == [1, 4, 9]
    assert jax.grad(squares)(x).tolist() == [2, 4, 6] and len(squares.graphs) == 1
    with pytest.raises(st.UndecidableError, match=r"st\.cond"):
        jax.jit(st.jit(branching))(x)
    with pytest.raises(st.TraceError, match="bfloat16"):
        squares(x.astype("bfloat16"))


def test_two_libraries_in_one_call_are_named():
    jitted = st.jit(lambda a, more: a + more["b"])
    arguments = made_by("torch"), {"b": made_by("jax")}
    for call in (jitted, jitted, st.trace(jitted, *arguments)):
        with pytest.raises(st.SymtraceError, match=r"a is torch's, on cpu\n  more\['b'\] is jax's, on cpu"):
            call(*arguments)


def test_two_devices_in_one_call_are_named():
    xp = pytest.importorskip("array_api_strict")
    away = xp.asarray(v(3, "f4"), device=xp.Device("device1"))
    graph = st.trace(lambda a, b: a + b, away, away)
    with pytest.raises(st.SymtraceError, match=r"(?s)b is numpy's, on cpu.*Move b to"):
        graph(away, v(3, "f4"))
    with pytest.raises(st.SymtraceError, match="Move them to one device"):
        graph(away, made_by("array_api_strict"))


def test_a_backend_says_which_arrays_it_does_not_take():
    with pytest.raises(
        st.SymtraceError, match=r"'native' backend does not take dask arrays.*\n.*'array_api'"
    ):
        st.jit(lambda x: x + 1, backend="native")(made_by("dask"))


@pytest.mark.filterwarnings("error")
def test_jit_never_runs_eagerly_on_another_librarys_arrays():
    state = types.SimpleNamespace(w=made_by("torch"))

    def untraceable(x):
        return (x + state.w).tobytes()

    def handles(x):
        try:
            return x[np.argmax(x) + 5]
        except IndexError:
            return x

    with pytest.raises(st.TraceError, match="tobytes"):
        st.jit(untraceable)(v(3))
    with pytest.raises(st.TraceError, match="handles an error"):
        st.jit(handles)(made_by("torch"))
    limited = st.jit(lambda x: x + state.w, max_graphs=1)
    limited(v(3))
    with pytest.raises(st.LimitError):
        limited(v(3, "i4"))


def test_the_programs_own_error_comes_after_the_writes_before_it():
    def f(x, y):
        x += 1
        return x @ y

    x, jitted = made_by("torch"), st.jit(f)
    with pytest.raises(ValueError):
        jitted(x, made_by("torch", 4))
    assert x.tolist() == [2, 3, 4] and not jitted.graphs


@pytest.mark.parametrize("library", MAKERS)
def test_the_programs_own_error_holds_real_values(library):
    def f(x):
        error = KeyError(len(x), [x * 2])
        error.shape = x.shape
        raise error

    x = made_by(library)
    with pytest.raises(KeyError) as caught:
        st.jit(f)(x)
    length, [doubled] = caught.value.args
    assert type(length) is type(caught.value.shape[0]) is int
    assert length == 3 and type(doubled) is type(x) and float(doubled[2]) == 6


def test_explain_shows_why_a_tensor_was_traced_again():
    jitted = st.jit(branching)
    jitted(made_by("torch"))
    assert jitted(made_by("torch", 2)).tolist() == [-1, -2]
    assert "Graph 2" in str(jitted.explain()) and "> 4" in str(jitted.explain())


def test_no_library_is_imported_for_numpy_arrays():
    code = (
        "import sys, numpy, symtrace\n"
        "symtrace.jit(lambda x: x + isinstance(x, numpy.ndarray), backend='numpy')(numpy.ones(2))\n"
        "assert not {'torch', 'jax', 'dask', 'cupy', 'array_api_compat'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_torch_function_is_refused_with_the_remedy():
    torch = pytest.importorskip("torch")
    with pytest.raises(st.TraceError, match=r"exp is a function of torch(.|\n)*Use NumPy's"):
        st.jit(lambda x: torch.exp(x))(torch.ones(2))
