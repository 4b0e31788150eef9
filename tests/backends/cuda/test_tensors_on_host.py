"""The border for CUDA tensors without a GPU: CuPy's arrays over CPU tensors, and simulated kernels."""

import copy
import weakref

import numpy as np
import pytest

import symtrace as st
from symtrace.libraries import Place
from symtrace.runtime.outcomes import Miss

cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")


class DefaultStream:
    ptr = 0

    def use(self):
        pass


@pytest.fixture
def compiled(simulator, monkeypatch):
    from symtrace.backends.cuda import array_boundary, gpu, target, tensors

    driver = copy.copy(simulator)
    driver.address, driver.allocate = lambda array: array.data.ptr, lambda size: cupy.ndarray(size, "u1")
    monkeypatch.setattr(gpu, "_driver", lambda: driver)
    monkeypatch.setattr(gpu, "_launchers", weakref.WeakValueDictionary())
    monkeypatch.setattr(array_boundary, "_has_several_devices", lambda: False)
    monkeypatch.setattr(tensors, "_stream", lambda handle: DefaultStream())
    monkeypatch.setattr(cupy.cuda, "get_current_stream", DefaultStream)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0, raising=False)

    def compile(function, *examples):
        border = tensors.TorchBorder(Place("torch", "cuda:0"))
        border._device = torch.device("cpu")
        return target.cuda_replay(st.trace(function, *examples)._program, border).function

    return compile


def centred(x):
    y = x - x.max(1, keepdims=True)
    return y, y[1:], y.T


@pytest.mark.parametrize("order", "CF")
def test_results_are_tensors_that_share_memory_as_numpys_do(compiled, order):
    x = np.arange(20.0).reshape(4, 5).copy(order)
    allocator = cupy.cuda.get_allocator()
    results = compiled(centred, x)(torch.from_numpy(x))
    assert [result.tolist() for result in results] == [result.tolist() for result in centred(x)]
    results[0].zero_()
    assert not any(result.any() for result in results)
    assert cupy.cuda.get_allocator() is allocator


def step(w, grad):
    w -= 0.5 * grad
    return w


def test_writes_reach_the_tensor_unless_it_overlaps_or_is_expanded(compiled):
    replay, whole = compiled(step, np.ones(3), np.ones(3)), torch.arange(8.0).double()
    w, version = whole[1::2], whole._version
    assert replay(w, torch.ones(4).double()) is w
    assert (whole.tolist(), whole._version > version) == ([0, 0.5, 2, 2.5, 4, 4.5, 6, 6.5], True)
    assert type(replay(whole[1:], whole[:-1])) is Miss
    assert type(replay(whole[1:], torch.from_numpy(whole.numpy()[:-1]))) is Miss
    assert type(replay(torch.ones(1).double().expand(8), whole)) is Miss
    assert type(replay(whole[:4], whole[4:])) is torch.Tensor
