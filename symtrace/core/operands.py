"""What output rules are handed, and how they ask NumPy for dtypes instead of restating its rules."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, reduce
from numbers import Number
from typing import Any

import numpy as np

from symtrace import recorder
from symtrace.core.shapes import same_shape
from symtrace.cpython import warning_filters
from symtrace.ir.program import Value
from symtrace.ir.spec import Spec, dtype_key
from symtrace.ir.trees import leaves, map_leaves
from symtrace.symbolic.checking import fits_int64
from symtrace.symbolic.expressions import NUMBER_TYPES, is_constant, value_of
from symtrace.symbolic.scalars import Sym, SymInt

NOT_GIVEN = vars(np)["_NoValue"]


class ArrayProxy:
    """An array or NumPy scalar during a trace. Its sizes are ints and SymInts."""

    __slots__ = ("__weakref__", "_recorder", "_shape", "_value")

    def __init__(self, value: Value, shape: tuple[Any, ...], owner: recorder.Recorder) -> None:
        self._value, self._shape, self._recorder = value, shape, owner

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)


class RunTimeSize:
    """In a rule's result, a size that only running the op can tell. One object is one size."""


class NoRule(Exception):
    """Raised inside an output rule that meets a case it does not cover. The op then runs to find out."""


def is_array(value: object) -> bool:
    """A proxy for an ndarray, not for a NumPy scalar."""
    return isinstance(value, ArrayProxy) and not value._value.scalar


def needs_objects(value: Any) -> bool:
    """Whether this argument may make NumPy compute on Python objects, whose types follow their values."""
    if isinstance(value, (type, np.dtype, str)):
        return bool(value in (object, np.object_, "O", "object"))
    if type(value) is int:
        return not -(2**63) <= value < 2**64
    return isinstance(value, Number) and not isinstance(value, (int, float, complex, np.generic, Sym))


def spec_of(value: Any) -> Any:
    """The `.shape`, `.ndim` and `.dtype` of `np.asarray(value)`."""
    if isinstance(value, ArrayProxy):
        return value
    if isinstance(value, SymInt) and not fits_int64(value):
        raise NoRule
    if isinstance(value, Sym):
        return Spec.of((), np.dtype(value.python_type))
    if not any(isinstance(leaf, (ArrayProxy, Sym)) for leaf in leaves(value)):
        array = np.asarray(value)
        return Spec.of(array.shape, array.dtype)
    items = [spec_of(item) for item in value]
    for item in items[1:]:
        if not same_shape(items[0].shape, item.shape):
            raise ValueError(
                "setting an array element with a sequence. The requested array is inhomogeneous."
            )
    # Promotion is not associative, and `np.array` takes the elements in order.
    dtype = reduce(np.promote_types, (spec_of(leaf).dtype for leaf in leaves(value)))
    return Spec.of((len(items), *items[0].shape), dtype)


@dataclass(frozen=True)
class Miniature:
    """Among a probe's arguments, an array with `extent` equal elements along each axis."""

    dtype: np.dtype[Any]
    ndim: int
    scalar: bool
    extent: int
    fill: float

    @classmethod
    def of(cls, value: Any, extent: int = 1, fill: float = 1) -> "Miniature":
        found = spec_of(value)
        return cls(
            found.dtype, found.ndim, isinstance(value, ArrayProxy) and value._value.scalar, extent, fill
        )

    def build(self) -> Any:
        array = np.full((self.extent,) * self.ndim, self.fill, self.dtype)
        return array[()] if self.scalar else array


def shrunk(value: Any) -> Any:
    """For a probe: a list that NumPy would make an array of, cut down to match the miniatures."""
    return Miniature.of(value) if isinstance(value, (list, tuple, range)) else value


def pinned(read: Callable[[Any], Any], option: Any) -> Any:
    """For a probe: an axis or a flag in its own type, with the value that `read` guards it to have."""
    if isinstance(option, ArrayProxy) and not option.ndim:
        return Miniature.of(option, fill=read(option))
    return option.python_type(read(option)) if isinstance(option, Sym) else option


def miniature(value: Any, size: int = 1) -> Any:
    """A tiny real value of the same type, dtype and rank, or the pinned value of a number."""
    if isinstance(value, (ArrayProxy, Miniature)):
        return (value if isinstance(value, Miniature) else Miniature.of(value, size)).build()
    if isinstance(value, Sym):
        expr = value.expr if value.env is None else value.env.simplify(value.expr)
        return value_of(expr) if is_constant(expr) else value.python_type(1)
    return value


def _filter_for_one_thread(action: str) -> tuple[ContextVar[bool], tuple[Any, ...]]:
    """A switch, and a filter that matches while it is on. `warnings.catch_warnings` acts on all threads."""
    switch = ContextVar(f"symtrace_{action}", default=False)
    # `switch.get()`, with no Python code in which a thread could be paused while the filters shift under it.
    check = {"__subclasscheck__": staticmethod(partial(next, iter(switch.get, None)))}
    category = type("Switched", (type,), check)("SwitchedWarning", (Warning,), {})
    return switch, (action, None, category, None, 0)


_FILTERS = {action: _filter_for_one_thread(action) for action in ("ignore", "error")}


@contextmanager
def untraced(on_warning: str = "ignore") -> Iterator[None]:
    """Run real NumPy on the side: nothing is recorded, and no warning is shown."""
    switch, mute = _FILTERS[on_warning]
    tracing, muting = recorder.current.set(None), switch.set(True)
    filters = warning_filters()
    quiet = np.errstate(all="ignore")
    quiet.__enter__()
    try:
        filters.insert(0, mute)
        yield
    finally:
        with suppress(ValueError):  # what ran may have reset them
            filters.remove(mute)
        with suppress(ValueError):  # after Ctrl-C, this may run when the trace's context is gone
            quiet.__exit__(None, None, None)
            switch.reset(muting)
            recorder.current.reset(tracing)


_probes: dict[Any, Any] = {}
_MAX_PROBES = 1024


def probe(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What `function` returns for miniatures of the arguments. It raises what NumPy raises for them."""
    key = function, _fingerprint(args), _fingerprint(kwargs) if kwargs else None
    try:
        return _probes[key]
    except KeyError:
        hashable = True
    except TypeError:
        hashable = False
    args, kwargs = map_leaves(miniature, (args, kwargs))
    with untraced():
        result = function(*args, **kwargs)
    if hashable:
        if len(_probes) >= _MAX_PROBES:
            _probes.clear()
        _probes[key] = result
    return result


def _fingerprint(value: Any) -> Any:
    if isinstance(value, ArrayProxy):
        return dtype_key(value._value.dtype), len(value._shape), value._value.scalar
    if isinstance(value, type) and isinstance(dtype := vars(value).get("dtype"), np.dtype):
        return value, dtype_key(dtype)
    if isinstance(value, (tuple, list)):
        return type(value), *map(_fingerprint, value)
    if isinstance(value, slice):
        return slice, *map(_fingerprint, (value.start, value.stop, value.step))
    if isinstance(value, dict):
        return dict, *value, *map(_fingerprint, value.values())
    if isinstance(value, Miniature):
        return value, dtype_key(value.dtype)
    value = miniature(value)
    return dtype_key(value) if isinstance(value, np.dtype) else (type(value), value)


def with_shapes(example: Any, shapes: Sequence[Sequence[Any]]) -> Any:
    """Specs with the structure, types and dtypes of `example`, a probe's result, and these shapes.

    A Python scalar in the example stands as its type, and takes no shape. Any other object would be a
    value computed from miniatures, so it raises NoRule.
    """
    remaining = iter(shapes)

    def spec(leaf: Any) -> Any:
        if type(leaf) in NUMBER_TYPES:
            return type(leaf)
        shape = next(remaining, None) if isinstance(leaf, (np.ndarray, np.generic)) else None
        if shape is None or len(shape) != leaf.ndim:
            raise NoRule
        return Spec.of(shape, leaf.dtype, isinstance(leaf, np.generic))

    return map_leaves(spec, example)
