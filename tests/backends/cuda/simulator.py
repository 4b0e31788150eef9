"""A driver that runs kernels' CUDA source on NumPy arrays, compiled for the host with `simulator.h`."""

import ctypes
import hashlib
import shutil
import subprocess
from pathlib import Path

import numpy as np

COMPILER = shutil.which("g++") or shutil.which("clang++")

_HERE = Path(__file__).parent
_FAULTS = [None, "threads wait for ever", "a lane is not in its mask", "shared memory was overrun"]
# What is undefined in C++ traps, since NVRTC could compile it to anything.
_OPTIONS = (
    "-std=c++17 -shared -fPIC -ffp-contract=off -fsanitize=undefined -fsanitize-undefined-trap-on-error"
)


class Simulator:
    def __init__(self, folder):
        self.folder = folder
        self.sources = []
        self.grids = []
        self._runtime = self._build("runtime", "-O2", _HERE / "simulator.cpp")
        self._launch = ctypes.PyDLL(self._runtime).launch

    def _build(self, name, *arguments, text=None):
        library = self.folder / f"{name}.so"
        if not library.exists():
            command = [COMPILER, *_OPTIONS.split(), f"-I{_HERE}", "-o", library, *arguments]
            done = subprocess.run(command, input=text, text=True, capture_output=True)
            assert done.returncode == 0, f"{done.stderr}\n{(text or '').partition('struct Parameters')[2]}"
        return library

    def current_device(self):
        return 0

    def address(self, array):
        return array.ctypes.data

    def allocate(self, nbytes):
        return np.full(nbytes, 0x7F, np.uint8)

    def load(self, source, names):
        self.sources.append(source)
        # C++ has no way to spell a variable that is `static` unless it is `extern`.
        text = '#include "simulator.h"\n' + source.replace("extern __shared__", "extern")
        for name in names:
            text += f'extern "C" void run_{name}(const void* p) {{ {name}(*(const Parameters*)p); }}\n'
        digest = hashlib.sha256(text.encode()).hexdigest()
        library = ctypes.CDLL(self._build(digest, self._runtime, "-xc++", "-", text=text))
        return [getattr(library, f"run_{name}") for name in names]

    def bind(self, function, grid):
        assert grid.team * grid.teams_per_block <= 512 and grid.shared_bytes <= 40 * 1024

        def launch(parameters):
            self.grids.append(grid)
            fault = _FAULTS[self._launch(function, parameters, *grid[:4])]
            assert fault is None, fault

        return launch
