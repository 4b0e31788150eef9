"""Finds the loops over single elements whose iterations can run side by side, one to a vector lane.

No operation is reordered within an iteration, so each result keeps its bits.
"""

from collections.abc import Collection, Hashable, Sequence
from functools import reduce
from itertools import combinations, product
from typing import Any

import sympy

from symtrace.ir.program import Buffer, Value, carries_of
from symtrace.loops.fusion.speculation import Unfusable, only_if
from symtrace.loops.ir.expressions import (
    INDEX,
    Apply,
    Argument,
    Array,
    Load,
    find,
    linear_form,
    only_marks,
    walk,
)
from symtrace.loops.ir.expressions import Expr as Element
from symtrace.loops.ir.kernel import Store, cost
from symtrace.loops.ir.splitting import is_split
from symtrace.loops.ir.statements import (
    Assign,
    Bind,
    Body,
    Control,
    For,
    If,
    Lanes,
    MachineStep,
    MakeView,
    Ramp,
)
from symtrace.loops.ir.storage import buffers, is_in_a_register, key_of
from symtrace.loops.whole.hoisting import Hoister, degree
from symtrace.loops.whole.totals import Totals
from symtrace.symbolic import operations as ops
from symtrace.symbolic.expressions import (
    TRUE,
    Expr,
    as_expr,
    is_expr,
    postorder,
    relation,
    symbols_of,
    type_of,
)

_FEWEST_ITERATIONS = 8
ITERATIONS = 8  # as a guess, of each inner loop

# What lanes save, in scalar instructions. Under a mask, most lanes may be idle.
_VECTOR, _COSTLY = 1, 4
_GATHER, _MASKED_GATHER = -1, -4
_CALL, _MASKED_CALL = -2, -40
_FOLD = -4  # A chain of sums sets the pace of a light loop, with lanes or without.

_IN_VECTORS = "sqrt floor ceil trunc isnan isinf isfinite fabs copysign"
_LIBM = {op for (name, _), op in ops.MATH.items() if name not in _IN_VECTORS.split()}
_LIBM |= {ops.FloatPow, ops.PowerIsComplex}


def plan_lanes(loop: For, shared: Collection[Buffer]) -> Lanes | None:
    """None if its iterations may depend on one another, or lanes would not pay."""
    start, stop, step = loop.bounds
    is_short = (stop - start).is_Integer and stop - start < _FEWEST_ITERATIONS
    if step != 1 or is_short or not all(map(_is_a_number, loop.node.results)):
        return None
    try:
        return _Analysis(loop).plan(shared)
    except Unfusable:
        return None


def _is_a_number(variable: Any) -> bool:
    return is_expr(variable) or (type(variable) is Value and is_in_a_register(variable))


def _divides(divisor: Any) -> bool:
    """Whether integers must go through the divider, which takes no vectors."""
    return not (isinstance(divisor, int | sympy.Integer) and int(divisor).bit_count() == 1 and divisor > 0)


def _as_number(index: Element) -> Expr | None:
    """None unless Python's numbers alone make it."""
    terms, constant = linear_form(index)
    if not all(isinstance(atom, Argument) and type_of(atom.label) is int for atom in terms):
        return None
    return sympy.Add(constant, *(atom.label * scale for atom, scale in terms.items()))


class _Analysis:
    def __init__(self, loop: For) -> None:
        self._loop, self._hoister = loop, Hoister(loop)
        variables = loop.bodies[0].region.parameters
        self._totals = Totals(variables[1:])
        self._varying: set[Hashable] = set(variables)  # the symbols and scalars that differ by lane
        self._ramps: dict[Element, Ramp] = {}
        self._loads: list[Load] = []
        self._in_bounds: set[Load] = set()
        self._entered: set[Control] = set()
        self._stores: list[Load] = []
        self._counted: set[Any] = set()
        self._weight, self._is_masked, self._has_masks, self._gain = 1, False, False, 0

    def plan(self, shared: Collection[Buffer]) -> Lanes:
        self._body(self._loop.bodies[0])
        sums = self._totals.are_added_to(self._loop.bodies[0].region.results)
        self._count(_FOLD * sum(sums))
        written = dict.fromkeys(store.array for store in self._stores)
        only_if(self._gain > 0)
        for store, other in product(self._stores, (*self._loads, *self._stores)):
            if key_of(store.array) is key_of(other.array):
                self._keep_apart(store, other)
        read = dict.fromkeys(load.array for load in self._loads)
        apart = [
            (one, other)
            for one, other in combinations(written | read, 2)
            if one in written and key_of(one) is not key_of(other) and buffers(one) & buffers(other)
        ]
        seen = {*shared, *(buffer for array in read for buffer in buffers(array))}
        repeatable = {array for array in written if seen.isdisjoint(buffers(array))}
        return Lanes(
            self._hoister.hoisted,
            self._ramps,
            self._in_bounds,
            apart,
            repeatable,
            sums,
            self._entered,
            self._has_masks,
            self._gain,
        )

    def _keep_apart(self, store: Load, other: Load) -> None:
        """No lane may write what another touches: they move along an axis in step, or differ on one."""
        hoister, differences = self._hoister, []
        for index, others in zip(store.index, other.index, strict=True):
            ramp = self._ramps.get(index)
            if ramp and ramp == self._ramps.get(others) and hoister.is_known(ramp.origin):
                return
            own, fixed = _as_number(index), _as_number(others)
            if own is None or fixed is None or self._number_varies(fixed):
                continue
            if (
                hoister.is_known(own)
                and hoister.is_known(fixed)
                and hoister.plain(own) != hoister.plain(fixed)
            ):
                differences.append(relation(own, "!=", fixed))
        only_if(bool(differences))
        hoister.hoisted.checks[reduce(ops.Or.node, differences)] = None

    def _count(self, saving: int) -> None:
        self._gain += self._weight * saving

    def _count_call(self) -> None:
        self._count(_MASKED_CALL if self._is_masked else _CALL)

    def _number_varies(self, number: Expr) -> bool:
        return not self._varying.isdisjoint(symbols_of(number))

    def _varies(self, element: Element) -> bool:
        return any(self._number_varies(argument.label) for argument in find(Argument, [element])) or any(
            key_of(array) in self._varying for array in find(Array, [element])
        )

    def _body(self, body: Body) -> None:
        for segment in body.segments:
            self._totals.avoid(list(segment.conditions))
            for condition in segment.conditions:
                if not self._hoister.hoist(condition):
                    self._number(condition)
            for number in segment.numbers:
                self._totals.follow(number)
                self._number(number)
            for step in segment.steps:
                self._step(step)

    def _step(self, step: MachineStep) -> None:
        if isinstance(step, Control):
            self._control(step)
        elif isinstance(step, Bind):
            self._totals.avoid([step.element])
            self._define(step.symbol, step.element)
        elif isinstance(step, MakeView) and is_in_a_register(step.value):
            self._define(step.value, Load(step.view.array, ()))
        elif isinstance(step, Assign) and is_in_a_register(key := step.target.array.label.value):
            self._define(key, step.value)
        elif isinstance(step, Assign) and Store(step.target, step.value).mask is None:
            self._totals.avoid([step.value, step.target])
            self._elements([step.value, *step.target.index])
            self._access(step.target, is_load=False)
        else:
            raise Unfusable

    def _define(self, variable: Hashable, value: Element) -> None:
        self._elements([value])
        self._totals.define(variable, value)
        if self._varies(value):
            self._varying.add(variable)

    def _control(self, control: Control) -> None:
        node, outer = control.node, (self._weight, self._is_masked)
        merged = [*node.results, *(variable for region in node.regions for variable in region.parameters)]
        only_if(all(map(_is_a_number, merged)))
        if isinstance(control, For):
            only_if(control.bounds[2].is_Integer and control.bounds[2] != 0)
            diverges = any(map(self._number_varies, control.bounds))
            if not diverges:
                merged.remove(control.index)
        else:
            diverges = not isinstance(control, If) or self._number_varies(control.condition)
        self._varying.update(merged)
        starts, _, names = carries_of(node) if node.op.repeats else ([], [], [])
        self._totals.avoid(node.args[: len(node.args) - len(starts)])
        for start, _, *parameters in zip(starts, *names, strict=True):
            if self._totals.follow(start):  # as a loop's index is, if it is used after the loop
                self._entered.add(control)
                for parameter in parameters:
                    self._totals.define(parameter, start)
        self._weight *= ITERATIONS if node.op.repeats else 1
        self._is_masked |= diverges
        self._has_masks |= diverges
        with self._hoister.inside(control):
            for body in control.bodies:
                self._body(body)
        self._weight, self._is_masked = outer
        if isinstance(control, If):
            for result, *sides in zip(node.results, *(side.results for side in node.regions), strict=True):
                self._totals.define(result, *sides)
        else:
            self._totals.avoid([result for region in node.regions for result in region.results])

    def _number(self, number: Expr) -> None:
        for part in postorder(number, self._counted):
            self._counted.add(part)
            if part.args and self._number_varies(part):
                only_if(not isinstance(part, ops.IntPow) or not self._number_varies(part.args[1]))
                if type(part) in _LIBM or (
                    isinstance(part, ops.FloorDiv | ops.Mod) and _divides(part.args[1])
                ):
                    self._count_call()
                else:
                    self._count(_COSTLY if isinstance(part, ops.TrueDiv | ops.MATH["sqrt", 1]) else _VECTOR)

    def _elements(self, roots: Sequence[Element]) -> None:
        for expr in walk(roots):
            only_if(not is_split(expr.dtype))
            if isinstance(expr, Load) and not is_in_a_register(expr.array.label.value):
                self._access(expr, is_load=True)
            elif isinstance(expr, Apply) and not only_marks(expr) and self._varies(expr):
                last = expr.operands[-1]
                only_if(not expr.op.endswith("scalar_power") or not self._varies(last))
                is_division = expr.op in ("floor_divide", "remainder") and expr.dtype == INDEX
                if expr.op == "libm.pow" or (is_division and _divides(last.label)):
                    self._count_call()
                else:
                    self._count(min(cost(expr), _COSTLY))

    def _access(self, access: Load, is_load: bool) -> None:
        """Arrays are taken to be in C order. In another, the code is as right, and slower."""
        only_if(not is_split(access.dtype))
        (self._loads if is_load else self._stores).append(access)
        steps = list(map(self._step_of, access.index))
        if all(step == 0 for step in steps):
            return
        needs_mask = self._is_masked and not (is_load and self._hoist_bounds(access))
        is_contiguous = steps == [0] * (len(steps) - 1) + [1]
        self._count(_VECTOR if is_contiguous else _MASKED_GATHER if needs_mask else _GATHER)

    def _hoist_bounds(self, load: Load) -> bool:
        """Returns whether it then needs no mask, for which it would have to wait."""
        for index, size in zip(load.index, load.array.shape, strict=True):
            if (position := _as_number(index)) is None:
                return False
            bounds = relation(position, ">=", as_expr(0)), relation(position, "<", as_expr(size.label))
            if not all(bound is TRUE or self._hoister.hoist(bound) for bound in bounds):
                return False
        self._in_bounds.add(load)
        return True

    def _step_of(self, index: Element) -> int | None:
        """How far it moves from lane to lane, if that is a constant."""
        if (position := _as_number(index)) is None:
            return None if self._varies(index) else 0
        hoister, lane = self._hoister, self._loop.index
        position = hoister.plain(position)
        if not self._varies(index):
            return 0
        if degree(position, lane) != 1:
            return None
        origin, following = (hoister.plain(position, {lane: as_expr(value)}) for value in (0, 1))
        if not (step := following - origin).is_Integer or not step or self._number_varies(origin):
            return None
        self._ramps[index] = Ramp(origin, int(step))
        return int(step)
