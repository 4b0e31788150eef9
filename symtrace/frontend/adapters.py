"""Functions of other libraries that are traced through an equivalent of ours, by module and name."""

from collections.abc import Callable
from typing import Any

ADAPTERS: dict[tuple[str, str], Callable[..., Any]] = {}
