"""Makes the handler of a plain `try` a way through the blocks, so that a walk can take it.

Each statement that it protects gets a block ahead of it, which ends in CATCH.
"""

from dataclasses import replace

from bytecode import Instr

from symtrace.capture.bytecode.splitting import Block, Ending, measure_stack, variable_of

_CANNOT_RAISE = (
    "STORE_FAST",
    "STORE_DEREF",
    "LOAD_FAST",
    "LOAD_CONST",
    "LOAD_SMALL_INT",
    "POP_TOP",
    "JUMP_",
    "NOP",
    "NOT_TAKEN",
)
_NAME_CLASSES = ("LOAD_GLOBAL", "LOAD_ATTR", "BUILD_TUPLE")


def with_catches(blocks: list[Block]) -> list[Block]:
    added: list[Block] = []
    for handler in dict.fromkeys(block.handler for block in blocks if block.handler and block.depth >= 0):
        protected = [block for block in blocks if block.handler is handler]
        if not (_is_plain(protected) and (clause := _clause_of(handler, blocks))):
            continue
        classes, entry = clause
        entry.depth = protected[0].depth + 2  # with the error, and the one that was being handled before
        added += [entry] * (entry not in blocks)
        for block in measure_stack(entry):
            block.is_handling = True
        for block in protected:
            block.obstacle = None
            if not all(i.name.startswith(_CANNOT_RAISE) for i in block.instructions):
                loads = Block(block.place, classes, depth=0, line=handler.line)
                catch = replace(
                    block, ending=Ending.CATCH, successors=[block, entry], target=None, classes=loads
                )
                catch.reads, catch.stores, catch.obstacle = set(), set(), None
                for other in (*blocks, *added):
                    other.successors = [catch if later is block else later for later in other.successors]
                added.append(catch)
    return blocks + added


def _is_plain(protected: list[Block]) -> bool:
    """With no loop, `with` or other `try` in it, and no variable assigned ahead of what may raise."""
    for block in protected:
        names = [i.name for i in block.instructions]
        stores = [n for n, i in enumerate(block.instructions) if variable_of(i) and "LOAD" not in i.name]
        if (
            block.depth < 0
            or block.ending in (Ending.ITERATE, Ending.RAISE, Ending.RETURN)
            or (block.target in protected and block.target.place <= block.place)
            or not all(
                name.startswith((*_CANNOT_RAISE, "UNPACK_"))
                for name in names[min(stores, default=len(names)) :]
            )
            or block.calls_super
        ):
            return False
    return True


def _clause_of(handler: Block, blocks: list[Block]) -> tuple[list[Instr], Block] | None:
    """For a lone `except`: the instructions that load its classes, and the block that takes the error."""
    first, *loads = handler.instructions
    cleanup, location = handler.handler, first.location
    if first.name != "PUSH_EXC_INFO" or not loads or cleanup is None or cleanup.handler is not None:
        return None
    if loads[0].name == "POP_TOP":  # As elsewhere, a bare one is not taken to be meant for Ctrl-C.
        entry, classes = (
            replace(handler, instructions=loads),
            [Instr("LOAD_CONST", Exception, location=location)],
        )
    elif len(loads) > 2 and loads[-2].name == "CHECK_EXC_MATCH":
        (entry, otherwise), classes = handler.successors, loads[:-2]
        if otherwise.instructions[0].name != "RERAISE" or not all(i.name in _NAME_CLASSES for i in classes):
            return None
    else:
        return None
    body = [entry]
    for block in body:
        body += [later for later in block.successors if later.depth < 0 and later not in body]
    steps = [i for block in body for i in block.instructions if i.name not in ("NOT_TAKEN", "NOP")]
    name = variable_of(steps[0])
    reads_error = name and any(
        variable_of(i) == name and "LOAD" in i.name for b in blocks for i in b.instructions
    )
    if not name and steps[0].name != "POP_TOP":
        return None  # Other functions can read the error.
    if reads_error or any(block.ending in (Ending.RAISE, Ending.ITERATE) or block.obstacle for block in body):
        return None
    return classes, entry
