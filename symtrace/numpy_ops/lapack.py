"""The routines of `scipy.linalg.blas` and `scipy.linalg.lapack`.

Many overwrite an argument unasked, so one that is not listed here counts as writing to all that it gets.
"""

import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.core.operands import NoRule, is_array
from symtrace.core.shaped import unless_empty
from symtrace.core.shapes import smaller
from symtrace.core.table import define, defined_once, verified
from symtrace.core.writes import overwritten, written_regardless
from symtrace.ir.op import Aliasing, Op, Prediction
from symtrace.ir.spec import Spec

MODULES = ("scipy.linalg.blas", "scipy.linalg.lapack")
_DTYPES = {"s": "float32", "d": "float64", "c": "complex64", "z": "complex128"}

Given = dict[str, Any]  # the arguments, by name
Rule = Callable[[Given, np.dtype[Any]], Any]


def routine_name(function: Any) -> str | None:
    """Its full name, if it is one of these routines."""
    if type(function).__name__ != "fortran":
        return None
    name = str(getattr(function, "__name__", "")).rpartition(" ")[2]
    homes = (module for module in MODULES if getattr(sys.modules.get(module), name, None) is function)
    return next((f"{module}.{name}" for module in homes), None)


def _shape(given: Given, name: str, *ranks: int) -> tuple[Any, ...]:
    """The wrappers also take other ranks and empty arrays, and reshape them in ways of their own."""
    array = given.get(name)
    if array is None or not is_array(array) or array.ndim not in ranks:
        raise NoRule
    unless_empty(*array.shape)
    return tuple(array.shape)


def _like(*results: Any) -> Rule:
    """A result is a Python type, or the name of the argument whose shape it has."""

    def rule(given: Given, dtype: np.dtype[Any]) -> Any:
        ranks = {"a": (2,), "c": (2,), "b": (1, 2), "x": (1,), "y": (1,)}
        specs = [Spec.of(_shape(given, r, *ranks[r]), dtype) if type(r) is str else r for r in results]
        return tuple(specs) if len(specs) > 1 else specs[0]

    return rule


def _factor(given: Given, name: str, flag: str) -> tuple[Any, ...]:
    shape = _shape(given, name, 2)
    return shape[::-1] if given.get(flag) else shape


def _gemm(given: Given, dtype: np.dtype[Any]) -> Spec:
    if given.get("c") is not None:
        return Spec.of(_shape(given, "c", 2), dtype)
    return Spec.of((_factor(given, "a", "trans_a")[0], _factor(given, "b", "trans_b")[1]), dtype)


def _gemv(given: Given, dtype: np.dtype[Any]) -> Spec:
    if given.get("y") is not None:
        return Spec.of(_shape(given, "y", 1), dtype)
    if "offy" in given or "incy" in given:
        raise NoRule
    return Spec.of(_factor(given, "a", "trans")[:1], dtype)


def _syrk(given: Given, dtype: np.dtype[Any]) -> Spec:
    if given.get("c") is not None:
        return Spec.of(_shape(given, "c", 2), dtype)
    return Spec.of(_factor(given, "a", "trans")[:1] * 2, dtype)


def _getrf(given: Given, dtype: np.dtype[Any]) -> tuple[Any, ...]:
    shape = _shape(given, "a", 2)
    return Spec.of(shape, dtype), Spec.of((smaller(*shape),), np.dtype(np.intc)), int


def _gesv(given: Given, dtype: np.dtype[Any]) -> tuple[Any, ...]:
    return *_getrf(given, dtype)[:2], Spec.of(_shape(given, "b", 1, 2), dtype), int


# By the name without its type's letter. These write only where a flag says so, apart from `_UPDATED`.
_RULES: dict[str, Rule] = {
    **dict.fromkeys(("dot", "nrm2", "asum"), _like(float)),
    **dict.fromkeys(("dotc", "dotu"), _like(complex)),
    **dict.fromkeys(("potrs", "trtrs", "getrs"), _like("b", int)),
    **dict.fromkeys(("potri", "trtri"), _like("c", int)),
    **dict.fromkeys(("scal", "trsv"), _like("x")),
    "axpy": _like("y"),
    "trsm": _like("b"),
    "potrf": _like("a", int),
    "posv": _like("a", "b", int),
    "gemm": _gemm,
    "gemv": _gemv,
    "syrk": _syrk,
    "getrf": _getrf,
    "gesv": _gesv,
}
_UPDATED = {"axpy": "y", "scal": "x"}


@defined_once
def routine_op(function: Any) -> Op:
    name = str(routine_name(function))
    short = name.rpartition(".")[2]
    dtype, stem = _DTYPES.get(short[0]), short[1:]
    # A wrapper has no signature, but its docstring starts with one: `c,info = dpotrf(a,[lower,clean])`.
    names = tuple(re.findall(r"\w+", function.__doc__.partition("(")[2].partition(")")[0]))
    rule, if_asked = _RULES.get(stem) if dtype else None, overwritten(names)

    def bound(args: tuple[Any, ...], kwargs: Given) -> Given:
        return dict(zip(names, args, strict=False)) | kwargs

    def infer(*args: Any, **kwargs: Any) -> Prediction:
        if rule is None:
            raise NoRule
        return verified(rule(bound(args, kwargs), np.dtype(dtype)))

    def writes(*args: Any, **kwargs: Any) -> list[Any]:
        if rule is None:
            return written_regardless([*args, *kwargs.values()])
        if stem in _UPDATED:
            return written_regardless([bound(args, kwargs).get(_UPDATED[stem])])
        return if_asked(*args, **kwargs)

    return define(name, function, infer, aliasing=Aliasing.UNKNOWN, writes=writes, sees_layout=True)
