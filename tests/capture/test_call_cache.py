"""A repeated call that reuses an earlier one's nodes gives the program that tracing it again would."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

import symtrace as st
from symtrace.capture.call_cache import Repeats
from symtrace.ir.program import walk
from tests.numpy_ops import harness
from tests.numpy_ops.samples import GUARDED, RUN_TIME, SYMBOLIC
from tests.scenarios import assert_same, module, r

# Each defines `g`, and `f`, whose loop calls it often enough for the last turns to be reused.
REUSED = {
    "arithmetic": ("def g(a, b): return np.tanh(a * math.pi) + b", "x = g(x, y)"),
    "aliased arguments": ("def g(a, b): return a - b * 2", "x = g(x, x) + g(x, y) + g(y, x)"),
    "equal numbers of other types": (
        "def g(a, k): return (a > 0) * k",
        "out += g(x, 1), g(x, 1.0), g(x, True), g(x, 0.0), g(x, -0.0)",
    ),
    "views that are written later": ("def g(a): return a[::-1].T", "z = x + y; g(z)[0] = i; out += [z]"),
    "several results": (
        "def g(a): b = a + 1; return b, b[1:], b",
        "p, q, s = g(x); q += 1; out += p, p is s",
    ),
    "dicts in another order": (
        "def g(d): return d['a'] - d['b']",
        "out += g({'a': x, 'b': y}), g({'b': x, 'a': y})",
    ),
    "a list that changes between calls": ("def g(s): return sum(s) * len(s)", "out += [x]; x = g(out[-2:])"),
    "symbolic sizes": ("def g(a, n): return a.sum() / n", "out += g(x, len(x)), g(x, len(x) + 1)"),
    "error modes": ("def g(a): return a / 3", "x = g(x)\n  with np.errstate(all='raise'): x = g(x)"),
    "handlers": ("def g(a): return a * a", "try: x = g(x)\n  except ValueError: pass"),
    "callees": ("def h(a, k=2): return a * k\ndef g(a): return h(a) + h(a, k=3)", "x = g(x)"),
    "an argument that is written between calls": ("def g(a): return a * 2", "out += [g(x)]; x += 1"),
    "values that a branch needs": ("def g(a): return a * 2 + 1", "x = g(x)\n  if x.sum() > 9: out += [i]"),
}
NOT_REUSED = {
    "a global that is stored": ("K = 1\ndef g(a): return a * K", "global K; x = g(x); K = i"),
    "a global list": ("L = [1]\ndef g(a): return a * L[0]", "x = g(x); L[0] = i + 1"),
    "a global array that is also an argument": (
        "W = np.ones(3)\ndef g(a): return a + W",
        "out += g(W), g(W * 2)",
    ),
    "a mutable default": ("def g(a, s=[]): s += [1]; return a * len(s)", "x = g(x)"),
    "a list changed by a method": ("def g(a, s): s.append(1); return a + 1", "s = []; g(x, s); out += s"),
    "a list changed by an operator": ("def g(a, s): s += [1]; return a + 1", "s = []; g(x, s); out += s"),
    "a callee that stores": (
        "def h(s): s[0] = 1\ndef g(a, s): h(s); return a + 1",
        "s = [0]; g(x, s); out += s",
    ),
    "a write": ("def g(a): a += 1; return a * 2", "out += [g(x)]"),
    "out=": ("def g(a): return np.add(a, 1, a) * 2", "out += [g(x)]"),
    "an argument returned": ("def g(a): return a", "out += [g(x) is x]"),
    "identity": ("def g(a, b): return a + (a is b)", "out += g(x, y), g(x + 1, y)"),
    "constants made": ("def g(a): return a[:1] + np.ones(1)", "out += [g(x)]"),
    "constants given": ("def g(a): return a + 1", "out += [g(np.full(2, i)).tolist()]"),
    "contents read": ("def g(a): return a * float(a[0])", "x = g(x)"),
    "run-time sizes": ("def g(a): return a[a > 0] * 2", "out += [g(x - i)]"),
    "a closure": (
        "def make():\n k = 0\n def g(a):\n  nonlocal k; k += 1; return a * k\n return g\ng = make()",
        "x = g(x)",
    ),
    "an iterator": ("def g(a, it): return a * next(it)", "x = g(x, iter([i]))"),
    "printing": ("def g(a): print('here'); return a + 1", "x = g(x)"),
    "a region": ("def g(a): return a + 1", "x = st.cond(x[0] > 0, g, g, x)"),
}


def build(helpers, turn):
    source = f"{helpers}\ndef f(x, y):\n out = []\n for i in range(5):\n  {turn}\n return x, out"
    names = module(source)
    names.update(math=math, st=st)
    return names["f"]


def outline(graph):
    """The listing, and what it leaves out: lines, error modes, and which values share memory."""
    buffers = {}
    nodes = [
        (
            (node.line, node.errstate, node.aliasing, node.raises, repr(node.details)),
            [buffers.setdefault(b, len(buffers)) for v in node.defines() for b in getattr(v, "buffers", ())],
        )
        for node in walk(graph._program.nodes)
    ]
    return str(graph), repr(graph.guards), nodes


@pytest.mark.parametrize("name", [*REUSED, *NOT_REUSED])
def test_reuse_changes_nothing(name, monkeypatch):
    case, repeat, reused = (REUSED | NOT_REUSED)[name], Repeats._repeat, []
    monkeypatch.setattr(Repeats, "_repeat", lambda *args: reused.append(1) or repeat(*args))
    graph = st.trace(build(*case), r(3), r(3) + 1)
    assert bool(reused) == (name in REUSED)
    assert_same(graph.compile("numpy")(r(3), r(3) + 1), build(*case)(r(3), r(3) + 1))
    monkeypatch.setattr(Repeats, "_describe", lambda *_: None)
    assert outline(graph) == outline(st.trace(build(*case), r(3), r(3) + 1))


def test_reuse_changes_no_layer_of_a_transformer(monkeypatch):
    gpt2 = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gpt2.py"))
    weights = gpt2["make_weights"](lambda shape: st.Spec(shape, "float32"), 4, 48, 50, 64)
    call = gpt2["next_token_logits"], st.Spec(("n",), "int64"), weights, st.static(12)
    reusing = outline(st.trace(*call))
    monkeypatch.setattr(Repeats, "_describe", lambda *_: None)
    assert reusing == outline(st.trace(*call))


def test_each_input_has_its_library_guarded():
    def g(a):
        return a * (a.__class__ == np.ndarray)

    graph = st.trace(lambda x, y: (x + y, g(x), g(x), g(x), g(y)), np.ones(2), np.ones(2))
    assert "type(y) is ndarray" in map(str, graph.guards)


@pytest.mark.parametrize("line", SYMBOLIC + GUARDED + RUN_TIME)
def test_reuse_changes_no_operation(line, monkeypatch):
    function, names = harness.function_of(line)
    args = [harness.make_input(name, harness.TRACED_AT, "int64", "C") for name in names]

    def repeatedly(*args):
        copies = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
        others = [arg[...] if isinstance(arg, np.ndarray) else arg for arg in args]
        return [function(*given) for given in (copies, copies, copies, others)]

    def traced():
        graph = harness.outcome(st.trace, repeatedly, *args)
        return type(graph) if isinstance(graph, Exception) else outline(graph)

    reusing = traced()
    monkeypatch.setattr(Repeats, "_describe", lambda *_: None)
    assert reusing == traced()
