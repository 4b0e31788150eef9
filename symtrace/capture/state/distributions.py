"""Proxies for the distributions of `scipy.stats`, frozen or not. Only their densities can be used."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from symtrace import recorder
from symtrace.capture.proxies.proxies import as_python, without_proxies
from symtrace.capture.state.opaque import USES, Opaque
from symtrace.core.operands import probe
from symtrace.core.table import apply
from symtrace.ir import checks
from symtrace.ir.paths import Path
from symtrace.numpy_ops.densities import (
    MULTIVARIATE,
    OF_FROZEN_NORMAL,
    density_op,
    distribution_named,
    freezing_op,
    methods_of,
)

if TYPE_CHECKING:
    from symtrace.capture.state.loading import State

_FROZEN = ("rv_continuous_frozen", "rv_discrete_frozen")
_SETTINGS = ("a", "b", "badvalue", "xtol", "inc")  # with its class, these make a distribution what it is


class _Proxy(Opaque):
    name: str

    def attribute(self, name: str) -> Any:
        return partial(self.evaluate, name) if name in methods_of(self.name) else self._refuse(f".{name}")

    def evaluate(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _refuse(self, what: str) -> NoReturn:
        recorder.refuse(
            f"{what} of scipy.stats.{self.name} cannot be traced",
            f"Only {', '.join(methods_of(self.name))} can. Draw from NumPy's generators, "
            "and do the rest outside the traced function.",
        )


class Distribution(_Proxy):
    """One of SciPy's own, such as `norm`."""

    def __init__(self, original: Any, path: Path, name: str) -> None:
        super().__init__(original, path)
        self.name = name

    def evaluate(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return apply(density_op(self.name, method), *without_proxies(args), **without_proxies(kwargs))

    def __call__(self, *args: Any, **kwargs: Any) -> "Frozen":
        given, named = without_proxies((args, kwargs))
        if self.name == MULTIVARIATE:
            handle = apply(freezing_op(self.name), *given, **named)
            mean = given[0] if given else named.get("mean")
            return FrozenNormal(type(probe(self.original)), handle, _as_vector(mean))
        # Making the object takes far longer than a density does, so it is left out unless it computes.
        if type(self.original)._get_support.__module__ != "scipy.stats._distn_infrastructure":
            apply(freezing_op(self.name), *given, **named)
        example = probe(self.original, *[1] * len(args), **dict.fromkeys(kwargs, 1))
        return Frozen(type(example), self.name, args, kwargs)


def _as_vector(mean: Any) -> Any:
    """A list may change later, though the object has made its own array of it."""
    return mean if mean is None else recorder.active().call(np.asarray, mean)


class Frozen(_Proxy):
    """It holds its parameters as they were given, and hands them on at each call."""

    def __init__(self, kind: type, name: str, args: Any, kwargs: Any) -> None:
        self.python_type, self.name, self._args, self._kwargs = kind, name, args, kwargs

    def evaluate(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs:
            self._refuse(f"this form of call to .{method}")
        return self._evaluate_at(method, without_proxies(args[0]))

    def _evaluate_at(self, method: str, x: Any) -> Any:
        args, kwargs = without_proxies((tuple(self._args), as_python(self._kwargs)))
        return apply(density_op(self.name, method), x, *args, **kwargs)

    def as_operand(self) -> Path:
        return self.path if hasattr(self, "path") else self._refuse("keeping a new frozen form")

    def as_python(self, *_: Any, **__: Any) -> NoReturn:
        self._refuse("this use of a frozen form")


for _name in USES:
    setattr(Frozen, _name, Frozen.as_python)


class FrozenNormal(Frozen):
    """It has factored its covariance, so nodes use the object itself."""

    def __init__(self, kind: type, handle: Any, mean: Any) -> None:
        super().__init__(kind, MULTIVARIATE, (), {})
        self._handle, self._mean = handle, mean

    def _evaluate_at(self, method: str, x: Any) -> Any:
        if self._mean is None:
            self._refuse("a frozen form with no mean")
        return apply(OF_FROZEN_NORMAL[method], self._handle, x, self._mean)


def load_distribution(state: "State", value: Any, path: Path) -> Opaque | None:
    """What stands for `value`, whose type is guarded, if it is a distribution whose densities are ops."""
    kind = type(value)
    if not kind.__module__.startswith("scipy.stats.") or "scipy.stats" not in sys.modules:
        return None

    def part(name: str) -> Any:
        return state.load(getattr(value, name), path.attribute(name))

    name = MULTIVARIATE if kind.__name__ == f"{MULTIVARIATE}_gen" else getattr(value, "name", None)
    if type(name) is str and distribution_named(name) is value:
        state.guard(checks.is_object(path, value, f"{path} is scipy.stats.{name}"))
        return Distribution(value, path, name)
    frozen: Frozen
    if kind.__name__ == f"{MULTIVARIATE}_frozen" and type(value.cov_object).__name__ == "CovViaPSD":
        # The other kinds of covariance may view an array that the graph writes.
        state.guard(checks.type_is(path.attribute("cov_object"), type(value.cov_object)))
        frozen = FrozenNormal(kind, path, part("mean"))
    elif kind.__name__ in _FROZEN and _is_standard(state, value.dist, path.attribute("dist")):
        frozen = Frozen(kind, value.dist.name, part("args"), part("kwds"))
    else:
        return None
    frozen.original, frozen.path = value, path
    return frozen


def _is_standard(state: "State", copy: Any, path: Path) -> bool:
    """Whether a frozen distribution's own `copy` is like SciPy's of that name. If so, that is guarded."""
    standard = distribution_named(copy.name)
    settings = {name: vars(standard)[name] for name in _SETTINGS if hasattr(standard, name)}
    if type(copy) is not type(standard) or not checks.same_constant(
        [getattr(copy, name) for name in settings], [*settings.values()]
    ):
        return False
    state.guard(checks.type_is(path, type(copy)))
    for name, setting in settings.items():
        state.guard(checks.equals(path.attribute(name), setting))
    return True
