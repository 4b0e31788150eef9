"""ONNX graphs under construction: tensors, nodes, subgraphs, and the checks that fail a run.

A check reshapes a vector into pairs, and the vector's length is odd unless the condition holds. No runtime
can carry that out, whereas some let a Gather read out of range. Each check gives a zero, the *token*, which
the next one takes, so they run in order. A tensor that is *gated* has been sliced or reshaped by way of a
token, so no optimiser can compute it without the checks.
"""

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from onnx import helper

from symtrace.recorder import Line

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
END = 2**63 - 1  # of any axis, for Slice
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_LARGEST_SHARED_CONSTANT = 256  # bytes


class NoForm(Exception):
    """ONNX cannot express this. The argument, if any, says why; the op and its line are added later."""


def _may_be_dropped(op_type: str, x: "Tensor") -> bool:
    """onnxruntime drops an operand that is constant and, once rounded to float32, seems to do nothing."""
    if x.value is None:
        return x.is_foldable and x.dtype == FLOAT and not any(size and size > 1 for size in x.known)
    if op_type in ("Mul", "Div") and x.value.size == 1 and (x.value == 1).all():
        return False
    return x.value.size <= 1 and bool(np.isclose(x.value, _NEUTRAL[op_type], rtol=1e-6, atol=1e-37).all())


def _in_disguise(op_type: str, x: "Tensor", y: "Tensor") -> "Tensor":
    """The same bits, by other nodes."""
    rank = max(x.ndim, y.ndim)
    if op_type in ("Add", "Sub"):
        return op("Sum", x, y if op_type == "Add" else -y, rank=rank)
    constant_side = y if _may_be_dropped(op_type, y) else x
    if constant_side.value is not None:
        return op(op_type, -x, -y, rank=rank)
    # Its value, and so its sign, is not known here. A pair of them is never taken for a single 1.
    pair = op("Expand", constant_side, constant([2] + [1] * rank, INT), rank=rank + 1)
    both = op(op_type, *((x, pair) if constant_side is y else (pair, y)), rank=rank + 1)
    return op("Gather", both, constant(0, INT), rank=rank)


def _operator(op_type: str, reflected: bool = False, dtype: Any = None) -> Callable[..., "Tensor"]:
    def method(self: "Tensor", other: Any) -> "Tensor":
        other = other if isinstance(other, Tensor) else constant(other, self.dtype)
        operands = (other, self) if reflected else (self, other)
        if (
            self.dtype.kind == "f"
            and op_type in _NEUTRAL
            and any(_may_be_dropped(op_type, x) for x in operands)
        ):
            return _in_disguise(op_type, *operands)
        return binary(op_type, *operands, dtype=dtype)

    return method


@dataclass(frozen=True, eq=False)
class Tensor:
    """Its operators are ONNX's: both sides have one dtype, and `/` on integers rounds towards zero."""

    name: str
    dtype: np.dtype[Any]
    known: tuple[int | None, ...]  # the sizes that are fixed
    weak: bool = False  # stands for a Python number
    value: Any = None  # the contents of a constant
    is_foldable: bool = False  # computed from constants alone

    @property
    def ndim(self) -> int:
        return len(self.known)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self.size, range(self.ndim)))

    def size(self, axis: int) -> Any:
        """An int, or a tensor of one."""
        if (size := self.known[axis]) is not None:
            return size
        return op("Gather", shape_of(self), constant(axis, INT), rank=0)

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __and__ = __rand__ = _operator("And")
    __or__ = __ror__ = _operator("Or")
    __xor__ = __rxor__ = _operator("Xor")
    __lt__, __le__ = _operator("Less", dtype=BOOL), _operator("LessOrEqual", dtype=BOOL)
    # With AVX-512, OpenVINO's Greater holds for NaN.
    __gt__, __ge__ = _operator("Less", True, BOOL), _operator("LessOrEqual", True, BOOL)
    equals = _operator("Equal", dtype=BOOL)

    def __neg__(self) -> "Tensor":
        return op("Neg", self) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> "Tensor":
        return op("Abs", self) if self.dtype.kind in "if" else self

    def __invert__(self) -> "Tensor":
        return op("Not", self)

    def __bool__(self) -> bool:
        raise NoForm("one of its options is known only at run time")

    def __index__(self) -> int:
        if self.value is None:
            raise NoForm("an axis or a count that it takes is known only at run time")
        return int(self.value)


Size: TypeAlias = int | Tensor


@dataclass
class Scope:
    """One graph. It sees the tensors of those around it."""

    token: Tensor
    nodes: list[Any] = field(default_factory=list)
    made: ChainMap[Any, Any] = field(default_factory=ChainMap)  # whatever need not be built twice


class Builder:
    def __init__(self, line: Line) -> None:
        self.line = line  # the user's, for which nodes are being added
        self.initializers: dict[str, np.ndarray[Any, Any]] = {}
        self.constants: dict[Any, Tensor] = {}
        self.numbers = itertools.count()
        self.scopes: list[Scope] = []

    def fresh(self, dtype: Any, rank: int) -> Tensor:
        return Tensor(f"%{next(self.numbers)}", np.dtype(dtype), (None,) * rank)


_current: ContextVar[Builder] = ContextVar("symtrace_onnx_builder")
current = _current.get


def scope() -> Scope:
    return current().scopes[-1]


@contextlib.contextmanager
def building(line: Line) -> Iterator[Builder]:
    earlier = _current.set(builder := Builder(line))
    try:
        builder.scopes.append(Scope(constant(0, INT)))
        yield builder
    finally:
        _current.reset(earlier)


@contextlib.contextmanager
def forgetting() -> Iterator[None]:
    """What is built in this block is not found again after it, so a region can be built twice."""
    scope().made = scope().made.new_child()
    yield
    scope().made = scope().made.parents


def element_type(dtype: np.dtype[Any]) -> int:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise NoForm(f"onnxruntime does not compute in {dtype}")
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype.name)))


def described(tensor: Tensor, sizes: Sequence[Any] | None = None) -> Any:
    sizes = [None] * tensor.ndim if sizes is None else sizes
    return helper.make_tensor_value_info(tensor.name, element_type(tensor.dtype), sizes)


def constant(value: Any, dtype: Any = None) -> Tensor:
    builder, array = current(), np.asarray(value, dtype)
    element_type(array.dtype)
    array = array.astype(array.dtype.name, copy=False)
    is_small = array.nbytes <= _LARGEST_SHARED_CONSTANT
    key = (array.dtype, array.shape, array.tobytes()) if is_small else id(array)
    if key not in builder.constants:
        made = builder.constants[key] = replace(builder.fresh(array.dtype, 0), known=array.shape, value=array)
        builder.initializers[made.name] = array
    return builder.constants[key]


def add_node(
    op_type: str, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], about: str = "", **options: Any
) -> None:
    name = f"{about or op_type} ({current().line}) #{next(current().numbers)}"
    names = [["" if tensor is None else tensor.name for tensor in side] for side in (inputs, outputs)]
    scope().nodes.append(helper.make_node(op_type, *names, name=text(name), **options))


def text(words: str) -> str:
    """Protobuf takes only valid UTF-8, which a file's name or a key need not be."""
    return words.encode(errors="backslashreplace").decode()


def op(op_type: str, *inputs: Tensor, dtype: Any = None, rank: int | None = None, **options: Any) -> Tensor:
    """A node with one result, which by default has the dtype and rank of the first input."""
    key, made = (op_type, *(tensor.name for tensor in inputs), repr(options)), scope().made
    if key not in made:
        dtype = inputs[0].dtype if dtype is None else dtype
        is_foldable = all(x.is_foldable or x.value is not None for x in inputs)
        made[key] = replace(
            current().fresh(dtype, inputs[0].ndim if rank is None else rank), is_foldable=is_foldable
        )
        add_node(op_type, inputs, [made[key]], **options)
    result: Tensor = made[key]
    return result


def binary(op_type: str, x: Tensor, y: Tensor, **options: Any) -> Tensor:
    """A node whose two inputs broadcast."""
    return op(op_type, x, y, rank=max(x.ndim, y.ndim), **options)


def shape_of(tensor: Tensor) -> Tensor:
    return op("Shape", tensor, dtype=INT, rank=1)


def _as_int(flag: Tensor) -> Tensor:
    return op("Cast", flag, dtype=INT, to=element_type(INT))


def check(condition: Any, message: str) -> None:
    """Fail the run, at a node named by `message`, unless the condition holds. It is a bool, or 0-d."""
    if condition is not True:
        holds = condition if isinstance(condition, Tensor) else constant(condition, BOOL)
        first, minus_one = scope().token + _as_int(holds), constant(-1, INT)
        items = op("Range", first, minus_one, minus_one, rank=1)  # [1, 0] if it holds, and otherwise [0]
        add_node("Reshape", [items, constant([-1, 2], INT)], [pairs := current().fresh(INT, 2)], message)
        scope().token = op("ReduceMin", pairs, rank=0, keepdims=0)


def gated(tensor: Tensor, token: Tensor | None = None) -> Tensor:
    """The same tensor, once the checks up to `token` have passed; by default, all so far."""
    token = scope().token if token is None else token
    if token.value is not None:
        return tensor
    if tensor.ndim == 0 and tensor.dtype == INT:
        return replace(tensor + token, weak=tensor.weak)
    if tensor.ndim > 1:
        same = op("Reshape", tensor, shape_of(tensor) + token, allowzero=1)
    elif tensor.ndim:  # an optimiser knows that a Reshape to a vector, or to a scalar, has only one outcome
        same = op("Slice", tensor, op("Unsqueeze", token, constant([0], INT), rank=1), constant([END], INT))
    else:
        first = op("Unsqueeze", tensor, constant([0], INT), rank=1)
        same = op("Gather", op("Concat", first, constant([0], tensor.dtype), axis=0), token, rank=0)
    return replace(same, known=tensor.known, weak=tensor.weak)


def _subgraph(inputs: Sequence[Tensor], token: Tensor, build: Callable[[], list[Tensor]], place: int) -> Any:
    """The graph, and its outputs: those of `build`, with the token at `place` among them."""
    builder, line = current(), current().line
    builder.scopes.append(inner := Scope(token, made=scope().made.new_child()))
    results = build()
    results.insert(place, inner.token)
    outputs = [builder.fresh(result.dtype, result.ndim) for result in results]
    for result, output in zip(results, outputs, strict=True):
        add_node("Identity", [result], [output])
    builder.scopes.pop()
    builder.line = line
    sides = ([described(tensor) for tensor in side] for side in (inputs, outputs))
    return helper.make_graph(inner.nodes, f"body{next(builder.numbers)}", *sides), outputs


def branch(condition: Tensor, *sides: Callable[[], list[Tensor]]) -> list[Tensor]:
    # Zero on the side that runs, but no constant: a check that always fails there must not stop the loading.
    tokens = [scope().token + _as_int(is_other) for is_other in (~condition, condition)]
    (then, like), (otherwise, _) = (_subgraph([], *pair, 0) for pair in zip(tokens, sides, strict=True))
    outputs = [current().fresh(tensor.dtype, tensor.ndim) for tensor in like]
    add_node("If", [gated(condition)], outputs, then_branch=then, else_branch=otherwise)
    scope().token, *results = outputs
    return results


def loop(
    count: Tensor | None, goes_on: Tensor | None, first: Sequence[Tensor], iteration: Callable[..., list[Any]]
) -> list[Tensor]:
    """`turn(number, *carried)` returns whether to go on, None for yes, and then what is carried next.

    Whatever it returns after that is stacked over the iterations, and follows the carries in the result.
    """
    number, going, token = (current().fresh(dtype, 0) for dtype in (INT, BOOL, INT))
    carried = [current().fresh(tensor.dtype, tensor.ndim) for tensor in first]

    def build() -> list[Tensor]:
        again, *results = iteration(number, *carried)
        return [going if again is None else again, *results]

    body, (_, *like) = _subgraph([number, going, token, *carried], token, build, 1)
    outputs = [current().fresh(x.dtype, x.ndim + (place > len(first))) for place, x in enumerate(like)]
    add_node(
        "Loop",
        [count, constant(True) if goes_on is None else goes_on, scope().token, *first],
        outputs,
        body=body,
    )
    scope().token, *results = outputs
    return results
