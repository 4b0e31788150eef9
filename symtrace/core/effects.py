"""Operations on the world outside the arrays: stores, prints and random draws; and the graph's own."""

import builtins
import collections
import contextlib
import io
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtrace.classes import builtin_base
from symtrace.core.operands import NoRule, is_array, probe, with_shapes
from symtrace.core.shapes import Shape, broadcast, larger, new_shape
from symtrace.core.table import define, defined_once, positional_names, verified
from symtrace.ir.checks import same_constant
from symtrace.ir.op import Aliasing, Op, Prediction, Raises
from symtrace.ir.program import OBJECT
from symtrace.ir.spec import Spec
from symtrace.symbolic.scalars import number_type

Undo = Callable[[], None]
_STORAGES = (list, tuple, dict, set, frozenset, collections.OrderedDict, collections.deque)
AN_OBJECT = Spec.of((), OBJECT, scalar=True)


def _effect(name: str, reference: Callable[..., Any], result: Any = None, **traits: Any) -> Op:
    return define(name, reference, lambda *_args, **_kwargs: result, effect=True, parameters=(), **traits)


# Stores. Each can be undone, because a guard after it may still fail.


def _save_attribute(owner: Any, name: str, *value: Any) -> Undo:
    own = vars(owner) if hasattr(owner, "__dict__") else {}
    is_entry = name in own or not hasattr(type(owner), name)
    if hasattr(owner, "__dict__") and not isinstance(owner, type) and is_entry:
        return _save_item(own, name, *value)
    in_slot = hasattr(getattr(type(owner), name, None), "__set__") and hasattr(owner, name)
    if name not in own and not in_slot:
        return lambda: _discard_attribute(owner, name)
    before = own[name] if name in own else getattr(owner, name)
    return lambda: _set_attribute(owner, name, before)


def _discard_attribute(owner: Any, name: str) -> None:
    with contextlib.suppress(AttributeError):  # an interrupt came before the store, or during its undoing
        _set_attribute(owner, name)


def _set_attribute(owner: Any, name: str, *value: Any) -> None:
    """Store, or with no value delete. The trace already holds what a `__setattr__` does around this."""
    base = builtin_base(type(owner))
    if value:
        base.__setattr__(owner, name, *value)
    else:
        base.__delattr__(owner, name)


def _storage(container: Any) -> Any:
    """The built-in class that holds its items. The trace already holds what a subclass does around it."""
    kind = type(container)
    return kind if kind is dict or kind is list else next(cls for cls in kind.__mro__ if cls in _STORAGES)


def contents_of(container: Any) -> tuple[list[Any], list[Any]]:
    """Keys, if it has any, and items; read without running a subclass's methods."""
    if type(container) is dict:
        return [*container], [*container.values()]
    found = list(_storage(container).__iter__(container))
    if isinstance(container, dict):
        return found, [dict.__getitem__(container, key) for key in found]
    return [], found


def fill(container: Any, keys: Sequence[Any], items: Sequence[Any]) -> None:
    """The reverse of `contents_of`."""
    storage = _storage(container)
    storage.clear(container)
    if isinstance(container, dict):
        for key, item in zip(keys, items, strict=True):
            storage.__setitem__(container, key, item)
    else:
        (storage.update if storage is set else storage.extend)(container, items)


def _set_contents(container: Any, keys: Sequence[Any], items: Sequence[Any]) -> None:
    """A dict that only loses keys keeps its table, as its iterators and other threads can tell."""
    if type(container) is dict and keys:
        wanted, present = dict(zip(keys, items, strict=True)), list(container)
        if same_constant([key for key in present if key in wanted], list(keys)):
            for key in [key for key in present if key not in wanted]:
                container.pop(key, None)  # A finalizer or another thread may have been quicker.
            return container.update(wanted)
    fill(container, keys, items)


def replace_parts(holder: Any, replace: Callable[[Any], Any]) -> None:
    """Put `replace(part)` in the place of each item and attribute."""
    if isinstance(holder, (list, dict, collections.deque)):
        keys, items = contents_of(holder)
        fill(holder, keys, list(map(replace, items)))
    parts = dict(getattr(holder, "__dict__", ()))
    for cls in type(holder).__mro__:
        for name, member in vars(cls).items():
            if type(member) is types.MemberDescriptorType and hasattr(holder, name):
                parts[name] = getattr(holder, name)
    for name, part in parts.items():
        if (new := replace(part)) is not part:
            _set_attribute(holder, name, new)


def _save_item(container: Any, key: Any, *value: Any) -> Undo:
    storage = _storage(container)
    if isinstance(container, dict) and not dict.__contains__(container, key):
        return lambda: _set_item(container, key) if dict.__contains__(container, key) else None
    if not value:
        return _save_contents(container)
    before = storage.__getitem__(container, key)
    return lambda: _set_item(container, key, before)


def _set_item(container: Any, key: Any, *value: Any) -> None:
    """Store, or with no value delete."""
    if value:
        _storage(container).__setitem__(container, key, *value)
    else:
        _storage(container).__delitem__(container, key)


def _save_contents(container: Any, *_: Any) -> Undo:
    before = contents_of(container)
    return lambda: fill(container, *before)


def _save_length(items: list[Any], *_: Any) -> Undo:
    length = list.__len__(items)
    return lambda: list.__delitem__(items, slice(length, None))


def _itself(value: Any) -> Any:
    return value


SET_ATTRIBUTE = _effect("set_attribute", _set_attribute, undo=_save_attribute, raises=Raises.NEVER)
SET_ITEM = _effect("set_item", _set_item, undo=_save_item, raises=Raises.NEVER)
SET_CONTENTS = _effect("set_contents", _set_contents, undo=_save_contents, raises=Raises.NEVER)
APPEND = _effect("append", list.append, undo=_save_length, raises=Raises.NEVER)
STORES = (SET_ATTRIBUTE, SET_ITEM, SET_CONTENTS, APPEND)
# Gives a new list, dict or instance an identity, so that later stores and results can name it.
MAKE_OBJECT = _effect("make_object", _itself, AN_OBJECT, raises=Raises.NEVER)


def _choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false


SELECT_OBJECT = _effect(
    "select_object", _choose, AN_OBJECT, raises=Raises.NEVER
)  # between results of different types


def _raise(cls: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> None:
    """The trace already holds what a user's `__init__` does around this."""
    base = builtin_base(cls)
    error = base.__new__(cls, *args)
    base.__init__(error, *args)
    for name, value in attributes.items():
        if value is not None or getattr(error, name, error) is not None:  # OSError tells None from unset.
            base.__setattr__(error, name, value)
    raise error


RAISE = define("raise", _raise, lambda *_: None, parameters=(), keeps=True)


# Text.


class Channel:
    """Where a `print` node sends its values, other than to a file: a log, or the warnings."""

    def prepare(self, *values: Any) -> Callable[[], None]:
        """Take the values as they are now. The result sends them."""
        raise NotImplementedError


def _print_later(*values: Any, file: Any = None, flush: bool = False, **options: Any) -> Undo:
    """The text is made now, since the arrays in it may change."""
    if isinstance(file, Channel):
        return file.prepare(*values)
    text, stream = io.StringIO(), file or sys.stdout
    print(*values, file=text, **options)
    return lambda: print(text.getvalue(), end="", file=stream, flush=flush)


def _print(*values: Any, file: Any = None, **options: Any) -> None:
    if isinstance(file, Channel):
        file.prepare(*values)()
    else:
        builtins.print(*values, file=file, **options)


def _join(*parts: str) -> str:
    return "".join(parts)


PRINT = _effect("print", _print, defer=_print_later)
_TEXT_MAKERS: dict[str, Callable[..., str]] = {
    "str": str,
    "repr": repr,
    "ascii": ascii,
    "format": format,
    "str_format": str.format,
    "percent": str.__mod__,
    "join": _join,
}
TEXT = {
    function: define(
        f"text.{name}", function, lambda *_args, **_kwargs: AN_OBJECT, parameters=(), on_text=True
    )
    for name, function in _TEXT_MAKERS.items()
}
JOIN_TEXT = TEXT[_join]
TEXT_EQUALS = define(
    "text.equals", str.__eq__, lambda *_: bool, raises=Raises.NEVER, parameters=(), on_text=True
)
IS = define("is", operator.is_, lambda *_: bool, raises=Raises.NEVER, sees_layout=True, template="{} is {}")


# Random numbers, drawn at each replay from the user's own generator.

_NOT_SHAPED_BY_SIZE = {
    "dirichlet",
    "multinomial",
    "multivariate_hypergeometric",
    "multivariate_normal",
}
GENERATORS = (np.random.Generator, np.random.RandomState)
NOT_DRAWS = {"spawn", "bytes", "get_state", "set_state"}


def generator_state(generator: Any) -> Any:
    is_legacy = isinstance(generator, np.random.RandomState)
    return generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def save_generator(generator: Any, *_args: Any, **_kwargs: Any) -> Undo:
    state = generator_state(generator)
    return lambda: set_generator_state(generator, state)


def scratch_generator(kind: type) -> Any:
    return np.random.default_rng(0) if kind is np.random.Generator else np.random.RandomState(0)


def _sample_draw(kind: type, name: str, *args: Any, **kwargs: Any) -> Any:
    return getattr(scratch_generator(kind), name)(*args, **kwargs)


def _example_draw(kind: type, name: str, /, **given: Any) -> Any:
    try:
        return probe(_sample_draw, kind, name, **given)
    except Exception:
        raise NoRule from None  # the miniatures may be to blame


def _one_draw(kind: type, name: str, given: dict[str, Any]) -> Any:
    """With no size, there is a draw for each element of the parameters, which broadcast."""
    if is_array(given.get("out")) or any(isinstance(value, (list, tuple, range)) for value in given.values()):
        raise NoRule
    shape, _ = broadcast((), *(value.shape for value in given.values() if is_array(value)))
    return with_shapes(_example_draw(kind, name, **given), [shape])


def _population(value: Any) -> Shape:
    """The shape of what is drawn from: an array, or the integers below a number."""
    if number_type(value) is int:
        return (larger(value, 0),)
    if not is_array(value) or not value.ndim:
        raise NoRule
    return tuple(value.shape)


def _permutation(source: Any) -> Any:
    return Spec.of(_population(source), source.dtype if is_array(source) else np.dtype(int))


def _choice(kind: type, given: dict[str, Any]) -> Any:
    source, size = given.get("a"), given.get("size")
    shape = () if size is None else new_shape(size)
    if len(_population(source)) > 1 or (size is not None and not shape):
        raise NoRule
    example = _example_draw(
        kind, "choice", a=source if is_array(source) else 1, size=(1,) * len(shape) or None
    )
    return with_shapes(example, [shape])


@defined_once
def draw_op(kind: type, name: str) -> Op:
    names = positional_names(getattr(scratch_generator(kind), name))

    def infer(_generator: Any, *args: Any, **kwargs: Any) -> Prediction:
        if name in ("seed", "shuffle"):
            return Prediction(None)
        if name in ("rand", "randn"):
            return verified(Spec.of(new_shape(args), np.dtype(float)) if args else float)
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        if len(args) > len(names) or name in _NOT_SHAPED_BY_SIZE:
            raise NoRule
        if name == "permutation":
            return verified(_permutation(given.get("x")))
        if name == "choice":
            return verified(_choice(kind, given))
        if given.get("size") is None:
            return verified(_one_draw(kind, name, given))
        shape = new_shape(given["size"])
        example = _example_draw(kind, name, **{**given, "size": (0,) * max(len(shape), 1)})
        if not shape:
            raise NoRule
        return verified(Spec.of(shape, example.dtype))

    def writes(_generator: Any, *args: Any, **kwargs: Any) -> list[Any]:
        return [*args, kwargs.get("x")][:1] if name == "shuffle" else []

    return define(
        f"random.{kind.__name__}.{name}",
        getattr(kind, name),
        infer,
        effect=True,
        draws=True,
        undo=save_generator,
        writes=writes,
        sees_layout=name == "permuted",  # with no axis, it shuffles in memory order
        parameters=("generator", *names),
    )


def _new_generator(legacy: bool, seed: Any = None) -> Any:
    return np.random.RandomState(seed) if legacy else np.random.default_rng(seed)


NEW_GENERATOR = _effect("random.new", _new_generator, AN_OBJECT, draws=True)


# The graph's own structure. Backends write these themselves.


def _structural(name: str, **traits: Any) -> Op:
    def reference(*_: Any) -> None:
        raise TypeError(f"{name} is part of a graph's structure, and cannot be called")

    return define(name, reference, **traits)


SCALAR, GUARD, NO_ERROR = _structural("scalar"), _structural("guard"), _structural("no_error")
COND = _structural("cond", aliasing=Aliasing.UNKNOWN)
# Like a cond, whose second region runs once the first has raised one of the classes in its operand.
TRY = _structural("try", aliasing=Aliasing.UNKNOWN)
BRANCHES = COND, TRY
WHILE_LOOP, FORI_LOOP = (
    _structural(n, aliasing=Aliasing.UNKNOWN, repeats=True) for n in ("while_loop", "fori_loop")
)
FORK, WAIT = _structural("fork", effect=True), _structural("wait", effect=True)
