"""`print`, `np.errstate` and the making and seeding of random generators."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from symtrace.capture import kinds
from symtrace.capture.models.table import models
from symtrace.capture.proxies.generators import SymGenerator
from symtrace.capture.proxies.proxies import apparent_type, without_proxies
from symtrace.capture.semantics import formatting
from symtrace.capture.semantics.contexts import Errstate
from symtrace.capture.state.loading import State
from symtrace.capture.state.opaque import Opaque
from symtrace.core import effects
from symtrace.core.table import apply
from symtrace.ir.trees import leaves
from symtrace.recorder import refuse


@models(print)
def _print(state: State, *values: Any, file: Any = None, **options: Any) -> None:
    def printable(value: Any) -> Any:
        if state.is_users(type(value)) and not isinstance(value, (tuple, *kinds.CONTAINERS)):
            return formatting.text(state, str, (value,), {})
        value = formatting.shown(state, value)
        for leaf in leaves(value):
            formatting.check_printable(state, leaf)
        return str(value) if isinstance(value, BaseException) else value

    if file is not None:
        original = state.outside[id(file)].original if id(file) in state.outside else None
        if not isinstance(file, Opaque) and original is not sys.stdout and original is not sys.stderr:
            refuse(
                f"print writes to a {apparent_type(file).__qualname__}",
                "Print to a real file, or to sys.stdout.",
            )
        options["file"] = file
    export = state.tracer.export
    apply(effects.PRINT, *export(tuple(map(printable, values))), **export(options))


models(np.errstate)(Errstate)


def _new_generator(kind: type) -> Callable[..., Any]:
    def model(state: State, seed: Any = None) -> Any:
        if isinstance(seed, SymGenerator) and seed.python_type is kind is np.random.Generator:
            return seed
        return SymGenerator(
            kind, apply(effects.NEW_GENERATOR, kind is np.random.RandomState, without_proxies(seed))
        )

    return model


def _global_draw(name: str) -> Callable[..., Any]:
    generator = np.random.rand.__self__  # type: ignore[attr-defined]
    return lambda state, *args, **kwargs: state.adopt(generator).draw(name, *args, **kwargs)


models(np.random.default_rng)(_new_generator(np.random.Generator))
models(np.random.RandomState)(_new_generator(np.random.RandomState))
models(np.random.seed)(_global_draw("seed"))
models(np.random.sample, np.random.ranf)(_global_draw("random_sample"))
