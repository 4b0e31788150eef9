"""What a Graph tells its user, and how it turns down arguments."""

import gc
import random
import weakref

import networkx as nx
import numpy as np
import pytest
import sympy

import symtrace as st
from symtrace.core.table import OPS
from symtrace.ir.trees import leaves, map_leaves
from tests.scenarios import BACKENDS, assert_same, r, v


def scores(q, k, temperature=1.0):
    s = q @ k.T / temperature
    return s[-128:] if len(q) > 128 else s


LINE = scores.__code__.co_firstlineno


@pytest.fixture
def graph():
    return st.trace(scores, r(8, 64), r(10, 64), 0.7)


def conditions(graph):
    return [str(guard) for guard in graph.guards if guard.expr is not None]


def test_guards_carry_the_users_line(graph):
    found = [(str(g), g.kind, g.filename, g.lineno, g.reason) for g in graph.guards if g.expr is not None]
    assert found == [
        ("q.shape[1] == k.shape[1]", "shape", __file__, LINE + 1, "matmul"),
        ("q.shape[0] <= 128", "shape", __file__, LINE + 2, "branch"),
    ]
    assert {guard.kind for guard in graph.guards} == {"input", "shape", "state"}


def test_a_guard_error_reads_like_an_answer(graph):
    with pytest.raises(st.GuardError) as error:
        graph(r(200, 32), r(1, 32), 1.3)
    assert str(error.value).splitlines()[:4] == [
        "this graph of scores() does not fit these arguments.",
        "  needs   q.shape[0] <= 128",
        "  got     q.shape[0] = 200",
        f"  because test_graph.py:{LINE + 2}   return s[-128:] if len(q) > 128 else s",
    ]
    assert [failure.values for failure in error.value.failures] == [{"q.shape[0]": 200}]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("others", "error", "message"),
    [
        ((v(4), 1.0), st.GuardError, r"x.shape\[0\] = 3, y.shape\[0\] = 4"),
        ((v(3, "f4"), 1.0), st.GuardError, "dtype float32"),
        ((r(3, 1), 1.0), st.GuardError, "ndim 2"),
        (([1.0, 2.0, 3.0], 1.0), st.GuardError, "of type list"),
        ((v(3), "1"), st.GuardError, r"type\(k\) = str"),
        ((v(3),), TypeError, "missing 1 required positional argument: 'k'"),
        ((v(3), 1.0, 2), TypeError, "takes 3 positional arguments but 4"),
    ],
)
def test_wrong_arguments_are_turned_down_before_any_write(backend, others, error, message):
    def f(x, y, k):
        x += 1
        x *= y * k

    x = v(3)
    with pytest.raises(error, match=message):
        st.trace(f, v(5), v(5), 2.0).compile(backend)(x, *others)
    assert_same(x, v(3))


def test_arguments_bind_by_the_signature():
    def f(a, /, b, *rest, scale=2.0, **named):
        return (a + b + sum(rest) + named["c"]) * scale

    graph = st.trace(f, v(2), v(2), v(2), c=1.0, scale=3.0)
    assert_same(graph(v(3), v(3), v(3), c=5.0), f(v(3), v(3), v(3), c=5.0))
    assert list(graph.inputs) == ["a", "b", "rest", "scale", "named"]


def test_omitted_defaults_and_static_values_are_pinned():
    graph = st.trace(scores, st.static(r(8, 4)), r(3, 4))
    assert graph.outputs.shape == (8, graph.symbols["k.shape[0]"])
    assert not graph.failures(r(8, 4), k=r(9, 4), temperature=1.0)
    assert [str(failure.guard) for failure in graph.failures(r(7, 4), r(9, 4), 2.0)] == [
        "q.shape[0] == 8",
        "temperature == 1.0",
    ]
    pinned = st.trace(lambda x, n: x[:n], v(5), st.static(2))
    assert_same(pinned(v(3), st.static(2)), v(2))
    assert pinned.failures(v(3), 1)


def test_inputs_and_outputs_are_specs():
    graph = st.trace(lambda p, n: {"y": p["w"][0].T[1:], "n": 2 * n}, {"w": [r(3, 4, dtype="f4")]}, 3)
    rows, columns = graph.inputs["p"]["w"][0].shape
    assert (rows.name, graph.inputs["n"]) == ("p['w'][0].shape[0]", graph.symbols["n"])
    assert graph.outputs["y"].dtype == np.float32
    assert [sympy.sympify(size).subs({rows: 5, columns: 0}) for size in graph.outputs["y"].shape] == [0, 5]
    assert graph.outputs["n"] == 2 * graph.symbols["n"]


def test_failures_takes_specs_and_lists_each_guard(graph):
    failures = graph.failures(st.Spec((200, 3)), st.Spec((5, 4)), 1.0)
    assert [str(failure.guard) for failure in failures] == conditions(graph)
    assert graph.failures(st.Spec(("n", "d")), st.Spec((5, "d")), 1.0) == []
    assert len(graph.failures(st.Spec(("n", 2), hints={"n": 500}), r(1, 2), 1.0)) == 1
    assert len(graph.failures(st.Spec((2, 2), "f4"), r(1, 2), 1.0)) == 1


def test_failures_sees_a_guard_on_data_and_changes_nothing():
    def f(x):
        x += 1
        return 1 if x.max() > 5 else 2

    graph, x = st.trace(f, v(2)), v(9)
    assert [(failure.guard.kind, failure.guard.lineno) for failure in graph.failures(x)] == [
        ("data", f.__code__.co_firstlineno + 2)
    ]
    with pytest.raises(st.GuardError):
        graph(x)
    assert_same(x, v(9))


def test_the_listing(graph):
    text = str(graph)
    assert "q: float64[q.shape[0], q.shape[1]]" in text
    assert "k: float64[k.shape[0], q.shape[1]]" in text
    assert f"float64[q.shape[0], k.shape[0]] = q @ v2   # test_graph.py:{LINE + 1}" in text


def test_any_topological_order_of_the_dataflow_is_a_valid_run():
    def f(x, y):
        head, doubled = x[:2], x * 2
        x += y
        kept = head + 1
        y[:] = doubled
        x *= y
        return kept, head - 1

    flow = st.trace(f, v(4), v(4)).dataflow
    assert isinstance(flow, nx.MultiDiGraph)
    assert nx.is_directed_acyclic_graph(flow)
    assert nx.is_frozen(flow)
    for seed in range(30):
        priority, arguments = random.Random(seed), {"x": v(4), "y": r(4)}
        values = {"v0": arguments["x"], "v1": arguments["y"]}
        for number in nx.lexicographical_topological_sort(flow, key=lambda _, p=priority: p.random()):
            node = flow.nodes[number]
            if node["op"] in OPS and node["op"] != "guard":
                args, kwargs = map_leaves(
                    lambda a, known=values: known.get(getattr(a, "name", None), a),
                    (node["args"], node["kwargs"]),
                )
                values[getattr(leaves(node["results"])[0], "name", "")] = OPS[node["op"]].reference(
                    *args, **kwargs
                )
        returned = [values[name] for _, _, name in flow.in_edges(len(flow) - 1, data="value") if name]
        x, y = v(4), r(4)
        assert_same((tuple(returned), arguments["x"], arguments["y"]), (f(x, y), x, y))


def test_users_text_stays_text_in_generated_code():
    nasty = "'\"\n); raise SystemExit #\\"
    graph = st.trace(lambda d: {nasty: d[nasty] * 2, "s": nasty}, {nasty: v(2)})
    assert_same(graph({nasty: v(3)}), {nasty: v(3) * 2, "s": nasty})
    assert "\n); raise" not in graph.compile("numpy").source


def test_a_graph_does_not_keep_its_example_alive():
    x = v(5)
    alive = weakref.ref(x)
    graph = st.trace(lambda x: x * 2 if x.sum() > 0 else x, x)
    del x
    gc.collect()
    assert alive() is None
    assert_same(graph(v(2)), v(2) * 2)


def test_an_unknown_backend_is_an_error(graph):
    with pytest.raises(ValueError, match=r"'fast'.*'native'"):
        graph.compile("fast")


def test_on_guard_hears_each_guard_and_may_forbid_one():
    heard = []
    with st.on_guard(heard.append):
        graph = st.trace(scores, r(8, 4), r(3, 4))
    assert heard == list(graph.guards)

    def forbid(guard):
        if guard.reason == "branch":
            raise PermissionError(str(guard))

    with st.on_guard(forbid), pytest.raises(PermissionError, match="<= 128"):
        st.trace(scores, r(8, 4), r(3, 4))


def test_a_rejection_advises_only_what_can_help():
    def f(x):
        st.check(len(x) > 2)
        return x

    graph = st.trace(f, v(3))
    with pytest.raises(st.GuardError, match="no graph of it takes such arguments"):
        graph(v(1))
    with pytest.raises(st.GuardError, match="A Spec has no data"):
        graph(st.Spec((3,)))


def test_guards_that_only_restate_types_are_folded():
    graph = st.trace(lambda x, k: (np.array([k, 1]), np.polyfit(x, x, 1), x[::k]), v(3), 2)
    *shown, summary = repr(graph.guards).splitlines()
    assert [line.split("   ")[0] for line in shown] == ["k > 0"]
    assert f"{len(graph.guards) - 1} routine guards" in summary


def test_a_list_in_place_of_an_array_is_named():
    with pytest.raises(st.GuardError, match="of type list, not an array"):
        st.trace(lambda x: x + 1, np.ones(2))([1.0, 2.0])


@pytest.mark.parametrize("prepare", [lambda graph: graph, st.Graph.freeze])
def test_a_caller_that_catches_its_rejection_runs_eagerly(prepare):
    def bump(x):
        x += 1
        return x if x[0] > 0 else -x

    inner = prepare(st.trace(bump, np.ones(2)))

    @st.jit
    def outer(x):
        try:
            return inner(x)
        except st.GuardError:
            return x * 2

    with pytest.warns(st.FallbackWarning):
        assert [outer(np.full(2, start))[0] for start in (1.0, -5.0)] == [2, -10]
    with pytest.raises(st.TraceError, match="GuardError may be caught"):
        st.trace(outer, np.full(2, -5.0))
