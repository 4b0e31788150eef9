"""Runs NPBench (github.com/spcl/npbench), its NumPy source unchanged, beside its own Numba and JAX ports.

    python benchmarks/npbench_suite.py CHECKOUT [KERNEL ...] [--quick] [--preset M]

Each kernel and version runs in a process of its own, and is checked against NumPy before it is timed.
"""

import argparse
import contextlib
import copy
import importlib
import json
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from measure import seconds
from run import print_table
from systems import SYSTEMS

PORTS = "numba_n", "numba_np", "numba_npr", "jax", "jax_lib"
# Seconds: of timed calls, the most to spend on having five, and for a port's whole process.
_BUDGET, _LONG, _PATIENCE = 0.5, 2, 90


def source_of(info, suffix=""):
    return f"npbench.benchmarks.{info['relative_path'].replace('/', '.')}.{info['module_name']}{suffix}"


def arguments(info, preset):
    data = dict(info["parameters"][preset])
    if init := info.get("init"):
        make = getattr(importlib.import_module(source_of(info)), init["func_name"])
        made, names = make(*map(data.get, init["input_args"])), init["output_args"]
        data.update(zip(names, made if len(names) > 1 else [made], strict=True))
    return [data[name] for name in info["input_args"]]


def is_close(got, want, info):
    """By NPBench's own measure, which is wider for a chaotic kernel."""
    with np.errstate(all="ignore"):
        is_near = np.linalg.norm(want - got) < info.get("norm_error", 1e-5) * np.linalg.norm(want)
        return is_near or np.allclose(want, got, info.get("rtol", 1e-5), info.get("atol", 1e-8))


def measure(info, version, folder):
    """NumPy's process has left the arguments and the right answer in `folder`."""
    system = SYSTEMS["jax" if version.startswith("jax") else "numpy"]()
    module = importlib.import_module(source_of(info, f"_{version if version in PORTS else 'numpy'}"))
    function = getattr(module, info["func_name"])
    function = SYSTEMS["symtrace"]().compile(function) if version == "symtrace" else function
    given = pickle.loads((folder / "arguments").read_bytes())

    def call():
        args = system.arguments(copy.deepcopy(given))
        took, result = seconds(lambda: system.finished(function(*args)))
        returned = [] if result is None else list(result) if isinstance(result, (tuple, list)) else [result]
        return took, returned + [args[info["input_args"].index(name)] for name in info["output_args"]]

    first, outputs = call()
    if version == "numpy":
        (folder / "outputs").write_bytes(pickle.dumps(outputs))
    # A JAX port returns what NumPy writes in place, and may list it in another order.
    wanted = pickle.loads((folder / "outputs").read_bytes())
    for place, want in enumerate(wanted):
        candidates = outputs if system.package == "jax" else outputs[place : place + 1]
        if not any(
            np.shape(got) == np.shape(want) and is_close(np.asarray(got), want, info) for got in candidates
        ):
            raise AssertionError("its result is not NumPy's")
    times, deadline = [first] if version == "numpy" else [], time.perf_counter() + _BUDGET
    while (len(times) < 5 and sum(times) < _LONG) or time.perf_counter() < deadline:
        times.append(call()[0])
    if version == "symtrace" and len(function.graphs) != 1:
        raise AssertionError(f"it took {len(function.graphs)} graphs")
    return median(times)


def in_new_process(options, kernel, version, folder):
    command = [sys.executable, __file__, options.checkout, kernel, "--preset", options.preset]
    with contextlib.suppress(subprocess.TimeoutExpired):
        patience = _PATIENCE if version in PORTS else None
        done = subprocess.run([*command, "--one", version, folder], capture_output=True, timeout=patience)
        if not done.returncode:
            return float(done.stdout.split()[-1])
        if version not in PORTS:
            print(f"{kernel}, {version}: {done.stderr.decode()[-500:]}", file=sys.stderr)
    return None


def compare(options, infos):
    rows, columns = [], ([], [])
    for kernel, info in infos.items():
        ports = (
            [] if options.quick else [p for p in PORTS if importlib.util.find_spec(source_of(info, f"_{p}"))]
        )
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "arguments").write_bytes(pickle.dumps(arguments(info, options.preset)))
            eager, own, *others = (
                in_new_process(options, kernel, version, folder) for version in ("numpy", "symtrace", *ports)
            )
        best, port = min(
            ((took, p) for took, p in zip(others, ports, strict=True) if took), default=(None, "")
        )
        ratios = [took and own and took / own for took in (eager, best)]
        for column, ratio in zip(columns, ratios, strict=True):
            column += filter(None, [ratio])
        rows.append([kernel, f"{eager * 1e3:,.0f} ms", *(f"{r:.2f}x" if r else "" for r in ratios), port])
        print(*rows[-1], file=sys.stderr)
    means = [f"**{geometric_mean(column):.2f}x**" if column else "" for column in columns]
    header = ["kernel", "NumPy", "symtrace / NumPy", "symtrace / best port", "best port"]
    print_table(header, [*rows, ["geometric mean", "", *means, ""]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--preset", default="M")
    parser.add_argument("--quick", action="store_true", help="only against NumPy")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    sys.path.insert(0, options.checkout)
    files = {path.stem: path for path in sorted(Path(options.checkout, "bench_info").glob("*.json"))}
    if not files or set(options.kernels) - set(files):
        parser.error(f"the kernels in {options.checkout} are: {', '.join(files) or 'none'}")
    infos = {name: json.loads(files[name].read_text())["benchmark"] for name in options.kernels or files}
    warnings.simplefilter("ignore")
    if options.one:
        return print(measure(*infos.values(), options.one[0], Path(options.one[1])))
    compare(options, infos)


if __name__ == "__main__":
    main()
