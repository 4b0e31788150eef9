"""The CUDA kernels give NumPy's results: on a GPU, and with the same source compiled for the host."""

import copy
import functools
import re
import weakref

import numpy as np
import pytest

import symtrace as st
from benchmarks.workloads import WORKLOADS
from symtrace.backends import cuda, native, pipeline
from symtrace.backends.cuda.kernels import grid, launch, operators, schedule
from symtrace.backends.native import target
from symtrace.backends.native.codegen import operators as native_operators
from symtrace.loops.ir.chunks import Chunking
from tests.backends.native import (
    test_elementwise,
    test_memory,
    test_random_programs,
    test_reductions,
    test_split_dtypes,
)
from tests.backends.native.support import DTYPES, assert_replays, check, check_line, launches, whole_numbers
from tests.backends.native.test_split_dtypes import COMPLEX, HALVES
from tests.backends.native.vectormath import test_accuracy

WITHOUT_SUMS = [line for line in HALVES if "sum" not in line]  # Those are CuPy's, in its own order.


@pytest.fixture
def on_host(simulator, monkeypatch):
    """The native backend launches CUDA kernels in place of its own, and NumPy stands for CuPy."""
    monkeypatch.setattr(pipeline, "Planner", functools.partial(pipeline.Planner, lone_kernels=True))
    monkeypatch.setattr(target, "supports", operators.supports)
    monkeypatch.setattr(target.Cpu, "launcher", lambda _, w, kernel, name: launch.Launcher(kernel, simulator))
    simulator.sources.clear()
    simulator.grids.clear()
    return simulator


@pytest.fixture
def on_gpu(monkeypatch):
    from symtrace.backends.cuda import gpu

    monkeypatch.setattr(gpu, "_launchers", weakref.WeakValueDictionary())
    monkeypatch.setattr(native, "compile_program", cuda.compile_program)


@pytest.fixture(params=["on_host", pytest.param("on_gpu", marks=pytest.mark.gpu)])
def anywhere(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def small_gpu(monkeypatch):
    """Problems of a test's size are then batched, unrolled, cut into chunks, spilled and strided over."""
    monkeypatch.setattr(schedule, "_LARGE", 100)
    monkeypatch.setattr(schedule, "MAX_TEAM", 4)
    monkeypatch.setattr(
        schedule, "_CHUNKING", Chunking(max_chunks=7, min_elements=16, min_terms=4, stores_totals=True)
    )
    monkeypatch.setattr(grid, "BUSY", 128)
    monkeypatch.setattr(grid, "_MAX_BLOCKS", 3)
    monkeypatch.setattr(grid, "_SHARED_BYTES", 2048)


def sampled(values, on_host):
    """All of `values` on a GPU. The host, which compiles slowly, takes some."""
    gpu = [pytest.param("on_gpu", value, marks=pytest.mark.gpu) for value in values]
    return [*(("on_host", value) for value in on_host), *gpu]


def check_workload(name, scale, function):
    reference, make = WORKLOADS[name]
    arguments = make(np.random.default_rng(0), scale)
    expected = copy.deepcopy(arguments)
    for got, want in zip((function(*arguments), *arguments), (reference(*expected), *expected), strict=True):
        if isinstance(want, np.ndarray):
            tolerance = {"float32": 2e-5, "float64": 1e-11}.get(want.dtype.name, 0)
            np.testing.assert_allclose(got, want, tolerance, tolerance * abs(want).max(), strict=True)


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads(name, anywhere):
    function = st.jit(WORKLOADS[name][0], backend="native", fallback=False)
    for scale in (0.003, 0.02, 0.16) if anywhere else (0.003, 0.16, 1.0):
        check_workload(name, scale, function)
    assert len(function.graphs) == 1


@pytest.mark.parametrize("name", WORKLOADS)
def test_nvrtc_compiles_every_workload(name, on_host):
    pytest.importorskip("cupy")
    from symtrace.backends.cuda.kernels.driver import compile_source

    function = st.jit(WORKLOADS[name][0], backend="native", fallback=False)
    for scale in (0.003, 0.16):
        check_workload(name, scale, function)
    assert on_host.sources
    for source in on_host.sources:
        assert compile_source(source, 90).startswith(b"\x7fELF")


def test_nvrtc_keeps_denormals_and_does_not_contract(on_host):
    pytest.importorskip("cupy")
    from symtrace.backends.cuda.kernels.driver import compile_source

    check(lambda x, y: x * y + x, *[np.ones(3, "f4")] * 2)
    newer_than_nvrtc = 990
    ptx = compile_source(on_host.sources[0], newer_than_nvrtc)
    assert b"mul.rn.f32" in ptx and b"fma." not in ptx and b".ftz" not in ptx


def test_many_reductions_fit_in_a_blocks_shared_memory(on_host):
    pytest.importorskip("cupy")
    from symtrace.backends.cuda.kernels.driver import compile_source

    check(lambda x: [(x + k).sum(1) for k in range(20)], whole_numbers(2, 700))
    ptx = compile_source(on_host.sources[0], 990).decode()
    assert on_host.grids[0].team > 32
    assert sum(map(int, re.findall(r"\.shared .*\[(\d+)\]", ptx))) == 2048


def test_the_same_ops_fuse_as_on_the_cpu():
    for dtype in DTYPES:
        assert operators._OPERATORS[dtype.kind] == set(native_operators._OPERATORS[dtype.kind])


@pytest.mark.parametrize(("anywhere", "dtype"), sampled(DTYPES, DTYPES), indirect=["anywhere"], ids=str)
def test_ufuncs_casts_and_reductions_are_exact(dtype, anywhere):
    test_elementwise.test_exact_ufuncs(dtype)
    test_elementwise.test_casts(dtype)
    test_reductions.test_whole_arrays(dtype)


@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)
def test_floats_at_their_edges(dtype, anywhere):
    test_elementwise.test_sign_bits_and_angles(dtype)
    test_elementwise.test_powers_that_numpy_computes_exactly(dtype)
    test_reductions.test_compensation_keeps_infinities(dtype)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize(("anywhere", "line"), sampled(COMPLEX, COMPLEX[2:8:3]), indirect=["anywhere"])
def test_complex_numbers(line, anywhere):
    check_line(line, test_split_dtypes.argument, test_split_dtypes.SIZES, zero_signs=False)


@pytest.mark.parametrize(("anywhere", "line"), sampled(WITHOUT_SUMS, HALVES[1:5:3]), indirect=["anywhere"])
def test_float16(line, anywhere):
    test_split_dtypes.test_float16(line)


@pytest.mark.parametrize("ufunc", [np.multiply, np.divide, np.absolute, np.exp])
@pytest.mark.parametrize(("anywhere", "dtype"), sampled(["c8", "c16"], ["c8"]), indirect=["anywhere"])
def test_complex_numbers_at_their_edges(ufunc, dtype, anywhere):
    test_split_dtypes.test_it_is_within_4_ulp_and_has_numpys_infinities(ufunc, dtype)


def test_complex_and_half_scalars_go_in_and_come_out(anywhere):
    z = whole_numbers(9) + 2j
    check(lambda z, s, h: (z * s + h).sum() * z, z, np.complex128(2 - 3j), np.float16(0.5), zero_signs=False)


def test_products_with_vectors(anywhere):
    a, v = whole_numbers(37, 21), whole_numbers(21)
    assert launches(check(lambda a, v: ((a * 2) @ v, (v + 1) @ v), a, v, zero_signs=False))


def test_the_chunks_of_a_second_pass_read_the_first_ones_totals(anywhere, small_gpu):
    check(lambda x: x.var(0), whole_numbers(512, 5))
    assert not anywhere or len(anywhere.grids) == 4
    check(lambda x: (x - x.sum(0)).max(0) + (x - x.argmax(0)).sum(0), whole_numbers(512, 5))


def test_numbers_are_passed_as_numpy_converts_them(anywhere):
    test_elementwise.test_python_floats_round_to_the_arrays_dtype()
    test_elementwise.test_numpy_scalars_keep_their_dtype()
    test_elementwise.test_a_constant_nan_keeps_its_sign()
    test_elementwise.test_a_bool_that_is_neither_zero_nor_one_is_true()
    test_elementwise.test_division_by_constants(np.dtype("i8"))
    check(lambda x, k: x * (k > 0) + np.arange(k, k + len(x)), np.arange(9), 2**40)


@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_and_ties_go_first(axis, anywhere):
    test_reductions.test_nan_wins_and_ties_go_first(axis)


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_error_of_a_sum_does_not_grow(dtype, axis, anywhere):
    test_reductions.test_the_error_of_a_sum_does_not_grow(dtype, axis)


def test_empty_arrays_chunks_and_gathers(anywhere):
    test_reductions.test_empty_sums_are_zero()
    test_reductions.test_the_first_best_of_many_chunks_wins()
    test_reductions.test_tall_columns_are_reduced_in_chunks((5000, 37))
    test_memory.test_gathers_wrap_negative_indices_and_check_the_rest()
    test_memory.test_an_index_that_is_never_used_is_never_followed()


@pytest.mark.parametrize("function", [test_memory.elementwise, test_memory.rows])
def test_no_access_leaves_its_buffer(function, on_host, small_gpu):
    test_memory.test_no_access_leaves_its_buffer(function, "f4", None)


def in_place_rows(x, y):
    x -= x.max(1, keepdims=True)
    squares = x * x
    y[...] = squares - squares.sum(1, keepdims=True)


def test_teams_of_every_size_wait_for_their_members(on_host):
    replay = check(in_place_rows, *whole_numbers(2, 3, 5))
    for length in (1, 2, 3, 7, 16, 31, 33, 100, 255, 700, 9000):
        assert_replays(replay, in_place_rows, *whole_numbers(2, 11, length))
    assert {launched.team for launched in on_host.grids} == {2**k for k in range(10)}


@pytest.mark.parametrize("wide", [False, True])
def test_rows_too_long_for_shared_memory(wide, anywhere, monkeypatch):
    def function(x):
        root = np.floor(np.sqrt(abs(x)))
        return root - root.sum(1, keepdims=True)

    monkeypatch.setattr(launch, "NARROW_LIMIT", 0 if wide else launch.NARROW_LIMIT)
    check(function, whole_numbers(5, 20_000)[::-1, ::-1])
    if anywhere:
        assert anywhere.grids[-1].spilled_bytes and ("typedef uint64 Index" in anywhere.sources[-1]) == wide


def test_a_short_slice_does_not_shift_the_other_parameters(anywhere):
    def function(x, gain):
        x -= x[:, :3].sum(1, keepdims=True) * gain

    check(function, whole_numbers(30_000, 5), 2.0)


def test_neighbouring_threads_read_neighbouring_elements(on_host):
    x = whole_numbers(20_000, 64, dtype="f4")
    for function, argument, shares_a_result in [
        (lambda x: x.sum(1), x, True),
        (lambda x: x.sum(1), x.copy("F"), False),
        (lambda x: x.sum(0), x.reshape(64, -1), False),
    ]:
        check(function, argument)
        assert (on_host.grids[-1].team > 1) == shares_a_result


def test_new_shapes_compile_nothing(on_host):
    replay = check(in_place_rows, *whole_numbers(2, 3, 5))
    compiled = len(on_host.sources)
    for shape in [(1, 1), (0, 4), (300, 400), (7, 2000)]:
        assert_replays(replay, in_place_rows, *whole_numbers(2, *shape))
    assert len(on_host.sources) == compiled


@pytest.mark.parametrize(("anywhere", "seed"), sampled(range(60), range(8)), indirect=["anywhere"])
def test_random_program(seed, anywhere, request):
    if seed % 2:
        request.getfixturevalue("small_gpu")
    test_random_programs.compare_with_numpy(seed)


@pytest.mark.gpu
@pytest.mark.real_gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", test_accuracy.FUNCTIONS)
def test_within_four_ulp(name, dtype):
    operands, true = test_accuracy.reference(name, dtype)
    ufunc = test_accuracy.ufunc(name)
    replay = st.trace(lambda *xs: ufunc(*xs), *operands).compile("cuda")
    errors = test_accuracy.ulp_errors(replay(*operands), true)
    assert errors.max() <= 4, [operand[errors.argmax()] for operand in operands]


@pytest.mark.gpu
@pytest.mark.real_gpu
def test_more_elements_than_32_bits_can_count():
    import cupy

    count = 2**32 + 5
    if cupy.cuda.runtime.memGetInfo()[0] < 2 * count:
        pytest.skip("needs 9 GB on the GPU")

    @st.jit
    def function(x):
        x[1:] += 2
        x[-1] = 9
        return x.sum(), x.argmax()

    total, position = function(cupy.zeros(count, "i1"))
    assert (int(total), int(position)) == (2 * count + 5, count - 1)
