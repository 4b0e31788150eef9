"""What the views say, read as a person with no script and no style sheet would."""

import dataclasses
import importlib
import io
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import symtrace as st

v = np.ones
HOSTILE = "</script></style>\"'><img src=x onerror=alert(1)>&amp;"


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.attributes, self.open, self._pieces = [], set(), [], []
        self.html = shown if isinstance(shown, str) else shown._repr_html_()
        self.feed(self.html)
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.open.append(tag)
        self.attributes.update(name for name, _ in attributes)
        self._pieces.append(" " * (tag in ("td", "div", "p")))

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if self.open[-1] not in ("style", "script"):
            self._pieces.append(data)

    def lacks(self, *texts):
        return [text for text in texts if text not in self.text]


def scores(q, k, temperature):
    s = q @ k.T / temperature
    return s[-128:] if len(q) > 128 else s


@pytest.fixture
def graph():
    return st.trace(scores, v((8, 64)), v((10, 64)), 0.7)


def test_a_graphs_view_answers_in_order(graph):
    page = Page(graph)
    parts = [
        "scores( q: float64[q.shape[0], q.shape[1]],",
        "→ float64[q.shape[0], k.shape[0]]",
        "q.shape[0]: 0 to 128",
        "k.shape[0]: any",
        f"q.shape[0] <= 128 shape branch line {scores.__code__.co_firstlineno + 2}",
        "5 routine guards",
        "s = q @ k.T / temperature # kernel 0 library call: matmul",
        "float64[q.shape[0], k.shape[0]] q.shape[1] == k.shape[1]",
        "Dataflow",
        "FLOPs",
        "def replay(",
    ]
    assert page.lacks(*parts) == []
    assert sorted(parts, key=page.text.index) == parts
    assert page.open == []
    assert not page.attributes & {"src", "href", "id"}
    assert "url(" not in page.html and "@import" not in page.html


def test_a_terminal_gets_the_same_first_answers():
    def f(x, rate):
        return sum(row * np.float64(rate) for row in x)

    graph = st.trace(f, v((2, 3), "f4"), 0.5)
    for text in (str(graph), Page(graph).text):
        assert "x.shape[0]: exactly 2" in text and "st.fori_loop" in text and "rate: any" in text
        assert "float32 widens to float64 in multiply" in text
    assert "\n  x.shape[1]: any\n        rate: any\n" in str(graph)


def test_without_pygraphviz_the_rest_still_shows(graph, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    page = Page(graph)
    assert page.lacks("0 to 128", "[notebook]", "def replay(") == []
    assert "svg" not in page.tags


def test_showing_compiles_no_kernel(monkeypatch):
    compiled = []
    monkeypatch.setattr("symtrace.backends.native.dispatch.compile_module", compiled.append)
    assert "kernel" in Page(st.trace(lambda x: np.tanh(x * 2) + 1, v(5))).text
    assert compiled == []


def test_users_text_stays_text(tmp_path):
    source = f"def f(table, mode):\n    st.check(len(table[KEY]) < 9, KEY)  # {HOSTILE}\n"
    source += (
        "    return {KEY: table[KEY] * 2, 'lone \\ud800': mode} if len(table[KEY]) < 5 else time.time()\n"
    )
    path, names = tmp_path / "<img src=x>.py", {"KEY": HOSTILE, "st": st, "time": time}
    path.write_text(source)
    exec(compile(source, str(path), "exec"), names)
    names["f"].__name__ = HOSTILE + "\udc80"
    fast = st.jit(names["f"])
    fast({HOSTILE: v(3)}, HOSTILE), fast({HOSTILE: v(3)}, "<img>")
    with pytest.warns(st.FallbackWarning):
        fast({HOSTILE: v(7)}, HOSTILE)
    graph = fast.graphs[0]
    failures = graph.failures({HOSTILE: v(20)}, "<img>")
    for shown in (graph, graph.guards, graph.cost(), failures, fast, fast.explain()):
        page = Page(shown)
        assert HOSTILE in page.text
        assert "img" not in page.tags and "onerror" not in page.attributes and page.open == []
        assert (page.tags.count("script"), page.tags.count("style")) == (shown is graph, 1)
    graph.to_html(tmp_path / "page.html")
    assert "<img" not in (tmp_path / "page.html").read_text("utf-8")


def test_frozen_and_unpickled_graphs(graph):
    frozen = graph.freeze(k=v((10, 64)))
    assert Page(frozen).lacks("q.shape[0]: 0 to 128", "q.shape[1]: exactly 64") == []
    assert Page(pickle.loads(pickle.dumps(graph))).lacks("q.shape[0]: 0 to 128", "temperature: any") == []


def test_absent_source():
    function = eval(compile("lambda x: x + 1 if len(x) < 5 else x", "<typed>", "eval"), {})
    assert Page(st.trace(function, v(2))).lacks("0 to 4", "<typed> has no source here") == []


def test_regions_and_specs():
    def f(x, turns):
        return st.fori_loop(0, turns, lambda i, y: y @ x, x)

    page = Page(st.trace(f, st.Spec(("n", "n"), "float32"), 3))
    assert page.lacks("f(x: float32[n, n], turns: int) → float32[n, n]", "n: any", "turns: any") == []


def test_gpt2_is_small_and_folds_its_layers(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    gpt2 = importlib.import_module("gpt2")
    weights = gpt2.make_weights(lambda shape: np.zeros(shape, "f4"), 12, 24, 50, 64)
    page = Page(st.trace(gpt2.next_token_logits, np.arange(5), weights, st.static(3)))
    assert len(page.html.encode()) < 1_000_000
    expected = "weights: dict of 148 arrays", "1 or more, at most weights['wpe'].shape[0]", "11 more like it"
    assert page.lacks(*expected) == []


def test_a_huge_graph_gets_a_summary():
    graph = st.trace(lambda x: np.sin(x), v(3))
    graph._executable.program = dataclasses.replace(graph._program, nodes=graph._program.nodes * 100_000)
    page = Page(graph)
    assert page.lacks("100,000 nodes", "Summary", "x.shape[0]: any") == []
    assert len(page.html) < 50_000


def test_to_html_writes_the_same_view_whole_or_not_at_all(graph, tmp_path):
    path = tmp_path / "graph.html"
    path.write_text("older")
    graph.to_html(str(path))
    assert graph._repr_html_() in path.read_text("utf-8")
    (tmp_path / "folder").mkdir()
    for bad in (tmp_path / "folder", tmp_path / "missing" / "graph.html"):
        with pytest.raises(OSError) as error:
            graph.to_html(bad)
        assert error.value.filename == str(bad)
    assert sorted(found.name for found in tmp_path.rglob("*")) == ["folder", "graph.html"]


def test_failures_are_a_list_that_shows_its_values(graph):
    failures = graph.failures(v((200, 3)), v((1, 3)), 1.0)
    assert isinstance(failures, list) and len(failures) == 1
    for text in (" ".join(repr(failures).split()), Page(failures).text):
        assert "needs q.shape[0] <= 128 got q.shape[0] = 200 because test_inspector.py:" in text
    passed = graph.failures(v((2, 3)), v((1, 3)), 1.0)
    assert passed == [] and "No guard fails" in Page(passed).text


def test_a_jitted_function_shows_what_tells_its_graphs_apart():
    fast = st.jit(scores, backend="numpy")
    assert "0 graphs" in Page(fast).text
    for rows in (3, 200, 4, 5, 300):
        fast(v((rows, 2)), v((2, 2)), 1.0)
    text = Page(fast).text
    assert "Graph 1 3 hits Differs in q.shape[0]: 0 to 128 Graph 1 was traced at the first call" in text
    assert "Graph 2 2 hits Differs in q.shape[0]: 129 or more Graph 1 did not fit" in text
    assert "traced q.shape[0] = 3 got q.shape[0] = 200" in text
    assert repr(fast).splitlines()[:3] == [
        "<jitted scores with 2 graphs>",
        "  graph 1   3 hits   q.shape[0]: 0 to 128",
        "  graph 2   2 hits   q.shape[0]: 129 or more",
    ]


def test_hits_from_many_threads_add_up():
    fast = st.jit(lambda x: x if len(x) > 2 else -x, backend="numpy")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: fast(v(n % 4)), range(2000)))
    assert sorted(usage.hits for usage in fast._summary().usages) == [500, 1500]


def keyed(x, n):
    seen = {}
    for i in range(n):
        x = x * 0.5 + 1
        seen[i] = x
    return x


@pytest.mark.filterwarnings("ignore::symtrace.FallbackWarning")
@pytest.mark.parametrize("counts", [(3, 4), (300,)])
def test_a_loop_that_unrolls_shows_the_line_at_fault_and_what_to_write(counts):
    fast = st.jit(keyed)
    for count in counts:
        fast(v(3), count)
    for text in (str(fast.explain()), Page(fast.explain()).text, Page(fast).text):
        assert "seen[i] = x" in text and "history.append(x)" in text


def only_calls(x):
    return smoothed(x)


def smoothed(x):
    for _ in range(len(x)):
        x = x * 0.5 + 1
    return np.sort(x)


def test_a_graphs_source_has_every_helper_and_says_what_runs_each_line():
    page = Page(st.trace(lambda x: only_calls(x) * 2 + 1, v(50)))
    marked = ["x = x * 0.5 + 1 # compiled loop 0", "return np.sort(x) # library call: sort", "# kernel 0"]
    assert page.lacks("def only_calls(x):", "return smoothed(x)", *marked) == []


def test_a_function_in_parts_reads_as_one():
    def function(x, log):
        y = np.sin(x) * 2 + x
        log.write("half way")
        return np.cos(y) - y

    fast = st.jit(function)
    for _ in range(3):
        fast(v(1_000_000), io.StringIO())
    parts = ["+ x # kernel 0 of graph", 'way") # Python', "StringIO", "custom_op", "- y # kernel 0 of graph"]
    page = Page(fast)
    assert page.lacks(*parts) == [] and sorted(parts, key=page.text.index) == parts


def test_the_code_that_is_shown_is_the_code_that_runs():
    def long(x):
        for _ in range(30):
            x = np.sort(np.abs(x * 2 - 1) / 3 + 0.5 * x - 0.25)
        return x

    assert Page(st.trace(long, v(3))).lacks("240 nodes", "native backend", "kernel_0(") == []
    plain = st.jit(long, backend="numpy")
    plain(v(3))
    assert "kernel" not in Page(plain.graphs[0]).text + Page(plain).text
    assert "numpy backend" in Page(plain.graphs[0]).text
    small, large = (st.trace(lambda a, b: np.tanh(a @ b), v((4096, n)), v((n, n))) for n in (16, 2000))
    assert "library call" not in Page(small).text and "library call: matmul" in Page(large).text


def branchy(x, limit):
    r = x - x.mean()
    if x.sum() > 0 and float(r @ r) < limit and not np.isnan(r).any() and len(x[x > 0]) > 1:
        return r
    return x


@pytest.mark.parametrize("copied", [lambda graph: graph, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_guard_on_data_reads_as_the_user_wrote_it(copied):
    graph = copied(st.trace(branchy, v(3), 9.0))
    texts = [str(guard) for guard in graph.guards if guard.kind == "data"]
    assert texts == ["x.sum() > 0", "float(r @ r) < limit", "not isnan(r).any()", "x[x > 0].shape[0] > 1"]
    assert "got     bool(x.sum() > 0) = False" in str(graph.failures(-v(3), 9.0))


def test_sizes_read_plainly():
    def heads(x):
        return np.split(x, 3)[0].reshape(4, -1)

    def pooled(x):
        for _ in range(8):
            x = x[2:-2][::2]
        return x @ v(5)

    assert Page(st.trace(heads, v(24))).lacks("x.shape[0]: a multiple of 12 ") == []
    with pytest.raises(ValueError, match=r"differ: \(12,\) and \(5,\)"):
        st.trace(pooled, v(4000))
    with pytest.raises(ValueError) as caught:
        st.trace(
            lambda x: np.dot(x[2:-2][::2][2:-2][::2][2:-2][::2][2:-2][::2, None], (1, 2)), st.Spec(("n",))
        )
    assert len(str(caught.value).splitlines()[0]) < 200


def test_calls_past_the_limit_lead_the_view():
    fast = st.jit(lambda x: x + 1, max_graphs=1)
    with pytest.warns(st.FallbackWarning):
        for rank in (1, 1, 2, 2, 3, 3):
            fast(v((1,) * rank))
    notice = "4 calls ran eagerly, past the limit of 1 graph."
    assert "2 hits · 4 eager calls " + notice in Page(fast).text
    assert notice in repr(fast).splitlines()[1] and notice in str(fast.explain()).splitlines()[0]
