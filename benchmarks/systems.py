"""The systems that are compared. Each turns a module of NumPy functions into runnable ones."""

import importlib.util
import sys
import types

import numpy as np


class NumPy:
    package = "numpy"

    def load(self, path):
        """A private copy of the module, which a system may change."""
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def compile(self, function):
        return function

    def ports(self, name):
        """The program `name` in this system's own idiom, ready to run, if it has been written so."""
        return []

    def finished(self, result):
        return result

    def arguments(self, args):
        """In the form that this system runs fastest on. Converting is not timed."""
        return args

    def on_host(self, array):
        return np.asarray(array)

    def wait(self):
        """Until all the work that has been started is done."""


class Symtrace(NumPy):
    package = "symtrace"

    def compile(self, function):
        import symtrace

        return symtrace.jit(function, fallback=False)


class Jax(NumPy):
    """`jax.jit`, with `np` swapped for `jax.numpy` and arrays already on its device."""

    package = "jax"

    def __init__(self):
        import jax

        jax.config.update("jax_enable_x64", True)
        self.jax = jax

    def load(self, path):
        module = super().load(path)
        module.np = self.jax.numpy
        return module

    def compile(self, function, static=None):
        jitted = self.jax.jit(function, static_argnums=static)
        return lambda *args: jitted(*args).block_until_ready()

    def ports(self, name):
        import ports_jax

        port = getattr(ports_jax, name, None)
        return [self.compile(port, ports_jax.STATIC.get(name))] if port else []

    def finished(self, result):
        return self.jax.block_until_ready(result)

    def arguments(self, args):
        put = self.jax.device_put
        return tuple(put(arg).block_until_ready() if isinstance(arg, np.ndarray) else arg for arg in args)


class Torch(NumPy):
    """`torch.compile` with dynamic shapes, on the NumPy function itself."""

    package = "torch"

    def compile(self, function):
        import torch

        return torch.compile(function, dynamic=True)


class Numba(NumPy):
    """`numba.njit(parallel=True)` on the function and on its helpers."""

    package = "numba"
    parallel = True

    def load(self, path):
        import numba

        module = super().load(path)
        for name, value in list(vars(module).items()):
            if isinstance(value, types.FunctionType):
                setattr(module, name, numba.njit(value, parallel=self.parallel))
        return module

    def ports(self, name):
        import numba
        import ports_numba

        # Only with fastmath does Numba run a sum in vector lanes.
        port, fastmath = (
            getattr(ports_numba, name, None),
            {"reassoc"} if name == "quantized_matvec" else False,
        )
        return [numba.njit(port, parallel=True, fastmath=fastmath)] if port else []


class SerialNumba(Numba):
    """Plain `numba.njit`, for loops whose turns are too short to share among threads."""

    parallel = False


class CuPy(NumPy):
    """Eager CuPy, with `np` swapped for `cupy`."""

    package = "cupy"

    def __init__(self):
        import cupy

        self.cupy = cupy
        self.wait = cupy.cuda.runtime.deviceSynchronize

    def load(self, path):
        module = super().load(path)
        module.np = self.cupy
        return module

    def arguments(self, args):
        return tuple(self.cupy.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in args)

    def on_host(self, array):
        return array.get()


class SymtraceOnCuPy(Symtrace, CuPy):
    load = NumPy.load


class TorchOnGpu(NumPy):
    """`torch.compile` with dynamic shapes, on the NumPy function wrapped to take CUDA tensors."""

    package = "torch"

    def __init__(self):
        import torch

        self.torch = torch
        self.wait = torch.cuda.synchronize

    def load(self, path):
        """`np.arange` is told the device, since the compiler cannot follow NumPy code under a default one."""
        module, torch = super().load(path), self.torch
        sys.modules[module.__name__] = module  # where the compiler's guards look for it
        module.np = types.ModuleType("numpy_on_gpu")
        vars(module.np).update({name: getattr(np, name) for name in np.__all__})
        module.np.arange = lambda stop: torch.arange(stop, device="cuda").numpy()
        return module

    def compile(self, function):
        def on_gpu(*args):
            return wrapped(*args)

        wrapped = self.torch.compiler.wrap_numpy(function)
        # The compiler limits how often one code object is compiled.
        on_gpu.__code__ = on_gpu.__code__.replace(co_name=function.__name__)
        return self.torch.compile(on_gpu, dynamic=True, fullgraph=True)

    def arguments(self, args):
        return tuple(self.torch.tensor(arg).cuda() if isinstance(arg, np.ndarray) else arg for arg in args)

    def on_host(self, array):
        return array.cpu().numpy()


class SymtraceOnTorch(Symtrace, TorchOnGpu):
    load = NumPy.load


SYSTEMS = {system.package: system for system in (NumPy, Symtrace, Jax, Torch, Numba)}
PEERS = ("jax", "torch", "numba")
LOOP_SYSTEMS = {system.package: system for system in (NumPy, Symtrace, SerialNumba)}
GPU_SYSTEMS = {
    "CuPy": CuPy,
    "symtrace on CuPy arrays": SymtraceOnCuPy,
    "symtrace on tensors": SymtraceOnTorch,
    "torch.compile": TorchOnGpu,
}
