"""What pure compiled functions do with their arguments: call them, iterate them or only keep them."""

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.proxies import apparent_type, as_python, is_symbolic, without_proxies
from symtrace.capture.proxies.sequences import LazyList, countable
from symtrace.capture.semantics import coercions, protocols
from symtrace.capture.state.dicts import OutsideDict
from symtrace.capture.state.loading import State
from symtrace.ir.trees import map_leaves
from symtrace.recorder import refuse
from symtrace.symbolic.scalars import plain

Args = tuple[Any, ...]
Keywords = dict[str, Any]


def _each(names: str, value: Any = None) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


# Where they take a function to call, by position or keyword.
_CALLBACKS = {
    **_each("map filter reduce cmp_to_key starmap takewhile dropwhile filterfalse defaultdict", (0,)),
    **_each("sorted sort bisect_left bisect_right insort_left insort_right", ("key",)),
    "accumulate": (1, "func"),
    "groupby": (1, "key"),
}
# Which of their positional arguments they iterate.
_ITERATED = {
    **_each("zip chain product zip_longest compress", slice(None)),
    **_each("map filter starmap takewhile dropwhile filterfalse", slice(1, None)),
    **_each("iter tuple set frozenset enumerate sorted any all extend join deque fromkeys", slice(1)),
    **_each("islice accumulate groupby pairwise cycle batched from_iterable", slice(1)),
    **_each("permutations combinations combinations_with_replacement", slice(1)),
    "reduce": slice(1, 2),
}
_FILL = _each("extend extendleft update")
_TAKE_A_MAPPING = _each("dict OrderedDict update")
# These keep an argument without looking at it, so that a lazy list can stay one.
_ONLY_KEEP = _each("append appendleft insert setdefault get pop partial SimpleNamespace __init__")
_ALSO_PYTHON_NUMBERS = (np.float64, np.complex128)
ONLY_READ = _each("get keys values items index count copy zip enumerate sorted tuple")


def _is_vector_of_numbers(value: Any) -> bool:
    return isinstance(value, SymArray) and value.ndim == 1 and value.dtype.kind in "biufc"


def prepared(state: State, name: str, receiver: Any, args: Args, kwargs: Keywords) -> tuple[Args, Keywords]:
    """The arguments of a compiled function, such that the user's code in them is still followed."""
    callbacks = _CALLBACKS.get(name, ())
    if name == "iter" and len(args) == 2:
        return (functools.partial(state.tracer.call, args[0]), args[1]), kwargs
    iterated = range(len(args))[_ITERATED.get(name, slice(0))]

    def prepare(arg: Any, place: int | str) -> Any:
        if isinstance(receiver, re.Pattern) and callable(arg):
            return lambda match: as_python(state.tracer.call(arg, match))
        if place in callbacks and callable(arg):
            return functools.partial(state.tracer.call, arg)
        if name in _TAKE_A_MAPPING and place == 0 and not isinstance(receiver, set):
            arg = protocols.mapping(state, arg)
        if name in ("zip", "enumerate", "reversed"):
            arg = countable(arg)
            if isinstance(arg, LazyList) and arg.has_count:
                return arg
        if name in ("any", "all") and place == 0 and _is_vector_of_numbers(arg):
            return [getattr(arg, name)()]  # one branch on data, for any length
        if place in iterated:
            arg = coercions.iterable(state, arg)
        if name in _FILL and isinstance(arg, Iterator):
            return coercions.stored_as_they_come(state, receiver, arg)
        if name == "join":
            return list(arg)
        if isinstance(receiver, (np.generic, *kinds.VALUE_CLASSES)):
            return map_leaves(plain, arg)
        if isinstance(receiver, (int, float, complex)) and name in kinds.BINARY_METHODS:
            return plain(
                arg.item() if apparent_type(arg) in _ALSO_PYTHON_NUMBERS and is_symbolic(arg) else arg
            )
        if name == "throw" and isinstance(arg, type) and state.is_users(arg):
            refuse(f"a generator is thrown the class {arg.__qualname__}", "Throw an instance of it.")
        if name == "throw":
            return as_python(arg)
        if name in ("startswith", "endswith"):
            return without_proxies(arg)
        is_kept = name in _ONLY_KEEP or (name in _TAKE_A_MAPPING and place != 0)
        return arg.as_python() if isinstance(arg, (LazyList, OutsideDict)) and not is_kept else arg

    return tuple(map(prepare, args, range(len(args)))), {
        key: prepare(arg, key) for key, arg in kwargs.items()
    }
