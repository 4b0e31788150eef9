"""Rewrites single instructions into calls of hooks. It knows the instructions of each CPython version.

A call's NULL becomes the constant `NO_RECEIVER`, so that everything on the stack is an object and
any instruction can be replaced by a hook that takes its operands.
"""

from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

from bytecode.instr import UNSET, Compare, FreeVar, Instr

from symtrace import cpython

NO_RECEIVER = object()
MARK = object()  # the last constant of instrumented code
HOOK_STACK = 8  # more than the steps for any instruction push beyond what it would itself

JUMP_IF_FALSE = "POP_JUMP_FORWARD_IF_FALSE" if cpython.JUMPS_HAVE_DIRECTIONS else "POP_JUMP_IF_FALSE"
JUMP_IF_NONE = "POP_JUMP_FORWARD_IF_NONE" if cpython.JUMPS_HAVE_DIRECTIONS else "POP_JUMP_IF_NONE"
LOAD_CELL = "LOAD_FAST" if cpython.CELLS_LOAD_AS_LOCALS else "LOAD_CLOSURE"
LOAD_CHECKED = "LOAD_FAST_CHECK" if cpython.HAS_LOAD_FAST_CHECK else "LOAD_FAST"  # of what may be unbound
TO_BOOL = [("TO_BOOL",)] * cpython.HAS_TO_BOOL
CALLS = ("CALL", "CALL_KW")
CALL_PREFIXES = ("KW_NAMES", "PRECALL")  # nothing may come between these and their call

Step = tuple[str, Any]  # an instruction's name and argument

_OPERATORS = {
    "ADD": "add",
    "SUBTRACT": "sub",
    "MULTIPLY": "mul",
    "MATRIX_MULTIPLY": "matmul",
    "TRUE_DIVIDE": "truediv",
    "FLOOR_DIVIDE": "floordiv",
    "REMAINDER": "mod",
    "POWER": "pow",
}
_UNARY = {"UNARY_NEGATIVE": "neg", "UNARY_POSITIVE": "pos", "UNARY_INVERT": "invert"}
_LITERALS = {
    f"CONSTANT_{name}": value
    for name, value in {"NONE": None, "EMPTY_STR": "", "TRUE": True, "FALSE": False, "MINUS_ONE": -1}.items()
}
_CONVERSIONS = (None, str, repr, ascii)
_TEST_THE_TOP = {"TO_BOOL"} if cpython.HAS_TO_BOOL else {
    "UNARY_NOT",
    *(f"POP_JUMP_{way}IF_{truth}" for way in ("", "FORWARD_", "BACKWARD_") for truth in ("TRUE", "FALSE")),
}  # fmt: skip
# The instructions that stay as they are, each with the hook that its operand goes through first.
_CONVERTS_THE_TOP = {
    **dict.fromkeys(_TEST_THE_TOP, "truth"),
    **dict.fromkeys(("UNPACK_SEQUENCE", "UNPACK_EX", "SET_UPDATE"), "iterable"),
    "GET_ITER": "items",
    **dict.fromkeys(("DICT_MERGE", "DICT_UPDATE"), "mapping"),
    **dict.fromkeys(("MATCH_SEQUENCE", "MATCH_MAPPING"), "match_subject"),
    "GET_YIELD_FROM_ITER": "delegate",
}

_ONLY_PUSH = (
    *(
        "LOAD_FAST",
        "LOAD_CONST",
        "LOAD_GLOBAL",
        "LOAD_DEREF",
        "LOAD_CLOSURE",
        "LOAD_SMALL_INT",
        "LOAD_COMMON",
    ),
    *("LOAD_ASSERTION", "LOAD_BUILD_CLASS", "PUSH_NULL"),
)
_PUSH_NOTHING = (
    *("STORE_", "DELETE_", "POP_", "JUMP_", "END_FOR", "RAISE_"),
    *("NOP", "NOT_TAKEN", "KW_NAMES", "RESUME", "MAKE_CELL", "COPY_FREE_VARS"),
)
_FILL_BELOW = ("LIST_APPEND", "SET_ADD", "MAP_ADD", "LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE")


def lowest_touched(instruction: Instr, before: int, after: int) -> int:
    """The depth of the stack below which an instruction reads and changes nothing."""
    name, arg = instruction.name, instruction.arg
    if name in ("COPY", "SWAP"):
        return before - int(arg)  # type: ignore[arg-type]
    if name == "RETURN_VALUE":  # From 3.14, it is said to leave its value on the stack.
        return before - 1
    if name in _FILL_BELOW:
        return after - int(arg)  # type: ignore[arg-type]
    if name.startswith(_ONLY_PUSH):
        return before
    if name.startswith(_PUSH_NOTHING):
        return after
    return after - 1 if name.startswith("BUILD_") else min(before, after) - 1


def depth_on_entry(instructions: Sequence[Instr]) -> int:
    """Before 3.13, the value that first resumes a generator is pushed by no instruction."""
    return int(
        not cpython.RETURN_GENERATOR_PUSHES and any(i.name == "RETURN_GENERATOR" for i in instructions)
    )


def positions_of(instruction: Instr) -> tuple[int | None, ...] | None:
    """As `co_positions` gives them."""
    at = instruction.location
    return None if at is None else (at.lineno, at.end_lineno, at.col_offset, at.end_col_offset)


def is_call(instruction: Instr) -> bool:
    return instruction.name in (*CALLS, "CALL_FUNCTION_EX")


def _loads_a_method(instruction: Instr) -> bool:
    """In the form that, before 3.13, leaves the callee in either of two places."""
    is_method = instruction.name == "LOAD_ATTR" and isinstance(instruction.arg, tuple) and instruction.arg[0]
    return not cpython.CALLEE_IS_LOWEST and bool(is_method or instruction.name == "LOAD_METHOD")


def place_of_callee(loader: Instr) -> int | None:
    """Among the items that a call takes, given the instruction that pushes the first. None if that varies.

    A method must be loaded `with_bound_method`.
    """
    if _counts_references(loader):
        return None
    if cpython.CALLEE_IS_LOWEST:
        return 0
    pushes_null = loader.name == "PUSH_NULL" or (loader.name == "LOAD_GLOBAL" and loader.arg[0])  # type: ignore[index]
    if pushes_null or _loads_a_method(loader):
        return 1
    return 0 if loader.name == "MAKE_FUNCTION" else None


def with_bound_method(loader: Instr) -> list[Instr]:
    if not _loads_a_method(loader):
        return [loader]
    name: Any = loader.arg[1] if isinstance(loader.arg, tuple) else loader.arg
    steps: list[Any] = [load_attribute(name), ("PUSH_NULL",), ("SWAP", 2)]
    return [Instr(*step, location=loader.location) for step in steps]


def load_attribute(name: str) -> Step:
    return "LOAD_ATTR", name if cpython.HAS_LOAD_METHOD else (False, name)


def call_on(taken: int, more: Sequence[Step] = ()) -> list[Step]:
    """Calls the top of the stack on the `taken` items under it, and on what the steps of `more` push."""
    # In the form of a method call, where the first argument takes the receiver's place.
    swaps, count = [("SWAP", depth) for depth in range(taken + 1, 1, -1)], taken + len(more) - 1
    return [*swaps, *more, *[("PRECALL", count)] * cpython.HAS_PRECALL, ("CALL", count)]


def call_in_source() -> list[Any]:
    """Like `call_on(1)`, in the form that the compiler gives and a `Rewriter` takes."""
    below: list[Any] = [("PUSH_NULL",), ("SWAP", 3)]
    if cpython.CALLEE_IS_LOWEST:
        below = [("SWAP", 2), ("PUSH_NULL",), ("SWAP", 2)]
    return [*below, *[("PRECALL", 1)] * cpython.HAS_PRECALL, ("CALL", 1)]


def with_iterators_taken(items: list[Any]) -> list[Any]:
    """A comprehension may get its iterator well ahead of its loop. Asking again gives it a start."""
    found: list[Any] = []
    for item in items:
        if getattr(item, "name", "") == "FOR_ITER" and not cpython.GENERATORS_CALL_ITER:
            last = max(n for n, earlier in enumerate(found) if type(earlier) is Instr)
            if found[last].name != "GET_ITER":
                found.insert(last + 1, Instr("GET_ITER", location=item.location))
        found.append(item)
    return found


def with_builtins_called(items: Iterable[Any]) -> list[Any]:
    """From Python 3.14, `any` of a generator expression is inlined, behind a test that this makes fail."""
    return [
        Instr("LOAD_CONST", None, location=item.location)
        if type(item) is Instr
        and item.name == "LOAD_COMMON_CONSTANT"
        and "BUILTIN" in getattr(item.arg, "name", "")
        else item
        for item in items
    ]


def single_steps(instruction: Instr) -> list[Instr]:
    """Instructions that each do one thing, and borrow nothing."""
    name, arg = instruction.name.replace("_BORROW", ""), instruction.arg
    steps: list[Any]
    if name.count("_FAST") == 2:
        first, second, _ = name.split("_FAST")
        steps = [(f"{first}_FAST", arg[0]), (f"{second[1:]}_FAST", arg[1])]  # type: ignore[index]
    elif name == "RETURN_CONST":
        steps = [("LOAD_CONST", arg), ("RETURN_VALUE",)]
    elif name == "LOAD_COMMON_CONSTANT" and getattr(arg, "name", "") in _LITERALS:
        steps = [("LOAD_CONST", _LITERALS[arg.name])]  # type: ignore[union-attr]
    elif name != instruction.name:
        steps = [(name, arg)]
    else:
        return [instruction]
    return [Instr(*step, location=instruction.location) for step in steps]


def with_located_jumps(items: Iterable[Any]) -> list[Any]:
    """A jump back to a `for`, and one that has no line, take the line of the place where they land."""
    found = list(items)
    for place, item in enumerate(found):
        if type(item) is Instr and "JUMP_BACKWARD" in item.name:
            later = (i for i in found[found.index(item.arg) :] if type(i) is Instr and i.lineno is not None)
            if (landing := next(later, item)).name == "FOR_ITER" or item.lineno is None:
                found[place] = Instr(item.name, item.arg, location=landing.location)
    return found


def in_single_steps(items: list[Any]) -> list[Any]:
    """For code that runs on real arrays."""
    found: list[Any] = []
    for item, following in zip(items, [*items[1:], None], strict=True):
        found += single_steps(item) if type(item) is Instr else [item]
        if _counts_references(following) and getattr(item, "name", "").endswith("_BORROW"):
            found[-1] = Instr("LOAD_FAST_BORROW", found[-1].arg, location=item.location)
    return found


def _counts_references(item: Any) -> bool:
    """From Python 3.14, an array's `resize` fails unless the call has only borrowed the array."""
    return cpython.BORROWS_LOCALS and type(item) is Instr and item.arg == (True, "resize")


def in_a_block(instruction: Instr, unbound: Any) -> list[Instr]:
    """The same, for code that is cut out of its function, and in which `unbound` stands for no value."""
    steps: list[Any]
    match instruction.name:
        case "RESUME" | "MAKE_CELL" | "COPY_FREE_VARS" | "NOT_TAKEN" | "NOP":
            steps = []
        case "END_FOR" | "POP_ITER":
            steps = [("POP_TOP",)] * -instruction.stack_effect()
        case "POP_EXCEPT":
            steps = [("POP_TOP",)]
        case "LOAD_FAST_AND_CLEAR":
            steps = [("LOAD_FAST", instruction.arg), ("LOAD_CONST", unbound), ("STORE_FAST", instruction.arg)]
        case "DELETE_FAST":
            steps = [("LOAD_CONST", unbound), ("STORE_FAST", instruction.arg)]
        case _:
            return [instruction]
    return [Instr(*step, location=instruction.location) for step in steps]


def without_final_test(instructions: list[Instr]) -> list[Instr]:
    """Leaves the operand of a jump as it is, where these would make a bool of it."""
    for last in instructions[-1:]:
        if last.name == "TO_BOOL":
            return instructions[:-1]
        if last.name == "COMPARE_OP" and isinstance(last.arg, Compare):
            return [*instructions[:-1], Instr(last.name, Compare[last.arg.name[:2]], location=last.location)]
    return instructions


class Unread(tuple[str, ...]):
    """As the last constant of a part's code: the variables that it assigns and does not give back."""


class Rewriter:
    """Turns each instruction of one code object into the steps that replace it."""

    def __init__(self, hooks: ModuleType, unread: Sequence[str], is_in_a_block: bool = False) -> None:
        self._hooks, self._unread, self._is_in_a_block = hooks, unread, is_in_a_block
        self.hooks_used: set[str] = set()
        self.is_last = False  # whether the instruction ends a block that a walk runs
        self._keywords: tuple[str, ...] = ()

    def hook(self, name: str, taken: int, *constants: Any) -> Iterator[Step]:
        """Replace the top `taken` items with `hook(*items, *constants)`."""
        self.hooks_used.add(name)
        yield "LOAD_CONST", getattr(self._hooks, name)
        yield from call_on(taken, [("LOAD_CONST", constant) for constant in constants])

    def _effect(self, name: str, taken: int, *constants: Any) -> Iterator[Step]:
        yield from self.hook(name, taken, *constants)
        yield "POP_TOP", UNSET

    def rewrite(self, instruction: Instr) -> Sequence[Step] | None:
        """None keeps the instruction."""
        steps = list(self._steps(instruction.name, instruction.arg, positions_of(instruction)))
        return steps or None

    def _steps(self, name: str, arg: Any, spot: Any) -> Iterator[Step]:
        hook, effect, no_receiver = self.hook, self._effect, ("LOAD_CONST", NO_RECEIVER)
        if "JUMP_BACKWARD" in name and name != "JUMP_BACKWARD_NO_INTERRUPT":
            yield from effect("next_iteration", 0, None)
            if name not in _TEST_THE_TOP:
                yield name, arg
        match name:
            case "PUSH_NULL":
                yield no_receiver
            case "LOAD_GLOBAL":
                yield from [no_receiver][: arg[0] and not cpython.CALLEE_IS_LOWEST]
                yield from hook("load_global", 0, arg[1])
                yield from [no_receiver][: arg[0] and cpython.CALLEE_IS_LOWEST]
            case "STORE_FAST" if arg in self._unread:
                yield from hook("store_unread", 1, arg)
                yield name, arg
            case "STORE_GLOBAL":
                yield from effect("store_global", 1, arg)
            case "DELETE_GLOBAL":
                yield from effect("delete_global", 0, arg)
            case "LOAD_DEREF" if isinstance(arg, FreeVar):
                yield LOAD_CELL, arg
                yield from hook("load_cell", 1, arg.name)
            case "STORE_DEREF" | "DELETE_DEREF" if isinstance(arg, FreeVar):
                yield LOAD_CELL, arg
                yield from effect("store_cell", 2) if name[0] == "S" else effect("delete_cell", 1, arg.name)
            case "LOAD_ATTR" | "LOAD_METHOD":
                is_method, attribute = arg if isinstance(arg, tuple) else (name == "LOAD_METHOD", arg)
                yield from hook("load_attribute", 1, attribute)
                yield from [no_receiver][:is_method]
            case "LOAD_SUPER_ATTR":
                yield from hook("load_from_super", 3, arg[2])
                yield from [no_receiver][: arg[0]]
            case "STORE_ATTR":
                yield from effect("store_attribute", 2, arg)
            case "DELETE_ATTR":
                yield from effect("delete_attribute", 1, arg)
            case "IMPORT_NAME":
                yield from hook("import_module", 2, arg[-1] if isinstance(arg, tuple) else arg)
            case "IMPORT_FROM":
                yield "COPY", 1
                yield from hook("import_from", 1, arg)
            case "BUILD_LIST" | "BUILD_MAP" | "BUILD_CONST_KEY_MAP":
                yield name, arg
                yield from hook("new_list", 1, spot) if name == "BUILD_LIST" else hook("new_dict", 1)
            case "LIST_APPEND" | "LIST_EXTEND":
                yield "COPY", arg + 1
                yield from effect("add_to_list", 2, name == "LIST_EXTEND")
            case _ if name == "LIST_TO_TUPLE" or getattr(arg, "name", "") == "INTRINSIC_LIST_TO_TUPLE":
                yield from hook("spelled", 1)
                yield name, arg
            case "LOAD_BUILD_CLASS":
                yield from hook("define_class", 0, None)
            case "KW_NAMES" | "PRECALL":
                self._keywords = arg if name == "KW_NAMES" else self._keywords
                yield "NOP", UNSET
            case "CALL":
                yield "BUILD_TUPLE", arg + 2
                yield from hook("note_last_call", 1) if self.is_last else ()
                yield from hook("call", 1, self._keywords)
                self._keywords = ()
            case "CALL_KW":
                yield "BUILD_TUPLE", arg + 3
                yield from hook("note_last_call", 1) if self.is_last else ()
                yield from hook("call_with_names", 1)
            case "CALL_FUNCTION_EX":
                yield "BUILD_TUPLE", 4 if cpython.CALL_EX_HAS_KEYWORDS else 3 + arg
                yield from hook("call_unpacked", 1)
            case "BINARY_SUBSCR" | "BINARY_OP" if name == "BINARY_SUBSCR" or arg.name == "SUBSCR":
                yield from hook("load_item", 2)
            case "STORE_SUBSCR" | "DELETE_SUBSCR":
                yield from effect("store_item", 3) if name[0] == "S" else effect("delete_item", 2)
            case "BINARY_SLICE" | "STORE_SLICE":
                yield "BUILD_SLICE", 2
                yield from hook("load_item", 2) if name[0] == "B" else effect("store_item", 3)
            case "BINARY_OP":
                plain = arg.name.removeprefix("INPLACE_")
                yield from hook("binary", 2, _OPERATORS.get(plain, plain.lower()), plain != arg.name)
            case "COMPARE_OP":
                yield from hook("binary", 2, arg.name[:2].lower(), False)
                if arg.name.endswith("_CAST"):
                    yield from hook("truth", 1)
            case "IS_OP" | "CONTAINS_OP":
                yield from hook("identical" if name == "IS_OP" else "contains", 2, bool(arg))
            case _ if name in _UNARY:
                yield from hook("unary", 1, _UNARY[name])
            case "GET_ITER" if cpython.ITERATOR_SLOTS == 2 and self._is_in_a_block:
                yield from hook("iterator", 1)
                yield "LOAD_CONST", None  # A walk keeps the stack as objects, and an index is none.
            case "GET_ITER" if cpython.ITERATOR_SLOTS == 2 and arg:  # of a `yield from`
                yield from hook("delegate", 1)
                yield name, arg
            case _ if name in _CONVERTS_THE_TOP:
                yield from hook(_CONVERTS_THE_TOP[name], 1)
                yield name, arg
            case "FORMAT_VALUE":
                yield from [("LOAD_CONST", "")][: not arg & 4]
                yield from hook("format_value", 2, _CONVERSIONS[arg & 3])
            case "CONVERT_VALUE":
                yield from hook("convert_value", 1, _CONVERSIONS[int(arg)])
            case "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
                yield from [("LOAD_CONST", "")][: name == "FORMAT_SIMPLE"]
                yield from hook("format_value", 2, None)
            case "BUILD_STRING":
                yield "BUILD_TUPLE", arg
                yield from hook("join_text", 1)
            case "BUILD_TEMPLATE":
                yield name, arg
                yield from hook("make_template", 1)
            case "RAISE_VARARGS":
                swap = [("SWAP", 2)][: arg == 2]
                yield from [*swap, *hook("to_raise", 1)] * arg if arg else effect("raise_again", 0, None)
                yield name, arg
            case "BEFORE_WITH":
                yield from hook("enter", 1)
                yield "UNPACK_SEQUENCE", 2
            case "LOAD_SPECIAL":
                yield from hook("load_special", 1, f"__{arg.name.lower()}__")
                yield "UNPACK_SEQUENCE", 2
            case "MATCH_CLASS":
                yield from hook("match_class", 3, arg)
