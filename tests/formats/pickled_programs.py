"""Programs whose pickles carry code by value. `write_missing_fixtures` made the pickles in version_1.

Pickled code runs only on the Python that made it, which was 3.11.
"""

import collections.abc
import logging
import pickle

import cloudpickle
import numpy as np

import symtrace as st
from tests.formats.saved_programs import FOLDER, programs, v


@np.errstate(divide="ignore")
def inverse(x):
    return 1 / x


def with_code():
    """By name, a function and the arguments of some calls."""

    @st.custom_op("fixture.positives", infer=lambda x, out: st.Spec(("count",), x.dtype), mutates="out")
    def positives(x, out):
        out += 1
        return x[x > 0]

    def local_custom_op(x):
        return positives(x - 2, x) * 2, x

    def asks_about_arguments(x, function, logger, items):
        return function(x), logger.isEnabledFor(logging.CRITICAL), isinstance(items, collections.abc.Sized)

    others = inverse, logging.getLogger("fixture"), [1]
    return {
        "local_custom_op": (local_custom_op, [(v(3),), (v(5),)]),
        "asks_about_arguments": (asks_about_arguments, [(v(2), *others), (v(4), *others)]),
    }


def write_missing_fixtures():
    """The arguments of `with_code` are not stored, and neither are results: the functions give those."""
    pickles = {name: pickle.dumps(st.trace(f, *calls[0])) for name, (f, calls) in programs().items()}
    for name, (function, calls) in with_code().items():
        graph = st.trace(function, *calls[0])
        pickles[f"{name}.plain"] = pickle.dumps(graph)
        pickles[f"{name}.compiled"] = cloudpickle.dumps(graph.compile("numpy"))
        pickles[f"{name}.jitted"] = cloudpickle.dumps(st.jit(function))
    for name, contents in pickles.items():
        if not (path := FOLDER / f"{name}.pickle").exists():
            path.write_bytes(contents)
