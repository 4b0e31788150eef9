"""Random expression trees, and their comparison with plain Python. `tools/fuzz_scalars.py` uses it too.

A tree is a variable's name, a number, or `(Form, *operands)`. A point gives each variable a value.
"""

import cmath
import functools
import math
import struct
import types
from collections import Counter
from math import inf, nan
from typing import NamedTuple

from symtrace.symbolic import scalars
from symtrace.symbolic.env import ShapeEnv
from symtrace.symbolic.expressions import evaluate
from symtrace.symbolic.operations import MATH, TEMPLATE_NAMES
from symtrace.symbolic.printing import python_text
from symtrace.symbolic.scalars import SYM_TYPES, Sym

LARGEST_SIZE = 2**63 - 1
SMALL = [0, 1, 2, 3, 4, 6, 7, 8, 12]
SIZES = [*SMALL, *SMALL, 64, 2**53 + 1, LARGEST_SIZE]
INTS = [*SIZES, -1, -1, -2, -3, -8, -400, 2**63, -(2**63), -(2**63) - 1, 2**70 + 1, 2**1024 - 1, -(10**400)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, 2.5, -2.5, 0.1, 2.675, -8.0, 1e17, 2.0**53, 2.0**63, 710.0]
FLOATS += [1e200, 1.7976931348623157e308, -1e308, 5e-324, -1e-310, inf, -inf, nan]
COMPLEXES = [0j, complex(-0.0, -0.0), 1 + 0j, 1j, -1j, 1 + 2j, -2.5 + 0.1j, complex(1.5e308, 1.5e308)]
COMPLEXES += [complex(5e-324, 0), complex(inf, 1), complex(0, -inf), complex(nan, 1)]
VALUES = {"size": SIZES, "int": INTS, "bool": [False, True], "float": FLOATS, "complex": COMPLEXES}
VARIABLES = {"size": "nm", "int": "ab", "bool": "pq", "float": "xy", "complex": "zw"}
KIND_OF = {name: kind for kind, names in VARIABLES.items() for name in names}

# The kinds of leaf under each family of operands: Integral, Real, or any Number.
LEAF_KINDS = {
    "I": ["size", "size", "int", "int", "int", "bool"],
    "R": ["size", "int", "bool", "float", "float", "float"],
    "N": ["size", "int", "bool", "float", "float", "complex", "complex"],
}

# Outside a trace, the builtins that cannot be overloaded have these symbolic forms.
_SYMBOLIC_NAMES = {
    "int": scalars.to_int,
    "float": scalars.to_float,
    "complex": scalars.to_complex,
    "min": functools.partial(scalars.extremum, min),
    "max": functools.partial(scalars.extremum, max),
    "select": scalars.select,
    "logical_not": lambda a: a.logical_not() if isinstance(a, Sym) else not a,
    "math": types.SimpleNamespace(
        prod=math.prod, **{name: functools.partial(scalars.math_call, name) for name, _ in MATH}
    ),
}


class Form(NamedTuple):
    template: str
    plain: object
    symbolic: object
    has_no_reference: object

    def __repr__(self):
        return self.template


def _is_int(value):
    return isinstance(value, int)


# Operands on which Python itself gives no answer to compare with: it runs out of time or memory, or
# (`abs` of a complex NaN) raises OverflowError if some earlier call happened to leave C's errno set.
_NO_REFERENCE = {
    "abs({})": lambda a: isinstance(a, complex) and cmath.isnan(a) and not cmath.isinf(a),
    "{} ** {}": lambda a, b: _is_int(a) and _is_int(b) and abs(a) > 1 and b * a.bit_length() > 20_000,
    "{} << {}": lambda a, b: _is_int(b) and b > 5000,
    "round({}, {})": lambda a, b: _is_int(a) and _is_int(b) and b < -5000,
    "math.factorial({})": lambda a: _is_int(a) and 500 < a < 2**63,
    "math.comb({}, {})": lambda a, b: _is_int(b) and b > 64,
    "math.perm({}, {})": lambda a, b: _is_int(b) and b > 64,
}
_SYMBOLIC_TEMPLATES = {"not {}": "logical_not({})", "[{2}, {1}][bool({0})]": "select({0}, {1}, {2})"}


@functools.cache
def form(template, count):
    names = "abc"[:count]
    header = f"lambda {', '.join(names)}: "
    plain = eval(header + template.format(*names), {"math": math})
    symbolic = eval(
        header + _SYMBOLIC_TEMPLATES.get(template, template).format(*names), dict(_SYMBOLIC_NAMES)
    )
    return Form(template, plain, symbolic, _NO_REFERENCE.get(template))


def _infixes(signs):
    return [f"{{}} {sign} {{}}" for sign in signs.split()]


def _math(returns, count):
    found = [name for (name, n), node in MATH.items() if n == count and node.returns is returns]
    return [f"math.{name}({', '.join(['{}'] * count)})" for name in found]


_ARITHMETIC = [*_infixes("+ - * // %"), "min({}, {})", "max({}, {})"]
_UNARY = ["-{}", "+{}", "abs({})", "{}.real", "{}.imag", "{}.conjugate()"]
_ROUNDING = ["int({})", "round({})", "math.floor({})", "math.ceil({})", "math.trunc({})"]
_OF_PAIRS = ["divmod({}, {})[0]", "divmod({}, {})[1]", "math.prod([{}, {}])"]

# For each family of results: a weight, the families of the operands, and templates.
_GROUPS = {
    "I": [
        (12, "II", _ARITHMETIC),
        (3, "II", [*_infixes("& | ^ << >> **"), "round({}, {})", *_OF_PAIRS, *_math(int, 2)]),
        (2, "I", [*_UNARY, "~int({})", "{}.bit_length()", "{}.bit_count()"]),
        (1, "I", ["math.factorial({})", "math.isqrt({})", "math.gcd({})"]),
        (3, "II", _infixes("== != < <= > >=")),
        (2, "RR", _infixes("== != < <= > >=")),
        (1, "NN", _infixes("== !=")),
        (1, "N", ["not {}", "bool({})"]),
        (2, "R", [*_ROUNDING, *_math(bool, 1), "float({}).is_integer()"]),
        (2, "III", ["[{2}, {1}][bool({0})]", "({1}, {2})[bool({0})]", "math.lcm({}, {}, {})"]),
    ],
    "R": [
        (10, "RR", [*_ARITHMETIC, *_infixes("/ / **"), *_OF_PAIRS]),
        (2, "R", [*_UNARY, "float({})"]),
        (3, "R", _math(float, 1)),
        (2, "RR", _math(float, 2)),
        (1, "RI", ["round({}, {})", "math.ldexp({}, {})"]),
        (1, "N", ["abs({})", "{}.real", "{}.imag"]),
        (1, "RRR", [*_math(float, 3), "({1}, {2})[bool({0})]"]),
    ],
    "N": [
        (6, "NN", [*_infixes("+ - * / **"), "complex({}, {})"]),
        (2, "N", [*_UNARY, "complex({})"]),
    ],
}
_CHOICES = {
    family: [
        (operands, [form(template, len(operands)) for template in templates])
        for weight, operands, templates in groups
        for _ in range(weight)
    ]
    for family, groups in _GROUPS.items()
}
FORMS = {
    one.template: (one, len(operands))
    for groups in _CHOICES.values()
    for operands, all_ in groups
    for one in all_
}


def random_tree(random, family=None, depth=None, earlier=None):
    """Now and then an operand has a type that Python rejects, or repeats an earlier subtree."""
    if family is None:
        return random_tree(random, random.choice("IIIRRN"), random.choice((1, 2, 2, 3, 3, 4)), {})
    if depth == 0:
        kind = random.choice(LEAF_KINDS[family])
        return random.choice(VARIABLES[kind] if random.random() < 0.65 else VALUES[kind])
    if family in earlier and random.random() > 0.8:
        return earlier[family]
    families, forms = random.choice(_CHOICES[family])
    operands = []
    for wanted in families:
        luck = random.random()
        wanted = "N" if luck > 0.99 else "I" if luck > 0.85 else wanted
        operands.append(random_tree(random, wanted, depth - 1 if random.random() < 0.6 else 0, earlier))
    earlier[family] = (random.choice(forms), *operands)
    return earlier[family]


def variables_of(tree):
    if type(tree) is tuple:
        return sorted({name for operand in tree[1:] for name in variables_of(operand)})
    return [tree] if type(tree) is str else []


def random_points(random, tree, count=4):
    """The hints, then other points. Those keep some values, so that guards often pass."""
    pools = {name: VALUES[KIND_OF[name]] for name in variables_of(tree)}
    hints = {name: random.choice(pool) for name, pool in pools.items()}
    return [hints] + [
        {name: random.choice(pool) if random.random() < 0.7 else hints[name] for name, pool in pools.items()}
        for _ in range(count - 1 if pools else 0)
    ]


def source(tree):
    if type(tree) is tuple:
        template = tree[0].template
        if "{0}" in template:  # it reorders its operands, and the first of them to fail must fail first
            template = f"(lambda a, b, c: {template.format(*'abc')})({{}}, {{}}, {{}})"
        return template.format(*(f"({source(operand)})" for operand in tree[1:]))
    return tree if type(tree) is str else python_text(scalars.expr_of(tree))


class NoReference(Exception):
    pass


def run_plain(tree, point):
    if type(tree) is not tuple:
        return point[tree] if type(tree) is str else tree
    operands = [run_plain(operand, point) for operand in tree[1:]]
    if tree[0].has_no_reference and tree[0].has_no_reference(*operands):
        raise NoReference
    return tree[0].plain(*operands)


def run_symbolic(tree, point):
    if type(tree) is not tuple:
        return point[tree] if type(tree) is str else tree
    return tree[0].symbolic(*[run_symbolic(operand, point) for operand in tree[1:]])


PYTHON_ERRORS = (ArithmeticError, ValueError, TypeError, AttributeError)


def fingerprint(value):
    """Equal only for the same type and the same bits."""
    if type(value) in (float, complex):
        return type(value), struct.pack("dd", value.real, value.imag), repr(value)
    return type(value), hex(value)


def outcome(function, *args):
    try:
        result = function(*args)
    except PYTHON_ERRORS as error:
        return type(error)
    return fingerprint(result)


def _hint(value):
    if not isinstance(value, Sym):
        return value
    assert type(value.hint) is value.python_type, f"{value!r} has the hint {value.hint!r}"
    return value.hint


def value_by_text(expr, values):
    """`evaluate`, by way of the expression's Python text."""
    text = python_text(expr)
    if "..." in text:
        return evaluate(expr, values)
    return eval(text, dict(TEMPLATE_NAMES), {s.name: values[s] for s in expr.free_symbols})


class Recording(ShapeEnv):
    """A tree run on symbols: its guards and the operations that may raise, in order, and its end."""

    def __init__(self, tree, hints):
        super().__init__()
        self.steps, self.symbols = [], {}
        variables = {name: self._variable(name, hint) for name, hint in hints.items()}
        self.result = self.error = None
        try:
            self.result = run_symbolic(tree, variables)
        except PYTHON_ERRORS as error:
            self.error = type(error)

    def _variable(self, name, hint):
        kind = KIND_OF[name]
        bounds = {"size": (0, LARGEST_SIZE), "bool": (0, 1), "int": ()}.get(kind)
        made = getattr(self, f"sym{kind}")(name, hint) if bounds is None else self.symint(name, hint, *bounds)
        self.symbols[name] = made.expr
        return made != 0 if kind == "bool" else made

    def add_guard(self, guard):
        super().add_guard(guard)
        self.steps.append((True, guard.expr))

    def may_raise(self, expr):
        super().may_raise(expr)
        self.steps.append((False, expr))

    def replay(self, point, value_of=evaluate):
        """The outcome at `point`, or None if a guard fails. An error that was not reported escapes."""
        values = {
            self.symbols[name]: +value if type(value) is bool else value for name, value in point.items()
        }
        for is_guard, expr in self.steps:
            if is_guard:
                if not value_of(expr, values):
                    return None
            elif isinstance(found := outcome(value_of, expr, values), type):
                return found
        if not isinstance(self.result, Sym):
            return self.error or fingerprint(self.result)
        value = value_of(self.result.expr, values)
        assert type(value) is self.result.python_type, f"{self.result!r} gave {value!r}"
        return fingerprint(value)


def expected_outcomes(tree, points):
    """Python's outcome at each point, or None where it has none to compare with."""
    found = []
    for point in points:
        try:
            found.append(outcome(run_plain, tree, point))
        except NoReference:
            found.append(None)
    return found


def compare(tree, points, value_of=evaluate):
    """Assert that Syms agree with Python: concrete, at the hints `points[0]`, and at the other points."""
    expected, hints = expected_outcomes(tree, points), points[0]
    if expected[0] is None:
        return Counter(skipped=1)

    def agree(found, wanted, how):
        assert found == wanted, f"{source(tree)} {how}: {found}, but Python gives {wanted}. Hints: {hints}"

    concrete = {name: SYM_TYPES[type(value)](value) for name, value in hints.items()}
    agree(outcome(lambda: _hint(run_symbolic(tree, concrete))), expected[0], "on concrete Syms")
    recording = Recording(tree, hints)
    agree(recording.error or fingerprint(_hint(recording.result)), expected[0], "as a hint")
    agree(recording.replay(hints, value_of), expected[0], "replayed at the hints")
    counts = Counter(expressions=1, raised=recording.error is not None)
    for point, wanted in zip(points[1:], expected[1:], strict=True):
        if wanted is not None:
            found = recording.replay(point, value_of)
            counts["rejected" if found is None else "replayed"] += 1
            if found is not None:
                agree(found, wanted, f"replayed at {point} under {list(recording.guards)}")
    return counts
