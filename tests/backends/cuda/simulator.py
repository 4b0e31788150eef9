"""Compiles CUDA C for the host, with `simulator.h`, and runs it. It is also a driver for NumPy arrays."""

import ctypes
import hashlib
import math
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

COMPILER = shutil.which("g++") or shutil.which("clang++")
_UNINITIALISED = 0x7F  # Fresh memory is not zero, and reads as a huge number.

_HERE = Path(__file__).parent
_FAULTS = [None, "threads wait for ever", "a lane is not in its mask", "shared memory was overrun"]
_OPTIONS = "-std=c++17", "-fPIC", "-pipe", "-ffp-contract=off", "-fno-exceptions", f"-I{_HERE}"
# What is undefined in C++ traps, since NVRTC could compile it to anything.
_TRAPS = "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"
# The runtime brings the standard libraries, which take longer to link than a kernel takes to compile.
_LINK_ALONE = "-shared", "-nostdlib", "-Wl,-Bsymbolic"
_DYNAMIC_SHARED = re.compile(r"extern __shared__ (?:__align__\S+ )?([\w :<>]+) (\w+)\[\];")
_CONVERSION = re.compile(r'asm\("cvt\S+ %0, %1;" : "=\w"\((\S+)\) : "\w"\((\S+)\)\);')


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _compiled(target, *arguments, text=None):
    """Make `target` unless it exists. It appears whole, so that processes can share a folder."""
    if not target.exists():
        draft = target.with_suffix(f".{os.getpid()}")
        command = [COMPILER, *_OPTIONS, "-o", draft, *arguments]
        done = subprocess.run(command, input=text, text=True, capture_output=True)
        if done.returncode:  # not an Exception, which the backend would take for CuPy's refusal
            pytest.fail(f"{done.stderr[:3000]}\n{(text or '')[-3000:]}", pytrace=False)
        draft.replace(target)
    return target


class Toolchain:
    """Compiles kernels, unoptimised, after one precompiled header."""

    def __init__(self, folder, runtime, header, options):
        self._runtime, text = runtime, (_HERE / header).read_text()
        self._folder = folder / _digest(text, options)
        self._folder.mkdir(exist_ok=True)
        self._options = "-O0", *options, "-include", self._folder / header
        shutil.copy(_HERE / header, self._folder)
        _compiled(self._folder / f"{header}.gch", "-O0", *options, "-xc++-header", self._folder / header)

    def kernels(self, source, names):
        """The function for each name, as `Simulator.launch` takes it."""
        # C++ has no way to spell a variable that is `static` unless it is `extern`.
        text = _DYNAMIC_SHARED.sub(r"\1* \2 = (\1*)::shared;", source)
        text = _CONVERSION.sub(r"\1 = simulator::convert(\2);", text)
        for k, name in enumerate(names):
            text += f'\nextern "C" void run{k}(void** arguments) {{ simulator::call(&{name}, arguments); }}'
        arguments = *self._options, *_LINK_ALONE, "-xc++", "-", "-xnone", self._runtime
        library = ctypes.CDLL(_compiled(self._folder / f"{_digest(text)}.so", *arguments, text=text))
        return [getattr(library, f"run{k}") for k in range(len(names))]


class Simulator:
    """What it compiles stays in `folder`, where a later run finds it."""

    def __init__(self, folder):
        self.sources = []
        self.grids = []
        version = subprocess.check_output([COMPILER, "--version"])
        texts = [(_HERE / name).read_text() for name in ("simulator.h", "simulator.cpp")]
        self._folder = folder / _digest(version, texts, _OPTIONS, _LINK_ALONE)
        self._folder.mkdir(parents=True, exist_ok=True)
        libraries = "-Wl,--no-as-needed", "-lm", "-lgcc_s"
        self._runtime = _compiled(
            self._folder / "runtime.so", "-O2", "-shared", _HERE / "simulator.cpp", *libraries
        )
        self._launch = ctypes.PyDLL(self._runtime).launch  # It keeps the GIL: there is one set of threads.
        self._toolchain = self.toolchain("simulator.h", _TRAPS)

    def toolchain(self, header, options):
        return Toolchain(self._folder, self._runtime, header, options)

    def launch(self, function, blocks, threads, shared_bytes, arguments, strict=True):
        """Run a kernel, given the array of its arguments' addresses. Returns what went wrong, or None.

        With `strict`, a barrier also waits for threads that have returned.
        """
        fits = math.prod(threads) <= 1024 and threads[2] <= 64 and max(blocks[1:]) < 2**16
        if not (fits and min(*blocks, *threads) > 0 and shared_bytes <= 48 * 1024):
            return f"CUDA refuses {blocks} blocks of {threads} threads with {shared_bytes} shared bytes"
        sizes = (ctypes.c_uint * 6)(*blocks, *threads)
        return _FAULTS[self._launch(function, arguments, sizes, shared_bytes, strict)]

    # As a `Driver`.

    def current_device(self):
        return 0

    def address(self, array):
        return array.ctypes.data

    def allocate(self, nbytes):
        return np.full(nbytes, _UNINITIALISED, np.uint8)

    def load(self, source, names):
        self.sources.append(source)
        return self._toolchain.kernels(source, names)

    def bind(self, function, grid):
        assert grid.team * grid.teams_per_block <= 512 and grid.shared_bytes <= 40 * 1024
        blocks, threads = (grid.blocks, 1, 1), (grid.team, grid.teams_per_block, 1)

        def launch(parameters):
            self.grids.append(grid)
            fault = self.launch(
                function, blocks, threads, grid.shared_bytes, (ctypes.c_char_p * 1)(parameters)
            )
            assert fault is None, fault

        return launch
