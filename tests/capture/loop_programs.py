"""Random programs of loops and branches, compared with plain Python. `tools/fuzz_loops.py` runs many."""

import contextlib
import io
import random
import warnings

import numpy as np

import symtrace as st

PRELUDE = """
import numpy as np

def limited(v, top):
    if v > top:
        return top
    return v

def damp(a, count):
    for r in range(count):
        a *= 0.5
        if a.sum() < 0.1:
            return r
    return -1
"""
# Each statement with its weight. `I` is an int, `F` a float, `A` an array and `C` a condition.
SIMPLE = {
    **dict.fromkeys(["s = s + F", "t = F", "k += 1", "k = (k + I) % 7", "x[I % len(x)] = F", "x += F"], 4),
    **dict.fromkeys(["x, y = y, x", "y = A", "x[1:] = y[:-1] * 0.5", "late = F", "s = max(s, F)"], 3),
    **dict.fromkeys(["t = F if C else F", "x[I] -= 1", "t = limited(F, 0.5)", "k = damp(y, m)"], 2),
    **dict.fromkeys(["print(I, F)", "t = rng.random()", "s += x[:I] @ y[:I]", "pair = (pair[1], F)"], 2),
    **dict.fromkeys(["z = np.append(z, F)", "prev = A", "t = 0.0 if prev is None else prev.sum()"], 1),
    **dict.fromkeys(["log.append(I)", "s += (1.0, 2.0, 4.0)[I % 3]", "assert I < 6", "t = late"], 0.5),
    **dict.fromkeys(["t = sum([I * w for w in (1, 2)])", "t = (lambda: k + 1)()", "y[:2] = x[I:][:2]"], 0.5),
    **dict.fromkeys(["t = 1 / (I - 4)", "flag = C", "box['n'] += 1", "t = next(ticks, 0)", "s = 0"], 0.5),
}
HEADS = [
    *("for V in range(n):", "for V in range(m):", "for V in range(len(x)):", "for V in range(I):"),
    *("for V in range(n, -1, -2):", "for V in range(m, n, step):", "for V in reversed(range(1, n)):"),
    *("for V in range(2):", "for V in (1, 3):", "for V, t in enumerate(x):"),
    "for V, t in zip(range(40), y):",
    *("for V, (t, late) in enumerate(zip(x, reversed(y)), 1):", "for V in range(n):", "while", "while"),
]
RESULTS = ["s", "t", "k", "x", "y", "z", "pair", "flag", "prev", "log", "box"]


class Writer:
    def __init__(self, seed):
        self.random, self.lines, self.count = random.Random(seed), [], 0

    def fill(self, text, indices):
        pick = self.random.choice
        parts = {
            "I": lambda: pick([*indices, *indices, "k", "m", "1"]),
            "F": lambda: pick(["x[I % len(x)]", "y.sum()", "t * 0.5", "I * 0.25", "h", "0.75", "s / 4"]),
            "A": lambda: pick(["x * 0.5", "y + F", "x.copy()", "np.sin(y)", "x", "y[::-1]"]),
            "C": lambda: pick(["I % 2 == 0", "I == I", "F > F", "flag", "not F < 1", "0 < I < 3", "(B)"]),
            "B": lambda: pick(["I > 1 and F < 2", "F > 1 or I == 2"]),
        }
        return "".join(self.fill(parts[c](), indices) if c in parts else c for c in text)

    def add(self, depth, text, indices=()):
        self.lines.append("    " * depth + self.fill(text, indices).replace("while 1", "while True"))

    def block(self, depth, indices):
        for _ in range(self.random.randint(1, 3)):
            roll = self.random.random()
            if depth < 4 and roll < (0.2 if indices else 0.8) and len(indices) < 3:
                self.loop(depth, indices)
            elif depth < 5 and indices and roll < 0.45:
                self.branch(depth, indices)
            else:
                self.add(depth, self.random.choices(list(SIMPLE), list(SIMPLE.values()))[0], indices)

    def branch(self, depth, indices):
        self.add(depth, "if C:", indices)
        if (roll := self.random.random()) > 0.3:
            self.block(depth + 1, indices)
        if roll < 0.5:
            self.add(depth + 1, self.random.choice(["break", "break", "continue", "continue", "return s, k"]))
        elif roll < 0.7:
            self.add(depth, "else:")
            self.block(depth + 1, indices)

    def loop(self, depth, indices):
        self.count += 1
        name, head = f"i{self.count}", self.random.choice(HEADS)
        if head == "while":
            test = self.random.choice(["V < n", "V < 5 and F < 3", "V < 3", "1"])
            self.add(depth, f"{name} = 0")
            self.add(depth, f"while {test}:".replace("V", name), indices)
            self.add(depth + 1, f"{name} += 1")
            if test == "1":
                self.add(depth + 1, f"if {name} > m: break")
        else:
            self.add(depth, head.replace("V", name).replace("range(I)", "range(I % 5)"), indices)
        self.block(depth + 1, [*indices, name])
        if self.random.random() < 0.15:
            self.add(depth, "else:")
            self.add(depth + 1, "k += 2")
        if self.random.random() < 0.1:
            self.add(depth, f"k = {name}")

    def program(self):
        self.add(0, "def f(x, y, n, m, step, h, rng):")
        self.add(1, f"s, t, k = {self.random.choice(['0', '0.0', 'x.sum()'])}, h, 0")
        self.lines.append("    z, pair, flag, prev = np.zeros(0), (0.0, 1.0), False, None")
        self.add(1, "log, box, ticks = [], {'n': 0}, iter((1, 2, 3))")
        if self.random.random() < 0.6:
            self.add(1, "late = 0.5")
        if self.random.random() < 0.1:
            self.add(1, "with np.errstate(all='ignore'):")
            self.loop(2, [])
        self.block(1, [])
        self.add(1, f"return {', '.join(self.random.sample(RESULTS, 4))}")
        return PRELUDE + "\n".join(self.lines) + "\n"


def described(value):
    if isinstance(value, (tuple, list)):
        return [described(item) for item in value]
    return type(value).__name__, repr(value.tolist() if isinstance(value, np.ndarray) else value)


def outcome(function, seed):
    """All that a caller can see of one call."""
    rng = np.random.default_rng(seed)
    size, n, m = int(rng.integers(1, 6)), int(rng.integers(0, 6)), int(rng.integers(0, 4))
    x, y, printed = rng.normal(size=size), rng.normal(size=size), io.StringIO()
    with contextlib.redirect_stdout(printed):
        try:
            result = function(x, y, n, m, int(rng.choice([1, 2, -1])), float(rng.normal()), rng)
            seen = described(result), [(item is x, item is y) for item in result]
        except (ArithmeticError, AssertionError, IndexError, NameError, ValueError) as error:
            seen = type(error)
    return seen, described((x, y)), printed.getvalue(), rng.random()


def difference(seed, backend="numpy", calls=4):
    """How the program of this seed differs when it is traced, or None."""
    source, namespace = Writer(seed).program(), {}
    exec(compile(source, f"<loops {seed}>", "exec"), namespace)
    jitted = st.jit(namespace["f"], backend=backend, fallback=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for call in range(calls):
            want = outcome(namespace["f"], (seed, call))
            try:
                got = outcome(jitted, (seed, call))
            except Exception as error:
                got = error
            if want != got:
                return f"seed {seed}, call {call}\n{source[len(PRELUDE) :]}expected {want}\ngot      {got!r}"
    return None
