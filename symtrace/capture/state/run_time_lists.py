"""Lists that a loop changes or picks from. The replay holds the real list, and the trace only its types.

A pass that finds such a list notes it in the plan, and in the next pass it is a `RunTimeList` from the start.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from symtrace.capture.proxies.iterators import LONG, Counted
from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.proxies.sequences import LazyList
from symtrace.capture.recording.plan import Goal
from symtrace.capture.state.forms import form_of, is_formula
from symtrace.capture.state.item_types import (
    OPAQUE,
    ItemTypes,
    as_array,
    describe_data,
    has_long_ints,
    is_array_like,
    is_tuple_like,
    outline,
    parts_of,
)
from symtrace.capture.state.outside import Mode
from symtrace.core import effects, lists
from symtrace.core.operands import ArrayProxy, is_array
from symtrace.core.shapes import larger, range_length
from symtrace.core.table import apply
from symtrace.ir import checks
from symtrace.ir.op import Op
from symtrace.ir.paths import Path
from symtrace.ir.program import Node, buffers_written, replace_buffers, walk
from symtrace.ir.spec import is_ordinary
from symtrace.ir.trees import leaves
from symtrace.recorder import refuse
from symtrace.symbolic.arithmetic import is_total
from symtrace.symbolic.checking import known, require, within
from symtrace.symbolic.env import Role
from symtrace.symbolic.expressions import is_expr
from symtrace.symbolic.scalars import Sym, as_index, expr_of, is_number, number_type, plain, wrap

if TYPE_CHECKING:
    from symtrace.capture.state.loading import State

_INT64 = -(2**63), 2**63 - 1


class _Items(Counted):
    """Python would go on to items that are added meanwhile, so none may be."""

    def __init__(self, source: RunTimeList, start: Any, stop: Any, step: int) -> None:
        super().__init__(start, stop, step, source.__getitem__)
        self._source, self._changes = source, source.types.changes

    def _check(self) -> None:
        if self._source.types.changes != self._changes:
            self._source.give_up("grows while it is iterated")

    def __next__(self) -> Any:
        self._check()
        is_row = self._source.is_row and type(self.count()) is int
        if not (is_row or self._source.has_grown) or self._source.is_up_to_data(self.count()):
            self._source.give_up("is taken apart item by item")
        return super().__next__()

    def spend(self, on_use: Callable[[], None]) -> None:
        self._check()
        super().spend(on_use)


class RunTimeList(LazyList):
    """`site` is how the plan knows it. Sizes younger than `first_symbol` differ from item to item."""

    has_count = True
    is_row = False  # an item of another, whose items may have a common length

    def __init__(
        self, state: State, site: Hashable, operand: Any, types: ItemTypes, first_symbol: int, length: Any
    ) -> None:
        super().__init__()
        self._state, self.site, self.operand, self._types = state, site, operand, types
        self._first_symbol, self._first_length = first_symbol, length
        self._block = state.tracer.nodes if type(operand) is Path else state.tracer.open_nodes

    @property
    def types(self) -> ItemTypes:
        return self._types.root

    @property
    def has_grown(self) -> bool:
        return self.site in self._state.tracer.plan.grown

    def is_up_to_data(self, number: Any) -> bool:
        return isinstance(number, Sym) and self._state.env.is_run_time(number.expr)

    def give_up(self, problem: str) -> NoReturn:
        """Under `jit`, Python does that with the real list, which keeps the loop. Or the loop unrolls."""
        plan = self._state.tracer.plan
        if self.has_grown and plan.goal is Goal.GOES_FORWARD:
            refuse(f"a list that a loop has filled {problem}", "Make an array of it first.")
        plan.lists[self.site] = False
        plan.restart()

    def as_python(self) -> NoReturn:
        self.give_up("is needed whole")

    def attribute(self, name: str) -> Any:
        getattr(list, name)
        return super().attribute(name)

    # Reading.

    def _likes(self) -> list[Any]:
        return self.types.read()

    def first_length(self) -> Any:
        return self._first_length

    def first_array(self) -> None:
        return None

    def length(self) -> Any:
        if (counted := self._counted_length()) is not None:
            return counted
        if self.is_row and type(self.types.lengths[0]) is int:
            self._likes()  # so that a later change of length counts as news
            return self.types.lengths[0]
        if type(self.operand) is not Path and not self.types.is_outside and not self._likes():
            return 0
        length = apply(lists.LENGTH, self.operand)
        self._state.env.assume((length >= 0).expr)
        return length

    def _counted_length(self) -> Any:
        """A formula, where every append so far has run a known number of times."""
        if self._state.tracer.open_nodes is not self._block or self.types.lengths:
            return None
        first = self.first_length()
        return None if first is None or (added := self._appends(self._block)) is None else first + added

    def _appends(self, nodes: Sequence[Node]) -> Any:
        total: Any = 0
        for node in nodes:
            if node.op is effects.APPEND:
                total += node.args[0] is self.operand
            elif node.regions and any(
                n.op is effects.APPEND and n.args[0] is self.operand for n in walk([node])
            ):
                each = self._appends(node.regions[0].nodes) if node.op is effects.FORI_LOOP else None
                bounds = [wrap(n, self._state.env) if is_expr(n) else n for n in node.args[:3]]
                if each is None or self.is_up_to_data(each) or not known(bounds[2] != 0):
                    return None
                total += each * range_length(*bounds)
                if not is_total(self._state.env, expr_of(each), self._state.tracer.checked_scalars):
                    return None
        return total

    def _size(self, size: Any) -> Any:
        return size if size is not None and is_formula(self._state, size, self._first_symbol) else None

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            bounds = (None if n is None else as_index(n) for n in (key.start, key.stop, key.step))
            self._likes()
            return self._read((slice(*bounds),), self.types)
        index, likes = as_index(key), self._likes()
        if not likes:
            raise IndexError("list index out of range")
        if any(part is OPAQUE for like in likes for part in parts_of(like)):
            self.give_up("holds other things than arrays, numbers, tuples and lists, and is read")
        *others, last = likes
        like = next((one for one in others if apply(lists.ITEM_IS, self.operand, index, outline(one))), last)
        return self._read((index,), like)

    def _read(self, keys: tuple[Any, ...], like: Any) -> Any:
        state = self._state
        if is_tuple_like(like) or like is None:
            if like is None or all(part is None for part in parts_of(like)):
                apply(lists.ITEM_IS, self.operand, keys[0], None)  # which checks the index
            state.has_regions = True
            return like and tuple(self._read((*keys, place), part) for place, part in enumerate(like[1:]))
        if type(like) is ItemTypes:
            operand = apply(lists.ITEM, self.operand, keys, list)._value
            inner = RunTimeList(state, self.site, operand, like, self._first_symbol, None)
            inner.is_row = type(keys[-1]) is not slice
            state.doubles.note(inner)
            return inner
        if is_array_like(like):
            like = *like[:2], tuple(map(self._size, like[2]))
        item = apply(lists.ITEM, self.operand, keys, like)
        if is_array(item):
            item._value.buffers[0].outside = True
            state.tracer.items_read[item._value.buffers[0]] = self.site
        state.has_regions = True
        return item

    def __iter__(self) -> Counted:
        return _Items(self, 0, self.length(), 1)

    def __reversed__(self) -> Counted:
        return _Items(self, self.length() - 1, -1, -1)

    def __add__(self, other: Any) -> Any:
        self.as_python()

    def of_scalars(self, name: str, *args: Any) -> Any:
        """`min`, `max` or `sum` of items that all have one type, or None. A sum must have an item."""
        likes = self._likes()
        is_number = len(likes) == 1 and isinstance(likes[0], type) and likes[0] is not OPAQUE
        if not is_number or (name == "sum" and likes[0] not in (float, complex)):
            return None
        return apply(lists.OF_WHOLE, self.operand, name, likes[0], *args)

    # As an array.

    def _array_form(self, dtype: Any = None) -> tuple[np.dtype[Any], list[Any], Any] | None:
        """The dtype, the shape of an item and the length, under a guard where the types leave a doubt."""
        length = self.length()
        if (found := as_array(self._likes())) is None:
            return (np.dtype(dtype), [], 0) if known(length == 0) else None
        dtypes, shape, lengths = found
        if dtype is None and not all(one.isnative for one in dtypes):
            return None  # A single item would keep its byte order.
        numeric = [one for one in dtypes if one.kind != "O"]
        promoted = np.result_type(*numeric) if dtype is None else np.dtype(dtype)
        sizes = [length, *map(self._size, lengths)]
        if promoted == np.float64 or dtype is not None:  # as an empty list makes it, so only the rank counts
            sizes = sizes[: len(shape)]
        is_unsure = dtype is None and (len(dtypes) > 1 or has_long_ints(self.types))
        if is_unsure or any(size is None for size in sizes):
            holds = [apply(lists.MAKES, self.operand, promoted if dtype is None else None, len(shape) + 1)]
        else:
            holds = [size > 0 for size in sizes]
        if promoted.kind in "biufc" and all(require(condition, "dtype of an array") for condition in holds):
            return promoted, list(map(self._size, shape)), length
        return (np.dtype(dtype), [], 0) if known(length == 0) else None

    def as_array(self, dtype: Any = None, index: bool = False) -> Any:
        if index and all(like is int or like is np.intp for like in self._likes()):
            return apply(
                lists.OF_WHOLE, self.operand, "indices", (np.ndarray, np.dtype(np.intp), (self.length(),))
            )
        if (form := self._array_form(dtype)) is None or (index and dtype is None and form[0].kind == "f"):
            return None
        like = np.ndarray, form[0], (form[2], *form[1])
        return apply(lists.OF_WHOLE, self.operand, "array", like, *[form[0]] * (dtype is not None))

    def joined(self, name: str, axis: Any = 0) -> Any:
        """`np.stack` and its relatives, or None. They raise for an empty list, so that takes no guard."""
        likes = self._likes()
        if (
            len(likes) != 1
            or type(axis) is not int
            or not (is_array_like(like := likes[0]) or name == "stack")
        ):
            return None
        if not is_array_like(like):
            return self.as_array() if axis == 0 and require(self.length() > 0, "stack") else None
        shape, length = list(map(self._size, like[2])), self.length()
        if name == "stack" or (name in ("vstack", "column_stack") and len(shape) == 1):
            place = 1 if name == "column_stack" else axis
            if not -len(shape) - 1 <= place <= len(shape):
                return None
            shape.insert(place % (len(shape) + 1), length)
        else:
            place = int(len(shape) > 1) if name in ("hstack", "column_stack") else axis
            if not -len(shape) <= place < len(shape):
                return None
            shape[place] = None if shape[place] is None else shape[place] * length
        arguments = [axis] if name in ("stack", "concatenate") else []
        return apply(
            lists.OF_WHOLE,
            self.operand,
            name,
            (like[0], np.result_type(like[1], like[1]), tuple(shape)),
            *arguments,
        )

    # Changing.

    def _change(self, op: Op, item: Any, *key: Any) -> None:
        state, plan = self._state, self._state.tracer.plan
        if copies := self.types.copies:
            plan.restart() if all(learn(state, copy) for copy in copies) else self.give_up("holds lists")
        state.identity_matters = True
        apply(op, self.operand, *key, state.tracer.export(item, keep=True))
        self.types.add(like_of(state, item, self.types))
        self.types.changes += op is effects.APPEND
        if self.types.lengths and op is effects.APPEND:
            self.types.add_length(None)
        if plan.nesting:
            plan.grown.add(self.site)

    def append(self, item: Any) -> None:
        self._change(effects.APPEND, item)

    def extend(self, items: Any) -> None:
        self._state.tracer.for_each(items, functools.partial(RunTimeList.append, self))

    def set_item(self, key: Any, item: Any) -> None:
        if isinstance(key, slice):
            self.as_python()
        apply(lists.ITEM_IS, self.operand, index := as_index(key), None)  # which checks the index
        self._change(effects.SET_ITEM, item, index)


class _FromOutside(RunTimeList):
    """Its first items are guarded only if something is read, so that a log can hold anything."""

    def __init__(self, state: State, original: list[Any], path: Path, mode: Mode) -> None:
        super().__init__(state, path.label, path, ItemTypes(state, -1), 0, None)
        self._original, self._mode, self._is_guarded = original, mode, False

    def first_length(self) -> Any:
        if self._first_length is None:
            path = self.operand.call(len)
            self._first_length = self._state.inputs.symbol(path, int, Role.SIZE, len(self._original))
        return self._first_length

    def _likes(self) -> list[Any]:
        if not self._is_guarded:
            state, likes, self._is_guarded = self._state, describe_data(self._original), True
            if any(leaf is OPAQUE for leaf in leaves(likes)):
                self.give_up("holds other things than arrays, numbers, tuples and lists, and is read")
            found = list(map(self._traced, likes))
            if len(likes) == 1 and is_array_like(likes[0]):
                # The sizes that all have in common are those of the first, whatever they are.
                likes = ((*likes[0][:2], tuple(n if n is None else ... for n in likes[0][2])),)
            state.guard(checks.items_are(self.operand, likes), self._mode)
            if any(leaf is ... for leaf in leaves(likes)):
                first = state.load(self._original[0], self.operand.item(0), self._mode)
                sizes = zip(first.shape, likes[0][2], strict=True)
                found = [(*likes[0][:2], tuple(size if same else None for size, same in sizes))]
            for like in found:
                self.types.add(like)
            if any(leaf is int for leaf in leaves(likes)):
                self.types.allow_long_ints()
        return super()._likes()

    def _traced(self, like: Any) -> Any:
        if is_tuple_like(like):
            return tuple, *map(self._traced, like[1:])
        if type(like) is not tuple or is_array_like(like):
            return like
        types = ItemTypes(self._state, -1)
        types.is_outside, types.lengths = True, [like[2]]
        self._state.inner_lists += 1
        for inner in like[1]:
            types.add(self._traced(inner))
        return types


def like_of(state: State, item: Any, types: ItemTypes) -> Any:
    """For an item that has been exported, to be put in a list of these `types`."""
    if isinstance(item, (ArrayProxy, np.number, np.bool_)):
        if not is_ordinary(item.dtype):
            return OPAQUE
        return (np.ndarray, item.dtype, tuple(item.shape)) if is_array(item) else item.dtype.type
    if is_number(item) and not getattr(item, "boxed", False):
        if number_type(item) is int and not within(item, *_INT64):
            types.allow_long_ints()
        return number_type(item)
    if type(item) is tuple:
        return tuple, *(like_of(state, part, types) for part in item)
    if type(item) is RunTimeList and item.types is not types:
        item.types.add_length(item.length())
        return item.types
    if type(item) is not list or id(item) not in state.births:
        return None if item is None else OPAQUE
    if id(item) not in state.item_types:
        state.item_types[id(item)] = inner = ItemTypes(state, len(state.births))
        inner.copies, inner.lengths = [item], [len(item)]
        for part in item:
            inner.root.add(like_of(state, part, inner))
    return state.item_types[id(item)].root


def can_be_picked_from(items: list[Any]) -> bool:
    """Whether these real items are so alike that one body can serve for all."""
    likes = describe_data(items)
    like: Any = likes[0] if len(likes) == 1 else OPAQUE
    is_ragged = is_array_like(like) and None in like[2][1:]
    return not is_ragged and all(leaf is not OPAQUE for leaf in leaves(like))


def learn_if_picked_from(state: State, held: Any, key: Any) -> None:
    """Starts again if an item that varies is taken from a list whose items are alike."""
    varies = isinstance(key, ArrayProxy) or (isinstance(key, Sym) and state.env.is_run_time(key.expr))
    # An argument as the key would cost a graph for each place in a long list.
    varies |= isinstance(key, Sym) and len(getattr(state.outside.get(id(held)), "original", ())) > LONG
    if not varies or isinstance(held, RunTimeList):
        return
    if id(held) in state.outside:
        original = state.outside[id(held)].original
        is_alike = can_be_picked_from(original) and (
            len(original) > LONG // 2 or type(original[0]) is not np.ndarray
        )
    else:
        forms = {
            list if apparent_type(item) is list else form_of(item)
            for item in getattr(held, "items", held) or ()
        }
        shapes = (
            {tuple(map(expr_of, item.shape)) for item in held if is_array(item)} if type(held) is list else ()
        )
        is_alike = len(shapes) <= 1 and all(type(form) is not int and type(form) is not str for form in forms)
    if is_alike and learn(state, held, True):
        state.tracer.plan.restart()


def from_outside(state: State, original: list[Any], path: Path, mode: Mode) -> RunTimeList | None:
    """For one that an earlier pass has found, and for a long one of arrays or rows that are alike."""
    plan = state.tracer.plan
    if plan.goal is Goal.GUARDS or mode is Mode.PINNED:
        return None
    is_long = len(original) > LONG // 2 and type(original[0]) in (np.ndarray, list, tuple)
    if is_long and path.label not in plan.lists and not state.is_table(original, path, mode):
        plan.lists[path.label] = can_be_picked_from(original)
    return _FromOutside(state, original, path, mode) if plan.lists.get(path.label) else None


def made_list(state: State, items: list[Any], spot: Hashable, count: Any = None) -> Any:
    """What traced code gets for a list that it makes of `items`, which a symbolic `count` repeats."""
    tracer, plan = state.tracer, state.tracer.plan
    birth = state.births.note(items, spot, tracer.user_call)
    is_wanted = (plan.lists or count is not None) and plan.lists.get(birth.site, count is not None)
    if not (is_wanted and tracer.may_change_objects):
        return items if count is None else made_list(state, items * plain(count), spot)
    operand, types = tracer.export(items, keep=True), ItemTypes(state, birth.number)
    for item in items:
        types.root.add(like_of(state, item, types))
    if count is not None:
        operand = apply(lists.REPEAT, operand, count)._value
    length = len(items) * (1 if count is None else larger(count, 0))
    plan.has_merged = True
    return RunTimeList(state, birth.site, operand, types, len(state.env.roles), length)


def learn(state: State, held: Any, anywhere: bool = False) -> bool:
    """Whether this list, which a loop needs to be a run-time one, will be so in the next pass."""
    plan, operand = state.tracer.plan, getattr(state.mirrors.get(id(held), held), "operand", None)
    birth = state.births.get(id(held))
    site = operand.label if type(operand) is Path else birth and birth.spot and birth.site
    if site is None or not ((plan.nesting or anywhere) and state.tracer.may_change_objects):
        return False
    if site not in plan.lists:
        plan.lists[site] = plan.has_found_lists = plan.is_spoiled = True
    return plan.lists[site] and plan.has_found_lists


def settle_lists(state: State) -> None:
    """At the end of a pass."""
    tracer, plan = state.tracer, state.tracer.plan
    tracer.restart_if_items_are_written(buffers_written(tracer.nodes))
    wrong: dict[Hashable, bool] = {}
    outside = [one.held for one in state.outside.values() if type(one.original) is list]
    # No guard keeps an inner list apart from the others.
    if state.inner_lists and state.needs_identities() and len(outside) + state.inner_lists > 2:
        plan.lists |= (wrong := {held.site: False for held in outside if isinstance(held, RunTimeList)})
    if state.changed_headers and any(node.op in (lists.ITEM, lists.OF_WHOLE) for node in walk(tracer.nodes)):
        plan.lists |= (wrong := dict.fromkeys(plan.lists, False))  # An item may have another shape by now.
    if wrong:
        plan.restart()
    replace_buffers(tracer.values, lists.buffers_of_items(tracer.nodes, tracer.inputs))
