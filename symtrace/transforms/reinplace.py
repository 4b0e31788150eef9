"""The inverse of `functionalize`: each pure update becomes a write, to a copy only if it must.

An array may be overwritten once nothing that shares its memory is needed again. Every Value is made anew,
with buffers that say what it may share. A loop's carry that each iteration only updates stops being a carry.
"""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from symtrace.core import effects
from symtrace.core.table import OPS
from symtrace.ir.buffers import assign_buffers
from symtrace.ir.op import Aliasing, writer_of
from symtrace.ir.program import Buffer, Node, Program, Region, Value, carries_of, walk
from symtrace.ir.trees import leaves, map_leaves
from symtrace.recorder import Line
from symtrace.transforms.functionalize.memory import is_array
from symtrace.transforms.functionalize.programs import Functional


def reinplace(pure: Functional) -> Program:
    """The inputs that the program was to change must be writable, and end with their final contents."""
    program, shared = pure.program, _Shared()
    shared.frozen.update(_buffers(value for value in program.inputs if value not in pure.finals))
    block = _Block(shared, program.nodes, [*leaves(program.result), *pure.finals.values()])
    for value in program.inputs:
        block.bind(value, value)
    block.run()
    stores = {
        value: block.read(final) for value, final in pure.finals.items() if block.read(final) is not value
    }
    stale = _buffers(stores)

    def kept(leaf: Any) -> Any:
        return block.copy(leaf, program.line) if _buffers([leaf]) & stale else leaf

    result, contents = map_leaves(kept, (block.read(program.result), [*stores.values()]))
    for value, final in zip(stores, contents, strict=True):
        block.made.append(Node(OPS["setitem"], (value, ..., final), {}, None, program.line, writes=(value,)))
    assign_buffers(block.made, program.inputs)
    return dataclasses.replace(program, nodes=block.made, result=result)


def _buffers(items: Iterable[Any]) -> set[Buffer]:
    return {buffer for item in items if is_array(item) for buffer in item.buffers}


def _is_only_own(place: int, ends: Sequence[Any], given: dict[int, Value]) -> bool:
    """Whether what a body returns for a carry is in no other carry's memory."""
    return _buffers(value for k, value in given.items() if k != place).isdisjoint(ends[place].buffers)


class _Shared:
    def __init__(self) -> None:
        self.renamed: dict[Any, Any] = {}
        self.frozen: set[Buffer] = set()  # the caller's, those kept elsewhere, and any that may be read-only
        self.names = (f"r{number}" for number in itertools.count())


class _Block:
    def __init__(self, shared: _Shared, nodes: Sequence[Node], results: Sequence[Any]) -> None:
        self.made: list[Node] = []
        self._shared, self._nodes, self._position = shared, nodes, -1
        self._last_use = {value: position for position, node in enumerate(nodes) for value in node.reads()}
        self._last_use |= {value: len(nodes) for value in results if type(value) is Value}
        self._needed_until: dict[Buffer, float] = defaultdict(lambda: -1)

    def run(self) -> None:
        for self._position, node in enumerate(self._nodes):  # noqa: B020
            if node.op is effects.COND:
                self._cond(node)
            elif node.op.repeats:
                self._loop(node)
            elif writer_of(node.op):
                self._update(node)
            else:
                self._call(node)

    # Names.

    def read(self, tree: Any) -> Any:
        renamed = self._shared.renamed
        return map_leaves(lambda leaf: renamed[leaf] if type(leaf) is Value else leaf, tree)

    def bind(self, old: Value, new: Value) -> None:
        self._shared.renamed[old] = new
        for buffer in new.buffers:
            self._needed_until[buffer] = max(self._needed_until[buffer], self._last_use.get(old, -1))

    def _like(self, value: Value, sources: Iterable[Any], own: bool = True) -> Value:
        buffers = (*_buffers(sources if is_array(value) else ()), *[Buffer()] * (own or value.scalar))
        return dataclasses.replace(value, name=next(self._shared.names), buffers=buffers)

    def _define(self, variables: Iterable[Any], sources: Sequence[Any], own: bool = True) -> None:
        for value in variables:
            if type(value) is Value:
                self.bind(value, self._like(value, sources, own))

    def _append(self, node: Node, **changes: Any) -> None:
        made = dataclasses.replace(node, sizes=self.read(node.sizes), **changes)
        if made.regions:
            made.writes = made.written_by_regions()
        self.made.append(made)

    # Ownership.

    def _is_free(self, buffer: Buffer) -> bool:
        return buffer not in self._shared.frozen and self._needed_until[buffer] <= self._position

    def copy(self, value: Value, line: Line) -> Value:
        made = dataclasses.replace(self._like(value, ()), read_only=False)
        self.made.append(Node(OPS["copy"], (value,), {}, made, line))
        return made

    def _claim(self, value: Value, line: Line, rivals: Iterable[Any] = ()) -> Value:
        """The array or a copy, which the present node may overwrite while it reads the `rivals`."""
        is_free = not value.read_only and all(map(self._is_free, value.buffers))
        return value if is_free and _buffers(rivals).isdisjoint(value.buffers) else self.copy(value, line)

    # Nodes.

    def _call(self, node: Node) -> None:
        args, kwargs = self.read((node.args, node.kwargs))
        regions = tuple(self._region(region, region.parameters, region.results) for region in node.regions)
        arrays = list(filter(is_array, self.read(node.reads())))
        sources = {Aliasing.FRESH: [], Aliasing.UNKNOWN: arrays}.get(node.aliasing, arrays[:1])
        is_locked = node.op is OPS["broadcast_to"] or any(
            v.read_only for v in filter(is_array, node.defines())
        )
        self._define(node.defines(), sources, own=is_locked or node.aliasing is not Aliasing.VIEW)
        if is_locked:  # Its own buffer passes that on to views of it.
            self._shared.frozen.update(v.buffers[-1] for v in filter(is_array, self.read(node.defines())))
        if node.op.effect or node.op.custom or node.aliasing is Aliasing.UNKNOWN:
            self._shared.frozen.update(_buffers([*arrays, *self.read(node.defines())]))
        self._append(
            node,
            args=args,
            kwargs=kwargs,
            results=self.read(node.results),
            writes=self.read(node.writes),
            regions=regions,
        )

    def _update(self, node: Node) -> None:
        op, (args, kwargs) = writer_of(node.op), self.read((node.args, node.kwargs))
        assert op is not None
        given = kwargs.pop("out") if "out" in kwargs else args[0]
        rivals = leaves(given)[1:]
        targets = map_leaves(lambda target: self._claim(target, node.line, rivals), given)
        written = _buffers(leaves(targets))

        def apart(leaf: Any) -> Any:  # Only a ufunc reads all that it needs before it writes.
            return self.copy(leaf, node.line) if _buffers([leaf]) & written and not op.ufunc else leaf

        if "out" in node.kwargs:
            args, kwargs = map_leaves(apart, (args, kwargs))
            kwargs["out"] = results = targets
        else:
            rest, kwargs = map_leaves(apart, (args[1:], kwargs))
            args, results = (targets, *rest), None
        for old, new in zip(leaves(node.results), leaves(targets), strict=True):
            self.bind(old, new)
        self._append(node, op=op, args=args, kwargs=kwargs, results=results, writes=tuple(leaves(targets)))

    def _region(
        self,
        region: Region,
        parameters: list[Any],
        results: list[Any],
        given: Iterable[tuple[Value, Value]] = (),
        writable: Iterable[Buffer] = (),
    ) -> Region:
        """Its parameters are `given`. Of the memory from outside, it may overwrite only the `writable`."""
        inner = _Block(self._shared, region.nodes, results)
        for old, new in (*((v, self.read(v)) for v in region.captured if type(v) is Value), *given):
            inner.bind(old, new)
        inner._needed_until.update(dict.fromkeys(inner._needed_until.keys() - set(writable), math.inf))
        inner.run()
        return Region(self.read(parameters), inner.made, self.read(results), self.read(region.sizes))

    def _cond(self, node: Node) -> None:
        writable = list(filter(self._is_free, _buffers(self.read(node.reads()))))
        regions = [self._region(region, [], region.results, writable=writable) for region in node.regions]
        sized, places = {value for value, _ in node.sizes.values()}, []
        for place, (result, first, second) in enumerate(
            zip(node.results, *(r.results for r in regions), strict=True)
        ):
            if is_array(result) and first is second and result not in sized:
                self.bind(result, first)
            else:
                places.append(place)
                self._define([result], [first, second])
        regions = [Region([], region.nodes, [region.results[k] for k in places]) for region in regions]
        results = self.read([node.results[k] for k in places])
        self._append(node, args=self.read(node.args), results=results, regions=tuple(regions))

    def _loop(self, node: Node) -> None:
        """The loop owns a carry if nothing else can reach what the body returns for it.

        It stays in place if that is the very array that the body was given.
        """
        starts = carries_of(node)[0]
        updates = (inner for inner in walk(node.regions[-1].nodes) if writer_of(inner.op))
        forms = {(value.dtype, value.ndim > 0) for update in updates for value in update.defines()}
        owned = {k for k, v in enumerate(node.results) if is_array(v) and (v.dtype, v.ndim > 0) in forms}
        sized = {value for value, _ in node.sizes.values()}
        wanted, count = (owned, {k for k in owned if node.results[k] not in sized}), len(self.made)
        while (possible := self._try_loop(node, self.read(starts), *wanted)) != wanted:
            wanted = possible
            del self.made[count:]

    def _try_loop(
        self, node: Node, starts: list[Any], owned: set[int], in_place: set[int]
    ) -> tuple[set[int], set[int]]:
        """Adds the loop if all of these carries can be owned, and stay in place. Returns those that can."""
        captured = self.read([value for region in node.regions for value in region.captured])
        for k in owned:
            starts[k] = self._claim(starts[k], node.line, [*captured, *starts[:k], *starts[k + 1 :]])
        others = [k for k in range(len(starts)) if k not in in_place]
        sources, regions = [start for k, start in enumerate(starts) if k not in owned], []
        for region in node.regions:
            first, is_body = len(region.parameters) - len(starts), region is node.regions[-1]
            carries = region.parameters[first:]
            given = {
                k: starts[k] if k in in_place else self._like(old, () if k in owned else sources)
                for k, old in enumerate(carries)
                if type(old) is Value
            }
            parameters = region.parameters[:first] + [carries[k] for k in others]
            writable = _buffers(given[k] for k in owned if is_body)
            bound = [(carries[k], new) for k, new in given.items()]
            regions.append(self._region(region, parameters, region.results, bound, writable))
        ends, lent = regions[-1].results, [new for k, new in given.items() if k not in owned]
        private = {
            k
            for k in owned
            if not ends[k].read_only
            and (_buffers([*ends[:k], *ends[k + 1 :], *captured, *lent]) | self._shared.frozen).isdisjoint(
                ends[k].buffers
            )
        }
        possible = private, {k for k in in_place & private if ends[k] is starts[k]}
        if possible == (owned, in_place):
            regions[-1] = dataclasses.replace(regions[-1], results=[ends[k] for k in others])
            for k in in_place:
                self.bind(node.results[k], starts[k])
            self._define(
                [node.results[k] for k in others if k not in owned],
                [*sources, *(ends[k] for k in others if k not in owned)],
            )
            moving = owned - in_place
            for k in moving:  # It is in the memory of one of them, and no other result is.
                self._define(
                    [node.results[k]], [starts[j] for j in ([k] if _is_only_own(k, ends, given) else moving)]
                )
            args = (*self.read(node.args[: len(node.args) - len(starts)]), *(starts[k] for k in others))
            results = self.read([node.results[k] for k in others])
            self._append(node, args=args, results=results, regions=tuple(regions))
        return possible
