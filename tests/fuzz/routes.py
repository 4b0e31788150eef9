"""The ways from a graph to a result. Each takes a `Trial` and its graph, and may raise a `Fault`."""

import dataclasses
import functools
import importlib.util
import itertools
import pathlib
import re
import tempfile
import warnings
from unittest import mock

import numpy as np

import symtrace as st
from symtrace.backends.selection import compile_program
from symtrace.ir.program import walk
from symtrace.jitting.parts import payoff
from symtrace.transforms.functionalize import functionalize
from symtrace.transforms.reinplace import reinplace
from tests.fuzz.cases import words
from tests.fuzz.latitude import Latitude
from tests.fuzz.outcomes import LEFT_TO_CUPY, Outcome
from tests.fuzz.transformed import through_grad, through_vmap
from tests.fuzz.trials import Fault

_MOST_CALLS = 3  # each may take several traces
_SIGNS = {"programs with kernels": "kernel_0(", "programs with compiled loops": "loop_0("}
_NO_TENSOR = re.compile("reversed|unaligned|read-only|repeated|>f8|::-1")
_OWN_EXTREMES = re.compile(r"%|//|mod|\dj|complex|c16")  # see docs/libraries.md
_NO_MODEL = re.compile(r"layout|extreme|>f8|\d{12}|1e300")


def on_a_backend(backend, trial, graph):
    replay, is_native = graph.compile(backend), backend == "native"
    trial.tally.update(what for what, sign in _SIGNS.items() if is_native and sign in replay.source)
    for number, call, want, latitude in trial.calls:
        got = trial.traced.observe(replay, call)
        if not (is_rejected := trial.is_rejected(number, got)):
            trial.require_same(number, got, want, latitude if is_native else None)
        if backend == "numpy" and is_rejected != bool(_failures(trial, graph, number)):
            raise Fault(number, f".failures disagrees with the replay's {got.error!r}")


def _failures(trial, graph, number):
    found = []
    got = trial.traced.observe(lambda *args: found.extend(graph.failures(*args)), trial.case.calls[number])
    if got.error:
        raise got.error
    trial.require_no_change(number, got)
    return found


def through_a_file(trial, graph):
    """A loaded graph has its own state, which starts as the example's and goes on from call to call."""
    example, captured = trial.case.calls[0], trial.traced.captured
    trial.traced.prepare(example)
    trial.eager.prepare(example)
    with tempfile.TemporaryDirectory() as folder:
        try:
            graph.save(path := pathlib.Path(folder, "graph"))
        except (st.FormatError, st.TraceError):
            trial.tally["graphs that a file cannot hold"] += 1
            return
        loaded = st.load(path)
    if any(words(example[name]) & {"a", "b", "c"} for name in captured):
        return  # the state overlaps an argument of the example, which a file does not hold
    is_native = len(trial.case.body) % 4 == 0
    replay, so_far = loaded.compile("native" if is_native else "numpy"), Latitude()
    # A constant that is returned is copied, so that the caller cannot change it.
    ignoring = ["memory: result"] if captured else []
    for number, call, *expected in trial.calls:
        got = trial.traced.observe(replay, call, with_state=False)
        if trial.is_rejected(number, got, with_state=False):
            continue
        if captured and not (expected := trial.eager.run(call, False, so_far)):
            return
        trial.require_same(number, got, expected[0], expected[1] if is_native else None, ignoring)


def through_pure_form(trial, graph):
    """Functionalized, and put back in place. That keeps neither the state after an error nor layouts."""
    try:
        program = reinplace(pure := functionalize(graph._program))
    except st.TraceError:
        return
    writable = {
        g.condition.operands[0] for g in program.guards if getattr(g.condition, "kind", "") == "is_writable"
    }
    if not writable.issuperset(program.inputs[value] for value in pure.finals):
        return  # `copyto(where=False)` takes a read-only array, and `reinplace` does not.
    is_native = len(trial.case.body) % 4 == 0
    replay = compile_program(program, "native" if is_native else "numpy").function
    for number, call, want, latitude in (
        () if pure.contiguous or not graph._program.written_buffers() else trial.calls
    ):
        got = trial.traced.observe(replay, call)
        if not want.error and not _failures(trial, graph, number):
            trial.tally["replays put back in place"] += 1
            trial.require_same(number, got, want, latitude if is_native else None, ["memory"])


def through_jit(trial, _graph):
    """Every part is compiled at once. The first call is made again, once the others have taught it more."""
    lot = len(trial.case.body) % 16
    is_stateful = "adder()" in trial.case.body  # Its loops are new to machine code above all.
    is_native, fallback = lot % (4 if is_stateful else 16) == 0, lot > 2 or not lot
    jitted = st.jit(trial.traced.function, backend="native" if is_native else "numpy", fallback=fallback)
    with mock.patch.object(payoff, "COMPILATION", 0), mock.patch.object(payoff.Payoff, "is_possible", True):
        for number, call, want, latitude in trial.calls[:_MOST_CALLS] + trial.calls[:1]:
            got = trial.traced.observe(jitted, call)
            if isinstance(got.error, st.TraceError) and not fallback:
                trial.require_no_change(number, got)
            elif not (isinstance(got.error, st.GuardError) and "st.check" in trial.case.body):
                trial.require_same(number, got, want, latitude if is_native else None)
    trial.tally["programs that ran in parts"] += "for the part" in str(jitted.explain())
    loops = (node for graph in jitted.graphs for node in walk(graph._program.nodes) if node.op.repeats)
    trial.tally["programs with effects in a loop's region"] += any(n.op.effect for n in walk(loops))


def with_warnings_that_count(trial, graph):
    """As errors they stop a replay where they stop the call. If always shown, they are the same ones."""
    for backend, action in itertools.product(("numpy", "native"), ("error", "always")):
        replay = graph.compile(backend)
        for number, call, _, latitude in trial.calls:
            got, want = (_under_filter(action, trial, f, call) for f in (replay, trial.traced.function))
            if got.seen["error"] != "GuardError":
                trial.tally["calls that warn"] += bool(want.seen["warnings"])
                trial.require_same(number, got, want, latitude if backend == "native" else None)


def _under_filter(action, trial, function, call):
    caught = []

    def filtered(*args):
        nonlocal caught
        with warnings.catch_warnings(record=True, action="ignore") as caught:
            warnings.simplefilter(action, RuntimeWarning)
            return function(*args)

    outcome = trial.traced.observe(filtered, call)
    outcome.seen["warnings"] = [str(warning.message) for warning in caught]
    return outcome


def on_tensors(backend, trial, graph):
    """Types and the sharing of results are the library's affair, and it may refuse an op."""
    import torch

    replay, is_own = graph.compile(backend), backend == "array_api"

    def with_tensors(*args):
        tensors = {id(arg): torch.from_numpy(arg) for arg in args if isinstance(arg, np.ndarray)}
        return replay(*(tensors.get(id(arg), arg) for arg in args))

    for number, call, want, latitude in trial.calls:
        if " is " in trial.case.body and trial.traced.captured:
            continue  # A tensor is not the array that the state holds.
        if _NO_TENSOR.search(str(call)) or (is_own and latitude.in_other_libraries):
            continue
        if is_own and "extreme" in str(call) and _OWN_EXTREMES.search(trial.case.body + str(call)):
            continue
        got = trial.traced.observe(with_tensors, call)
        if trial.is_rejected(number, got) or isinstance(got.error, st.SymtraceError):
            continue
        ignoring = ["type of", "memory:"]
        if want.error and is_own:  # stores come last, and an update is whole or absent
            ignoring += ["state", *trial.traced.captured, *["argument"] * (".put(" in trial.case.body)]
        loose = dataclasses.replace(latitude, in_zero_signs=True, in_last_bits=is_own)
        trial.require_same(number, got, want, loose, ignoring)


def on_a_gpu(trial, graph, takes_tensors=False):
    """CuPy's calls have their own layouts and last bits, and may be refused. Custom ops get its arrays."""
    if "by_op" in trial.case.body or (takes_tensors and trial.traced.captured):
        return
    replay = functools.partial(_with_cuda_tensors if takes_tensors else _on_a_visit, graph)
    ignoring = ["type of", "memory:"] if takes_tensors else LEFT_TO_CUPY
    for number, call, want, latitude in trial.calls:
        if takes_tensors and (_NO_TENSOR.search(str(call)) or _has_overlaps(call)):
            continue
        got = trial.traced.observe(replay, call)
        if isinstance(got.error, st.SymtraceError) and not isinstance(got.error, st.GuardError):
            trial.tally["calls that a GPU refuses"] += 1
        elif not (trial.is_rejected(number, got) or latitude.in_other_libraries):
            loose = dataclasses.replace(latitude, in_zero_signs=True, in_last_bits=True)
            is_cut_short = bool(want.error) and ".put(" in trial.case.body  # On a GPU it is whole or absent.
            trial.require_same(
                number, got, want, loose, [*ignoring, *["argument", "the base"] * is_cut_short]
            )


def _on_a_visit(graph, *args):
    return graph.compile("cuda")(*args)


def _with_cuda_tensors(graph, *args):
    import torch

    tensors = {id(arg): (arg, torch.from_numpy(arg).cuda()) for arg in args if isinstance(arg, np.ndarray)}
    try:
        return graph(*(tensors.get(id(arg), (arg, arg))[1] for arg in args))
    finally:
        for array, tensor in tensors.values():
            array[...] = tensor.cpu().numpy()


def _has_overlaps(call):
    return any(words(text) & set(call) for text in call.values())


def through_onnx(trial, graph):
    """A model takes C-ordered arrays that do not overlap, and ints of 64 bits. Any error fails its run."""
    from tests.backends.onnx.support import Model, RunFailed

    def is_plain(call):
        return not _NO_MODEL.search(str(call)) and not _has_overlaps(call)

    if trial.traced.captured or not is_plain(trial.case.calls[0]):
        return
    try:
        model = Model(graph)
    except st.TraceError:
        trial.tally["graphs that ONNX cannot hold"] += 1
        return
    for number, call, want, latitude in trial.calls:
        args = trial.traced.prepare(call).values()
        failures = graph.failures(*args)
        if latitude.in_other_libraries:
            continue
        if not is_plain(call) or any(failure.guard.kind == "input" for failure in failures):
            continue
        try:
            outputs = model(*args)
        except RunFailed as error:
            if failures or want.error or latitude.in_values or "int64" in str(error):
                continue
            raise Fault(number, f"the run failed: {error}") from None
        if (failures or want.error) and not latitude.in_values:
            raise Fault(number, f"the run passed, despite {failures or want.error!r}")
        labels = {name: re.sub(r"(.*):new", r"argument \1", name) for name in outputs}
        got = {label: outputs[name] for name, label in labels.items() if label in want.seen}
        sides = got, {label: np.asarray(want.seen[label]) for label in got}
        loose = dataclasses.replace(latitude, in_zero_signs=True, in_last_bits=True)
        trial.require_same(number, *(Outcome({"error": None, **side}, None) for side in sides), loose)


def _if_installed(module, routes):
    return routes if importlib.util.find_spec(module) else {}


ALWAYS = {name: functools.partial(on_a_backend, name) for name in ("numpy", "array_api", "native")}
ALWAYS["file"] = through_a_file
# On NumPy's arrays, `array_api` makes NumPy's own calls. It takes tensors to reach its lowerings.
SOMETIMES = {"jit": through_jit} | _if_installed(
    "torch", {f"{name} on tensors": functools.partial(on_tensors, name) for name in ("array_api", "native")}
)
OFTEN = {"warnings": with_warnings_that_count, "pure form": through_pure_form}
TRANSFORMED = {"grad": through_grad, "vmap": through_vmap}
ROUTES = ALWAYS | SOMETIMES | OFTEN | TRANSFORMED | _if_installed("onnxruntime", {"onnx": through_onnx})
ON_A_GPU = {"cuda": on_a_gpu, "cuda on tensors": functools.partial(on_a_gpu, takes_tensors=True)}
