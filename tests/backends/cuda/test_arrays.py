"""CuPy arrays, CUDA tensors and NumPy arrays at the borders of the cuda backend, on a GPU."""

from collections import OrderedDict, deque
from types import SimpleNamespace

import numpy as np
import pytest

import symtrace as st
from tests.backends.native.support import launches, whole_numbers
from tests.scenarios import r

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a torch with CUDA")
    return torch


def layer(x, w, scale):
    h = np.tanh(x @ w) * scale
    return np.sort(h, axis=1)[:, ::2], h.sum()


def step(w, grad):
    w -= 0.5 * grad
    return w, w[1:], w[::-1], w[0]


def test_cupy_arrays_give_cupy_arrays(cupy):
    graph, x, w = st.trace(layer, r(3, 4), r(4, 5), 2.0), r(7, 2), r(2, 6)
    for got, want in zip(graph(cupy.asarray(x), cupy.asarray(w), 3.0), layer(x, w, 3.0), strict=True):
        assert type(got) is cupy.ndarray
        np.testing.assert_allclose(got.get(), want, 1e-12)


def test_writes_and_views_reach_the_callers_cupy_array(cupy):
    w = cupy.arange(4.0)
    itself, tail, backwards, first = st.jit(step)(w, cupy.ones(4))
    assert itself is w
    w += 1
    assert (tail.tolist(), backwards[0].item(), first.item()) == ([1.5, 2.5, 3.5], 3.5, -0.5)


def test_overlapping_cupy_arguments_get_a_graph_of_their_own(cupy):
    def f(a, b):
        a += 1
        return a * b

    fast, x, host = st.jit(f), cupy.arange(5.0), np.arange(5.0)
    fast(cupy.ones(4), cupy.ones(4))
    assert fast(x[1:], x[:-1]).tolist() == f(host[1:], host[:-1]).tolist()
    assert len(fast.graphs) == 2


def test_a_store_reads_first_from_memory_that_was_imported_twice(cupy):
    from symtrace.backends.cuda.calls.stores import assign

    x = cupy.arange(5000.0)
    memory = cupy.cuda.UnownedMemory(x[1:].data.ptr, x[1:].nbytes, x)
    tail = cupy.ndarray(4999, float, cupy.cuda.MemoryPointer(memory, 0))
    assign(tail, x[:-1])
    assert x.tolist() == [0, *range(4999)]


def test_a_call_with_tensors_leaves_cupys_stream_as_it_was(cupy):
    from symtrace.backends.cuda.tensors import _AsTorchWould

    torch = SimpleNamespace(_C=SimpleNamespace(_cuda_getCurrentRawStream=lambda device: 0))
    chosen = cupy.cuda.Stream().use()
    try:
        with _AsTorchWould(torch, None, 0):
            assert cupy.cuda.get_current_stream().ptr == 0
        assert cupy.cuda.get_current_stream() is chosen
    finally:
        cupy.cuda.Stream.null.use()


def test_a_failed_data_guard_takes_the_writes_back(cupy):
    def f(x):
        x += 1
        return x if x.sum() > 0 else -x

    graph, x = st.trace(f, np.ones(3)), cupy.full(3, -5.0)
    with pytest.raises(st.GuardError):
        graph(x)
    assert x.tolist() == [-5] * 3


@pytest.mark.real_gpu
def test_nothing_waits_and_all_work_is_on_the_current_stream(cupy):
    """A stream that is being captured allows neither a wait nor work on the default stream."""

    def f(x, k):
        y = np.cumprod(x * k, 1) + np.array([1.0, -2, 3, 5, 8])
        y[y < 0] = y[0, 0]
        return st.wait(st.fork(np.add, y.T, np.exp(y.max()))).reshape(-1)

    graph, x, stream = st.trace(f, r(3, 5), 2), cupy.asarray(r(4, 5)), cupy.cuda.Stream()
    with stream:
        graph(x, 2)
        stream.begin_capture()
        try:
            result = graph(x, 2)
        finally:
            captured = stream.end_capture()
        x *= 0.5
        captured.launch()
        np.testing.assert_allclose(result.get(), f(r(4, 5) * 0.5, 2), 1e-12)


def test_a_frozen_graph_uploads_its_constants_once(cupy, monkeypatch):
    weights, returned = np.array([[1.0, 2], [3, 5]]), np.array([1.0, 2])
    graph, x = st.trace(lambda x: (x @ weights, returned), r(4, 2)).freeze(), cupy.ones((1, 2))
    graph(x)[1].fill(0)
    monkeypatch.setattr(cupy, "asarray", lambda *_: pytest.fail("uploaded again"))
    assert [array.tolist() for array in graph(x)] == [[[4, 7]], [1, 2]]


def test_float32_products_keep_their_precision(cupy):
    a = r(256, 256, dtype="f4")
    got = st.jit(lambda a: a @ a.T)(cupy.asarray(a)).get()
    np.testing.assert_allclose(got, a.astype(float) @ a.T, atol=5e-4)  # TF32 would be off by 1e-2


def test_prints_and_draws_are_numpys(cupy, capsys):
    def f(x, rng):
        print(x, f"{x.sum():.1f} {x.max()!r}")
        return x + rng.normal(size=x.shape)

    want, printed = f(r(3), np.random.default_rng(0)), capsys.readouterr().out
    assert st.jit(f)(cupy.asarray(r(3)), np.random.default_rng(0)).tolist() == want.tolist()
    assert capsys.readouterr().out == printed


def test_a_custom_op_gets_cupy_arrays(cupy):
    seen = []

    @st.custom_op("test.cuda.double", infer=lambda x: x)
    def double(x):
        seen.append(type(x))
        return x * 2

    assert st.jit(lambda x: double(x + 1))(cupy.ones(2)).tolist() == [4, 4]
    assert seen == [cupy.ndarray]


def test_control_flow_stays_in_the_graph(cupy):
    def f(x, turns):
        x = st.while_loop(lambda x: x.sum() < 100, lambda x: x * 2, x)
        x = st.fori_loop(0, turns, lambda i, x: x + i * x[0], x)
        return st.cond(x.max() > 300, lambda x: -x, lambda x: x, x)

    graph = st.trace(f, np.ones(3), 2)
    for turns in (1, 4):
        assert graph(cupy.ones(5), turns).tolist() == f(np.ones(5), turns).tolist()


def test_floating_point_errors_are_raised_by_numpy_or_refused(cupy):
    def strict(x):
        with np.errstate(divide="raise"):
            return 1 / x

    with pytest.raises(FloatingPointError):
        st.trace(strict, np.ones(2)).compile("cuda")(np.zeros(2))
    with pytest.raises(st.SymtraceError, match=r"np\.errstate"):
        st.trace(strict, np.ones(2))(cupy.zeros(2))
    graph = st.trace(lambda x: 1 / x, np.ones(2))
    with np.errstate(divide="raise"):
        with pytest.raises(FloatingPointError):
            graph.compile("cuda")(np.zeros(2))
        with pytest.raises(st.SymtraceError, match=r"np\.errstate"):
            graph(cupy.zeros(2))


def test_writes_before_an_error_are_copied_back():
    def f(x, i):
        x += 1
        return x[i]

    x = np.zeros(3)
    with pytest.raises(IndexError):
        st.trace(f, x, np.array([0])).compile("cuda")(x, np.array([3]))
    assert x.tolist() == [1, 1, 1]


def test_numpy_arrays_beside_gpu_arrays_are_copied_only_on_request(cupy):
    graph, w = st.trace(step, r(3), r(3)), np.zeros(3)
    with pytest.raises(st.SymtraceError, match="cuda:0"):
        graph(w, cupy.ones(3))
    itself, tail, *_ = graph.compile("cuda")(w, cupy.ones(3))
    assert itself is w
    assert (w.tolist(), type(tail)) == ([-0.5] * 3, cupy.ndarray)


def test_tensors_give_tensors(torch):
    x, w = r(2, 7).T, r(2, 6)
    results = st.jit(layer)(torch.from_numpy(x).cuda(), torch.from_numpy(w).cuda(), 3.0)
    for got, want in zip(results, layer(x, w, 3.0), strict=True):
        assert got.is_cuda
        np.testing.assert_allclose(got.cpu().numpy(), want, 1e-12)


def test_writes_and_views_reach_the_callers_tensor(torch):
    w = torch.arange(9.0, device="cuda")[1::2]
    version = w._version
    itself, tail, backwards, first = st.jit(step)(w, torch.ones(4, device="cuda"))
    assert itself is w
    assert w._version > version
    assert (backwards.tolist(), first.item()) == ([6.5, 4.5, 2.5, 0.5], 0.5)
    tail.zero_()
    assert w.tolist() == [0.5, 0, 0, 0]


def test_a_stored_reversed_view_has_the_later_writes(torch):
    def f(x, box):
        box["backwards"] = x[::-1]
        x += 1

    st.jit(f)(torch.arange(3.0, device="cuda"), box := {})
    assert box["backwards"].tolist() == [3, 2, 1]


def test_empty_and_lazily_conjugated_tensors(torch):
    fast, z = st.jit(lambda x: x * 2), torch.tensor([1 + 2j], device="cuda")
    assert fast(z.conj()).tolist() == [2 - 4j]
    assert fast(z[:0]).shape == fast(torch.empty(0, device="cuda")).shape == (0,)


def test_results_live_in_torchs_memory(torch):
    fast, x = st.jit(lambda x: x + 1), torch.ones(1 << 20, device="cuda")
    fast(x)
    before = torch.cuda.memory_allocated()
    result = fast(x)
    assert torch.cuda.memory_allocated() == before + x.nbytes
    del result
    assert torch.cuda.memory_allocated() == before


def test_tensors_are_computed_on_torchs_current_stream(torch):
    fast = st.jit(lambda x: st.wait(st.fork(np.cumsum, x + 1)) @ x)
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(8, device="cuda")
        fast(x)
        torch.cuda._sleep(200_000_000)
        x.fill_(1)  # work on any other stream would come before this
        assert fast(x).item() == 72


def test_mixed_devices_and_bfloat16_are_refused(torch):
    fast, x = st.jit(lambda a, b: a + b), torch.ones(3, device="cuda")
    fast(x, x)
    with pytest.raises(st.SymtraceError, match=r"cuda:0[\s\S]*cpu|cpu[\s\S]*cuda:0"):
        fast(x, x.cpu())
    with pytest.raises(st.SymtraceError, match=r"bfloat16[\s\S]*float32"):
        fast(x.bfloat16(), x.bfloat16())


def test_a_tensor_that_requires_grad_is_never_detached(torch):
    fast, x = st.jit(lambda x: (x * x).sum()), torch.ones(3, device="cuda", requires_grad=True)
    with torch.no_grad():
        assert fast(x).item() == 3
    fast(x).backward()
    assert x.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("dtype", [">f8", np.longdouble])
def test_a_dtype_that_a_gpu_lacks_is_named(dtype):
    with pytest.raises(st.SymtraceError, match=f"lacks the dtype {np.dtype(dtype)}"):
        st.jit(lambda x: x + 1, backend="cuda")(np.ones(3, dtype))


def test_an_unaligned_numpy_array_is_read_and_written():
    x = np.frombuffer(bytearray(25), "f8", offset=1)
    tail = st.jit(step, backend="cuda")(x, np.ones(3))[1]
    assert x.tolist() == [-0.5] * 3
    assert np.shares_memory(tail, x)


def test_a_field_of_packed_records_is_refused():
    records = np.zeros(3, "u1,f8")
    with pytest.raises(st.SymtraceError, match="multiples of 8 bytes"):
        st.trace(step, np.zeros(3), np.ones(3)).compile("cuda")(records["f1"], np.ones(3))
    assert not records["f1"].any()


def test_batches_of_tiny_matrices_are_not_left_to_cublas(cupy, monkeypatch):
    sizes, multiply = set(), cupy._core.matmul
    monkeypatch.setattr(cupy._core, "matmul", lambda a, b: sizes.add(a.shape[-1]) or multiply(a, b))
    graph = st.trace(lambda r, c: r @ c @ r.mT, *whole_numbers(2, 50, 3, 3))
    for size in 3, 40, 7:
        a, c = whole_numbers(2, 50, size, size)
        assert graph(cupy.asarray(a), cupy.asarray(c)).tolist() == (a @ c @ a.mT).tolist()
    assert sizes == {40}


def test_the_pieces_of_a_composite_call_fuse(cupy):
    graph, x = st.trace(lambda x: np.polyval([2, 3, 5], np.gradient(x)), r(9)), r(30)
    np.testing.assert_allclose(graph(cupy.asarray(x)).get(), np.polyval([2, 3, 5], np.gradient(x)), 1e-14)
    assert launches(graph.compile("cuda"))


def test_complex_numbers_that_only_numpy_calls_aligned_are_read():
    x = np.arange(10.0)
    pairs = x[1 + x.ctypes.data % 16 // 8 :][:8].view(complex)
    assert st.jit(lambda z: z * 2, backend="cuda")(pairs).tolist() == (pairs * 2).tolist()


def test_unaligned_cupy_views_are_refused(cupy):
    raw = cupy.zeros(17, "u1")
    graph = st.trace(lambda x: x + 1, np.ones(2))
    with pytest.raises(st.SymtraceError, match="multiples of 8 bytes"):
        graph(raw[1:].view("f8"))
    graph = st.trace(lambda x: x[1:].view("f8") + 1, np.zeros(17, "u1"))
    with pytest.raises(st.SymtraceError, match="not aligned"):
        graph(raw)


def test_every_kind_of_container_holds_cupy_arrays(cupy):
    def f(x):
        return OrderedDict(doubled=x * 2), deque([x, x[1:]])

    x = cupy.arange(3.0)
    named, (itself, tail) = st.jit(f)(x)
    tail += 1
    assert type(named["doubled"]) is cupy.ndarray and named["doubled"].tolist() == [0, 2, 4]
    assert itself is x and x.tolist() == [0, 2, 3]


def test_a_branch_on_data_may_choose_the_type_of_the_result():
    def f(x):
        if x.sum() > 0:
            return x * 2, x.max(), x[1:]
        return None

    jitted, x = st.jit(f, backend="cuda", fallback=False), np.arange(3.0)
    assert jitted(-x) is None
    doubled, largest, tail = jitted(x)
    assert type(doubled) is np.ndarray and doubled.tolist() == [0, 2, 4]
    assert type(largest) is np.float64 and np.shares_memory(tail, x)


def raising(x):
    x += 1
    if x.sum() > 0:
        raise KeyError(x * 2, x.sum())
    return x


def test_a_branch_on_data_may_raise():
    jitted, x = st.jit(raising, backend="cuda", fallback=False), np.arange(3.0)
    assert jitted(np.full(3, -2.0)).tolist() == [-1, -1, -1]
    with pytest.raises(KeyError) as caught:
        jitted(x)
    doubled, total = caught.value.args
    assert type(doubled) is np.ndarray and doubled.tolist() == [2, 4, 6]
    assert type(total) is np.float64 and x.tolist() == [1, 2, 3]


def test_an_error_holds_cupy_arrays(cupy):
    with pytest.raises(KeyError) as caught:
        st.jit(raising)(cupy.arange(3.0))
    doubled, total = caught.value.args
    assert type(doubled) is cupy.ndarray and (doubled.tolist(), total.item()) == ([2, 4, 6], 6)
