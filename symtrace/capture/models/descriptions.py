"""NumPy's classes that only describe a dtype or walk through indices."""

from typing import Any

import numpy as np

from symtrace.capture.models.table import models
from symtrace.capture.proxies.proxies import without_proxies
from symtrace.capture.state.loading import State
from symtrace.core.operands import probe
from symtrace.ir.trees import map_leaves
from symtrace.symbolic.scalars import plain


def _describing(cls: type) -> None:
    @models(cls)
    def model(state: State, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = without_proxies((args, kwargs))
        if cls is np.dtype:  # a number there is a size or a flag, not an example of a type
            args, kwargs = map_leaves(plain, (args, kwargs))
        return probe(cls, *args, **kwargs)


for _class in (np.dtype, np.finfo, np.iinfo):
    _describing(_class)
models(np.ndindex)(lambda state, *shape: iter(list(np.ndindex(*map_leaves(plain, without_proxies(shape))))))


@models(np.ndenumerate)
def _ndenumerate(state: State, arr: Any) -> Any:
    array = state.tracer.call(np.asarray, arr)
    return ((place, array[place]) for place in np.ndindex(*map(plain, array.shape)))
