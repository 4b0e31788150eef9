"""Turns writes into pure updates, for whatever cannot write in place: JAX, autograd, ONNX."""

from symtrace.passes.purity.programs import Purified, purify
from symtrace.passes.purity.twins import REACHED

__all__ = ["REACHED", "Purified", "purify"]
