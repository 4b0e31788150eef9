"""Runs a case's program: as it is traced, and eagerly, with its marks and within a budget."""

import ast
import re
import warnings

import numpy as np

from tests.fuzz.calls import values_of
from tests.fuzz.latitude import Latitude, without_marks
from tests.fuzz.outcomes import observe
from tests.fuzz.props import SCOPE

_MOST_ELEMENTS, _MOST_BITS, _MOST_STATEMENTS = 400_000, 1000, 3000
_NO_ROOM = re.compile("array is too big|Maximum allowed")


class Module:
    """A program in a namespace of its own."""

    def __init__(self, case, source=None):
        self.names = {**SCOPE, "__name__": "program"}
        self.parameters, self.captured, self.draws = case.parameters, case.captured, "np.random" in case.body
        exec(compile(source or without_marks(case.source), "<program>", "exec"), self.names)
        self.function = self.names["f"]

    def prepare(self, call, with_state=True):
        """Sets the captured names, and gives the arguments."""
        values = values_of(call)
        self.names.update({name: values[name] for name in self.captured if with_state})
        return {name: values[name] for name in self.parameters}

    def state(self):
        return {name: self.names[name] for name in self.captured}

    def observe(self, function, call, with_state=True):
        state = self.state if with_state else dict
        return observe(function, self.prepare(call, with_state), state, self.draws)


class EagerModule(Module):
    def __init__(self, case):
        # The warning is the only sign of a cast whose result is open.
        super().__init__(case, _with_spending(case.source.replace("all='ignore'", "all='warn'")))

    def run(self, call, with_state=True, latitude=None):
        """The outcome and the latitude, or None for a call that cannot be made or is too large."""
        latitude = latitude or Latitude()
        self.names.update(latitude.marks(), _spend=_Budget())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                outcome = self.observe(self.function, call, with_state)
            except (_TooLarge, MemoryError, AttributeError, IndexError, TypeError, ValueError):
                return None
        latitude.in_values |= any("in cast" in str(warning.message) for warning in caught)
        # A replay may never make the array that does not fit.
        is_too_large = isinstance(outcome.error, MemoryError) or _NO_ROOM.search(str(outcome.error))
        return None if is_too_large else (outcome, latitude)


class _TooLarge(BaseException):
    """No handler in a program catches this."""


class _Budget:
    """A loop that doubles an array or squares an int would never end."""

    def __init__(self):
        self.statements = 0

    def __call__(self, variables):
        self.statements += 1
        if self.statements > _MOST_STATEMENTS or any(map(_is_too_large, variables.values())):
            raise _TooLarge


def _is_too_large(value):
    if isinstance(value, np.ndarray):
        return max(value.size, *value.shape, 0) > _MOST_ELEMENTS
    if isinstance(value, list):
        return len(value) > _MOST_ELEMENTS
    return type(value) is int and value.bit_length() > _MOST_BITS


def _with_spending(source):
    tree = ast.parse(source)
    spend = ast.parse("_spend(locals())").body[0]
    for node in list(ast.walk(tree.body[0])):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(suite := getattr(node, field, None), list):
                suite[:] = [part for statement in suite for part in (statement, spend)]
    return tree
