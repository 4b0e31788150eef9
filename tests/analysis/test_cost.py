"""Costs agree with counts made another way: by hand, by running the loops, and by tracemalloc."""

import re
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import sympy

import symtrace as st
from tests.numpy_ops import harness
from tests.numpy_ops.samples import GUARDED, RUN_TIME, SYMBOLIC, UFUNCS

GPT2 = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gpt2.py"))
N, M, P = 8, 5, 3


def specs(*shapes):
    return [st.Spec(tuple(shape), "float64") for shape in shapes]


def at(formula, **sizes):
    value = formula.subs({symbol: sizes[symbol.name] for symbol in formula.free_symbols})
    assert isinstance(value, sympy.Integer)
    return int(value)


def cost_of_line(line):
    function, names = harness.function_of(line)
    dtypes = {"i": "int64", "ij": "int64", "mask": "bool", "keep": "bool"}
    arguments = [st.Spec(tuple(harness.SHAPES[name]), dtypes.get(name, "float64")) for name in names]
    return st.trace(function, *arguments).cost()


FLOPS = {
    "a @ c": 2 * N * M * N,
    "a @ u": 2 * N * M,
    "v @ a": 2 * N * M,
    "c @ t.transpose(2, 0, 1)": P * 2 * M * N * M,
    "np.dot(a, t)": 2 * N * M * N * P,
    "np.dot(a, z)": N * M,
    "np.inner(a, b)": 2 * N * N * M,
    "np.vdot(a, b)": 2 * N * M,
    "np.vecdot(a, b, axis=0)": 2 * N * M,
    "np.tensordot(a, t)": 2 * N * M * P,
    "np.tensordot(a, t, (0, 0))": 2 * N * M * M * P,
    "np.tensordot(a, t, ([1, 0], [1, 0]))": 2 * N * M * P,
    "np.outer(v, u)": N * M,
    "np.einsum('ij,jk->ik', a, c)": 2 * N * M * N,
    "np.einsum('ij,jk', a, c)": 2 * N * M * N,
    "np.einsum('...j,...jk->...k', a, t)": 2 * N * M * P,
    "np.einsum('ij,ij->ij', a, b)": N * M,
    "np.einsum('ij->i', a)": N * M,
    "np.einsum('ij->ji', a)": 0,
    "np.convolve(v, u, 'valid')": 2 * (N - M + 1) * M,
    "np.tanh(a + u)": 2 * N * M,
    "np.where(mask, v[:, None], 0)": N * M,
    "a[1:, ::2] * 2": (N - 1) * 3,
    "a[:6] * 2": 6 * M,
    "a.sum(axis=0)": N * M,
    "np.add.reduce(a)": N * M,
    "np.var(a)": 4 * N * M,
    "np.cumsum(a, axis=1)": N * M,
    "np.trace(a)": M,
    "np.sort(a, axis=0)": N * M * 3,
    "np.sort(a, axis=None)": N * M * 6,
    "x = a.copy(); x.sort(0); x": N * M * 3,
    "np.searchsorted(v, u)": M * 4,
    "np.fft.fft(c)": M * 5 * N * 3,
    "np.fft.rfft(a, axis=0)": M * 5 * N * 3 // 2,
    "np.fft.fft2(s)": 2 * N * 5 * N * 3,
    "np.linalg.inv(s)": 2 * N**3,
    "np.linalg.cholesky(s)": N**3 // 3,
    "np.linalg.solve(s, a)": 2 * N**3 // 3 + 2 * N * N * M,
    "np.linalg.norm(a)": 2 * N * M,
    "np.add.at(a, i, 1.0)": P * M,
    "np.concatenate([a.T.copy(), c])[:, i].astype('float32')": 0,
}


@pytest.mark.parametrize("line", FLOPS)
def test_flops(line):
    cost = cost_of_line(line)
    assert (at(cost.flops, n=N, m=M, p=P), cost.not_counted) == (FLOPS[line], [])


ELEMENTS_MOVED = {
    "a + b": 3 * N * M,
    "a * a": 2 * N * M,
    "a + u": 2 * N * M + M,
    "np.add(a, 1, out=b)": 2 * N * M,
    "a += b; a": 3 * N * M,
    "a @ c": 2 * N * M + N * N,
    "a.T[1:, None]": 0,
    "a.reshape(-1)": 0,
    "a.T.reshape(-1)": 2 * N * M,
    "a[i]": P + 2 * P * M,
    "a[0] = u; a": 2 * M,
    "a[1:] = 0; a": (N - 1) * M,
    "a[i] = u; a": P + M + P * M,
    "np.zeros_like(a)": N * M,
    "np.empty_like(a)": 0,
}


@pytest.mark.parametrize("line", ELEMENTS_MOVED)
def test_bytes_moved(line):
    assert at(cost_of_line(line).bytes_moved, n=N, m=M, p=P) == 8 * ELEMENTS_MOVED[line]


@pytest.mark.parametrize("line", (UFUNCS + SYMBOLIC + GUARDED + RUN_TIME)[::5])
def test_any_op_gives_whole_numbers_and_text(line):
    function, names = harness.function_of(line)
    for dtype in ("float64", "int64"):
        arguments = [harness.make_input(name, harness.TRACED_AT, dtype, "C") for name in names]
        if not isinstance(harness.outcome(function, *arguments), Exception):
            break
    graph = st.trace(function, *arguments)
    cost = graph.cost()
    for formula in (cost.flops, cost.bytes_moved, cost.peak_bytes):
        value = formula.subs(dict.fromkeys(graph.symbols.values(), 7))
        assert isinstance(value, sympy.Integer) and value >= 0
    assert str(cost).startswith("cost of sample()")


def test_formulas_are_ordinary_polynomials_in_the_graphs_symbols():
    graph = st.trace(lambda a, b: a @ b, np.ones((2, 3)), np.ones((3, 4)))
    m, k, also_k, n = (graph.symbols[f"{name}.shape[{axis}]"] for name in "ab" for axis in (0, 1))
    cost = graph.cost()
    assert cost.flops == 2 * m * n * k
    assert cost.bytes_moved == cost.peak_bytes == sympy.expand(8 * (m * k + k * n + m * n))
    assert cost.flops.subs({also_k: 20, m: 10, k: 20, n: 30}) == 12000


def test_ops_with_no_rule_are_listed_by_line():
    def function(a):
        first = np.linalg.cond(a) + np.linalg.cond(a)
        return first, np.unique(a)

    cost, start = st.trace(function, np.eye(3)).cost(), function.__code__.co_firstlineno
    listed = [(op, line.lineno - start, count) for op, line, count in cost.not_counted]
    assert listed == [("linalg.cond", 1, 2), ("unique", 2, 1)]
    assert "linalg.cond" in str(cost).partition("FLOPs not counted")[2]
    assert re.search(r" not counted .* return first", str(cost))


def test_lines_are_ranked_with_numbers_at_the_traced_sizes():
    def function(a):
        b = a + 1
        return np.linalg.svd(b, compute_uv=False), np.linalg.svd(b), np.linalg.eigh(b.T @ b), np.linalg.qr(b)

    cost = st.trace(function, np.ones((300, 30))).cost()
    m, n = 300, 30
    svds = 4 * m * n**2 - 4 * n**3 // 3 + 4 * m**2 * n + 8 * m * n**2 + 9 * n**3
    flops = m * n + svds + 2 * m * n**2 + 9 * n**3 + 2 * (2 * m * n**2 - 2 * n**3 // 3)
    assert cost.not_counted == []
    assert cost.flops.subs(dict(zip(sorted(cost.flops.free_symbols, key=str), (m, n), strict=True))) == flops
    assert f"at the traced sizes\n  FLOPs         {flops / 1e6:.3g} M" in str(cost)
    first, second = str(cost).partition("by line")[2].splitlines()[2:]
    assert "svd" in first and "9 k " in second and "144 kB" in second


def test_a_transformer_costs_what_the_known_formula_says():
    layers, d, heads, vocabulary = 3, 768, 12, 50257
    weights = GPT2["make_weights"](lambda shape: st.Spec(shape, "float32"), layers, d, vocabulary, 1024)
    graph = st.trace(GPT2["next_token_logits"], st.Spec(("n",), "int64"), weights, st.static(heads))
    cost, n = graph.cost(), graph.symbols["n"]
    products = sum(part.flops for line, part in cost.by_line.items() if " @ " in line.quoted())
    beside_them = layers * (9 * n * d + 2 * heads * n**2)  # biases, scaling and the mask
    assert products == sympy.expand(
        layers * (24 * n * d**2 + 4 * n**2 * d) + 2 * d * vocabulary + beside_them
    )
    assert sum(part.flops for part in cost.by_line.values()) == cost.flops
    assert sum(part.bytes_moved for part in cost.by_line.values()) == cost.bytes_moved


def test_layers_with_sizes_of_their_own_are_written_once():
    weights = GPT2["make_weights"](lambda shape: np.zeros(shape, "float32"), 4, 24, 50, 16)
    text = str(st.trace(GPT2["next_token_logits"], np.arange(5), weights, st.static(2)).cost())
    assert "FLOPs         4 n m sum(k[i]) + " in text
    assert "k[i]   weights['blocks'][i]['mlp.c_fc']['weight'].shape[1], for 4 values of i" in text
    assert len(text.splitlines()) < 40 and max(map(len, text.splitlines())) < 160


def chain(x):
    for _ in range(5):
        x = np.tanh(x)
    return x


def views_keep_their_base(x):
    corner = np.exp(x)[:2]
    return np.sin(x)[:2] + corner


def in_place(x):
    y = np.exp(x)
    y += x
    np.sin(y, out=y)
    return y.T


def depends_on_sizes(x):
    return (x @ x.T).sum() + np.cos(np.exp(x)).sum()


def looped(x):
    return st.fori_loop(0, 3, lambda i, y: y + np.exp(x).sum(), x)


@pytest.mark.parametrize("shape", [(600, 200), (200, 600)])
@pytest.mark.parametrize("function", [chain, views_keep_their_base, in_place, depends_on_sizes, looped])
def test_peak_memory_is_what_a_replay_allocates(function, shape):
    graph, x = st.trace(function, *specs("nm")), np.ones(shape)
    replay = graph.compile("numpy")
    replay(x)
    # The formula leaves out scratch inside a NumPy call, and NumPy 2.1 gives every sum a 64 KiB buffer.
    usual_buffer = np.setbufsize(16)
    tracemalloc.start()
    try:
        replay(x)
        measured = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        np.setbufsize(usual_buffer)
    assert at(graph.cost().peak_bytes, n=shape[0], m=shape[1]) - x.nbytes == pytest.approx(measured, abs=4096)


def test_dominated_amounts_leave_the_maximum():
    graph = st.trace(chain, *specs("n"))
    assert graph.cost().peak_bytes == 24 * graph.symbols["n"]


def test_frozen_weights_still_take_memory():
    graph = st.trace(lambda x, a, b: x @ a @ b, np.ones(4), np.eye(4), np.eye(4))
    assert graph.freeze(a=np.eye(4), b=np.eye(4)).cost().peak_bytes == 8 * (2 * 16 + 3 * 4)


def test_very_many_live_sizes_are_all_counted():
    graph = st.trace(lambda xs: [np.exp(x) for x in xs], specs(*([f"n{k}"] for k in range(450))))
    assert graph.cost().peak_bytes == 16 * sympy.Add(*graph.symbols.values())


def test_a_cond_costs_its_larger_branch():
    def function(a, flag):
        return st.cond(flag > 0, lambda: (a @ a.T).sum(), lambda: np.exp(np.exp(np.exp(a))).sum())

    cost = st.trace(function, *specs("nm", "")).cost()
    for n, m in [(1, 9), (9, 2)]:
        assert at(cost.flops, n=n, m=m) == 1 + max(2 * n * n * m + n * n, 4 * n * m)
    assert sum(part.flops for part in cost.by_line.values()) == cost.flops


def test_a_while_loop_names_its_turns():
    cost = st.trace(lambda x: st.while_loop(lambda v: v.sum() > 1, lambda v: v / 2, x), *specs("n")).cost()
    assert at(cost.flops, n=10, turns=3) == 4 * 11 + 3 * 10
    assert "known at run time" in str(cost)


def test_a_run_time_size_is_its_symbol():
    graph = st.trace(lambda x: np.exp(x[x > 0]), *specs("n"))
    assert graph.cost().flops == graph.symbols["n"] + graph.outputs.shape[0]


ROWS = [
    lambda a, i, j: a[i, :j],
    lambda a, i, j: a[j:i],
    lambda a, i, j: a[:i, j + 1 :],
    lambda a, i, j: a[2 * j : 5, :i],
    lambda a, i, j: a[:i:2, :j:3],
]


@pytest.mark.parametrize("part", ROWS)
def test_triangular_loops_cost_the_sum_of_their_turns(part):
    def function(a):
        def row(i, total):
            return st.fori_loop(1, i, lambda j, inner: inner + part(a, i, j).sum(), total)

        return st.fori_loop(0, len(a), row, np.float64(0))

    cost = st.trace(function, *specs("nm")).cost()
    for n, m in [(0, 3), (1, 1), (2, 5), (9, 4), (7, 7), (6, 11), (5, 0)]:
        a = np.ones((n, m))
        assert at(cost.flops, n=n, m=m) == sum(part(a, i, j).size + 1 for i in range(n) for j in range(1, i))
    assert ("sum(" in str(cost.flops)) == (part is ROWS[-1])  # only a stride has no closed form


def test_a_square_triangle_is_a_polynomial():
    def function(a):
        return st.fori_loop(0, len(a), lambda i, total: total + a[i, :i] @ a[:i, i], np.float64(0))

    graph = st.trace(function, *specs("nn"))
    assert graph.cost().flops == graph.symbols["n"] ** 2


def test_a_loop_needs_the_memory_of_its_largest_turn():
    def function(x):
        return st.fori_loop(0, len(x), lambda i, total: total + np.exp(x[:i]).sum(), np.float64(0))

    assert at(st.trace(function, *specs("n")).cost().peak_bytes, n=1000) == pytest.approx(16000, abs=32)


@pytest.mark.parametrize("step", [2, -1, -3])
def test_a_loop_with_a_step(step):
    def function(x, start, stop):
        return st.fori_loop(start, stop, lambda i, total: total + x[:i].sum(), np.float64(0))

    graph = st.trace(function, *specs("n"), 1, 4)
    (loop,) = (node for node in graph._program.nodes if node.regions)
    loop.replace_operands((*loop.args[:2], step, *loop.args[3:]), {})
    flops = graph.cost().flops
    for start, stop in [(1, 8), (8, 1), (3, 3), (12, 0), (0, 12)]:
        assert at(flops, n=9, start=start, stop=stop) == sum(min(i, 9) + 1 for i in range(start, stop, step))
