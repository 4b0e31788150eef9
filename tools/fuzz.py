"""Compares random NumPy programs with their replays, and prints each fault, shrunk. See docs/testing.md."""

import argparse
import collections
import faulthandler
import gc
import multiprocessing
import multiprocessing.connection
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
os.environ.setdefault("OMP_NUM_THREADS", "1")  # idle BLAS threads spin, and slow the other jobs

from tests.fuzz.checking import fault_in
from tests.fuzz.routes import ON_A_GPU, ROUTES, SOMETIMES
from tests.fuzz.shrinking import shrink
from tests.fuzz.writing import random_case

BATCH = 500  # seeds for one process
PATIENCE = 30  # seconds for one program
MEMORY = 8 << 30


def check(seeds, routes, style, pipe):
    """Runs in a process of its own, so that a crash or a hang is one more finding."""
    faulthandler.enable()
    gc.set_threshold(50_000)
    uses_cuda = not ON_A_GPU.keys().isdisjoint(routes or ())  # It reserves far more addresses than it uses.
    resource.setrlimit(resource.RLIMIT_DATA if uses_cuda else resource.RLIMIT_AS, (MEMORY, MEMORY))
    with tempfile.TemporaryDirectory() as os.environ["SYMTRACE_CACHE_DIR"]:
        for seed in seeds:
            faulthandler.dump_traceback_later(PATIENCE, exit=True)
            tally, case = collections.Counter(), random_case(seed, style=style)
            if fault := fault_in(case, tally, routes):
                faulthandler.dump_traceback_later(3 * PATIENCE, exit=True)
                case, fault = shrink(case, fault)
            pipe.send((tally, fault and f"{fault}\n{case}"))


def results(seeds, routes, style, jobs):
    """Yields each seed with its tally and its fault, if it has one."""
    context = multiprocessing.get_context("fork")
    waiting = collections.deque(seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH))
    running = {}
    while waiting or running:
        while waiting and len(running) < jobs:
            ours, theirs = context.Pipe(duplex=False)
            batch = waiting.popleft()
            running[ours] = (
                context.Process(target=check, args=(batch, routes, style, theirs), daemon=True),
                batch,
            )
            running[ours][0].start()
            theirs.close()
        for pipe in multiprocessing.connection.wait(list(running)):
            process, batch = running.pop(pipe)
            try:
                yield batch[0], *pipe.recv()
            except EOFError:
                process.join()
                yield (
                    batch[0],
                    {},
                    f"a crash or a hang, with exit code {process.exitcode} and the stack above",
                )
                waiting.extendleft(filter(None, [batch[1:]]))
                continue
            if batch[1:]:
                running[pipe] = process, batch[1:]
            else:
                process.join()


def warm_up(routes):
    """Imports and tables are then shared by every forked process."""
    forkable = [route for route in routes if "native" not in route and route not in ON_A_GPU]
    with tempfile.TemporaryDirectory() as os.environ["SYMTRACE_CACHE_DIR"]:
        for seed in range(-10, 0):
            fault_in(random_case(seed), routes=["file", *forkable])
    import symtrace.backends.native  # noqa: F401

    gc.freeze()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many programs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--route", action="append", choices=ROUTES | ON_A_GPU, help="check only this")
    for style, text in (("untidy", "that need Python"), ("stateful", "whose loops change Python objects")):
        shown = f"programs {text}, through jit alone"
        parser.add_argument(f"--{style}", action="store_const", const=style, dest="style", help=shown)
    parser.set_defaults(style="tidy")
    parser.add_argument("--show", action="store_true", help="print the programs, and run nothing")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    if options.show:
        return print(*(random_case(seed, style=options.style) for seed in seeds), sep="\n\n")
    start, total = time.monotonic(), collections.Counter(programs=0, faults=0)
    routes = options.route if options.style == "tidy" else ["jit"]
    warm_up(routes or SOMETIMES)
    for seed, tally, fault in results(seeds, routes, options.style, options.jobs):
        total.update(tally, programs=1, faults=int(bool(fault)))
        if fault:
            print(f"seed {seed}: {fault}\n", flush=True)
        if total["programs"] % 1000 == 0:
            print(f"{total['programs']:,} programs, {total['faults']} faults", file=sys.stderr, flush=True)
        if time.monotonic() - start > options.seconds:
            break
    print("\n".join(f"{count:>12,}  {what}" for what, count in total.items()))
    return bool(total["faults"])


if __name__ == "__main__":
    sys.exit(main())
