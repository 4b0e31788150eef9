"""Python state that a custom op changes: reading it afterwards is refused, and all else still traces."""

import pytest

import symtrace as st
from tests.scenarios import assert_same, module, v

PROGRAM = """
import collections, types

count, total, log, stats, seen = 0, np.zeros(1), [], {{"n": 0, "scale": 2}}, set()
recent = collections.deque([0], 3)

class Meter:
    def __init__(self):
        self.n, self.scale, self.last, self.sum = 0, 2, None, np.zeros(1)
        self.inner = types.SimpleNamespace(n=0)
    def tick(self):
        self.n += 1

meter = Meter()

def counter():
    n = 0
    def bump():
        nonlocal n
        n += 1
    return bump, lambda: n

bump, current = counter()

def op(x, given=None):
    global count, total
    {change}
    return x * 2

def f(x, given):
    {body}
"""

READ_AFTERWARDS = [
    ("count += 1", "return op(x) * count"),
    ("count += 1 if len(x) else 2", "before = count; return op(x) * count + before"),
    ("meter.n += 1", "return op(x) * meter.n"),
    ("meter.n += 1", "meter.n = 5; return op(x) * meter.n"),
    ("meter.n += 1", "own = vars(meter); return op(x) * own['n']"),
    ("meter.tick()", "return op(x) * meter.n"),
    ("inner = meter.inner; inner.n = inner.n + 1", "return op(x) * meter.inner.n"),
    ("meter.last = x", "y = op(x); return y if meter.last is None else -y"),
    ("meter.sum = meter.sum + 1", "return op(x) * meter.sum"),
    ("given.n += 1", "return op(x, meter) * meter.n"),
    ("bump()", "return op(x) * current()"),
    ("log.append(1)", "return op(x) * len(log)"),
    ("log.append(len(log))", "y = op(x); return y * log[-1]"),
    ("stats['n'] += 1", "return op(x) * stats['n']"),
    ("stats['new'] = 3", "return op(x) * stats.get('new', 1)"),
    ("stats.update(n=len(x))", "return op(x) * stats['n']"),
    ("given['n'] += 1", "return op(x, given) * given['n']"),
    ("given.append('op')", "return op(x, log)"),
    ("given.append(3)", "made = []; return op(x, made) * len(made)"),
    ("seen.add(len(x))", "return op(x) * len(seen)"),
    ("recent.append(len(x))", "return op(x) * recent[-1]"),
    ("count += 1", "for _ in range(len(x) * 20): x = op(x + count) / 2\n    return x"),
    ("log.append(1)", "for _ in range(len(x) * 20): x = op(x + len(log)) / 2\n    return x"),
]
NOT_READ_AFTERWARDS = [
    ("count += 1", "return op(op(x))"),
    ("count += 1", "return op(x * count)"),
    ("count += 1", "for _ in range(len(x) * 20): x = op(x) / 2\n    return x"),
    ("meter.tick()", "return op(x) * meter.scale"),
    ("meter.n += 1", "y = op(x); meter.n = 5; return y * meter.n"),
    ("meter.n += 1", "y = op(x); return st.cond(y[0] > 0, lambda: y, lambda: -y)"),
    ("meter.sum += 1; total += 2; total[0] += 1", "return op(x) * meter.sum + total"),
    ("log.append('op')", "log.append('before'); y = op(x); log.append('after'); return y"),
    ("stats['n'] += 1", "return op(x) * stats['scale']"),
    ("given.n += 1", "return op(op(x, meter), meter) * meter.scale"),
    ("own = {}; own['n'] = stats['n']", "return op(x) * stats['n']"),
    ("given = dict(given); given.pop('n')", "return op(x, given) * given['n']"),
]


def calls(change, body, wrap):
    names = module("import symtrace as st" + PROGRAM.format(change=change, body=body))
    st.custom_op("stateful", infer=lambda x, given=None: x)(names["op"])
    f, given = wrap(names["f"]), {"n": 0, "scale": 3}
    return [f(v(n), given) for n in (2, 2, 3)], given, names["count"], names["log"], names["stats"]


@pytest.mark.parametrize(("change", "body"), READ_AFTERWARDS)
def test_a_function_that_reads_what_an_op_changed_runs_eagerly(change, body):
    with pytest.warns(st.FallbackWarning, match="the custom op 'stateful' changes"):
        assert_same(calls(change, body, st.jit), calls(change, body, lambda f: f))


@pytest.mark.parametrize(("change", "body"), NOT_READ_AFTERWARDS)
def test_other_uses_of_state_still_trace(change, body):
    assert_same(calls(change, body, st.jit(fallback=False)), calls(change, body, lambda f: f))
