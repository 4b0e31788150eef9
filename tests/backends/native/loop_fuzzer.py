"""Random loops, replayed natively and on the numpy backend. Run it with a range of seeds for a long search.

Array arithmetic is on small whole numbers, so that sums agree in any order.
"""

import math
import random
import sys
import warnings
from unittest import mock

import numpy as np

import symtrace as st
from symtrace.backends.native.loops import variants, work

ARRAYS, NUMBERS = ["x", "y", "h"], ["k", "t", "s"]
STATE = ", ".join(ARRAYS + NUMBERS)


class Writer:
    """The state is vectors `x`, `y` and `h`, an int `k`, a float `t` and a NumPy scalar `s`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.indices, self.names = [], [], 0

    def pick(self, *choices):
        """Fills in each `<kind>` of one of the templates."""
        first, *rest = self.random.choice(choices).split("<:")
        return first + "".join(
            getattr(self, kind)() + text for kind, text in (r.split(":>", 1) for r in rest)
        )

    def i(self):
        return self.random.choice(self.indices)

    def v(self):
        return self.random.choice(ARRAYS)

    def at(self):
        safe = ["<:i:> % n", "(<:i:> + 1) % n", "-1", "0", "k % n", "k % n - n", "picks[<:i:> % n]"]
        return self.pick(*safe * 3, "<:i:>", "<:i:> - 1", "<:i:> + c", "-<:i:>", "2")

    def integer(self):
        plain = ["k + <:i:>", "k - c", "k * 3 + 1", "k // 2", "k % 7", "k ^ <:i:>", "k >> 1", "abs(k)", "-k"]
        rare = ["k * 2**40 + 1", "k // (<:i:> - 2)", "k % c", "k << <:i:>", "(k % 99) ** 11", "int(t)"]
        return self.pick(*plain, *rare, "min(k, <:i:>)", "int(picks[<:at:>])", "math.floor(t)", "round(t)")

    def real(self):
        return self.pick(
            *[
                "t + 0.1",
                "t * -1.5",
                "t / (<:i:> - 3)",
                "k / 3",
                "t % 0.7",
                "t // 0.3",
                "t + k",
                "abs(t) ** 1.5",
            ],
            *["math.sin(t)", "math.exp(t)", "math.sqrt(t)", "math.log(abs(t) + 0.5)", "float(s)", "t * t"],
            *["max(t, 0.25)", "math.atan2(t, k)", "c / (k + 1)", "float(<:v:>[<:at:>])"],
        )

    def scalar(self):
        return self.pick(
            *["<:v:>[<:at:>]", "a[<:at:>, <:at:>]", "s + <:v:>[<:at:>]", "s - <:i:>", "(s * s) % 5", "-s"],
            *["(<:small:> @ <:small:>) % 7", "<:small:>.sum()", "<:vector:>.max()", "(s + k % 5) % 9"],
            *["<:small:>[: <:i:>].sum()", "s.dtype.type(<:i:>)"],
            *["np.diff(<:small:>).sum()", "np.array([[s, 1], [<:i:>, <:v:>[<:at:>]]])[<:i:> % 2].max()"],
            *[
                "np.floor(np.linalg.norm(<:small:>))",
                "np.array([1, 2, 3])[k % 3]",
                "(<:small:>[<:i:> :] ** 2).mean() > 2",
            ],
        )

    def small(self):
        return self.pick("(<:vector:> % 5)")

    def vector(self):
        return self.pick(
            *["<:v:>"] * 6,
            *[
                "<:v:>[::-1]",
                "a[<:at:>]",
                "a[:, <:at:>]",
                "(<:vector:> + <:vector:>)",
                "(<:v:> - s)",
                "<:v:>.copy()",
            ],
            *[
                "((a % 3) @ <:small:>)",
                "(<:small:> @ (a % 3))",
                "np.zeros_like(x)",
                "<:v:>[picks]",
                "(<:v:> + k % 4)",
            ],
            *["np.where(<:v:> > s, <:v:>, 1)", "(a % 4).sum(0, a.dtype)"],
            *[
                "np.roll(<:vector:>, k % 50 - 9)",
                "np.roll(a, -1, 1)[<:at:>]",
                "np.outer(<:small:>, <:small:>)[0]",
            ],
        )

    def test(self):
        return self.pick("<:i:> % 2 == 0", "k > 3", "t < k", "<:v:>[<:at:>] > 0", "(<:vector:> > s).any()")

    def statement(self):
        return self.pick(
            *["k = <:integer:>", "t = <:real:>", "s = x.dtype.type(<:scalar:>)", "<:v:> = <:vector:>"] * 2,
            *["x, y = y, x", "h, x = x, h", "<:v:>[<:at:>] = <:scalar:>", "a[<:at:>, <:at:>] = <:scalar:>"],
            *["<:v:>[1:] = <:vector:>[:-1]", "<:v:>[1:-1] += <:vector:>[2:]", "<:v:>[: <:i:>] = s"],
            *[
                "a[<:at:>] = <:vector:>",
                "a[:, <:at:>] = <:vector:>",
                "<:v:> += <:vector:>",
                "<:v:>[<:at:>] = k",
            ],
            *["a[<:at:>, k % 4 :: 2] = 1", "a[<:at:>, <:i:> : c : -1] = s", "a[1:, 1:] = a[:-1, :-1] + s"],
            *["a[:] = (a % 3) @ (a.T % 2)", "a[:, -1] = a[:, 0]", "a[...] -= a.max(1, keepdims=True)"],
            *["a[<:i:> + 1 :, <:at:>] *= -1", "row = a[<:at:>]; k = <:integer:>; row[1:] = <:v:>[1:]"],
            "<:v:> = np.sort(<:v:>[::-1] * 2 + 1) - (<:v:> * 3 - 1).cumsum(dtype=x.dtype) % 3",
            *[
                "<:v:>[<:at:>] = t % 9 // 1",
                "a[...] += <:small:>.reshape(-1, 1)",
                "<:v:> = a[:, :1].reshape(-1)",
            ],
            "<:v:>[:] = (np.linalg.norm(a % 3, axis=0) + np.linalg.norm(a % 2, 2, -1, True)[:, 0] > 3.3)",
            "kept = <:vector:> + 1; <:v:>[<:at:>] = 2; k = <:integer:>; <:v:> = kept * 2",
            "kept = <:vector:> * 2; k = int(picks[<:at:>]); k = <:integer:>; <:v:>[:] = kept",
        )

    def function(self, depth, index=None, counts=False):
        self.names += 1
        name, pad = f"body{self.names}", "    " * depth
        extra = f", {index}" * counts
        self.lines += [f"{pad}def {name}({f'{index}, ' * bool(index and not counts)}state):"]
        self.lines += [f"{pad}    {STATE}{extra} = state"]
        self.indices += [index] * bool(index)
        for _ in range(self.random.randint(1, 4)):
            if depth < 3 and self.random.random() < 0.2:
                self.region(depth + 1, self.random.choice(["for", "while", "if"]))
            else:
                self.lines.append(f"{pad}    {self.statement()}")
        self.indices = [other for other in self.indices if other != index]
        self.lines.append(f"{pad}    return {STATE}{extra}{' + 1' * counts}")
        return name

    def region(self, depth, kind):
        pad, index = "    " * depth, f"i{depth}"
        if kind == "if":
            call = f"st.cond({self.test()}, {self.function(depth)}, {self.function(depth)}, ({STATE}))"
        elif kind == "for":
            bounds = self.pick("0, n", "1, c", "0, 3", *["0, <:i:>", "<:i:>, n"] * bool(self.indices))
            call = f"st.fori_loop({bounds}, {self.function(depth, index)}, ({STATE}))"
        else:
            test = self.pick("True", "z[3] * 2**61 != 1", "z[0].max() > -5", "z[4] / (z[6] - 2) != 9")
            body = self.function(depth, index, counts=True)
            call = f"st.while_loop(lambda z: (z[6] < 4) & ({test}), {body}, ({STATE}, 0))[:6]"
        self.lines.append(f"{pad}{STATE} = {call}")

    def source(self):
        self.lines = [
            "def f(a, x, y, picks, k, t, c):",
            "    n = len(x)",
            "    h, s = x + y + a[0] + a[:, 0], x[0]",
        ]
        self.region(1, self.random.choice(["for", "for", "while"]))
        return "\n".join([*self.lines, f"    return {STATE}", ""])


class PlainWriter(Writer):
    """Writes Python's own loops and branches."""

    def region(self, depth, kind):
        pad, index = "    " * depth, f"i{depth}"
        if kind == "if":
            for header in (f"if {self.test()}:", "else:")[: self.random.randint(1, 2)]:
                self.lines.append(pad + header)
                self.statements(depth + 1)
            return
        if kind == "for":
            bounds = ["n", "n - 1, -1, -1", "1, n, 2", "c, n", "0, n, c", "n, c, -3"]
            self.lines.append(
                f"{pad}for {index} in range({self.pick(*bounds, *['<:i:>'] * bool(self.indices))}):"
            )
        else:
            self.lines += [f"{pad}{index} = c", f"{pad}while {index} < n:", f"{pad}    {index} += 1"]
        self.indices.append(index)
        self.statements(depth + 1)
        if self.random.random() < 0.4:
            self.lines += [f"{pad}    if {self.test()}:", f"{pad}        {self.pick('break', 'continue')}"]
            self.statements(depth + 1)
        self.indices.pop()

    def statements(self, depth):
        for _ in range(self.random.randint(1, 3)):
            if depth < 4 and self.random.random() < 0.2:
                self.region(depth, self.random.choice(["for", "while", "if"]))
            else:
                self.lines.append("    " * depth + self.statement())


def arguments(seed, call, dtype):
    rng = np.random.default_rng([seed, call])
    n = int(rng.choice([2, 3, 5, 9, 21])) if call else 5
    a, x, y = (rng.integers(-4, 5, shape).astype(dtype) for shape in [(n, n), 2 * n, n])
    a, x = (a.T, x[::-2]) if call == 3 else (a, x[:n])
    if seed % 11 < 3:
        x, y = [(x, x), (a[1], y), (x, x[::-1])][seed % 11]
    k = int(rng.choice([0, 1, 5, -7, 2**62, 2**53 + 1])) * (2**9 if call == 4 else 1) if call else 1
    picks = rng.integers(-n, n + (call == 2), n)
    return [a, x, y, picks, k, float(rng.choice([0.5, -2.25, 0.0, 300.0])), int(rng.integers(-2, 6))]


def observed(replay, args, notes=True):
    """All that a caller could see."""
    try:
        results = list(replay(*args))
    except (ArithmeticError, LookupError, ValueError, AssertionError, st.GuardError) as error:
        results = [type(error), str(error), notes and getattr(error, "__notes__", None)]
    everything = [hex(item) if type(item) is int else item for item in (*results, *args)]
    arrays = [item for item in everything if isinstance(item, np.ndarray)]
    sharing = [(one is other, np.shares_memory(one, other)) for one in arrays for other in arrays]
    plain = [
        (item + 0).tolist() if isinstance(item, np.ndarray | np.generic) else item for item in everything
    ]
    return repr([(type(item), getattr(item, "dtype", None)) for item in everything]), repr(plain), sharing


def check_seed(seed):
    """Returns whether the loop compiled whole, or None if it does not trace."""
    source, names = (PlainWriter if seed % 2 else Writer)(seed).source(), {"np": np, "st": st, "math": math}
    exec(source, names)
    dtype = ["f8", "f8", "f4", "i8", "i4"][seed % 5]
    # Some seeds hand even small arrays to the threaded kernels and to BLAS.
    limits = {
        name: 60 if seed % 7 == 0 else getattr(work, name) for name in ("HEAVY_KERNEL", "HEAVY_PRODUCT")
    }
    narrow = mock.patch.object(variants, "FEWEST_ROWS", 1 if seed % 3 == 0 else variants.FEWEST_ROWS)
    with warnings.catch_warnings(), mock.patch.multiple(work, **limits), narrow:
        warnings.simplefilter("ignore")
        try:
            graph = st.trace(names["f"], *arguments(seed, 0, dtype))
        except (st.TraceError, ArithmeticError, LookupError, ValueError):
            return None
        native, reference = graph.compile("native"), graph.compile("numpy")
        for call in range(6):
            got, want = (observed(replay, arguments(seed, call, dtype)) for replay in (native, reference))
            assert got == want, f"seed {seed}, call {call}:\n{source}\n{got[1][:500]}\n{want[1][:500]}"
    return "loop_0(" in native.source


if __name__ == "__main__":
    counts = {True: 0, False: 0, None: 0, "failed": 0}
    for seed in range(*map(int, sys.argv[1:])):
        try:
            counts[check_seed(seed)] += 1
        except Exception as error:
            counts["failed"] += 1
            print(seed, type(error).__name__, error, flush=True)
    print(counts)
