"""Operations of `symtrace.ops` that are no composition of NumPy's."""

import math
from typing import Any

import numpy as np

from symtrace.core.arrays import Array
from symtrace.core.builder import Builder
from symtrace.core.decompositions import decomposes
from symtrace.core.operands import spec_of
from symtrace.core.table import core
from symtrace.ir.op import Raises
from symtrace.ir.spec import Spec
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import as_index
from symtrace.threads.uninterruptible import imported


def _check_arguments(dtype: np.dtype[Any], p: Any) -> None:
    if dtype.kind != "f":
        raise TypeError(f"mvlgamma takes a floating-point array, not one of {dtype}")
    if not require(as_index(p) >= 1):
        raise ValueError("mvlgamma needs p >= 1")


def _mvlgamma(x: Any, p: Any) -> Any:
    gammaln = imported("scipy.special").gammaln
    x = np.asarray(x)
    _check_arguments(x.dtype, p)
    if not (x > (p - 1) / 2).all():
        raise ValueError(f"mvlgamma with p={p} needs every element above (p - 1) / 2 = {(p - 1) / 2}")
    terms = gammaln(x.astype(np.float64)[..., None] - np.arange(p) / 2)
    return (terms.sum(axis=-1) + p * (p - 1) / 4 * math.log(math.pi)).astype(x.dtype)


@core(_mvlgamma, name="mvlgamma", raises=Raises.BY_DATA)
def mvlgamma(x: Any, p: Any) -> Spec:
    x = spec_of(x)
    _check_arguments(x.dtype, p)
    return Spec.of(x.shape, x.dtype, scalar=not x.ndim)


@decomposes("mvlgamma")
def _mvlgamma_of(b: Builder, x: Array, p: Any) -> Array:
    gammaln = imported("scipy.special").gammaln
    x, p = x.astype(b.widest(x.dtype)), as_index(p)
    x = b.check(x, x * 2 > p - 1, ValueError, "mvlgamma needs every element above (p - 1) / 2")
    terms = b.map(gammaln, x.expand(-1) - b.iota(p).astype(x.dtype) / 2)
    return terms.sum([-1]) + b.array(p * (p - 1), x.dtype) * (math.log(math.pi) / 4)
