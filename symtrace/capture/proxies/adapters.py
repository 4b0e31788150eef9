"""Functions of other libraries that are traced through an equivalent of ours, by module and name."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symtrace.capture.proxies import patterns
from symtrace.capture.proxies.proxies import call, without_proxies
from symtrace.core.operands import miniature, untraced
from symtrace.ir.trees import map_leaves

_LIBRARIES = ("numpy", "cupy", "torch", "ndonnx", "dask", "jax", "mparray", "pydata_sparse", "dpnp", "lazy")
_COMPAT_QUESTIONS = {
    "array_api_compat.common._helpers": [
        *("array_namespace", "device", "is_array_api_obj"),
        *(f"is_{library}_array" for library in _LIBRARIES),
    ],
    "array_api_compat.common._aliases": ["_unique_kwargs"],
}


def _on_miniatures(module: str, name: str) -> Callable[..., Any]:
    """For a question that a miniature answers as well as the array would."""

    def ask(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(miniature, without_proxies((args, kwargs)))
        with untraced():
            answer = getattr(sys.modules[module], name)(*args, **kwargs)
        return answer.copy() if type(answer) is list else answer  # SciPy keeps its own in a cache

    return ask


def _get_xp(xp: Any) -> Callable[..., Any]:
    """The original also rewrites the function's signature, through `inspect`."""
    return lambda function: partial(function, xp=xp)


ADAPTERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("einops.einops", "rearrange"): patterns.rearrange,
    ("einops.einops", "reduce"): patterns.reduce,
    ("einops.einops", "repeat"): patterns.repeat,
    ("einops.einops", "einsum"): patterns.einsum,
    ("scipy.linalg.blas", "get_blas_funcs"): _on_miniatures("scipy.linalg.blas", "get_blas_funcs"),
    ("scipy.linalg.blas", "get_lapack_funcs"): _on_miniatures("scipy.linalg.lapack", "get_lapack_funcs"),
    ("array_api_compat._internal", "get_xp"): _get_xp,
    ("array_api_compat.numpy.linalg", "solve"): lambda x1, x2, /: call(np.linalg.solve, x1, x2),
}
for _module, _names in _COMPAT_QUESTIONS.items():
    ADAPTERS |= {(_module, name): _on_miniatures(_module, name) for name in _names}
