"""Decides what a call in traced code becomes: instrumented Python, a node, a pure builtin or a refusal."""

import abc
import enum
import functools
import logging
import operator
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from symtrace import cpython
from symtrace.capture import hooks, kinds
from symtrace.capture.bytecode.flow import NoRegion
from symtrace.capture.bytecode.instrument import flow_for_walking, instrumented, is_instrumented, original_of
from symtrace.capture.compiled import ONLY_READ, Args, Keywords, prepared
from symtrace.capture.control.entries import walk_call
from symtrace.capture.decorators import undecorated
from symtrace.capture.models import MODELS, TEXT_MAKERS
from symtrace.capture.models.folds import fold, is_loop
from symtrace.capture.proxies.adapters import ADAPTERS
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.dispatch import call_numpy, is_numpy_callable
from symtrace.capture.proxies.iterators import numbered
from symtrace.capture.proxies.proxies import PROXIES, Proxy, as_array_like
from symtrace.capture.proxies.sequences import LazyList
from symtrace.capture.proxies.text import SymText, joined
from symtrace.capture.recording.plan import Goal
from symtrace.capture.recording.unsupported import custom_op_remedy
from symtrace.capture.semantics import formatting, protocols
from symtrace.capture.semantics.attributes import get_attribute, special_method
from symtrace.capture.state import device_queries
from symtrace.capture.state.forms import decided
from symtrace.capture.state.lists import OutsideList
from symtrace.capture.state.loading import State
from symtrace.capture.state.lookups import find_in_class
from symtrace.capture.state.run_time_lists import RunTimeList
from symtrace.capture.state.stale import assigned_by, make_stale
from symtrace.core.custom import custom_op_for
from symtrace.core.operands import is_array
from symtrace.core.table import apply, public_module
from symtrace.ir import checks
from symtrace.ir.op import Op
from symtrace.ir.program import UserCall
from symtrace.ir.trees import map_leaves
from symtrace.recorder import refuse
from symtrace.symbolic.scalars import plain

# These make an array of their first argument, so that a list there can keep a symbolic length.
_REDUCTIONS = set(map(id, (np.sum, np.prod, np.mean, np.std, np.var, np.median, np.min, np.max)))
_CONVERT_FIRST = _REDUCTIONS | {
    id(getattr(np, name))
    for name in "argmin argmax sort argsort cumsum cumprod diff any all unique percentile quantile".split()  # noqa: SIM905
}
_JOINERS = (np.stack, np.concatenate, np.vstack, np.hstack, np.column_stack)
_APPENDS = (LazyList.append, OutsideList.append, RunTimeList.append)
_SHOW_OR_KEEP = (print, warnings.warn, logging.Logger._log)
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_FROM_OUTSIDE = "Call it outside the traced function and pass in its result."
_WRAP_OBJECT = (
    "Or move the lines that make and use the object into a pure function that returns arrays, "
    'and decorate that with @st.custom_op("name").'
)


class Inlined:
    """A callable of symtrace's own whose call, during a trace, is the call of a plain function."""

    def inlined(self, args: Args, kwargs: Keywords) -> tuple[Callable[..., Any], Args, Keywords]:
        raise NotImplementedError


def invoke(state: State, function: Any, args: Args, kwargs: Keywords) -> Any:
    """`function(*args, **kwargs)`."""
    kind = type(function)
    if kind is types.MethodType and not is_numpy_callable(function):
        return invoke(state, function.__func__, (function.__self__, *args), kwargs)
    if kind is functools.partial:
        return invoke(state, function.func, (*function.args, *args), function.keywords | kwargs)
    if kind is types.BuiltinMethodType and type(function.__self__) is str and function.__name__ == "format":
        function, args = str.format, (function.__self__, *args)
    if id(function) in TEXT_MAKERS:
        return formatting.text(state, function, args, kwargs)
    if SymText in map(type, (*args, *kwargs.values())) and not (
        _takes_symbolic_text(function) or _makes_an_error_in_a_side(state, function)
    ):
        args = tuple(arg.as_python() if type(arg) is SymText else arg for arg in args)
        kwargs = {name: arg.as_python() if type(arg) is SymText else arg for name, arg in kwargs.items()}
    if op := custom_op_for(function):
        return _call_custom(state, op, args, kwargs)
    if id(function) in MODELS:
        return MODELS[id(function)](state, *args, **kwargs)
    if kind is types.FunctionType and is_instrumented(function.__code__):
        makes_a_generator = function.__name__ == "<genexpr>" and len(args) == 1
        if makes_a_generator and cpython.GENERATORS_CALL_ITER:
            args = (hooks.iterator(args[0]),)
        enclosing = _enter_call(state, function, args, kwargs)
        try:
            plan = state.tracer.plan
            is_plain = (plan.goal is Goal.GUARDS and not plan.walking) or function.__name__ in _COMPREHENSIONS
            code = None if is_plain else original_of(function.__code__)
            result = _walk_or_call(state, function, code, function, args, kwargs)
            if makes_a_generator:
                state.last_generator = result, function, args[0]
            return result
        finally:
            state.tracer.leave_call(enclosing)
    if kind is types.FunctionType and kinds.is_own(function):
        return function(*args, **kwargs)
    if not isinstance(function, Proxy) and not state.is_users(kind) and is_numpy_callable(function):
        is_run_time = bool(args) and isinstance(args[0], RunTimeList)
        if is_run_time and function in _JOINERS and len(args) + len(kwargs) <= 1 + (function in _JOINERS[:2]):
            axis = [*args[1:], kwargs.get("axis", None if kwargs else 0)][0]
            if (joined_up := args[0].joined(function.__name__, axis)) is not None:
                return joined_up
        if function in _JOINERS and args and type(args[0]) in (list, tuple):
            args = [as_array_like(part) if type(part) is RunTimeList else part for part in args[0]], *args[1:]
        if (
            id(function) in (_CONVERT_FIRST if is_run_time else _REDUCTIONS)
            and args
            and isinstance(args[0], LazyList)
        ):
            args = as_array_like(args[0]), *args[1:]
        return call_numpy(function, args, kwargs)
    if kind is types.FunctionType:
        return _call_python(state, function, args, kwargs)
    if isinstance(function, Inlined):
        target, args, kwargs = function.inlined(args, kwargs)
        return invoke(state, target if id(function) in state.made else state.adopt(target), args, kwargs)
    if isinstance(function, type):
        return _instantiate(state, function, args, kwargs)
    if method := special_method(state, function, "__call__"):
        return invoke(state, method, args, kwargs)
    if kinds.is_own(kind) or not callable(function):
        return function(*args, **kwargs)
    if kind in (operator.attrgetter, operator.itemgetter, operator.methodcaller):
        return _call_getter(state, function, *args)
    return _call_compiled(state, function, args, kwargs)


def _call_custom(state: State, op: Op, args: Args, kwargs: Keywords) -> Any:
    changes = assigned_by(state, op, args, kwargs)  # before the op can run, and make them
    args, kwargs = without_proxies_of_data((args, kwargs))
    result = apply(op, *args, **kwargs)
    for change in changes:
        make_stale(state, op, change)
    return result


def _takes_symbolic_text(function: Any) -> bool:
    """Whether it only shows or keeps a string, or is Python code that will be followed."""
    if type(function) is not types.FunctionType or id(function) in MODELS:
        return any(function is other for other in _SHOW_OR_KEEP)
    name = str(function.__globals__.get("__name__")), function.__name__
    tests = (kinds.is_own, kinds.runs_as_it_is, kinds.is_method_of_a_value, is_numpy_callable, custom_op_for)
    return function in _APPENDS or (name not in ADAPTERS and not any(test(function) for test in tests))


def _makes_an_error_in_a_side(state: State, function: Any) -> bool:
    """Its message is made at the replay that raises it."""
    owner = function if isinstance(function, type) else type(getattr(function, "__self__", None))
    is_in_side = state.tracer.plan.goal is not Goal.GUARDS and state.env.region_depth
    return bool(is_in_side) and issubclass(owner, Exception)


def without_proxies_of_data(tree: Any) -> Any:
    """Lists, dicts, ranges and strings spelled out. Other objects reach a custom op as they are."""

    def convert(leaf: Any) -> Any:
        is_data = isinstance(leaf, Proxy) and leaf.python_type in (list, dict, range, str)
        return without_proxies_of_data(leaf.as_python()) if is_data else leaf

    return map_leaves(convert, tree)


def _call_python(state: State, function: types.FunctionType, args: Args, kwargs: Keywords) -> Any:
    if kinds.runs_as_it_is(function):
        return function(*args, **kwargs)
    if kinds.is_method_of_a_value(function):
        args, kwargs = map_leaves(plain, (args, kwargs))
        return function(*args, **kwargs)
    if function is threading.Event.is_set:
        state.env.refuse_if_forward("another thread may set this Event meanwhile", "Test it between calls.")
    module = str(function.__globals__.get("__name__"))
    if adapter := ADAPTERS.get((module, function.__name__)):
        asks_library = module.startswith("array_api_compat.") and function.__name__.endswith("_array")
        if asks_library and args and (foreign := device_queries.foreign_array(state, args[0])) is not None:
            return function(foreign)
        return adapter(*args, **kwargs)
    if id(function) not in state.outside:
        state.adopt(function)
    if decorated := undecorated(state, function, args):
        return decorated(*args, **kwargs)
    if module.partition(".")[0] in ("numpy", "scipy"):
        _refuse_unknown(function, f"{public_module(function)}.{function.__qualname__}")
    if module.partition(".")[0] in state.tracer.refused_libraries:
        _refuse_unknown(function, f"{module}.{function.__qualname__}")
    code, has_try, only_reads = instrumented(function.__code__, hooks)
    state.tracer.plan.effort.meet(function.__code__)
    state.tracer.has_try |= has_try
    run = functools.partial(_run, state, function, code, args, kwargs)
    enclosing = _enter_call(state, function, args, kwargs)
    try:
        if only_reads:
            return state.call_reader(function, args, kwargs, run)
        state.unrepeatable_steps += 1
        return run()
    finally:
        state.tracer.leave_call(enclosing)


def _enter_call(state: State, function: types.FunctionType, args: Args, kwargs: Keywords) -> UserCall | None:
    name = function.__qualname__.rpartition("<locals>.")[2]
    code = function.__code__
    given = *zip(code.co_varnames[: code.co_argcount], args, strict=False), *kwargs.items()
    parameters = {item._value: parameter for parameter, item in given if type(item) is SymArray}
    return state.tracer.enter_call(None if function.__name__ in _COMPREHENSIONS else name, parameters)


def _run(state: State, function: Any, copy_code: types.CodeType, args: Args, kwargs: Keywords) -> Any:
    path, code = state.outside[id(function)].path, function.__code__
    copy = types.FunctionType(copy_code, function.__globals__, function.__name__, None, function.__closure__)
    copy.__qualname__ = function.__qualname__
    for place, cell in enumerate(function.__closure__ or ()):
        state.load_cell(cell, path.attribute("__closure__").item(place))
    if not kwargs.keys() >= set(code.co_varnames[len(args) : code.co_argcount]):
        copy.__defaults__ = state.load(function.__defaults__, path.attribute("__defaults__"))
    if not kwargs.keys() >= set(
        code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    ):
        copy.__kwdefaults__ = state.load(function.__kwdefaults__, path.attribute("__kwdefaults__"))
    return _walk_or_call(state, function, code, copy, args, kwargs)


def _walk_or_call(
    state: State, function: Any, code: types.CodeType | None, copy: Any, args: Args, kwargs: Keywords
) -> Any:
    """`code` is the original one, and `copy` the function that is instrumented."""
    tracer, plan, depth = state.tracer, state.tracer.plan, state.env.region_depth
    takes_choice, plan.takes_choice = plan.takes_choice is function, None
    is_merged, plan.merges_result = plan.merges_result, False
    wanted = code and (plan.walking if depth else plan.walked.get(code)) and not tracer.handler()
    flow = flow_for_walking(code, hooks) if code and wanted else None
    if flow and flow.catches and not (depth and tracer.may_change_objects):
        flow = None
    plan.running += [code] if code else []
    state.births.calls.append((len(state.births), (args, kwargs)))
    try:
        if code is None or flow is None or flow in plan.walking:
            return state.cleanups.noted(copy(*args, **kwargs))
        is_root = tracer.is_in_root and plan.returns_to_caller
        result = walk_call(state, flow, copy, args, kwargs, is_root or (takes_choice and is_merged))
        return result if takes_choice or is_root else decided(result)
    except NoRegion:
        if depth or code is None or flow is None:
            raise
        plan.walked[code] = False
        plan.restart()
    finally:
        state.births.calls.pop()
        if code:
            plan.running.pop()


def _instantiate(state: State, cls: Any, args: Args, kwargs: Keywords) -> Any:
    if kinds.is_own(cls):
        made = cls(*args, **kwargs)
        return state.made_instance(made) if isinstance(made, Inlined) else made
    if method := special_method(state, cls, "__call__"):
        return invoke(state, method, args, kwargs)
    if isinstance(cls, enum.EnumType) or kinds.is_value_class(cls):
        args, kwargs = map_leaves(
            lambda leaf: leaf.item() if isinstance(leaf, SymArray) else leaf, (args, kwargs)
        )
        args, kwargs = map_leaves(plain, (args, kwargs))
        if isinstance(cls, enum.EnumType) and len(args) == 1:
            return _member(state, cls, args[0])
        if isinstance(cls, enum.EnumType) and not cls.__members__:
            state.env.refuse_if_forward(
                "traced code defines an enum", "Define it outside the traced function."
            )
        return cls(*args, **kwargs)
    if not state.is_users(cls) or cls is types.SimpleNamespace:
        made = _call_compiled(state, cls, args, kwargs)
        return state.made_instance(made) if cls is types.SimpleNamespace else made
    return _construct(state, cls, *args, **kwargs)


def _member(state: State, cls: Any, value: Any) -> Any:
    """`cls(value)` for an enum, whose `_missing_` may be the user's code."""
    missing = getattr(cls._missing_, "__func__", cls._missing_)
    known = isinstance(value, cls) or any(member._value_ == value for member in cls.__members__.values())
    if known or kinds.runs_as_it_is(missing):
        return cls(value)
    member = invoke(state, get_attribute(state, cls, "_missing_"), (value,), {})
    if not isinstance(member, cls):
        raise ValueError(f"{value!r} is not a valid {cls.__qualname__}")
    return member


def _construct(state: State, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`type.__call__`."""
    if hasattr(cls, "__del__"):
        refuse(f"a {cls.__qualname__} is made, and its __del__ would run at another time", _FROM_OUTSIDE)
    if isinstance(cls, abc.ABCMeta):  # `object.__new__` reads this, and tests often patch it.
        get_attribute(state, cls, "__abstractmethods__")
    new = get_attribute(state, cls, "__new__")
    has_init = find_in_class("__init__", None, cls) is not object.__init__
    instance = (
        object.__new__(cls)
        if new is object.__new__ and has_init
        else invoke(state, new, (cls, *args), kwargs)
    )
    if isinstance(instance, cls):
        if id(instance) not in state.outside:
            state.made_instance(instance)
        if has_init:
            init = special_method(state, instance, "__init__") or get_attribute(state, instance, "__init__")
            invoke(state, init, args, kwargs)
    return instance


MODELS[id(type.__call__)] = _construct


def _call_getter(state: State, getter: Any, subject: Any) -> Any:
    maker, parts = getter.__reduce__()
    if type(getter) is operator.methodcaller:
        given: list[Any] = [*getattr(maker, "args", []), *parts]
        name, *args = given
        return invoke(state, get_attribute(state, subject, name), tuple(args), getattr(maker, "keywords", {}))
    if type(getter) is operator.itemgetter:
        found = [protocols.get_item(state, subject, key) for key in parts]
    else:
        found = [
            functools.reduce(functools.partial(get_attribute, state), name.split("."), subject)
            for name in parts
        ]
    return found[0] if len(found) == 1 else tuple(found)


def _call_compiled(state: State, function: Any, args: Args, kwargs: Keywords) -> Any:
    is_unbound = isinstance(function, kinds.COMPILED_METHODS)
    if is_unbound and args and isinstance(args[0], PROXIES):
        return invoke(state, get_attribute(state, args[0], function.__name__), args[1:], kwargs)
    if not kinds.is_pure_compiled(function) and type(function).__name__ != "KeyWrapper":
        _refuse_unknown(function, None)
    name = getattr(function, "__name__", "")
    receiver = args[0] if is_unbound and args else getattr(function, "__self__", None)
    if (
        id(receiver) in state.outside
        and id(receiver) not in state.mirrors
        and name not in ("__init__", "__eq__", "__ne__", "__get__")
    ) and not isinstance(receiver, (type, enum.Enum, types.MappingProxyType)):
        refuse(f"{function.__qualname__} is called on an object from outside", _FROM_OUTSIDE)
    skipped = int(is_unbound)  # the receiver is among the arguments
    if name == "astype" and isinstance(receiver, np.generic):  # It may warn, which each replay must do.
        return state.tracer.new_constant(receiver).astype(*args[skipped:], **kwargs)
    if function in (any, all) and len(args) == 1 and not is_array(args[0]) and is_loop(state, args[0]):
        return fold(state, function, args[0], function is all, lambda _, item: state.tracer.call(bool, item))
    if name in ("index", "count", "remove"):
        protocols.check_comparable(state, receiver, args)
    if name == "pop" and isinstance(receiver, set) and id(receiver) in state.outside:
        refuse("an item is popped from a set from outside, whose order a copy may not have", _FROM_OUTSIDE)
    if name == "format_map" and isinstance(receiver, str) and formatting.reads_attributes(receiver):
        refuse("a format string reads an attribute", "Use an f-string.")
    if name in ("format_map", "__format__", "__mod__"):
        formatting.check_printable(state, list(args))
    if name == "reversed" and args and (method := special_method(state, args[0], "__reversed__")):
        return invoke(state, method, (), {})
    given, kwargs = prepared(state, name, receiver, args[skipped:], kwargs)
    if name == "join" and isinstance(receiver, (str, bytes, bytearray)) and len(given) == 1 and not kwargs:
        return joined(receiver, given[0])
    args = (*args[:skipped], *given)
    try:
        result = (numbered if function is enumerate else function)(*args, **kwargs)
    finally:
        if name not in ONLY_READ:
            state.synchronize(receiver, *args[:1])
    if name == "__new__" and state.is_users(type(result)):
        state.made_instance(result)
    return state.tracer.adopt(result) if isinstance(receiver, np.generic) else result


def _refuse_unknown(function: Any, label: str | None) -> NoReturn:
    module = getattr(function, "__module__", None) or getattr(
        getattr(function, "__self__", None), "__name__", None
    )
    name = getattr(function, "__qualname__", None) or checks.name_of(function)
    label = label or (name if module in (None, "builtins") else f"{module}.{name}")
    if (library := str(module).partition(".")[0]) in ("torch", "jax", "jaxlib", "cupy"):
        refuse(
            f"{label} is a function of {library}", "Use NumPy's. A trace sees every array as a NumPy array."
        )
    is_python = isinstance(function, types.FunctionType)
    is_method = is_python and "." in name and "<locals>" not in name
    # An op returns arrays and numbers, so neither a class nor what sets up its instances can be one.
    remedy = _WRAP_OBJECT if is_method or isinstance(function, type) else custom_op_remedy(function, label)
    kind = "library" if is_python or isinstance(function, type) else "compiled"
    refuse(
        f"{label.removesuffix('.__init__')} is {kind} code that may read or change anything",
        f"{_FROM_OUTSIDE} {remedy}",
    )
