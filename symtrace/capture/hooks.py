"""What instrumented code calls in place of its instructions. Arguments come in the stack's order."""

import builtins
import sys
from collections.abc import Mapping, Sequence
from types import CellType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np

from symtrace import recorder
from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.bytecode.handover import Offer
from symtrace.capture.bytecode.opcodes import NO_RECEIVER
from symtrace.capture.bytecode.tracebacks import keep_from_handler
from symtrace.capture.control.entries import take_loop
from symtrace.capture.proxies import operators
from symtrace.capture.proxies.array import SymArray
from symtrace.capture.proxies.proxies import Proxy, as_python
from symtrace.capture.proxies.sequences import countable
from symtrace.capture.semantics import attributes, coercions, formatting, identity, protocols
from symtrace.capture.semantics.contexts import context_method
from symtrace.capture.state import stores
from symtrace.capture.state.forms import decided
from symtrace.capture.state.loading import State
from symtrace.capture.state.run_time_lists import made_list
from symtrace.core.effects import JOIN_TEXT
from symtrace.core.operands import is_array, untraced
from symtrace.symbolic.scalars import is_number

_ARRAY_OPERANDS = (SymArray, int, float)
_MATCHES_AS_SEQUENCE = 1 << 5
# `case int(n)` binds the subject itself for these.
_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def _capture() -> Any:
    return recorder.active()


def _state() -> State:
    capture: Any = recorder.active()
    capture.budget.steps -= 1
    state: State = capture.state
    return state


def next_iteration(_: None) -> None:
    """Comes before each jump back, where no handler inside the loop can catch what it raises."""
    capture, frame = _capture(), sys._getframe(1)
    capture.spend_steps(1)
    capture.spend_iteration(id(frame.f_code), frame.f_lasti, lambda: recorder.Spot.of(frame, frame.f_lasti))


def load_global(name: str) -> Any:
    frame = sys._getframe(1)
    return stores.get_global(_state(), frame.f_globals, frame.f_builtins, name)


def store_unread(value: Any, name: str) -> Any:
    _capture().store_unread(name, value)
    return value


def store_global(value: Any, name: str) -> None:
    stores.set_global(_state(), sys._getframe(1).f_globals, name, value)


def delete_global(name: str) -> None:
    stores.set_global(_state(), sys._getframe(1).f_globals, name)


def load_cell(cell: CellType, name: str) -> Any:
    value = decided(stores.get_cell(_state(), cell, name), name)
    return stores.get_cell(_state(), CellType(), name) if value is UNBOUND else value


def store_cell(value: Any, cell: CellType) -> None:
    stores.set_cell(_state(), cell, value)


def delete_cell(cell: CellType, name: str) -> None:
    load_cell(cell, name)  # Unlike `del`, emptying an empty cell raises nothing.
    stores.set_cell(_state(), cell)


def load_attribute(owner: Any, name: str) -> Any:
    state = _state()
    if type(owner) not in (SymArray, ModuleType) or name.startswith("_") or name == "device":
        state.unrepeatable_steps += 1
    return attributes.get_attribute(state, owner, name)


def load_from_super(make_super: Any, cls: type, receiver: Any, name: str) -> Any:
    return load_attribute(_capture().call(make_super, cls, receiver), name)


def store_attribute(value: Any, owner: Any, name: str) -> None:
    attributes.set_attribute(_state(), owner, name, value)


def delete_attribute(owner: Any, name: str) -> None:
    attributes.set_attribute(_state(), owner, name)


def import_module(level: int, names: tuple[str, ...] | None, name: str) -> Any:
    """The import is real: it happens once in a process, whoever asks for it."""
    namespace, state = sys._getframe(1).f_globals, _state()
    try:
        with untraced():
            module = builtins.__import__(name, namespace, None, names, level)
    except ImportError as error:
        if state.tracer.handler() is None:
            raise
        recorder.refuse(
            f"an import fails ({error}), and a later one may not", "Import at the top of the module."
        )
    if sys.modules.get(module.__name__) is not module:
        return state.adopt(module)
    return state.load(module, state.root(sys.modules, "sys.modules").item(module.__name__))


def import_from(module: Any, name: str) -> Any:
    try:
        return load_attribute(module, name)
    except AttributeError:
        raise ImportError(f"cannot import name {name!r} from {module.__name__!r}") from None


def define_class(_: None) -> NoReturn:
    recorder.refuse("a class is defined while tracing", "Move it out of the traced function.")


def make_template(_: Any) -> NoReturn:
    recorder.refuse("a template string is made while tracing", "Use an f-string.")


def call(stack: tuple[Any, ...], names: tuple[str, ...]) -> Any:
    return _call(stack, names)


def note_last_call(stack: tuple[Any, ...]) -> tuple[Any, ...]:
    """The result of this call goes straight back to a walk, so its type may still be open."""
    function = stack[stack[0] is NO_RECEIVER]
    _capture().plan.takes_choice = function.__func__ if type(function) is MethodType else function
    return stack


def call_with_names(stack: tuple[Any, ...]) -> Any:
    return _call(stack[:-1], stack[-1])


def _call(stack: Sequence[Any], names: tuple[str, ...]) -> Any:
    function, *args = stack[1:] if stack[0] is NO_RECEIVER else stack
    if args and args[0] is NO_RECEIVER:
        del args[0]
    if function is super and not args:
        args = _implicit_arguments_of_super(sys._getframe(2))
    count = len(args) - len(names)
    return _capture().invoke(function, tuple(args[:count]), dict(zip(names, args[count:], strict=True)))


def _implicit_arguments_of_super(frame: Any) -> list[Any]:
    names = frame.f_locals
    if "__class__" not in names or not frame.f_code.co_argcount:
        raise RuntimeError("super(): no arguments")
    return [names["__class__"], names[frame.f_code.co_varnames[0]]]


def call_unpacked(stack: tuple[Any, ...]) -> Any:
    function, args, *keywords = (item for item in stack if item is not NO_RECEIVER)
    named = {as_python(name): value for name, value in dict(*keywords).items()}
    return _capture().invoke(function, tuple(iterable(args)), named)


def load_item(container: Any, key: Any) -> Any:
    return container[key] if type(container) is SymArray else protocols.get_item(_state(), container, key)


def store_item(value: Any, container: Any, key: Any) -> None:
    protocols.set_item(_state(), container, key, value)


def delete_item(container: Any, key: Any) -> None:
    protocols.set_item(_state(), container, key)


def binary(a: Any, b: Any, name: str, in_place: bool) -> Any:
    # NumPy counts references too. A plain load may not count as one.
    if type(a) is SymArray:
        a._value.is_temporary = sys.getrefcount((a,)[0]) == 2 and not in_place
    if type(b) is SymArray:
        b._value.is_temporary = sys.getrefcount((b,)[0]) == 2 and not in_place
    if type(a) is SymArray and type(b) in _ARRAY_OPERANDS and a.shape and not in_place:
        return _capture().record(operators.op_for_operator(name), (a, b), {})  # the common case, kept quick
    state = _state()
    if in_place and not is_number(a):
        state.unrepeatable_steps += 1
    return protocols.binary(state, a, b, name, in_place)


def unary(value: Any, name: str) -> Any:
    if type(value) is SymArray:
        value._value.is_temporary = sys.getrefcount((value,)[0]) == 2
    return protocols.unary(_state(), value, name)


def truth(value: Any) -> bool:
    return value if type(value) is bool else coercions.truth(_state(), value)


def condition(value: Any) -> Any:
    """Like `truth`, but it may stay symbolic."""
    return value if type(value) is bool else _capture().call(bool, value)


def offer_loop(
    iterable: Any, filled: Any, cells: tuple[CellType, ...], offer: Offer
) -> tuple[int | None, Any]:
    return take_loop(_state(), offer, iterable, filled, cells, sys._getframe(1))


def identical(a: Any, b: Any, negated: bool) -> bool:
    return identity.identical(_state(), a, b) != negated


def contains(item: Any, container: Any, negated: bool) -> bool:
    return protocols.contains(_state(), item, container) != negated


def items(value: Any) -> Any:
    """For a `for`. Those of a comprehension are met as a loop only once they have an iterator."""
    state = _state()
    return coercions.iterable(state, countable(value) if state.tracer.may_change_objects else value)


def iterator(value: Any) -> Any:
    return iter(items(value))


def new_list(made: list[Any], spot: Any) -> Any:
    state = _state()
    return made_list(state, made, spot) if state.tracer.may_change_objects else made


def new_dict(made: dict[Any, Any]) -> Any:
    if (state := _state()).tracer.may_change_objects:
        state.births.note(made)
    return made


def add_to_list(item: Any, target: Any, is_many: bool) -> None:
    if type(target) is not list:
        (target.extend if is_many else target.append)(item)
    elif is_many:
        target[:] = [*target, *iterable(item)]
    else:
        target.append(item)


def spelled(made: Any) -> Any:
    return as_python(made)


def iterable(value: Any) -> Any:
    return coercions.iterable(_state(), value)


def delegate(value: Any) -> Any:
    """For `yield from`, which would pass on `send`, `throw` and `close` to a user's iterator."""
    state = _state()
    if state.is_users(type(value)) and (method := attributes.special_method(state, value, "__iter__")):
        value = state.tracer.call(method)
        if state.is_users(type(value)):
            recorder.refuse("`yield from` is given an iterator of your own class", "Use a `for` loop.")
    return coercions.iterable(state, value)


def mapping(value: Any) -> Any:
    return protocols.mapping(_state(), value)


def convert_value(value: Any, conversion: Any) -> Any:
    return formatting.text(_state(), conversion, (value,), {})


def format_value(value: Any, spec: Any, conversion: Any) -> Any:
    value = value if conversion is None else convert_value(value, conversion)
    return formatting.text(_state(), format, (value, spec), {})


def join_text(parts: tuple[Any, ...]) -> Any:
    return formatting.text(_state(), JOIN_TEXT.reference, parts, {})


handle = keep_from_handler


def to_raise(error: Any) -> Any:
    """`raise` would call a class itself, out of the trace's sight."""
    if isinstance(error, Proxy) and issubclass(error.python_type, BaseException):
        error.as_python()  # This refuses, where `raise` would make a TypeError that a handler could catch.
    is_class = issubclass(type(error), type) and issubclass(error, BaseException)
    return _capture().call(error) if is_class else error


def raise_again(_: None) -> None:
    if _capture().plan.branch_depth:  # What the caller is handling differs from call to call.
        recorder.refuse("it raises again what is being handled", "Raise a new error.")


def enter(manager: Any) -> tuple[Any, Any]:
    leave = context_method(_state(), manager, "__exit__")
    return context_method(_state(), manager, "__enter__")(), leave


def load_special(manager: Any, name: str) -> tuple[Any, Any]:
    """A function and its first argument: the one form in which CPython may also call it unhooked."""
    return context_method(_state(), manager, name), _call_first


def _call_first(function: Any, *args: Any) -> Any:
    return function(*args)


def match_subject(subject: Any) -> Any:
    if is_array(subject) and np.ndarray.__flags__ & _MATCHES_AS_SEQUENCE:  # from NumPy 2.5
        return list(subject)
    for abstract in (Sequence, Mapping):
        _state().guard_unregistered(type(subject), abstract)
    return (
        as_python(subject) if isinstance(subject, Proxy) and subject.python_type in (list, range) else subject
    )


def match_class(subject: Any, cls: Any, names: tuple[str, ...], positional: int) -> tuple[Any, ...] | None:
    if not _capture().call(isinstance, subject, cls):
        return None
    found = []
    if positional == 1 and not hasattr(cls, "__match_args__") and issubclass(cls, _MATCH_THEMSELVES):
        found, positional = [subject], 0
    fields = load_attribute(cls, "__match_args__") if positional and hasattr(cls, "__match_args__") else ()
    if len(fields) < positional:
        raise TypeError(
            f"{cls.__name__}() accepts {len(fields)} positional sub-patterns ({positional} given)"
        )
    try:
        return (*found, *(load_attribute(subject, name) for name in (*fields[:positional], *names)))
    except AttributeError:
        return None
