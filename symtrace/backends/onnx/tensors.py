"""The basic operations on tensors, for every dtype. A size is an int, or a tensor of one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from symtrace.backends.onnx.builder import (
    BOOL,
    END,
    FLOAT,
    INT,
    NoForm,
    Size,
    Tensor,
    binary,
    check,
    constant,
    element_type,
    op,
    shape_of,
)
from symtrace.ir.trees import leaves


def cast(x: Tensor, dtype: Any) -> Tensor:
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return replace(x, weak=False) if x.weak else x
    if x.value is not None and not x.ndim:
        return constant(x.value.astype(dtype))
    return replace(op("Cast", x, dtype=dtype, to=element_type(dtype)), known=x.known)


def has_tensors(tree: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in leaves(tree))


def dtype_of(value: Any) -> np.dtype[Any]:
    if isinstance(value, Tensor):
        return value.dtype
    return np.result_type(*map(dtype_of, value)) if has_tensors(value) else np.asarray(value).dtype


def array(value: Any, dtype: Any = None) -> Tensor:
    """`np.asarray(value, dtype)`. As there, a Python number must fit the dtype."""
    dtype = dtype_of(value) if dtype is None else np.dtype(dtype)
    if isinstance(value, Tensor):
        if value.weak:
            check_fits(value, dtype)
        return cast(value, dtype)
    if has_tensors(value):
        return concat([unsqueeze(array(item, dtype), [0]) for item in value], 0)
    try:
        return constant(value, dtype)
    except (OverflowError, ValueError, TypeError) as error:
        raise NoForm(str(error).rstrip(".")) from None


def check_fits(number: Tensor, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "iu" or np.can_cast(number.dtype, dtype):
        return
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if number.dtype.kind == "f":
        whole = trunc(cast(number, FLOAT))
        fits = (whole >= low) & (whole < high + 1)
    else:
        own = np.iinfo(number.dtype)
        fits = (number >= max(low, own.min)) & (number <= min(high, own.max))
    check(every(fits), f"OverflowError: a number does not fit {dtype}")


def computable(x: Tensor) -> Tensor:
    """Half precision is computed in single, as NumPy does it; and booleans as small integers."""
    return cast(x, {"e": np.float32, "?": np.uint8}.get(x.dtype.char, x.dtype))


def wide(x: Tensor) -> Tensor:
    """In a dtype that every kernel has. The largest uint64s become negative, but keep their bits."""
    return computable(x) if x.dtype.kind == "f" else cast(x, INT)


def ordered(x: Tensor) -> Tensor:
    """Like `wide`, and in the same order. `unordered` is the way back."""
    return wide(x + 2**63 if x.dtype == np.uint64 else x)


def unordered(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    return cast(x, dtype) + 2**63 if dtype == np.uint64 else cast(x, dtype)


def where(condition: Any, x: Any, y: Any) -> Any:
    """A number takes the dtype of the other side; two numbers are sizes or floats."""
    if not isinstance(condition, Tensor):
        return x if condition else y
    dtype = next((side.dtype for side in (x, y) if isinstance(side, Tensor)), None)
    dtype = np.result_type(x, y) if dtype is None else dtype
    x, y = (wide(array(side, dtype)) for side in (x, y))

    def select(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return op("Where", condition, x, y, dtype=x.dtype, rank=max(condition.ndim, x.ndim, y.ndim))

    if dtype.kind != "f" or (x.value is not None and not np.signbit(x.value[x.value == 0]).any()):
        return cast(select(condition, x, y), dtype)
    # onnxruntime loses the sign of a zero in the first choice. It would also undo a Not here.
    one = constant(1, x.dtype)
    return cast(select(condition, one, y) * select(condition ^ True, one, x), dtype)


def equal(a: Any, b: Any) -> Any:
    return a.equals(b) if isinstance(a, Tensor) else b.equals(a) if isinstance(b, Tensor) else a == b


def larger(a: Any, b: Any) -> Any:
    return where(a < b, b, a)


def smaller(a: Any, b: Any) -> Any:
    return where(b < a, b, a)


def divided(x: Any, y: Any) -> tuple[Any, Any]:
    """`divmod` of integers, with zeros for a divisor of 0. A kernel would trap on that, or on -1."""
    if not has_tensors((x, y)):
        return divmod(x, y) if y else (0, 0)
    dtype = x.dtype if isinstance(x, Tensor) else y.dtype
    x, y = array(x, dtype), array(y, dtype)
    if y.value is not None and (y.value > 0).all():
        rest = binary("Mod", x, y)
        quotient = x / y
        return quotient - cast((x < 0) & (rest > 0), dtype), rest
    by_zero, negates = y.equals(0), y.equals(-1) if dtype.kind == "i" else False
    top, bottom = where(by_zero, 0, where(negates, -x, x)), where(by_zero | negates, 1, y)
    quotient = top / bottom
    rest = top - quotient * bottom
    too_high = cast(~rest.equals(0) & ((rest < 0) ^ (bottom < 0)), dtype)
    return quotient - too_high, rest + too_high * bottom


def isnan(x: Tensor) -> Tensor:
    return op("IsNaN", x, dtype=BOOL) if x.dtype.kind == "f" else full_like(x, False, BOOL)


def isinf(x: Tensor) -> Tensor:
    return op("IsInf", x, dtype=BOOL) if x.dtype.kind == "f" else full_like(x, False, BOOL)


def isfinite(x: Tensor) -> Tensor:
    return ~(isnan(x) | isinf(x))


def trunc(x: Tensor) -> Tensor:
    result: Tensor = where(x < 0, op("Ceil", x), op("Floor", x))
    return result


def count_true(x: Tensor) -> Tensor:
    return op("ReduceSum", cast(flat(x), INT), rank=0, keepdims=0)


def every(x: Tensor) -> Tensor:
    return count_true(~x).equals(0) if x.ndim else x


# Shapes.


def integers(value: Any) -> list[Any]:
    """An integer, or a sequence or vector of them, as a list of sizes."""
    if isinstance(value, Tensor) and value.value is not None:
        value = value.value
    if isinstance(value, Tensor):
        return [cast(part, INT) for part in (rows(value) if value.ndim else [value])]
    if isinstance(value, (list, tuple, range)) or np.ndim(value):
        return [size for item in value for size in integers(item)]
    return [int(value)]


def rows(x: Any) -> list[Any]:
    """The items of a sequence, or of an array of fixed length."""
    if not isinstance(x, Tensor):
        return list(x)
    if x.known[0] is None:
        raise NoForm("it takes an array as a sequence, and the length varies")
    return [gather(x, place, 0) for place in range(x.known[0])]


def axes_of(axis: Any, rank: int) -> list[int]:
    return list(range(rank)) if axis is None or not rank else [int(n) % rank for n in integers(axis)]


def vector(sizes: Iterable[Size]) -> Tensor:
    return array(list(sizes), INT)


def _with_sizes(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    return replace(x, known=tuple(None if isinstance(n, Tensor) or n < 0 else n for n in sizes))


def reshape(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    return _with_sizes(op("Reshape", x, vector(sizes), rank=len(sizes), allowzero=1), sizes)


def reshape_like(x: Tensor, like: Tensor) -> Tensor:
    return replace(op("Reshape", x, shape_of(like), rank=like.ndim, allowzero=1), known=like.known)


def flat(x: Tensor) -> Tensor:
    return x if x.ndim == 1 else op("Reshape", x, vector([-1]), rank=1)


def with_axis(value: Any, axis: Any) -> tuple[Tensor, int]:
    """The tensor and one of its axes, counted from the start. With no axis, the tensor is flattened."""
    x = array(value)
    if axis is None or not x.ndim:
        return flat(x), 0
    (axis,) = axes_of(axis, x.ndim)
    return x, axis


def _expanded(x: Tensor, shape: Tensor, rank: int) -> Tensor:
    """onnxruntime drops an Expand to a size of 0 as if it did nothing, unless it also adds an axis."""
    if rank > x.ndim or not rank:
        return op("Expand", x, shape, rank=max(rank, x.ndim))
    longer = concat([vector([1] * (x.ndim - rank + 1)), shape], 0)
    return squeeze(op("Expand", x, longer, rank=x.ndim + 1), [0])


def expand(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    return _expanded(x, vector(sizes), len(sizes))


def expand_like(x: Tensor, like: Tensor) -> Tensor:
    return _expanded(x, shape_of(like), like.ndim)


def full(sizes: Sequence[Size], number: Any, dtype: Any) -> Tensor:
    return expand(array(number, dtype), sizes)


def full_like(like: Tensor, number: Any, dtype: Any) -> Tensor:
    return expand_like(array(number, dtype), like)


def unsqueeze(x: Tensor, axes: Iterable[int]) -> Tensor:
    axes = list(axes)
    return op("Unsqueeze", x, vector(axes), rank=x.ndim + len(axes)) if axes else x


def squeeze(x: Tensor, axes: Iterable[int]) -> Tensor:
    axes = list(axes)
    return op("Squeeze", x, vector(axes), rank=x.ndim - len(axes)) if axes else x


def with_rank(x: Tensor, rank: int) -> Tensor:
    return unsqueeze(x, range(rank - x.ndim))


def transpose(x: Tensor, order: Iterable[int]) -> Tensor:
    order = list(order)
    return x if order == sorted(order) else op("Transpose", x, perm=order)


def moveaxis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return transpose(x, order)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else op("Concat", *parts, axis=axis)


def positions(*bounds: Size) -> Tensor:
    """Takes the arguments of `range`."""
    start, stop, step = {1: (0, *bounds, 1), 2: (*bounds, 1), 3: bounds}[len(bounds)]
    made = op("Range", *(array(bound, INT) for bound in (start, stop, step)), rank=1)
    # onnxruntime turns a Gather straight from a Range into a Slice, which misreads negative bounds.
    return op("Reshape", made, vector([-1]))


def gather(x: Tensor, index: Any, axis: int) -> Tensor:
    index = array(index, INT)
    return op("Gather", x, index, rank=x.ndim + index.ndim - 1, axis=axis)


def part_of(x: Tensor, axis: int, start: Size = 0, stop: Size = END, step: int = 1) -> Tensor:
    """Python's slice, for a positive step."""
    return op("Slice", x, *(vector([n]) for n in (start, stop, axis, step)))


def flip(x: Tensor, axis: int) -> Tensor:
    return gather(x, positions(x.size(axis) - 1, -1, -1), axis)
