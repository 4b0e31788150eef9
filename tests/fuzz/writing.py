"""Writes a random program. Each statement is tried on the example as it is drawn, so most programs run."""

import contextlib
import io
import random
import re
import textwrap
import warnings

import numpy as np

from tests.fuzz.calls import Caller, values_of
from tests.fuzz.cases import Case, words
from tests.fuzz.grammar import EXITS, IDIOMS, KEEPERS, LOOPS, RICH, ROUGH, SIMPLE, STATEMENTS, WEIGHTS
from tests.fuzz.latitude import without_marks
from tests.fuzz.props import SCOPE

_HOLE = re.compile(r"\$(.)")
_LARGEST = 150  # elements, on the example
_IN_LOOPS = {"elements": 6, "rebinding": 5, "writes": 3, "arithmetic": 2}
_KEPT = {"hist", "seen", "pairs", "rows", "acc", "two", "slots", "pt", "old"}
_KINDS = {
    **dict.fromkeys("xyz", np.ndarray),
    **dict.fromkeys("in", int),
    **dict.fromkeys("fg", float),
    **dict.fromkeys("st", np.generic),
}


def random_case(seed, kinds=None, style="tidy"):
    """`kinds` names the kinds of statement to draw on. An untidy program needs Python or branches on data.

    A stateful one has a loop that changes lists, dicts and objects.
    """
    rng = random.Random(seed)
    caller = Caller(rng)
    example = caller.example()
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        try:
            writer = Writer(rng, values_of(example), kinds)
        except (IndexError, ValueError):  # an alias that these ranks do not allow
            caller.aliases = {}
            writer = Writer(rng, values_of(example := caller.example()), kinds)
        if style == "untidy":
            writer.make_untidy()
        body = writer.stateful_body() if style == "stateful" else writer.body()
    calls = [example, *caller.others(words(body))]
    return Case.of(body, calls, eager_to_thread=rng.random() < 0.15, forgetful=rng.random() < 0.15)


class Writer:
    def __init__(self, rng, values, kinds):
        self.random, self.values = rng, SCOPE | values
        self.names, self.count = ["s", "h", "j", "k", "c", "b", "a"], 0
        # A program draws on a few kinds of statement, so that they meet one another often.
        kinds = kinds or rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=rng.randint(2, 7))
        self.weights = {kind: kinds.count(kind) for kind in kinds}
        self.loop_odds, self.branch_odds = rng.choice([0, 0, 0, 0.3]), rng.choice([0, 0.1, 0.25])
        self.richness = rng.choice([0.15, 0.3, 0.5])
        self.condition, self.handler_odds, self.lengths = "$C", 0.02, [5, 7, 7, 14]
        self.longest_suite, self.in_loops = 3, _IN_LOOPS

    def make_untidy(self):
        self.weights |= {
            "untraceable": self.random.choice([0, 1, 2, 4]),
            "choices": self.random.choice([1, 2]),
            **{kind: self.random.choice([0, 0, 3]) for kind in IDIOMS},
        }
        self.loop_odds, self.branch_odds = self.random.choice([0, 0.15, 0.3]), self.random.choice([0.1, 0.25])
        self.condition, self.handler_odds, self.lengths = "$Q", 0.1, [2, 3, 4]
        self.longest_suite = 2  # Each part of a program takes a trace.

    def body(self):
        lines = self.block(self.random.randint(2, self.random.choice(self.lengths)), depth=0, in_loop=False)
        # A result that is returned is compared, and one that is not may be fused away.
        odds = self.random.choice([0.1, 0.4, 0.9])
        results = [
            name for name in self.names[4:-1] if self.random.random() < odds / (1 + 2 * (name in "abc"))
        ]
        results.append(self.names[-1])
        if self.random.random() < 0.15 and (rough := self.tried([f"{{'rough': {text}}}" for text in ROUGH])):
            results.append(rough)
        return "\n".join([*lines, f"return {', '.join(results)}"])

    def stateful_body(self):
        self.weights = {"gathering": 3, "keeping": 1}
        self.in_loops = {"keeping": 24, "gathering": 1, "elements": 1, "rebinding": 2, "writes": 1}
        self.loop_odds, self.branch_odds, self.richness = self.random.choice([0, 0.3]), 0.05, 0.15
        self.condition, self.handler_odds = "$Q", 0.05
        keepers = self.tried(KEEPERS) or self.tried(KEEPERS[:1]) or "pass"
        lines = [*self.loop(0), *self.block(self.random.randint(0, 2), depth=1, in_loop=False)]
        used = words("\n".join(lines))
        kept = [
            name
            for name in words(keepers.replace("'", ".")) & used
            if name in _KEPT and self.random.random() < 0.8
        ]
        return "\n".join([keepers, *lines, f"return {', '.join([*sorted(kept), self.names[-1]])}"])

    def block(self, length, depth, in_loop):
        lines = []
        for _ in range(length):
            roll = self.random.random() * (1 + depth * 3 / self.longest_suite)
            if roll < self.loop_odds:
                lines += self.loop(depth)
            elif roll < self.loop_odds + self.branch_odds + 0.2 * in_loop:
                lines += self.branch(depth, in_loop)
            elif depth < 2 and self.random.random() < self.handler_odds:
                lines += self.handler(depth, in_loop)
            else:
                weights = self.weights | self.in_loops if in_loop else self.weights
                (kind,) = self.random.choices(list(weights), list(weights.values()))
                lines += filter(None, [self.tried(STATEMENTS[kind])])
        return lines

    def suite(self, head, depth, in_loop, outer, exit=None):
        """Mostly, what a suite defines is not used after it."""
        lines = self.block(self.random.randint(1, self.longest_suite - bool(exit)), depth + 1, in_loop)
        if self.random.random() < 0.8:
            self.names = list(outer)
        return [head, textwrap.indent("\n".join([*lines, *filter(None, [exit])]) or "pass", " ")]

    def loop(self, depth):
        outer = list(self.names)
        head = self.tried(LOOPS, ending="\n break")
        lines = self.suite(head, depth, True, outer) if head else []
        return lines + (
            self.suite("else:", depth, False, outer) if head and self.random.random() < 0.05 else []
        )

    def branch(self, depth, in_loop):
        outer, roll = list(self.names), self.random.random()
        head = self.tried(["if $C:", f"if {self.condition}:"], ending=" pass") or "if flag:"
        leaves = roll < (0.3 if in_loop else 0.06)
        exit = self.filled(self.random.choice(EXITS if in_loop else EXITS[-1:]), {}) if leaves else None
        lines = self.suite(head, depth, in_loop, outer, exit)
        return lines + (self.suite("else:", depth, in_loop, outer) if roll > 0.6 else [])

    def handler(self, depth, in_loop):
        outer = list(self.names)
        if self.random.random() < 0.4:
            return self.suite(
                f"with np.errstate(all={self.random.choice(['raise', 'ignore'])!r}):", depth, in_loop, outer
            )
        clause = self.random.choice(
            ["except (IndexError, ValueError):", "except ArithmeticError:", "finally:"]
        )
        return self.suite("try:", depth, in_loop, outer) + self.suite(clause, depth, in_loop, outer)

    def tried(self, templates, ending=""):
        """A statement that runs on the example. A template gets several tries, as some are choosy."""
        for attempt in range(24):
            if attempt % 6 == 0:
                template = self.random.choice(templates)
            chosen = {}
            text = self.filled(template, chosen)
            new = [chosen[letter] for letter in "wvu" if letter in chosen]
            before = dict(self.values)
            try:
                exec(without_marks(text) + ending, self.values)
                if all(_is_modest(self.values.get(name)) for name in [*new, *self.names]):
                    self.names += new
                    return text
            except Exception:
                pass
            self.values.update(before)
        return None

    def filled(self, template, chosen, depth=0):
        def fill(hole):
            letter = hole[1]
            if letter in "uvw":
                self.count += letter not in chosen
                return chosen.setdefault(letter, f"{'i' if letter == 'u' else 't'}{self.count}")
            if letter in _KINDS:
                name = self.variable(_KINDS[letter])
                return name if letter in "fs" else chosen.setdefault(letter, name)
            is_rich = self.random.random() < (0.85 if letter in "CJ" else self.richness) * (1 - depth / 4)
            text = self.filled(self.random.choice((RICH if is_rich else SIMPLE)[letter]), chosen, depth + 1)
            return f"({text})" if letter in "IFECQ" and " " in text else text

        return _HOLE.sub(fill, template)

    def variable(self, kind):
        """Recent variables are the likeliest."""
        names = [name for name in self.names if _is_a(self.values.get(name), kind)] or ["a"]
        return self.random.choices(names, [(place + 1) ** 1.5 for place in range(len(names))])[0]


def _is_a(value, kind):
    return type(value) is kind if kind in (int, float) else isinstance(value, kind)


def _is_modest(value):
    if isinstance(value, np.ndarray):
        return value.size <= _LARGEST and value.ndim <= 4 and value.dtype.kind in "biufc"
    return type(value) is not int or value.bit_length() < 200
