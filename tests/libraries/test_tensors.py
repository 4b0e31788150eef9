"""CPU torch tensors go through the NumPy and native backends in their own memory."""

import collections
import copy
import types

import numpy as np
import pytest

import symtrace as st
from benchmarks.workloads import WORKLOADS
from tests.scenarios import BACKENDS, assert_same, r, v

torch = pytest.importorskip("torch")


def t(n):
    return torch.from_numpy(v(n))


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_graph_traced_on_numpy_runs_the_workload_on_tensors(name):
    function, make = WORKLOADS[name]
    graph = st.trace(function, *make(np.random.default_rng(0), 0.004))
    arrays = make(np.random.default_rng(1), 0.01)
    tensors = [torch.tensor(a) if isinstance(a, np.ndarray) else a for a in arrays]
    got, want = graph(*tensors), function(*arrays)
    for tensor, array in zip((got, *tensors), (want, *arrays), strict=True):
        assert_same(tensor.numpy() if isinstance(array, np.ndarray) else tensor, array, exact=False)


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_graph_serves_both_libraries_in_any_order(backend):
    jitted = st.jit(lambda x, y: (x * y).sum(), backend=backend)
    for _ in range(2):
        for x, y in ((t(3), t(3)), (v(3), v(3)), (v(3), t(3))):
            got = jitted(x, y)
            assert type(got) is (torch.Tensor if type(y) is torch.Tensor else np.float64)
            assert got.shape == () and got == 14
    assert len(jitted.graphs) == 1


def test_source_follows_the_last_call():
    replay = st.trace(lambda x: x + 1, t(3)).compile("native")
    for_numpy = replay.source
    assert type(replay(t(2))) is torch.Tensor and "admit" in replay.source
    assert type(replay(v(2))) is np.ndarray and replay.source == for_numpy and "admit" not in for_numpy


@pytest.mark.parametrize("backend", BACKENDS)
def test_writes_reach_the_tensor_and_autograd_hears_of_them(backend):
    def double(x, other):
        x *= 2
        return x

    x, other, w = t(6), t(2), t(6).requires_grad_()
    loss = (w * x).sum()
    half = x[::2]
    assert st.jit(double, backend=backend)(half, other) is half
    assert x.tolist() == [2, 2, 6, 4, 10, 6] and other._version == 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_failed_guard_leaves_the_tensor_as_it_was():
    def f(x):
        x -= 2
        return x if x.sum() > 0 else -x

    x = t(5)
    graph = st.trace(f, x)
    assert x.tolist() == [1, 2, 3, 4, 5]
    small = t(2)
    assert [failure.guard.kind for failure in graph.failures(small)] == ["data"]
    with pytest.raises(st.GuardError):
        graph(small)
    assert small.tolist() == [1, 2] and small._version == 0
    assert graph(x) is x and x._version > 0


def test_overlapping_tensors_behave_as_overlapping_arrays():
    def f(a, b):
        a -= 10
        return a * b if b[0] < 0 else b + 0

    jitted = st.jit(f)
    for pick in (lambda x: (x[:2], x[2:]), lambda x: (x, x), lambda x: (x[:-1], x[1:])):
        tensor, array = t(4), v(4)
        assert jitted(*pick(tensor)).tolist() == f(*pick(array)).tolist()
        assert tensor.tolist() == array.tolist()


@pytest.mark.parametrize(
    ("view", "shares"),
    [
        (lambda x: x[1:, ::2].T, True),
        (lambda x: x.reshape(-1), True),
        (lambda x: np.broadcast_to(x[1], (2, 4)), True),
        (np.diagonal, True),
        (lambda x: x[1].view(np.int64), True),
        (lambda x: x[:1][::-1], True),
        (lambda x: x[::-1], False),
        (lambda x: x[:0], False),
    ],
)
@pytest.mark.filterwarnings("error")
def test_views_share_memory_where_torch_can_express_them(view, shares):
    x = torch.from_numpy(r(4, 4))[1:]
    got = st.jit(lambda x: view(x))(x)
    assert_same(got.numpy(), view(x.numpy()))
    assert np.shares_memory(got.numpy(), x.numpy()) == shares


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stored_reversed_view_shows_the_writes_that_follow(backend):
    def function(x, box):
        box.forwards, box.backwards = x[1:], x[::-1]
        x += 1
        return box.backwards

    x, box = t(4), types.SimpleNamespace()
    assert st.jit(function, backend=backend)(x, box) is box.backwards
    assert box.backwards.tolist() == (v(4) + 1)[::-1].tolist()
    assert box.forwards.data_ptr() == x[1:].data_ptr()


def test_a_returned_view_shares_the_version_counter():
    x = t(4)
    st.jit(lambda x: x[1:])(x).zero_()
    assert x.tolist() == [1, 0, 0, 0] and x._version == 1


def test_an_array_is_one_tensor_however_often_it_leaves():
    class Model:
        def __init__(self):
            self.weight, self.log = t(3), []

        def __call__(self, x):
            self.last_input, self.cache = x, x * self.weight
            self.log.append((self.cache, collections.deque([x + 1])))
            self.cache += 1
            return self.cache, np.ascontiguousarray(x), x.astype(x.dtype) is x

    model, x = Model(), t(3)
    cache, same, is_same = st.jit(model)(x)
    assert cache is model.cache is model.log[0][0] and cache.tolist() == [2, 5, 10]
    assert same is x is model.last_input and is_same is False
    assert type(model.log[0][1][0]) is torch.Tensor


def test_nested_arguments_lists_of_numbers_and_numpy_scalars():
    def f(params, rows, scale):
        return {"picked": params["w"][0][rows] * scale, "scale": scale}

    got = st.jit(f)({"w": [t(4)]}, [3, 0], np.float64(2))
    assert got["picked"].tolist() == [8, 2] and type(got["scale"]) is np.float64


def test_a_captured_tensor_is_read_at_each_call():
    state = types.SimpleNamespace(w=t(2))
    jitted = st.jit(lambda x: x + state.w)
    assert type(jitted(v(2))) is torch.Tensor
    state.w = v(2) * 3
    assert_same(jitted(v(2)), v(2) * 4)
    assert len(jitted.graphs) == 1


def test_parameters_are_plain_memory_under_no_grad_only():
    def step(w, grad):
        w -= grad

    w, jitted = torch.nn.Parameter(t(2)), st.jit(step, backend="native")
    with torch.no_grad():
        jitted(w, t(2))
    with pytest.raises(st.SymtraceError, match=r"require grad.\n.*'array_api'.*no_grad"):
        jitted(w, t(2))
    assert w.tolist() == [0, 0]


def test_a_forward_mode_tangent_is_not_dropped():
    jitted, forward = st.jit(lambda x: x * 2, backend="native"), torch.autograd.forward_ad
    jitted(t(2))
    with forward.dual_level(), pytest.raises(st.SymtraceError, match="array_api"):
        jitted(forward.make_dual(t(2), t(2)))


def test_expanded_and_conjugated_tensors_are_read_but_not_written():
    def clear(x):
        x[...] = 0

    z = torch.tensor([1 + 2j, 3j])
    for x in (t(2).expand(3, 2), z.conj(), z.conj().imag):
        before = copy.deepcopy(x.tolist())
        assert st.jit(lambda x: x * 2)(x).tolist() == (x * 2).tolist()
        with pytest.raises(st.SymtraceError, match=r"x is written to|x cannot be used.*\n.*resolve_conj"):
            st.jit(clear)(x)
        with pytest.raises(st.SymtraceError, match=r"x is written to|x cannot be used"):
            st.trace(clear, x.clone())(x)
        assert x.tolist() == before


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x.bfloat16(), "bfloat16, which NumPy lacks"),
        (lambda x: x.to_sparse(), "to_dense"),
        (lambda x: x.to("meta"), "st.Spec"),
        (lambda x: x.as_subclass(Tagged), "as_subclass"),
    ],
)
def test_tensors_that_numpy_has_no_equal_of_are_refused(spoil, message):
    jitted = st.jit(lambda x: x + 1)
    jitted(t(2))
    with pytest.raises(st.TraceError, match=message):
        jitted(spoil(t(2)))
    with pytest.raises(st.GuardError, match=message):
        jitted.graphs[0](spoil(t(2)))


def test_a_result_that_torch_has_no_dtype_for_is_an_error():
    with pytest.raises(st.SymtraceError, match="which torch lacks"):
        st.jit(lambda x: x.astype(">f8"))(t(2))


def test_draws_prints_control_flow_and_ops_without_a_rule(capsys):
    def f(x, rng):
        print(x)
        y = st.cond(x[0] > 0, lambda a: a, lambda a: -a, x)
        return y, np.trim_zeros(x - 1) + rng.random()

    x = t(3)
    y, noisy = st.jit(f)(x, np.random.default_rng(0))
    assert capsys.readouterr().out == "[1. 2. 3.]\n"
    assert y is x and noisy.tolist() == (v(2) + np.random.default_rng(0).random()).tolist()


def test_static_pins_a_tensors_shape():
    graph = st.trace(lambda x: x + 1, st.static(t(3)))
    assert not graph.failures(t(3)) and graph.failures(t(4))


@pytest.mark.parametrize("step", [1, 2])
def test_a_view_that_a_compiled_loop_carries_stays_a_view_of_the_tensor(step):
    def walk(x, count):
        rest = x[1:]
        for _ in range(count):
            rest[0] += 1
            rest = rest[1:]
        return rest

    x = torch.zeros(20, dtype=torch.float64)[::step]
    st.jit(walk, backend="native", fallback=False)(x, 3)[0] = -5
    assert x[:6].tolist() == [0, 1, 1, 1, -5, 0]
