"""Measures one system on the workloads, in this process, and prints JSON. `run.py` starts it."""

import copy
import importlib.metadata
import json
import statistics
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

import everyday
import numpy as np
import workloads
from systems import GPU_SYSTEMS, SYSTEMS

WORKLOADS = workloads.WORKLOADS | everyday.WORKLOADS


def seconds(function, *args, wait=lambda: None):
    start = time.perf_counter()
    result = function(*args)
    wait()
    return time.perf_counter() - start, result


def steady_seconds(function, *args, budget=1.0, wait=lambda: None):
    """The median over at least five batches, each long enough for the clock."""
    batch = max(1, int(2e-3 / seconds(function, *args, wait=wait)[0]))
    times, deadline = [], time.perf_counter() + budget
    while len(times) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(batch):
            function(*args)
        wait()
        times.append((time.perf_counter() - start) / batch)
    return statistics.median(times)


def check(got, want, on_host=np.asarray):
    for a, b in zip(got, want, strict=True):
        if isinstance(b, np.ndarray):
            tolerance = {"float32": 2e-5, "float64": 1e-11, "complex128": 1e-11}.get(b.dtype.name, 0)
            np.testing.assert_allclose(on_host(a), b, rtol=tolerance, atol=tolerance * np.nanmax(np.abs(b)))


def checked_call(system, function, name, scale):
    """Times one call on new arguments, and compares its result and its writes with NumPy's."""
    reference, make = WORKLOADS[name]
    args = make(np.random.default_rng(0), scale)
    expected = copy.deepcopy(args)
    args = system.arguments(args)
    system.wait()
    took, result = seconds(function, *args, wait=system.wait)
    check((result, *args), (reference(*expected), *expected), system.on_host)
    return took, args


def peak_bytes(function, args):
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(system, function, name):
    first, args = checked_call(system, function, name, 1.0)
    new_shape, _ = checked_call(system, function, name, 0.7)
    checked_call(system, function, name, 0.013)
    time.sleep(0.3)  # BLAS threads spin for a while after the reference's products
    steady = steady_seconds(function, *args, wait=system.wait)
    found = {"first": first, "new_shape": new_shape, "steady": steady}
    if type(system) in (SYSTEMS["numpy"], SYSTEMS["symtrace"]):
        found["peak"] = peak_bytes(function, args)
    if system.package == "symtrace" and len(function.graphs) != 1:
        raise AssertionError(f"{name} took {len(function.graphs)} graphs")
    return found


def main(label, *names):
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    system = (SYSTEMS | GPU_SYSTEMS)[label]()
    package = system.package
    warm_up = system.load(Path(__file__).with_name("warm_up.py"))
    system.compile(warm_up.unrelated)(*system.arguments((np.ones((700, 900)),)))
    report = {
        "version": getattr(sys.modules[package], "__version__", None) or importlib.metadata.version(package),
        "start_up": time.perf_counter() - start,
        "workloads": {},
    }
    programs = vars(system.load(Path(workloads.__file__))) | vars(system.load(Path(everyday.__file__)))
    for name in names or workloads.WORKLOADS:
        found = []
        for function in (system.compile(programs[name]), *system.ports(name)):
            try:
                found.append(measure(system, function, name))
            except Exception as error:
                if package in ("numpy", "symtrace"):
                    raise
                print(f"{label} does not run a version of {name}: {error!r:.200}", file=sys.stderr)
        if found:
            report["workloads"][name] = min(found, key=lambda times: times["steady"])
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
