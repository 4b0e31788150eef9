"""SymArray: what traced code holds in place of an ndarray or a NumPy scalar."""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from symtrace import recorder
from symtrace.capture.proxies.array_parts import Flags, Flat, as_key, change_header
from symtrace.capture.proxies.devices import in_numpy
from symtrace.capture.proxies.iterators import Counted, pinned_count
from symtrace.capture.proxies.operators import attach_operators, binary
from symtrace.capture.proxies.proxies import Proxy, apparent_type, call, record, without_proxies
from symtrace.capture.proxies.sequences import LIST_DTYPES, ArrayList
from symtrace.capture.proxies.text import make_text
from symtrace.core.operands import ArrayProxy, is_array, probe
from symtrace.core.shapes import equal, impossible, product
from symtrace.core.table import OPS, method
from symtrace.ir.checks import same_dtype
from symtrace.ir.spec import shape_text
from symtrace.numpy_ops import conversions
from symtrace.numpy_ops.general import method_op
from symtrace.numpy_ops.headers import SET_SHAPE
from symtrace.symbolic.scalars import Sym, plain, to_complex, to_float, to_int

# Methods that mean the function of the same name, with the array as its first argument.
_FUNCTIONS = (
    "all any argmax argmin argpartition argsort cumprod cumsum diagonal dot max mean min nonzero prod "
    "put ravel repeat round searchsorted squeeze std sum swapaxes take trace var"
)
# A function may take others that its method lacks.
_SHARED_KEYWORDS = {"axis", "dtype", "out", "keepdims", "ddof"}
_TRUTH_TESTS: dict[str, np.ufunc] = {"all": np.logical_and, "any": np.logical_or}
_unbound = functools.cache(method)
_OWN_METHODS = "sort partition view"


class SymArray(ArrayProxy):
    """Every use becomes a node, or a guard where Python itself needs a value."""

    __slots__ = ("_as_int", "_converted", "_iterators")
    _as_int: Callable[[], Any]  # set where `int(self)` is a formula of sizes, as for `np.prod(x.shape)`
    _converted: "SymArray"  # set on the caller's own arrays: what `np.asarray` gives, whatever their library
    _iterators: "weakref.WeakSet[Counted]"  # set once it is iterated

    @property
    def size(self) -> Any:
        return product(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return call(np.matrix_transpose, self)

    @property
    def real(self) -> Any:
        return record(conversions.REAL, self) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> Any:
        return record(conversions.IMAG, self)

    @property
    def strides(self) -> Any:
        return record(conversions.STRIDES, self)

    @property
    def flags(self) -> Flags:
        return Flags(self)

    @property
    def flat(self) -> Flat:
        return Flat(self)

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        may_stay = not args and kwargs.keys() == {"copy"} and not kwargs["copy"]
        unchanged = may_stay and same_dtype(np.dtype(dtype), self.dtype)
        return self if unchanged else record(OPS["astype"], self, dtype, *args, **kwargs)

    def copy(self, *args: Any, **kwargs: Any) -> Any:
        return record(OPS["copy:method"], self, *args, **kwargs)

    def flatten(self, *args: Any, **kwargs: Any) -> Any:
        return record(OPS["flatten"], self, *args, **kwargs)

    def fill(self, value: Any, /) -> None:
        record(OPS["fill"], self, value)

    def setflags(self, write: Any = None, align: Any = None, uic: Any = None) -> None:
        if align is not None or uic is not None:
            recorder.refuse("setflags is given align= or uic=", "Set those outside the traced function.")
        if write is not None:
            self.flags["W"] = write

    def set_shape(self, shape: Any) -> None:
        call(change_header, SET_SHAPE, self, shape)

    def become(self, other: "SymArray") -> None:
        """Stand for the same array as `other` does, after its shape or flags were set."""
        if getattr(self, "_iterators", None) and other._value.shape != self._value.shape:
            recorder.refuse("an array's shape is set while it is iterated", "Iterate over a view of it.")
        self._value, self._shape = other._value, other._shape
        for name in ("_as_int", "_converted"):
            if hasattr(self, name):
                delattr(self, name)

    def reshape(self, first: Any, /, *rest: Any, **kwargs: Any) -> Any:
        return call(np.reshape, self, (first, *rest) if rest else first, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def clip(self, min: Any = None, max: Any = None, *args: Any, **kwargs: Any) -> Any:
        return call(np.clip, self, min, max, *args, **kwargs)

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return call(np.compress, condition, self, *args, **kwargs)

    def choose(self, first: Any, /, *rest: Any, **kwargs: Any) -> Any:
        return call(np.choose, self, (first, *rest) if rest else first, **kwargs)

    def conjugate(self, out: Any = None, /) -> Any:
        if out is not None:
            return call(np.conjugate, self, out) if self.dtype.kind == "c" else _copied_to(out, self)
        return call(np.conjugate, self) if self.dtype.kind == "c" else self

    conj = conjugate

    def to_device(self, device: Any, /, *, stream: Any = None) -> "SymArray":
        probe(np.ndarray.to_device, self, in_numpy(device), stream=stream)
        return self

    def item(self, *where: Any) -> Any:
        if where := where[0] if len(where) == 1 and isinstance(where[0], tuple) else where:
            if not all(map(_is_a_position, where)):
                raise TypeError("an integer is required")
            if len(where) not in (1, self.ndim):
                raise ValueError("incorrect number of indices for array")
            return (call(np.ravel, self)[where[0]] if len(where) == 1 else self[where]).item()
        known = recorder.active().constant_value(self)
        if known is not None:
            return known.item()
        if hasattr(self, "_as_int") and self.dtype.kind == "i":
            return self._as_int()
        return record(OPS["item"], self)

    def tolist(self) -> Any:
        known = recorder.active().constant_value(self)
        if known is not None:
            return known.tolist()
        if self.ndim == 1 and isinstance(self.shape[0], Sym):
            wide = next(
                (d for d in LIST_DTYPES.values() if d.kind == self.dtype.kind.replace("u", "i")), None
            )
            if wide is not None and np.can_cast(self.dtype, wide):
                return ArrayList(self.astype(wide))
        return [row.tolist() for row in self] if self.ndim else self.item()

    def is_integer(self) -> Any:
        return self.dtype.kind in "iu" or self.item().is_integer()

    # The symbolic forms of `len`, `bool`, `int`, `float`, `complex` and `operator.index`.

    def length(self) -> Any:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def symbolic_truth(self) -> Any:
        if not all(equal(size, 1) for size in self.shape):
            problem = "the truth value of an array is ambiguous (use .any() or .all()) when its shape is"
            raise impossible(problem, self.shape)
        return self.item() if self.dtype.kind == "b" else self.item() != 0

    def symbolic_number(self, kind: type) -> Any:
        probe(kind, self)
        if kind is int and hasattr(self, "_as_int"):
            return self._as_int()
        drops_imag = kind is not complex and self.dtype.kind == "c"  # The cast warns of it, as NumPy does.
        number = (self.astype(np.finfo(self.dtype).dtype) if drops_imag else self).item()
        return {int: to_int, float: to_float, complex: to_complex}[kind](number)

    def symbolic_index(self) -> Any:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return self.item()

    # The exits, where Python itself reads a value.

    def __len__(self) -> int:
        return pinned_count(self.length(), "len()")

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return self._rows(0, self.shape[0], 1)

    def __reversed__(self) -> Iterator[Any]:
        return self._rows(self.length() - 1, -1, -1)

    def _rows(self, start: Any, stop: Any, step: int) -> Counted:
        if not hasattr(self, "_iterators"):
            self._iterators = weakref.WeakSet()
        self._iterators.add(rows := Counted(start, stop, step, self.__getitem__))
        return rows

    def __bool__(self) -> bool:
        return bool(self.symbolic_truth())

    def __int__(self) -> int:
        return int(self.symbolic_number(int))

    def __float__(self) -> float:
        return float(self.symbolic_number(float))

    def __complex__(self) -> complex:
        return complex(self.symbolic_number(complex))

    def __index__(self) -> int:
        return int(plain(self.symbolic_index()))

    def __hash__(self) -> int:
        if is_array(self):
            raise TypeError("unhashable type: 'numpy.ndarray'")
        recorder.active().compare_items(self, self.dtype.type(math.nan) if self.dtype.kind in "fc" else self)
        return hash(self.item())

    def __round__(self, digits: Any = None) -> Any:
        probe(round, self)
        return round(self.item()) if digits is None else call(np.round, self, digits)

    def __contains__(self, value: Any) -> bool:
        if not is_array(self):
            raise TypeError(f"argument of type 'numpy.{self.dtype.type.__name__}' is not iterable")
        return bool(call(np.any, self == value))

    def __repr__(self) -> str:
        if recorder.current.get() is not self._recorder:
            return f"<traced {self.dtype} array of shape {shape_text(self.shape)}>"
        return str(make_text(repr, (self,), {}))

    def __str__(self) -> str:
        return (
            repr(self) if recorder.current.get() is not self._recorder else str(make_text(str, (self,), {}))
        )

    def __format__(self, spec: str) -> str:
        return str(make_text(format, (self, spec), {})) if spec else str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        recorder.active()
        recorder.refuse(
            "an array's contents are handed to code that symtrace cannot follow",
            "Make that call an operation with st.custom_op.",
        )

    def __deepcopy__(self, _memo: object = None) -> Any:
        return self.copy("K")

    __copy__ = __deepcopy__

    def __getitem__(self, key: Any) -> Any:
        return record(OPS["getitem"], self, as_key(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        if not is_array(self):
            raise TypeError(f"'numpy.{self.dtype.type.__name__}' object does not support item assignment")
        array = value.as_array(self.dtype) if isinstance(value, Proxy) else None
        record(OPS["setitem"], self, as_key(key), without_proxies(value) if array is None else array)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # A NumPy scalar that is compared with this arrives as a 0-d array.
        inputs = tuple(x[()] if type(x) is np.ndarray and not x.ndim else x for x in inputs)
        if ufunc is np.equal and len(inputs) == 2:
            recorder.active().compare_items(*inputs)
        return call(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """NumPy itself, whose functions a trace records."""
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    def attribute(self, name: str) -> Any:
        """`getattr` as traced code sees it: only what the real object has."""
        kind = apparent_type(self)
        if not hasattr(kind, name):
            raise AttributeError(f"'numpy.{kind.__name__}' object has no attribute {name!r}")
        if name == "__class__":
            return kind
        if not hasattr(SymArray, name):
            recorder.refuse(f"an array's .{name} cannot be traced", "Use it outside the traced function.")
        return getattr(self, name)


def _copied_to(out: Any, array: SymArray) -> Any:
    call(np.copyto, out, array)
    return out


def _is_a_position(value: Any) -> bool:
    """Unlike a subscript, `item` takes no mask, slice or array of indices."""
    kind = apparent_type(value)
    return hasattr(kind, "__index__") and kind not in (bool, np.bool_) and not getattr(value, "ndim", 0)


def _as_function(name: str) -> Callable[..., Any]:
    def as_function(self: SymArray, *args: Any, **kwargs: Any) -> Any:
        if name in _TRUTH_TESTS and (len(args) > 1 or "dtype" in kwargs):
            return _truth_test(_TRUTH_TESTS[name], self, *args, **kwargs)
        if kwargs.keys() - _SHARED_KEYWORDS:
            with contextlib.suppress(ValueError, IndexError):  # only a TypeError is not the miniatures' fault
                probe(_unbound(name), self, *without_proxies(args), **without_proxies(kwargs))
        return call(getattr(np, name), self, *args, **kwargs)

    return as_function


def _truth_test(
    ufunc: np.ufunc,
    a: SymArray,
    /,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    """`a.all` and `a.any` take a dtype ahead of `out`, and their functions take none."""
    dtype = bool if dtype is None else dtype
    return call(ufunc.reduce, a, axis, dtype, out=out, keepdims=keepdims, where=where)


def _as_method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: record(method_op(name), self, *without_proxies(args), **kwargs)


def _rounding(function: Callable[[Any], Any]) -> Callable[[SymArray], Any]:
    def rounded(self: SymArray) -> Any:
        probe(function, self)
        exact = hasattr(apparent_type(self), f"__{function.__name__}__")
        return function(self.item() if exact else self.symbolic_number(float))

    return rounded


def _equals(self: SymArray, other: Any) -> Any:
    recorder.active().compare_items(self, other)
    return binary("eq", self, other)


attach_operators(SymArray)
SymArray.__eq__ = _equals  # type: ignore[method-assign, assignment]
for _name in _FUNCTIONS.split():
    setattr(SymArray, _name, _as_function(_name))
for _name in _OWN_METHODS.split():
    setattr(SymArray, _name, _as_method(_name))
for _function in (math.floor, math.ceil, math.trunc):
    setattr(SymArray, f"__{_function.__name__}__", _rounding(_function))
