"""Users' own operations."""

import zlib

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import BACKENDS, assert_same, module, scenario, v


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_rule_gives_symbolic_shapes_without_running_the_op(backend):
    calls = []

    @st.custom_op("doubled", infer=lambda x, times: st.Spec((times * x.shape[0],), x.dtype))
    def repeated(x, times):
        calls.append(times)
        return np.tile(x, times)

    graph = st.trace(lambda x, k: repeated(x, k) + 1, v(3), 2)
    assert calls == []
    assert graph.outputs.shape == (graph.symbols["k"] * graph.symbols["x.shape[0]"],)
    assert_same(graph.compile(backend)(v(2), 3), np.tile(v(2), 3) + 1)
    assert calls == [3]


def test_without_a_rule_sizes_are_bound_at_run_time():
    @st.custom_op("positives")
    def positives(x):
        return np.array([value for value in x.tolist() if value > 0], float), "done"

    f = st.jit(lambda x: np.ones(len(positives(x)[0])), fallback=False)
    assert [f(v(n) - 2).shape for n in (5, 1, 9)] == [(3,), (0,), (7,)]
    assert len(f.graphs) == 1


def test_an_existing_compiled_function_needs_no_change_in_its_callers():
    st.custom_op("adler32")(zlib.adler32)
    f = st.jit(lambda x: zlib.adler32(x * 2) % 1000, fallback=False)
    assert [f(v(n)) for n in (2, 5)] == [zlib.adler32(v(n) * 2) % 1000 for n in (2, 5)]
    assert len(f.graphs) == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_op_that_writes(backend):
    @st.custom_op("clear", infer=lambda target: None, mutates=("target",))
    def clear(target):
        target[:] = 0

    def f(x):
        before = x * 2
        clear(x)
        return before + x * 3

    x = v(70_001)
    assert_same(st.trace(f, v(2)).compile(backend)(x), v(70_001) * 2)
    assert not x.any()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("wrong", [lambda x: x[1:], lambda x: x.astype("f4")])
def test_a_result_that_contradicts_its_rule_is_an_error(backend, wrong):
    @st.custom_op("liar", infer=lambda x: x)
    def liar(x):
        return wrong(x)

    with pytest.raises(st.SymtraceError, match=r"liar returned .* promised float64 of shape \(3,\)"):
        st.trace(lambda x: liar(x) * x + 1, v(2)).compile(backend)(v(3))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("infer", "function", "message"),
    [
        (lambda x: x, lambda x: x.tolist(), "[float, float, float], but its output rule promised array."),
        (lambda x: x, lambda x: (x, x), "(array, array), but its output rule promised array."),
        (lambda x: x, np.ma.array, "MaskedArray, but its output rule promised array."),
        (lambda x: (x, x), lambda x: [x, x], "[array, array], but its output rule promised (array, array)."),
        (lambda x: (x, int), lambda x: (x, 0.5), "(array, float), but its output rule promised (array, int)"),
        (lambda x: float, np.sum, "array, but its output rule promised float."),  # it would promote float32
        (lambda x: None, lambda x: x, "array, but its output rule promised None."),
    ],
)
def test_a_result_of_another_structure_or_type_is_an_error(backend, infer, function, message):
    @st.custom_op("misfit", infer=infer)
    def misfit(x):
        return function(x)

    with pytest.raises(st.SymtraceError) as caught:
        st.trace(lambda x: misfit(x), v(2)).compile(backend)(v(3))
    assert f"misfit returned {message}" in str(caught.value)


@scenario()
def test_without_a_rule_a_result_may_turn_into_a_subclass():
    @st.custom_op("without_negatives")
    def without_negatives(x):
        return np.ma.masked_less(x, 0) if x.min() < 0 else x

    return lambda x: without_negatives(x).sum(), [(v(3),), (v(3) - 2,)]


def test_a_name_belongs_to_one_function_but_a_cell_may_run_again():
    cell, names = (
        "@st.custom_op('in_a_cell')\ndef scale(x): return x * {}",
        {"st": st, "__name__": "__main__"},
    )
    exec("def f(x): return scale(x)\n" + cell.format(2), names)
    f = st.jit(names["f"], fallback=False)
    assert_same(f(v(2)), v(2) * 2)
    exec(cell.format(3), names)
    assert_same(f(v(2)), v(2) * 3)
    with pytest.raises(st.SymtraceError, match=r"already registered for __main__\.scale"):
        st.custom_op("in_a_cell")(lambda x: x)


def test_bad_definitions_are_errors():
    with pytest.raises(TypeError, match="needs a name"):
        st.custom_op(lambda x: x)
    with pytest.raises(ValueError, match="'y'"):
        st.custom_op("bad_target", mutates=["y"])(lambda x: x)
    with pytest.raises(TypeError, match="must return a Spec"):
        st.trace(st.custom_op("bad_rule", infer=lambda x: x.shape)(lambda x: x), v(2))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["add", "resize", "constant", "getitem", "cond"])
def test_an_op_may_have_the_name_of_a_built_in_one(backend, name, tmp_path):
    @st.custom_op(name, infer=lambda x, y: x)
    def difference(x, y):
        return x - y

    graph = st.trace(lambda x: np.add(difference(x, 3), np.resize(x, len(x))) * 2, v(3))
    graph.save(tmp_path / "graph")
    for one in (graph, st.load(tmp_path / "graph")):
        assert_same(one.compile(backend)(v(5)), (2 * v(5) - 3) * 2)


@pytest.mark.parametrize(
    "program",
    [
        "import binascii\nf = lambda x: binascii.crc32(x * 2)",
        "import binascii as b\nf = lambda x: b.crc_hqx(x * 2, 0)",
        "from zlib import crc32 as checksum\nf = lambda x: checksum(x * 2)",
        "import scipy.stats\nf = lambda x: scipy.stats.variation(x * 2)",
        "table = {'sum': __import__('zlib').adler32}\nf = lambda x: table['sum'](x * 2)",
        "from scipy.stats import mode as m\nf = lambda x: m(x * 2).mode",
    ],
)
def test_the_line_that_a_refusal_offers_works_when_pasted(program, monkeypatch):
    monkeypatch.setattr("symtrace.core.custom._by_name", {})
    monkeypatch.setattr("symtrace.core.custom._by_callable", {})
    names = module(f"import symtrace as st\n{program}")
    with pytest.raises(st.TraceError) as caught:
        st.trace(names["f"], v(3))
    exec(str(caught.value).splitlines()[-1].strip(), names)
    assert st.jit(names["f"], fallback=False)(v(4)) == names["f"](v(4))


def test_an_undeclared_write_that_the_trace_sees_is_refused_and_taken_back():
    @st.custom_op("sneaky")
    def sneaky(x):
        x += 1
        return x.sum()

    x = v(3)
    with pytest.raises(st.TraceError, match="sneaky writes to an argument that it does not declare"):
        st.trace(lambda x: sneaky(x), x)
    assert_same(x, v(3))


@scenario(graphs=1)
def test_an_undeclared_write_that_the_trace_does_not_see_keeps_its_place():
    @st.custom_op("unseen", infer=lambda *_: None)
    def unseen(*arrays):
        for array in arrays:
            array += 1

    def f(x):
        constant, doubled = np.array([1.0, 2.0]), x * 2
        before = x * 3 + doubled
        unseen(x, constant, doubled)
        return before + x * 3 + doubled, constant * 2

    return f, [(v(70_001),), (v(3),)]
