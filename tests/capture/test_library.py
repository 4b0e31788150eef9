"""Logging, warnings and the pure parts of the standard library cost no fallback."""

import collections
import dataclasses
import decimal
import functools
import json
import logging
import os
import re
import sys
import types
import warnings

import numpy as np
import pytest

import symtrace as st
from tests.scenarios import assert_same, scenario, v

X = (v(2),)
SETTINGS = types.MappingProxyType({"scale": 2})
Config = dataclasses.make_dataclass("Config", ["rate"], frozen=True)
CONFIG = Config(0.5)


@functools.singledispatch
def kind_of(value):
    return "other"


kind_of.register(np.ndarray, lambda value: "array")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: re.sub("a+", "b", "caat") + re.match("w(.)", "w1").group(1),
        lambda x: json.loads(json.dumps({"n": [x.ndim]})),
        lambda x: os.path.basename(os.path.join("a", "b")),
        lambda x: (x * sys.float_info.epsilon, sys.version_info >= (3, 11)),
        lambda x: x * SETTINGS["scale"],
        lambda x: (kind_of(x), kind_of(len(x))),
        lambda x: functools.wraps(v)(lambda: x)(),
        lambda x: (f"{CONFIG}", CONFIG in [Config(0.5)]),
        lambda x: collections.Counter("aab"),
        lambda x: (dataclasses.asdict(CONFIG), dataclasses.astuple(Config(x))),
        lambda x: collections.defaultdict(list, a=[x]),
    ],
)
def test_pure_helpers(function):
    assert_same(st.trace(function, v(2))(v(3)), function(v(3)))


class Printing(logging.Handler):
    def emit(self, record):
        print(record.levelname, record.getMessage(), record.funcName, record.lineno)


@scenario(graphs=3)
def test_records_are_logged_once_with_their_values_and_lines():
    logger = logging.Logger("model", logging.INFO)
    logger.addHandler(Printing())

    def f(x):
        logger.debug(f"sum {x.sum():.2f}")
        logger.info("%s has %d", x, len(x))
        logger.warning(f"top {x.max()}")
        x += 1
        return x if x.sum() > 0 else -x

    def enable_debug():
        logger.setLevel(logging.DEBUG)
        logger._cache.clear()  # only loggers in the global tree do so themselves

    return f, [(v(2),), (v(3),), (-v(4),), (v(5),), enable_debug, (v(2),)]


def test_a_disabled_logger_leaves_no_node():
    graph = st.trace(lambda x: logging.getLogger("unused").debug("x is %s", x), v(2))
    assert "print" not in str(graph)


def test_warnings_name_the_lines_that_they_would_eagerly():
    def f(x):
        warnings.warn(f"sum {x.sum()}", RuntimeWarning, stacklevel=1)
        warnings.warn(DeprecationWarning("old"), stacklevel=2)
        return x if x.sum() > 0 else -x

    def warned(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for x in (v(2), -v(3), v(4)):
                function(x)
        return [(str(w.message), w.category, w.filename, w.lineno) for w in caught]

    jitted = st.jit(f, fallback=False)
    assert warned(jitted) == warned(f)
    assert len(jitted.graphs) == 1


@scenario(graphs=1)
def test_a_warning_that_is_an_error_stops_later_writes():
    def f(x):
        warnings.warn("careful", RuntimeWarning, stacklevel=1)
        x += 1
        return x if x.sum() > 0 else -x

    return f, [(v(2),), lambda: warnings.simplefilter("error", RuntimeWarning), (v(3),)]


@scenario(graphs=2)
def test_writing_to_the_console():
    def f(x):
        sys.stdout.write("step\n")
        sys.stdout.flush()
        print(", ".join([f"{x[0]}", f"{x[-1]}"]))

    return f, [X, X, (v(3),)]


def test_the_precision_of_decimals_is_guarded():
    third = st.jit(lambda: str(decimal.Decimal(1) / 3), fallback=False)
    third()
    with decimal.localcontext(prec=3):
        assert third() == "0.333"


@scenario(graphs=3)
def test_a_history_is_extended_and_averaged():
    losses = [1.0]

    def f(x):
        losses.extend([float(x.sum()), 0.5])
        return np.mean(losses[-3:])

    return f, [*((v(n),) for n in range(1, 9)), lambda: losses]


@scenario(graphs=3)
def test_an_entry_of_a_large_table_keeps_changing():
    counts = dict.fromkeys(range(100), 0)

    def f(x):
        counts[3] += 1
        return x * counts[3]

    return f, [X] * 8
