"""Loads what traced code reads from outside: each value's path, its guard, and what stands for it."""

import collections
import dataclasses
import decimal
import enum
import functools
import gc
import inspect
import types
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from symtrace import libraries, limits, recorder
from symtrace.capture import kinds
from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.proxies.dispatch import is_index_trick, is_numpy_callable
from symtrace.capture.proxies.generators import SymGenerator
from symtrace.capture.proxies.proxies import PROXIES
from symtrace.capture.recording.tracer import Tracer
from symtrace.capture.recording.unsupported import refuse_dtype, refuse_subclass
from symtrace.capture.state.dicts import OutsideDict, is_large, is_needed_whole, spelled_out
from symtrace.capture.state.distributions import Distribution, Frozen, load_distribution
from symtrace.capture.state.inputs import Inputs
from symtrace.capture.state.lists import OutsideList, holds_numbers
from symtrace.capture.state.mirrors import refuse_if_reordered
from symtrace.capture.state.opaque import Opaque
from symtrace.capture.state.outside import ABSENT, CAPTURED_NUMBER, MANY, Mode
from symtrace.capture.state.run_time_lists import from_outside
from symtrace.capture.state.sentinels import is_sentinel
from symtrace.capture.state.static import is_marked, unmarked
from symtrace.capture.state.tracked_objects import Ledger
from symtrace.core.custom import custom_op_for
from symtrace.core.effects import GENERATORS, contents_of, fill
from symtrace.core.operands import is_array
from symtrace.ir import checks
from symtrace.ir.paths import Path
from symtrace.ir.spec import Spec, is_fixed
from symtrace.ir.trees import is_named_tuple, leaves
from symtrace.numpy_ops.lapack import routine_name
from symtrace.recorder import refuse
from symtrace.symbolic.env import Role
from symtrace.symbolic.scalars import Sym, wrap

_SHALLOW = 10  # levels of nesting that need no more stack than any call
_NAMED = (type, types.FunctionType, types.MethodType, types.BuiltinFunctionType)
_FLATTEN = "Use a flatter structure, such as one list."
_LEAVES_OF_A_STEP = 16  # of a table, which take as long to look at


class State(Ledger):
    call_reader: Callable[..., Any]  # `Repeats.call`

    def __init__(self, tracer: Tracer, volatile: Collection[str]) -> None:
        super().__init__(tracer)
        self.volatile = volatile  # the paths of captured numbers that have been seen to change
        self.inputs = Inputs(tracer)
        self.loaded: dict[Path, Any] = {}
        self.history: list[Any] = []  # what each `load` gave, in order
        self._awaited: dict[int, list[Callable[[Any], None]]] = {}
        self._enums: set[type] = set()
        self._depth = 0

    def adopt(self, value: Any) -> Any:
        """Load an object that was reached through something that is guarded by identity."""
        label = checks.name_of(value) if isinstance(value, _NAMED) else type(value).__name__
        return self.load(value, self.root(value, label))

    def load(self, value: Any, path: Path, mode: Mode = Mode.STATE) -> Any:
        """What traced code gets for `value`, found at `path`, with the guards that make it so."""
        if path in self.loaded:
            held = self.loaded[path]
        else:
            self._depth += 1
            try:
                if self._depth > _SHALLOW or path.depth > limits.MAX_PATH:
                    self._check_limits(path)
                self.inputs.spend(1)
                held = self.loaded[path] = self._load(value, path, mode)
            finally:
                self._depth -= 1
        self.history.append(held)
        return held

    def _check_limits(self, path: Path) -> None:
        if self._depth > limits.MAX_NESTING:
            limits.exceeded(f"{path.root} is nested more than {limits.MAX_NESTING} deep", _FLATTEN)
        if path.depth > limits.MAX_PATH:
            start = path.label[:40]
            limits.exceeded(
                f"{start}... is a chain of more than {limits.MAX_PATH} attributes and items", _FLATTEN
            )
        self.tracer.stack.make_room(self._depth)

    def load_all(self, items: Sequence[Any], paths: Iterable[Path], mode: Mode) -> list[Any]:
        """The items of a container. Too many are refused before any is worked on."""
        least = len(items) + sum([item.ndim for item in items if type(item) is np.ndarray])
        if least > limits.MAX_INPUTS:
            self.inputs.spend(least)
        return [self.load(item, path, mode) for item, path in zip(items, paths, strict=True)]

    def is_there_already(self, value: Any, place: tuple[int, str], path: Path) -> bool:
        """Whether a store in a region would change nothing, as that of `self.u += 1` for an array."""
        if not (self.env.region_depth and is_array(value)):
            return False
        held = dict.get(self.stored, place, UNBOUND)
        return (self.loaded.get(path) if held is UNBOUND else held) is value

    def _load(self, value: Any, path: Path, mode: Mode) -> Any:
        if is_marked(value):
            value, mode = unmarked(value), Mode.PINNED
        kind = type(value)
        if is_sentinel(value):
            return self._load_sentinel(value, path, mode)
        if kind in (int, float, complex):
            return self._load_number(value, path, mode)
        mode = Mode.STATE if mode is Mode.LIBRARY else mode
        if kind is Spec or (issubclass(kind, (np.ndarray, np.generic)) and kind is not np.str_):
            return self._load_array(value, path, mode)
        if issubclass(kind, PROXIES):
            return self._load_boxed(value, path, mode)
        if kind is dict or kind is list:
            return self._load_once(value, path, mode)
        if kind is tuple or (issubclass(kind, tuple) and is_named_tuple(value)):
            return self._load_tuple(value, path, mode)
        if value is decimal.Decimal or kind is decimal.Decimal:
            self.load(_settings(decimal), self.root(decimal, "decimal").call(_settings), Mode.LIBRARY)
        if kind in kinds.SINGLETON_TYPES or _is_unique(value):
            if path.step != "object":
                self.guard(checks.is_object(path, value), mode)
            self.unique[id(value)] = value
            if issubclass(kind, type):
                self.guard_bases(value)
                if self.is_users(value) and isinstance(dtype := vars(value).get("dtype"), np.dtype):
                    self.load(dtype, self.root(value, value.__name__).attribute("dtype"))  # NumPy may read it
            if issubclass(kind, enum.Enum):
                self._remember(value, value, self.root(value, path.label), Mode.STATE)
            if issubclass(kind, (enum.Enum, enum.EnumType)):
                self._remember_members(value if issubclass(kind, type) else kind)
            return value
        if kind is frozenset:
            for member in value:
                self._check_key(member, path)
        if kind is frozenset or kinds.is_constant(value):
            self.guard(checks.equals(path, value), mode)
            return value
        if kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, slice):
            self.guard(checks.type_is(path, kind), mode)
            return self._note_rebuilt(value, self._rebuild(value, path), path, mode)
        if libraries.is_foreign(value):
            return self._load_foreign_array(value, path, mode)
        return self._load_once(value, path, mode)

    def _remember_members(self, cls: Any) -> None:
        """An enum hands these out with no load, as in `for member in cls`, and they may hold state."""
        if cls not in self._enums:
            self._enums.add(cls)
            for member in cls.__members__.values():
                self._remember(member, member, self.root(member, checks.name_of(member)), Mode.STATE)

    def _load_once(self, value: Any, path: Path, mode: Mode) -> Any:
        """An object that is met by two paths has one thing standing for it."""
        if (first := self._originals.get(id(value))) is not None:
            self.guard(checks.is_object(path, first.path), kind="alias", reason="one object")
            return spelled_out(first.held) if is_needed_whole(path) else first.held
        held = self._load_object(value, path, mode)
        for action in self._awaited.pop(id(value), ()):
            action(held)
        return held

    def when_loaded(self, original: Any, action: Callable[[Any], None]) -> None:
        """Call `action` with what stands for this object, now or once the trace meets it."""
        if self.has_loaded(original):
            action(spelled_out(self.held_for(original)))
        else:
            self._awaited.setdefault(id(original), []).append(action)

    def load_cell(self, cell: types.CellType, path: Path) -> None:
        """Note that a closure's variable belongs to the outside. It is guarded when it is read."""
        first = self._originals.get(id(cell))
        if first is None:
            self._remember(cell, cell, path, Mode.STATE, types.CellType)
        elif first.path is not path:
            self.guard(checks.is_object(path, first.path), kind="alias", reason="one variable")

    def _load_number(self, value: Any, path: Path, mode: Mode) -> Any:
        if mode is Mode.ARGUMENT or (mode is Mode.STATE and path.label in self.volatile):
            self.guard(checks.type_is(path, type(value)), mode)
            return self.inputs.symbol(path, type(value), Role.SCALAR, value)
        reasons = {Mode.PINNED: "static, or a default", Mode.STATE: CAPTURED_NUMBER}
        self.guard(checks.equals(path, value), mode, reasons.get(mode))
        return value

    def _load_sentinel(self, value: Any, path: Path, mode: Mode) -> Any:
        load = self._load_array if isinstance(value, np.generic) else self._load_number
        first_guard = self.env.guard_count
        held = load(value, path, Mode.PINNED if path.label in self.tracer.plan.pinned else mode)
        if held is value:
            self.sentinels.note_pinned(value, path, is_constant=mode is Mode.LIBRARY)
            self.tracer.evaluator.examples[path] = value
        else:
            self.sentinels.symbolic[path] = first_guard
        return held

    def guard_table(self, table: Any, path: Path, mode: Mode, reason: str | None = None) -> None:
        """One guard for a whole container of plain data. `table` is a copy that nothing will change."""
        self.guard(checks.equals(path, table), mode, reason)
        found = leaves([*table, *table.values()] if isinstance(table, dict) else [*table])
        self.tracer.spend_steps(len(found) // _LEAVES_OF_A_STEP)
        for leaf in found:
            self._note_if_nan(leaf)

    def _note_if_nan(self, constant: Any) -> None:
        if checks.is_nan(constant):
            self.sentinels.note_pinned(constant, self.root(constant, "nan"), is_constant=True)

    def _load_boxed(self, value: Any, path: Path, mode: Mode) -> Any:
        if not isinstance(value, Sym) or value.is_symbolic():
            self.tracer.refusal = recorder.escaped()
            raise self.tracer.refusal
        self.guard(checks.type_is(path, type(value)), mode)
        number = self.load(value.hint, path.call(plain_value, path.label), mode)
        return wrap(number.expr, self.env, boxed=True) if isinstance(number, Sym) else value

    def _load_array(self, value: Any, path: Path, mode: Mode) -> Any:
        scalar = isinstance(value, np.generic) or (type(value) is Spec and value.scalar)
        kind = value.dtype.type if scalar else np.ndarray if type(value) is Spec else type(value)
        if scalar:
            self.guard(checks.type_is(path, kind), mode)
        else:
            self.guard_new(checks.array_is(path, kind, value.dtype, value.ndim), mode)
        if not scalar and kind not in (np.ndarray, np.memmap):
            refuse_subclass(kind, path.label)
        if value.dtype.kind not in "biufc":
            refuse_dtype(value.dtype, path.label)
        if scalar and mode is Mode.PINNED and type(value) is not Spec:
            self.guard(checks.equals(path, value), mode, "static, or a default")
            return value
        if type(value) is Spec and is_fixed(value.shape):
            self.guard_new(checks.shape_is(path, value.shape), mode, kind="shape")
            return self.inputs.array(value, value, path)
        return self.inputs.with_symbolic_shape(value, value.dtype, scalar, path, mode)

    def _load_foreign_array(self, value: Any, path: Path, mode: Mode) -> Any:
        self.has_foreign_arrays = True
        if flaw := libraries.flaw_of(value):
            refuse(f"{path} {flaw[0]}", flaw[1])
        dtype = libraries.dtype_of(value)
        self.guard(checks.array_is(path, np.ndarray, dtype, value.ndim), mode)
        return self.inputs.with_symbolic_shape(value, dtype, False, path, mode)

    def _load_tuple(self, value: Any, path: Path, mode: Mode) -> Any:
        if len(value) > MANY and mode is not Mode.ARGUMENT and kinds.is_plain_data(value):
            self.guard_table(value, path, mode)
            return value
        self.guard(checks.sequence_is(path, type(value), len(value)), mode)
        self._notice(type(value))
        if type(value).__dictoffset__:  # what is made in its place has no attributes
            self.guard(checks.equals(path.call(vars), {}), mode)
        labels = [f"{path}.{name}" for name in getattr(value, "_fields", ())] or [""] * len(value)
        items = self.load_all([*tuple.__iter__(value)], map(path.item, range(len(value)), labels), mode)
        return self._note_rebuilt(value, tuple.__new__(type(value), items), path, mode)

    def _rebuild(self, value: Any, path: Path) -> Any:
        """Objects that only bundle others are made again from what stands for those."""

        def part(name: str, label: str | None = None) -> Any:
            return self.load(getattr(value, name), path.attribute(name, label))

        if type(value) is types.MappingProxyType:
            return types.MappingProxyType(
                self.load(mapping_behind(value), path.call(mapping_behind, path.label))
            )
        if type(value) is slice:
            return slice(part("start"), part("stop"), part("step"))
        if type(value) is functools.partial:
            return functools.partial(part("func"), *part("args"), **part("keywords"))
        receiver = part("__self__", "self" if path.step == "object" else None)
        if type(value) is types.MethodType and not isinstance(receiver, (SymGenerator, Frozen, Distribution)):
            return types.MethodType(part("__func__", path.label), receiver)
        return self.tracer.call(getattr, receiver, part("__name__"))

    def _load_object(self, value: Any, path: Path, mode: Mode) -> Any:
        kind = type(value)
        if kind is types.FunctionType:
            self.guard(checks.function_is(path, value), mode)
            return self._remember(value, value, path, Mode.STATE, value.__code__)
        if kind is dict and is_large(value, path, mode) and not self._has_pending_changes(value):
            self.guard(checks.type_is(path, dict), mode)
            return self._remember(value, OutsideDict(self, value, path, mode), path, mode, dict)
        base = kinds.compiled_base(kind)
        if base in kinds.CONTAINERS and kind is not list:
            return self.load_container(value, base, path, mode)
        self.guard(checks.type_is(path, kind), mode)
        if kind is list:
            if value is _recorded_warnings():
                refuse(f"{path} records warnings, which any step may add to", "Look at it after the call.")
            if (found := from_outside(self, value, path, mode)) is not None:
                return self._remember(value, found, path, mode, list)
            held = self._remember(value, OutsideList(self, value, path, mode), path, mode, list)
            if mode is not Mode.STATE and not (mode is Mode.ARGUMENT and (not value or holds_numbers(value))):
                held.as_python()
            return held
        if kind in (functools.partial, types.MappingProxyType):
            return self._remember(value, self._rebuild(value, path), path, mode, kind)
        if kind in GENERATORS:
            return self._remember(value, SymGenerator(kind, path), path, mode, kind)
        if (distribution := load_distribution(self, value, path)) is not None:
            return self._remember(value, distribution, path, mode, kind)
        if (
            base is not object
            or kinds.is_foreign_array(kind)
            or not (kind is object or kinds.is_users_class(kind))
        ):
            return self._remember(value, Opaque(value, path), path, mode, kind)
        is_record = dataclasses.is_dataclass(kind) and mode is not Mode.STATE
        self._remember(value, value, path, mode if is_record else Mode.STATE, kind)
        for field in dataclasses.fields(value) if is_record else ():
            self.guard_member(kind, field.name)
            member = inspect.getattr_static(kind, field.name, None)
            is_computed = checks.is_descriptor(member) and type(member) is not types.MemberDescriptorType
            if not is_computed and checks.defines(value, field.name):
                self.load(getattr(value, field.name), path.attribute(field.name), mode)
        return value

    def _has_pending_changes(self, entries: dict[Any, Any]) -> bool:
        """Whether it was stored into before it was met as a dict, which only a mirror can show."""
        return id(entries) in self.stored_into or id(entries) in self._awaited or self._has_stores(entries)

    def _has_stores(self, namespace: Any) -> bool:
        return id(namespace) in self._roots and any(target == id(namespace) for target, _ in self.stored)

    def load_container(self, value: Any, base: Any, path: Path, mode: Mode) -> Any:
        """A mirror of it, with all that it holds loaded."""
        held = base.__new__(type(value))
        self._remember(value, held, path, mode, type(value))
        keys, items = contents_of(value)
        if base is set:
            keys, items = items, []
        if type(value) is base and self.is_table((*keys, *items), path, mode):
            self.guard_table(value.copy(), path, mode, CAPTURED_NUMBER)
        else:
            if base in (list, collections.deque):
                self.guard(checks.sequence_is(path, type(value), len(items)), mode)
            else:
                self.guard_new(checks.keys_are(path, type(value), keys), mode)
            for key in keys:
                self._check_key(key, path)
            stored = path if type(value) is base else path.call(stored_items, path.label)
            places = keys if keys and type(value) is base else range(len(items))
            labels = [f"{path.label}[{checks.name_of_key(key)}]" for key in keys or places]
            items = self.load_all(items, map(stored.item, places, labels), mode) if items else items
        if base is collections.deque:
            base.__init__(held, (), self.load(value.maxlen, path.attribute("maxlen")))
        elif base is collections.defaultdict:
            factory = self.load(value.default_factory, path.attribute("default_factory"))
            base.__init__(held, factory and functools.partial(self.tracer.call, factory))
        if base is set:
            set.update(held, value)  # a copy of its table keeps the order that adding each item may not
        if base is not set or contents_of(held)[1] != keys:
            fill(held, keys, keys if base is set else items)
        if base is set and contents_of(held)[1] != keys:
            refuse_if_reordered(held)
        if (owner := self.stored_into.get(id(value))) is not None:
            self._catch_up(held, path, owner.path.call(vars), owner.original)
        elif self._has_stores(value):
            self._catch_up(held, path, self._roots[id(value)], value)
        self.mirror(held, path)
        return held

    def is_table(self, contents: Sequence[Any], path: Path, mode: Mode) -> bool:
        """Whether a container is long, plain and not seen to change, so that one guard should cover it."""
        is_steady = mode is Mode.STATE and path.label not in self.volatile
        return len(contents) > MANY and is_steady and kinds.is_plain_data(tuple(contents))

    def _catch_up(self, held: Any, path: Path, own: Path, owner: Any) -> None:
        """`held` stands for the dict at `own`, so it shows what was stored before in `owner`, by name."""
        if path is not own:
            self.guard(checks.is_object(path, own), kind="alias", reason="one object")
        for target, name in self.stored:
            if target == id(owner) and not hasattr(getattr(type(owner), name, None), "__set__"):
                if self.env.region_depth or (target, name) in self.stored.merged:
                    refuse(
                        "a branch or loop stores in an object whose __dict__ is read", "Name the attribute."
                    )
                if (value := self.stored[target, name]) is ABSENT:  # A stale one refuses this.
                    dict.pop(held, name, None)
                else:
                    dict.__setitem__(held, name, value)

    def _check_key(self, key: Any, path: Path) -> None:
        if type(key) is str:
            return
        self._note_if_nan(key)
        if isinstance(key, tuple):
            self._notice(type(key))
            for part in tuple.__iter__(key):
                self._check_key(part, path)
        elif not (kinds.is_constant(key) or isinstance(key, (np.generic, type)) or self.adopt(key) is key):
            refuse(
                f"{path} has a key of type {type(key).__qualname__}",
                "Use strings, numbers or tuples of them as keys.",
            )


def _is_unique(value: Any) -> bool:
    """Objects that are guarded by identity alone."""
    kind = type(value)
    if (
        issubclass(kind, (type, types.ModuleType, enum.Enum, types.CodeType))
        or kinds.is_own(kind)
        or custom_op_for(value)
    ):
        return True
    if kind is types.FunctionType:
        return kinds.is_own(value) or is_numpy_callable(value)
    if kind is types.BuiltinFunctionType:
        return (
            value.__self__ is None
            or isinstance(value.__self__, types.ModuleType)
            or value.__name__ == "__new__"
        )
    if kind in (types.WrapperDescriptorType, types.MethodDescriptorType, np.ufunc) or is_index_trick(value):
        return True
    if routine_name(value) is not None or value is vars(np)["_NoValue"]:
        return True
    return kind.__name__ in ("cython_function_or_method", "_ArrayFunctionDispatcher") or (
        kind.__module__.startswith(("numpy.", "scipy.", "uarray", "functools"))
        and callable(value)
        and is_numpy_callable(value)
    )


def _recorded_warnings() -> Any:
    """The list that `catch_warnings(record=True)` is filling, if any."""
    own = vars(warnings)
    in_context = own["_get_context"]().log if "_get_context" in own else None
    return getattr(own["_showwarnmsg_impl"], "__self__", in_context)


def plain_value(number: Sym) -> Any:
    if number.is_symbolic():
        raise TypeError("not a plain value")
    return number.hint


def stored_items(container: Any) -> list[Any]:
    return contents_of(container)[1]


def mapping_behind(proxy: Any) -> Any:
    """The mapping that a MappingProxyType shows."""
    return gc.get_referents(proxy)[0]


def _settings(module: Any) -> str:
    """What `decimal`'s arithmetic depends on."""
    context = module.getcontext()
    return f"{context.prec} digits, {context.rounding}"
