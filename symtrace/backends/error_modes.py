"""What `np.errstate` asks for around a call. Kernels cannot raise, log or call back."""

import contextvars
import importlib
from collections.abc import Callable

import numpy as np


def errors_are_quiet() -> bool:
    """Whether floating-point errors are at most warned of."""
    return all(mode in ("ignore", "warn") for mode in np.geterr().values())


# `np.geterr` costs as much as a small kernel. NumPy keeps the modes in one immutable object, so it is
# enough to recognise the default one.
_modes = getattr(importlib.import_module("numpy._core.umath"), "_extobj_contextvar", None)
current_modes: Callable[[], object] = object if _modes is None else _modes.get
DEFAULT_MODES = contextvars.Context().run(current_modes)
