"""The instructions by which instrumented code offers a loop to the trace, and goes on after it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bytecode import Instr, Label
from bytecode.instr import CellVar, FreeVar

from symtrace.capture.bytecode.blocks import UNBOUND
from symtrace.capture.bytecode.flow import Flow, Loop, reached
from symtrace.capture.bytecode.opcodes import JUMP_IF_FALSE, LOAD_CELL, Rewriter
from symtrace.capture.bytecode.splitting import END, Block


@dataclass(eq=False)
class Offer:
    """`targets` are where the code can go on, each with the variables that it takes back there."""

    flow: Flow
    loop: Loop
    targets: dict[Block, list[str]]


def insertions(flow: Flow, rewriter: Rewriter) -> dict[int, list[Any]]:
    """What to put ahead of the items of the bytecode, by their places."""
    offers = [
        _offer(flow, loop)
        for loop in flow.loops.values()
        if not (loop.start.obstacle or loop.start.is_handling)
    ]
    labels = {target: Label() for offer in offers for target in offer.targets if target is not END}
    found: dict[int, list[Any]] = {target.place: [label] for target, label in labels.items()}
    for offer in offers:
        start = offer.loop.start
        location = next((i.location for i in start.instructions if i.lineno is not None), None)
        found.setdefault(start.place, []).extend(
            step if isinstance(step, Label) else Instr(*step, location=location)
            for step in _steps(offer, labels, rewriter)
        )
    return found


def _offer(flow: Flow, loop: Loop) -> Offer:
    ahead = reached([loop.start], lambda b: (s for s in b.successors if b.place < s.place < loop.head.place))
    own = reached(loop.blocks | ahead, lambda b: (s for s in b.successors if s.is_handling))
    leaving = [s for block in sorted(own, key=lambda b: b.place) for s in block.successors if s not in own]
    joins = [flow.join(block, None, own) for block in (loop.start, loop.head)]
    targets: dict[Block, list[str]] = {}
    for target in dict.fromkeys(leaving + joins):
        if target is END:
            targets |= {END: []} if loop.start.handler is None else {}
        elif target.depth >= loop.base:
            passed = own if target not in joins else _on_the_way(own, target)
            stored = set().union(*(block.stores for block in passed))
            targets[target] = sorted((stored & flow.live[target]) - set(flow.cells))
    return Offer(flow, loop, targets)


def _on_the_way(own: set[Block], target: Block) -> set[Block]:
    return reached(
        own, lambda block: (successor for successor in block.successors if successor is not target)
    )


def tuple_of_cells(flow: Flow) -> list[Any]:
    """The steps that push a tuple of all the function's cells."""
    cells = [*map(CellVar, flow.cells), *map(FreeVar, flow.free)]
    return [*((LOAD_CELL, cell) for cell in cells), ("BUILD_TUPLE", len(cells))]


def _steps(offer: Offer, labels: dict[Block, Label], rewriter: Rewriter) -> Iterator[Any]:
    """The hook answers with a target's number and its values, or with None and the iterable to unroll."""
    loop = offer.loop
    yield from [("LOAD_CONST", None)] * (not loop.is_for)
    yield ("LOAD_CONST", None) if loop.filled is None else ("COPY", loop.base + 1 - loop.filled)
    yield from tuple_of_cells(offer.flow)
    yield from rewriter.hook("offer_loop", 3, offer)
    yield "UNPACK_SEQUENCE", 2
    for number, (target, names) in enumerate(offer.targets.items()):
        yield from [("COPY", 1), ("LOAD_CONST", number), ("IS_OP", 0), (JUMP_IF_FALSE, other := Label())]
        yield ("POP_TOP",)
        if target is END:
            yield from [("SWAP", 2), ("POP_TOP",)] * loop.base
            yield ("RETURN_VALUE",)
        else:
            yield "UNPACK_SEQUENCE", len(names)
            for name in names:
                yield from [("COPY", 1), ("STORE_FAST", name), ("LOAD_CONST", UNBOUND), ("IS_OP", 0)]
                yield from [(JUMP_IF_FALSE, bound := Label()), ("DELETE_FAST", name), bound]
            yield from [("LOAD_CONST", None)] * (target.depth - loop.base)  # which the target only pops
            yield "JUMP_FORWARD" if target.place > loop.start.place else "JUMP_BACKWARD", labels[target]
        yield other
    yield from [("POP_TOP",)] * (1 if loop.is_for else 2)
