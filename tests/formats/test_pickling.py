"""Graphs, compiled graphs and jitted functions go to other processes, and compile once there."""

import copy
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import symtrace as st
import symtrace.graph
from symtrace.backends import executable
from symtrace.formats import pickling
from symtrace.formats.decoding import decode
from symtrace.formats.encoding import Encoded, encode
from symtrace.formats.frozen import frozen_behind
from tests.scenarios import assert_same, r, v

cloudpickle = pytest.importorskip("cloudpickle")


@pytest.fixture(params=[pickle, cloudpickle])
def dumps(request):
    return request.param.dumps


@pytest.fixture
def compilations(monkeypatch):
    monkeypatch.setattr(pickling, "_loaded", pickling.Recent(count=8, size=1 << 20))
    seen, compile_program = [], executable.compile_program
    monkeypatch.setattr(executable, "compile_program", lambda *a: seen.append(a) or compile_program(*a))
    return seen


def encoded(graph):
    return encode(frozen_behind(graph.freeze().__wrapped__))


class Accumulator:
    def __init__(self):
        self.total, self.scale = np.zeros(2), 1.0
        self.fast = st.jit(lambda x: x * self.scale)

    def __call__(self, x):
        self.total += x
        return self.total.copy()


SENDER = """
import pickle, sys, numpy as np, scipy.special, symtrace as st
W = np.arange(3.0)
@st.custom_op("pickling.flip", infer=lambda x: x)
def flip(x):
    return x[::-1].copy()
def helper(x):
    return np.add.accumulate(scipy.special.erf(x)) + np.polyval(W, x) + flip(x).cumsum().clip(0, 9)
@st.jit
def fast(x):
    if len(x) > 5:  # a line to quote
        return x
    return helper(x) * np.random.default_rng(1).random(len(x))
graph = st.trace(fast, np.ones(2))
pickle.dump((graph, graph.compile("numpy"), fast, fast.__wrapped__(np.ones(4))), sys.stdout.buffer)
"""
RECEIVER = """
import pickle, sys, warnings, numpy as np, symtrace as st
warnings.simplefilter("error")
*functions, expected = pickle.load(sys.stdin.buffer)
for function in functions:
    np.testing.assert_allclose(function(np.ones(4)), expected, rtol=1e-12)
print(functions[0].failures(np.ones(6))[0])
"""


def test_a_process_without_the_source_runs_them(tmp_path):
    (script := tmp_path / "sender.py").write_text(SENDER)
    sent = subprocess.run([sys.executable, script], capture_output=True, check=True).stdout
    script.unlink()
    done = subprocess.run([sys.executable, "-c", RECEIVER], input=sent, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert "sender.py:11   if len(x) > 5:  # a line to quote" in done.stdout.decode()


def test_the_encoding_is_plain_data_that_keeps_every_bit():
    nan = np.array([0x7FF8000000000123], "u8").view("f8")

    def f(x, n, s):
        return (
            x[..., ::2].astype(">f4") * -0.0,
            nan,
            n**2 + 2**80,
            s / 3 + 1j,
            np.float16(0.1),
            {(1, b"a"): None},
        )

    found = encoded(st.trace(f, v(4), 3, 0.5))
    assert found.objects == []
    again = decode(Encoded(json.loads(json.dumps(found.document)), found.blocks, []))
    assert encode(again).document == found.document
    got = st.Graph(*again.graph_parts()).compile("numpy")(v(7), 5, 0.1)
    assert_same(got, f(v(7), 5, 0.1))
    assert got[1].tobytes() == nan.tobytes()


def test_what_has_no_name_is_set_aside():
    rng = np.random.default_rng(0)
    assert list(map(type, encoded(st.trace(lambda: rng.random(2) + np.random.rand(2))).objects)) == [
        type(rng)
    ]


@pytest.mark.parametrize("name", ["no_such_op", "save", "ndarray.tofile", "os.system", "builtins.eval"])
def test_an_unknown_op_is_named(name):
    found = encoded(st.trace(np.sin, v(2)))
    found.document["ops"][0]["name"] = name
    with pytest.raises(st.FormatError, match=name):
        decode(found)


def test_a_long_program_needs_no_recursion():
    def f(x, s):
        for _ in range(1200):
            s = s * 0.5 + 1.0
            x = x + 1
        return x, s

    graph = pickle.loads(pickle.dumps(st.trace(f, v(2), 0.3)))
    assert_same(graph.compile("numpy")(v(3), 0.7), f(v(3), 0.7))


def test_a_graph_compiles_once_for_each_content(dumps, compilations):
    w = r(3, 2)
    graph = st.trace(lambda x: x @ w, r(4, 3))
    for _ in range(2):
        w += 1
        for rows in range(3):
            assert_same(pickle.loads(dumps(graph))(r(rows, 3)), r(rows, 3) @ w, exact=False)
            assert_same(pickle.loads(dumps(graph.compile()))(r(rows, 3)), r(rows, 3) @ w, exact=False)
    assert len(compilations) == 3  # the original, and one for each state of the weights


def test_equal_graphs_have_one_token():
    def token(w):
        return st.trace(lambda x: x * w, v(2)).__dask_tokenize__()

    assert token(v(2)) == token(v(2)) != token(-v(2))


def test_each_copy_of_a_graph_with_state_has_its_own(dumps):
    graph = st.trace(Accumulator(), v(2)).freeze()
    graph(v(2))
    sent = dumps(graph)
    for twin in (pickle.loads(sent), pickle.loads(sent), copy.deepcopy(graph), copy.copy(graph), graph):
        assert_same([twin(v(2)), twin(v(2))], [2 * v(2), 3 * v(2)])


def test_copies_of_a_graph_with_state_compile_once(dumps, compilations):
    rng, total = np.random.default_rng(5), np.zeros(2)
    sent = dumps(st.trace(lambda x: np.add(total, x * rng.random(), out=total) * 2, v(2)))
    draws = rng.random(2)
    for twin in [pickle.loads(sent) for _ in range(3)]:
        assert_same([twin(v(2)), twin(v(2))], [v(2) * draws[0] * 2, v(2) * draws.sum() * 2], exact=False)
    assert len(compilations) == 1


def test_arrays_may_arrive_read_only():
    w, total = r(2), np.zeros(2)
    graph, buffers = st.trace(lambda x: np.add(total, x * w, out=total) * 2, v(2)), []
    sent = pickle.dumps(graph, 5, buffer_callback=buffers.append)
    assert_same(pickle.loads(sent, buffers=[bytes(buffer) for buffer in buffers])(v(2)), v(2) * w * 2)


def test_copies_of_a_jitted_function_share_graphs_but_not_state(dumps, compilations):
    total, calls = np.zeros(2), 0

    def step(x, gain=2.0):
        total[:] += x * gain
        return total + calls

    jitted = st.jit(step, fallback=False)
    for _ in range(3):
        total += 1
        first, second = pickle.loads(dumps(jitted)), pickle.loads(dumps(jitted))
        assert_same([first(v(2)), first(v(2)), second(v(2))], [total + n * v(2) for n in (2, 4, 2)])
    assert len(compilations) == len(first.graphs) == 1
    assert_same(second.graphs[0](v(2)), total + 4 * v(2))
    calls = 5
    assert_same(pickle.loads(dumps(jitted))(v(2), gain=0.0), total + 5)


def test_copies_do_not_use_up_each_others_limit(dumps):
    name = "sin"
    jitted = st.jit(lambda x: getattr(np, name)(x), max_graphs=1, fallback=False)
    for name in ("sin", "cos", "sin", "tanh"):
        assert_same(pickle.loads(dumps(jitted))(v(2)), getattr(np, name)(v(2)), exact=False)


def test_an_object_and_its_jitted_lambda_stay_together(dumps):
    twin = pickle.loads(dumps(Accumulator()))
    twin.scale = 3.0
    assert_same(twin.fast(v(2)), 3 * v(2))


def test_a_jitted_function_that_calls_another(dumps, compilations):
    w = v(2)
    inner = st.jit(lambda x: x * w)
    outer = st.jit(lambda x: inner(x) + inner(-w), fallback=False)
    for _ in range(3):
        w += 1
        assert_same(pickle.loads(dumps(outer))(v(2)), v(2) * w - w * w)
    assert len(compilations) == 1


def test_a_jitted_function_that_calls_itself(dumps):
    @st.jit
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    assert_same(pickle.loads(dumps(power))(v(2), 3), v(2) ** 3)


def test_without_cloudpickle_only_python_code_is_in_the_way(monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    jitted = st.jit(lambda x: x + 1)
    assert_same(pickle.loads(pickle.dumps(st.trace(jitted, v(2))))(v(3)), v(3) + 1)
    with pytest.raises(pickle.PicklingError, match="Install cloudpickle"):
        pickle.dumps(jitted)


def test_an_unpickled_compiled_graph_shows_its_source_before_any_call():
    compiled = st.trace(lambda x: np.tanh(x), np.ones(3)).compile("numpy")
    assert "tanh" in pickle.loads(pickle.dumps(compiled)).source
