"""Programs that between them reach every part of a trace and a replay, and ways to watch them."""

import contextvars
import gc
import itertools
import os
import pickle
import subprocess
import sys
import textwrap
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import symtrace as st
from tests.scenarios import module

SOURCES = {
    "kernel": """
def f(x):
    y = np.sqrt(x * x + {c})
    return y - y.max(axis=0) + {c}
""",
    "loop": """
def f(x):
    total = 0.0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            if x[i, j] > 0:
                total += x[i, j] * {c}
    return total
""",
    "products": """
def f(x):
    y = x.T @ x
    for _ in range(len(x)):
        y = np.tanh(y @ y / {c})
    return y
""",
    "branch": """
def f(x):
    x += {c}
    if x.sum() > {c} * x.size:
        x *= 2
    return np.unique(x.round())
""",
    "fork": """
import symtrace as st
def scale(x):
    x *= {c}
def f(x):
    y = x.copy()
    future = st.fork(scale, x)
    y = np.abs(y) + {c}
    st.wait(future)
    return y + x
""",
    "history": """
def f(x):
    seen, rows = {{"count": 0}}, []
    for row in x:
        if row[0] > 0:
            seen["count"] += 1
        rows.append(row * seen["count"] + {c})
    return np.array(rows).T @ (x @ x[0]) @ x.T @ x
""",
    "gradient": """
import symtrace as st
def energy(row):
    for _ in range(len(row)):
        row = np.tanh(row * {c})
    return row.sum()
slopes = st.vmap(st.grad(energy))
def f(x):
    return slopes(x / 99) + 1
""",
    "parts": """
import time
def f(x):
    time.perf_counter()
    for _ in range(len(x) * 400):
        x = x * 0.999 + {c}
    return x
""",
    "handlers": """
import contextlib, dataclasses
@dataclasses.dataclass(frozen=True)
class Key:
    number: int
class Swallows:
    def __enter__(self):
        pass
    def __exit__(self, *error):
        return True
def f(x):
    try:
        with np.errstate(all="ignore"):
            x = x * {{Key(1): {c}}}[Key(1)]
    except BaseException:
        x = x - 1
    with Swallows():
        x = x + 1
    return x
""",
}

_constants = itertools.count(2)


def fresh(name, constant=None):
    """A function whose code, and by default whose constants, no cache has met."""
    return module(SOURCES[name].format(c=constant or next(_constants) + 0.25))["f"]


def jitted(f):
    """As one graph, unless it reads the clock."""
    return st.jit(f, fallback="time" in f.__globals__)


def check_call(fast, plain, x):
    mine, theirs = x.copy("K"), x.copy("K")
    np.testing.assert_allclose(fast(mine), plain(theirs), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(mine, theirs, rtol=1e-12)


def together(work, count=8, context=contextvars.Context):
    """The results of `work(0)` to `work(count - 1)`, on threads that start at once."""
    barrier = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        # On a free-threaded Python, a thread would start with a copy of this one's context.
        futures = [pool.submit(context().run, lambda k=k: (barrier.wait(), work(k))[1]) for k in range(count)]
        return [future.result() for future in futures]


def settings():
    """All that a trace might change in this thread, or in the process."""
    return {
        "errstate": np.geterr(),
        "context": dict(contextvars.copy_context()),
        "filters": list(warnings.filters),
        "streams": (sys.stdout, sys.stderr),
        "hooks": (sys.gettrace(), sys.getprofile()),
        "recursion limit": sys.getrecursionlimit(),
        "collector": (gc.isenabled(), gc.get_threshold()),
        "generator": pickle.dumps(np.random.get_state()),
        "print options": np.get_printoptions(),
    }


def start_script(source, **environment):
    """In a new process, which ends by itself if it hangs."""
    opening = "import faulthandler; faulthandler.dump_traceback_later(600, exit=True)\n"
    return subprocess.Popen(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", opening + textwrap.dedent(source)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parents[2],
        env={**os.environ, "SYMTRACE_NUM_THREADS": "3", **environment},
    )


def output_of(process):
    """Asserts that it ends cleanly."""
    output, errors = process.communicate(timeout=660)
    assert (process.returncode, errors) == (0, ""), errors
    return output
