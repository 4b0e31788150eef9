"""Choosing among graphs, tracing again, and falling back."""

import copy
import pickle
import threading
import time
import warnings

import numpy as np
import pytest

import symtrace as st
from symtrace.capture.trace import Capture
from tests.scenarios import assert_same, scenario, v


@pytest.fixture
def traces(monkeypatch):
    """One entry for each trace that starts."""
    started, run = [], Capture.run
    monkeypatch.setattr(Capture, "run", lambda *args, **kwargs: started.append(1) or run(*args, **kwargs))
    return started


def test_a_fallback_warns_once_and_has_each_effect_once(traces, capsys):
    calls = []

    def f(x):
        calls.append(len(x))
        print("called")
        x += 1
        return time.time() * 0 + x

    fast, x = st.jit(f), v(2)
    with pytest.warns(st.FallbackWarning) as caught:
        results = [fast(x)[0] for _ in range(3)]
    # One trace is of the function, and one of the lines before the clock.
    assert (results, calls, capsys.readouterr().out) == ([2, 3, 4], [2, 2, 2], "called\n" * 3)
    assert (len(caught), len(traces), len(fast.graphs)) == (1, 2, 0)
    assert f"test_jitted.py:{f.__code__.co_firstlineno + 4}" in str(caught[0].message)
    assert "time.time" in str(caught[0].message)
    assert "time.time" in str(fast.explain())
    assert caught[0].filename == __file__


def test_a_refusal_of_static_arguments_is_remembered_for_them_alone(traces):
    fast = st.jit(lambda x, n: x * n + 0 * len(globals()))
    with pytest.warns(st.FallbackWarning):
        assert [fast(v(1), st.static(2)) for _ in range(3)] == [2] * 3
    assert len(traces) == 1
    assert (fast(v(1), 2), len(traces)) == (2, 2)


def test_only_the_calls_that_need_it_fall_back():
    fast = st.jit(lambda x, timed: x + time.time() * 0 if timed else x + 1)
    with pytest.warns(st.FallbackWarning):
        fast(v(2), True)
    assert_same(fast(v(2), False), v(2) + 1)
    assert len(fast.graphs) == 1


def test_without_fallback_a_refusal_raises_and_nothing_happens():
    def f(x):
        x += 1
        return time.time()

    x = v(2)
    with pytest.raises(st.TraceError, match=r"time\.time"):
        st.jit(f, fallback=False)(x)
    assert_same(x, v(2))


def test_at_the_limit_existing_graphs_still_serve(traces):
    fast = st.jit(lambda x, name: x * len(name), max_graphs=2)
    with pytest.warns(st.FallbackWarning, match="limit of 2 graphs") as caught:
        results = [fast(v(1), name)[0] for name in ("a", "bb", "ccc", "dddd", "a")]
    assert (results, len(caught), len(traces), len(fast.graphs)) == ([1, 2, 3, 4, 1], 1, 2, 2)
    strict = st.jit(lambda name: name, max_graphs=1, fallback=False)
    strict("a")
    with pytest.raises(st.LimitError):
        strict("b")


def test_graphs_of_edited_code_make_room():
    names = {}
    exec("def f(x): return helper(x)", names)
    fast = st.jit(names["f"], max_graphs=2, fallback=False)
    for k in range(6):
        exec(f"def helper(x): return x * {k}", names)
        assert_same(fast(v(2)), v(2) * k)
    assert len(fast.graphs) <= 2


def test_the_programs_own_error_is_no_fallback():
    def f(x):
        x += 1
        raise KeyError("mine")

    fast, x = st.jit(f, fallback=False), v(2)
    with warnings.catch_warnings(action="error"), pytest.raises(KeyError, match="mine") as error:
        fast(x)
    assert error.value.__context__ is None
    assert_same(x, v(2) + 1)
    assert not fast.graphs


def test_keyword_arguments_share_a_graph():
    @st.jit(fallback=False)
    def f(x, scale, *, shift=0.0):
        """Documented."""
        return x * scale + shift

    assert_same(f(v(2), 2.0, shift=1.0), v(2) * 2 + 1)
    assert_same(f(shift=3.0, scale=1.0, x=v(3)), v(3) + 3)
    assert_same(f(v(3), scale=5.0), v(3) * 5)
    assert (len(f.graphs), f.__name__, f.__doc__) == (1, "f", "Documented.")
    with pytest.raises(TypeError, match="unexpected keyword argument 'shif'"):
        f(v(2), 1.0, shif=1)


def test_static_parameters_and_values():
    by_name, by_value = st.jit(lambda x, n: x * n, static="n"), st.jit(lambda x, n: x * n)
    for n in (2, 3, 2):
        assert_same(by_name(v(n, "i1"), n), v(n, "i1") * n)
        assert_same(by_value(v(n, "i1"), st.static(n)), v(n, "i1") * n)
    assert len(by_name.graphs) == len(by_value.graphs) == 2
    with pytest.raises(ValueError, match="'m'"):
        st.jit(lambda x, n: x, static=["m"])


def test_instances_share_a_methods_graph():
    class Layer:
        def __init__(self, n):
            self.w = v(n)

        @st.jit
        def __call__(self, x):
            return x @ self.w

    assert [Layer(n)(np.ones(n)) for n in (2, 3, 4)] == [3, 6, 10]
    assert len(Layer.__call__.graphs) == 1


def test_explain_gives_the_guard_the_line_and_both_values():
    fast = st.jit(lambda x, tag: x[:4] if len(x) > 8 else x)
    fast(v(3), "<b>"), fast(v(20), "<b>"), fast(v(3), "<i>")
    text, page = str(fast.explain()), fast.explain()._repr_html_()
    for part in (
        "needs   x.shape[0] <= 8",
        "traced  x.shape[0] = 3",
        "got     x.shape[0] = 20",
        "test_jitted.py:",
    ):
        assert part in text
    assert "&lt;i&gt;" in page
    assert "<i>" not in page


def test_threads_share_one_trace(traces):
    fast, results = st.jit(lambda x: (x * 2).sum(), fallback=False), {}
    threads = [threading.Thread(target=lambda n=n: results.update({n: fast(v(n))})) for n in range(1, 9)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: n * (n + 1) for n in range(1, 9)}
    assert len(traces) == 1


@pytest.mark.parametrize("options", [{"backend": "gpu"}, {"max_graphs": 0}])
def test_bad_options_are_errors(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        st.jit(abs, **options)


@st.jit
def doubled(x):
    return x * 2


class Scaler:
    def __init__(self, scale):
        self.scale, self.fast = scale, st.jit(self.apply)

    def apply(self, x):
        return x * self.scale


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_jitted_functions_can_be_copied_and_pickled(duplicate):
    assert duplicate(doubled) is doubled
    scaler = duplicate(Scaler(2))
    scaler.scale = 3
    assert scaler.fast(np.ones(1)) == 3


def test_what_comes_before_an_exit_happens(capsys):
    def f(x):
        print("giving up")
        raise SystemExit(1)

    with pytest.raises(SystemExit):
        st.jit(f)(np.ones(2))
    assert capsys.readouterr().out == "giving up\n"


def test_an_argument_that_holds_itself_can_fall_back():
    loop = []
    loop.append(loop)
    with pytest.warns(st.FallbackWarning):
        assert st.jit(lambda items: id(items))(loop) == id(loop)


def test_an_inlined_function_changes_its_static_argument_itself():
    inner, table = st.jit(lambda x, into: into.update(x=x), static="into"), {"n": 1}
    st.jit(lambda x: inner(x, table), fallback=False)(v(2))
    assert_same(table, {"n": 1, "x": v(2)})


def test_attributes_set_on_a_jitted_function_are_guarded():
    inner = st.jit(lambda x: x)
    outer = st.jit(lambda x: inner(x) * getattr(inner, "scale", 1), fallback=False)
    assert_same(outer(v(2)), v(2))
    for inner.scale in (2, 3):
        assert_same(outer(v(2)), v(2) * inner.scale)


@pytest.mark.parametrize("fallback", [True, False])
def test_an_on_guard_callback_can_forbid_a_guard(fallback):
    def forbid(guard):
        if guard.kind == "shape":
            raise PermissionError(str(guard))

    def branches(x):
        return x if len(x) > 2 else -x

    def hides_errors(x):
        try:
            return branches(x)
        except Exception:
            return x

    for function in (branches, hides_errors):
        jitted = st.jit(function, fallback=fallback)
        with st.on_guard(forbid), pytest.raises(PermissionError, match="> 2"):
            jitted(v(3))
        assert not jitted.graphs
        assert_same(jitted(v(1)), -v(1))


def test_explain_says_why_a_loop_unrolled():
    @st.jit
    def powers(x, count):
        rows = {}
        for i in range(count):
            rows[i] = x**i
        return np.stack(list(rows.values()))

    powers(np.ones(2), 2), powers(np.ones(2), 3)
    assert "remedy  The loop was unrolled because of test_jitted.py" in powers.explain()
    assert "on the iteration (hashed)" in powers.explain()


@scenario(graphs=2)
def test_a_new_call_method_brings_its_own_defaults():
    class Shift:
        def __call__(self, x, by=2):
            return x + by

    def replace():
        Shift.__call__ = lambda self, x, by=3: x + by

    return Shift(), [(v(2),), replace, (v(2),)]
