"""Traces a function on one item of a batch, for `st.vmap`."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from symtrace.capture.bytecode.flow import NoRegion
from symtrace.capture.control.carries import flatten, operand_of, watching_for_changes
from symtrace.capture.control.fragments import proxy_of, splice, transforming
from symtrace.capture.control.regions import bound_in, mentions
from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.state.loading import State
from symtrace.core import effects
from symtrace.core.operands import is_array, spec_of
from symtrace.core.shapes import equal
from symtrace.errors import TraceError, TypeRefusal, ValueRefusal
from symtrace.ir.details import At, Details, whole_axes
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Buffer, Node, Region, walk
from symtrace.ir.spec import Spec, size_text
from symtrace.numpy_ops.indexing import GETITEM
from symtrace.recorder import at, refuse, user_line
from symtrace.symbolic.checking import hint_of
from symtrace.symbolic.expressions import TRUE
from symtrace.transforms.vmap import map_over


def trace_map(
    state: State, title: str, function: Any, call: Callable[[Any], Any], args: tuple[Any, ...], in_axes: Any, out_axes: Any
) -> Any:
    """`call` takes the arguments for one item, and calls the `function`."""
    tracer, line = state.tracer, user_line()
    batches: list[tuple[str, Any]] = []

    def note(x: Any, axis: int, label: str) -> Any:
        if not is_array(x):
            problem = f"{label} is of type {apparent_type(x).__name__}, which has no axis to map"
            refuse(f"{title}: {problem}", "Pass an array, or give it None in in_axes.", TypeRefusal)
        batches.append((label, _moved(state, title, x, axis, 0, label)))
        return x

    _by_axes(state, title, in_axes, args, note, "argument")
    count = _common_count(title, batches)
    if not tracer.env.region_depth:
        tracer.plan.begin_nest()
    with tracer.region(TRUE) as nodes, tracer.plan.walk_of(trace_map):
        index = tracer.new_number("item", int)[1]
        items = iter([_pick(state, batch, index) for _, batch in batches])
        given = _by_axes(state, title, in_axes, args, lambda *_: next(items), "argument")
        check = watching_for_changes(state, function, args)
        try:
            outputs = flatten(state, call(given))
        except NoRegion as refused:
            with at(refused.cause.line):
                refuse(f"{title}: the way taken may differ by item, and {refused.cause.problem}", _MERGE)
        check()
        results = [operand_of(state, item) for item in outputs.items]
    _require_a_stack(title, nodes, outputs.items)
    with transforming(state):
        picks, body = nodes[: len(batches)], nodes[len(batches) :]
        made, stacks = map_over(picks, body, results, index, operand_of_size(count), state.env, line)
    splice(state, made)
    tracer.plan.has_merged |= any(node.op.effect for node in walk(body))
    result = outputs.copied(state, [proxy_of(state, stack) for stack in stacks])
    return _by_axes(state, title, out_axes, result, lambda x, axis, label: _moved(state, title, x, 0, axis, label), "result")


_MERGE = "Keep what depends on the item in arrays and numbers, or use np.where."


def operand_of_size(size: Any) -> Any:
    return getattr(size, "expr", size)


def _by_axes(state: State, title: str, axes: Any, tree: Any, change: Callable[..., Any], label: str) -> Any:
    """The tree with `change(item, axis, label)` for each array or number that has an axis in `axes`."""
    if axes is None:
        return tree
    if not isinstance(axes, (tuple, list, dict)):
        if type(tree) is tuple and label == "argument":
            return _by_axes(state, title, (axes,) * len(tree), tree, change, label)
        flat = flatten(state, tree)
        return flat.copied(state, [change(item, operator.index(axes), label) for item in flat.items]) if flat.items else tree
    keys = list(axes) if isinstance(axes, dict) else range(len(axes))
    kind = apparent_type(tree)
    if not (set(tree) == set(keys) if kind is dict else issubclass(kind, (tuple, list)) and state.tracer.call(len, tree) == len(keys)):
        name = "out_axes" if label.startswith("result") else "in_axes"
        refuse(f"{title}: {axes!r} in {name} does not fit the {label}{'s' * (label == 'argument')}", "Give an axis or None for each part.", ValueRefusal)
    parts = {
        key: _by_axes(state, title, axes[key], tree[key], change, f"{label} {key}" if label == "argument" else f"{label}[{key!r}]")
        for key in (list(tree) if kind is dict else keys)
    }
    return parts if kind is dict else list(parts.values()) if kind is list else tuple.__new__(kind, parts.values())


def _moved(state: State, title: str, x: Any, source: int, destination: int, label: str) -> Any:
    if not -x.ndim <= (axis := source or destination) < x.ndim:
        problem = f"{label} has {x.ndim} axes{' with that of the batch' * bool(destination)}, so it has no axis {axis}"
        refuse(f"{title}: {problem}", "Check in_axes and out_axes.", ValueRefusal)
    return state.tracer.call(np.moveaxis, x, source, destination) if axis % x.ndim else x


def _common_count(title: str, batches: Sequence[tuple[str, Any]]) -> Any:
    if not batches:
        refuse(f"{title}: no argument is mapped", "Give an axis in in_axes for at least one array.", ValueRefusal)
    (first, count), *others = [(label, batch.shape[0]) for label, batch in batches]
    for label, size in others:
        if not equal(count, size):
            sizes = [size_text(n if hint_of(n) is None else hint_of(n)) for n in (count, size)]
            problem = f"the batch sizes differ: {first} has {sizes[0]} items, and {label} has {sizes[1]}"
            refuse(f"{title}: {problem}", "Give None in in_axes for an argument that is not a batch.", ValueRefusal)
    return count


def _pick(state: State, batch: Any, index: Any) -> Any:
    """The trace learns nothing from the index, since the nodes may run for no item, all at once."""
    tracer, source, is_scalar = state.tracer, batch._value, batch.ndim == 1
    spec, buffers = Spec.of(batch.shape[1:], batch.dtype, is_scalar), (Buffer(),) if is_scalar else source.buffers
    item = tracer.new_array(spec, buffers, source.read_only)
    details = Details(index=(At(index), *whole_axes(source.shape[1:])))
    aliasing = Aliasing.FRESH if is_scalar else Aliasing.VIEW
    tracer.append(Node(GETITEM, (source, index), {}, item._value, user_line(), aliasing, details=details))
    return item


def _require_a_stack(title: str, nodes: list[Node], results: list[Any]) -> None:
    own = {made for node in walk(nodes) for made in node.defines()}
    for node in walk(nodes):
        if node.op in effects.STORES and node.args[0] not in own:
            with at(node.line):
                refuse(f"{title}: the function changes a Python object", "Return the new value instead.")
    inner = bound_in([Region([], nodes, [])])
    if any(mentions(size, inner) for result in results for size in spec_of(result).shape):
        refuse(f"{title}: the size of a result may differ by item", "Pad it to one size, or use np.where for a mask.")
