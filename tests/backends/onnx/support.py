"""Exports a graph, runs the file in onnxruntime, and compares that with calling the function."""

import copy
import pathlib
import re
import sys
import tempfile

import numpy as np
import pytest

import symtrace as st
from symtrace.ir.trees import leaves
from tests.numpy_ops.harness import outcome

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


class RunFailed(Exception):
    pass


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def _as_tensor(value):
    return np.array(value, np.asarray(value).dtype.newbyteorder("="), order="C")


class Model:
    """Is called like the function. A name of an input is the Python that reads it."""

    def __init__(self, graph):
        self.graph = graph
        with tempfile.TemporaryDirectory() as folder:
            graph.to_onnx(path := pathlib.Path(folder) / "model.onnx")
            onnx.checker.check_model(path, full_check=True)
            self.proto, self.session = onnx.load(path), session_of(path)
        self.inputs = [item.name for item in self.proto.graph.input]
        self.outputs = [item.name for item in self.proto.graph.output]

    def names(self, args, state=()):
        return {**dict(state), **dict(zip(self.graph.inputs, self.graph._bind(args, {}), strict=True))}

    def run(self, feeds):
        try:
            made = self.session.run(None, {name: _as_tensor(value) for name, value in feeds.items()})
        except Exception as error:
            assert not re.search(r"running (Gather|Scatter)", str(error)), "not every runtime checks bounds"
            raise RunFailed(str(error)) from None
        return dict(zip(self.outputs, made, strict=True))

    def __call__(self, /, *args, **state):
        names = self.names(args, state)
        return self.run({name: eval(name, names) for name in self.inputs})

    def check(self, function, /, *args, tolerance=None, **state):
        """The function runs second, on the same arguments. An error of its own must fail the run."""
        try:
            got = self(*args, **state)
        except RunFailed as error:
            got = error
        result = outcome(function, *args)
        if isinstance(result, Exception) or isinstance(got, Exception):
            assert isinstance(result, Exception), got
            assert isinstance(got, Exception), f"NumPy raises {result!r}"
            return
        names = self.names(args, state) | {"result": result}
        numbers = [x for x in leaves(result) if isinstance(x, (np.ndarray, np.generic, int, float))]
        assert sum(name.startswith("result") for name in got) >= len(numbers)
        for name, made in got.items():
            if name != "passed":
                assert_close(made, np.asarray(eval(name.removesuffix(":new"), names)), tolerance, name)


class OpenVinoModel(Model):
    """The same, in a runtime that checks no bounds, and drops whatever it can."""

    def __init__(self, graph):
        # Or importing OpenVINO would report that to its makers. Without the module it uses a stub.
        assert sys.modules.setdefault("openvino_telemetry", None) is None
        core = pytest.importorskip("openvino").Core()
        super().__init__(graph)
        options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
        self.compiled = core.compile_model(core.read_model(self.proto.SerializeToString()), "CPU", options)

    def run(self, feeds):
        request = self.compiled.create_infer_request()
        try:
            # On one thread, `infer` loses every error.
            request.start_async({name: _as_tensor(value) for name, value in feeds.items()})
            request.wait()
        except RuntimeError as error:
            raise RunFailed(str(error)) from None
        return {name: request.get_tensor(name).data.copy() for name in self.outputs}


RUNTIMES = {"onnxruntime": Model, "openvino": OpenVinoModel}


def assert_close(got, want, tolerance=None, what=""):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), what
    if want.dtype.kind != "f":
        return np.testing.assert_array_equal(got, want, what)
    error = 32 * float(np.finfo(want.dtype).eps) if tolerance is None else tolerance
    return np.testing.assert_allclose(got, want, rtol=error, atol=error, err_msg=what)


def exported(function, *args):
    return Model(st.trace(function, *args))


def check(function, *calls, tolerance=None):
    """One model, traced at the first call, serves them all."""
    model = exported(function, *calls[0])
    for args in calls:
        model.check(function, *copy.deepcopy(args), tolerance=tolerance)
    return model


def check_anew(function, calls):
    """A call that fails the guards of a model must fail its run; then it gets a model of its own."""
    models = []
    for make in calls:
        fitting = None
        for model in models:
            failures = outcome(model.graph.failures, *make())
            if failures == []:
                fitting = model
            elif all(f.guard.expr is not None for f in failures):
                with pytest.raises(RunFailed, match=r"guard failed|invalid dimensions|IndexError"):
                    model(*make())
        if fitting is None:
            graph = outcome(st.trace, function, *make())
            if isinstance(graph, Exception):
                continue
            models.append(fitting := Model(graph))
        fitting.check(function, *make())
    return models
