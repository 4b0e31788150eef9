"""`x[key]` and `x[key] = value`, and the other ways to fill an array."""

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symtrace.core.elementwise import storing_errors
from symtrace.core.operands import ArrayProxy, NoRule, RunTimeSize, is_array, probe, shrunk, spec_of
from symtrace.core.shapes import (
    Shape,
    broadcast,
    broadcast_into,
    equal,
    impossible,
    larger,
    range_length,
    smaller,
)
from symtrace.core.table import OPS, core, method
from symtrace.core.writes import first_argument
from symtrace.ir.details import NO_DETAILS, At, Details, Slice
from symtrace.ir.op import Aliasing, Prediction, Raises
from symtrace.ir.program import Node, Value
from symtrace.ir.spec import Spec, size_text
from symtrace.symbolic.checking import known, prefer, require
from symtrace.symbolic.env import Role
from symtrace.symbolic.expressions import is_expr, symbols_of, type_of
from symtrace.symbolic.scalars import Sym, as_index, is_number, number_type, select, wrap

_CANNOT_ASSIGN = "could not broadcast input array from the first shape into the second"


def _by_sign(number: Any, if_negative: Any, otherwise: Any) -> Any:
    """A guard on the sign of an int argument reads best. For sizes and data, a formula covers more."""
    if not isinstance(number, Sym) or number.env is None:
        return if_negative() if number < 0 else otherwise()
    env = number.env
    if known(number >= 0) or known(number < 0):
        return otherwise() if known(number >= 0) else if_negative()
    of_sizes = all(symbol.is_nonnegative for symbol in symbols_of(number.expr))
    if of_sizes or env.is_run_time(number.expr) or not number.has_hint():
        return select(number >= 0, otherwise(), if_negative())
    return otherwise() if number >= 0 else if_negative()


def _settle_signs(*bounds: Any) -> None:
    """`x[i : i + k]` in a loop takes the guard on the sign of `k` that `x[:k]` would, if that settles it."""
    symbolic = [bound for bound in bounds if isinstance(bound, Sym) and bound.env is not None]
    if not symbolic or (env := symbolic[0].env) is None or not env.region_depth:
        return
    open_signs = [bound >= 0 for bound in symbolic if not known(bound >= 0) and not known(bound < 0)]
    symbols = {symbol for bound in symbolic for symbol in symbols_of(bound.expr) if type_of(symbol) is int}
    for symbol in sorted(symbols, key=str) if open_signs else ():
        if env.roles[symbol] is Role.SCALAR and (hint := env.hint(symbol)) is not None and hint >= 0:
            with env.region():
                env.assume((wrap(symbol, env) >= 0).expr)
                helps = any(map(known, open_signs))
            if helps:
                bool(wrap(symbol, env) >= 0)


def slice_range(part: slice, size: Any) -> tuple[Any, Any, Any]:
    """The start, step and length of a slice. A bound is clamped only where that changes the length."""
    try:
        start, stop, step = (None if n is None else as_index(n) for n in (part.start, part.stop, part.step))
    except TypeError:
        raise TypeError("slice indices must be integers or None or have an __index__ method") from None
    if start is None and stop is None and step is None:
        return 0, 1, size
    _settle_signs(start, stop)
    step = 1 if step is None else step
    forwards = prefer(step > 0)
    if not forwards and not require(step != 0):
        raise impossible("slice step cannot be zero")
    if forwards:
        first = 0 if start is None else _by_sign(start, lambda: larger(start + size, 0), lambda: start)
        end = size if stop is None else _by_sign(stop, lambda: stop + size, lambda: smaller(stop, size))
        if stop is None and start is not None and known(start < 0):
            return first, step, range_length(0, smaller(-start, size), step)
    else:
        first = (
            size - 1
            if start is None
            else _by_sign(start, lambda: start + size, lambda: smaller(start, size - 1))
        )
        end = -1 if stop is None else _by_sign(stop, lambda: larger(stop + size, -1), lambda: stop)
    length = range_length(first, end, step)
    if isinstance(start, Sym):  # it could be too large for a kernel's integers
        first = larger(smaller(first, size), 0)
    return first, step, length


def is_basic(key: Any, scalars: bool = False) -> bool:
    """Whether a node's key has only slices, new axes, an ellipsis and ints: NumPy's too, with `scalars`."""

    def is_plain(part: Any) -> bool:
        if type(part) is Value:
            return scalars and part.scalar and part.dtype.kind in "iu"
        kind = type_of(part) if is_expr(part) else type(part)
        return part is None or part is ... or kind in (slice, int) or isinstance(part, np.integer)

    return all(map(is_plain, key if isinstance(key, tuple) else (key,)))


@dataclass
class Selection:
    """What a key picks out of an array."""

    shape: list[Any] = field(default_factory=list)
    index: list[Slice | At | None] | None = field(default_factory=list)  # None unless basic and in range
    is_view: bool = True
    is_scalar: bool = False
    raises: Raises = Raises.NEVER

    def unchecked(self) -> None:
        self.index, self.raises = None, Raises.BY_DATA

    def add(self, entry: Slice | At | None) -> None:
        if self.index is not None:
            self.index.append(entry)


def _classify(item: Any) -> tuple[str, Any]:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return "new" if item is None else "rest" if item is Ellipsis else "slice", item
    if number_type(item) is int or isinstance(item, np.integer):
        return "integer", as_index(item)
    found = spec_of(item) if isinstance(item, (ArrayProxy, list, tuple, range)) else None
    if found is not None and found.dtype.kind == "b" and found.ndim:
        return "mask", found
    if found is not None and (
        found.dtype.kind in "iu" or (isinstance(item, (list, tuple, range)) and not len(item))
    ):
        return "array" if found.ndim or is_array(item) else "integer", found
    if number_type(item) in (bool, np.bool_) or (found is not None and found.dtype.kind == "b"):
        raise NoRule
    raise IndexError("only integers, slices, ellipsis, None and integer or boolean arrays are valid indices")


def select_by(shape: Shape, key: Any) -> Selection:
    items = [_classify(item) for item in (key if isinstance(key, tuple) else (key,))]
    kinds = [kind for kind, _ in items]
    used = sum(item.ndim if kind == "mask" else kind not in ("new", "rest") for kind, item in items)
    if kinds.count("rest") > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > len(shape):
        raise impossible(f"too many indices ({used}) for an array of shape", shape, error=IndexError)
    _check_masks(shape, items, len(shape) - used)
    if "rest" not in kinds:
        items.append(("rest", Ellipsis))
    chosen = Selection(is_view=not {"array", "mask"} & set(kinds))
    sizes, picked, places = iter(shape), [], []
    for place, (kind, item) in enumerate(items):
        if kind == "new":
            chosen.shape.append(1)
            chosen.add(None)
        elif kind in ("slice", "rest"):
            for part in [item] if kind == "slice" else [slice(None)] * (len(shape) - used):
                start, step, length = slice_range(part, next(sizes))
                chosen.shape.append(length)
                chosen.add(Slice(start, step, length))
        else:
            places.append((place, len(chosen.shape)))
            if kind == "mask":
                for _ in item.shape:
                    next(sizes)
                picked.append((RunTimeSize(),))
            elif kind == "array" or isinstance(item, ArrayProxy):
                next(sizes)
                picked.append(item.shape)
                chosen.unchecked()
            else:
                _pick_one(chosen, item, next(sizes))
    if not chosen.is_view:
        # Index arrays that stand side by side put their axes in that place; others put them first.
        together = places[-1][0] - places[0][0] == len(places) - 1
        chosen.shape[(at := places[0][1] if together else 0) : at] = _common_shape(chosen, picked)
        chosen.index = None
    chosen.is_scalar = not chosen.shape and "rest" not in kinds
    return chosen


def _check_masks(shape: Shape, items: list[tuple[str, Any]], rest: int) -> None:
    """NumPy does this first, and lets an empty axis of a mask stand against any size."""
    axis = 0
    for kind, item in items:
        for size, wanted in zip(item.shape if kind == "mask" else (), shape[axis:], strict=False):
            if not equal(size, wanted) and not equal(size, 0):
                raise impossible(
                    "boolean index did not match indexed array", item.shape, shape, error=IndexError
                )
        axis += item.ndim if kind == "mask" else {"new": 0, "rest": rest}.get(kind, 1)


def _pick_one(chosen: Selection, position: Any, size: Any) -> None:
    in_range = position < size if known(position >= 0) else size >= -position if known(position < 0) else None
    in_range = (position >= -size) & (position < size) if in_range is None else in_range
    env = in_range.env if isinstance(in_range, Sym) and not known(in_range) else None
    if env is not None and (env.region_depth or env.is_run_time(in_range.expr)):
        return chosen.unchecked()
    if not require(in_range):
        if require((position >= 2**63) & (position < 2**64)):
            raise OverflowError("Python int too large to convert to C long")  # as NumPy does
        raise impossible(
            f"index {size_text(position)} is out of bounds for an axis of size", (size,), error=IndexError
        )
    chosen.add(At(select(position >= 0, position, position + size)))


def _common_shape(chosen: Selection, shapes: list[Shape]) -> Shape:
    shapes = [shape for shape in shapes if shape]
    if not any(isinstance(shape[0], RunTimeSize) for shape in shapes):
        try:
            return broadcast(*shapes)[0]
        except ValueError:
            raise impossible(
                "indexing arrays could not be broadcast together", *shapes, error=IndexError
            ) from None
    if len(shapes) == 1:
        return shapes[0]
    chosen.unchecked()
    return tuple(RunTimeSize() for _ in range(max(map(len, shapes))))


@core(operator.getitem, name="getitem", template="{}[{}]")
def getitem(a: Any, key: Any) -> Prediction:
    if not is_array(a):
        raise NoRule
    chosen = select_by(a.shape, key)
    aliasing = Aliasing.VIEW if chosen.is_view and not chosen.is_scalar else Aliasing.FRESH
    details = NO_DETAILS if chosen.index is None else Details(index=tuple(chosen.index))
    return Prediction(
        Spec.of(chosen.shape, a.dtype, chosen.is_scalar), aliasing, chosen.raises, details=details
    )


@core(operator.setitem, name="setitem", writes=first_argument)
def setitem(a: Any, key: Any, value: Any) -> Prediction:
    unchecked = Prediction(None, raises=Raises.BY_DATA)
    try:
        chosen = select_by(a.shape, key)
    except NoRule:
        return unchecked
    stretched: tuple[bool, ...] | None
    if is_number(value) or isinstance(value, np.generic):
        probe(operator.setitem, a, (0,) * a.ndim, value)
        stretched = None if is_number(value) else ()
    elif (
        not isinstance(value, ArrayProxy)
        or value.ndim > len(chosen.shape)
        or (value.ndim and any(isinstance(size, RunTimeSize) for size in chosen.shape))
    ):
        return unchecked
    else:
        stretched = broadcast_into(value.shape, tuple(chosen.shape), _CANNOT_ASSIGN)
    raises = chosen.raises if chosen.raises is Raises.BY_DATA else storing_errors(value, a.dtype)
    if chosen.index is None:
        return Prediction(None, raises=raises)
    details = Details((stretched,), index=tuple(chosen.index), stored_shape=tuple(chosen.shape))
    return Prediction(None, raises=raises, details=details)


@core(method("fill"), name="fill", writes=first_argument)
def fill(a: Any, value: Any) -> Prediction:
    if not is_array(a) or (not is_number(value) and spec_of(value).ndim):
        return Prediction(None, raises=Raises.BY_DATA)
    probe(np.ndarray.fill, a, value)
    checked = isinstance(value, ArrayProxy) and not np.can_cast(value.dtype, a.dtype)
    return Prediction(None, raises=Raises.BY_DATA if checked else storing_errors(value, a.dtype))


@core(np.copyto, writes=lambda dst, *_args, **_kwargs: [dst])
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> Prediction:
    if not is_array(dst) or not (is_number(src) or (isinstance(src, ArrayProxy) and src.ndim <= dst.ndim)):
        return Prediction(None, raises=Raises.BY_DATA)
    probe(np.copyto, dst, src, casting, shrunk(where))
    stretched = None if is_number(src) else broadcast_into(src.shape, dst.shape, _CANNOT_ASSIGN)
    broadcast_into(spec_of(where).shape, dst.shape, _CANNOT_ASSIGN)
    return Prediction(None, raises=storing_errors(src, dst.dtype), details=Details((stretched,)))


@core(method("item"), name="item")
def item(a: Any) -> type:
    if not all(equal(size, 1) for size in a.shape):
        raise impossible("can only convert an array of size 1 to a Python scalar", a.shape)
    kind = type(probe(np.zeros, (), a.dtype).item())
    if kind not in (bool, int, float, complex):
        raise NoRule  # a long double stays one
    return kind


GETITEM, SETITEM = OPS["getitem"], OPS["setitem"]


def mask_of(node: Node) -> Value | None:
    """The key, if the node indexes with a mask alone."""
    key = node.args[1] if node.op in (GETITEM, SETITEM) else None
    return key if type(key) is Value and key.ndim and key.dtype == bool else None
