"""The steps of a plan. Each array and view is made just before its first use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from symtrace.ir.program import Node, Value
from symtrace.passes.fusion.block import View
from symtrace.passes.fusion.merging import Merged, Nest, private_arrays
from symtrace.passes.fusion.sharing import Launch, share
from symtrace.passes.fusion.statements import Call, CheckIndices, buffers
from symtrace.passes.loops.expressions import Array, Load, find
from symtrace.passes.loops.kernel import Kernel

_C_ORDERED = frozenset(["copy", "zeros", "ones", "full", "eye", "tri"])


@dataclass(eq=False)
class Allocate:
    """Make `array`, with no contents. Its best layout is that of `like.transpose(axes)`, if given."""

    array: Array
    like: Array | None = None
    axes: tuple[int, ...] = ()


@dataclass(eq=False)
class Reuse:
    """Let `array` be `donor`, which the next launch reads for the last time."""

    array: Array
    donor: Array


@dataclass(eq=False)
class ToScalar:
    """Replace the 0-d array that holds `value` by the NumPy scalar that it is."""

    value: Value


Step: TypeAlias = Node | Allocate | Reuse | Launch | CheckIndices | ToScalar


class Sequencer:
    """`pending` are the nodes of views that have not been made. The layout of `visible` values matters."""

    def __init__(self, views: Mapping[Value, View], pending: dict[Value, Node], visible: set[Value]) -> None:
        self._views = views
        self._pending = pending
        self._visible = visible
        self._made: set[Array] = set()
        self._boxed: set[Value] = set()
        self._steps: list[Step] = []

    def steps(
        self, merged: Sequence[Merged], needed: set[Array], results: Iterable[Value], disposable: set[Value]
    ) -> list[Step]:
        nests = [item for item in merged if isinstance(item, Nest)]
        private = private_arrays(nests, needed)
        kernels = {nest: kernel for nest in nests if (kernel := nest.kernel(private)).stages}
        launches = dict(zip(kernels, share(list(kernels.values())), strict=True))
        last_user = {buffer: item for item in merged for buffer in _buffers_used(item)}
        for item in merged:
            if isinstance(item, Call):
                for value in item.node.reads():
                    self._realise(value)
                self._steps.append(item.node)
                self._made.update(self._views[v].array for v in item.node.defines() if v in self._views)
            elif isinstance(item, CheckIndices):
                self._steps.append(item)
            elif item in launches:
                arrays = launches[item].arrays
                donors = [
                    array
                    for array in arrays
                    if array.label.value in disposable
                    and not self._is_missing(array)
                    and all(last_user[buffer] is item for buffer in buffers(array))
                ]
                for array in filter(self._is_missing, arrays):
                    self._make(self._placed(array, item, kernels[item], donors))
                launches[item].statements = item.statements
                self._steps.append(launches[item])
        for value in results:
            self._realise(value)
        return self._steps

    def _is_missing(self, array: Array) -> bool:
        return array.label.fresh and array not in self._made

    def _make(self, step: Allocate | Reuse) -> None:
        self._made.add(step.array)
        self._steps.append(step)
        value = step.array.label.value
        if value is not None and value.scalar:
            self._boxed.add(value)

    def _placed(self, array: Array, nest: Nest, kernel: Kernel, donors: list[Array]) -> Allocate | Reuse:
        """Take the memory of an array that is read in step, or else its layout, as NumPy does."""
        makers = [s for s in nest.statements if s.defines and s.target.array is array]
        if not makers or _promises_c_order(makers[0].node) or array.label.value in self._visible:
            return Allocate(array)
        target = makers[0].target
        for donor in donors:
            if _can_overwrite(donor, target, kernel):
                donors.remove(donor)
                return Reuse(array, donor)
        for load in find(Load, kernel.roots) if len(target.free) > 1 else ():
            if Counter(load.index) == Counter(target.index) and not self._is_missing(load.array):
                axes = tuple(load.index.index(own) for own in target.index)
                if len(set(axes)) == len(axes) and array.shape == tuple(load.array.shape[a] for a in axes):
                    return Allocate(array, load.array, axes)
        return Allocate(array)

    def _realise(self, value: Value) -> None:
        """Put `value` in its local, as the object that NumPy would have made."""
        chain: list[Node] = []
        while value in self._pending:
            chain.append(self._pending.pop(value))
            value = chain[-1].args[0]
        view = self._views.get(value)
        if view is not None and self._is_missing(view.array):
            self._make(Allocate(view.array))
        if value in self._boxed:
            self._boxed.remove(value)
            self._steps.append(ToScalar(value))
        self._steps += reversed(chain)


def _promises_c_order(node: Node) -> bool:
    return node.op.name in _C_ORDERED or any(type(leaf) is str and leaf == "C" for leaf in node.operands())


def _buffers_used(item: Merged) -> list[Hashable]:
    if isinstance(item, Call):
        return [buffer for value in item.node.reads() for buffer in value.buffers]
    return [buffer for array in item.arrays for buffer in buffers(array)] if isinstance(item, Nest) else []


def _can_overwrite(donor: Array, target: Load, kernel: Kernel) -> bool:
    """Whether each element of `donor` has been read by the time that it is written as `target`'s."""
    if (donor.dtype, donor.shape) != (target.dtype, target.array.shape) or donor in kernel.written:
        return False
    overwritten = False
    for stage in kernel.stages:
        stores = [store.target for store in stage.stores if store.target.array is target.array]
        if any(store is not target for store in stores):
            return False
        for load in find(Load, stage.roots):
            if buffers(load.array).isdisjoint(buffers(donor)):
                continue
            if load.array is not donor or overwritten:
                return False
            # An earlier stage may read anywhere in its own row.
            pairs = zip(load.index, target.index, strict=True)
            if any(read is not written and (stores or written in kernel.outer) for read, written in pairs):
                return False
        overwritten |= bool(stores)
    return True
