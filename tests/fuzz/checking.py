"""Holds a case to the promise: each replay is the eager call, or a guard failure that changed nothing."""

import collections
import contextlib
import random
import warnings
import weakref
import zlib
from unittest import mock

import symtrace as st
from symtrace.backends.native import dispatch, schedule, small_calls, target, variants
from symtrace.backends.native.codegen import entry
from symtrace.backends.native.loops import sharing, work
from symtrace.backends.native.loops import variants as loop_variants
from symtrace.backends.native.routines import counts, searches
from symtrace.backends.native.routines import kernels as routines
from symtrace.loops.fusion import inlining
from symtrace.loops.ir import interleaving
from symtrace.symbolic import prover
from symtrace.symbolic.env import ShapeEnv
from tests.fuzz.routes import ALWAYS, OFTEN, ON_A_GPU, ROUTES, SOMETIMES, TRANSFORMED
from tests.fuzz.trials import Fault, Trial

_OWN_TRACE = {"jit", *TRANSFORMED}


def fault_in(case, tally=None, routes=None):
    """The first Fault, or None. `tally` counts what happened, and `routes` names the ways to try."""
    if routes is None:
        lot = zlib.crc32(case.body.encode()) % 6  # to save time, some routes take only some programs
        routes = [*ALWAYS, *(list(SOMETIMES)[lot : lot + 1] if lot < 3 else OFTEN)]
    proving = _forgetful_prover if case.forgetful else contextlib.nullcontext
    with warnings.catch_warnings(action="ignore"), _thresholds(case):
        trial, route = Trial(case, collections.Counter() if tally is None else tally), "trace"
        try:
            with proving():
                graph = None if routes and _OWN_TRACE.issuperset(routes) else _traced(trial)
            trial.tally["programs that `st.trace` holds"] += bool(graph)
            for route in [name for name in routes if graph or name in _OWN_TRACE]:
                # A file is written only if it loads, which takes a prover that answers alike twice.
                with contextlib.nullcontext() if route == "file" else proving():
                    (ROUTES | ON_A_GPU)[route](trial, graph)
        except Exception as error:
            fault = error if isinstance(error, Fault) else Fault(0, f"crash: {error!r}", error)
            fault.route = route
            return fault
    return None


@contextlib.contextmanager
def _thresholds(case):
    with contextlib.ExitStack() as stack:
        if len(case.body) % 3 == 0:
            stack.enter_context(mock.patch.object(small_calls, "CALLS_TO_WAIT", 2))
        if len(case.body) % 4 == 0:
            stack.enter_context(mock.patch.object(loop_variants, "FEWEST_ROWS", 1))
        if case.eager_to_thread:
            kernels = weakref.WeakValueDictionary()
            stack.enter_context(mock.patch.multiple(dispatch, LARGE=20, _compiled=kernels))
            stack.enter_context(mock.patch.multiple(entry, LARGE=20, _THREADED_WORK=100))
            stack.enter_context(mock.patch.multiple(work, HEAVY_KERNEL=20, HEAVY_PRODUCT=20))
            stack.enter_context(mock.patch.multiple(target, _FEWEST_ROWS=1, _LEAST_WORK=1))
            stack.enter_context(mock.patch.multiple(sharing, _SECONDS=1e-12))
            stack.enter_context(mock.patch.multiple(inlining, _BEYOND_CACHE=1))
            stack.enter_context(mock.patch.multiple(variants, _TALL=2))
            stack.enter_context(mock.patch.multiple(schedule, _INTERLEAVING=schedule.Chunking(2, 1, 1)))
            stack.enter_context(mock.patch.multiple(interleaving, _FEWEST_ROWS=2, _BLOCK_ELEMENTS=1))
            stack.enter_context(mock.patch.multiple(routines, LARGE=2))
            stack.enter_context(mock.patch.multiple(searches, _KEYS_PER_KNOT=1))
            stack.enter_context(mock.patch.multiple(counts, _KEYS_PER_TOTAL=1))
        yield


@contextlib.contextmanager
def _forgetful_prover():
    """A new fact can change an expression's form, and hide an earlier proof. Here that is common."""
    lot, knows, proves = random.Random(0).random, ShapeEnv.knows, prover._proves

    def may_know(env, condition):
        recalls = env.facts.proofs.setdefault(("recalls", condition), lot() < 0.7)  # until the next fact
        return (recalls or condition.is_Atom) and knows(env, condition)

    with (
        mock.patch.object(ShapeEnv, "knows", may_know),
        mock.patch.object(prover, "_proves", lambda *question: lot() < 0.7 and proves(*question)),
    ):
        yield


def _traced(trial):
    """The graph of the first call, if it has one."""
    if not trial.calls or trial.calls[0][0] != 0:
        return None
    graphs, (_, example, want, _) = [], trial.calls[0]
    got = trial.traced.observe(lambda *args: graphs.append(st.trace(trial.traced.function, *args)), example)
    trial.require_no_change(0, got)
    if got.error and not (want.error or _is_fair(got.error, trial.case.body)):
        raise Fault(0, f"error: {got.error!r}, which the eager call does not raise", got.error)
    return graphs[0] if graphs else None


def _is_fair(error, body):
    """Whether a trace may raise this where the call does not.

    A graph leaves a handled error to the eager call, and `st.cond` traces the side that is not taken. A
    trace is also stricter than NumPy about read-only arrays that are given to `ufunc.at` or `nan_to_num`,
    and about `copyto(x, x)`.
    """
    words = ["except", "suppress", "st.cond", "st.fori_loop", "st.while_loop", "copyto"]
    words += [".at(", "nan_to_num"] if "read-only" in str(error) else []
    words += (
        ["max(", "any("] if "truth value" in str(error) else []
    )  # of an empty array, which NumPy 2.1 allows
    return isinstance(error, st.TraceError) or any(word in body for word in words)
