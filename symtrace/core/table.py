"""The table of operations, how to add one, and `apply`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from symtrace import recorder
from symtrace.core.operands import NOT_GIVEN, NoRule, is_array, needs_objects
from symtrace.ir.details import Details
from symtrace.ir.op import Aliasing, Op, Prediction, Raises, writer_of
from symtrace.ir.program import Node, Value
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves, map_leaves
from symtrace.symbolic.scalars import plain
from symtrace.threads.locks import new_lock

Rule = TypeVar("Rule", bound=Callable[..., Any])

OPS: dict[str, Op] = {}
_BY_FUNCTION: dict[Any, Op] = {}
defining = new_lock()  # held while an op is looked for and, if absent, defined


def define(
    name: str, reference: Callable[..., Any], infer: Callable[..., Any] | None = None, **traits: Any
) -> Op:
    """Add an op. Unless `traits` say otherwise, its results are fresh and it may raise."""
    if "parameters" not in traits:
        traits["parameters"] = positional_names(reference)
    op = Op(name, reference, infer, **traits)
    key = f"{name}:{op.variant}" if op.variant else name
    if key in OPS:
        raise ValueError(f"the op {key} is already defined")
    try:
        is_first = reference not in _BY_FUNCTION
    except TypeError:
        is_first = False
    OPS[key] = op
    if is_first:  # no call comes between the two stores, so neither does Ctrl-C
        _BY_FUNCTION[reference] = op
    return op


def defined_once(make: Callable[..., Op]) -> Callable[..., Op]:
    """For a function that defines an op when it is first asked for, perhaps by several threads."""
    remembered = functools.cache(make)

    @functools.wraps(make)
    def find(*key: Any) -> Op:
        with defining:
            return remembered(*key)

    return find


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def positional_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(p.name for p in _parameters(function) if p.kind <= p.POSITIONAL_OR_KEYWORD)


def op_for(function: Any) -> Op | None:
    """The op whose reference is this very function."""
    return _BY_FUNCTION.get(function)


def public_module(function: Any) -> str:
    module = str(getattr(function, "__module__", None) or "")
    if module == "numpy.lib._scimath_impl":  # before NumPy 2.2
        return "numpy.lib.scimath"
    return module.partition("._")[0]


def name_of(function: Any) -> str:
    """`sum` for `np.sum`, `linalg.solve` for `np.linalg.solve`, `scipy.fft.dct` for itself."""
    module = public_module(function).split(".")
    return ".".join([*(module[1:] if module[0] in ("numpy", "") else module), function.__name__])


def family_of(op: Op) -> str:
    """The name that its rules go by. The methods of all ufuncs share theirs, as in `ufunc.outer`."""
    is_method = isinstance(getattr(op.reference, "__self__", None), np.ufunc)
    return f"ufunc.{op.reference.__name__}" if is_method else op.name


def method(name: str) -> Callable[..., Any]:
    """A reference that calls a method, for arrays and NumPy scalars alike."""

    def call(receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, name)(*args, **kwargs)

    call.__name__ = name
    return call


def core(*references: Callable[..., Any], **traits: Any) -> Callable[[Rule], Rule]:
    """Defines ops whose rule is exact: it returns Specs, and turns all that could raise into guards."""

    def register(rule: Rule) -> Rule:
        for reference in references:
            settings = {"name": name_of(reference), "raises": Raises.NEVER, **traits}
            define(settings.pop("name"), reference, rule, **settings)
        return rule

    return register


def verified(results: Any, aliasing: Aliasing | None = None, read_only: bool = False) -> Prediction:
    """A prediction that replay holds to its word."""
    return Prediction(results, aliasing, read_only=read_only, details=Details(verify=True))


def takes_out(rule: Rule) -> Rule:
    """Marks a rule that is asked about `out=` too. The other functions return it, and check it at replay."""
    vars(rule)["takes_out"] = True
    return rule


def core_axes_of(node: Node) -> int | None:
    """How many last axes of the result its `out=` must have, if the others are broadcast to that."""
    op = writer_of(node.op) or node.op
    if getattr(op.infer, "takes_out", False):  # The rule has checked it.
        return 0
    if op.core_axes is None or any(type(arg) is not Value for arg in node.args):
        return None
    return op.core_axes(*(arg.ndim for arg in node.args))


def call_rule(rule: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return rule(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is not None and error.__traceback__.tb_next is None:
            raise NoRule from None  # arguments that the rule does not know
        raise


def with_out_as_keyword(
    op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if op.ufunc is not None and op.ufunc.nout > 1 and len(args) > op.ufunc.nin and "out" not in kwargs:
        missing = (None,) * (op.ufunc.nargs - len(args))
        args, kwargs = args[: op.ufunc.nin], {**kwargs, "out": args[op.ufunc.nin :] + missing}
    if type(outs := kwargs.get("out")) is tuple and len(outs) == getattr(op.reference, "nout", None):
        # A ufunc's tuple says no more than its first entry, if that is its one array or if it has none.
        is_plain = all(out is None for out in outs) or (len(outs) == 1 and is_array(outs[0]))
        kwargs = {**kwargs, "out": outs[0] if is_plain else outs}
    if "out" in op.parameters[: len(args)] and len(args) <= len(op.parameters):
        place = op.parameters.index("out")
        moved = dict(zip(op.parameters[place:], args[place:], strict=False))
        if moved.keys().isdisjoint(kwargs) and moved["out"] is not ...:  # Ufuncs take that only by name.
            args, kwargs = args[:place], {**moved, **kwargs}
    if "out" in kwargs and kwargs["out"] is None:
        kwargs = {name: value for name, value in kwargs.items() if name != "out"}
    return args, kwargs


def in_usual_form(
    op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Passes find `out=` by its name, and the array that a rule's op views or writes by its position.

    They never see a keyword that only spells out NumPy's mark for an argument that is not given.
    """
    if kwargs and not args and op.infer and not op.custom and (first := _first_keyword(op)) in kwargs:
        args, kwargs = (kwargs[first],), {name: value for name, value in kwargs.items() if name != first}
    args, kwargs = with_out_as_keyword(op, args, kwargs)
    if kwargs and not op.custom and (marked := {name for name in kwargs if kwargs[name] is NOT_GIVEN}):
        marked &= {p.name for p in _parameters(op.reference) if p.default is NOT_GIVEN}
        kwargs = {name: value for name, value in kwargs.items() if name not in marked}
    return args, kwargs


def _first_keyword(op: Op) -> str:
    """The name of the first parameter, if a caller may use it."""
    return next((p.name for p in _parameters(op.reference)[:1] if p.kind is p.POSITIONAL_OR_KEYWORD), "")


def predict(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Prediction | None:
    """What the call returns, or None if only running it can tell."""
    if op.infer is None:
        return None
    if "out" in kwargs and not (op.custom or getattr(op.infer, "takes_out", False)):
        out = kwargs["out"]  # for a 0-d one, some functions return it and others a scalar
        return Prediction(out, raises=Raises.BY_DATA) if is_array(out) and out.ndim else None
    try:
        answer = call_rule(op.infer, args, kwargs)
    except NoRule:
        return None
    except TypeError:
        if op.custom or not _takes_objects(args, kwargs):
            raise
        return None  # NumPy may know what to do with them
    prediction = answer if isinstance(answer, Prediction) else Prediction(answer)
    if op.custom or op.effect or not any(map(_is_a_number, leaves(prediction.results))):
        return prediction
    return None if _takes_objects(args, kwargs) else prediction


def _takes_objects(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return any(map(needs_objects, leaves((args, kwargs))))


def _is_a_number(result: Any) -> bool:
    return isinstance(result, type) or (type(result) is Spec and result.scalar and result.dtype != object)


def apply(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    """Record the op if a trace is in progress; otherwise run it."""
    tracer = recorder.current.get()
    if tracer is not None:
        return tracer.record(op, *in_usual_form(op, args, kwargs))
    args, kwargs = map_leaves(plain, (args, kwargs))
    return op.reference(*args, **kwargs)
