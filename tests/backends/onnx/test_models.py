"""A model's inputs, outputs, scalars and control flow, and the file that holds it."""

import dataclasses
import importlib.util
import itertools
import math
import os

import numpy as np
import pytest

import symtrace as st
from tests.backends.onnx.support import Model, RunFailed, check, check_anew, exported, onnx, session_of
from tests.formats.layers import Running, layers, w
from tests.formats.test_scenarios import builds, from_step
from tests.scenarios import arrays_in, r, v


def test_dimensions_are_named():
    model = exported(lambda x, k: np.concatenate([x, x]) * k, st.Spec(("batch", "width")), 2.0)
    assert [(i.name, i.shape) for i in model.session.get_inputs()] == [("x", ["batch", "width"]), ("k", [])]
    assert [d.dim_param for d in model.proto.graph.output[0].type.tensor_type.shape.dim] == [
        "2 * batch",
        "width",
    ]


def test_size_arithmetic_rounds_as_python_does():
    def sizes(x, k):
        n = len(x) - 5
        return n // 2, n % 3, n // k, n % k, x[n // 2 :], np.zeros((len(x) // 2, 0)).reshape(0, len(x))

    check(sizes, *((v(n), k) for n in (9, 2, 0) for k in (2, -3, -1, 0)))


@pytest.mark.parametrize(
    "formula",
    [
        "a // b, a % b, a / b",
        "a * b - a, abs(a), -a, min(a, b), max(a, b), a < b, a == b",
        "round(a), int(a), math.floor(a), math.ceil(a), float(a)",
        "a ** 2, 0.9 ** b",
        "math.sqrt(a), math.log(b)",
        "math.exp(a), math.atan2(a, b), math.erf(a), math.hypot(a, b), math.copysign(a, b), math.isnan(a)",
        "int(a) << 3, int(a) >> 1, int(a) & int(b), math.gcd(int(a), int(b)), int(a).bit_length()",
    ],
)
@pytest.mark.parametrize("numbers", [(7, -7, 2, 0), (2.5, -3.5, 0.0, math.inf, math.nan)])
def test_scalar_arithmetic_is_pythons(formula, numbers):
    function = eval(f"lambda a, b: ({formula})", {"math": math})
    check_anew(function, [lambda pair=pair: pair for pair in itertools.product(numbers, repeat=2)])


@pytest.mark.parametrize("function", [lambda k: k * k, lambda k: k + 2**62 + 2**61, lambda k: k**3 // 7])
def test_an_int_beyond_int64_fails_the_run(function):
    with pytest.raises(RunFailed, match="int64 overflows"):
        check(function, (3,))(2**62)


def test_branches_and_loops_are_if_and_loop():
    def control(x, k):
        x = st.cond(x.sum() > 0, lambda y: y[1:] * 2, lambda y: -y, x)
        x = st.fori_loop(0, k, lambda i, y: y + i, x)
        return st.while_loop(lambda y: abs(y).sum() > 1, lambda y: y / 2, st.wait(st.fork(lambda: x + 1)))

    model = check(control, (v(4), 3), (-v(2), 0), (v(0), -1))
    assert {"If", "Loop"} <= {node.op_type for node in model.proto.graph.node}


def test_python_loops_with_steps_and_breaks():
    def walk(x, step):
        total = 0.0
        for i in range(len(x) - 1, -1, step):
            if x[i] < 0:
                break
            total += x[i]
            x[i] = total
        return total

    check_anew(walk, [lambda n=n, k=k: (r(n) + 1, k) for n in (9, 0, 20) for k in (-1, -3, 2, 0)])


class Layer:
    def __init__(self):
        self.weight, self.total, self.last, self.log = r(3, 3), np.zeros(3), np.ones(3), []

    def __call__(self, x, out):
        self.total += x @ self.weight
        self.last = self.last * 0.5 + x
        self.log.append(x.sum())
        out[1:] = self.total[:-1]
        return {"mean": self.last.mean(), "size": len(x), "unit": "m"}


def test_state_and_written_arguments_are_outputs_named_by_path():
    layer = Layer()
    model = exported(layer, v(3), np.zeros(3))
    assert model.inputs == ["x", "out", "self.total", "self.last"]
    changed = [f"{path}:new" for path in ("out", "self.total", "self.last", "self.log[-1]")]
    assert sorted(model.outputs) == sorted(["result['mean']", "result['size']", *changed])
    for n in range(3):
        model.check(layer, r(3) + n, np.zeros(3), self=layer)


@dataclasses.dataclass
class Point:
    x: np.ndarray
    y: float


class Keeping:
    def __init__(self, keep):
        self.w, self.keep, self.log = w(12), keep, []

    def __call__(self, x):
        self.flat = self.keep(self)
        return x @ self.w.reshape(3, -1).T


def logged(layer):
    layer.log.append(layer.w[:2])
    return layer.w[2:]


@pytest.mark.parametrize("form", ["traced", "called before", "frozen", "loaded"])
@pytest.mark.parametrize("keep", [lambda layer: layer.w.reshape(3, -1), lambda layer: layer.w, logged])
def test_a_weight_is_a_constant_though_a_view_of_it_is_stored(keep, form, tmp_path):
    layer = Keeping(keep)
    if form == "called before":
        layer(w(2, 4))
    graph = st.trace(layer, w(2, 4))
    if form == "loaded":
        graph.save(tmp_path / "graph")
        graph = st.load(tmp_path / "graph")
    model = Model(graph.freeze() if form == "frozen" else graph)
    assert model.inputs == ["x"] and "self.flat:new" in model.outputs
    model.check(layer, w(5, 4), self=layer)


@pytest.mark.parametrize("name", layers())
def test_only_the_state_that_a_layer_changes_is_an_input(name):
    layer = layers()[name]
    model = exported(layer, w(2, 3, 4))
    assert model.inputs == (["x", "self.mean", "self.last"] if isinstance(layer, Running) else ["x"])
    model.check(layer, w(5, 3, 4), self=layer)


def test_nested_arguments_and_results():
    model = check(lambda p, d: Point(p.x * d["a b"][1], p.y + 1), (Point(v(2), 1.5), {"a b": (v(1), v(2))}))
    assert model.outputs == ["result.x", "result.y"]


def test_names_are_only_data():
    key = "%0\n\"'\udc80"
    model = exported(lambda result, d: result + d[key], v(2), {key: v(2)})
    assert model.inputs == ["result", f"d[{key!r}]"]
    assert [made.tolist() for made in model(v(2), {key: v(2)}).values()] == [[2, 4]]


LEFT_OUT = {
    "test_swapped_buffers_in_a_nested_helper": "the last bit of a sine decides its result",
    "test_floor_division_and_remainder": "ints beyond int64",
    "test_powers_change_type": "ints beyond int64",
    "test_python_side_effects_happen_once_per_call": "it rebinds a global, of which this test has a copy",
}


def test_the_acceptance_scenarios():
    """The first graph of each, on the calls that follow at once. Captured state is fed as it then is."""
    compared = 0
    for name, build in builds():
        if name in LEFT_OUT:
            continue
        first = next(n for n, step in enumerate(build()[1]) if not callable(step))
        function, calls = from_step(build, first, None)
        try:
            model = exported(function, *calls[0])
        except Exception as error:
            assert "onnx" not in type(error).__module__, name
            assert isinstance(error, st.SymtraceError) or not _is_traceable(function, calls[0]), name
            continue
        state = {"self": getattr(function, "__self__", function), **_variables(function)}
        for args in calls:
            try:
                if model.graph.failures(*args) or not _suit_a_model(arrays_in(args)):
                    break
                model.check(function, *args, tolerance=None, **state)
            except NameError:  # a path that starts in some helper's own variables
                break
            except BaseException as error:
                error.add_note(f"in {name}")
                raise
            compared += 1
    assert compared > 100


def _suit_a_model(arrays):
    """Tensors are contiguous and apart. A long loop of stores is slow."""
    overlap = any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))
    return not overlap and all(x.flags.c_contiguous and x.size < 10_000 for x in arrays)


def _is_traceable(function, args):
    try:
        return bool(st.trace(function, *args))
    except Exception:
        return False


def _variables(function):
    cells = zip(
        getattr(function, "__code__", _variables.__code__).co_freevars,
        getattr(function, "__closure__", None) or (),
        strict=False,
    )
    return getattr(function, "__globals__", {}) | {name: cell.cell_contents for name, cell in cells}


def test_a_loaded_graph_exports_too(tmp_path):
    layer = Layer()
    st.trace(layer, v(3), np.zeros(3)).save(tmp_path / "layer.st")
    Model(st.load(tmp_path / "layer.st")).check(layer, r(3), np.zeros(3), self=layer)


def draws(x):
    return x + np.random.rand(3)


def prints(x):
    print(x)


def inverts(x):
    return np.linalg.inv(np.diag(x))


def turns(x):
    return np.tan(x * 1j).real


@pytest.mark.parametrize(
    ("function", "name"), [(draws, "rand"), (prints, "print"), (inverts, "linalg.inv"), (turns, "tan")]
)
def test_an_op_with_no_form_is_named_with_its_line(function, name, tmp_path):
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(st.TraceError, match=rf"{name} has no ONNX form.*\n  at test_models.py:{line} "):
        st.trace(function, v(3)).to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    graph = st.trace(lambda x: x + 1, v(3))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(st.SymtraceError, match=r"\.\[onnx\]"):
        graph.to_onnx(tmp_path / "model.onnx")


def scaled_by(weight):
    return st.trace(lambda x: x @ weight, v(20))


def test_large_weights_go_into_a_file_beside_the_model(monkeypatch, tmp_path):
    monkeypatch.setattr("symtrace.backends.onnx.files.LARGEST_FILE", 1000)
    for weight in (r(20, 30), r(40, 20).T):
        scaled_by(weight).to_onnx(path := tmp_path / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        np.testing.assert_allclose(session_of(path).run(None, {"x": v(20)})[0], v(20) @ weight)
        assert sorted(file.suffix for file in tmp_path.iterdir()) == [".data", ".onnx"]


@pytest.mark.parametrize("limit", [1000, 2**30])
def test_a_failure_leaves_the_earlier_model_whole(limit, monkeypatch, tmp_path):
    def full_disk(*_):
        raise OSError("no space left")

    monkeypatch.setattr("symtrace.backends.onnx.files.LARGEST_FILE", limit)
    scaled_by(r(20, 30)).to_onnx(tmp_path / "model.onnx")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(os, "replace", full_disk)
    with pytest.raises(OSError, match="no space"):
        scaled_by(r(20, 40)).to_onnx(tmp_path / "model.onnx")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
