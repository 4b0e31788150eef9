"""The calls of a random program. Each is a line of Python for every argument and every captured name."""

import functools
import re

from tests.fuzz.props import SCOPE

PARAMETERS = ("a", "b", "c", "idx", "k", "j", "h", "s", "flag", "xs", "many", "rng")
CAPTURED = ("W", "box", "table", "gain", "count", "helper", "shifted", "tick")

_SHAPES = [
    *[("nm", "nm", "m"), ("nm", "nm", "n"), ("n", "n", "n"), ("n", "n", "m"), ("nn", "nn", "n")] * 2,
    *[("nm", "mp", "p"), ("nm", "n1", "1m"), ("npm", "pm", "m"), ("nm", "mn", ""), ("nm", "pm", "n")],
]
_DTYPES = [
    *[["f8"], ["f8"], ["f4"], ["i8"], ["f8", "f4", "i8"], ["f8", "i4", "?"]],
    *[["i8", "i4", "i2", "i1", "u1", "u4", "u8", "?"], ["f8", "f4", "f2", "c16", "i2", "u1", ">f8"]],
]
_LAYOUTS = ["C", "F", "F", "spaced", "padded", "reversed", "unaligned", "read-only", "repeated"]
_HOLDERS = {"a": "a", "b": "b", "c": "c", "W": "W", "box": "box.w", "table": "table['w']"}
_WRAPPERS = {"box": "Box({}, 2)", "table": "{{'w': {}}}"}
_OVERLAPS = ["{}", "{}", "{}", "{}[...]", "{}[::-1]", "{}[..., ::-1]"]
_OTHER_TYPES = {
    "k": ["2.0", "np.int64(2)"],
    "j": ["True", "np.uint8(2)"],
    "h": ["2", "np.float64(0.5)"],
    "s": ["1.5", "np.array(1.5)"],
    "gain": ["3", "np.float32(0.5)"],
    "xs": ["[1.0, 0]", "(1, 0)", "[True, 0]"],
    "helper": ["offset"],
    "flag": ["None", "1"],
    "table": ["{'other': 1, 'w': W}"],
    "count": ["0.5"],
    "b": ["a.tolist()", "a[0]", "b.astype('f4')"],
    "a": ["a.astype('i8')", "a[None]"],
}


class Caller:
    """Draws calls whose arrays have the same ranks, and mostly the same dtypes and shared sizes."""

    def __init__(self, random):
        self.random = random
        self.shapes = dict(zip("abc", random.choice(_SHAPES), strict=True))
        self.shapes["W"] = random.choice(list(self.shapes.values()))
        self.dtypes = dict(zip("abcW", random.choices(random.choice(_DTYPES), k=4), strict=True))
        self.scalar = random.choice(["float64", "float32", "int64", "int32"])
        self.index_dtype = random.choice(["i8", "i8", "i4", "i1"])
        self.sizes = dict(zip("nmp", random.choices([1, 2, 3, 4, 5], [1, 2, 4, 4, 3], k=3), strict=True))
        self.flag = random.random() < 0.5
        self.numbers = self._numbers(self.sizes, wild=False)
        self.aliases = self._aliases(_HOLDERS) if random.random() < 0.2 else {}
        self.layouts = self._layouts(0.08)

    def example(self):
        return self._call(self.sizes, self.numbers, self.layouts) | self.aliases

    def others(self, used):
        """Calls that differ from the example in the names that are `used`.

        One has other values, one other sizes, one awkward sizes, one a twist, and one shares memory.
        """
        random = self.random
        sizes = {name: random.randint(2, 9) for name in "nmp"}
        if random.random() < 0.3:
            sizes[random.choice("nm")] = random.choice([16, 17, 33, 40, 70])
        edges = {name: random.choice([0, 1, 1, 2, size]) for name, size in self.sizes.items()}
        wild = [item for item in self._numbers(sizes, wild=True).items() if item[0] in used]
        one_changed = self.numbers | dict(random.sample(wild, min(len(wild), 1)))
        values = random.choice(["extreme", "extreme", "any", "whole"])
        calls = [
            self._call(self.sizes, one_changed, self.layouts, values),
            self._call(sizes, random.choice([self.numbers, self._numbers(sizes, wild=False)]), self.layouts),
            self._call(edges, random.choice([self.numbers, self._numbers(edges, wild=True)]), self.layouts),
            self._twisted(random.choice([self.sizes, sizes]), used),
        ]
        calls = [call | self.aliases for call in calls]
        if (aliases := self._aliases(used)) or self.aliases:
            calls.append(self._call(self.sizes, self.numbers, self.layouts) | aliases)
        return calls

    def _twisted(self, sizes, used):
        random = self.random
        twist = random.choice(["layout", "layout", "size", "type"])
        call = self._call(sizes, self.numbers, self._layouts(0.6) if twist == "layout" else self.layouts)
        if twist == "size":
            name = random.choice([name for name in "abcW" if name in used] or "a")
            call[name] = self._array(name, sizes | {random.choice("nm"): random.choice([1, 1, 6])}, "C")
        elif twist == "type":
            name = random.choice([name for name in _OTHER_TYPES if name in used] or "a")
            call[name] = re.sub(rf"^{name}\b", call[name], random.choice(_OTHER_TYPES[name]))
        return call

    def _aliases(self, used):
        """One name's array becomes a view of an earlier name's, of its own rank where that can be."""
        holders = [name for name in _HOLDERS if name in used]
        if len(holders) < 2:
            return {}
        first, second = sorted(self.random.sample(holders, 2), key=holders.index)
        own, wanted = (self.shapes[{"box": "a", "table": "c"}.get(name, name)] for name in (first, second))
        if own == wanted != "":
            view = self.random.choice(_OVERLAPS + ["{}.T"] * (own == "nn"))
        elif wanted and own.endswith(wanted):
            view = self.random.choice(["{}[0]", "{}[-1]"])
        else:
            view = "{}[:, 0]" if own[:1] == wanted != "" else "{}.T" if own[::-1] == wanted else "{}"
        return {second: _WRAPPERS.get(second, "{}").format(view.format(_HOLDERS[first]))}

    def _layouts(self, odds):
        return {name: self.random.choice(_LAYOUTS) if self.random.random() < odds else "C" for name in "abcW"}

    def _numbers(self, sizes, wild):
        pick, n = self.random.choice, sizes["n"]
        ints = [-1, 0, 1, 2, 3, -7, 300, 2**40, 2**63, -(2**70)] if wild else [-1, 0, 1, 1, 2, 2, 3]
        floats = ["0.0", "-0.0", "math.inf", "math.nan", "1e300", "0.1"] if wild else ["0.5", "-1.25", "2.0"]
        return {
            "k": str(pick([-1, 0, 1, 7] if wild else [1, 2, 3, 4])),
            "j": str(pick(ints)),
            "h": pick(floats),
            "s": f"np.{self.scalar}({pick([-2, 0, 1, 3])})",
            "flag": str(self.flag ^ (wild and pick([True, False]))),
            "xs": str(
                [self.random.randrange(-1, max(n, 1)) for _ in range(pick([0, 1, 4] if wild else [2, 3]))]
            ),
            "idx": f"indices({pick([0, 1, n] if wild else [n, 3])}, {-n * pick([0, 1])}, "
            f"{min(n, sizes['m']) + 2 * wild}, {self.random.randrange(9)}, {self.index_dtype!r})",
            "gain": pick(["0.5", "-0.0", "0.0"]) if wild else "0.5",
            "count": str(pick([0, 5]) if wild else 1),
            "shifted": f"shifter({pick(['1', '1.0', '2']) if wild else 1})",
            "tick": f"ticker({pick([0, 3])})",
        }

    def _array(self, name, sizes, layout, values="quarters"):
        shape = tuple(sizes.get(letter, 1) for letter in self.shapes[name])
        options = f", {values!r}" * (values != "quarters") + f", layout={layout!r}" * (layout != "C")
        return f"array({shape}, {self.dtypes[name]!r}, {self.random.randrange(30)}{options})"

    def _call(self, sizes, numbers, layouts, values="quarters"):
        return {
            **{name: self._array(name, sizes, layouts[name], values) for name in "abcW"},
            **numbers,
            "box": f"Box({self._array('a', sizes, 'C')}, {numbers['k']})",
            "table": f"{{'w': {self._array('c', sizes, 'C')}}}",
            "many": f"[array((2,), seed=n) for n in range({sizes['n'] + 15})]",
            "helper": "scaled",
            "rng": "np.random.default_rng(5)",
        }


@functools.lru_cache(4096)
def _compiled(expression):
    return compile(expression, "<call>", "eval")


def values_of(call):
    """New values for the names of a call."""
    values = {}
    for name, expression in call.items():
        values[name] = eval(_compiled(expression), SCOPE, values)
    return values
