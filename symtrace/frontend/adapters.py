"""Functions of other libraries that are traced through an equivalent of ours, by module and name."""

from collections.abc import Callable
from typing import Any

from symtrace.frontend import patterns

ADAPTERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("einops.einops", "rearrange"): patterns.rearrange,
    ("einops.einops", "reduce"): patterns.reduce,
    ("einops.einops", "repeat"): patterns.repeat,
}
