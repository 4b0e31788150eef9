"""What `np.errstate`, the warning filters and `scipy.special.errstate` ask of floating-point errors."""

import contextvars
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symtrace.cpython import warning_filters

# `np.geterr` costs as much as a small kernel. NumPy keeps the modes in one immutable object, so it is
# enough to recognise that.
_modes = getattr(importlib.import_module("numpy._core.umath"), "_extobj_contextvar", None)
_current_modes: Callable[[], object] = object if _modes is None else _modes.get
_DEFAULT_MODES = contextvars.Context().run(_current_modes)


class Reporting(NamedTuple):
    errors: bool  # must be reported just as NumPy does it
    underflow: bool  # is among them
    beyond_warnings: bool  # `np.errstate` asks to raise, log or call back


class _Latest:
    """What was last worked out. Each attribute is replaced whole, so threads need no lock."""

    quiet_filters: list[Any] | None = None
    verdict: tuple[object, list[Any], Reporting] = None, [], Reporting(False, False, False)


def reporting() -> Reporting:
    modes, filters, verdict = _Latest.verdict
    if modes is not _current_modes() or filters != warning_filters():
        filters, chosen = list(warning_filters()), np.geterr()
        insists = _insists_on_warnings(filters)
        acts = any(mode not in ("ignore", "warn") for mode in chosen.values())
        verdict = Reporting(insists or acts, chosen["under"] != "ignore", acts)
        _Latest.verdict = _current_modes(), filters, verdict
    if not verdict.errors:
        _Latest.quiet_filters = filters
    return verdict


def must_report(refer: Callable[..., str]) -> str:
    """Code for `reporting().errors`, with no call of Python while nothing has changed."""
    same_modes = f"{refer(_current_modes, 'modes')}() is {refer(_DEFAULT_MODES, 'default')}"
    same_filters = f"{refer(warning_filters, 'filters')}() == {refer(_Latest, 'latest')}.quiet_filters"
    return f"not ({same_modes} and {same_filters}) and {refer(reporting)}().errors"


def _insists_on_warnings(filters: Sequence[Any]) -> bool:
    """Whether some RuntimeWarning would be raised, or shown every time."""
    for action, message, category, module, lineno in filters:
        if action in ("error", "always", "all") and issubclass(RuntimeWarning, category):
            return True
        if category in RuntimeWarning.__mro__ and not (message or module or lineno):
            break
    return False


def scipy_is_quiet() -> bool:
    modes = sys.modules["scipy.special"].geterr()
    return all(mode == "ignore" for error, mode in modes.items() if error != "memory")
