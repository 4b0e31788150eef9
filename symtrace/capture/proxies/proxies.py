"""What proxies have in common: how they turn into real objects, and how they add to the trace."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace import recorder
from symtrace.core.operands import ArrayProxy
from symtrace.core.table import apply
from symtrace.ir.op import Op
from symtrace.ir.trees import leaves, map_leaves
from symtrace.symbolic.scalars import Sym


class Proxy:
    """Stands for an object of `python_type`."""

    python_type: type
    has_count = False  # its iterator is a `Counted`

    def before_loop(self) -> None:
        """A loop over it is about to begin."""

    def as_python(self) -> Any:
        """A real object of that type, under whatever guards that takes."""
        raise NotImplementedError

    def as_array(self, dtype: Any = None, index: bool = False) -> Any:
        """A proxy for a new array of it, or None if that takes `as_python()` first."""
        return None

    def as_operand(self) -> Any:
        """How a node names it."""
        raise NotImplementedError

    def attribute(self, name: str) -> Any:
        return getattr(self.as_python(), name)


PROXIES = (ArrayProxy, Sym, Proxy)


def apparent_type(value: Any) -> type:
    """The type that the eager program would see."""
    if isinstance(value, ArrayProxy):
        return value.dtype.type if value._value.scalar else np.ndarray
    if isinstance(value, Proxy) or (isinstance(value, Sym) and not value.boxed):
        return value.python_type
    return type(value)


def is_symbolic(tree: Any) -> bool:
    return any(isinstance(leaf, PROXIES) for leaf in leaves(tree))


def as_python(value: Any) -> Any:
    return value.as_python() if isinstance(value, Proxy) else value


def forwarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """A special method that applies `function` to the real objects."""
    return lambda *args: function(*map(as_python, args))


def without_proxies(tree: Any) -> Any:
    def convert(leaf: Any) -> Any:
        real = as_python(leaf)
        return leaf if real is leaf else without_proxies(real)

    return map_leaves(convert, tree)


def as_array_like(value: Any, index: bool = False) -> Any:
    """`value` where NumPy would make an array of it, so that a list can keep a symbolic length."""
    if isinstance(value, Proxy):
        array = value.as_array(index=index)
        return without_proxies(value) if array is None else array
    return without_proxies(value) if isinstance(value, (list, tuple)) else value


def record(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """`apply` for a proxy's own methods, which have nothing to run on once the trace has ended."""
    recorder.active()
    return apply(op, *args, **kwargs)


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function as the traced code would."""
    return recorder.active().call(function, *args, **kwargs)
