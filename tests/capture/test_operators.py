"""Which operand gets to answer an operator, and what Python makes of the answers of special methods."""

import collections
import enum
import math
from decimal import Decimal
from fractions import Fraction

import numpy as np

from tests.scenarios import scenario, v


class Scaled:
    def __init__(self, x):
        self.x = x

    def __rmul__(self, factor):
        return type(factor).__name__, factor * self.x

    def __rdivmod__(self, other):
        return other, self.x

    def __gt__(self, other):
        return type(other).__name__


def outcomes(*attempts):
    found = []
    for attempt in attempts:
        try:
            found.append(attempt())
        except (TypeError, ValueError) as error:
            found.append(type(error).__name__)
    return found


@scenario(graphs=3)
def test_a_built_in_base_answers_before_the_reflected_method():
    class Edge(collections.namedtuple("Edge", "node weight")):
        def __lt__(self, other):
            return self.weight < other.weight

    class Shy(tuple):
        def __eq__(self, other):
            return NotImplemented

    return lambda a, b: (Edge(a, b) > Edge(b, a), Shy((a,)) == (a,)), [(1, 2), (2, 1), (2, 2)]


@scenario(graphs=1)
def test_a_built_in_base_works_in_place_before_the_plain_method():
    class Items(list):
        def __add__(self, other):
            return []

    class Table(dict):
        def __or__(self, other):
            return {}

    def f(a):
        items, table = first = Items([1]), Table()
        items += [a]
        table |= {"a": a}
        return list(first[0]), dict(first[1])

    return f, [(1,), (2,)]


@scenario(graphs=1)
def test_a_numpy_scalar_gives_a_plain_object_a_python_number():
    def f(x):
        return np.sqrt(2.0) * Scaled(x), x.astype("f8").sum() * Scaled(x), divmod(len(x), Scaled(x))

    return f, [(v(3, "f4"),), (v(2, "f4"),)]


@scenario(falls_back="a NumPy scalar meets a Scaled")
def test_a_numpy_scalar_is_compared_with_a_plain_object():
    return lambda x: np.float32(1) < Scaled(x), [(v(2),)]


@scenario(falls_back="meets a Fraction")
def test_a_fraction_is_no_type_error():
    return lambda x: outcomes(lambda: Fraction(1, 2) + x[0]), [(v(2, int),)]


@scenario(graphs=2)
def test_a_numpy_integer_repeats_a_list_in_place():
    items = [1]

    def f(x):
        same = items
        same *= x.argmax() + 1
        return len(items)

    return f, [(v(2),), (v(2),), lambda: items]


@scenario(graphs=1)
def test_operators_that_python_or_numpy_turn_down():
    class OptsOut:
        __array_ufunc__ = __sub__ = None

        def __radd__(self, other):
            return 1

    class Takes:
        def __rsub__(self, other):
            return 1

    def f(x):
        def add_in_place(y):
            y += OptsOut()

        return outcomes(lambda: add_in_place(x), lambda: OptsOut() - Takes(), lambda: x[0] @ x[0])

    return f, [(v(2),)]


@scenario(graphs=3)
def test_what_special_methods_return_is_converted_or_rejected():
    class Gives:
        def __init__(self, value):
            self.value = value

        def __len__(self):
            return self.value

        __hash__ = __bool__ = __len__

    def f(n):
        return outcomes(lambda: len(Gives(n)), lambda: hash(Gives(n)), lambda: bool(Gives(n)))

    return f, [(np.int64(3),), (3,), (-1,)]


@scenario(graphs=2)
def test_the_special_methods_of_numbers_by_name():
    def f(n, base):
        return n.__add__(1.5) is NotImplemented, (1).__add__(n), (0.5).__mul__(n), int("11", base)

    return f, [(1, np.int64(2)), (2, np.int64(3))]


@scenario(graphs=2)
def test_a_subclass_of_int_answers_before_a_symbolic_one():
    class Unit(enum.IntEnum):
        ONE = 1

        def __radd__(self, other):
            return "unit"

    return lambda a: a + Unit.ONE, [(1,), (1.0,)]


@scenario(graphs=2)
def test_floating_point_errors_in_constants_follow_each_calls_settings():
    def f(kind):
        return np.array([1e-200]) * 1e-200 if kind == "array" else np.float64(1e-200) * 1e-200

    def setting(mode):
        return lambda: np.seterr(under=mode)

    calls = [("array",), ("scalar",)]
    return f, [*calls, setting("raise"), *calls, setting("ignore")]


@scenario(graphs=1)
def test_special_methods_come_from_the_class():
    class Manager:
        def __new__(cls):
            made = super().__new__(cls)
            made.__init__ = made.__enter__ = lambda: print("the instance's")
            return made

        def __init__(self):
            print("the class's")

        __enter__ = __init__

        def __exit__(self, *error):
            pass

    def f():
        with Manager():
            pass

    return f, [()]


@scenario(graphs=1)
def test_a_slice_bound_that_numpy_works_out_twice():
    def f(theta, w):
        return theta[: np.prod(w.shape)].reshape(w.shape), theta[np.prod(w.shape) :]

    return f, [(v(8), np.ones((2, 3))), (v(5), np.ones((2, 2)))]


@scenario(falls_back="meets a Fraction")
def test_a_numpy_scalar_is_found_among_fractions():
    return lambda x: x[0] in [Fraction(1, 2), Fraction(1)], [(v(2),), (-v(2),)]


@scenario(falls_back="meets a Decimal")
def test_a_decimal_is_counted_among_numpy_scalars():
    return lambda x: [x[0], x[1]].count(Decimal(2)), [(v(2),)]


@scenario(falls_back="meets a dtype")
def test_a_numpy_scalar_is_not_its_dtype():
    return lambda x: x[0] == x.dtype, [(v(2),)]


@scenario(falls_back="flatiter")
def test_an_array_made_of_flat_is_a_view():
    def f(x):
        np.asarray(x.flat)[0] = 5

    return f, [(v(4).reshape(2, 2),)]


@scenario(graphs=1)
def test_flat_is_read_as_an_array():
    def f(x, y):
        y[:] = x.flat
        return y + np.abs(x.flat)

    return f, [(v(4).reshape(2, 2).T, v(4)), (v(6).reshape(2, 3), v(6))]


@scenario(falls_back="flatiter")
def test_flat_of_an_empty_array_is_false():
    return lambda x: 1 if x.flat else 0, [(v(2),), (v(0),)]


@scenario(falls_back="flatiter")
def test_flat_is_compared_by_elements_inside_a_list():
    return lambda x: x.flat in [1], [(v(1),), (v(2),)]


@scenario()
def test_flat_takes_a_list_of_floats_as_numpy_does():
    def f(x, places):
        x.flat[places] = 7

    return f, [(v(3), [0.0, 2.0])]


@scenario(graphs=1)
def test_a_numpy_scalar_contains_nothing():
    return lambda x: 1.0 in x[0], [(v(2),), (v(2).reshape(1, 2),)]


@scenario()
def test_ldexp_takes_no_numpy_integer():
    return lambda k: math.ldexp(1.0, k), [(np.int64(3),), (np.array(3),), (3,)]


@scenario(exact=True, falls_back="as one part")
def test_an_array_is_a_complex_part_to_python():
    return lambda a, b: complex(a, b), [(np.array(1.0), -0.0)]
