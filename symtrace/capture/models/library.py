"""Library callables that are pure, though they go through caches or compiled code.

They are some of `json` and `re`, and NumPy's classes that only describe a dtype or walk through indices.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.models.table import models
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.expansions import ask_about_dtypes
from symtrace.capture.proxies.iterators import over_indices
from symtrace.capture.proxies.proxies import without_proxies
from symtrace.capture.state.loading import State
from symtrace.ir.trees import leaves, map_leaves
from symtrace.recorder import refuse
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import as_index, plain


def _on_constants(function: Callable[..., Any]) -> None:
    @models(function)
    def model(state: State, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(plain, without_proxies((args, kwargs)))
        for leaf in leaves((args, kwargs)):
            if not kinds.is_constant(leaf) and not isinstance(leaf, re.RegexFlag):
                what = "an array" if isinstance(leaf, SymArray) else f"a {type(leaf).__qualname__}"
                refuse(
                    f"{function.__module__}.{function.__name__} is given {what}",
                    "Give it strings and Python numbers, or call it outside the traced function.",
                )
        return function(*args, **kwargs)


_SEARCHES = (re.match, re.fullmatch, re.search, re.findall, re.finditer)
_PURE: Any = (json.dumps, json.loads, re.compile, re.split, re.sub, re.subn, *_SEARCHES)
for _function in _PURE:
    _on_constants(_function)


def _describing(cls: type) -> None:
    @models(cls)
    def model(state: State, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = without_proxies((args, kwargs))
        if cls is np.dtype:  # a number there is a size or a flag, not an example of a type
            args, kwargs = map_leaves(plain, (args, kwargs))
        made = ask_about_dtypes(cls, args, kwargs)
        if getattr(made, "names", None):  # Those can be set, and every replay would give this one object.
            state.env.refuse_if_forward("traced code makes a structured dtype", "Make it outside.")
        return made


for _class in (np.dtype, np.finfo, np.iinfo):
    _describing(_class)


@models(np.ndindex)
def _ndindex(state: State, *shape: Any) -> Any:
    shape = without_proxies(shape)
    sizes = list(map(as_index, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape))
    if not all(require(size >= 0, "ndindex") for size in sizes):
        raise ValueError("negative dimensions are not allowed")
    return over_indices(sizes, lambda index: index)


@models(np.ndenumerate)
def _ndenumerate(state: State, arr: Any) -> Any:
    array = state.tracer.call(np.asarray, arr)
    return over_indices(array.shape, lambda index: (index, array[index]))
