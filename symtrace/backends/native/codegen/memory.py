"""Loads and stores of scalars and vectors. None touches a byte outside its array, or its mask."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from symtrace.backends.native.codegen.operators import apply, memory_type
from symtrace.backends.native.codegen.places import Place, has_masked_loads
from symtrace.backends.native.codegen.short_rows import column_of, interleaved, whole_rows
from symtrace.backends.native.llvm.builder import I8, I32, I64, PTR, VOID, Type, Value
from symtrace.backends.native.llvm.host import host
from symtrace.loops.ir.expressions import ONE, ZERO, Const, Expr, Load, Var, linear_form, update_of
from symtrace.loops.ir.kernel import Store

if TYPE_CHECKING:
    from symtrace.backends.native.codegen.scope import Lanes, Scope

CACHE_LINE = 64

_ROWS_AHEAD = 16


class Base(NamedTuple):
    """An address so far, with the terms of the index that it has, by axis and atom."""

    pointer: Value
    included: frozenset[tuple[int, Expr]]


def load(scope: Scope, access: Load) -> Value:
    value = _load(scope, access, memory_type(access.dtype))
    return value.ne(0) if access.dtype.kind == "b" else value


def _load(scope: Scope, access: Load, element: Type) -> Value:
    builder, lanes = scope.builder, scope.lanes
    if lanes is not None and scope.has_lane_slots(access):
        return builder.load(element.with_lanes(lanes.width), _lane_slot(scope, access, lanes))
    if lanes is None or lanes.var not in access.free:
        return builder.load(element, _place(scope, access).pointer)
    type = element.with_lanes(lanes.width)
    if column := column_of(scope, access, lanes):
        if column.row not in scope.rows:
            rows = element.with_lanes(lanes.width * column.length)
            scope.rows[column.row] = builder.load(rows, _place(scope, column.row).pointer)
        picks = range(column.position, lanes.width * column.length, column.length)
        return scope.rows[column.row].shuffle(picks)
    if scope.schedule.runs_on_by_pieces(access, lanes.var):
        return _load_by_pieces(scope, access, type, lanes)
    place = _place(scope, access)
    _prefetch_strip(scope, access, place, lanes)
    return _load_from(place, type, lanes)


def _load_by_pieces(scope: Scope, access: Load, type: Type, lanes: Lanes) -> Value:
    """No lane is more than an element past the one before, so the ends tell whether all are neighbours."""
    builder, element = scope.builder, type.scalar
    count = lanes.first.like(lanes.width) if lanes.active is None else lanes.active
    first, last = (_place(scope.one_lane(lane), access).pointer for lane in (count.like(0), count - 1))

    def lane_by_lane() -> list[Value]:
        buffer = builder.alloca(type)
        builder.store(builder.constant(type, 0), buffer)
        with builder.loop(0, count) as lane:
            builder.store(_load(scope.one_lane(lane), access, element), buffer.offset(lane, element))
        return [builder.load(type, buffer)]

    run = Place(first, count.like(element.itemsize), None, 1)
    is_a_run = first.offset(count - 1, element).eq(last)
    return builder.if_else(is_a_run, lambda: [_load_from(run, type, lanes)], lane_by_lane, likely=True)[0]


def _load_from(place: Place, type: Type, lanes: Lanes) -> Value:
    return place.load(type) if lanes.active is None else _load_tail(place, type, lanes.active, lanes)


def prefetch(scope: Scope, access: Load, var: Var, iterations: int, beyond: int = 0) -> None:
    """Ask for the vector that `access` will be at after so many `iterations` of `var`. It cannot fault."""
    builder, step = scope.builder, scope.get(scope.schedule.step(access, var))
    ahead = _place(scope, access).pointer.offset(step * iterations)
    for line in range(0, scope.width(access) * access.dtype.itemsize + beyond, CACHE_LINE):
        read_data_into_l2 = [builder.constant(I32, number) for number in (0, 2, 1)]
        builder.call("llvm.prefetch.p0", VOID, [ahead.offset(line), *read_data_into_l2])


def _prefetch_strip(scope: Scope, access: Load, place: Place, lanes: Lanes) -> None:
    """A loop down a strip of columns takes steps too long for the processor to see what comes next."""
    is_strip = lanes.var not in (*scope.schedule.columns, *scope.schedule.swept, scope.innermost)
    if place.items == 1 and is_strip and scope.innermost in access.free:
        prefetch(scope, access, scope.innermost, _ROWS_AHEAD, beyond=1)  # A strip need not start a line.


def _load_tail(place: Place, type: Type, active: Value, lanes: Lanes) -> Value:
    builder, element = active.builder, type.scalar

    def through_buffer() -> list[Value]:
        buffer = builder.alloca(type)
        builder.store(builder.constant(type, 0), buffer)
        if place.items == 1:
            builder.call("memcpy", PTR, [buffer, place.pointer, active * element.itemsize])
        else:
            with builder.loop(0, active) as lane:
                builder.store(builder.load(element, place.lane(lane)), buffer.offset(lane, element))
        return [builder.load(type, buffer)]

    if place.items != 1:
        return through_buffer()[0]
    if has_masked_loads(element):
        return builder.masked_load(type, place.pointer, lanes.mask())
    return builder.if_else(
        active.eq(type.lanes), lambda: [builder.load(type, place.pointer)], through_buffer
    )[0]


def store_all(scope: Scope, stores: Sequence[Store]) -> None:
    """Store to distinct elements. Those that fill short rows between them are written as whole rows."""
    rows: dict[tuple[Load, int], dict[int, tuple[Store, Value]]] = {}
    for store in stores:
        target = store.target
        if op := update_of(store.value):
            _update(scope, op, store)
            continue
        value = scope.get(store.value, scope.width(target))
        value = value.convert(I8) if target.dtype.kind == "b" else value
        if scope.lanes and scope.has_lane_slots(target):
            scope.builder.store(value.splat(scope.lanes.width), _lane_slot(scope, target, scope.lanes))
        elif store.mask:
            _store_masked(scope, target, value, scope.get(store.mask, value.type.lanes))
        elif scope.lanes and (column := column_of(scope, target, scope.lanes)):
            rows.setdefault((column.row, column.length), {})[column.position] = store, value
        else:
            _store(scope, target, value)
    for (row, length), columns in rows.items():
        if len(columns) == length:
            in_order, values = zip(*(columns[position] for position in range(length)), strict=True)
            whole = whole_rows(scope, [store.value for store in in_order])
            scope.builder.store(interleaved(values) if whole is None else whole, _place(scope, row).pointer)
        else:
            for store, value in columns.values():
                _store(scope, store.target, value)


def _update(scope: Scope, op: str, store: Store) -> None:
    """Vector code has computed the places and the values. Lanes that may meet then go one at a time."""
    builder, lanes, (target, _), dtype = scope.builder, scope.lanes, store, store.target.dtype
    place, element = _place(scope, target), memory_type(dtype)
    values = scope.get(store.value, lanes.width if lanes else 1)

    def folded(value: Value, before: Callable[[], Value]) -> Value:
        if op != "store":
            value = apply(op, dtype, [before().ne(0) if dtype.kind == "b" else before(), value])
        return value.convert(I8) if dtype.kind == "b" else value

    def one(lane: Value | int) -> None:
        pointer = place.lane(lane)
        builder.store(folded(values.extract(lane), lambda: builder.load(element, pointer)), pointer)

    if lanes is None or (lanes.var in target.free and place.offsets is None):
        _store(scope, target, folded(values, lambda: _load(scope, target, element)))
    elif lanes.active is None:
        for lane in range(lanes.width):
            one(lane)
    else:
        with builder.loop(0, lanes.active) as position:
            one(position)


def _store(scope: Scope, target: Load, value: Value) -> None:
    lanes, place = scope.lanes, _place(scope, target)
    if lanes is not None:
        _prefetch_strip(scope, target, place, lanes)
    if lanes is None or value.type.lanes == 1 or lanes.active is None:
        place.store(value)
    else:
        _store_tail(place, value, lanes.active, lanes)


def _store_masked(scope: Scope, target: Load, value: Value, mask: Value) -> None:
    if value.type.lanes > 1 and scope.lanes and scope.lanes.active is not None:
        mask &= scope.lanes.mask()
    _place(scope, target).store(value, mask)


def _store_tail(place: Place, value: Value, active: Value, lanes: Lanes) -> None:
    builder, element = active.builder, value.type.scalar
    if place.items == 1 and host().has("avx512bw"):
        return builder.masked_store(value, place.pointer, lanes.mask())
    buffer = builder.alloca(value.type)
    builder.store(value, buffer)
    if place.items != 1:
        with builder.loop(0, active) as lane:
            builder.store(builder.load(element, buffer.offset(lane, element)), place.lane(lane))
        return
    # AVX's masked store is slow on AMD processors. Store one piece for each bit of the count instead.
    for piece in (lanes.width >> shift for shift in range(lanes.width.bit_length())):
        with builder.when((active & piece).ne(0)):
            start = active & -(2 * piece)
            part = builder.load(element.with_lanes(piece), buffer.offset(start, element))
            builder.store(part, place.pointer.offset(start, element))


def _lane_slot(scope: Scope, access: Load, lanes: Lanes) -> Value:
    """The address of an element of a local that holds one value for each lane of the outer loop."""
    offset = scope.builder.constant(I64, 0)
    for axis, index in enumerate(access.index):
        if access.array.shape[axis] is not ONE:
            offset += scope.get(index) * scope.get(scope.schedule.stride(access.array, axis))
    return scope.values[access.array].offset(offset * lanes.width)


def hoist_address(scope: Scope, access: Load) -> None:
    """Add up the part of an address that no loop further in changes. LLVM will not."""
    lanes = scope.lanes
    if scope.has_lane_slots(access) or access.array not in scope.values:
        return
    known = frozenset(
        (axis, atom)
        for axis, atom, _ in _terms(scope, access)
        if atom in scope.values and (scope.width(atom) == 1 or (lanes and atom is lanes.var))
    )
    if known:
        # A constant is free where the stride is one too, and without it neighbours share a register.
        axes = range(len(access.index))
        known |= {
            (axis, ONE) for axis in axes if not isinstance(scope.schedule.stride(access.array, axis), Const)
        }
        scope.bases[access] = Base(_address(scope, access, known)[0], known)


def _terms(scope: Scope, access: Load) -> Iterator[tuple[int, Expr, int]]:
    """The axis, atom and coefficient of each term of the index."""
    for axis, index in enumerate(access.index):
        if not (access.array in scope.schedule.locals and access.array.shape[axis] is ONE):
            terms, constant = linear_form(index)
            yield from ((axis, atom, scale) for atom, scale in (*terms.items(), (ONE, constant)) if scale)


def _address(
    scope: Scope, access: Load, only: Container[tuple[int, Expr]] | None = None
) -> tuple[Value, Value | None]:
    """That of the first lane, and the offsets of gathered lanes from it."""
    lanes, offsets = scope.lanes, None
    pointer, included = scope.bases.get(access) or Base(scope.values[access.array], frozenset())
    for axis, atom, scale in _terms(scope, access):
        if (axis, atom) in included or (only is not None and (axis, atom) not in only):
            continue
        stride = scope.get(scope.schedule.stride(access.array, axis))
        value = lanes.first if lanes and atom is lanes.var else scope.get(atom)
        if value.type.lanes == 1:
            pointer = _moved(pointer, value, stride, scale)
        else:
            scattered = value * (stride * scale)
            offsets = scattered if offsets is None else offsets + scattered
    return pointer, offsets


def _moved(pointer: Value, count: Value, stride: Value, scale: int) -> Value:
    key = pointer.text, count.text, stride.text, scale
    return pointer.builder.shared(
        key, lambda: [pointer.offset((count if scale == 1 else count * scale) * stride)]
    )[0]


def _place(scope: Scope, access: Load) -> Place:
    (pointer, offsets), lanes, schedule = _address(scope, access), scope.lanes, scope.schedule
    step = schedule.step(access, lanes.var) if lanes else ZERO
    known = isinstance(step, Const) and offsets is None
    return Place(pointer, scope.get(step), offsets, step.label / access.dtype.itemsize if known else None)
