"""Ufuncs, casts and `where`."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from symtrace.ir.op import Aliasing, Raises
from symtrace.ir.program import Value
from symtrace.loops.fusion.block import Block, Element, lowers
from symtrace.loops.fusion.speculation import Unfusable, only_if
from symtrace.loops.ir.expressions import BOOL, Apply, Const, DType, Expr
from symtrace.loops.ir.storage import Index, View, is_fusable, python_type, shape_of

_COMPARISONS = np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal
_FROM_SCIPY = "scipy.special.erf", "scipy.special.erfc", "scipy.special.expit"
_DEGREE_FACTORS = {
    **dict.fromkeys(["deg2rad", "radians"], np.deg2rad),
    **dict.fromkeys(["rad2deg", "degrees"], np.rad2deg),
}


def _readers(block: Block, operands: tuple[Any, ...], dtypes: list[DType]) -> list[Element]:
    shape, stretched = shape_of(block.result), block.node.details.stretched
    if len(stretched) != len(operands):
        stretched = (None,) * len(operands)
    parts = zip(operands, dtypes, stretched, strict=True)
    return [block.reader(operand, shape, dtype, flags) for operand, dtype, flags in parts]


def _promotes_as(operand: Any) -> Any:
    """An operand's dtype, or the type of a Python number, which adapts to the others."""
    if isinstance(operand, Value | np.generic):
        return operand.dtype
    kind = python_type(operand)
    only_if(kind in (bool, int, float, complex))
    return BOOL if kind is bool else kind


@lru_cache(maxsize=1024, typed=True)
def _loop_dtypes(ufunc: np.ufunc, *operands: Any) -> tuple[DType, DType]:
    """The dtype that NumPy converts every operand to, and that of the result."""
    strong = [operand for operand in operands if isinstance(operand, np.dtype)]
    has_int = any(operand is int for operand in operands)
    if ufunc in _COMPARISONS and len(strong) == 1 and strong[0].kind in "iu" and has_int:
        operands = strong[0], strong[0]  # NumPy compares with a Python int by value.
    try:
        *inputs, output = ufunc.resolve_dtypes((*operands, None))
    except TypeError:
        raise Unfusable from None
    only_if(len(set(inputs)) == 1)
    return inputs[0], output


def lower_ufunc(block: Block, *operands: Any, out: Any = None) -> None:
    ufunc = block.node.op.ufunc
    only_if(ufunc.signature is None and ufunc.nout == 1 and ufunc.nin == len(operands))
    only_if(block.node.op.name == ufunc.__name__ or block.node.op.name in _FROM_SCIPY)
    dtype, result = _loop_dtypes(ufunc, *map(_promotes_as, operands))
    only_if(block.holds(dtype) and block.holds(result) and (out is not None or result == block.result.dtype))
    if ufunc is np.power:
        return _lower_power(block, dtype, *operands)
    only_if(block.node.raises is not Raises.BY_DATA)
    readers, name = _readers(block, operands, [dtype] * len(operands)), ufunc.__name__
    if name in _DEGREE_FACTORS:
        only_if(is_fusable(dtype))
        factor = Const(_DEGREE_FACTORS[name](dtype.type(1)), dtype)
        return block.give(lambda at: block.apply("multiply", readers[0](at), factor))
    block.give(lambda at: block.apply(name, *(read(at) for read in readers), dtype=result))


def _lower_power(block: Block, dtype: DType, base: Any, exponent: Any) -> None:
    read_base, read_exponent = _readers(block, (base, exponent), [dtype, dtype])
    if not is_fusable(dtype):  # The operator squares an array, and the ufunc has its own special cases.
        only_if(type(exponent) is int and exponent == 2 and base.ndim and block.node.op.variant == "operator")
        return block.give(lambda at: block.apply("square", read_base(at)))
    is_one_number = type(exponent) is not Value or exponent.ndim == 0
    number = read_exponent(()) if is_one_number else None
    known = number.value if isinstance(number, Const) else math.nan
    is_exact = block.is_exact and dtype.kind == "f"
    # Only the array loop takes a square root for 0.5. It differs from pow at -0.0 and -inf.
    if not block.result.ndim and (known == 0.5 or math.isnan(known) or is_exact):
        are_scalars = all(type(x) is not Value or x.scalar for x in (base, exponent))
        only_if(are_scalars and block.node.op.variant == "operator" and dtype.kind == "f")
        only_if(any(type(x) is Value and x.dtype == dtype for x in (base, exponent)))
        if is_exact:
            only_if(block.call in block.context.looped)
            return block.give(lambda at: Apply("libm.pow", dtype, read_base(at), read_exponent(at)))
        return block.give(lambda at: block.apply("power", read_base(at), read_exponent(at)))

    def element(at: Index) -> Expr:
        x = read_base(at)
        most = 2 if is_exact else 4 if dtype.kind == "f" else 63  # Each product adds half an ULP.
        if known in range(1, most + 1):
            return _repeated_product(block, x, int(known))
        only_if(dtype.kind == "f")
        if known in (0.5, -1):
            return block.apply("sqrt" if known == 0.5 else "reciprocal", x)
        return block.apply(
            "scalar_power" if is_one_number and math.isnan(known) else "power", x, read_exponent(at)
        )

    block.give(element)


def _repeated_product(block: Block, x: Expr, count: int) -> Expr:
    if count == 1:
        return x
    square = block.apply("square", _repeated_product(block, x, count // 2))
    return block.apply("multiply", square, x) if count % 2 else square


@lowers("real", "imag", any_aliasing=True)
def _lower_part(block: Block, val: Any) -> None:
    """A copy can stand for a view of what a kernel makes, which repeats no element."""
    view, result = block.view(val), block.result
    is_copyable = (
        result in block.context.copyable and view.array.label.fresh and view == View.whole(view.array)
    )
    only_if(val.dtype.kind == "c" and (result.scalar or block.node is not block.call or is_copyable))
    block.give(lambda at: Apply(block.node.op.name, result.dtype, view.at(at)))


@lowers("where")
def _lower_where(block: Block, condition: Any, x: Any, y: Any) -> None:
    dtype = block.result.dtype
    readers = _readers(block, (condition, x, y), [BOOL, dtype, dtype])
    block.give(lambda at: Apply("where", dtype, *(read(at) for read in readers)))


@lowers("astype", "array", "asarray")
def _lower_conversion(block: Block, a: Any, dtype: Any = None, order: Any = "K", *, copy: Any = True) -> None:
    _lower_copy(block, a, order)


@lowers("copy")
def _lower_copy(block: Block, a: Any, order: Any = "K") -> None:
    only_if(block.node.aliasing is Aliasing.FRESH and order in ("K", "C", None) and block.view(a))
    # A NumPy scalar that does not fit an integer dtype may raise.
    only_if(not a.scalar or block.result.dtype.kind in "fc" or np.can_cast(a.dtype, block.result.dtype))
    block.give(block.reader(a, shape_of(block.result), block.result.dtype))
