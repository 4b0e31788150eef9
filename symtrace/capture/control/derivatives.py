"""Traces a function, and then its derivative in some of its arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtrace.capture.control.carries import Flat, flatten, operand_of, same_frame
from symtrace.capture.control.fragments import enrol, proxy_of, splice, transforming
from symtrace.capture.recording.examples import overlapping_groups
from symtrace.capture.state.forms import Choice, decided
from symtrace.capture.state.loading import State
from symtrace.core.operands import ArrayProxy, is_array, spec_of
from symtrace.core.table import OPS, apply
from symtrace.ir.details import Details
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Buffer, Node, Region, buffers_of, buffers_written, walk
from symtrace.ir.spec import Spec
from symtrace.ir.trees import leaves, map_leaves
from symtrace.numpy_ops.conversions import FLAG
from symtrace.recorder import at, refuse, user_line
from symtrace.symbolic.checking import require
from symtrace.symbolic.scalars import Sym, is_number, number_type
from symtrace.transforms.grad import differentiate


def renamed(state: State, item: Any, op: str = "asanyarray") -> Any:
    """The same array or number, by a name that nothing else has and that the trace cannot fold away.

    It passes through the `op`, which gives an array as it is.
    """
    tracer, like = state.tracer, spec_of(item)
    if not is_array(item):
        boxed = tracer.new_array(Spec.of((), like.dtype), (Buffer(),))
        tracer.append(
            Node(OPS["full"], ((), operand_of(state, item), like.dtype), {}, boxed._value, user_line())
        )
        scalar = (boxed if op == "asanyarray" else renamed(state, boxed, op))[()]
        return scalar.item() if is_number(item) else scalar
    source = item._value
    view = tracer.new_array(Spec.of(item.shape, item.dtype), source.buffers, source.read_only)
    details = Details(source_axes=tuple(range(item.ndim)))
    tracer.append(Node(OPS[op], (source,), {}, view._value, user_line(), Aliasing.VIEW, details=details))
    return view


def merged(state: State, result: Any) -> Any:
    """A number whose type depends on the way taken, as one number."""
    if type(result) is tuple:
        return tuple(merged(state, part) for part in result)
    if type(result) is not Choice:
        return result
    options = [option for _, option in result.options]
    if not all(is_number(option) or getattr(option, "ndim", None) == 0 for option in options):
        return decided(result)
    # As arrays, Python's numbers have the dtypes that they would have in a stack.
    *others, found = (state.tracer.call(np.array, option) for option in options)
    for (holds, _), option in zip(result.options[-2::-1], others[::-1], strict=True):
        found = state.tracer.call(np.where, holds, option, found)[()]
    return found


def trace_derivative(
    state: State,
    call: Callable[[list[Any]], tuple[Any, Any]],
    arguments: Sequence[Any],
) -> tuple[Any, Any, Any]:
    """`call` takes the arguments, and gives a result to differentiate and another that only goes with it.

    Returns those two, and the result's structure with the derivatives in all arguments for each of its items.
    """
    tracer = state.tracer
    flats = [flatten(state, argument) for argument in arguments]
    inputs = [[renamed(state, item) for item in flat.items] for flat in flats]
    given = [flat.copied(state, items) for flat, items in zip(flats, inputs, strict=True)]
    nodes, start, line = tracer.open_nodes, len(tracer.open_nodes), user_line()
    result, aux = call(given)
    _require_unchanged(state, flats, given, inputs)
    outputs, body = flatten(state, result), nodes[start:]
    _require_apart(state, body)
    others = _copyable(aux, body)
    groups = leaves(inputs), outputs.items, others
    sources, targets, extras = ([operand_of(state, item) for item in items] for items in groups)
    is_protected = tracer.last_protected is not None and tracer.last_protected[0] >= start
    with transforming(state):
        derivative = differentiate(body, sources, targets, extras, state.env, line, is_protected)
    if derivative.own is not body:
        enrol(state, derivative.own)
        tracer.replace_nodes(start, derivative.own)
    for value, place in derivative.contiguous.items():
        with at(place):
            if not require(apply(FLAG, proxy_of(state, value), "c_contiguous"), "written through a reshape"):
                refuse(
                    "a reshape of an array that is not contiguous is written", "Write to the array itself."
                )
    splice(state, derivative.nodes)
    if derivative.values is not None:
        for node in walk(body):
            node.is_optional = True
        values = [proxy_of(state, value) for value in derivative.values]
        result = outputs.copied(state, values)
        copies = dict(zip(map(id, others), values[len(targets) :], strict=True))
        aux = map_leaves(lambda leaf: copies.get(id(leaf), leaf), aux) if copies else aux
    rows = [_like_arguments(state, flats, slopes) for slopes in derivative.slopes]
    return result, aux, lambda pick: outputs.copied(state, list(map(pick, rows)))


def _like_arguments(state: State, flats: list[Flat], slopes: list[Any]) -> list[Any]:
    remaining = (proxy_of(state, slope) for slope in slopes)

    def like(item: Any) -> Any:
        slope = next(remaining)
        if slope.ndim:
            return slope
        if is_number(item):
            return slope.item()
        return (
            state.tracer.call(np.array, slope) if is_array(item) else slope[()] if is_array(slope) else slope
        )

    return [flat.copied(state, list(map(like, flat.items))) for flat in flats]


def _copyable(aux: Any, body: list[Node]) -> list[Any]:
    """The numbers and arrays in it that a copy of the function can give as well as the function."""
    written = buffers_written(body)
    arrays = (leaf for leaf in leaves(aux) if isinstance(leaf, ArrayProxy))
    plain = [array for array in arrays if array.dtype != object and written.isdisjoint(array._value.buffers)]
    return plain + [leaf for leaf in leaves(aux) if isinstance(leaf, Sym) and number_type(leaf) is not bool]


def _require_unchanged(state: State, flats: list[Flat], given: list[Any], inputs: list[list[Any]]) -> None:
    for flat, argument, items in zip(flats, given, inputs, strict=True):
        now = flatten(state, argument)
        if not same_frame(flat.frame, now.frame) or any(
            a is not b for a, b in zip(now.items, items, strict=True)
        ):
            refuse(
                "the function changes a list, dict or dataclass that it is differentiated in",
                "Change a copy of it.",
            )


def _require_apart(state: State, body: list[Node]) -> None:
    """Inputs that overlap have buffers of their own until the trace ends."""
    tracer = state.tracer
    writers = {buffer: node for node in walk(body) for value in node.writes for buffer in value.buffers}
    used = set(buffers_of(*Region([], body, []).captured))
    examples = tracer.evaluator.examples
    arrays = {
        v: examples[v] for v in tracer.inputs if v in examples and not v.scalar and v.buffers[0] in used
    }
    for group in overlapping_groups(arrays) if writers else ():
        for value in group if len(group) > 1 else ():
            if value.buffers[0] in writers:
                with at(writers[value.buffers[0]].line):
                    refuse("an array that is written shares memory with another input", "Pass a copy.")
