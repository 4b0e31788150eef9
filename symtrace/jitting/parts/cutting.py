"""Cuts statements or an expression out of a function, as the code of a function of their own."""

import itertools
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

from bytecode import Instr, Label
from bytecode.instr import FreeVar, TryBegin, TryEnd

from symtrace.capture.bytecode import opcodes
from symtrace.capture.bytecode.blocks import new_function, with_free_cells
from symtrace.capture.bytecode.splitting import END, Block, variable_of
from symtrace.jitting.parts.outline import Expression, Outline, Statement

_NAMES_AN_ITEM = ("FOR_ITER", "UNPACK_", "STORE_")  # A store after these needs a name, wanted or not.


class Cutting(NamedTuple):
    """`body` reads `inputs` and the function's cells. It returns the `outputs`, or else one value."""

    outline: Outline
    places: list[int]  # of its instructions in the function
    body: list[Any]
    inputs: list[str]
    outputs: list[str] | None
    dropped: list[str]  # assigned, and never read afterwards
    unread: int = 0  # so are this many of the last outputs, which may yet keep an object alive
    unsettled: Sequence[str] = ()  # whose objects a store that is not given back would release or keep

    @property
    def has_cells(self) -> bool:
        return any(type(getattr(item, "arg", None)) is FreeVar for item in self.body)

    def code(self, parameters: Sequence[str]) -> CodeType:
        """Inputs that are not among the `parameters` have no value."""
        flow, items = self.outline.flow, self.outline.items
        first = next(items[place] for place in self.places if isinstance(items[place].lineno, int))
        free = flow.cells + flow.free if self.has_cells else []
        program = new_function(flow, parameters, free, first.location)
        program.first_lineno = first.lineno
        program.extend(self.body)
        return program.to_code()


def cut_expression(outline: Outline, expression: Expression) -> Cutting:
    instructions = outline.items[expression.start : expression.stop]
    body = [with_free_cells(instruction, outline.flow.cells) for instruction in instructions]
    body.append(Instr("RETURN_VALUE", location=body[-1].location))
    inputs = sorted(set(filter(None, map(variable_of, instructions))) - set(outline.flow.cells))
    return Cutting(outline, list(range(*expression)), body, inputs, None, [])


def cut_statements(outline: Outline, statements: Sequence[Statement]) -> Cutting:
    """For statements that follow one another."""
    start, end, cells = statements[0].start, statements[-1].end, set(outline.flow.cells)
    blocks = sorted({block for s in statements for block in s.blocks}, key=lambda block: block.place)
    stored = set().union(*(block.stores for block in blocks)) - cells
    used = stored.union(*(block.reads for block in blocks)) - cells
    certain = set().union(*(block.stores for s in statements for block in s.always)) - cells
    instructions = [instruction for block in blocks for instruction in block.instructions]
    loaded = {variable_of(i) for i in instructions if i.name.startswith("LOAD_")}
    # A variable that nothing reads is there to keep an object alive, or for code that looks at the frame.
    kept = outline.live_at(end) | (certain - loaded)
    # Giving back one that a loop or a branch assigns would have the graph carry it.
    varying = set().union(*(block.stores for s in statements for block in s.blocks - s.always))
    unread = sorted(certain - kept - varying)
    body = _copy(outline, blocks, start, end)
    places = [place for block in blocks for place in outline.places(block)]
    inputs = sorted(used & outline.live_at(start))
    if end is END:
        return Cutting(outline, places, body, inputs, None, [])
    outputs = sorted(stored & kept) + unread
    last_stores = {variable_of(i): i for i in instructions if i.name.startswith("STORE_")}
    body += [Instr(opcodes.LOAD_CHECKED, name, location=last_stores[name].location) for name in outputs]
    location = next(i.location for i in reversed(instructions) if i.lineno is not None)
    body += [Instr("BUILD_TUPLE", len(outputs), location=location), Instr("RETURN_VALUE", location=location)]
    lost = stored.difference(outputs)
    at_stake = lost - certain
    for source, store in itertools.pairwise(instructions):
        if store.name.startswith("STORE_") and (name := variable_of(store)) in lost:
            if name not in loaded and not source.name.startswith(_NAMES_AN_ITEM):
                at_stake.update(inputs)  # It may be there to keep an object, as in `keep = box[0]`.
            elif source.name.startswith("LOAD_") and (copied := variable_of(source)):
                at_stake.add(copied)
    unsettled = sorted(at_stake)
    return Cutting(outline, places, body, inputs, outputs, sorted(certain - kept), len(unread), unsettled)


def _copy(outline: Outline, blocks: list[Block], start: Block, end: Block) -> list[Any]:
    """The blocks in their order, with the handlers that are among them. The label of `end` comes last."""
    labels = {block: Label() for block in (*blocks, end)}
    body: list[Any] = []

    def go_on(source: Block | None, target: Block, following: Block) -> None:
        if target is not following:
            is_ahead = source is None or target is end or target.place > source.place
            body.append(Instr("JUMP_FORWARD" if is_ahead else "JUMP_BACKWARD", labels[target]))

    go_on(None, start, blocks[0])
    for block, following in zip(blocks, [*blocks[1:], end], strict=True):
        body.append(labels[block])
        *straight, last = (with_free_cells(i, outline.flow.cells) for i in block.instructions)
        has_own = block.handler not in (start.handler, None)
        covers = TryBegin(labels[block.handler], block.keeps_place) if has_own else None
        body += [*filter(None, [covers]), *straight]
        if last.has_jump():
            name = last.name
            if block.target is end:  # which now lies ahead, wherever it was
                name = name.replace("BACKWARD", "FORWARD").removesuffix("_NO_INTERRUPT")
            last = Instr(name, labels[block.target], location=last.location)
        body += [last, *([TryEnd(covers)] if covers else [])]
        if not last.is_final():
            go_on(block, block.following, following)
    return [*body, labels[end]] if end is not END else body
