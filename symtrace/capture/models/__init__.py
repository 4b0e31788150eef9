"""Builtins and library functions that would see through a proxy, written so that they cannot."""

from symtrace.capture.models import classes, copies, effects, headers, library, numbers, objects, reports  # noqa: F401
from symtrace.capture.models.table import MODELS, TEXT_MAKERS

__all__ = ["MODELS", "TEXT_MAKERS"]
