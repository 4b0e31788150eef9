"""Traces a function on one item of a batch, for `st.vmap`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symtrace.capture.bytecode.flow import NoRegion
from symtrace.capture.control.carries import flatten, operand_of, watching_for_changes
from symtrace.capture.control.fragments import numbers_in, proxy_of, splice, transforming
from symtrace.capture.proxies.proxies import apparent_type
from symtrace.capture.state.loading import State
from symtrace.core import effects
from symtrace.core.operands import is_array
from symtrace.core.shapes import equal
from symtrace.errors import TypeRefusal, ValueRefusal
from symtrace.ir.details import At, Details, whole_axes
from symtrace.ir.op import Aliasing
from symtrace.ir.program import Buffer, Node, walk
from symtrace.ir.spec import Spec, size_text
from symtrace.numpy_ops.indexing import GETITEM
from symtrace.recorder import at, refuse, user_line
from symtrace.symbolic.checking import hint_of
from symtrace.symbolic.expressions import TRUE
from symtrace.symbolic.scalars import is_number
from symtrace.transforms.vmap import map_over

_MERGE = "Keep what depends on the item in arrays and numbers, or use np.where."


def trace_map(
    state: State,
    title: str,
    function: Any,
    call: Callable[[Any], Any],
    args: tuple[Any, ...],
    in_axes: Any,
    out_axes: Any,
) -> Any:
    """`call` takes the arguments for one item, and calls the `function`."""
    tracer, line, protected = state.tracer, user_line(), state.tracer.last_protected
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
        picked = iter([_pick(state, batch, index) for _, batch in batches])
        given = _by_axes(state, title, in_axes, args, lambda *_: next(picked), "argument")
        check = watching_for_changes(state, function, args)
        try:
            outputs = flatten(state, call(given))
        except NoRegion as refused:
            with at(refused.cause.line):
                refuse(f"{title}: the way taken may differ by item, and {refused.cause.problem}", _MERGE)
        check()
        items = [tracer.call(np.array, item) if is_number(item) else item for item in outputs.items]
        results = [operand_of(state, item) for item in items]
    _require_no_stores(title, nodes)
    with transforming(state):
        picks, body = nodes[: len(batches)], nodes[len(batches) :]
        made, stacks = map_over(picks, body, results, index, getattr(count, "expr", count), state.env, line)
    splice(state, made)
    if tracer.last_protected is not protected:
        tracer.protect_to_the_end()
    tracer.plan.has_merged |= any(node.op.effect for node in walk(body))
    result = outputs.copied(state, [proxy_of(state, stack) for stack in stacks])

    def place(x: Any, axis: int, label: str) -> Any:
        return _moved(state, title, x, 0, axis, label)

    return _by_axes(state, title, out_axes, result, place, "result")


def _by_axes(state: State, title: str, axes: Any, tree: Any, change: Callable[..., Any], label: str) -> Any:
    """The tree with `change(item, axis, label)` for each array or number that has an axis in `axes`."""
    if axes is None:
        if label.startswith("result") and flatten(state, tree).items:
            refuse(f"{title}: out_axes has None for the {label}", "Give it an axis.", ValueRefusal)
        return tree
    is_root, kind = label == "argument", apparent_type(tree)
    if is_root and not isinstance(axes, (tuple, list, dict)):
        axes = (axes,) * len(tree)
    if not isinstance(axes, (tuple, list, dict)):
        if not hasattr(axes, "__index__"):
            problem = f"an axis must be an int or None, not a {type(axes).__qualname__}"
            refuse(f"{title}: {problem}", "Give them in tuples, lists or dicts.", TypeRefusal)
        flat = numbers_in(state, tree, f"{title}: {label}")
        items = [change(item, operator.index(axes), label) for item in flat.items]
        return flat.copied(state, items) if items else tree
    if isinstance(axes, dict):
        fits = kind is dict and set(keys := list(tree)) == set(axes)
    else:
        keys = list(range(len(axes)))
        fits = issubclass(kind, (tuple, list)) and state.tracer.call(len, tree) == len(axes)
    if not fits:
        name = "out_axes" if label.startswith("result") else "in_axes"
        problem = f"{axes!r} in {name} does not fit the {label}{'s' * is_root}"
        refuse(f"{title}: {problem}", "Give an axis or None for each part.", ValueRefusal)
    labels = [f"{label} {key}" if is_root else f"{label}[{key!r}]" for key in keys]
    parts = [
        _by_axes(state, title, axes[k], tree[k], change, own) for k, own in zip(keys, labels, strict=True)
    ]
    if kind is dict:
        return dict(zip(keys, parts, strict=True))
    return parts if kind is list else tuple.__new__(kind, parts)


def _moved(state: State, title: str, x: Any, source: int, destination: int, label: str) -> Any:
    if not -x.ndim <= (axis := source or destination) < x.ndim:
        counting = " with that of the batch" if destination else ""
        problem = f"{label} has {x.ndim} axes{counting}, so it has no axis {axis}"
        refuse(f"{title}: {problem}", "Check in_axes and out_axes.", ValueRefusal)
    return state.tracer.call(np.moveaxis, x, source, destination) if axis % x.ndim else x


def _common_count(title: str, batches: Sequence[tuple[str, Any]]) -> Any:
    if not batches:
        refuse(
            f"{title}: no argument is mapped", "Give an axis in in_axes for at least one array.", ValueRefusal
        )
    (first, count), *others = [(label, batch.shape[0]) for label, batch in batches]
    for label, size in others:
        if not equal(count, size):
            sizes = [size_text(n if hint_of(n) is None else hint_of(n)) for n in (count, size)]
            problem = f"the batch sizes differ: {first} has {sizes[0]} items, and {label} has {sizes[1]}"
            refuse(
                f"{title}: {problem}",
                "Give None in in_axes for an argument that is not a batch.",
                ValueRefusal,
            )
    return count


def _pick(state: State, batch: Any, index: Any) -> Any:
    """The trace learns nothing from the index, since the nodes may run for no item, all at once."""
    tracer, source, is_scalar = state.tracer, batch._value, batch.ndim == 1
    buffers = (Buffer(),) if is_scalar else source.buffers
    item = tracer.new_array(Spec.of(batch.shape[1:], batch.dtype, is_scalar), buffers, source.read_only)
    details = Details(index=(At(index), *whole_axes(source.shape[1:])))
    aliasing = Aliasing.FRESH if is_scalar else Aliasing.VIEW
    tracer.append(Node(GETITEM, (source, index), {}, item._value, user_line(), aliasing, details=details))
    return item


def _require_no_stores(title: str, nodes: list[Node]) -> None:
    own = {made for node in walk(nodes) for made in node.defines()}
    for node in walk(nodes):
        if node.op in effects.STORES and node.args[0] not in own:
            with at(node.line):
                refuse(f"{title}: the function changes a Python object", "Return the new value instead.")
