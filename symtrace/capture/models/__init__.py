"""Builtins and library functions that would see through a proxy, written so that they cannot."""

from symtrace.capture.models import (  # noqa: F401
    classes,
    copies,
    descriptions,
    effects,
    headers,
    library,
    numbers,
    objects,
    reports,
)
from symtrace.capture.models.table import MODELS, TEXT_MAKERS

__all__ = ["MODELS", "TEXT_MAKERS"]
