"""What the four scalar types share: operators that build expressions, and exits that guard.

They subclass no built-in number, so Python cannot read a value without going through one of the
exits (`__index__`, `__bool__`, hashing, formatting), and every exit records a guard.
"""

import functools
import numbers
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from symtrace import recorder
from symtrace.errors import TraceError
from symtrace.symbolic import arithmetic
from symtrace.symbolic import operations as op
from symtrace.symbolic.expressions import NUMBER_TYPES, Expr, constant, is_constant, type_of, value_of
from symtrace.symbolic.latex import latex_text
from symtrace.symbolic.printing import python_text

if TYPE_CHECKING:
    from symtrace.symbolic.env import ShapeEnv
    from symtrace.symbolic.scalars import SymBool

# The subclasses in `scalars.py` add themselves.
SYM_TYPES: dict[type, type["Sym"]] = {}
_ANY_NUMBER: set[type] = set(NUMBER_TYPES)


class Sym:
    """What the four types share. `env` is None for a plain value.

    `boxed` says that the eager program would hold a Sym here too, rather than a Python number.
    """

    __slots__ = ("boxed", "env", "expr")
    expr: Expr
    python_type: ClassVar[type]
    _accepts: ClassVar[tuple[type, ...]]

    def __init_subclass__(cls) -> None:
        if "python_type" in vars(cls):
            SYM_TYPES[cls.python_type] = cls
            _ANY_NUMBER.add(cls)

    def __init__(self, value: Any) -> None:
        self.env: ShapeEnv | None = None
        self.boxed = True
        if isinstance(value, type(self)):
            self.env, self.expr = value.env, value.expr
        elif isinstance(value, self._accepts):
            self.expr = constant(self.python_type(value))
        else:
            raise TypeError(
                f"{type(self).__name__} takes a plain {self.python_type.__name__}, "
                f"not {type(value).__name__}. Symbols come from a ShapeEnv or a trace."
            )

    def is_symbolic(self) -> bool:
        return not is_constant(self.expr)

    def has_hint(self) -> bool:
        return self.hint is not None

    @property
    def hint(self) -> Any:
        """The value seen while tracing, or None. Reading it records no guard."""
        return value_of(self.expr) if self.env is None else self.env.hint(self.expr)

    def pin(self, reason: str = "value needed") -> Any:
        """The plain value, under a guard that keeps it."""
        return value_of(self.expr) if self.env is None else self.env.pin(self.expr, reason)

    def _expect(self) -> Any:
        if self.is_symbolic():
            raise TraceError(
                f"expected a plain {self.python_type.__name__}, but {python_text(self.expr)} is symbolic.\n"
                f"  at {recorder.user_line().quoted()}\n"
                f"Use .guard_{self.python_type.__name__}() to pin it, or pass it as st.static(value)."
            )
        return value_of(self.expr)

    def __bool__(self) -> bool:
        if self.env is None:
            return bool(value_of(self.expr))
        return self.env.decide(arithmetic.truth(self.expr))

    def __complex__(self) -> complex:
        return complex(self.pin("complex()"))

    def __eq__(self, other: Any) -> Any:
        if self.python_type is not int and self.env is not None and self.env.is_tracing():
            recorder.active().compare_items(self, other)
        return self._operate(operator.eq, _comparing("=="), self, other)

    def __hash__(self) -> int:
        return hash(self.pin("hashed"))

    def _shown(self, show: Callable[[Any], str], otherwise: str) -> str:
        """In a trace, text is a value like any other. At a prompt it is a view of the expression."""
        if self.env is not None and self.env.is_tracing() and not self.boxed:
            return self.env.format(self.expr, show)
        return otherwise

    def __repr__(self) -> str:
        return self._shown(repr, f"{type(self).__name__}({python_text(self.expr)})")

    def __str__(self) -> str:
        if self.env is not None and self.env.is_tracing():
            return self.env.format(self.expr, str)
        return python_text(self.expr) if self.is_symbolic() else str(value_of(self.expr))

    def __format__(self, spec: str) -> str:
        return format(self.pin("formatted"), spec) if spec else str(self)

    def _repr_latex_(self) -> str:
        return f"${latex_text(self.expr)}$"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self) if self.boxed else self.python_type, (self.pin("pickled"),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self._through_numpy(
            ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **kwargs
        )

    def _through_numpy(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.env is not None and self.env.is_tracing():
            return recorder.active().call(function, *args, **kwargs)
        return function(*map(plain, args), **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.pin("made an array"), dtype)

    def _operate(self, function: Callable[..., Any], rule: Callable[..., Expr], *operands: Any) -> Any:
        if all(map(is_number, operands)):
            return compute(function, rule, *operands)
        if any(isinstance(operand, (np.ndarray, np.generic)) for operand in operands):
            return self._through_numpy(function, *operands)
        if all(isinstance(operand, (Sym, numbers.Number)) for operand in operands):
            return function(*map(plain, operands))  # a Fraction, a Decimal, an IntEnum
        return NotImplemented

    def __neg__(self) -> Any:
        return compute(operator.neg, arithmetic.negative, self)

    def __pos__(self) -> Any:
        return compute(operator.pos, lambda _, a: arithmetic.as_int(a), self)

    def __abs__(self) -> Any:
        return compute(abs, arithmetic.absolute, self)

    def __pow__(self, other: Any, modulus: Any = None) -> Any:
        if modulus is not None:
            return pow(self.pin("pow"), plain(other), plain(modulus))
        return self._operate(operator.pow, arithmetic.power, self, other)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def logical_not(self) -> "SymBool":
        result: SymBool = compute(operator.not_, lambda _, a: op.negate(arithmetic.truth(a)), self)
        return result

    @property
    def real(self) -> Any:
        return +self

    @property
    def imag(self) -> Any:
        return self.python_type().imag

    def conjugate(self) -> Any:
        return +self

    if TYPE_CHECKING:  # the operators are attached below

        def __add__(self, other: Any) -> Any: ...
        def __radd__(self, other: Any) -> Any: ...
        def __sub__(self, other: Any) -> Any: ...
        def __rsub__(self, other: Any) -> Any: ...
        def __mul__(self, other: Any) -> Any: ...
        def __rmul__(self, other: Any) -> Any: ...
        def __truediv__(self, other: Any) -> Any: ...
        def __rtruediv__(self, other: Any) -> Any: ...
        def __floordiv__(self, other: Any) -> Any: ...
        def __rfloordiv__(self, other: Any) -> Any: ...
        def __mod__(self, other: Any) -> Any: ...
        def __rmod__(self, other: Any) -> Any: ...
        def __and__(self, other: Any) -> Any: ...
        def __rand__(self, other: Any) -> Any: ...
        def __or__(self, other: Any) -> Any: ...
        def __ror__(self, other: Any) -> Any: ...
        def __ne__(self, other: Any) -> Any: ...
        def __lt__(self, other: Any) -> Any: ...
        def __le__(self, other: Any) -> Any: ...
        def __gt__(self, other: Any) -> Any: ...
        def __ge__(self, other: Any) -> Any: ...


def is_number(value: object) -> bool:
    """A Python number or a Sym. NumPy's scalars and other subclasses are not."""
    return type(value) in _ANY_NUMBER


def number_type(value: Any) -> type:
    return value.python_type if isinstance(value, Sym) else type(value)


def expr_of(value: Any) -> Expr:
    return value.expr if isinstance(value, Sym) else constant(value)


def plain(value: Any) -> Any:
    """A Sym's pinned value; anything else unchanged."""
    return value.pin() if isinstance(value, Sym) else value


def wrap(expr: Expr, env: "ShapeEnv | None", boxed: bool = False) -> Any:
    result = object.__new__(SYM_TYPES[type_of(expr)])
    result.expr, result.env, result.boxed = expr, env, boxed
    return result


def compute(function: Callable[..., Any], rule: Callable[..., Expr], *operands: Any) -> Any:
    """`function(*operands)`, by `rule(env, *exprs)` if an operand is symbolic."""
    syms = [operand for operand in operands if isinstance(operand, Sym)]
    if not syms:
        return function(*operands)
    envs = {sym.env for sym in syms} - {None}
    if len(envs) > 1:
        raise TraceError(
            f"these symbols come from different traces or ShapeEnvs.\n  at {recorder.user_line()}"
        )
    env, boxed = envs.pop() if envs else None, any(sym.boxed for sym in syms)
    exprs = [expr_of(operand) if env is None else env.simplify(expr_of(operand)) for operand in operands]
    if env is None or all(map(is_constant, exprs)):
        return wrap(constant(function(*map(value_of, exprs))), env, boxed)
    check_types(function, *map(type_of, exprs))
    env.count_operation()
    return wrap(env.simplify(rule(env, *exprs)), env, boxed)


@functools.lru_cache(maxsize=1024)
def check_types(function: Callable[..., Any], *types: type) -> None:
    """Raise Python's own TypeError if `function` does not take numbers of these types."""
    try:
        function(*(kind(1) for kind in types))
    except (ArithmeticError, ValueError):
        return


def _attach(name: str, function: Callable[..., Any], rule: Callable[..., Expr], reflected: bool) -> None:
    if name != "pow":
        setattr(Sym, f"__{name}__", lambda self, other: self._operate(function, rule, self, other))
    if reflected:
        setattr(Sym, f"__r{name}__", lambda self, other: self._operate(function, rule, other, self))


def _comparing(sign: str) -> Callable[..., Expr]:
    return lambda _, a, b: arithmetic.compare(sign, a, b)


def equal(a: Any, b: Any) -> Any:
    """`a == b` for two numbers, where it is not a container that compares its items."""
    return compute(operator.eq, _comparing("=="), a, b)


for _name, _rule in arithmetic.BINARY.items():
    _attach(_name, getattr(operator, f"__{_name}__"), _rule, reflected=True)
for _sign, _comparison in op.FLOAT_COMPARISONS.items():
    if _sign != "==":
        _attach(_comparison.function.__name__, _comparison.function, _comparing(_sign), reflected=False)
