"""Times this checkout beside another on the twelve workloads: python benchmarks/against.py OTHER_CHECKOUT

Each round starts one process for each checkout, in turn, with an empty kernel cache. The figures are this
checkout's median times over the other's.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MEASURES = ("steady", "first call", "tracing")
STEADY_SECONDS = 0.25


def seconds_of(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def measure():
    import numpy as np
    from workloads import WORKLOADS

    import symtrace as st

    st.jit(lambda x: np.exp(x).sum(0) + 1)(np.ones((9, 9)))  # Imports are not timed.
    for name, (function, make) in WORKLOADS.items():
        jitted, args = st.jit(function), make(np.random.default_rng(0), 1.0)
        first, calls = seconds_of(jitted, *args), []
        while sum(calls) < STEADY_SECONDS or len(calls) < 5:
            calls.append(seconds_of(jitted, *args))
        tracing = min(seconds_of(st.trace, function, *args) for _ in range(3))
        yield name, (statistics.median(calls), first, tracing)


def one_round(checkout):
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "PYTHONPATH": str(checkout), "SYMTRACE_CACHE_DIR": cache}
        return json.loads(subprocess.check_output([sys.executable, __file__, "-"], env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="a checkout of another commit")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.other == "-":
        return print(json.dumps(dict(measure())))
    checkouts = Path(__file__).parent.parent.resolve(), Path(options.other).resolve()
    rounds = [list(map(one_round, checkouts)) for _ in range(options.rounds)]

    def ratio(name, place):
        ours, theirs = (statistics.median(pair[side][name][place] for pair in rounds) for side in (0, 1))
        return ours / theirs

    table = {name: [ratio(name, place) for place in range(len(MEASURES))] for name in rounds[0][0]}
    table["geometric mean"] = list(map(statistics.geometric_mean, zip(*table.values(), strict=True)))
    print(f"{'':20}", *(f"{measure:>10}" for measure in MEASURES))
    for name, ratios in table.items():
        print(f"{name:20}", *(f"{ratio:10.2f}" for ratio in ratios))


if __name__ == "__main__":
    main()
