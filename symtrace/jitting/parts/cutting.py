"""Cuts statements or an expression out of a function, as the code of a function of their own."""

from collections.abc import Collection, Sequence
from types import CodeType
from typing import Any, NamedTuple

from bytecode import Instr, Label
from bytecode.instr import FreeVar, TryBegin, TryEnd

from symtrace.capture.bytecode import opcodes
from symtrace.capture.bytecode.blocks import new_function, with_free_cells
from symtrace.capture.bytecode.opcodes import Unread
from symtrace.capture.bytecode.splitting import END, Block, variable_of
from symtrace.jitting.parts.outline import Expression, Outline, Statement


class Cutting(NamedTuple):
    """`body` reads `inputs` and the function's cells. It returns the `outputs`, or else one value."""

    outline: Outline
    places: list[int]  # of its instructions in the function
    body: list[Any]
    inputs: list[str]
    outputs: list[str] | None
    stored: Sequence[str] = ()  # the variables that it assigns, in the order of its results
    certain: Collection[str] = ()  # those of them that it assigns whichever way it takes
    unread: Unread = Unread()  # those that nothing reads afterwards, which may yet keep an object alive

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
        code = program.to_code()
        return code.replace(co_consts=(*code.co_consts, self.unread)) if self.unread else code


def cut_expression(outline: Outline, expression: Expression) -> Cutting:
    instructions = outline.items[expression.start : expression.stop]
    body = [with_free_cells(instruction, outline.flow.cells) for instruction in instructions]
    body.append(Instr("RETURN_VALUE", location=body[-1].location))
    inputs = sorted(set(filter(None, map(variable_of, instructions))) - set(outline.flow.cells))
    return Cutting(outline, list(range(*expression)), body, inputs, None)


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
    body = _copy(outline, blocks, start, end)
    places = [place for block in blocks for place in outline.places(block)]
    inputs = sorted(used & outline.live_at(start))
    if end is END:
        return Cutting(outline, places, body, inputs, None, sorted(stored))
    outputs = sorted(stored & kept)
    last_stores = {variable_of(i): i for i in instructions if i.name.startswith("STORE_")}
    body += [Instr(opcodes.LOAD_CHECKED, name, location=last_stores[name].location) for name in outputs]
    location = next(i.location for i in reversed(instructions) if i.lineno is not None)
    body += [Instr("BUILD_TUPLE", len(outputs), location=location), Instr("RETURN_VALUE", location=location)]
    # A comprehension puts back what its variable held, which may be no object at all.
    restored = {variable_of(i) for i in instructions if i.name == "LOAD_FAST_AND_CLEAR"}
    unread = Unread(sorted(stored - kept - restored))
    return Cutting(outline, places, body, inputs, outputs, [*outputs, *unread], certain, unread)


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
