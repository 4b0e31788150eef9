"""Holds a case to the promise: each replay is the eager call, or a guard failure that changed nothing."""

import ast
import collections
import contextlib
import dataclasses
import importlib.util
import pathlib
import re
import tempfile
import warnings
import weakref
import zlib
from unittest import mock

import numpy as np

import symtrace as st
from symtrace.backends.native import dispatch
from symtrace.backends.native.codegen import entry
from symtrace.backends.native.loops import work
from tests.fuzz.calls import values_of
from tests.fuzz.cases import words
from tests.fuzz.latitude import Latitude, without_marks
from tests.fuzz.outcomes import difference, observe
from tests.fuzz.props import SCOPE

BACKENDS = ("numpy", "array_api", "native")
# On NumPy's arrays, `array_api` makes NumPy's own calls. It takes tensors to reach its lowerings.
ON_TENSORS = ("array_api on tensors", "native on tensors") if importlib.util.find_spec("torch") else ()
ROUTES = (*BACKENDS, "file", "jit", *ON_TENSORS)
_LARGEST = 400_000
_NO_TENSOR = re.compile("reversed|unaligned|read-only|repeated|>f8|::-1")
_SIGNS = {"programs with kernels": "kernel_0(", "programs with compiled loops": "loop_0("}
_NO_ROOM = re.compile("array is too big|Maximum allowed")


@dataclasses.dataclass
class Fault(Exception):
    """`route` is a backend or a stage, and `call` the position of the call that showed it."""

    route: str
    call: int
    text: str
    error: BaseException | None = None  # what the replay raised

    def __str__(self):
        return f"{self.route}, call {self.call}: {self.text}"


class _TooLarge(BaseException):
    """The eager call has outgrown the fuzzer. No handler in a program catches this."""


def fault_in(case, tally=None, routes=None):
    """The first Fault, or None. `tally` counts what happened, and `routes` limits the search."""
    with warnings.catch_warnings(), _thresholds(case):
        warnings.simplefilter("ignore")
        try:
            _Check(case, collections.Counter() if tally is None else tally).run(routes)
        except Fault as fault:
            return fault
    return None


@contextlib.contextmanager
def _thresholds(case):
    with contextlib.ExitStack() as stack:
        if case.eager_to_thread:
            stack.enter_context(
                mock.patch.multiple(dispatch, LARGE=20, _compiled=weakref.WeakValueDictionary())
            )
            stack.enter_context(mock.patch.multiple(entry, LARGE=20, _THREADED_WORK=100))
            stack.enter_context(mock.patch.multiple(work, HEAVY_KERNEL=20, HEAVY_PRODUCT=20))
        yield


class _Module:
    """A program in a namespace of its own."""

    def __init__(self, case, source):
        self.case, self.names = case, {**SCOPE, "__name__": "program"}
        self.parameters, self.captured = case.parameters, case.captured
        self.draws = "np.random" in case.body
        exec(compile(source, "<program>", "exec"), self.names)
        self.function = self.names["f"]

    def prepare(self, call, with_state=True):
        """Sets the captured names, and gives the arguments."""
        values = values_of(call)
        self.names.update({name: values[name] for name in self.captured if with_state})
        return {name: values[name] for name in self.parameters}

    def state(self):
        return {name: self.names[name] for name in self.captured}

    def observe(self, function, call, with_state=True):
        return observe(
            function, self.prepare(call, with_state), self.state if with_state else dict, self.draws
        )


class _Check:
    def __init__(self, case, tally):
        self.case, self.tally = case, tally
        self.plain = _Module(case, _with_size_checks(case.source))
        self.traced = _Module(case, without_marks(case.source))
        self.expected, self.untouched = {}, {}
        for number, call in enumerate(case.calls):
            if expected := self.eagerly(call):
                self.expected[number] = expected

    def eagerly(self, call, with_state=True, latitude=None):
        """The outcome and the latitude, or None for a call that cannot be made or is too large."""
        latitude = latitude or Latitude()
        self.plain.names.update(latitude.marks(), _spend=_Budget())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                outcome = self.plain.observe(self.plain.function, call, with_state)
            except (_TooLarge, IndexError, ValueError):
                return None
        latitude.in_values |= any("in cast" in str(warning.message) for warning in caught)
        # A replay may never make the array that does not fit.
        is_too_large = isinstance(outcome.error, MemoryError) or _NO_ROOM.search(str(outcome.error))
        return None if is_too_large else (outcome, latitude)

    def run(self, routes):
        if 0 not in self.expected or (graph := self.trace()) is None:
            self.tally["programs that raise or are refused"] += 1
            return
        self.tally["programs traced"] += 1
        if routes is None:
            # These cost as much as all the rest, so each takes one program in six.
            lot = zlib.crc32(self.case.body.encode()) % 6
            routes = [*BACKENDS, "file", *["jit", *ON_TENSORS][lot : lot + 1]]
        for route in routes:
            try:
                if route in BACKENDS:
                    self.replay(graph, route)
                elif route in ON_TENSORS:
                    self.on_tensors(graph, route)
                elif route != "trace":
                    self.through_a_file(graph) if route == "file" else self.through_jit()
            except Fault:
                raise
            except Exception as error:
                raise Fault(route, 0, f"crash: {error!r}", error) from None

    def trace(self):
        graphs, example = [], self.case.calls[0]
        got = self.traced.observe(lambda *args: graphs.append(st.trace(self.traced.function, *args)), example)
        self.require_no_change("trace", 0, got)
        is_explained = self.expected[0][0].error or _may_err_in_tracing(self.case, got.error)
        if got.error and not isinstance(got.error, st.TraceError) and not is_explained:
            raise Fault("trace", 0, f"error: {got.error!r}, which the eager call does not raise", got.error)
        return graphs[0] if graphs else None

    def require_no_change(self, route, number, got, with_state=True):
        if (number, with_state) not in self.untouched:
            call = self.case.calls[number]
            self.untouched[number, with_state] = self.traced.observe(lambda *args: None, call, with_state)
        untouched = self.untouched[number, with_state]
        untouched.seen["error"] = got.seen["error"]
        if found := difference(got, untouched):
            raise Fault(route, number, f"left a change behind, in {found}")

    def replay(self, graph, backend):
        replay = graph.compile(backend)
        for what, sign in _SIGNS.items() if backend == "native" else ():
            self.tally[what] += sign in replay.source
        for number, (want, latitude) in self.expected.items():
            call = self.case.calls[number]
            got = self.traced.observe(replay, call)
            is_rejected = isinstance(got.error, st.GuardError)
            if is_rejected:
                self.require_no_change(backend, number, got)
                self.tally["guard failures"] += 1
            else:
                self.compare(backend, number, got, want, latitude if backend == "native" else None)
            if backend == "numpy" and is_rejected != bool(
                graph.failures(*self.traced.prepare(call).values())
            ):
                raise Fault(backend, number, f".failures disagrees with the replay's {got.error!r}")

    def compare(self, route, number, got, want, latitude, ignoring=()):
        if latitude and latitude.in_values:
            self.tally["replays with latitude, not compared"] += 1
        elif found := difference(got, want, latitude, ignoring):
            raise Fault(route, number, found, got.error)
        else:
            self.tally["replays that raised alike" if want.error else "replays that returned alike"] += 1

    def on_tensors(self, graph, route):
        """Types and the sharing of results are the library's affair, and it may refuse an op."""
        import torch

        replay = graph.compile(route.split()[0])

        def on_tensors(*args):
            tensors = {id(arg): torch.from_numpy(arg) for arg in args if isinstance(arg, np.ndarray)}
            return replay(*(tensors.get(id(arg), arg) for arg in args))

        for number, (want, latitude) in self.expected.items():
            call = self.case.calls[number]
            if _NO_TENSOR.search(str(call)):
                continue
            got = self.traced.observe(on_tensors, call)
            if isinstance(got.error, st.GuardError):
                self.require_no_change(route, number, got)
            elif not isinstance(got.error, st.SymtraceError):
                loose = Latitude(latitude.in_values, in_zero_signs=True, in_last_bits="array_api" in route)
                ignoring = ["type of", "memory:"]
                if want.error and "array_api" in route:  # stores come last, and an update is whole or absent
                    ignoring += ["state", *self.traced.captured, *["argument"] * (".put(" in self.case.body)]
                self.compare(route, number, got, want, loose, ignoring)

    def through_a_file(self, graph):
        """A loaded graph has its own state, which starts as the example's and goes on from call to call."""
        self.traced.prepare(self.case.calls[0])
        self.plain.prepare(self.case.calls[0])
        with tempfile.TemporaryDirectory() as folder:
            try:
                graph.save(path := pathlib.Path(folder, "graph"))
            except (st.FormatError, st.TraceError):
                self.tally["graphs that a file cannot hold"] += 1
                return
            loaded = st.load(path)
        has_state = bool(self.traced.captured)
        if any(words(self.case.calls[0][name]) & {"a", "b", "c"} for name in self.traced.captured):
            return  # the state overlaps an argument of the example, which a file does not hold
        backend = "native" if len(self.case.body) % 4 == 0 else "numpy"
        replay, latitude = loaded.compile(backend), Latitude()
        for number in self.expected:
            call = self.case.calls[number]
            got = self.traced.observe(replay, call, with_state=False)
            if isinstance(got.error, st.GuardError):
                self.require_no_change("file", number, got, with_state=False)
                self.tally["guard failures"] += 1
                continue
            expected = self.eagerly(call, False, latitude) if has_state else self.expected[number]
            if expected is None:
                return
            allowed = expected[1] if backend == "native" else None
            # A constant that is returned is copied, so the caller cannot change it.
            self.compare("file", number, got, expected[0], allowed, ignoring=["memory: result"] * has_state)

    def through_jit(self):
        jitted = st.jit(self.traced.function, backend="numpy")
        for number, (want, _) in self.expected.items():
            got = self.traced.observe(jitted, self.case.calls[number])
            if not (isinstance(got.error, st.GuardError) and "st.check" in self.case.body):
                self.compare("jit", number, got, want, None)


def _may_err_in_tracing(case, error):
    """A graph leaves a handled error to the eager call, and `st.cond` traces the side that is not taken.

    NumPy lets `ufunc.at` write to a read-only array, and checks nothing in `copyto(x, x)`. A trace does.
    """
    words = "except", "suppress", "st.cond", "st.fori_loop", "st.while_loop", "copyto"
    return any(word in case.body for word in words) or (".at(" in case.body and "read-only" in str(error))


class _Budget:
    def __init__(self):
        self.statements = 3000

    def __call__(self, names):
        self.statements -= 1
        for value in names.values():
            if isinstance(value, np.ndarray | list) and _size(value) > _LARGEST:
                raise _TooLarge
            if (type(value) is int and value.bit_length() > 1000) or self.statements < 0:
                raise _TooLarge


def _size(value):
    return len(value) if isinstance(value, list) else max(value.size, *value.shape, 0)


def _with_size_checks(source):
    """After each statement, since a loop that doubles an array or squares an int would never end."""
    tree = ast.parse(source)
    check = ast.parse("_spend(locals())").body[0]
    for node in list(ast.walk(tree)):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(suite := getattr(node, field, None), list) and node is not tree:
                suite[:] = [part for statement in suite for part in (statement, check)]
    return tree
