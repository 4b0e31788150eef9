"""Repeats the NumPy calls that other code makes through `st.jit`, on copies of their arguments."""

import ast
import collections
import operator
import re
import threading
import types
import warnings
from unittest import mock

import numpy as np

import symtrace as st
from symtrace.backends.native import small_calls
from symtrace.ir.trees import map_leaves
from tests.fuzz.latitude import Latitude
from tests.fuzz.outcomes import LEFT_TO_CUPY, difference, observe

_MOST_BYTES, _MOST_ITEMS, _MOST_GRAPHS = 1 << 18, 100, 6
_NAMESPACES = (np, np.linalg, np.fft, np.emath, np.polynomial.polynomial, np.polynomial.chebyshev)
# They act on the process or on files, or their result is memory that nothing wrote.
_NOT_REPEATED = re.compile(
    r"(set|get)(err|bufsize|_print)|printoptions|save|load|file|genfrom|empty|dump|info|show_"
)
# NumPy leaves open the order of ties and of partitions, and the signs of factors.
_OPEN_VALUES = re.compile(r"argsort|(arg)?partition|svd|qr|eig|eigh|eigvals|unique_values")
_FUNCTIONS = {
    id(function)
    for namespace in _NAMESPACES
    for name in namespace.__all__
    if callable(function := getattr(namespace, name))
    and not _NOT_REPEATED.search(name)
    and (not isinstance(function, type) or issubclass(function, np.number | np.bool))
}
_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor",
}  # fmt: skip
_PLAIN = (bool, int, float, complex, str, bytes, slice, range, types.NoneType, types.EllipsisType)


class Rewriter(ast.NodeTransformer):
    """Sends a module's calls, arithmetic and subscripts through a `Repeater` named `_repeater`."""

    def visit_Call(self, node):
        self.generic_visit(node)
        node.func = self._call("watch", node, node.func)  # `super()` and `locals()` stay in their frame
        return node

    def visit_BinOp(self, node):
        self.generic_visit(node)
        return self._call("operate", node, ast.Constant(_OPERATORS[type(node.op)]), node.left, node.right)

    def visit_Subscript(self, node):
        self.generic_visit(node)
        node.value = self._call("index", node, node.value)
        return node

    def _call(self, name, node, *args):
        method = ast.Attribute(ast.Name("_repeater", ast.Load()), name, ast.Load())
        return ast.copy_location(ast.Call(method, [ast.Constant(node.lineno), *args], []), node)


class _NotCopied(Exception):
    pass


def _usual(dtype):
    """NumPy's own instance. For another that equals it, `asarray` may give its argument or a view of it."""
    return np.dtype(dtype.char) if dtype.kind in "biufc" and dtype.isnative and not dtype.metadata else dtype


def _copied(value, copies):
    """A copy with the same strides, alignment and sharing of memory."""
    kind = type(value)
    if kind in (tuple, list) and len(value) <= _MOST_ITEMS:
        return kind(_copied(item, copies) for item in value)
    if kind is dict:
        return {key: _copied(item, copies) for key, item in value.items()}
    if isinstance(value, np.dtype):
        return _usual(value)
    if kind in _PLAIN or isinstance(value, type | np.number | np.bool | np.datetime64 | np.ufunc):
        return value
    if kind is not np.ndarray or value.dtype.hasobject or value.nbytes > _MOST_BYTES:
        raise _NotCopied
    if id(value) not in copies:
        root = value.base if type(value.base) is np.ndarray else value
        if not root.flags.forc or root.dtype.hasobject or root.nbytes > _MOST_BYTES:
            raise _NotCopied
        memory = copies.setdefault(("memory", id(root)), np.frombuffer(root.tobytes("A"), "u1").copy())
        try:
            copy = np.ndarray(
                value.shape, _usual(value.dtype), memory, value.ctypes.data - root.ctypes.data, value.strides
            )
        except (ValueError, TypeError):
            raise _NotCopied from None
        copy.flags.writeable = not value.__array_interface__["data"][1]
        copies[id(value)] = copy
    return copies[id(value)]


def _calling(function):
    if isinstance(function, str):
        return lambda args, kwargs: getattr(args[0], function)(*args[1:], **kwargs)
    return lambda args, kwargs: function(*args, **kwargs)


def _on_tensors(call):
    """On NumPy's arrays, `array_api` makes NumPy's own calls."""
    import torch

    def tensor_of(leaf):
        if type(leaf) is not np.ndarray:
            return leaf
        if leaf.dtype.char not in "?bBhilefdFD" or not (leaf.flags.behaved and leaf.dtype.isnative):
            raise _NotCopied
        if any(stride <= 0 or stride % leaf.itemsize for stride in leaf.strides):
            raise _NotCopied
        return torch.from_numpy(leaf)

    return lambda *arguments: call(*map_leaves(tensor_of, arguments))


class _Indexed:
    def __init__(self, repeater, line, array):
        self.repeater, self.line, self.array = repeater, line, array

    def __getitem__(self, key):
        self.repeater.repeat(self.line, operator.getitem, (self.array, key), {})
        return self.array[key]

    def __setitem__(self, key, value):
        self.repeater.repeat(self.line, operator.setitem, (self.array, key, value), {})
        self.array[key] = value

    def __delitem__(self, key):
        del self.array[key]


class Repeater:
    """Compares up to `per_line` calls of each function on each line. A function's calls share its graphs."""

    def __init__(self, path, backend, per_line, tally, report):
        self.path, self.backend, self.per_line, self.tally, self.report = (
            path,
            backend,
            per_line,
            tally,
            report,
        )
        self.counts, self.jitted = collections.Counter(), {}

    def watch(self, line, function):
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if type(owner) is np.ndarray and not _NOT_REPEATED.search(name) and name != "resize":
            repeated, first = name, (owner,)
        elif id(function) in _FUNCTIONS or isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
            repeated, first = function, ()
        else:
            return function

        def watched(*args, **kwargs):
            self.repeat(line, repeated, first + args, kwargs)
            return function(*args, **kwargs)

        return watched

    def operate(self, line, name, left, right):
        function = getattr(operator, name)
        if any(isinstance(operand, np.ndarray | np.generic) for operand in (left, right)):
            self.repeat(line, function, (left, right), {})
        return function(left, right)

    def index(self, line, value):
        return _Indexed(self, line, value) if type(value) is np.ndarray else value

    def repeat(self, line, function, args, kwargs):
        self.counts[line, function] += 1
        count = self.counts[line, function]
        # The first, second, fourth and so on, since a loop's later turns have other dtypes and shapes.
        if count & (count - 1) or count.bit_length() > self.per_line:
            return
        if threading.current_thread() is not threading.main_thread():
            return
        if "where" in kwargs and kwargs.get("out") is None:  # The rest of the result is not written.
            return
        with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn"):
            warnings.simplefilter("default")
            try:
                found = self._compare(function, args, kwargs, caught)
            except _NotCopied:
                self.tally["not copied"] += 1
                return
        if found:
            name = getattr(function, "__name__", function)
            with np.printoptions(threshold=20, legacy=False):
                self.report(f"{self.path}:{line}: {name} of {args!r:.400} {kwargs!r:.200}\n    {found:.600}")

    def _compare(self, function, args, kwargs, caught):
        def outcome(call):
            return observe(call, _copied({"args": args, "kwargs": kwargs}, {}), dict, draws=False)

        want = outcome(_calling(function))
        is_open = any("in cast" in str(warning.message) for warning in caught)
        if is_open or difference(outcome(_calling(function)), want) or isinstance(want.error, MemoryError):
            self.tally["open in NumPy"] += 1
            return None
        if function not in self.jitted or len(self.jitted[function].graphs) >= _MOST_GRAPHS:
            self.jitted[function] = st.jit(_calling(function), backend=self.backend, fallback=False)
        if self.backend in ("cuda", "array_api"):
            call = self.jitted[function]
            got = outcome(call if self.backend == "cuda" else _on_tensors(call))
            return self._compare_in_another_library(
                getattr(function, "__name__", function), kwargs, got, want
            )
        with mock.patch.object(small_calls, "CALLS_TO_WAIT", 0):
            got = outcome(self.jitted[function])
            is_refused = isinstance(got.error, st.TraceError)
            if is_refused:
                got = outcome(st.jit(_calling(function), backend=self.backend))
        self.tally["left to Python" if is_refused else "traced"] += 1
        latitude = None if self.backend == "numpy" else Latitude(in_zero_signs=True, in_last_bits=True)
        return difference(got, want, latitude)

    def _compare_in_another_library(self, name, kwargs, got, want):
        if isinstance(got.error, st.SymtraceError | _NotCopied):
            self.tally["not copied" if isinstance(got.error, _NotCopied) else "refused"] += 1
            return None
        self.tally["traced"] += 1
        ignoring = [*LEFT_TO_CUPY] if self.backend == "cuda" else ["type of", "memory:"]
        if _OPEN_VALUES.fullmatch(name) or kwargs.get("overwrite_input") or kwargs.get("mode") == "empty":
            ignoring += "result", "argument", "the base"
        latitude = Latitude(in_zero_signs=True, in_last_bits=True, in_small_elements=True)
        return difference(got, want, latitude, ignoring)
