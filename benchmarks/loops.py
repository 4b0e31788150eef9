"""Measures one system on the loop programs, in this process, and prints JSON. `run.py --loops` starts it."""

import copy
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from loop_programs import PROGRAMS
from measure import check, seconds, steady_seconds
from systems import LOOP_SYSTEMS

HERE = Path(__file__).parent
SOLVER = HERE.parent / "examples" / "cavity_flow.py"


def load_programs(system):
    names = vars(system.load(HERE / "loop_programs.py")) | vars(system.load(SOLVER))
    return {name: names[name] for name in PROGRAMS}


def checked_call(function, reference, args):
    """Times one call, and compares its results and its writes with NumPy's."""

    def arrays(result, args):
        return (*result, *args) if isinstance(result, tuple) else (result, *args)

    expected = copy.deepcopy(args)
    took, result = seconds(function, *args)
    check(arrays(result, args), arrays(reference(*expected), expected))
    return took


def measure(system, function, reference, name):
    make, full, small = PROGRAMS[name]
    function, rng = system.compile(function), np.random.default_rng(0)
    args = make(rng, *full)
    first = checked_call(function, reference, args)
    checked_call(function, reference, make(rng, *small))
    time.sleep(0.3)  # BLAS threads spin for a while after the reference's products
    steady = steady_seconds(function, *args)
    if system.package == "symtrace" and len(function.graphs) != 1:
        raise AssertionError(f"{name} took {len(function.graphs)} graphs")
    return {"first": first, "steady": steady}


def trace_seconds(system):
    """Of the solver. It is loaded anew, so that its bytecode has to be instrumented too."""
    import symtrace

    make, full, _ = PROGRAMS["cavity_flow"]
    return seconds(symtrace.trace, system.load(SOLVER).cavity_flow, *make(None, *full))[0]


def main(label, *names):
    warnings.simplefilter("ignore")
    system = LOOP_SYSTEMS[label]()
    system.compile(system.load(HERE / "warm_up.py").unrelated)(np.ones((700, 900)))
    functions, references = load_programs(system), load_programs(LOOP_SYSTEMS["numpy"]())
    report = {
        "programs": {
            name: measure(system, functions[name], references[name], name) for name in names or PROGRAMS
        }
    }
    if label == "symtrace":
        report["trace"] = trace_seconds(system)
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
