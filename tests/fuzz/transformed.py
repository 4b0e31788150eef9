"""Routes that transform a case's program: its gradient against differences, and a batch against a loop."""

import contextlib
import copy
import dataclasses
import re

import numpy as np

import symtrace as st
from symtrace.ir.program import walk
from symtrace.ir.trees import leaves, map_leaves
from tests.fuzz.calls import values_of
from tests.fuzz.cases import words
from tests.fuzz.latitude import Latitude
from tests.fuzz.trials import Fault
from tests.transforms.slopes import along, total

_MOST_CALLS = 2  # the example, and one of other sizes
_STEP = 2**-20
# A step would vanish in these, or a derivative be taken of bits.
_COARSE = re.compile(
    r"f[24]\b|float(16|32)|[cu]8|(complex|uint)64|1e\d|\d{9}|\*\* ?\(?-?\d\d|"
    r"inf|nan\b|extreme|spacing|round\("
)
# The chain rule may meet an infinite slope in these, at a value that does not move, as in `sqrt(x - x)`.
_STEEP = re.compile(r"sqrt|cbrt|\*\*|pow|log|arc|angle|std|norm|hypot|/|%|mod|divide|recip|exp|mean|var|aver")


def _unaliased(trial):
    calls = (call for number, call, *_ in trial.calls if number != 1)
    return [call for call in calls if not any(words(text) & set(call) for text in call.values())]


def _backend(trial):
    return "native" if len(trial.case.body) % 5 == 0 else "numpy"


def _around(trial, wrap):
    """The eager program, inside another function."""
    module = copy.copy(trial.eager)
    module.function = wrap(module.function)
    return module


def _is_refused(trial, got, what):
    """Only a line of the program or its props may raise in a side that is traced and never taken."""
    is_own = re.search("at (<program>|props.py)", str(got.error))
    is_internal = "tracing raised" in str(got.error) and not is_own
    is_refused = isinstance(got.error, st.TraceError) and not is_internal
    is_refused |= "gave a view of its argument" in str(got.error)
    trial.tally[f"{what} that were refused"] += is_refused
    return is_refused


def _loss(function):
    return lambda *args: total([function(*args), args])


def through_grad(trial, _graph):
    """The inputs are moved off the grid, and so off most ties. A point with a kink is not compared."""
    if _COARSE.search(trial.case.body):
        return
    eager, gradients = _around(trial, _loss), {}
    for number, call in enumerate(_unaliased(trial)[:_MOST_CALLS]):
        call = {name: re.sub(r"(?<=\), )'(>?f[248]|i[48])'", "'f8'", text) for name, text in call.items()}
        call = {name: re.sub("read-only|repeated", "C", text) for name, text in call.items()}
        values = values_of(call)
        names = [name for name in trial.case.parameters if name in "abchs" and _is_double(values[name])]
        if not names or _COARSE.search(str(call)):
            continue
        moves = [
            call | {name: f"moved({call[name]}, {ord(name)}, {step})" for name in names}
            for step in (0, _STEP, -_STEP, 64 * _STEP, -64 * _STEP)
        ]
        runs = [eager.run(moved) for moved in moves]
        if not all(run and not run[0].error for run in runs):
            continue
        places = tuple(map(trial.case.parameters.index, names))
        if places not in gradients:
            both = st.value_and_grad(_loss(trial.traced.function), places)
            gradients[places] = st.jit(both, backend=_backend(trial), fallback=False)
        kept = []
        got = trial.traced.observe(lambda *args: _value(gradients[places](*args), kept), moves[0])  # noqa: B023
        if _is_refused(trial, got, "gradients"):
            return
        if got.error:
            raise Fault(number, f"error: {got.error!r}", got.error)
        nodes = walk(gradients[places].graphs[-1]._program.nodes)
        if any(value.dtype.char in "efF" for node in nodes for value in node.reads()):
            return  # as from the root of a small integer
        here, ahead = values_of(moves[0]), values_of(moves[3])
        direction = [(ahead[name] - here[name]) / (64 * _STEP) for name in names]
        _require_slope(trial, number, got, kept[0], direction, [run[0] for run in runs])


def _is_double(value):
    return isinstance(value, (np.ndarray, np.generic, float)) and np.result_type(value) in ("f8", "c16")


def _value(both, kept):
    kept.append(both[1])
    return both[0]


def _require_slope(trial, number, got, gradient, direction, outcomes):
    at, up, down, far_up, far_down = (float(outcome.seen["result"]) for outcome in outcomes)
    slopes = np.array([up - at, at - down, (far_up - far_down) / 128]) / _STEP
    tolerance = 1e-4 * (abs(slopes[2]) + 1)
    if not (np.ptp(slopes) < tolerance and abs(at) < 1e4):
        trial.tally["gradients at a kink, not compared"] += 1
        return
    if abs(got.seen["result"] - at) > 1e-9 * (abs(at) + 1):
        raise Fault(number, f"value: {got.seen['result']} instead of {at}")
    if _backend(trial) == "numpy":  # The function's effects happen once.
        trial.require_same(number, got, outcomes[0], ignoring=["result"])
    slope = along(gradient, direction)
    if not np.isfinite(slope) and _STEEP.search(trial.case.body):
        trial.tally["gradients that are not finite, not compared"] += 1
    elif not abs(slope - slopes[2]) < 2 * tolerance:
        raise Fault(number, f"slope: {slope} instead of {slopes[2]}")
    else:
        trial.tally["gradients that agree"] += 1


def _numbers(function):
    def only_numbers(*args):
        result = function(*args)
        parts = result if type(result) is tuple else (result,)
        return tuple(
            part for part in parts if isinstance(part, (np.ndarray, np.generic, int, float, complex))
        )

    return only_numbers


def _looped(function, in_axes):
    def loop(*args):
        pairs = list(zip(args, in_axes, strict=True))
        items = ([arg if axis is None else arg[k] for arg, axis in pairs] for k in range(3))
        results = [map_leaves(np.array, function(*item)) for item in items]
        if len({str([x.dtype for x in leaves(result)]) for result in results}) > 1:
            raise _Mixed
        return tuple(map(np.stack, zip(*results, strict=True)))

    return loop


class _Mixed(Exception):
    """The items give results of different types."""


def through_vmap(trial, _graph):
    """Sums may go in another order on any backend, and functions round by layout."""
    lot, parameters = len(trial.case.body), trial.case.parameters
    mappable = [name for name in parameters if name in ("a", "b", "c", "idx", "k", "j", "h", "s", "flag")]
    mapped = [name for place, name in enumerate(mappable) if (lot >> place) & 1 or name == "a"] or mappable
    in_axes = tuple(0 if name in mapped else None for name in parameters)
    eager = _around(trial, lambda function: _looped(_numbers(function), in_axes))
    batched = st.vmap(_numbers(trial.traced.function), in_axes)
    batched = st.jit(batched, backend=_backend(trial), fallback=False)
    for number, call in enumerate(_unaliased(trial)[:_MOST_CALLS] if mapped else ()):
        call = call | {name: f"batch_of({call[name]})" for name in mapped}
        with contextlib.suppress(OverflowError):
            want, latitude = eager.run(call, latitude=Latitude(in_last_bits=True)) or (None, None)
            if want is None or isinstance(want.error, _Mixed) or "object" in str(want.seen):
                continue
            got = trial.traced.observe(batched, call)
            if _is_refused(trial, got, "batches"):
                return
            if want.error and not (got.error or latitude.in_values):
                raise Fault(number, f"no error, despite {want.error!r}")
            if not want.error and not latitude.in_other_libraries:
                loose = dataclasses.replace(latitude, in_zero_signs=True)
                trial.require_same(number, got, want, loose, ["memory: .*result"])
                trial.tally["batches that agree"] += not latitude.in_values
