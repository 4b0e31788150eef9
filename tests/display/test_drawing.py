"""The dataflow drawing, read back as XML."""

import pickle
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import symtrace as st
from examples import gpt2
from symtrace.display.drawing.diagram import line_key
from symtrace.display.drawing.figures import draw
from symtrace.display.wording import is_routine
from symtrace.recorder import Line

pygraphviz = pytest.importorskip("pygraphviz")

TIMES = "\N{MULTIPLICATION SIGN}"


def ones(*shape):
    return np.ones(shape, np.float32)


def drawn(graph):
    return ElementTree.fromstring(draw(graph._program, graph._executable.usual()[1].sites))


def of_class(root, name):
    return [element for element in root.iter() if name in element.get("class", "").split()]


def texts(element):
    return [text.text for text in element.iter("text")]


def boxes(root, kind):
    return {texts(box)[0]: box for box in of_class(root, "st-node") if box.get("data-kind") == kind}


def guards_of(graph, box):
    return [graph.guards[int(index)] for index in box.get("data-guards").split()]


def scores(q, k):
    s = q @ k.T
    if len(q) > 128:
        s = s[-128:]
    e = np.exp(s)
    return e / e.sum(axis=-1, keepdims=True)


def inner(x):
    return np.tanh(x) * 2


def outer(x):
    return inner(x) + inner(x + 1)


def stack(x):
    for _ in range(12):
        x = outer(x)
    return -x


@pytest.fixture(scope="module")
def transformer():
    def linear(rows, columns):
        return {"weight": ones(rows, columns), "bias": ones(columns)}

    def norm():
        return {"weight": ones(8), "bias": ones(8)}

    sizes = {"attn.c_attn": (8, 24), "attn.c_proj": (8, 8), "mlp.c_fc": (8, 32), "mlp.c_proj": (32, 8)}
    blocks = [
        {"ln_1": norm(), "ln_2": norm(), **{name: linear(*shape) for name, shape in sizes.items()}}
        for _ in range(12)
    ]
    weights = {"wte": ones(50, 8), "wpe": ones(16, 8), "ln_f": norm(), "blocks": blocks}
    return st.trace(gpt2.next_token_logits, np.arange(5), weights, 2)


def test_shows_inputs_ops_and_symbolic_types():
    root = drawn(st.trace(scores, ones(5, 8), ones(7, 8)))
    assert set(boxes(root, "input")) == {"q", "k"}
    assert set(boxes(root, "op")) == {"transpose", "matmul", "exp", "sum", "divide"}
    assert set(boxes(root, "result")) == {"result"}
    assert "float32[q.shape[0], k.shape[0]]" in [label.text for label in of_class(root, "st-link-label")]
    assert all(box.find("title").text for box in of_class(root, "st-node"))


def test_guards_are_tied_to_where_they_arose():
    graph = st.trace(scores, ones(5, 8), ones(7, 8))
    root = drawn(graph)
    notable = {str(guard): guard for guard in graph.guards if not is_routine(guard)}
    assert {name: guards_of(graph, box) for name, box in boxes(root, "guard").items()} == {
        text: [guard] for text, guard in notable.items()
    }
    matmul = boxes(root, "op")["matmul"]
    assert notable["q.shape[1] == k.shape[1]"] in guards_of(graph, matmul)
    assert notable["q.shape[0] <= 128"] in guards_of(graph, boxes(root, "input")["q"])
    assert matmul.get("data-lines") == line_key(Line(__file__, scores.__code__.co_firstlineno + 1))
    assert len(of_class(root, "st-link-check")) == len(notable)


def test_a_guard_on_data_is_one_box():
    root = drawn(st.trace(lambda x: x + 1 if x.sum() > 0 else x, ones(3)))
    assert len([box for box in of_class(root, "st-node") if box.get("data-kind") == "guard"]) == 1


def test_an_order_is_drawn_only_where_data_does_not_imply_it():
    def reads_first(x):
        y = x * 2
        x[...] = 0
        return y

    def writes_what_it_read(x):
        x[...] = x * 2

    assert len(of_class(drawn(st.trace(reads_first, ones(3))), "st-link-order")) == 1
    assert not of_class(drawn(st.trace(writes_what_it_read, ones(3))), "st-link-order")


def frames(root, kind):
    return [texts(label)[0].partition(",")[0] for label in of_class(root, f"st-frame-label-{kind}")]


def test_kernels_are_those_of_the_generated_code():
    def twice(x):
        return np.exp(np.sort(np.sin(x) + 1)) * 2

    graph = st.trace(twice, ones(5))
    assert frames(drawn(graph), "fused") == ["kernel 0", "kernel 1"]
    assert re.findall(r"^ +(kernel\w*)\(", graph.compile().source, re.MULTILINE) == ["kernel_0", "kernel_1"]
    plain = st.jit(twice, backend="numpy")
    plain(ones(5))
    assert frames(drawn(plain.graphs[0]), "fused") == []


def test_regions_are_labelled_frames():
    def controlled(x, n):
        x = st.fori_loop(0, n, lambda i, c: st.cond(c.sum() > 0, lambda: c - i, lambda: c), x)
        x = st.while_loop(
            lambda c: np.median(np.sort(np.unique(c))) < 9, lambda c: np.sort(np.cumsum(np.sort(c))), x
        )
        return st.wait(st.fork(np.sort, x))

    root = drawn(st.trace(controlled, ones(3), 0))
    assert frames(root, "compiled") == ["compiled loop 0"]
    assert frames(root, "region") == ["cond", "if true", "if false", "loop in Python", "test", "body", "fork"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, a, b: (1 - a) * x, "(1 - a) * _"),
        (lambda x, a, b: x / (a * b), "_ / (a * b)"),
        (lambda x, a, b: x - (a - b), "_ - (a - b)"),
        (lambda x, a, b: (-a) ** x, "(-a) ** _"),
        (lambda x, a, b: (-2) ** x, "(-2) ** _"),
        (lambda x, a, b: x * (len(x) + 1), "_ * (x.shape[0] + 1)"),
        (lambda x, a, b: x * a, "_ * a"),
    ],
)
def test_arithmetic_keeps_its_brackets(function, expected):
    graph = st.trace(function, ones(3), 2.0, 3.0)
    (box,) = boxes(drawn(graph), "op").values()
    assert texts(box)[1] == expected
    assert f"= {expected.replace('_', 'x')}   #" in str(graph)


def call_names(graph):
    return [[call.name for call in node.call.lineage()] for node in graph._program.nodes]


@pytest.mark.parametrize("copied", [lambda g: g, st.Graph.freeze, lambda g: pickle.loads(pickle.dumps(g))])
def test_each_node_knows_its_own_call(copied):
    graph = copied(st.trace(stack, ones(3)))
    in_outer, in_inner = ["stack", "outer"], ["stack", "outer", "inner"]
    assert call_names(graph) == [in_inner, in_inner, in_outer, in_inner, in_inner, in_outer] * 12 + [
        ["stack"]
    ]
    assert len({node.call for node in graph._program.nodes}) == 1 + 12 * 3
    assert graph._program.nodes[0].call.line == (__file__, outer.__code__.co_firstlineno + 1)
    assert texts(boxes(drawn(graph), "fold")[f"outer {TIMES} 12"])[1].startswith("72 nodes")


def test_a_call_ends_when_it_raises():
    def catches(x):
        def fails():
            raise KeyError

        try:
            fails()
        except KeyError:
            x = [x + 1 for _ in range(1)][0]  # noqa: RUF015
        return x

    graph = st.trace(catches, ones(3))
    assert [node.call.name for node in graph._program.nodes if node.op.name == "add"] == ["catches"]


def test_a_transformer_folds_by_its_functions(transformer):
    root = drawn(transformer)
    top = next(root.iter("svg"))
    assert set(boxes(top, "fold")) == {f"block {TIMES} 12", "layer_norm"}
    details = {detail.find("summary/code").text: detail for detail in root.iter("details")}
    assert list(details) == ["block", "layer_norm", "linear", "attention", "gelu"]
    assert len(list(root.iter("details"))) == len(details)
    assert len(ElementTree.tostring(root)) < 400_000
    assert "x" in boxes(details["gelu"], "input") and "x" in boxes(details["layer_norm"], "input")
    assert not [name for name in boxes(root, "input") if re.search(r"\bv\d+", name)]

    covered = {guard for box in of_class(top, "st-node") for guard in guards_of(transformer, box)}
    assert covered >= {guard for guard in transformer.guards if not is_routine(guard)}
    in_first = [g for box in of_class(details["block"], "st-node") for g in guards_of(transformer, box)]
    layers = {n for g in in_first if not is_routine(g) for n in re.findall(r"blocks'\]\[(\d+)", str(g))}
    assert layers == {"0"}


def steps(x, count):
    for _ in list(range(count)):  # which unrolls
        y = x * 0.5
        x = x + y
    return x


def test_a_flat_program_folds_by_line():
    folds = boxes(drawn(st.trace(steps, ones(3), 1500)), "fold")
    assert list(folds) == ["y = x * 0.5", "x = x + y"]
    assert "1,500 nodes" in texts(folds["x = x + y"])[1]


def test_a_program_of_many_lines_folds_by_ranges_of_them():
    namespace = {}
    exec("def long(x):\n" + "    x = x + 1\n" * 600 + "    return x", namespace)
    folds = boxes(drawn(st.trace(namespace["long"], ones(3))), "fold").values()
    assert 1 < len(folds) < 40
    assert sum(len(box.get("data-lines").split()) for box in folds) == 600


def test_a_huge_program_is_summarised():
    root = drawn(st.trace(steps, ones(3), 11_000))
    assert not list(root.iter("svg"))
    assert "22,000 nodes" in root.find("p").text
    assert [row[0].text for row in root.iter("tr")] == ["nodes", "11,000", "11,000"]


@pytest.mark.parametrize(
    "name",
    ["</svg><script>", '"]; a -> b; \\N\\', "<<b>&amp;</b>>", "' onload='x", "a\0\n\ud800\u202e", "漢字"],
)
def test_names_stay_text(name, monkeypatch):
    def callee(x):
        return x * 2 + 1

    def function(named):
        x = named[name]
        print(name)
        for _ in range(30):
            x = renamed(x)
        return x if len(x) > 1 else -x

    filename = name.encode(errors="replace").decode().replace("\0", "")
    renamed = type(callee)(callee.__code__.replace(co_filename=filename, co_qualname=name), {})
    graph = st.trace(function, {name: ones(3)})
    sources, parse = [], pygraphviz.AGraph
    monkeypatch.setattr(pygraphviz, "AGraph", lambda string: sources.append(string) or parse(string=string))
    root = ElementTree.fromstring(draw(graph._program).encode())

    plain = {"div", "svg", "g", "rect", "polygon", "path", "text", "title", "details", "summary", "code"}
    assert {element.tag for element in root.iter()} <= plain | {"button", "span", "ul", "li", "b"}
    assert not [key for element in root.iter() for key in element.attrib if key.startswith("on")]
    assert sources and not any(name in source or "named" in source for source in sources)
    assert not name.isprintable() or f"{name} {TIMES} 30" in boxes(root, "fold")


def test_it_has_no_ids_and_looks_are_left_to_the_style_sheet(transformer):
    snippet = draw(transformer._program)
    assert set(re.findall(r' (?:fill|stroke)="([^"]*)"', snippet)) == {"none", "currentColor"}
    assert " id=" not in snippet


def test_line_keys_are_short_and_tell_files_apart():
    keys = {line_key(Line(folder + "/my model.py", 7)) for folder in ("/home/a", "/home/b")}
    assert len(keys) == 2 and all(re.fullmatch(r"[0-9a-f]{1,8}-7", key) for key in keys)


@pytest.mark.parametrize("function", [lambda x: None, lambda x: x, lambda x: len(x)])
def test_a_program_without_nodes_is_drawn(function):
    assert set(boxes(drawn(st.trace(function, ones(3))), "input")) == {"x"}


def test_without_pygraphviz_there_is_no_drawing(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert draw(st.trace(inner, ones(3))._program) is None
