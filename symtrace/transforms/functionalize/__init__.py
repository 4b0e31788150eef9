"""Turns writes into pure updates, for whatever cannot write in place: JAX, autograd, ONNX."""

from symtrace.transforms.functionalize.functional_ops import REACHED
from symtrace.transforms.functionalize.programs import Functional, functionalize

__all__ = ["REACHED", "Functional", "functionalize"]
