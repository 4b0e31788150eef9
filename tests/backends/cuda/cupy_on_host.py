"""The plugin behind `--cupy-on-host`: the real CuPy, on a device that is the host's memory and the simulator.

CuPy's Python, Cython and CUDA C all run. Only what lies below them is replaced: CUDA's runtime and driver,
NVRTC, Thrust's sorts and cuBLAS's matrix products. A test that reaches any other library is skipped.
"""

import ctypes
import functools
import importlib.util
import itertools
import os
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from symtrace.backends.cuda.kernels import driver as own_driver
from symtrace.runtime.addresses import array_at
from tests.backends.cuda.simulator import COMPILER, Simulator

_CUDA_VERSION = 13000
_MEMORY_BYTES = 1 << 31
_ALIGNMENT = 512
_PROPERTIES = {"name": b"simulator", "major": 9, "minor": 0, "warpSize": 32, "maxThreadsPerBlock": 1024}
_ATTRIBUTES = {
    "MaxThreadsPerBlock": 1024,
    "MaxBlockDimX": 1024,
    "MaxBlockDimY": 1024,
    "MaxBlockDimZ": 64,
    "MaxGridDimX": 2**31 - 1,
    "MaxGridDimY": 2**16 - 1,
    "MaxGridDimZ": 2**16 - 1,
    "MaxSharedMemoryPerBlock": 48 * 1024,
    "WarpSize": 32,
    "MultiProcessorCount": 4,
    "ComputeCapabilityMajor": _PROPERTIES["major"],
    "ComputeCapabilityMinor": _PROPERTIES["minor"],
}
# Work is done as it is queued, so there is nothing to wait for or to order.
_DO_NOTHING = """
    _ensure_context setDevice deviceSynchronize streamSynchronize streamWaitEvent streamDestroy
    eventRecord eventSynchronize eventDestroy
"""
_GIVE_ZERO = "getDevice pointerGetMemoryType streamIsCapturing streamQuery streamGetFlags eventQuery"
_GIVE_HANDLES = "streamCreate streamCreateWithFlags streamCreateWithPriority eventCreate eventCreateWithFlags"
_BLAS_DTYPES = {0: "f4", 1: "f8", 2: "f2", 4: "c8", 5: "c16"}  # by `cudaDataType`

_handles = itertools.count(16, 16)


def _new_handle(*_):
    return next(_handles)


def _gives(result):
    return lambda *_, **__: result


def _skips(what):
    return lambda *_, **__: pytest.skip(f"the simulator has no {what}")


class CupyOnHost:
    def __init__(self, cache):
        package = importlib.util.find_spec("cupy")
        if package is None or COMPILER is None or "cupy" in sys.modules:
            raise pytest.UsageError("--cupy-on-host needs g++, and a CuPy that nothing has imported yet")
        os.environ["CUPY_ACCELERATORS"] = ""  # CUB is compiled for the GPU already.
        self.simulator = Simulator(cache)
        self._faults = []
        self._callbacks = []  # C holds only their addresses.
        self._blocks, self._modules, self._kernels = {}, {}, {}
        self._replace_driver()
        self._replace_runtime()
        _replace_libraries()
        import cupy
        import cupyx

        cupy.cuda.cufft, cupyx.cusolver = sys.modules["cupy.cuda.cufft"], sys.modules["cupyx.cusolver"]
        headers = Path(package.origin).parent / "_core" / "include"
        options = "-w", "-fpermissive", "-fwrapv", f"-DCUPY_RELEASE={cupy.__version__}", f"-I{headers}"
        self._toolchain = self.simulator.toolchain("cupy_on_host.h", (*options, f"-I{_thrust_stub(cache)}"))
        cupy.cuda.compiler._compile_module_with_cache = self._compile_for_cupy
        _replace_sorts(cupy.cuda.thrust)

    def pytest_runtest_setup(self, item):
        if item.get_closest_marker("real_gpu"):
            pytest.skip("needs a real GPU")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        with pytest.MonkeyPatch.context() as patch:
            if item.get_closest_marker("gpu"):  # Other tests check the real NVRTC.
                patch.setattr(own_driver, "compile_source", self._compile_for_symtrace)
            try:
                return (yield)
            finally:
                faults, self._faults = self._faults, []
                assert not faults, faults

    # Kernels. The image of a module is its handle, in digits.

    def _image(self, names, functions):
        self._modules[handle := _new_handle()] = dict(zip(names, functions, strict=True))
        return b"%d" % handle

    def _compile_for_symtrace(self, source, capability):
        names = re.findall(r"(\w+)\(const Parameters ", source)
        return self._image(names, self.simulator.load(source, names))

    def _compile_for_cupy(self, source, options=(), *, name_expressions=None, **_):
        from cupy.cuda.function import Module

        macros = [option[2:].partition("=") for option in options if option.startswith("-D")]
        source = "".join(f"#define {name} {value}\n" for name, _, value in macros) + source
        names = list(name_expressions or sorted(set(re.findall(r"__global__\s+void\s+(\w+)", source))))
        module = Module()
        module.load(self._image(names, self._toolchain.kernels(source, names)))
        module._set_mapping({name: name for name in names})
        return module

    def _find_kernel(self, module, name, *_):
        self._kernels[handle := _new_handle()] = name, self._modules[module][name]
        return handle

    def _launch(self, kernel, *settings):
        name, function = self._kernels[kernel]
        blocks, threads, (shared_bytes, _, arguments) = settings[:3], settings[3:6], settings[6:9]
        # CuPy's scans count on a GPU not waiting for threads that have returned.
        is_ours, arguments = name.startswith("phase"), ctypes.c_void_p(arguments)
        if fault := self.simulator.launch(function, blocks, threads, shared_bytes, arguments, strict=is_ours):
            self._faults.append(f"{name}: {fault}")  # An exception cannot leave a callback.

    # Memory.

    def _allocate(self, size, *_):
        block = self.simulator.allocate(size + _ALIGNMENT)
        address = block.ctypes.data + -block.ctypes.data % _ALIGNMENT
        self._blocks[address] = block
        return address

    def _free(self, address, *_):
        self._blocks.pop(address, None)

    # CUDA's entry points.

    def _replace_driver(self):
        from cupy_backends.cuda.api import driver

        self._replace(
            driver,
            ctxGetCurrent=_gives(_new_handle()),
            funcGetAttribute=_gives(_PROPERTIES["maxThreadsPerBlock"]),
            launchKernel=self._launch,
            moduleGetFunction=self._find_kernel,
            moduleLoadData=lambda image, *_: int(image),
            moduleUnload=_gives(None),
        )

    def _replace_runtime(self):
        from cupy_backends.cuda.api import runtime

        attributes = {getattr(runtime, f"cudaDevAttr{name}", None): n for name, n in _ATTRIBUTES.items()}
        attributes[75] = _PROPERTIES["major"]  # CuPy has no name for it.
        functions = {
            _DO_NOTHING: _gives(None),
            _GIVE_ZERO: _gives(0),
            _GIVE_HANDLES: _new_handle,
            "driverGetVersion runtimeGetVersion": _gives(_CUDA_VERSION),
            "_getCUDAMajorVersion": _gives(_CUDA_VERSION // 1000),
            "getDeviceCount": _gives(1),
            "getDeviceProperties": _gives(_PROPERTIES),
            "deviceGetAttribute": lambda attribute, *_: attributes.get(attribute, 0),
            "malloc hostAlloc": self._allocate,
            "free freeHost": self._free,
            "memcpy memcpyAsync": lambda target, source, size, *_: _void(
                ctypes.memmove(target, source, size)
            ),
            "memset memsetAsync": lambda target, byte, size, *_: _void(ctypes.memset(target, byte, size)),
            "memGetInfo": _gives((_MEMORY_BYTES, _MEMORY_BYTES)),
            "pointerGetAttributes": lambda address, *_: runtime.PointerAttributes(0, address, 0, 0),
        }
        self._replace(runtime, **{name: f for names, f in functions.items() for name in names.split()})

    def _replace(self, module, **functions):
        """Cython modules call one another through capsules, whose pointers each copies as it is imported."""
        api = ctypes.pythonapi
        name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
        point = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
            ("PyCapsule_SetPointer", api)
        )
        for name, function in functions.items():
            setattr(module, name, function)
            if capsule := module.__pyx_capi__.get(name):
                self._callbacks.append(callback := _prototype(name_of(capsule).decode())(function))
                point(capsule, callback)


def _void(_):
    pass


def _prototype(signature):
    """For a capsule's name, such as `PyObject *(intptr_t, int)`."""

    def c_type(text):
        if re.search(r"PyObject|__pyx_obj", text):
            return ctypes.py_object
        return ctypes.c_ssize_t if re.search(r"\*|intptr_t|size_t", text) else ctypes.c_int

    parts = [part for part in re.split(r"[(,)]", signature) if part.strip()]
    return ctypes.PYFUNCTYPE(c_type(parts[0]), *(c_type(part) for part in parts[1:] if part != "void"))


def _thrust_stub(cache):
    """Make the one header of Thrust's that CuPy's complex numbers need. The real one needs CUDA."""
    header = cache / "include" / "thrust" / "detail" / "config" / "namespace.h"
    if not header.exists():
        header.parent.mkdir(parents=True, exist_ok=True)
        header.write_text(
            "#define THRUST_NAMESPACE_BEGIN namespace thrust {\n#define THRUST_NAMESPACE_END }\n"
        )
    return cache / "include"


# The libraries that come compiled for a GPU.


def _array(address, shape, dtype):
    layout = np.empty(shape, dtype)
    return array_at(address, layout.shape, layout.strides, layout.dtype, read_only=False, owner=None)


def _radix_order(array):
    """By the bits of a float, a NaN with its sign set comes first."""
    comes_first = np.isnan(array) & np.signbit(array) if array.dtype.kind == "f" else np.zeros_like(array)
    return np.lexsort([array, comes_first == 0])


def _replace_sorts(thrust):
    def sort(dtype, data, keys, shape, descending):
        assert not descending
        array = _array(data, shape, dtype)
        array[...] = np.take_along_axis(array, _radix_order(array), -1)

    def argsort(dtype, order, data, keys, shape, descending):
        assert not descending
        _array(order, shape, np.intp)[...] = _radix_order(_array(data, shape, dtype))

    def lexsort(dtype, order, keys, count, length):
        _array(order, length, np.intp)[...] = np.lexsort(_array(keys, (count, length), dtype))

    thrust.sort, thrust.argsort, thrust.lexsort = sort, argsort, lexsort


def _matrices(count, rows, columns, operation, address, code, leading, stride):
    """A batch of cuBLAS's operands, which are stored by columns, after transposing or conjugating them."""
    dtype = np.dtype(_BLAS_DTYPES[code])
    if leading < max(columns if operation else rows, 1):
        pytest.fail("cuBLAS refuses a leading dimension that is shorter than a column")
    steps = (stride, leading, 1) if operation else (stride, 1, leading)
    strides = tuple(step * dtype.itemsize for step in steps)
    batch = array_at(address, (count, rows, columns), strides, dtype, read_only=False, owner=None)
    return batch.conj() if operation == 2 else batch


def _strided_products(handle, left_operation, right_operation, m, n, k, *rest):
    """CuPy's alpha is always 1, and its beta 0."""
    left, right, result, count = rest[1:5], rest[5:9], rest[10:14], rest[14]
    a, b = _matrices(count, m, k, left_operation, *left), _matrices(count, k, n, right_operation, *right)
    with np.errstate(all="ignore"):
        _matrices(count, m, n, 0, *result)[...] = a @ b


def _product(*arguments):
    start, left, right, result = arguments[:7], arguments[7:10], arguments[10:13], arguments[14:17]
    _strided_products(*start, *left, 0, *right, 0, None, *result, 0, 1)


def _listed_products(code, *arguments):
    start, (a, lda, b, ldb, beta, c, ldc, count) = arguments[:7], arguments[7:]
    for x, y, z in zip(*(_array(table, count, np.uintp).tolist() for table in (a, b, c)), strict=True):
        _product(*start, x, code, lda, y, code, ldb, beta, z, code, ldc)


class _Library(types.ModuleType):
    """One of NVIDIA's, in which any function that has not been given skips the test."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return -1 if name.isupper() else _skips(self.__doc__)


def _replace_libraries():
    from cupy_backends.cuda import libs

    for title in ("cuBLAS", "cuSOLVER", "cuSPARSE", "cuRAND"):
        library = _Library(f"{libs.__name__}.{title.lower()}", title)
        library.create, library.destroy, library.setStream = _new_handle, _gives(None), _gives(None)
        sys.modules[library.__name__] = library
        setattr(libs, title.lower(), library)
    for name, title in (("cupy.cuda.cufft", "cuFFT"), ("cupyx.cusolver", "cuSOLVER")):
        sys.modules[name] = _Library(name, title)
    blas = libs.cublas
    blas.CUBLAS_OP_N, blas.CUBLAS_OP_T, blas.CUBLAS_OP_C = range(3)
    blas.gemmEx, blas.gemmStridedBatchedEx = _product, _strided_products
    for letter, code in zip("sdcz", (0, 1, 4, 5), strict=True):
        setattr(blas, f"{letter}gemmBatched", functools.partial(_listed_products, code))
