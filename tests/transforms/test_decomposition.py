"""Each decomposition, run by NumPy piece by piece, against the call that it stands for."""

import dataclasses
import re

import numpy as np
import pytest
import scipy.special

import symtrace as st
from symtrace.backends.numpy import numpy_replay
from symtrace.core import decompositions
from symtrace.ir.program import Value, walk
from symtrace.ir.verifier import verify
from symtrace.transforms.decomposition import Decomposer, decompose
from symtrace.transforms.functionalize import functionalize
from tests.backends.array_api.test_op_table import CALLS, calls
from tests.numpy_ops import harness
from tests.numpy_ops.harness import LAYOUTS, REPLAYED_AT, TRACED_AT, function_of, make_input, outcome

WITH_NAN = "x = np.where(mask, np.nan, a) if a.dtype.kind in 'fc' else a; "
FORMS = """
a.mean(1, where=mask), a.var(0, where=mask, ddof=f), np.std(a, correction=k), a.mean(0, out=u * 1.0)
a.any(0, where=mask), a.prod(1, initial=2), t.min((0, 2), initial=1, where=t > 0)
a.var(1, mean=a.mean(1, keepdims=True)), a.mean(dtype='f4'), np.nanmax(a, initial=1, where=mask)
np.average(t, (2, 0), t[:, :1].sum(1).T ** 2 + 1), np.average(a, 1, returned=True), np.average(v, 0, w)
np.clip(a, -300, 300), np.clip(a, k, None), np.clip(a, 0, 1, out=b, where=mask), np.clip(k, 0, 1)
np.round(a * 1.37, 1), np.round(a * 7, -1), np.polyval(v, a), np.unwrap(a * 3, axis=0, period=2)
np.pad(v, (7, 9), 'reflect'), np.pad(v, (7, 9), 'symmetric'), np.pad(a, 8, 'wrap')
np.pad(a, 1, constant_values=((1, 2), (3, 4))), np.roll(a, np.argmax(v), 1), np.roll(t, (1, 2), 0)
np.correlate(v, u, 'same'), np.correlate(u, v, 'same'), np.convolve(np.tile(v, 50), np.tile(u, 25))
np.choose(ij, [a, u, 1], mode='clip'), np.choose(ij, [a, u], mode='wrap'), np.choose(ij, [a, u])
np.linalg.norm(a, 1), np.linalg.norm(a, -np.inf), np.linalg.norm(a, 'nuc'), np.linalg.norm(v, 0)
np.linalg.norm(a, k), np.linalg.norm(v, f), np.linalg.norm(v, k), np.roll(a, i[:2], (0, 1))
np.isclose(a=a, b=b), np.dot(a, b=c), np.add.outer(v, u, dtype='f8'), np.mean([v, w], 0)
np.linalg.norm(v, 3), np.linalg.norm(t, np.inf, 1, True), np.linalg.matrix_norm(t, ord=2)
np.digitize(a, [1, 0, -1], True), np.digitize(a, v), np.interp(a, np.sort(v), w, -1, f), np.dot(a, t)
np.einsum('ij,ij->i', a, b[:, :1]), np.einsum('...i,...i', t, t[:1]), np.einsum('iij', s[..., None])
np.inner(t, t), np.kron(v, t), np.diff(mask, k + 1), np.ix_(keep, i), np.vander(v, k, True)
scipy.special.softmax(a, 1), scipy.special.log_softmax(a), scipy.special.logsumexp(a, 0)
t[0, :, i], t[:, i, 0], t[i, None, i], t[..., ::-2, ij], a[True], a[keep, ::2], t[1:, i[:1], k], a[[], 0]
np.take(a, i * 9, 1, mode='wrap'), np.take(a, i * 9, mode='clip'), a.flat[i]
a.flat[1::2], np.delete(a, keep, 0)
np.repeat(a, i[0], 1), np.repeat(v, abs(v > 0) + 1), np.bincount(abs(i), minlength=k), a[i + 99], a[i + 99, i]
np.r_[0.5:k:0.3, v, 1:2:3j], np.c_[v, a], np.mgrid[0:k, 0:1:0.25], np.ogrid[0:1:3j, -k:k], np.stack(t, 1)
np.maximum.accumulate(a, 1), np.logical_xor.accumulate(mask), np.add.accumulate(mask)
np.gradient(a, np.cumsum(abs(v) + 1), axis=0), np.gradient(a, f, np.cumsum(abs(u) + 1), edge_order=2)
np.gradient(v[:2], np.cumsum(abs(w[:2]) + 1)), np.cov(a[:1]), np.corrcoef(a[:, :1], rowvar=False)
np.corrcoef(a + 1j * b)
np.average(a, 1, b * b + 1), np.average(a, weights=b * b + 1)
st.ops.mvlgamma(a * 1.0 + 9, k + 1), st.ops.mvlgamma(a * 1.0, 3)
"""
STORES = """t[0, :, i] = 1
t[::-1, i] = t[:, :1] * 2
t[i, None, ..., i] = t[0, :, 0].copy()
t[t > 0] = t[t > 0] * 2
t[t[..., 0] > 0] = t[0, 0].copy()
t[np.argmax(i) * 0] = 300
t[i + 99] = 0
np.add.at(t, (slice(1, None), i), 1)
np.maximum.at(t, slice(None, None, 2), 0)
np.put(t, i * 99, v, 'wrap')
np.put(t, i, [])
np.putmask(t, t > 0, v)
np.place(t, t > 0, v)
np.fill_diagonal(t[0], v, wrap=True)
np.fill_diagonal(t, 1)
t[::-1].sort(1)
t.flat[::3] = v"""
MORE = [
    *(
        f"{WITH_NAN}np.{name}(x, {axis})"
        for name in """nansum nanprod nanmean nanvar nanstd nanmax nanmin nanargmax nanargmin nancumsum median
        nanmedian""".split()  # noqa: SIM905
        for axis in (None, 1)
    ),
    f"{WITH_NAN}np.nanquantile(x, [f, 1], 0, keepdims=True), np.percentile(x, 100, 1)",
    f"{WITH_NAN}np.unique(x), np.isin(x, x[0]), np.nan_to_num(x, nan=f), np.array_equal(x, x, True)",
    *(f"{store}; t" for store in STORES.split("\n")),
    *calls(FORMS.strip().splitlines()),
]
LINES = [*CALLS, *MORE]
UNSPECIFIED = re.compile(r"overwrite_input|nan_to_num\(a, copy=False")  # what is left in the operand


def traced(line, dtype, sizes, layout="C"):
    function, names = function_of(line, scipy=scipy, st=st)

    def inputs():
        return [make_input(name, sizes, dtype, layout) for name in names]

    graph = outcome(st.trace, function, *inputs())
    return function, inputs, None if isinstance(graph, Exception) else graph


def in_pieces(program):
    """Holds each piece to the shape and dtype that the builder gave it."""
    verify(program)
    for node in walk(program.nodes):
        if node.origin is not None and type(node.results) is Value and not node.writes:
            node.details = dataclasses.replace(node.details, verify=True)
    return numpy_replay(program).function


def assert_close(got, expected):
    for mine, theirs in zip(harness.leaves(got), harness.leaves(expected), strict=True):
        assert type(mine) is type(theirs) or isinstance(theirs, float)
        mine, theirs = np.asarray(mine), np.asarray(theirs)
        error = 16 * np.finfo(theirs.dtype).eps if theirs.dtype.kind in "fc" else 0
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1) if error else 0
        np.testing.assert_allclose(mine, theirs, rtol=error, atol=error * scale, strict=True)


@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [("float64", sizes) for sizes in (TRACED_AT, *REPLAYED_AT[4:6])]
    + [(dtype, REPLAYED_AT[1]) for dtype in ("float32", "int8", "bool", "complex128")],
)
@pytest.mark.parametrize("is_pure", [False, True])
def test_the_pieces_give_what_the_call_does(dtype, sizes, is_pure):
    failures = []
    for line in LINES:
        function, inputs, graph = traced(line, dtype, sizes)
        if not graph or UNSPECIFIED.search(line) or (is_pure and not graph._program.written_buffers()):
            continue
        whole = (
            outcome(lambda p: functionalize(p, write_back=True).program, graph._program)
            if is_pure
            else graph._program
        )
        if (
            isinstance(whole, st.TraceError)
            or (program := decompose(whole, lambda _: False, is_pure=is_pure)) is whole
        ):
            continue
        expected = outcome(function, *(theirs := inputs()))
        try:
            got = outcome(in_pieces(program), *(mine := inputs()))
            if isinstance(expected, Exception) or isinstance(got, Exception):
                assert type(got) is type(expected), (got, expected)
            else:
                assert_close((got, mine), (expected, theirs))
        except Exception as error:
            failures.append(f"{line}: {error}")
    assert not failures, "\n".join(failures)


def test_each_decomposition_has_a_sample_that_it_serves():
    served = set()
    for line in LINES:
        if graph := traced(line, "float64", TRACED_AT)[2]:
            pieces = walk(decompose(graph._program, lambda node: False).nodes)
            served |= {id(decompositions.decomposition_of(n.origin.op)) for n in pieces if n.origin}
    table = decompositions._DECOMPOSITIONS
    assert [name for name in table if id(table[name]) not in served and hasattr(np, name)] == []


def has_exact_pieces(graph):
    decomposer = Decomposer(graph._program, exact=True)
    return any(map(decomposer.pieces, walk(graph._program.nodes)))


@pytest.mark.parametrize(("dtype", "layout"), [*zip(("f8", "f4", "i2", "f8"), LAYOUTS, strict=True)])
def test_an_exact_one_fuses_to_numpys_bits_and_layout(dtype, layout):
    """The samples' sums are exact in any order, apart from those of a variance."""
    for line in LINES:
        if "; " not in line and (graph := traced(line, dtype, TRACED_AT)[2]) and has_exact_pieces(graph):
            function, inputs, graph = traced(f"np.positive(+{line} * 1)", dtype, TRACED_AT, layout)
            if graph and not isinstance(expected := outcome(function, *inputs()), Exception):
                got = outcome(graph.compile("native"), *inputs())
                harness.assert_same(got, expected, exact=not re.search("var|std", line))
                assert harness._layouts(got) == harness._layouts(expected), line


def kernels_of(line):
    graph = traced(line, "float64", TRACED_AT)[2]
    return [text for text in graph.compile("native").source.splitlines() if text.startswith("# ")]


@pytest.mark.parametrize(
    "spellings",
    [
        ["a.var(1, ddof=1)", "np.var(a, 1, correction=1)", "np.var(a, axis=-1, ddof=1)"],
        ["a.mean(1)", "np.average(a, 1)", "np.mean(a, axis=(1,))"],
        ["np.sum(a, 0)", "np.add.reduce(a)", "a.sum(axis=-2)"],
        ["np.nansum(a, 1)", "np.where(np.isnan(a), 0, a).sum(1)", "a.sum(1, where=~np.isnan(a))"],
    ],
)
def test_equal_spellings_give_equal_kernels(spellings):
    first, *others = (kernels_of(f"2 * {line}") for line in spellings)
    assert first and others == [first] * len(others)


def test_a_composite_from_one_file_traces_fuses_and_costs():
    graph = st.trace(lambda x: np.ediff1d(x) * 2, st.Spec(("n",), hints={"n": 5}))
    n, x = graph.symbols["n"], np.arange(6.0) ** 2
    assert graph.outputs.shape[0].subs(n, 6) == 5 and graph.cost().flops.subs(n, 6) == 10
    native = graph.compile("native")
    assert not re.search(r"ediff1d_\d+\(", native.source)
    np.testing.assert_array_equal(native(x), np.ediff1d(x) * 2)


def test_pieces_with_several_results_leave_nothing_behind_when_they_do_not_fuse():
    def doubled(x):
        return [2 * part for part in np.average(x, 1, returned=True)]

    x = np.arange(120_000.0).reshape(-1, 6)
    np.testing.assert_array_equal(st.trace(doubled, x).compile("native")(x), doubled(x))


def test_a_scan_is_cast_to_a_narrower_out_only_at_the_end():
    x, out = np.full(40000, 0.5), np.zeros(40000, int)
    st.jit(lambda x, out: np.nancumsum(x * 1, out=out) + 1, backend="native")(x, out)
    assert out[:4].tolist() == [0, 1, 1, 2]
