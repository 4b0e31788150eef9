"""The model's inputs: one for each array and number that the program reads from outside, named by path."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symtrace.backends.onnx import tensors as t
from symtrace.backends.onnx.builder import NoForm, Tensor, branch, current, element_type, text
from symtrace.backends.onnx.lowerings.ufuncs import apply
from symtrace.backends.onnx.scalars import DTYPES
from symtrace.ir.checks import Check
from symtrace.ir.paths import Path
from symtrace.ir.program import Program
from symtrace.ir.spec import size_text
from symtrace.libraries import to_host
from symtrace.symbolic.expressions import Expr, type_of


class Names(set[str]):
    def claim(self, label: str) -> str:
        """Two paths can have one label. A label never takes the `%` that the model's own names have."""
        name = label = text(label).lstrip("%")
        while name in self:
            name = f"{label}#{len(self)}" if name == label else f"{name}#"
        self.add(name)
        return name


def dimensions(shape: Any) -> list[int | str]:
    return [size if type(size) is int else text(size_text(size)) for size in shape]


@dataclass(frozen=True)
class Input:
    tensor: Tensor
    sizes: list[int | str]
    default: Any = None


def _is_number(value: Any) -> bool:
    is_scalar = isinstance(value, (np.number, np.bool_)) and value.dtype.kind != "c" and value.itemsize <= 8
    return is_scalar or type(value) in (bool, float) or (type(value) is int and -(2**63) <= value < 2**63)


def _same_array(a: Tensor, b: Tensor) -> Tensor:
    def compare() -> list[Tensor]:
        return [t.every(apply(np.equal, a, b) | (t.isnan(a) & t.isnan(b)))]

    if a.ndim != b.ndim:
        return t.array(False)
    same_shape = t.every(t.vector(a.shape).equals(t.vector(b.shape)))
    return branch(same_shape, compare, lambda: [t.array(False)])[0]


class Inputs:
    def __init__(self, program: Program, defaults: dict[str, Any], names: Names) -> None:
        self.program, self.names = program, names
        self.defaults = defaults
        self.at: dict[Path, Input] = {}
        checks = [guard.condition for guard in self.program.guards if guard.expr is None]
        self.checked = [path for check in checks for path in check.paths()]
        fixed = {check.operands[0]: check.operands[1] for check in checks if check.kind == "shape_is"}
        written = self.program.written_buffers()
        for value, path in self.program.inputs.items():
            if path.step == "object" and written.isdisjoint(value.buffers):
                # Freezing keeps an array as state if a view of it is stored. A model's outputs are copies.
                self.at[path] = Input(t.array(to_host(path.key)), dimensions(value.shape))
                continue
            named = path.base if path.key is np.array and path.base is not None else path  # a list of numbers
            self._add(named, value.dtype, fixed.get(named, value.shape))
            self.at.setdefault(path, self.at[named])

    def _add(self, path: Path, dtype: np.dtype[Any], shape: Any = (), default: Any = None) -> Tensor:
        if path not in self.at:
            try:
                element_type(dtype)
            except NoForm as error:
                raise NoForm(f"{error}, which is the dtype of {path}") from None
            known = tuple(size if type(size) is int else None for size in shape)
            tensor = Tensor(self.names.claim(path.label), np.dtype(dtype.name), known)
            self.at[path] = Input(tensor, dimensions(shape), default)
            if default is not None:
                current().initializers[tensor.name] = np.asarray(default)
        return self.at[path].tensor

    def in_order(self) -> list[Input]:
        """The parameters from left to right, and then state."""
        roots = {path: place for place, path in enumerate(self.program.parameters)}
        seen = {path: place for place, path in enumerate(dict.fromkeys(self.checked))}
        paths = [path for path, item in self.at.items() if item.tensor.value is None]
        paths.sort(key=lambda p: (roots.get(p.root, len(roots)), seen.get(p, len(seen))))
        return list({self.at[path].tensor.name: self.at[path] for path in paths}.values())

    def number(self, symbol: Expr, path: Path) -> Tensor:
        """A size or an item of an array that is an input; otherwise an input of its own."""
        base = path.base
        if base is not None and base.key == "shape" and base.base in self.at:
            return t.array(self.at[base.base].tensor.size(path.key))
        if base in self.at and path.key is len:
            return t.array(self.at[base].tensor.size(0))
        if (item := self._item(path)) is not None:
            return item
        if type_of(symbol) is complex or any(step in self.at for step in path.lineage()[1:]):
            raise NoForm(f"{path} is nothing that a tensor can give")
        return self._add(path, DTYPES[type_of(symbol)])

    def _item(self, path: Path) -> Tensor | None:
        """Of a list that is an input. A guard on the length comes first, so this must not fail."""
        if path.base not in self.at or path.step != "item":
            return None
        items = self.at[path.base].tensor
        spare = t.full([abs(path.key) + 1], 0, items.dtype)
        return t.gather(t.concat([spare, items] if path.key < 0 else [items, spare], 0), path.key, 0)

    def condition(self, check: Check) -> Any:
        """What the model must test for a guard that is no arithmetic. Most are about Python's objects."""
        if check.kind == "numbers_are" and check.operands[0] in self.at:
            return self.at[check.operands[0]].tensor.size(0) > 0
        if (
            check.kind == "is_object"
            and len(paths := check.paths()) == 2
            and all(p in self.at for p in paths)
        ):
            return _same_array(self.at[paths[0]].tensor, self.at[paths[1]].tensor)
        if check.kind not in ("equals", "is_object") or not _is_number(check.operands[1]):
            return True
        path, value = check.operands[:2]
        if (given := self._item(path)) is None:
            if path.step == "call" or any(step in self.at for step in path.lineage()[1:]):
                return True
            is_default = path.step == "argument" and self.defaults[path.key] is value
            is_optional = path.root.step == "argument" and (is_default or type(value) is not bool)
            given = self._add(path, np.asarray(value).dtype, default=value if is_optional else None)
        given = t.computable(replace(given, known=()))
        if value != value:
            return t.isnan(given)
        is_zero = given.dtype.kind == "f" and not value
        return (
            given.equals(value) & (1 / given).equals(np.copysign(np.inf, value))
            if is_zero
            else given.equals(value)
        )
