"""Arguments that hold Specs, in a form that guards can be tried on."""

import copy
import dataclasses
from typing import Any

import numpy as np

from symtrace.ir.spec import Spec
from symtrace.ir.trees import map_leaves
from symtrace.symbolic.env import ShapeEnv


class SpecArguments:
    """Replaces Specs with ones whose named sizes are SymInts, so that guards can be tried on them."""

    def __init__(self) -> None:
        self.used = False
        self._env = ShapeEnv()
        self._sizes: dict[str, Any] = {}

    def replace(self, value: Any) -> Any:
        was_used, self.used = self.used, False
        replaced = map_leaves(self._leaf, value)
        changed, self.used = self.used, self.used or was_used
        return replaced if changed else value

    def _leaf(self, leaf: Any) -> Any:
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            leaf = copy.copy(leaf)
            for field in dataclasses.fields(leaf):
                object.__setattr__(leaf, field.name, self.replace(getattr(leaf, field.name, None)))
        if not isinstance(leaf, Spec):
            return leaf
        self.used = True
        return Spec.of([self._size(size, leaf) for size in leaf.shape], leaf.dtype, leaf.scalar)

    def _size(self, size: Any, spec: Spec) -> Any:
        if isinstance(size, int):
            return size
        name = str(size)
        if name not in self._sizes:
            self._sizes[name] = spec.hints[name] if name in spec.hints else self._env.symint(name, min=0)
        return self._sizes[name]


def type_or_spec_type(value: Any) -> type:
    return (value.dtype.type if value.scalar else np.ndarray) if type(value) is Spec else type(value)
