"""The densities and quantiles of `scipy.stats`, as ops named like `scipy.stats.norm.pdf`."""

import importlib
from typing import Any

import numpy as np

from symtrace.core.effects import AN_OBJECT
from symtrace.core.operands import NoRule, spec_of
from symtrace.core.shaped import Operand, shaped_rule
from symtrace.core.shapes import Shape, broadcast
from symtrace.core.table import define, defined_once, method, verified
from symtrace.ir.op import Op, Prediction
from symtrace.ir.spec import Spec

MULTIVARIATE = "multivariate_normal"
_OF_ONE_VARIABLE = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
_LEFT_OUT = ("levy_stable", "poisson_binom")  # one has settings, and the other does not broadcast


def distribution_named(name: str) -> Any:
    """SciPy's own object of that name, if its methods are ops; or None."""
    stats = importlib.import_module("scipy.stats")
    found = vars(stats).get(name)
    is_known = isinstance(found, (stats.rv_continuous, stats.rv_discrete)) or name == MULTIVARIATE
    return found if is_known and name not in _LEFT_OUT else None


def methods_of(name: str) -> list[str]:
    """The pure ones. The multivariate `cdf` draws from a generator, as `rvs` does."""
    candidates = ("pdf", "logpdf") if name == MULTIVARIATE else _OF_ONE_VARIABLE
    return [candidate for candidate in candidates if hasattr(distribution_named(name), candidate)]


def _elementwise(*args: Operand, **kwargs: Any) -> Shape:
    return broadcast(*(array.shape for array in (*args, *map(spec_of, kwargs.values()))))[0]


def _at_points(x: Any = None, mean: Any = None, *_args: Any, **_kwargs: Any) -> Prediction:
    """One number for each point, with every size of 1 squeezed out."""
    if x is None or mean is None or spec_of(mean).ndim != 1 or spec_of(x).dtype.kind == "c":
        raise NoRule
    shape = spec_of(x).shape
    are_numbers = len(shape) == 1 and spec_of(mean).shape[0] == 1
    sizes = [size for size in (shape if are_numbers else shape[:-1]) if size != 1]
    return verified(Spec.of(sizes, np.dtype(float), scalar=not sizes))


@defined_once
def density_op(name: str, method_name: str) -> Op:
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(distribution, method_name)(*args, **kwargs)

    distribution = distribution_named(name)
    rule = _at_points if name == MULTIVARIATE else shaped_rule(call, _elementwise)
    return define(f"scipy.stats.{name}.{method_name}", call, rule)


@defined_once
def freezing_op(name: str) -> Op:
    """Makes the frozen distribution, which checks its parameters."""

    def freeze(*args: Any, **kwargs: Any) -> Any:
        return distribution(*args, **kwargs)

    distribution = distribution_named(name)
    return define(f"scipy.stats.{name}", freeze, lambda *_args, **_kwargs: AN_OBJECT, effect=True)


def _of_frozen_normal(method_name: str) -> Op:
    """It takes the mean too, which the object may share with an array that the graph writes."""
    call = method(method_name)
    return define(
        f"scipy.stats.multivariate_normal_frozen.{method_name}",
        lambda frozen, x, _mean: call(frozen, x),
        lambda _frozen, x, mean: _at_points(x, mean),
    )


OF_FROZEN_NORMAL = {name: _of_frozen_normal(name) for name in ("pdf", "logpdf")}
