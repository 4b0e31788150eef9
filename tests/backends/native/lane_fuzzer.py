"""Random loops over single elements, most of them independent, against Python. Run it with a range of seeds.

Every loop that may have lanes is given them, whether they pay or not.
"""

import math
import sys
import warnings
from collections import Counter
from unittest import mock

import numpy as np

import symtrace as st
from symtrace.backends.native.loops import lanes as emitting
from symtrace.loops.whole import lanes as planning
from tests.backends.native.loop_fuzzer import Writer, observed
from tests.backends.native.support import fenced


class LaneWriter(Writer):
    """An iteration has an int `k`, a float `t` and a NumPy scalar `s`. The loop carries four totals."""

    def at(self):
        usual = ["j", "j", "j", "<:i:>", "n - 1 - j", "picks[j]", "k % n", "0", "(j + 1) % n"]
        return self.pick(*usual * 3, "j - 1", "j + 1", "j + c", "j + <:i:>", "2 * j", "-j", "j // 2")

    def integer(self):
        plain = ["k + <:i:>", "k - c", "k * 3 + 1", "k // 2", "k % 8", "k ^ j", "k >> 1", "abs(k)", "j", "-k"]
        rare = ["k * big + 1", "j // (k - 2)", "n % (k + 9)", "k << j % 4", "k**2", "int(t)", "k + big"]
        return self.pick(*plain * 2, *rare, "min(k, j)", "int(picks[<:at:>])", "int(t > 1) + k")

    def real(self):
        plain = ["t + 0.1", "t * -1.5", "k / 3", "t + j", "t * t", "float(s)", "max(t, 0.25)", "abs(t)"]
        rare = ["t / (j - c - 9)", "t % 0.7", "math.sin(t)", "math.sqrt(t + 30)", "t**2", "1 / t", "t // 0.3"]
        return self.pick(*plain * 2, *rare)

    def scalar(self):
        loads = [
            "x[<:at:>]",
            "a[<:at:>, <:at:>]",
            "a[<:i:>, j]",
            "a[j, <:i:>]",
            "y[j]",
            "out[j]",
            "y[c]",
            "a[i - 1, <:at:>]",
        ]
        return self.pick(
            *loads, "s + x[<:at:>]", "s * x[j]", "-s", "s - y[j]", "s % 3", "abs(s) // 2", "s * s"
        )

    def test(self):
        plain = [
            "j % 3 == 0",
            "k > 3",
            "t < k",
            "x[j] > 0",
            "s < 1",
            "j > 0",
            "j + 1 < n",
            "c > 1",
            "<:i:> != j",
        ]
        return self.pick(*plain, "flags[j]", "<:test:> and <:test:>", "<:test:> or <:test:>")

    def statement(self):
        plain = ["k = <:integer:>", "t = <:real:>", "s = <:scalar:>"]
        stores = ["out[j] = <:scalar:>", "out[j] += s", "y[j] = s", "ints[j] = k", "flags[j] = s > 0"]
        stores += ["grid[j, <:i:>] = t", "grid[<:i:>, j] += t", "ints[j] += 1", "a[i, j] = s"]
        sums = ["count += 1", "count += k", "total += t", "total -= t", "mass += s", "last = k"]
        rare = [
            "y[<:at:>] = s",
            "out[j - 1] = s",
            "t = t + total",
            "total *= 0.5",
            "assert k != 11",
            "count = j",
        ]
        return self.pick(*plain * 6, *stores * 2, *sums * 2, *rare)

    def block(self, depth, count):
        pad, index = "    " * depth, f"i{depth}"
        for _ in range(count):
            kind = self.random.choice(["plain"] * 7 + ["if", "if", "for", "while"]) if depth < 5 else "plain"
            if kind == "plain":
                self.lines.append(pad + self.statement())
            elif kind == "if":
                for header in (f"if {self.test()}:", "else:")[: self.random.randint(1, 2)]:
                    self.lines.append(pad + header)
                    self.block(depth + 1, self.random.randint(1, 2))
            else:
                bounds = self.pick("n", "3", "c", "j", "j, n", "k % 5", "n - 1, -1, -2", "1, c + 2")
                counted = [f"{pad}for {index} in range({bounds}):"]
                tested = [f"{pad}{index} = j % 4", f"{pad}while {index} < 5 and ({self.test()}):"]
                self.lines += counted if kind == "for" else [*tested, f"{pad}    {index} += 1"]
                self.indices.append(index)
                self.block(depth + 1, self.random.randint(1, 3))
                if self.random.random() < 0.3:
                    self.lines.append(f"{pad}    if {self.test()}: break")
                self.indices.pop()
                if self.random.random() < 0.2:
                    self.lines.append(f"{pad}k = {index}")

    def source(self):
        self.indices = ["i", "j"]
        self.lines = [
            "def f(a, x, y, picks, flags, c, big):",
            "    n = len(x)",
            "    out, ints, grid = np.zeros_like(x), np.zeros(n, 'i4'), np.zeros((n, n))",
            "    count, last, total, mass, i3, i4 = 0, 0, -0.0, x[0], 0, 0",
            f"    for i in range({self.pick('1', '1', '2', 'c')}):",
            f"        for j in range({self.pick('n', 'n', 'n', '1, n - 1', 'c, n', 'n // 2', '-n, n')}):",
            "            k, t, s = j + c, j * 0.3, x[j]",
        ]
        self.block(3, self.random.randint(2, 5))
        self.lines += [f"        {self.pick('pass', 'pass', 'x, y = y, x')}"]
        return "\n".join([*self.lines, "    return out, ints, grid, count, last, total, mass", ""])


def arguments(seed, call):
    rng = np.random.default_rng([seed, call])
    n, dtype = [19, 8, 27, 16, 41, 24][call], ["f8", "f8", "f4", "i8", "i2", "u1"][seed % 6]
    a, x, y = ((rng.normal(size=shape) * 3).astype(dtype) for shape in [(n, n), 2 * n, n])
    a, x = (a.T, x[::-2]) if call == 3 else (fenced(a, call % 2), fenced(x[:n], call % 2))
    y = x[::-1] if seed % 13 == 0 else fenced(y, call % 2)
    picks, flags = rng.integers(-n, n + 2 * (call == 2), n), fenced(rng.random(n) < 0.5, call % 2)
    return [a, x, y, picks, flags, int(rng.integers(-2, 5)) if call else 2, [3, 2**40, 2**62][call // 2]]


def check_seed(seed):
    """Returns whether some loop had lanes."""
    source, names = LaneWriter(seed).source(), {"np": np, "math": math}
    exec(source, names)
    emit, emitted = emitting.LaneEmitter.emit, []

    def noting(*args):
        emitted.append(emit(*args))
        return emitted[-1]

    savings = dict.fromkeys(["_GATHER", "_MASKED_GATHER", "_CALL", "_MASKED_CALL", "_FOLD"], 1)
    with (
        warnings.catch_warnings(),
        mock.patch.multiple(planning, **savings),
        mock.patch.object(emitting.LaneEmitter, "emit", noting),
    ):
        warnings.simplefilter("ignore")
        jitted = st.jit(names["f"], backend="native")
        for call in range(6):
            got, want = (observed(f, arguments(seed, call), notes=False) for f in (jitted, names["f"]))
            assert got == want, f"seed {seed}, call {call}:\n{source}\n{got[1][:700]}\n{want[1][:700]}"
    return bool(emitted)


if __name__ == "__main__":
    counts = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            counts["with lanes" if check_seed(seed) else "without"] += 1
        except Exception as error:
            counts["failed"] += 1
            print(seed, type(error).__name__, error, flush=True)
    print(dict(counts))
